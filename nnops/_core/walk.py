"""Walks over strided memory. A kernel visits every index of a shape and follows a few affine functions of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnops._base.dtypes import DType
from nnops._base.operand import Operand, Shape, coalesce, contiguous


class Stream(NamedTuple):
    """``start + sum(steps * index)``: where an operand's element is, or a coordinate to be checked."""

    steps: Shape
    start: int = 0


class Guard(NamedTuple):
    """Holds at the indices where ``0 <= coordinate < limit``."""

    coordinate: Stream
    limit: int


def guard(shape: Shape, steps: dict[int, int], start: int, limit: int) -> tuple[Guard, ...]:
    """A guard on a coordinate with positive steps along a few axes, or nothing if it always holds."""
    if start >= 0 and start + sum(step * (shape[axis] - 1) for axis, step in steps.items()) < limit:
        return ()
    return (Guard(Stream(tuple(steps.get(axis, 0) for axis in range(len(shape))), start), limit),)


class Walk(NamedTuple):
    shape: Shape
    streams: tuple[Stream, ...]

    def along(self, axes: Sequence[int]) -> "Walk":
        """The walk over just these axes, in this order."""
        streams = (Stream(tuple(s.steps[axis] for axis in axes), s.start) for s in self.streams)
        return Walk(tuple(self.shape[axis] for axis in axes), tuple(streams))

    def simplified(self) -> "Walk":
        """The same visits over the fewest axes, but at least one."""
        shape, steps = coalesce(self.shape, [stream.steps for stream in self.streams])
        streams = (Stream(row or (0,), s.start) for row, s in zip(steps, self.streams, strict=True))
        return Walk(shape or (1,), tuple(streams))

    def steps(self, axis: int) -> Shape:
        return tuple(stream.steps[axis] for stream in self.streams)


def footprint(shape: Shape, stream: Stream) -> int:
    """The elements that a stream visits, if only broadcasting repeats them."""
    return math.prod(n for n, step in zip(shape, stream.steps, strict=True) if step)


def packed(shape: Shape, stream: Stream, dtype: DType, axis: int) -> tuple[Operand, Operand]:
    """A stream's elements without their repeats: as they lie, and in a dense copy whose fastest axis is `axis`."""
    own = tuple(n if step else 1 for n, step in zip(shape, stream.steps, strict=True))
    order = [*(other for other in range(len(shape)) if other != axis), axis]
    return Operand(own, dtype, stream.steps), contiguous(own, dtype, order)
