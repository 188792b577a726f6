"""Pooling, as a reduction over a windowed view of the input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._core import arguments
from nnops._core.dtypes import DType, require_real
from nnops._core.errors import ShapeError
from nnops._core.operand import Operand, contiguous, require_indexable
from nnops._core.reduction import Reduce
from nnops._core.walk import Guard, guard
from nnops._core.window import Axis, as_images, result_images, window


class PoolOptions(NamedTuple):
    """The options of a pooling call, as the user gave them."""

    rank: int
    window: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: Any
    layout: Any


def pool_axes(x: Operand, options: PoolOptions) -> tuple[Axis, ...]:
    kernel = arguments.per_axis("window", options.window, options.rank)
    stride = kernel if options.stride is None else options.stride
    images = as_images(x, options.rank, arguments.is_channels_last(options.layout))
    axes = window(kernel, stride, options.dilation, options.padding).slide(
        images.shape[-options.rank - 1 : -1], arguments.flag("ceil_mode", options.ceil_mode)
    )
    for index, axis in enumerate(axes):
        if _has_empty_window(axis):
            raise ShapeError(
                f"a window of {axis.kernel} on spatial axis {index} (size {axis.size}, dilation "
                f"{axis.dilation}) holds nothing but the padding {(axis.before, axis.after)}"
            )
    return axes


def _has_empty_window(axis: Axis) -> bool:
    last_start = (axis.out - 1) * axis.stride - axis.before
    if axis.before > axis.dilation * (axis.kernel - 1) or last_start >= axis.size:
        return True
    if axis.dilation <= axis.size:
        return False
    # Taps further apart than the input is long can step right over it. Their phase repeats.
    starts = np.arange(min(axis.out, axis.size + 1)) * axis.stride - axis.before
    return bool((starts % axis.dilation >= axis.size).any())


def pooling(operands: Sequence[Operand], op: str, dtype: DType, options: PoolOptions) -> Reduce:
    (x,) = operands
    require_real(x=x.dtype)
    axes = pool_axes(x, options)
    channels_last = arguments.is_channels_last(options.layout)
    channels = as_images(x, len(axes), channels_last).shape[-1]
    result = contiguous(result_images(x, axes, channels, channels_last).shape, dtype)
    require_indexable(x=x.shape, result=result.shape, window=tuple(axis.kernel for axis in axes))

    first = max(x.ndim - len(axes) - channels_last, 0)
    shape = result.shape + tuple(axis.kernel for axis in axes)
    strides, start = list(x.strides), 0
    guards: list[Guard] = []
    for index, axis in enumerate(axes):
        position, tap = first + index, x.ndim + index
        strides[position] *= axis.stride
        strides.append(x.strides[position] * axis.dilation)
        start -= x.strides[position] * axis.before
        guards += guard(shape, {position: axis.stride, tap: axis.dilation}, -axis.before, axis.size)
    windows = Operand(shape, x.dtype, tuple(strides))
    return Reduce(result, op, windows, tuple(range(x.ndim, len(shape))), True, start, tuple(guards))
