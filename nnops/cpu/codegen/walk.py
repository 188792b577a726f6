"""The outer loops that copies and maps share, and the pieces of their inner ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.arguments import MAX_RANK
from nnops._base.dtypes import DType, int64
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    compiled,
    constant,
    either,
    loop,
    select,
    stack_words,
    target,
    when,
)
from nnops.cpu.runtime.memory import CACHE_LINE


def scratch_of(p: Any, buffers: Pointer, index: int, worker: Value, dtype: DType) -> Pointer:
    """A thread's own part of the scratch buffer."""
    return Pointer(buffers[index] + worker * p.scratch_bytes + CACHE_LINE, dtype)


def odometer(streams: int) -> Callable[..., None]:
    """Makes ``advance``, which moves `index` to the next position and the streams in `at` with it."""

    @compiled
    def advance(axes: Any, rank: int, index: Any, at: Any) -> None:
        for axis in range(rank):
            entry = axis * (streams + 1)
            wraps = index[axis] + 1 == axes[entry]
            moved = -index[axis] if wraps else 1
            index[axis] += moved
            for stream in range(streams):
                at[stream] += moved * axes[entry + 1 + stream]
            if not wraps:
                break

    return advance


def walking(streams: int, visit_row: Callable[..., None]) -> Callable[..., None]:
    """A kernel that calls ``visit_row(p, buffers, at, length)``, with the streams at the row's start."""
    advance = odometer(streams)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        row, axes = as_pointer(buffers[0], np.int64), as_pointer(buffers[1], np.int64)
        first_row, first_column = task // p.chunks * p.band, task % p.chunks * p.chunk
        at, index = stack_words(streams), stack_words(MAX_RANK)
        for stream in range(streams):
            at[stream] = row[stream] + first_column * row[streams + stream]
        rest = first_row
        for axis in range(p.rank):
            entry = axis * (streams + 1)
            index[axis], rest = rest % axes[entry], rest // axes[entry]
            for stream in range(streams):
                at[stream] += index[axis] * axes[entry + 1 + stream]
        for _ in range(min(p.band, p.rows - first_row)):
            visit_row(p, buffers, at, min(p.chunk, p.columns - first_column))
            advance(axes, p.rank, index, at)

    return kernel


class Row:
    """What `visit_row` gets, by name: the caller's buffers, and each stream's step along the row and limit."""

    def __init__(self, buffers: Pointer, streams: int) -> None:
        self.buffers, self._streams = buffers + 2, streams
        self.steps = Pointer(buffers[0], int64) + streams
        self.limits = self.steps + streams

    def guarded(self, at: Pointer, length: Value, guards: int) -> tuple[Value, Value]:
        """The part of the row where every guard holds."""
        low, high = Variable(constant(0)), Variable(length)
        for stream in range(self._streams - guards, self._streams):
            start, step, limit = at[stream], self.steps[stream], self.limits[stream]
            with when((start < 0) | (start + (length - 1) * step >= limit)):
                first, end = Variable(-start), Variable(select(step > 0, limit - start, 0))
                with when(step > 1):
                    first.value, end.value = (first.value + step - 1) // step, (end.value + step - 1) // step
                low.value, high.value = maximum(low.value, first.value), minimum(high.value, end.value)
        begin = minimum(low.value, length)
        return begin, maximum(high.value, begin)


def in_vectors(start: Value, stop: Value, lanes: int, body: Callable[[Value, int], None]) -> None:
    """Emit ``body(index, lanes)`` for whole vectors, and ``body(index, 0)`` for the scalars left over."""
    rest = stop - ((stop - start) & (lanes - 1))
    with loop(start, rest, lanes) as index:
        body(index, lanes)
    with loop(rest, stop) as index:
        body(index, 0)


def along_row(
    start: Value, stop: Value, is_dense: Value, itemsize: int, body: Callable[[Value, int], None]
) -> None:
    """Like `in_vectors`, but in scalars unless every operand's elements are adjacent."""
    with either(is_dense) as (dense, strided):
        with dense:
            in_vectors(start, stop, max(target().vector_bytes // itemsize, 1), body)
        with strided, loop(start, stop, unroll=4) as index:
            body(index, 0)


def copy_row(to: Pointer, to_step: Value, source: Pointer, step: Value, start: Value, stop: Value) -> None:
    """The two must not overlap, as some elements are copied twice."""
    lanes = max(target().vector_bytes // to.dtype.itemsize, 1)
    with either(to_step.equals(1) & step.equals(1) & (stop - start >= lanes)) as (dense, strided):
        with dense:
            with loop(start, stop - lanes, lanes) as index:
                (to + index).store(convert((source + index).load(lanes), to.dtype))
            (to + (stop - lanes)).store(convert((source + (stop - lanes)).load(lanes), to.dtype))
        with strided, loop(start, stop, unroll=4) as index:
            (to + index * to_step).store(convert(source[index * step], to.dtype))
