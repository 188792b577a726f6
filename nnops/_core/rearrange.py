"""The copy primitive, a strided copy with a fill value, and the rearrangements that are one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnops._core import arguments
from nnops._core.arguments import Pairs
from nnops._core.backend import Problem
from nnops._core.dtypes import DType, Scalar
from nnops._core.errors import ShapeError
from nnops._core.operand import Operand, Shape, ceil_div, contiguous, memory_order, require_indexable
from nnops._core.walk import Guard, Stream, Walk, guard


@dataclass(frozen=True)
class Copy(Problem):
    """At each index of `shape`, ``result[target] = x[source]``.

    Where a guard fails, `fill` is written instead, or nothing if it is None.
    """

    source_dtype: DType
    shape: Shape
    target: Stream
    source: Stream
    guards: tuple[Guard, ...] = ()
    fill: Scalar | None = 0

    def parameters(self) -> dict[str, object]:
        return {"over": self.shape, "guards": len(self.guards)}

    def walk(self) -> Walk:
        """The target, the source and the guards' coordinates, in the target's memory order."""
        streams = (self.target, self.source, *(g.coordinate for g in self.guards))
        return Walk(self.shape, streams).along(memory_order(self.target.steps)).simplified()


def padded(x: Operand, padding: Pairs | None = None, dtype: DType | None = None) -> Copy:
    """A contiguous copy of `x`, with zeros before and after each axis."""
    padding = padding or ((0, 0),) * x.ndim
    shape = tuple(n + sum(sides) for n, sides in zip(x.shape, padding, strict=True))
    result = contiguous(shape, dtype or x.dtype)
    start = -sum(before * stride for (before, _), stride in zip(padding, x.strides, strict=True))
    guards = [g for a, n in enumerate(x.shape) for g in guard(shape, {a: 1}, -padding[a][0], n)]
    return Copy(result, x.dtype, shape, Stream(result.strides), Stream(x.strides, start), tuple(guards))


def packed_weights(w: Operand, lanes: int, dtype: DType, transpose: bool = False) -> Copy:
    """Interleave the channels of (groups, channels, *taps) weights in blocks of `lanes`.

    The result has a row of (*taps, lanes) for each block of each group, or (lanes, *taps) with `transpose`.
    Every convolution kernel reads this format.
    """
    (groups, channels, *taps), (group_step, channel_step, *tap_steps) = w.shape, w.strides
    blocks = ceil_div(channels, lanes)
    shape = (groups, blocks, lanes, *taps)
    result = contiguous((groups * blocks, math.prod(taps) * lanes), dtype)
    order = None if transpose else (0, 1, *range(3, len(shape)), 2)
    source = Stream((group_step, channel_step * lanes, channel_step, *tap_steps))
    guards = guard(shape, {1: lanes, 2: 1}, 0, channels)
    return Copy(result, w.dtype, shape, Stream(contiguous(shape, dtype, order).strides), source, guards)


def reshape_depthwise_weights(operands: Sequence[Operand], c0: Any, transpose: Any) -> Copy:
    (w,) = operands
    if w.ndim not in (3, 4) or w.shape[:-3] not in ((), (1,)):
        raise ShapeError(f"w must have shape (kh, kw, C) or (1, kh, kw, C), got {w.shape}")
    by_channel = w.split(1, *w.shape[-3:]).moved(3, 1)
    lanes = arguments.integer("c0", c0, minimum=1)
    problem = packed_weights(by_channel, lanes, w.dtype, arguments.flag("transpose", transpose))
    require_indexable(w=w.shape, result=problem.result.shape)
    return problem


def _blocking(x: Operand, block_shape: Any, name: str, margins: Any, layout: Any) -> tuple[int, Shape, Pairs]:
    """The first blocked axis, the block, and the margins around each blocked axis."""
    block = arguments.integers("block_shape", block_shape, minimum=1)
    if not block:
        raise ValueError("block_shape must name at least one axis")
    first = 1 if arguments.is_channels_last(layout) else 2
    if x.ndim < first + len(block):
        leading = "a batch axis" if first == 1 else "batch and channel axes"
        raise ShapeError(
            f"block_shape {block} needs {leading} and {len(block)} more, but x has shape {x.shape}"
        )
    require_indexable(x=x.shape, block_shape=block)
    return first, block, arguments.pairs(name, 0 if margins is None else margins, len(block))


def _interleave(
    space: Operand, batch: Operand, first: int, block: Shape, margins: Pairs
) -> tuple[Shape, Stream, Stream, tuple[Guard, ...]]:
    """Pair the elements of the two forms: indices (*block, *batch form), and their place in each."""
    by_phase = batch.split(*block, space.shape[0], *batch.shape[1:])
    steps, start = [0] * len(block) + list(space.strides), 0
    guards: list[Guard] = []
    for phase, (size, (before, _)) in enumerate(zip(block, margins, strict=True)):
        axis = first + phase
        stride, coarse = space.strides[axis], len(block) + axis
        steps[phase], steps[coarse] = stride, stride * size
        start -= before * stride
        guards += guard(by_phase.shape, {phase: 1, coarse: size}, -before, space.shape[axis])
    return by_phase.shape, Stream(tuple(steps), start), Stream(by_phase.strides), tuple(guards)


def space_to_batch(operands: Sequence[Operand], block_shape: Any, paddings: Any, layout: Any) -> Copy:
    (x,) = operands
    first, block, margins = _blocking(x, block_shape, "paddings", paddings, layout)
    shape = [x.shape[0] * math.prod(block), *x.shape[1:]]
    for axis, (size, (before, after)) in enumerate(zip(block, margins, strict=True), first):
        shape[axis], remainder = divmod(x.shape[axis] + before + after, size)
        if remainder:
            raise ShapeError(
                f"axis {axis} of x has size {x.shape[axis]} and padding {(before, after)}, which is no "
                f"multiple of block {size}. A padding of {(before, after + size - remainder)} would do."
            )
    result = contiguous(tuple(shape), x.dtype)
    require_indexable(result=result.shape)
    indices, in_space, in_batch, guards = _interleave(x, result, first, block, margins)
    return Copy(result, x.dtype, indices, in_batch, in_space, guards)


def batch_to_space(operands: Sequence[Operand], block_shape: Any, crops: Any, layout: Any) -> Copy:
    (x,) = operands
    first, block, margins = _blocking(x, block_shape, "crops", crops, layout)
    images, remainder = divmod(x.shape[0], math.prod(block))
    if remainder:
        raise ShapeError(f"the batch of {x.shape[0]} is no multiple of {math.prod(block)}, for block {block}")
    shape = [images, *x.shape[1:]]
    for axis, (size, crop) in enumerate(zip(block, margins, strict=True), first):
        shape[axis] = x.shape[axis] * size - sum(crop)
        if shape[axis] < 0:
            raise ShapeError(f"crops {crop} exceed the {x.shape[axis] * size} elements of axis {axis}")
    result = contiguous(tuple(shape), x.dtype)
    indices, in_space, in_batch, guards = _interleave(result, x, first, block, margins)
    return Copy(result, x.dtype, indices, in_space, in_batch, guards, fill=None)
