"""Operators that only move elements. Quantized ones keep their parameters, and padding is the zero point."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import UnsupportedError
from nnops._base.options import BlockOrder, Layout
from nnops._base.tensor import HostArray
from nnops._core.channels import channel_groups
from nnops._core.copy import problem as rearrange
from nnops._core.window import Padding
from nnops._interop.call import SameKind
from nnops._interop.quantized import QuantizedArray, QuantizedCall, quant_of
from nnops._interop.signatures import operator
from nnops._ops.per_channel import (
    finish_padded,
    is_per_channel,
    moving,
    quantized_axis,
    refuse,
    regrouped_quant,
    require_untouched,
    result_shape,
)
from nnops._runtime.dispatch import Rule


@operator
def space_to_batch_nd(
    x: ArrayLike,
    block_shape: Ints,
    paddings: Padding | None = None,
    *,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Pad the spatial axes with zeros (or the zero point), and move each position within a block to its own image.

    With two blocked axes, the element at padded position ``(y, x)`` of image ``n`` goes to image
    ``((y % bh) * bw + x % bw) * N + n``, position ``(y // bh, x // bw)``.

    Parameters
    ----------
    x : array_like
        Of any dtype. The blocked axes follow the batch axis (NHWC) or the channel axis (NCHW). Later axes are
        kept.
    block_shape : int or sequence of int
        One size per blocked axis.
    paddings : sequence of (before, after), optional
        One pair per blocked axis. Each padded size must be a multiple of its block.

    Examples
    --------
    >>> nn.space_to_batch_nd(np.array([[[1], [2], [3]]]), (2,), ((0, 1),))[..., 0]
    array([[1, 3],
           [2, 0]])
    """
    call = moving(x, out, changed=lambda ndim: rearrange.batch_axes(block_shape, layout))
    return finish_padded(call, rearrange.space_to_batch, (block_shape, paddings, layout))


@operator
def batch_to_space_nd(
    x: ArrayLike,
    block_shape: Ints,
    crops: Padding | None = None,
    *,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Undo `space_to_batch_nd`: interleave the images, and cut ``(before, after)`` from each blocked axis.

    Parameters
    ----------
    x : array_like
        The input.
    block_shape : int or sequence of int
        One size per blocked axis.
    crops : sequence of (before, after), optional
        One pair per blocked axis.
    layout : {"NHWC", "NCHW"}
        Whether the blocked axes follow the batch axis or the channel axis.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.batch_to_space_nd(np.array([[[1], [3]], [[2], [0]]]), (2,), ((0, 1),))[..., 0]
    array([[1, 2, 3]])
    """
    call = moving(x, out, changed=lambda ndim: rearrange.batch_axes(block_shape, layout))
    return call.finish(rearrange.batch_to_space, (block_shape, crops, layout))


def _packed_channels(w: QuantizedArray, c0: int, transpose: bool, out: ArrayLike | None) -> SameKind:
    """`reshape_depthwise_weights` for weights that are quantized per channel.

    The unused lanes of the last block take the first channel's parameters.
    """
    rule, quant, channels = rearrange.reshape_depthwise_weights, w.quant, w.shape[-1]
    blocks, width = result_shape(w, rule, (c0, transpose, 0))
    if quantized_axis(w) != w.ndim - 1 or not w.size:
        refuse(w, "w")
    lanes = np.arange(blocks * c0).reshape(blocks, c0)
    lanes[lanes >= channels] = 0
    sources = lanes.repeat(width // c0, 1) if transpose else np.tile(lanes, width // c0)
    packed = regrouped_quant(quant, sources, 0) or regrouped_quant(quant, sources.T, 1)
    if packed is None:
        raise UnsupportedError(
            f"w has parameters for each of {channels} channels. In blocks of {c0} they would vary along both axes "
            "of the result, and a Quantization has one. Pass w.values: lane l of row b is channel b * c0 + l."
        )
    call = QuantizedCall((w,), out=out, out_quant=packed)
    return call.finish(rule, (c0, transpose, int(quant.zero_point[0])))


@operator
def reshape_depthwise_weights(
    w: ArrayLike, c0: int = 4, *, transpose: bool = False, out: ArrayLike | None = None
) -> SameKind:
    """Pack depthwise weights in blocks of `c0` channels, as Arm Compute Library and our own kernels do.

    Parameters
    ----------
    w : array_like
        ``(kh, kw, C)`` or ``(1, kh, kw, C)``, of any dtype.
    c0 : int
        The channels in a block.
    transpose : bool
        Whether a block holds one channel after another, rather than one tap after another.

    Returns
    -------
    array
        ``(ceil(C / c0), kh * kw * c0)``. With tap ``t = ky * kw + kx``, ``w[ky, kx, b * c0 + l]`` lands at
        ``[b, t * c0 + l]``, or with `transpose` at ``[b, l * kh * kw + t]``. Spare lanes hold zero, or
        the zero point. Parameters per channel must end up along one axis, as they do if `c0` is 1 or at least
        ``C``. Otherwise pack ``w.values``, and keep ``w.quant`` beside them.

    Examples
    --------
    >>> nn.reshape_depthwise_weights(np.array([[[1, 2, 3], [4, 5, 6]]]), c0=2)
    array([[1, 2, 4, 5],
           [3, 0, 6, 0]])
    """
    if is_per_channel(w):
        return _packed_channels(w, arguments.integer("c0", c0, minimum=1), transpose, out)
    call = QuantizedCall((w,), out=out, out_quant=quant_of(w))
    return finish_padded(call, rearrange.reshape_depthwise_weights, (c0, transpose))


def _regrouping(
    x: ArrayLike, out: ArrayLike | None, axis: int | None, sources: Callable[[], HostArray]
) -> QuantizedCall:
    """The call of an operator that moves the channels ``sources()[i]`` of `axis` to channel i, with their scales."""
    quant = quant_of(x)
    if isinstance(x, QuantizedArray) and quant and quant.axis is not None and quantized_axis(x) == axis:
        quant = regrouped_quant(quant, sources(), quant.axis) or refuse(x)
    return QuantizedCall((x,), out=out, out_quant=quant)


def _between_space_and_depth(
    x: ArrayLike, rule: Rule, options: tuple[Any, Any, Any], out: ArrayLike | None
) -> SameKind:
    (block, mode, layout), axis, count = options, None, 0
    if is_per_channel(x):
        result_shape(x, rule, options)
        axis = x.ndim - (1 if arguments.is_channels_last(layout) else 3)
        count = x.shape[axis]
        require_untouched(x, set(range(x.ndim - 3, x.ndim)) - {axis})

    def sources() -> HostArray:
        area, channels = math.prod(arguments.per_axis("block", block, 2)), np.arange(count)
        is_dcr = mode.upper() == "DCR"
        if rule is rearrange.space_to_depth:
            return (np.tile(channels, area) if is_dcr else channels.repeat(area))[:, None]
        return channels.reshape(area, -1).T if is_dcr else channels.reshape(-1, area)

    return _regrouping(x, out, axis, sources).finish(rule, options)


@operator
def depth_to_space(
    x: ArrayLike,
    block: Ints,
    *,
    mode: BlockOrder = "DCR",
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Spread each pixel's channels over a block of pixels.

    Parameters
    ----------
    x : array_like or QuantizedArray
        ``(..., H, W, C)`` or ``(..., C, H, W)``, of any dtype.
    block : int or (int, int)
        Height first. Its area must divide the number of channels.
    mode : {"DCR", "CRD"}
        Whether the channels are ordered as (row, column, new channel), as in TensorFlow, or as (new channel,
        row, column), as in PyTorch's ``pixel_shuffle``.

    Examples
    --------
    >>> nn.depth_to_space(np.array([[[1, 2, 3, 4]]]), 2)[..., 0]
    array([[1, 2],
           [3, 4]])
    """
    return _between_space_and_depth(x, rearrange.depth_to_space, (block, mode, layout), out)


@operator
def space_to_depth(
    x: ArrayLike,
    block: Ints,
    *,
    mode: BlockOrder = "DCR",
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Undo `depth_to_space`: gather each block of pixels into the channels of one.

    Examples
    --------
    >>> nn.space_to_depth(np.array([[[1], [2]], [[3], [4]]]), 2)
    array([[[1, 2, 3, 4]]])
    """
    return _between_space_and_depth(x, rearrange.space_to_depth, (block, mode, layout), out)


@operator
def channel_shuffle(
    x: ArrayLike, groups: int, *, layout: Layout = "NHWC", out: ArrayLike | None = None
) -> SameKind:
    """Split the channels into `groups`, and take one from each group in turn.

    Parameters
    ----------
    x : array_like or QuantizedArray
        Of any dtype. Its channels are the last axis (NHWC), or axis 1 (NCHW).

    Examples
    --------
    >>> nn.channel_shuffle(np.arange(6), 2)
    array([0, 3, 1, 4, 2, 5])
    """
    axis, *parts = channel_groups(x.shape, groups, layout) if is_per_channel(x) else (None,)
    call = _regrouping(x, out, axis, lambda: np.arange(math.prod(parts)).reshape(parts).T.reshape(-1, 1))
    return call.finish(rearrange.channel_shuffle, (groups, layout))
