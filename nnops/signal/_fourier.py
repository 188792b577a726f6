"""Convolution as a product of spectra, whole or block by block (overlap-save)."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnops import fft
from nnops._api.array import Array
from nnops._api.manipulation import moveaxis
from nnops._api.operands import primitive
from nnops._base.arguments import Pairs
from nnops._base.operand import Shape, ceil_div
from nnops._core.signal.correlation import result_shape
from nnops._core.signal.overlap_save import fits, overlap_save
from nnops._numpy.views import strided_view
from nnops._ops.padding import pad
from nnops._runtime.devices import CPU
from nnops.signal._call import dense_beside

# Elements. NumPy transforms fewer in a fraction of a millisecond, and compiles nothing.
_WORTH_A_KERNEL = 2**15
_TILE_OPERATIONS = {1: 15, 2: 37}  # what an element costs in tiles, by their number of axes


@functools.lru_cache(maxsize=256)
def fast_length(least: int) -> int:
    """The smallest even product of twos, threes and fives that is at least so large."""
    odd: list[int] = [
        3**i * 5**j for i in range(least.bit_length()) for j in range(least.bit_length() // 2 + 1)
    ]
    return min(factor << max(1, (ceil_div(least, factor) - 1).bit_length()) for factor in odd)


def _whole_length(size: int, taps: int, padding: tuple[int, int]) -> int:
    """What wraps around may spoil the outputs that are not kept, so it needs room for only the wider margin."""
    return fast_length(max(size + max(padding), taps))


def transform_lengths(x: Array, w: Shape, padding: Pairs, axes: Sequence[int]) -> list[int]:
    """For each axis, that of the whole, or that of a block if the axis is much longer than the taps."""
    whole = [_whole_length(x.shape[axis], w[axis], padding[axis]) for axis in axes]
    if len(axes) > 1:
        return whole
    block = max(1 << (6 * w[axes[0]]).bit_length(), 512 if x._device is CPU else 2048)
    return [block] if 4 * block <= whole[0] else whole


def _circular(x: Array, w: Array, lengths: Sequence[int], axes: Sequence[int]) -> Array:
    is_real = x.dtype.kind == w.dtype.kind == "f"
    forward, back = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
    spectrum, response = forward(x, lengths, axes), forward(w, lengths, axes)
    if all(n >= m for n, m in zip(spectrum.shape, response.shape, strict=True)):
        spectrum *= response
        return back(spectrum, lengths, axes)
    return back(spectrum * response, lengths, axes)


def _in_blocks(x: Array, w: Array, padding: tuple[int, int], axis: int, block: int) -> Array:
    """Overlapping blocks are convolved circularly. Each gives the outputs that nothing has wrapped around to."""
    taps, lead = w.shape[axis], (slice(None),) * axis
    outputs, hop = x.shape[axis] + sum(padding) - taps + 1, block - taps + 1
    count = ceil_div(outputs, hop)
    x = pad(x, {axis: (padding[0], padding[1] + count * hop - outputs)})
    shape = (*x.shape[:axis], count, block, *x.shape[axis + 1 :])
    blocks = strided_view(x, shape, (*x.strides[:axis], hop * x.strides[axis], *x.strides[axis:]))
    y = _circular(blocks, w[*lead, None], [block], [axis + 1])[*lead, :, taps - 1 :]
    return y.reshape(*y.shape[:axis], count * hop, *y.shape[axis + 2 :])[*lead, :outputs]


def _suits_tiles(x: Array, w: Shape, axes: Sequence[int]) -> bool:
    taps = tuple(w[axis] for axis in axes)
    is_one_filter = len(taps) <= 2 and math.prod(w) == math.prod(taps)
    return x._device is CPU and x.size >= _WORTH_A_KERNEL and is_one_filter and fits(taps)


def _in_tiles(x: Array, w: Array, padding: Pairs, axes: Sequence[int]) -> Array:
    """The axes go last, and the others become one stack."""
    last, dtype = range(-len(axes), 0), np.result_type(x.dtype, w.dtype)
    x, rank = dense_beside(moveaxis(x, axes, last), x, dtype), len(axes)
    taps = dense_beside(w, x).reshape((1, *(w.shape[axis] for axis in axes))[-2:])
    margins = ((0, 0), *(padding[axis] for axis in axes))[-2:]
    y = primitive(overlap_save, (margins,), x.reshape(-1, *(1, *x.shape[-rank:])[-2:]), taps)
    return moveaxis(y.reshape(*x.shape[:-rank], *y.shape[-rank:]), last, axes)


def convolved(x: Array, w: Array, padding: Pairs, axes: Sequence[int]) -> Array:
    """Convolve float arrays along `axes`, with margins of zeros that are shorter than `w`. Other axes broadcast."""
    if not axes:
        return x * w
    if _suits_tiles(x, w.shape, axes):
        return _in_tiles(x, w, padding, axes)
    lengths, first = transform_lengths(x, w.shape, padding, axes), axes[0]
    if lengths[0] < _whole_length(x.shape[first], w.shape[first], padding[first]):
        return _in_blocks(x, w, padding[first], first, lengths[0])
    kept, sizes = [slice(None)] * x.ndim, result_shape(x.shape, w.shape, padding)
    for axis in axes:
        start = w.shape[axis] - 1 - padding[axis][0]
        kept[axis] = slice(start, start + sizes[axis])
    return _circular(x, w, lengths, axes)[tuple(kept)].copy()


def operations(x: Array, w: Shape, padding: Pairs, axes: Sequence[int]) -> float:
    """The work of `convolved`: its points times the logarithm of their number, or as much as tiles are worth."""
    if _suits_tiles(x, w, axes):
        return x.size * _TILE_OPERATIONS[len(axes)]
    size = math.prod(transform_lengths(x, w, padding, axes))
    batch = x.size / math.prod(x.shape[axis] for axis in axes)
    return (2 * max(size * batch, 1.2 * x.size) + size) * math.log2(size) * (3 if x._device is CPU else 1)
