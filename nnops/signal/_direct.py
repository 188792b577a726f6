"""Convolution as sums of products."""

import math

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import asarray, zeros
from nnops._api.operands import primitive
from nnops._base.arguments import Pairs
from nnops._core.signal.correlation import correlation, result_shape
from nnops._numpy.views import strided_view
from nnops._ops.convolution import conv2d
from nnops._ops.padding import pad
from nnops._runtime.devices import CPU
from nnops.signal._call import bilinear, dense_beside, moved
from nnops.signal._resampling import filtered_lines

# `conv2d` is at its best while the inputs of one output fit a patch in the cache. More taps are taken in pieces.
_WIDEST, _MOST_ROWS = 256, 256
_SHORT = 16  # the kernels' vectors lie along the last axis, so a shorter one than this trades places


def _in_halves(x: Array, w: Array, padding: Pairs, axis: int) -> Array:
    """The sum over the two halves of `w` along an axis."""
    x, half = pad(x, {axis: padding[axis]}) if any(padding[axis]) else x, w.shape[axis] // 2
    rest, lead = (*padding[:axis], (0, 0), *padding[axis + 1 :]), (slice(None),) * axis
    low = _real(x[*lead, : half - w.shape[axis]], w[*lead, :half], rest)
    low += _real(x[*lead, half:], w[*lead, half:], rest)
    return low


def _on_cpu(x: Array, w: Array, padding: Pairs) -> Array:
    """A stack of volumes. The overlapping windows along their depth become the channels of images."""
    if w.size == w.shape[2] > _WIDEST and x.dtype.kind == "f" and not any(map(any, padding[:2])):
        outputs = result_shape(x.shape[1:], w.shape, padding)[2]
        return filtered_lines(x, w[0, 0, ::-1], 1, 1, w.size - 1 - padding[2][0], outputs)
    if w.size // w.shape[2] > _MOST_ROWS or w.shape[2] > _WIDEST:
        axis = 3 if w.shape[2] > _WIDEST else 1 if w.shape[0] > 1 else 2
        return _in_halves(x, w[None], ((0, 0), *padding), axis)
    if any(padding[0]):
        x = pad(x, {1: padding[0]})
    shape = (len(x), x.shape[1] - len(w) + 1, len(w), *x.shape[2:])
    images = strided_view(x, shape, (*x.strides[:2], *x.strides[1:])).reshape(-1, *shape[2:])
    result: Array = conv2d(images, w[None], padding=padding[1:], layout="NCHW", precision="strict")
    return result


def _real(x: Array, w: Array, padding: Pairs) -> Array:
    """Real arrays of one dtype and rank, as a stack of volumes."""
    if (deep := next((axis for axis in range(x.ndim - 3) if w.shape[axis] > 1), None)) is not None:
        return _in_halves(x, w, padding, deep)
    shape = result_shape(x.shape, w.shape, padding)
    volumes = x.reshape(math.prod(x.shape[:-3]), *(1, 1, *x.shape)[-3:])
    taps, margins = w.reshape((1, 1, *w.shape)[-3:]), ((0, 0), (0, 0), *padding)[-3:]
    if x._device is CPU:
        return _on_cpu(volumes, taps, margins).reshape(shape)
    return primitive(correlation, (margins,), dense_beside(volumes, x), taps).reshape(shape)


def correlated(x: Array, w: Array, padding: Pairs) -> Array:
    """Slide `w`, which is not conjugated, over `x` between margins of zeros. Either may be complex."""
    if not x.size:
        return zeros(
            result_shape(x.shape, w.shape, padding), np.result_type(x.dtype, w.dtype), device=x._device
        )
    if x.shape[-1] < _SHORT <= max(x.shape):
        turned = correlated(moved(x, -1, 0), moved(w, -1, 0), (padding[-1], *padding[:-1]))
        return moved(turned, 0, -1)
    return bilinear(lambda a, b: _real(a, asarray(b, a.dtype), padding), x, w)
