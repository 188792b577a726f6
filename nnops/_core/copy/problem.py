"""The copy primitive, a strided copy with a fill value, and the rearrangements that are one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from nnops._base import arguments
from nnops._base.arguments import Pairs
from nnops._base.dtypes import DType, Scalar
from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, ceil_div, contiguous, memory_order, require_indexable
from nnops._base.options import BlockOrder
from nnops._core.backend import Problem
from nnops._core.channels import channel_groups
from nnops._core.walk import Guard, Stream, Walk, guard


@frozen
class Copy(Problem):
    """At each index of `shape`, ``result[target] = x[source]``.

    Where a guard fails, `fill` is written instead, or nothing if it is None. A copy that `flushes` writes zeros in
    place of denormal numbers.
    """

    source_dtype: DType
    shape: Shape
    target: Stream
    source: Stream
    guards: tuple[Guard, ...] = ()
    fill: Scalar | None = 0
    flushes: bool = False

    @property
    def fill_value(self) -> Scalar:
        return 0 if self.fill is None else self.fill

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


def duplicate(operands: Sequence[Operand], dtype: DType) -> Copy:
    return padded(operands[0], dtype=dtype)


def constant_padding(operands: Sequence[Operand], padding: Pairs, fill: int | str) -> Copy:
    """`fill` may be the value's bytes in hexadecimal: unlike a NaN, they equal themselves in the plan cache."""
    (x,) = operands
    result = contiguous(tuple(n + sum(sides) for n, sides in zip(x.shape, padding, strict=True)), x.dtype)
    require_indexable(x=x.shape, result=result.shape)
    last = max((axis for axis, sides in enumerate(padding) if any(sides)), default=None)
    if last is not None and x.size and (rows := x.reshaped((*x.shape[:last], math.prod(x.shape[last:])))):
        # Merge the last padded axis with those after it, so that the kernel copies longer rows.
        trailing = math.prod(x.shape[last + 1 :])
        x, padding = rows, (*padding[:last], (padding[last][0] * trailing, padding[last][1] * trailing))
    value = fill if isinstance(fill, int) else np.frombuffer(bytes.fromhex(fill), x.dtype).item()
    return replace(padded(x, padding), result=result, fill=value)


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


def reshape_depthwise_weights(operands: Sequence[Operand], c0: Any, transpose: Any, fill: int) -> Copy:
    (w,) = operands
    if w.ndim not in (3, 4) or w.shape[:-3] not in ((), (1,)):
        raise ShapeError(f"w must have shape (kh, kw, C) or (1, kh, kw, C), got {w.shape}")
    by_channel = w.split(1, *w.shape[-3:]).moved(3, 1)
    lanes = arguments.integer("c0", c0, minimum=1)
    problem = packed_weights(by_channel, lanes, w.dtype, arguments.flag("transpose", transpose))
    require_indexable(w=w.shape, result=problem.result.shape)
    return replace(problem, fill=fill)


def batch_axes(block_shape: Any, layout: Any) -> list[int]:
    """The batch axis, and the blocked axes."""
    first = 1 if arguments.is_channels_last(layout) else 2
    return [0, *range(first, first + len(arguments.integers("block_shape", block_shape)))]


def _blocking(x: Operand, block_shape: Any, name: str, margins: Any, layout: Any) -> tuple[int, Shape, Pairs]:
    """The first blocked axis, the block, and the margins around each blocked axis."""
    block = arguments.integers("block_shape", block_shape, minimum=1)
    if not block:
        raise ValueError("block_shape must name at least one axis")
    first = batch_axes(block, layout)[1]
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
    """The index space (*block, *batch form), and where each index lies in the space form and in the batch form."""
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


def space_to_batch(
    operands: Sequence[Operand], block_shape: Any, paddings: Any, layout: Any, fill: int
) -> Copy:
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
    return Copy(result, x.dtype, indices, in_batch, in_space, guards, fill)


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


def _reordered(x: Operand, parts: Shape, order: Sequence[int], shape: Shape) -> Copy:
    """`x` with its axes split into `parts`, put in another order, and merged into `shape`."""
    require_indexable(x=x.shape, result=shape)
    source = x.split(*parts).permuted(order)
    target = contiguous(source.shape, x.dtype)
    return Copy(
        contiguous(shape, x.dtype), x.dtype, source.shape, Stream(target.strides), Stream(source.strides)
    )


def _between_space_and_depth(x: Operand, block: Any, mode: Any, layout: Any, to_depth: bool) -> Copy:
    """Letters name the parts of the axes: rows and columns of blocks (h, w), within one (y, x), and channels."""
    channels_last = arguments.is_channels_last(layout)
    bh, bw = arguments.per_axis("block", block, 2)
    depth = "yxc" if arguments.choice("mode", mode, get_args(BlockOrder)) == "DCR" else "cyx"
    if x.ndim < 3:
        raise ShapeError(
            f"x must have shape {'(..., H, W, C)' if channels_last else '(..., C, H, W)'}, got {x.shape}"
        )
    batch = x.shape[:-3]
    h, w, c = (x if channels_last else x.moved(-3, -1)).shape[-3:]
    if to_depth and (h % bh or w % bw):
        raise ShapeError(f"the image's size {(h, w)} (shape {x.shape}) is no multiple of block {(bh, bw)}")
    if not to_depth and c % (bh * bw):
        raise ShapeError(
            f"x has {c} channels (shape {x.shape}), no multiple of {bh * bw} for block {(bh, bw)}"
        )
    h, w, c = (h // bh, w // bw, c) if to_depth else (h, w, c // (bh * bw))
    sizes = dict(h=h, w=w, c=c, y=bh, x=bw)
    forms = (
        [("hy", "wx", "c"), ("h", "w", depth)] if channels_last else [("c", "hy", "wx"), (depth, "h", "w")]
    )
    source, target = forms if to_depth else forms[::-1]
    letters = "".join(source)
    return _reordered(
        x,
        (*batch, *(sizes[letter] for letter in letters)),
        [*range(len(batch)), *(len(batch) + letters.index(letter) for letter in "".join(target))],
        (*batch, *(math.prod(sizes[letter] for letter in axis) for axis in target)),
    )


def space_to_depth(operands: Sequence[Operand], block: Any, mode: Any, layout: Any) -> Copy:
    return _between_space_and_depth(operands[0], block, mode, layout, to_depth=True)


def depth_to_space(operands: Sequence[Operand], block: Any, mode: Any, layout: Any) -> Copy:
    return _between_space_and_depth(operands[0], block, mode, layout, to_depth=False)


def channel_shuffle(operands: Sequence[Operand], groups: Any, layout: Any) -> Copy:
    (x,) = operands
    axis, groups, members = channel_groups(x.shape, groups, layout)
    order = [*range(axis), axis + 1, axis, *range(axis + 2, x.ndim + 1)]
    return _reordered(x, (*x.shape[:axis], groups, members, *x.shape[axis + 1 :]), order, x.shape)
