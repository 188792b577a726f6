"""A map or a stencil: the whole expression in one pass over its operands.

Each row is cut where a guard begins or ceases to hold. Within a segment every tap is a plain row of elements, so the
inner loop is the same with seams as without.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from nnops._base.dtypes import DType, bool_, extremes, float16, float32, int64, uint8, widened
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
from nnops.cpu.codegen.rows import Elements
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    builder,
    constant,
    loop_while,
    pointers,
    select,
    when,
)
from nnops.cpu.codegen.walk import Row, walking
from nnops.cpu.map.fused import FILL_BYTES, FILL_LENGTH, TapForm
from nnops.cpu.map.rows import Access


def _flag_exceptions(flag: Pointer, result: Value, inputs: Sequence[Value], mask: Mask) -> None:
    """Set the flag for a NaN that no input holds, and for an infinity from finite inputs."""

    def size(x: Value) -> Value:
        return convert(x, float32 if x.dtype == float16 else x.dtype).call("fabs")

    is_special = ~(size(result) < math.inf)
    is_special = is_special if mask is None else is_special & mask
    with builder().if_then(is_special.any().raw, likely=False):
        is_nan = size(result).compare("!=", size(result))
        given = [size(x) for x in inputs if x.dtype.kind == "f"]
        excuses = (select(is_nan, x.compare("!=", x), x.equals(math.inf)) for x in given)
        with when((is_special & ~reduce(operator.or_, excuses, constant(0, bool_, result.lanes))).any()):
            flag.store(constant(1))


def _flag_invalid_cast(flag: Pointer, dtype: DType, x: Value) -> None:
    """Set the flag for a float that may not fit the integer dtype."""
    x, (lowest, highest) = convert(x, widened(x.dtype)), extremes(dtype)
    with builder().if_then((~((x >= lowest) & (x < highest + 1))).any().raw, likely=False):
        flag.store(constant(1))


def _segment_end(row: Row, at: Sequence[Value], guards: range, first: Value, end: Value) -> Value:
    """The first column after `first` where a guard changes, or else `end`."""
    for stream in guards:
        moves, entry = row.steps[stream].equals(1), -at[stream]
        for edge in (entry, entry + row.limits[stream]):
            end = select(moves & (edge > first), minimum(edge, end), end)
    return end


def fused(
    expression: Expr,
    result: Access,
    taps: tuple[TapForm, ...],
    guards: int,
    lanes: int,
    wide: int,
    watches: bool,
) -> Callable[..., None]:
    """Its buffers are the result, each tap's source, the seams' jumps, rows of the fill values, and a flag.

    If it `watches`, it sets the flag where NumPy would report a floating-point error other than underflow.
    """
    streams = 1 + len(taps) + guards
    guard_streams = range(streams - guards, streams)
    dtypes: list[DType] = [expression.dtype, *(tap.dtype for tap in taps)]
    has_fills = any(blanks for tap in taps for _, blanks in tap.seams)

    def visit_segment(row: Row, places: Sequence[Value], length: Value) -> None:
        to, *sources, jumps, fills, flag = pointers(row.buffers, *dtypes, int64, uint8, int64)
        holds = [places[stream].below(row.limits[stream]) for stream in guard_streams]
        inputs = []
        for stream, (tap, start) in enumerate(zip(taps, sources, strict=True), 1):
            start, step = start + places[stream], row.steps[stream]
            for guard, blanks in tap.seams:
                if not blanks:
                    start, jumps = start + select(holds[guard], jumps[0], 0), jumps + 1
            if blanking := [holds[guard] for guard, blanks in tap.seams if blanks]:
                is_blank = reduce(operator.or_, blanking)
                start, step = start.unless(is_blank, fills.view(tap.dtype)), select(is_blank, 0, step)
                fills += FILL_BYTES
            inputs.append(Elements(start, step, tap.access))
        results = Elements(to + places[0], row.steps[0], result)

        def compute(index: Value, width: int, mask: Mask) -> None:
            for elements in (*inputs, results) if mask is None else ():
                elements.prefetch(index, width)
            values = [x.load(index, width, mask) for x in inputs]
            outcome = evaluate(expression, *values, lanes=width)
            results.store(index, outcome, mask)
            if watches and outcome.dtype.kind in "iu":
                _flag_invalid_cast(flag, outcome.dtype, *values)
            elif watches:
                _flag_exceptions(flag, outcome, values, mask)

        masked_vectors(length, lanes, compute, wide)

    def visit_row(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row = Row(buffers, streams)
        if not guards:
            visit_segment(row, at, length)
            return
        done = Variable(constant(0))
        with loop_while(lambda: done.value < length):
            first = done.value
            furthest = minimum(first + FILL_LENGTH, length) if has_fills else length
            done.value = _segment_end(row, at, guard_streams, first, furthest)
            visit_segment(
                row, [place + first * row.steps[s] for s, place in enumerate(at)], done.value - first
            )

    return walking(streams, visit_row)
