"""Attention for one query at a time, as in decoding, where reading the keys and values is most of the work.

They are read where they lie, with the lanes along their rows. A task takes one query and a span of the keys, and leaves
a summary: the span's weighted sums, its peak and its total. `merge` makes a query's result from its summaries.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

from nnops._base.dtypes import DType, bool_
from nnops.cpu.attention.softmax_kernel import (
    FILL,
    SCALE,
    gain,
    larger,
    lowest,
    unless_nan,
    weight,
    with_mask,
)
from nnops.cpu.attention.tiles_kernel import Head
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import Mask, fold_lanes, masked_vectors
from nnops.cpu.codegen.vectors import Pointer, Value, Variable, constant, loop, select, target

_KEYS_AT_ONCE = 4
_ROWS_AHEAD = 8  # are prefetched


def _sums_of_lanes(vectors: Sequence[Value]) -> Value:
    """A vector with the sum of each one's lanes. There are two or more, a power of two."""
    count = len(vectors)
    rows = [fold_lanes(operator.add, vector, count) for vector in vectors]
    while len(rows) > 1:
        even, odd = range(0, 2 * count, 2), range(1, 2 * count, 2)
        rows = [a.shuffle(even, b) + a.shuffle(odd, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def _find_scores(p: Any, head: Head, query: Pointer, scores: Pointer, count: Value) -> None:
    dtype, lanes = scores.dtype, max(target().lanes(scores.dtype), _KEYS_AT_ONCE)
    with loop(0, count, _KEYS_AT_ONCE) as first:
        keys = [head.k.at(minimum(first + row, count - 1)) for row in range(_KEYS_AT_ONCE)]
        sums = [Variable(constant(0, dtype, lanes)) for _ in keys]

        def add_products(at: Value, lanes: int, mask: Mask) -> None:
            terms = (query + at).load(lanes, mask)
            for key, total in zip(keys, sums, strict=True):
                (key + (at + head.k.row_step * _ROWS_AHEAD)).prefetch()
                total.value = terms.times_plus(convert((key + at).load(lanes, mask), dtype), total.value)

        masked_vectors(p.depth, lanes, add_products)
        (scores + first).store(_sums_of_lanes([total.value for total in sums]))


def _weigh(scores: Pointer, count: Value) -> tuple[Value, Value]:
    """Turn the scores into weights, and give their peak and their total."""
    dtype, lanes = scores.dtype, target().lanes(scores.dtype)
    peaks, totals = Variable(lowest(dtype, lanes)), Variable(constant(0, dtype, lanes))
    (scores + count).store(constant(-math.inf, dtype, lanes))
    with loop(0, count, lanes) as at:
        peaks.value = larger(peaks.value, (scores + at).load(lanes))
    peak = fold_lanes(larger, peaks.value)
    with loop(0, count, lanes) as at:
        weights = weight((scores + at).load(lanes) - peak)
        (scores + at).store(unless_nan(weights))
        totals.value += weights
    return peak, fold_lanes(operator.add, totals.value)


def _add_values(p: Any, head: Head, weights: Pointer, sums: Pointer, count: Value) -> None:
    dtype, lanes = sums.dtype, target().lanes(sums.dtype)
    with loop(0, p.columns, lanes) as at:
        (sums + at).store(constant(0, dtype, lanes))

    def add_rows(first: Value, rows: int) -> None:
        values = [head.v.at(first + row) for row in range(rows)]
        factors = [weights[first + row].broadcast(lanes) for row in range(rows)]

        def add_products(at: Value, lanes: int, mask: Mask) -> None:
            total = constant(0, dtype, lanes)
            for value, factor in zip(values, factors, strict=True):
                (value + (at + head.v.row_step * _ROWS_AHEAD)).prefetch()
                total = factor.times_plus(convert((value + at).load(lanes, mask), dtype), total)
            (sums + at).store((sums + at).load(lanes) + total)

        masked_vectors(p.columns, lanes, add_products)

    whole = count & -_KEYS_AT_ONCE
    with loop(0, whole, _KEYS_AT_ONCE) as first:
        add_rows(first, _KEYS_AT_ONCE)
    with loop(whole, count) as first:
        add_rows(first, 1)


def summarise(
    p: Any, head: Head, numbers: Pointer, scratch: Pointer, summary: Pointer, count: Value, mask: DType | None
) -> None:
    """`head` starts at the query and at the span, which has `count` keys."""
    dtype, query, scores = scratch.dtype, scratch, scratch + p.depth
    scale, fill = numbers[SCALE], numbers[FILL]
    with loop(0, p.depth) as at:
        (query + at).store(convert(head.q.at(0, at).load(), dtype) * scale)
    _find_scores(p, head, query, scores, count)
    if mask is not None:
        with loop(0, count) as key:
            term = convert(head.mask.at(0, key).load(), dtype)
            (scores + key).store(with_mask(scores[key], term, mask == bool_, fill))
    peak, total = _weigh(scores, count)
    _add_values(p, head, scores, summary, count)
    (summary + p.value_step).store(peak)
    (summary + p.value_step + 1).store(total)


def merge(p: Any, head: Head, numbers: Pointer, summaries: Pointer) -> None:
    """The sums of the first span take in those of the others."""
    dtype, lanes, step = summaries.dtype, target().lanes(summaries.dtype), p.summary_step
    figures = summaries + p.value_step
    peak, total = Variable(lowest(dtype)), Variable(constant(0, dtype))
    with loop(0, p.spans) as span:
        peak.value = larger(peak.value, figures[span * step])
    with loop(0, p.spans) as span:
        factor = unless_nan(weight(figures[span * step] - peak.value))
        total.value = factor.times_plus(figures[span * step + 1], total.value)
        with loop(0, p.columns, lanes) as at:
            so_far = select(span > 0, (summaries + at).load(lanes), 0)
            (summaries + at).store((summaries + (span * step + at)).load(lanes).times_plus(factor, so_far))
    factor = gain(total.value, numbers)
    with loop(0, p.columns) as column:
        head.y.at(0, column).store(convert(summaries[column] * factor, head.y.start.dtype))
