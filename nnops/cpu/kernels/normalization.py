"""Normalisation in three passes over a set, while it is in the cache: its centre, its total, and the result.

Sums are taken in blocks, which are added up in float64. A mean is taken of the differences from the set's first
element, so that a large offset costs no accuracy.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from nnops._core.dtypes import DType, float64, widened
from nnops._core.expression import Expr
from nnops.cpu.kernels.functions import convert, evaluate, minimum
from nnops.cpu.kernels.lanes import Combine, Mask, fold_row, masked_vectors
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    loop,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.kernels.walk import copy_row, scratch_of

_Elements: TypeAlias = Callable[[Value, Value, int, Mask], Value]  # at a row and a column

_BLOCK = 2048  # of elements in a row
_BLOCK_ROWS = 16  # few enough streams for the hardware to prefetch


def _larger(a: Value, b: Value) -> Value:
    """One instruction. It may lose a NaN, which then spoils the total anyway."""
    return select(a > b, a, b)


_CENTRES: dict[str, tuple[Combine, float]] = {"mean": (operator.add, 0), "maximum": (_larger, -math.inf)}


def _keeps_terms(result: Expr, y_dtype: DType) -> bool:
    """Whether the terms should wait in the result's memory, instead of being computed twice."""
    return y_dtype == result.dtype and any(node.payload == 1 for node in result.nodes())


def _affine(p: Any, value: Value, scale: Pointer, bias: Pointer, by_lane: bool, mask: Mask) -> Value:
    result = Variable(value)
    for is_given, source, op in ((p.has_scale, scale, operator.mul), (p.has_bias, bias, operator.add)):
        with when(is_given > 0):
            result.value = op(result.value, source.load(value.lanes, mask) if by_lane else source.load())
    return result.value


def _each_way(p: Any, centre: str | None, body: Callable[[bool], None]) -> None:
    """Emit ``body(by_lane)`` for a scale and a bias that follow the columns, and for ones that don't."""
    if centre != "mean":  # there are none
        body(False)
        return
    with either(p.column_step > 0) as branches:
        for branch, by_lane in zip(branches, (True, False), strict=True):
            with branch:
                body(by_lane)


def along(
    x_dtype: DType, y_dtype: DType, centre: str | None, term: Expr, factor: Expr, result: Expr
) -> Callable[..., None]:
    """Each set is one run of memory."""
    dtype = widened(y_dtype)
    lanes, keeps_terms = target().lanes(dtype), _keeps_terms(result, y_dtype)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, eps, scale, bias = pointers(buffers, y_dtype, x_dtype, dtype, dtype, dtype)
        width, size = p.width, p.rows * p.width
        count = convert(size, dtype)

        def fold(combine: Combine, identity: float, value: Callable[[Value, int, Mask], Value]) -> Value:
            total = Variable(constant(identity, float64))
            with loop(0, size, _BLOCK) as start:
                length, nothing = minimum(size - start, _BLOCK), constant(identity, dtype)
                part = fold_row(combine, nothing, length, lanes, lambda i, n, mask: value(start + i, n, mask))
                total.value = combine(total.value, convert(part, float64))
            return convert(total.value, dtype)

        with loop(task * p.band, minimum((task + 1) * p.band, p.images * p.groups)) as number:
            source, to = x + number * size, y + number * size
            pivot = convert(source[0], dtype) if centre == "mean" else constant(0, dtype)

            def shifted(index: Value, n: int, mask: Mask) -> Value:
                return convert((source + index).load(n, mask), dtype) - pivot

            middle = fold(*_CENTRES[centre], shifted) if centre else constant(0, dtype)
            middle = middle / count if centre == "mean" else middle

            def new_term(index: Value, n: int, mask: Mask) -> Value:
                value = evaluate(term, shifted(index, n, mask) - middle)
                if keeps_terms:
                    (to + index).store(value, mask)
                return value

            gain = evaluate(factor, fold(operator.add, 0, new_term), count, eps[0])
            first = Variable(constant(0))
            with when(p.group_step > 0):
                first.value = number % p.groups * p.group_step

            def write_rows(by_lane: bool) -> None:
                def write(column: Value, n: int, mask: Mask) -> None:
                    index, place = row * width + column, first.value + (column if by_lane else row)
                    d = shifted(index, n, mask) - middle
                    value = (to + index).load(n, mask) if keeps_terms else evaluate(term, d)
                    value = evaluate(result, d, value, d.like(gain))
                    if centre == "mean":
                        value = _affine(p, value, scale + place, bias + place, by_lane, mask)
                    (to + index).store(convert(value, y_dtype), mask)

                with loop(0, p.rows) as row:
                    masked_vectors(width, lanes, write, wide=4 if centre == "mean" else 1)

            _each_way(p, centre, write_rows)

    return kernel


def across(
    x_dtype: DType, y_dtype: DType, centre: str | None, term: Expr, factor: Expr, result: Expr, moved: Expr
) -> Callable[..., None]:
    """Sets are interleaved. A task takes a band of rows of a strip of whole groups, with figures for each column.

    Several bands take two calls, and meet in `summaries` between them. Only a mean is ever split so.
    """
    dtype = widened(y_dtype)
    lanes, keeps_terms = target().lanes(dtype), _keeps_terms(result, y_dtype)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, eps, scale, bias, summaries = pointers(buffers, y_dtype, x_dtype, *[dtype] * 4)
        width, row_step, first = p.width, p.groups * p.width, task // p.bands % p.strips * p.strip
        columns, corner = (
            minimum(p.strip, row_step - first),
            task // p.bands // p.strips * p.rows * row_step + first,
        )
        source, to, top = x + corner, y + corner, task % p.bands * p.band
        bottom, sums = minimum(top + p.band, p.rows), scratch_of(p, buffers, 6, worker, float64)
        pivots, middles, totals = (Pointer((sums + p.room * i).address, dtype) for i in (1, 2, 3))

        def band_count(start: Value) -> Value:
            return convert(minimum(p.rows - start, p.band) * width, dtype)

        def fill(figures: Pointer, value: Callable[[Value], Value]) -> None:
            with loop(0, columns, lanes) as column:
                (figures + column).store(value(column))

        def spread(figures: Pointer, of_group: Callable[[Value], Value]) -> None:
            with loop(0, columns // width) as group:
                figure = of_group(group * width)
                with loop(group * width, (group + 1) * width) as column:
                    (figures + column).store(figure)

        def fold(combine: Combine, identity: float, value: _Elements, figures: Pointer) -> None:
            def add_block(column: Value, n: int, mask: Mask) -> None:
                part = Variable(constant(identity, dtype, n))
                with loop(start, minimum(start + _BLOCK_ROWS, bottom)) as row:
                    part.value = combine(part.value, value(row, column, n, mask))
                (sums + column).store(combine((sums + column).load(n), convert(part.value, float64)))

            def of_group(begin: Value) -> Value:
                total = Variable(constant(identity, float64))
                with loop(begin, begin + width) as column:
                    total.value = combine(total.value, sums[column])
                return total.value

            fill(sums, lambda _: constant(identity, float64, lanes))
            with loop(top, bottom, _BLOCK_ROWS) as start:
                masked_vectors(columns, lanes, add_block, wide)
            with when(width > 1):
                spread(sums, of_group)
            fill(figures, lambda column: convert((sums + column).load(lanes), dtype))

        def shifted(row: Value, column: Value, n: int, mask: Mask) -> Value:
            value = convert((source + (row * row_step + column)).load(n, mask), dtype)
            return value - (pivots + column).load(n) if centre == "mean" else value

        def distance(row: Value, column: Value, n: int, mask: Mask) -> Value:
            value = shifted(row, column, n, mask)
            return value - (middles + column).load(n) if centre else value

        def new_term(row: Value, column: Value, n: int, mask: Mask) -> Value:
            value = evaluate(term, distance(row, column, n, mask))
            if keeps_terms:
                (to + (row * row_step + column)).store(value, mask)
            return value

        def summarise() -> None:
            if centre:
                fold(*_CENTRES[centre], shifted, middles)
            if centre == "mean":
                fill(middles, lambda column: (middles + column).load(lanes) / band_count(top))
            fold(operator.add, 0, new_term, totals)

        def over_bands(column: Value, part: Callable[[Value, Value, Value], Value]) -> Value:
            """Add up ``part(total, count, middle)``."""
            total = Variable(constant(0, dtype, lanes))
            with loop(0, p.bands) as band:
                summary = summaries + ((task - task % p.bands + band) * p.room * 2 + column)
                size = band_count(band * p.band).broadcast(lanes)
                total.value += part((summary + p.room).load(lanes), size, summary.load(lanes))
            return total.value

        def merged_total(column: Value) -> Value:
            mean = (middles + column).load(lanes)
            return over_bands(column, lambda total, size, middle: evaluate(moved, total, size, middle - mean))

        def write_rows(by_lane: bool) -> None:
            def write(column: Value, n: int, mask: Mask) -> None:
                here, place = to + (row * row_step + column), first + column if by_lane else row
                d = distance(row, column, n, mask)
                value = here.load(n, mask) if keeps_terms else evaluate(term, d)
                value = evaluate(result, d, value, (totals + column).load(n))
                if centre == "mean":
                    value = _affine(p, value, scale + place, bias + place, by_lane, mask)
                here.store(convert(value, y_dtype), mask)

            with loop(top, bottom) as row:
                masked_vectors(columns, lanes, write, wide)

        count, wide = convert(p.rows * width, dtype).broadcast(lanes), 4 if centre == "mean" else 2
        if centre != "mean":
            summarise()
        else:
            spread(pivots, lambda column: convert(source[column], dtype))
            with either(p.summarises > 0) as (own, merging):
                with own:
                    summarise()
                with merging:
                    fill(
                        middles,
                        lambda column: over_bands(column, lambda _, size, middle: size * middle) / count,
                    )
                    fill(totals, merged_total)
            with when(p.writes.equals(0)):
                for part, figures in enumerate((middles, totals)):
                    copy_row(
                        summaries + (task * 2 + part) * p.room,
                        constant(1),
                        figures,
                        constant(1),
                        constant(0),
                        p.room,
                    )
        with when(p.writes > 0):
            fill(totals, lambda i: evaluate(factor, (totals + i).load(lanes), count, count.like(eps[0])))
            _each_way(p, centre, write_rows)

    return kernel
