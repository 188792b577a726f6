"""Normalisation in a few passes over a set, while it is in the cache: its centre, its total, and the result.

Sums are taken in blocks, which are added up in float64. A mean is taken of the differences from a pivot, so that a
large offset costs no accuracy. The pivot is the set's first element. If that turns out to be an outlier, the mean that
was found with it becomes the pivot.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from nnops._base.dtypes import DType, float64, widened
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, evaluate, minimum
from nnops.cpu.codegen.lanes import Combine, Mask, fold_row, masked_vectors
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    loop,
    loop_while,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import copy_row, prefetch_results, scratch_of

_Elements: TypeAlias = Callable[[Value, Value, int, Mask], Value]  # at a row and a column

_BLOCK = 2048  # of elements in a row
_OUTLIER_DEVIATIONS = 4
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


def _each_way(p: Any, is_affine: bool, body: Callable[[bool], None]) -> None:
    """Emit ``body(by_lane)`` for a scale and a bias that follow the columns, and for ones that don't."""
    if not is_affine:  # there are none
        body(False)
        return
    with either(p.column_step > 0) as branches:
        for branch, by_lane in zip(branches, (True, False), strict=True):
            with branch:
                body(by_lane)


def along(
    x_dtype: DType,
    y_dtype: DType,
    centre: str | None,
    is_affine: bool,
    term: Expr,
    factor: Expr,
    result: Expr,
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
            pivot = middle = constant(0, dtype)
            prefetch_results(to, size)

            def shifted(index: Value, n: int, mask: Mask) -> Value:
                return convert((source + index).load(n, mask), dtype) - pivot

            def new_term(index: Value, n: int, mask: Mask) -> Value:
                value = evaluate(term, shifted(index, n, mask) - middle)
                if keeps_terms:
                    (to + index).store(value, mask)
                return value

            if centre == "mean":
                pivots, attempts = Variable(convert(source[0], dtype)), Variable(constant(2))
                middles, totals = Variable(middle), Variable(middle)
                with loop_while(lambda: attempts.value > 0):
                    pivot = pivots.value = pivots.value + middles.value
                    middle = middles.value = fold(*_CENTRES[centre], shifted) / count
                    totals.value = fold(operator.add, 0, new_term)
                    is_outlier = middle * middle * count > totals.value * _OUTLIER_DEVIATIONS**2
                    attempts.value = select(is_outlier, attempts.value - 1, 0)
                pivot, middle, total = pivots.value, middles.value, totals.value
            else:
                middle = fold(*_CENTRES[centre], shifted) if centre else middle
                total = fold(operator.add, 0, new_term)

            gain = evaluate(factor, total, count, eps[0])
            first = Variable(constant(0))
            with when(p.group_step > 0):
                first.value = number % p.groups * p.group_step

            def write_rows(by_lane: bool) -> None:
                def write(column: Value, n: int, mask: Mask) -> None:
                    index, place = row * width + column, first.value + (column if by_lane else row)
                    d = shifted(index, n, mask) - middle
                    value = (to + index).load(n, mask) if keeps_terms else evaluate(term, d)
                    value = evaluate(result, d, value, d.like(gain))
                    if is_affine:
                        value = _affine(p, value, scale + place, bias + place, by_lane, mask)
                    (to + index).store(convert(value, y_dtype), mask)

                with loop(0, p.rows) as row:
                    masked_vectors(width, lanes, write, wide=1 if keeps_terms else 4)

            _each_way(p, is_affine, write_rows)

    return kernel


class _Strip:
    """A task's part of interleaved sets: a band of rows, of a strip of whole groups.

    Its scratch memory holds a few rows of running figures (sums, means), with one entry for each column.
    """

    def __init__(self, task: Value, worker: Value, p: Any, buffers: Pointer, lanes: int) -> None:
        self._step, self._room, self._lanes = p.groups * p.width, p.room, lanes
        self._scratch = scratch_of(p, buffers, 6, worker, float64)
        self.first = task // p.bands % p.strips * p.strip
        self.columns = minimum(p.strip, self._step - self.first)
        self._corner = task // p.bands // p.strips * p.rows * self._step + self.first
        self.top = task % p.bands * p.band
        self.bottom = minimum(self.top + p.band, p.rows)

    def at(self, row: Value, column: Value) -> Value:
        place: Value = self._corner + row * self._step + column
        return place

    def figures(self, *dtypes: DType) -> list[Pointer]:
        return [Pointer((self._scratch + self._room * i).address, dtype) for i, dtype in enumerate(dtypes)]

    def fill(self, figures: Pointer, value: Callable[[Value], Value]) -> None:
        with loop(0, self.columns, self._lanes) as column:
            (figures + column).store(value(column))

    def each_block(self, body: Callable[[Value, Value, Value, int, Mask], None], wide: int) -> None:
        """Emit ``body(start, stop, column, lanes, mask)`` for a few rows at a time."""
        with loop(self.top, self.bottom, _BLOCK_ROWS) as start:
            stop = minimum(start + _BLOCK_ROWS, self.bottom)
            masked_vectors(self.columns, self._lanes, partial(body, start, stop), wide)

    def each_row(self, body: Callable[[Value, Value, int, Mask], None], wide: int) -> None:
        with loop(self.top, self.bottom) as row:
            masked_vectors(self.columns, self._lanes, partial(body, row), wide)


def across(
    x_dtype: DType,
    y_dtype: DType,
    centre: str | None,
    is_affine: bool,
    term: Expr,
    factor: Expr,
    result: Expr,
) -> Callable[..., None]:
    """Each set is a column. A task takes all its rows."""
    dtype = widened(y_dtype)
    lanes, keeps_terms = target().lanes(dtype), _keeps_terms(result, y_dtype)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, eps, scale, bias = pointers(buffers, y_dtype, x_dtype, dtype, dtype, dtype)
        strip, count = _Strip(task, worker, p, buffers, lanes), convert(p.rows, dtype).broadcast(lanes)
        sums, middles, totals = strip.figures(float64, dtype, dtype)

        def fold(combine: Combine, identity: float, value: _Elements, figures: Pointer) -> None:
            def add_block(start: Value, stop: Value, column: Value, n: int, mask: Mask) -> None:
                part = Variable(constant(identity, dtype, n))
                with loop(start, stop) as row:
                    part.value = combine(part.value, value(row, column, n, mask))
                (sums + column).store(combine((sums + column).load(n), convert(part.value, float64)))

            strip.fill(sums, lambda _: constant(identity, float64, lanes))
            strip.each_block(add_block, wide=2)
            strip.fill(figures, lambda column: convert((sums + column).load(lanes), dtype))

        def element(row: Value, column: Value, n: int, mask: Mask) -> Value:
            return convert((x + strip.at(row, column)).load(n, mask), dtype)

        def distance(row: Value, column: Value, n: int, mask: Mask) -> Value:
            value = element(row, column, n, mask)
            return value - (middles + column).load(n) if centre else value

        def new_term(row: Value, column: Value, n: int, mask: Mask) -> Value:
            value = evaluate(term, distance(row, column, n, mask))
            if keeps_terms:
                (y + strip.at(row, column)).store(value, mask)
            return value

        def write(row: Value, column: Value, n: int, mask: Mask) -> None:
            here, d = y + strip.at(row, column), distance(row, column, n, mask)
            value = here.load(n, mask) if keeps_terms else evaluate(term, d)
            value = evaluate(result, d, value, (totals + column).load(n))
            if is_affine:
                value = _affine(p, value, scale + row, bias + row, False, mask)
            here.store(convert(value, y_dtype), mask)

        if centre:
            fold(*_CENTRES[centre], element, middles)
        fold(operator.add, 0, new_term, totals)
        strip.fill(totals, lambda i: evaluate(factor, (totals + i).load(lanes), count, count.like(eps[0])))
        strip.each_row(write, wide=2)

    return kernel


def standardize_across(x_dtype: DType, y_dtype: DType, factor: Expr) -> Callable[..., None]:
    """Each set is a group of columns. One pass finds its mean and variance, and a second writes it.

    Several bands of rows take two calls, and their sums meet in `summaries` between them.
    """
    dtype = widened(y_dtype)
    lanes = target().lanes(dtype)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, eps, scale, bias, summaries = pointers(buffers, y_dtype, x_dtype, dtype, dtype, dtype, float64)
        strip, width = _Strip(task, worker, p, buffers, lanes), p.width
        sums, squares, pivots, slopes, intercepts = strip.figures(float64, float64, dtype, dtype, dtype)

        def element(row: Value, column: Value, n: int = 0, mask: Mask = None) -> Value:
            return convert((x + strip.at(row, column)).load(n, mask), dtype)

        def spread(figures: Pointer, of_group: Callable[[Value], Value]) -> None:
            with loop(0, strip.columns // width) as group:
                figure = of_group(group * width)
                with loop(group * width, (group + 1) * width) as column:
                    (figures + column).store(figure)

        def over_group(figures: Pointer, begin: Value) -> Value:
            total = Variable(constant(0, float64))
            with loop(begin, begin + width) as column:
                total.value += figures[column]
            return total.value

        def over_bands(part: int, column: Value) -> Value:
            total = Variable(constant(0, float64, lanes))
            with loop(task - task % p.bands, task - task % p.bands + p.bands) as other:
                summary: Pointer = summaries + ((other * 2 + part) * p.room + column)
                total.value += summary.load(lanes)
            return total.value

        def add_block(start: Value, stop: Value, column: Value, n: int, mask: Mask) -> None:
            """Squares are taken about the block's first row, so that few of their digits cancel."""
            origin = element(start, column, n, mask)
            total, square = (Variable(constant(0, dtype, n)) for _ in range(2))
            with loop(start + 1, stop) as row:
                d = element(row, column, n, mask) - origin
                total.value, square.value = total.value + d, d.times_plus(d, square.value)
            rows = convert(stop - start, dtype).broadcast(n)
            offset = total.value / rows
            scatter = convert(square.value - total.value * offset, float64)
            mean = (
                convert(origin, float64)
                - convert((pivots + column).load(n), float64)
                + convert(offset, float64)
            )
            weighted = mean * convert(stop - start, float64).broadcast(n)
            (sums + column).store((sums + column).load(n) + weighted)
            (squares + column).store((squares + column).load(n) + mean.times_plus(weighted, scatter))

        def write_rows(by_lane: bool) -> None:
            def find_line(column: Value, n: int, mask: Mask) -> None:
                count, total = convert(p.rows * width, float64).broadcast(n), (sums + column).load(n)
                mean, place = total / count, strip.first + column
                scatter = convert((squares + column).load(n) - total * mean, dtype)
                slope = Variable(evaluate(factor, scatter, convert(count, dtype), scatter.like(eps[0])))
                old_pivot = convert((pivots + column).load(n), float64)
                (pivots + column).store(pivot := convert(old_pivot + mean, dtype))
                moved = convert(pivot, float64) - old_pivot
                intercept = convert(moved - mean, dtype) * slope.value
                if by_lane:
                    intercept = _affine(p, intercept, scale + place, bias + place, True, mask)
                    with when(p.has_scale > 0):
                        slope.value *= (scale + place).load(n, mask)
                (slopes + column).store(slope.value)
                (intercepts + column).store(intercept)

            def write(row: Value, column: Value, n: int, mask: Mask) -> None:
                value = element(row, column, n, mask) - (pivots + column).load(n)
                value = value.times_plus((slopes + column).load(n), (intercepts + column).load(n))
                value = value if by_lane else _affine(p, value, scale + row, bias + row, False, mask)
                (y + strip.at(row, column)).store(convert(value, y_dtype), mask)

            masked_vectors(strip.columns, lanes, find_line)
            strip.each_row(write, wide=4)

        spread(pivots, partial(element, constant(0)))
        with either(p.summarises > 0) as (own, merging):
            with own:
                for figures in (sums, squares):
                    strip.fill(figures, lambda _: constant(0, float64, lanes))
                strip.each_block(add_block, wide=4)
            with merging:
                for part, figures in enumerate((sums, squares)):
                    strip.fill(figures, partial(over_bands, part))
        with either(p.writes > 0) as (writing, handing_on):
            with writing:
                for figures in (sums, squares):
                    with when(width > 1):
                        spread(figures, partial(over_group, figures))
                _each_way(p, True, write_rows)
            with handing_on:
                one = constant(1)
                copy_row(summaries + task * 2 * p.room, one, sums, one, constant(0), p.room * 2)

    return kernel
