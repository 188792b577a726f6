"""Convolutions of any rank, and quantized ones, in plain NumPy and Python, sharing no code with the library.

Images are (..., *spatial, C), weights are (O, *kernel, I), and the geometry has one entry for each axis.
"""

import math
from fractions import Fraction

import numpy as np
from reference import span, widen


def _by_groups(pixels, taps, groups):
    """Multiply (..., C) by one tap's (O, C / groups)."""
    (outputs, inputs), positions = taps.shape, pixels.shape[:-1]
    taps = taps.reshape(groups, outputs // groups, inputs)
    return np.einsum("...gi,goi->...go", pixels.reshape(*positions, groups, inputs), taps).reshape(
        *positions, outputs
    )


def _every(tap, counts, stride, dilation):
    """The index of the positions that one tap meets."""
    axes = zip(tap, counts, stride, dilation, strict=True)
    return (..., *(slice(k * d, k * d + n * s, s) for k, n, s, d in axes), slice(None))


@np.errstate(invalid="ignore")
def conv(x, w, bias=None, *, stride, padding, dilation, groups=1, padding_mode="zeros"):
    x, w, kernel = widen(x), widen(w), w.shape[1:-1]
    mode = "constant" if padding_mode == "zeros" else padding_mode
    x = np.pad(x, [(0, 0)] * (x.ndim - len(kernel) - 1) + [*padding, (0, 0)], mode)
    axes = zip(x.shape[-len(kernel) - 1 : -1], kernel, stride, dilation, strict=True)
    counts = [(n - span(k, d)) // s + 1 for n, k, s, d in axes]
    y = sum(
        _by_groups(x[_every(tap, counts, stride, dilation)], w[:, *tap], groups) for tap in np.ndindex(kernel)
    )
    return y if bias is None else y + widen(bias)


@np.errstate(invalid="ignore")
def conv_transpose(x, w, bias=None, *, stride, padding, dilation, output_padding, groups=1):
    """A negative padding after an axis lengthens it."""
    x, w, kernel = widen(x), widen(w), w.shape[1:-1]
    batch, sizes = x.shape[: -len(kernel) - 1], x.shape[-len(kernel) - 1 : -1]
    axes = zip(sizes, kernel, stride, dilation, output_padding, strict=True)
    full = [(n - 1) * s + span(k, d) + extra for n, k, s, d, extra in axes]
    y = np.zeros((*batch, *(n + s for n, s in zip(full, stride, strict=True)), len(w)), np.result_type(x, w))
    for tap in np.ndindex(kernel):
        y[_every(tap, sizes, stride, dilation)] += _by_groups(x, w[:, *tap], groups)
    y = y[..., *(slice(before, n - after) for n, (before, after) in zip(full, padding, strict=True)), :]
    return y if bias is None else y + widen(bias)


def _fixed_point(ratio):
    """The nearest number with 31 significant bits."""
    unit = Fraction(2) ** (math.frexp(ratio)[1] - 31)
    return round(Fraction(ratio) / unit) * unit


def quantized(operator, x, x_quant, w, w_quant, bias=None, out_quant=None, bounds=(-np.inf, np.inf)):
    """`operator` on quantized values. The weights' output channels come first."""
    w_zero_point = np.reshape(w_quant.zero_point, (-1,) + (1,) * (w.ndim - 1))
    sums = operator(widen(x) - x_quant.zero_point, widen(w) - w_zero_point)
    scales = np.full(len(w), x_quant.scale * w_quant.scale)
    bias = np.zeros(len(w), int) if bias is None else widen(bias)
    if out_quant is None:
        return np.clip(sums * scales + (bias if bias.dtype.kind == "f" else bias * scales), *bounds)
    totals = sums.astype(object) + [
        round(b) for b in (bias / scales if bias.dtype.kind == "f" else bias).tolist()
    ]
    steps = np.frompyfunc(round, 1, 1)(totals * [_fixed_point(scale / out_quant.scale) for scale in scales])
    steps = np.clip(steps.astype(float), *np.rint(np.divide(bounds, out_quant.scale)))
    limits = np.iinfo(out_quant.dtype)
    return np.clip(steps + out_quant.zero_point, limits.min, limits.max).astype(out_quant.dtype)
