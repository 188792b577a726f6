"""Interpolation along a row of outputs.

As a rule each lane has a point of its own. While all of a vector's taps are inside the array, which is nearly always,
they are found by adding steps, and a lane loads its neighbouring taps at once. If the row's outputs share one point,
as a pixel's channels do, the taps are found once and loaded as whole vectors.

Products and sums are in SciPy's order and never fused, so that an integer result rounds as its does.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, bool_, int32, int64, uint8
from nnops._core.interpolate.formulas import Edges, Formulas
from nnops.cpu.codegen.functions import convert, evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors, transposed
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    from_lanes,
    lane_numbers,
    loop,
    pointers,
    select,
    stack,
    target,
    when,
)
from nnops.cpu.codegen.walk import Row, walking

_MAX_UNROLLED = 8  # taps


class _Table:
    """A value for each tap. It is on the stack too, so that a run-time loop can index it."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values, self._lanes = values, values[0].lanes
        self._slots = stack(values[0].dtype, len(values) * (self._lanes or 1))
        for tap, value in enumerate(values):
            (self._slots + tap * (self._lanes or 1)).store(value)

    def __getitem__(self, tap: Value | int) -> Value:
        return (
            self.values[tap]
            if isinstance(tap, int)
            else (self._slots + tap * (self._lanes or 1)).load(self._lanes)
        )


def _weighted_sum(
    offsets: Sequence[_Table],
    weights: Sequence[_Table],
    lanes: int,
    read: Callable[[list[Value]], list[Value]],
) -> Value:
    """`read` gets a tap's offset on each axis. If the last axis has none, it gives all of that axis's taps."""
    taps = len(weights[0].values)
    total = Variable(constant(0, weights[0][0].dtype, lanes))

    def descend(chosen: list[Value | int]) -> None:
        if len(chosen) == len(offsets):
            for last, value in enumerate(
                read([table[tap] for table, tap in zip(offsets, chosen, strict=True)])
            ):
                factors = [table[tap] for table, tap in zip(weights, [*chosen, last], strict=False)]
                total.value += functools.reduce(operator.mul, factors, value)
        elif taps ** len(weights) <= _MAX_UNROLLED:
            for tap in range(taps):
                descend([*chosen, tap])
        else:
            with loop(0, taps) as index:
                descend([*chosen, index])

    descend([])
    return total.value


def _joined(offsets: Sequence[Value]) -> tuple[Value, Value]:
    """Their sum, and whether any stands for the fill value. If so, the sum is 0."""
    is_fill = functools.reduce(operator.or_, offsets) < 0
    return select(is_fill, 0, functools.reduce(operator.add, offsets)), is_fill


def _by_lane(offsets: Value) -> Callable[[Pointer], list[Pointer]]:
    """Each lane's address. Loading an offset from the stack is cheaper than taking it out of a vector."""
    slots = stack(int32, offsets.lanes)
    slots.store(offsets)
    return lambda start: [start + convert(slots[lane], int64) for lane in range(offsets.lanes)]


def _neighbours(starts: Sequence[Pointer], count: int) -> list[Value]:
    """The first, the second and so on of the elements at each address, in as few loads as will do."""
    dtype = starts[0].dtype
    width = 4 if count >= 4 else 2 if count >= 2 and dtype.itemsize < 8 else 1
    if width * dtype.itemsize > 8:
        found = transposed([start.load(width) for start in starts])
    else:
        words = from_lanes([start.view(np.dtype(f"u{width * dtype.itemsize}")).load() for start in starts])
        runs = words.regrouped(dtype)
        found = [runs.shuffle(range(tap, runs.lanes, width)) for tap in range(width)]
    return found + (_neighbours([start + width for start in starts], count - width) if count > width else [])


class _Axis:
    """One of the axes that are interpolated along."""

    def __init__(self, formulas: Formulas, size_and_step: Pointer, edges: Pointer) -> None:
        self._formulas, self.size, self.step = formulas, size_and_step[0], size_and_step[1]
        self.origin, self.last, self._edges = edges[0], edges[1], edges

    def _edges_like(self, model: Value) -> list[Value]:
        return [self._edges[field].broadcast(model.lanes) for field in range(len(Edges._fields))]

    def placed(self, coordinate: Value) -> Value:
        return evaluate(self._formulas.placed, coordinate, *self._edges_like(coordinate))

    def offsets(self, first: Value) -> _Table:
        """Of the taps from `first` on, wherever they are. A negative one stands for the fill value."""
        taps = range(len(self._formulas.weights))
        sources = [evaluate(self._formulas.source, first + tap, *self._edges_like(first)) for tap in taps]
        return _Table([minimum(source, self.size - 1) * self.step for source in sources])


class _Source:
    """The array that is read, from the place where a row of outputs starts on its carried axes."""

    def __init__(self, formulas: Formulas, x: Pointer, axes: Sequence[_Axis], fill: Value) -> None:
        self._formulas, self._x, self._axes, self._fill = formulas, x, axes, fill
        self._taps = len(formulas.weights)

    def _placed(self, coordinates: Sequence[Value]) -> tuple[list[Value], Value]:
        """The coordinates near their axes, and whether the point gives the fill value. If so, it is at the centre."""
        places = [axis.placed(given) for axis, given in zip(self._axes, coordinates, strict=True)]
        is_lost = functools.reduce(operator.or_, [place.compare("!=", place) for place in places])
        centres = [(axis.last * 0.5).broadcast(is_lost.lanes) for axis in self._axes]
        return [select(is_lost, *pair) for pair in zip(centres, places, strict=True)], is_lost

    def _taps_of(self, places: Sequence[Value]) -> tuple[list[Value], list[_Table]]:
        weights = [_Table([evaluate(weight, place) for weight in self._formulas.weights]) for place in places]
        return [evaluate(self._formulas.first_tap, place) for place in places], weights

    def _sum_inside(
        self, firsts: Sequence[Value], weights: Sequence[_Table], carried: Value, run_step: int
    ) -> Value:
        corner = sum((first * axis.step for axis, first in zip(self._axes, firsts, strict=True)), carried)
        steps = [
            _Table([convert(axis.step, int64) * tap for tap in range(self._taps)]) for axis in self._axes
        ]
        addresses = _by_lane(corner)

        def read(offsets: list[Value]) -> list[Value]:
            values = _neighbours(
                addresses(self._x + sum(offsets, constant(0))), self._taps if run_step == 1 else 1
            )
            return [convert(value, self._fill.dtype) for value in values]

        return _weighted_sum(steps[:-1] if run_step == 1 else steps, weights, corner.lanes, read)

    def _sum_anywhere(self, firsts: Sequence[Value], weights: Sequence[_Table], carried: Value) -> Value:
        def read(offsets: list[Value]) -> list[Value]:
            offset, is_fill = _joined([carried, *offsets])
            (value,) = _neighbours(_by_lane(offset)(self._x), 1)
            return [select(is_fill, self._fill.broadcast(value.lanes), convert(value, self._fill.dtype))]

        offsets = [axis.offsets(first) for axis, first in zip(self._axes, firsts, strict=True)]
        return _weighted_sum(offsets, weights, carried.lanes, read)

    def at_points(self, coordinates: Sequence[Value], carried: Value, run_step: int) -> Value:
        """A point in each lane. `carried` has each one's offset along the carried axes."""
        places, is_lost = list(map(Variable, coordinates)), Variable(constant(0, bool_, carried.lanes))
        within = [(c >= 0) & (c <= axis.last) for axis, c in zip(self._axes, coordinates, strict=True)]
        with when((~functools.reduce(operator.and_, within)).any()):
            moved, is_lost.value = self._placed(coordinates)
            for place, value in zip(places, moved, strict=True):
                place.value = value
        total = Variable(fill := self._fill.broadcast(carried.lanes))
        with when((~is_lost.value).any()):
            firsts, weights = self._taps_of([place.value for place in places])
            overhangs = [(f < 0) | (f + self._taps > a.size) for a, f in zip(self._axes, firsts, strict=True)]
            with either(functools.reduce(operator.or_, overhangs).any()) as (at_an_edge, inside):
                with at_an_edge:
                    total.value = self._sum_anywhere(firsts, weights, carried)
                with inside:
                    total.value = self._sum_inside(firsts, weights, carried, run_step)
        return evaluate(self._formulas.stored, select(is_lost.value, fill, total.value))

    def at_one_point(self, coordinates: Sequence[Value], y: Pointer, length: Value, lanes: int) -> None:
        places, is_lost = self._placed(coordinates)
        firsts, weights = self._taps_of(places)
        offsets = [axis.offsets(first) for axis, first in zip(self._axes, firsts, strict=True)]

        def write(column: Value, width: int, mask: Mask) -> None:
            fill = self._fill.broadcast(width)

            def read(chosen: list[Value]) -> list[Value]:
                offset, is_fill = _joined(chosen)
                value = (self._x + column + convert(offset, int64)).load(width, mask)
                return [select(is_fill, fill, convert(value, fill.dtype))]

            total = select(is_lost, fill, _weighted_sum(offsets, weights, width, read))
            (y + column).store(evaluate(self._formulas.stored, total), mask)

        masked_vectors(length, lanes, write, wide=2)


def _loaded(start: Pointer, step: Value, count: Value, lanes: int) -> Value:
    """Up to `count` elements of a row. The lanes beyond repeat the last."""
    found = Variable(start.load().broadcast(lanes))
    with when(step.compare("!=", 0)), either(step.equals(1) & (count >= lanes)) as (dense, strided):
        with dense:
            found.value = start.load(lanes)
        with strided:
            slots = stack(start.dtype, lanes)
            with loop(0, lanes, unroll=4) as lane:
                (slots + lane).store(start[minimum(lane, count - 1) * step])
            found.value = slots.load(lanes)
    return found.value


def _store(start: Pointer, step: Value, count: Value, values: Value) -> None:
    with either(step.equals(1) & (count >= values.lanes)) as (dense, strided):
        with dense:
            start.store(values)
        with strided:
            slots = stack(start.dtype, values.lanes)
            slots.store(values)
            with loop(0, minimum(count, values.lanes)) as lane:
                (start + lane * step).store(slots[lane])


def interpolate(
    formulas: Formulas, x_dtype: DType, given_dtype: DType, rank: int, terms: int, run_step: int | None
) -> Callable[..., None]:
    """`run_step` is 1 if the last axis's taps are adjacent, and None if a row's outputs share their point."""
    real, work = formulas.placed.dtype, formulas.weights[0].dtype
    dtypes = formulas.stored.dtype, uint8 if x_dtype == bool_ else x_dtype, given_dtype, int32, real, work

    def visit_row(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row, lanes = Row(buffers, 2 + terms), target().vector_bytes // 4
        y, x, given, geometry, edges, fill = pointers(row.buffers, *dtypes)
        steps = [row.steps[stream] for stream in range(2 + terms)]
        axes = [_Axis(formulas, geometry + 2 * k, edges + k * len(Edges._fields)) for k in range(rank)]
        source = _Source(formulas, x + at[1], axes, fill.load())

        def coordinates(load: Callable[[Pointer, Value], Value]) -> list[Value]:
            found = []
            for k, axis in enumerate(axes):
                parts = zip(at[2:], steps[2:], strict=True)
                values = [
                    convert(load(given + (start + p.axis_step * k), step), real) for start, step in parts
                ]
                found.append(functools.reduce(operator.add, values) + axis.origin)
            return found

        if run_step is None:
            return source.at_one_point(coordinates(lambda start, _: start.load()), y + at[0], length, lanes)
        with loop(0, length, lanes) as column:
            count = length - column
            points = coordinates(lambda start, step: _loaded(start + column * step, step, count, lanes))
            columns = minimum(lane_numbers(lanes) + convert(column, int32), convert(length - 1, int32))
            values = source.at_points(points, columns * convert(steps[1], int32), run_step)
            _store(y + (at[0] + column * steps[0]), steps[0], count, values)

    return walking(2 + terms, visit_row)
