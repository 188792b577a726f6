"""The exact Euclidean distance transform, one axis at a time and in place.

After each axis, `squares` has the squared distance to the nearest zero that differs only on the axes so far, or
infinity. `indices` has that zero's flat index. The last axis takes the root.
"""

import math
from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import bool_, float64, int32, int64
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    emitted_kernel,
    lane_numbers,
    loop,
    loop_while,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import in_vectors, scratch_of


def _store(p: Any, to: Pointer, square: Value) -> None:
    total = Variable(square)
    with when(p.is_last > 0):
        total.value = square.call("sqrt")
    to.store(total.value)


def sweep(gives_indices: bool) -> Callable[..., None]:
    """The first axis: count the steps down from the last zero of each column, and then up from the next one."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        squares, indices, x, spacing = pointers(buffers, float64, int32, bool_, float64)
        counts, left = scratch_of(p, buffers, 4, worker, float64), task * p.strip
        width, step = minimum(p.strip, p.inner - left), spacing[0]

        def count_along(row_of: Callable[[Value], Value], visit: Callable[[Value, Value], None]) -> None:
            def advance(start: Value, column: Value, lanes: int) -> None:
                steps = select((x + (start + column)).load(lanes), (counts + column).load(lanes) + 1, 0)
                (counts + column).store(steps)
                visit(start + column, steps)

            with loop(0, width) as column:
                (counts + column).store(constant(math.inf, float64))
            with loop(0, p.length) as turn:
                start = row_of(turn) * p.inner + left
                in_vectors(constant(0), width, target().lanes(float64), lambda *place: advance(start, *place))

        def choose(index: Value, to_next: Value) -> None:
            lanes = to_next.lanes
            to_last = (squares + index).load(lanes)
            steps = select(to_last <= to_next, -to_last, to_next)
            _store(p, squares + index, (steps * step) * (steps * step))
            if gives_indices:
                own = lane_numbers(lanes) + convert(index, int32) if lanes else convert(index, int32)
                rows = convert(select(steps > -math.inf, steps, 0), int32)
                (indices + index).store(own + rows * convert(p.inner, int32))

        count_along(lambda turn: turn, lambda index, steps: (squares + index).store(steps))
        count_along(lambda turn: p.length - 1 - turn, choose)

    return kernel


def envelope(gives_indices: bool) -> Callable[..., None]:
    """A later axis. Each element is a parabola, and the result is their lower envelope (Felzenszwalb and Huttenlocher).

    A zero hides all that lies beyond it, so each stretch between two zeros has an envelope of its own.
    """

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        squares, indices, _, spacing = pointers(buffers, float64, int32, bool_, float64)
        places, step = scratch_of(p, buffers, 4, worker, float64), spacing[0]
        heights: Pointer = places + (p.length + 1)
        owners = (heights + (p.length + 1)).view(int32)

        def value(parabola: Value, at: Value) -> Value:
            distance = (at - places[parabola]) * step
            return distance * distance + heights[parabola]

        def is_hidden(top: Value, place: Value, height: Value) -> Value:
            """Whether the top parabola is nowhere below both the one under it and a new one."""
            under = maximum(top - 1, 0)
            a, b = places[top] - places[under], place - places[top]
            rise = (heights[top] - heights[under]) * b - (height - heights[top]) * a
            return (top > 0) & (rise >= a * b * (a + b) * (step * step))

        def push(top: Variable, line: Value, i: Value) -> None:
            place, height = convert(i, float64), squares[line + i * p.inner]
            with when(height < math.inf):
                with loop_while(lambda: is_hidden(maximum(top.value, 0), place, height)):
                    top.value -= 1
                top.value += 1
                (places + top.value).store(place)
                (heights + top.value).store(height)
                if gives_indices:
                    (owners + top.value).store(indices[line + i * p.inner])

        def fill(top: Value, line: Value, first: Value, end: Value) -> None:
            (places + (top + 1)).store(constant(0, float64))
            (heights + (top + 1)).store(constant(math.inf, float64))
            lowest = Variable(constant(0))
            with when(top >= 0), loop(first, end) as i:
                at = convert(i, float64)
                with loop_while(lambda: value(lowest.value + 1, at) < value(lowest.value, at)):
                    lowest.value += 1
                _store(p, squares + (line + i * p.inner), value(lowest.value, at))
                if gives_indices:
                    (indices + (line + i * p.inner)).store(owners[lowest.value])

        with loop(task * p.band, minimum((task + 1) * p.band, p.lines)) as number:
            line, i = number // p.inner * p.inner * p.length + number % p.inner, Variable(constant(0))

            def goes_on(is_zero: bool) -> Value:
                square: Value = squares[line + minimum(i.value, p.length - 1) * p.inner]
                is_within: Value = i.value < p.length
                return is_within & (square.view(int64).equals(0) if is_zero else square > 0)

            with loop_while(lambda: i.value < p.length):
                with loop_while(lambda: goes_on(True)):
                    i.value += 1
                first, top = i.value, Variable(constant(-1))
                with loop_while(lambda: goes_on(False)):
                    i.value += 1
                with loop(maximum(first - 1, 0), minimum(i.value + 1, p.length)) as each:
                    push(top, line, each)
                fill(top.value, line, first, i.value)

    return kernel
