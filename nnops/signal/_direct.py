"""Convolution as sums of products, on the kernels of `conv2d`."""

import math

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import zeros
from nnops._base.arguments import Pairs
from nnops._base.operand import Shape
from nnops._numpy.views import strided_view
from nnops._ops.convolution import conv2d
from nnops._ops.padding import pad
from nnops.signal._call import bilinear, placed, real_dtype
from nnops.signal._resampling import filtered_lines

# `conv2d` is at its best while the inputs of one output fit a patch in the cache. More taps are taken in pieces.
_WIDEST, _MOST_ROWS = 256, 256


def result_shape(x: Shape, w: Shape, padding: Pairs) -> Shape:
    return tuple(n + before + after - k + 1 for n, k, (before, after) in zip(x, w, padding, strict=True))


def _in_halves(x: Array, w: Array, padding: Pairs, axis: int) -> Array:
    """The sum over the two halves of `w` along an axis."""
    x, half = pad(x, {axis: padding[axis]}) if any(padding[axis]) else x, w.shape[axis] // 2
    rest, lead = (*padding[:axis], (0, 0), *padding[axis + 1 :]), (slice(None),) * axis
    low = _correlated(x[*lead, : half - w.shape[axis]], w[*lead, :half], rest)
    low += _correlated(x[*lead, half:], w[*lead, half:], rest)
    return low


def _correlated(x: Array, w: Array, padding: Pairs) -> Array:
    """Real arrays of one dtype and rank."""
    if x.ndim == 1:
        return _correlated(x[None], w[None], ((0, 0), *padding))[0]
    shape, axes = result_shape(x.shape, w.shape, padding), range(x.ndim)
    deep = [axis for axis in axes[:-2] if w.shape[axis] > 1]
    if w.size == w.shape[-1] > _WIDEST and x.dtype.kind == "f" and not any(map(any, padding[:-1])):
        return filtered_lines(x, w.ravel()[::-1], 1, 1, w.size - 1 - padding[-1][0], shape[-1])
    if len(deep) > 1 or w.size // w.shape[-1] > _MOST_ROWS:
        return _in_halves(x, w, padding, (deep or [x.ndim - 2])[0])
    if w.shape[-1] > _WIDEST:
        return _in_halves(x, w, padding, x.ndim - 1)
    if any(map(any, padding[:-2])):
        x = pad(x, (*padding[:-2], (0, 0), (0, 0)))
    if deep:  # overlapping windows along that axis become the channels of each image
        x = strided_view(
            x, (*shape[:-2], w.shape[deep[0]], *x.shape[-2:]), _with_channels(x.strides, deep[0])
        )
    images = x.reshape(math.prod(shape[:-2]), -1, *x.shape[-2:])
    filters = w.reshape(1, -1, *w.shape[-2:])
    result: Array = conv2d(images, filters, padding=padding[-2:], layout="NCHW", precision="strict")
    return result.reshape(shape)


def _with_channels(strides: Shape, axis: int) -> Shape:
    return (*strides[:-2], strides[axis], *strides[-2:])


def correlated(x: Array, w: Array, padding: Pairs) -> Array:
    """Slide `w`, which is not conjugated, over `x` between margins of zeros. Either may be complex."""
    if not x.size:
        return zeros(
            result_shape(x.shape, w.shape, padding), np.result_type(x.dtype, w.dtype), device=x._device
        )
    return bilinear(lambda a, b: _correlated(a, placed(b, a, real_dtype(a.dtype)), padding), x, w)
