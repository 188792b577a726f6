"""The outer loops that copies and maps share, and the pieces of their inner ones."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nnops._base.arguments import MAX_RANK
from nnops._base.dtypes import DType, int64
from nnops.cpu.codegen.functions import convert, maximum, minimum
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
    stack,
    target,
    when,
)
from nnops.cpu.runtime.memory import CACHE_LINE

_PREFETCHED_BYTES = 2**14


def scratch_of(p: Any, buffers: Pointer, index: int, worker: Value, dtype: DType) -> Pointer:
    """A thread's own part of the scratch buffer."""
    return Pointer(buffers[index] + worker * p.scratch_bytes + CACHE_LINE, dtype)


@contextlib.contextmanager
def odometer(
    axes: Pointer, rank: Value, origin: Sequence[Value], first: Value, count: Value
) -> Iterator[list[Value]]:
    """A run-time loop over `count` indices of some axes, from the `first` on. It gives each stream's place.

    `axes` has, for each axis from the fastest on, the extent and the streams' steps. There is always a first axis.
    """
    at, index, words = list(map(Variable, origin)), stack(int64, MAX_RANK), 1 + len(origin)

    def move(entry: Pointer, distance: Value) -> None:
        for stream, place in enumerate(at):
            place.value += distance * entry[1 + stream]

    rest, left = Variable(first), Variable(count)
    index.store(constant(0))
    with loop(0, rank) as axis:
        entry = axes + axis * words
        (index + axis).store(constant(0))
        with when(rest.value > 0):
            position, rest.value = rest.value % entry[0], rest.value // entry[0]
            (index + axis).store(position)
            move(entry, position)
    with loop_while(lambda: left.value > 0):
        run = minimum(left.value, axes[0] - index[0])
        with loop(0, run):
            yield [place.value for place in at]
            move(axes, constant(1))
        left.value -= run
        with when(left.value > 0):
            index.store(constant(0))
            move(axes, -axes[0])
            carry = Variable(constant(1))  # the axis that moves on
            with loop_while(lambda: carry.value < rank):
                entry, position = axes + carry.value * words, index[carry.value]
                wraps = (position + 1).equals(entry[0])
                (index + carry.value).store(select(wraps, 0, position + 1))
                move(entry, select(wraps, -position, 1))
                carry.value = select(wraps, carry.value + 1, rank)


def walking(
    streams: int, visit_row: Callable[[Any, Pointer, list[Value], Value], None]
) -> Callable[..., None]:
    """A kernel that emits ``visit_row(p, buffers, at, length)``, where `at` is each stream's place at the row's start.

    Its first buffer holds the streams' starts, steps along a row and limits. Its second is the odometer's table.
    """

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        row, axes = pointers(buffers, int64, int64)
        first_row, first_column = task // p.chunks * p.band, task % p.chunks * p.chunk
        origin = [row[s] + first_column * row[streams + s] for s in range(streams)]
        length = minimum(p.columns - first_column, p.chunk)
        with odometer(axes, p.rank, origin, first_row, minimum(p.rows - first_row, p.band)) as at:
            visit_row(p, buffers, at, length)

    return kernel


class Row:
    """What `visit_row` gets, by name: the caller's buffers, and each stream's step along the row and limit."""

    def __init__(self, buffers: Pointer, streams: int) -> None:
        self.buffers, self._streams = buffers + 2, streams
        self.steps = Pointer(buffers[0], int64) + streams
        self.limits = self.steps + streams

    def guarded(self, at: list[Value], length: Value, guards: int) -> tuple[Value, Value]:
        """The start and the end of the part of the row where every guard holds. The rest is padding."""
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


def cache_lines(start: Pointer, elements: int) -> list[Pointer]:
    return [start + offset for offset in range(0, elements, CACHE_LINE // start.dtype.itemsize)]


def prefetch_results(start: Pointer, elements: Value) -> None:
    """A run that is about to be written. The hardware's prefetcher takes over on a long one."""
    itemsize = start.dtype.itemsize
    most = _PREFETCHED_BYTES // itemsize
    with loop(0, select(elements < most, elements, most), CACHE_LINE // itemsize) as offset:
        (start + offset).prefetch_for_writing()


def copy_row(
    to: Pointer, to_step: Value, source: Pointer, step: Value, start: Value, stop: Value, lanes: int = 0
) -> None:
    """The two must not overlap, as some elements are copied twice. `lanes` is by default a whole vector's."""
    lanes = lanes or max(target().vector_bytes // to.dtype.itemsize, 1)
    with either(to_step.equals(1) & step.equals(1) & (stop - start >= lanes)) as (dense, strided):
        with dense:
            with loop(start, stop - lanes, lanes) as index:
                (to + index).store(convert((source + index).load(lanes), to.dtype))
            (to + (stop - lanes)).store(convert((source + (stop - lanes)).load(lanes), to.dtype))
        with strided, loop(start, stop, unroll=4) as index:
            (to + index * to_step).store(convert(source[index * step], to.dtype))
