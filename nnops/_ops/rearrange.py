"""Operators that only move elements. A quantized array keeps its parameters, and is padded with its zero point."""

from nnops._api.array import ArrayLike
from nnops._core import rearrange
from nnops._core.arguments import Ints
from nnops._core.errors import named
from nnops._core.window import Padding
from nnops._ops.requantization import finish_padded, moving


@named
def space_to_batch_nd(
    x: ArrayLike,
    block_shape: Ints,
    paddings: Padding | None = None,
    *,
    layout: str = "NHWC",
    out: ArrayLike = None,
) -> ArrayLike:
    """Pad the spatial axes with zeros (or the zero point), and deal each block's elements out to separate images.

    With two blocked axes, the element at padded position ``(y, x)`` of image ``n`` goes to image
    ``((y % bh) * bw + x % bw) * N + n``, position ``(y // bh, x // bw)``.

    Parameters
    ----------
    x : array_like
        Of any dtype. The blocked axes follow the batch axis (NHWC) or the channel axis (NCHW). Later axes ride
        along.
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
    call = moving(x, out, changed=lambda: rearrange.batch_axes(block_shape, layout))
    return finish_padded(call, rearrange.space_to_batch, (block_shape, paddings, layout))


@named
def batch_to_space_nd(
    x: ArrayLike,
    block_shape: Ints,
    crops: Padding | None = None,
    *,
    layout: str = "NHWC",
    out: ArrayLike = None,
) -> ArrayLike:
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
    call = moving(x, out, changed=lambda: rearrange.batch_axes(block_shape, layout))
    return call.finish(rearrange.batch_to_space, (block_shape, crops, layout))


@named
def reshape_depthwise_weights(
    w: ArrayLike, c0: int = 4, *, transpose: bool = False, out: ArrayLike = None
) -> ArrayLike:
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
        the zero point.

    Examples
    --------
    >>> nn.reshape_depthwise_weights(np.array([[[1, 2, 3], [4, 5, 6]]]), c0=2)
    array([[1, 2, 4, 5],
           [3, 0, 6, 0]])
    """
    return finish_padded(moving(w, out, "w"), rearrange.reshape_depthwise_weights, (c0, transpose))


@named
def depth_to_space(
    x: ArrayLike, block: Ints, *, mode: str = "DCR", layout: str = "NHWC", out: ArrayLike = None
) -> ArrayLike:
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
    return moving(x, out).finish(rearrange.depth_to_space, (block, mode, layout))


@named
def space_to_depth(
    x: ArrayLike, block: Ints, *, mode: str = "DCR", layout: str = "NHWC", out: ArrayLike = None
) -> ArrayLike:
    """Undo `depth_to_space`: gather each block of pixels into the channels of one.

    Examples
    --------
    >>> nn.space_to_depth(np.array([[[1], [2]], [[3], [4]]]), 2)
    array([[[1, 2, 3, 4]]])
    """
    return moving(x, out).finish(rearrange.space_to_depth, (block, mode, layout))


@named
def channel_shuffle(x: ArrayLike, groups: int, *, layout: str = "NHWC", out: ArrayLike = None) -> ArrayLike:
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
    return moving(x, out).finish(rearrange.channel_shuffle, (groups, layout))
