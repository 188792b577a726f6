"""Fourier transforms. A last axis of two holds the real and the imaginary part."""

from typing import Any

import numpy as np

import nnops as nn
from nnops import Array
from nnops._api.manipulation import along
from nnops._base.arguments import axis_index
from nnops._base.errors import ShapeError
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.table import Known, number, operator, widen


@operator("DFT")
def transform(
    x: Array,
    length: Known = None,
    axis: Known = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int = 20,
) -> Array:
    axis = axis_index((-2 if opset >= 20 else 1) if axis is None else number(axis), x.ndim)
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise ShapeError(f"the last axis of shape {x.shape} must hold 1 or 2 parts, and not be transformed")
    size = None if length is None else number(length)
    require_sane("the result", (*x.shape[:axis], size or 1, *x.shape[axis + 1 :]))
    parts = widen(x)
    signal = parts[..., 0]
    if x.shape[-1] == 2:
        signal = signal.astype(nn.result_type(signal.dtype, nn.complex64)) + parts[..., 1] * 1j
    if inverse and onesided:
        return nn.fft.irfft(signal, n=size, axis=axis)[..., None].astype(x.dtype, copy=False)
    y = (nn.fft.ifft if inverse else nn.fft.fft)(signal, n=size, axis=axis)
    if onesided:
        y = y[along(axis, slice(y.shape[axis] // 2 + 1))]
    return nn.stack([y.real, y.imag], axis=-1).astype(x.dtype, copy=False)


@operator("STFT")
def short_time_transform(
    x: Array, step: Known, window: Array | None = None, length: Known = None, *, onesided: int = 1
) -> Array:
    size = number(length) if length is not None else x.shape[1] if window is None else len(window)
    if not 0 < size <= x.shape[1] or number(step) < 1:
        raise ShapeError(f"frames of {size}, {number(step)} apart, don't fit a signal of shape {x.shape}")
    before_host_work((x.shape[1] - size) // number(step) + 1, size)
    starts = np.arange(0, x.shape[1] - size + 1, number(step))
    frames: Any = (x if x.ndim > 2 else x[..., None])[:, nn.asarray(starts[:, None] + np.arange(size))]
    return transform(frames if window is None else frames * window[:, None], onesided=onesided)
