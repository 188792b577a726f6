"""Changing a signal's rate with a polyphase filter."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.operands import primitive
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float32
from nnops._base.errors import ShapeError
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.signal.upfirdn import upfirdn as upfirdn_rule
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._numpy.quantiles import median
from nnops.signal._call import (
    SignalCall,
    Window,
    as_coefficients,
    bilinear,
    dense_beside,
    filter_first,
    in_precision_of,
    moved,
)
from nnops.signal._extension import Extension, extended
from nnops.signal.windows import get_window

_BACKGROUNDS: dict[str, Any] = {
    "mean": Array.mean,
    "median": median,
    "minimum": Array.min,
    "maximum": Array.max,
}
_LOBES = 10  # of the default filter's sinc, on each side


def filtered_lines(x: Array, h: Any, up: int, down: int, offset: int, outputs: int) -> Array:
    """The `UpFirDn` of a float array and a vector of taps. Either may be complex."""

    def real_product(lines: Array, taps: Any) -> Array:
        return primitive(
            upfirdn_rule, (up, down, offset, outputs), dense_beside(lines, lines), dense_beside(taps, lines)
        )

    return bilinear(real_product, x, h)


def _resampled(
    x: Array, h: Any, up: int, down: int, offset: int, outputs: int, mode: Extension, cval: Any
) -> Array:
    if outputs and (mode != "constant" or cval != 0):
        if not x.shape[-1] and mode != "constant":
            raise ShapeError(f"mode {mode!r} can't extend a signal that has no samples")
        before = ceil_div(len(h), up) - 1
        after = max(0, ((outputs - 1) * down + offset) // up + 1 - x.shape[-1])
        x, offset = extended(x, before, after, mode, cval), offset + before * up
    return filtered_lines(x, h, up, down, offset, outputs)


def _rate(name: str, value: Any) -> int:
    number = arguments.real(name, value.item() if type(value) is Array else value)
    if not (1 <= number < math.inf and number == int(number)):
        raise ValueError(f"{name} must be an integer of at least 1, got {value!r}")
    return int(number)


def _taps(name: str, value: ArrayLike) -> Any:
    h = as_coefficients(value)
    if h.ndim != 1 or not h.size:
        raise ShapeError(f"{name} must be a vector of at least one tap, but has shape {h.shape}")
    return h


@filter_first
def upfirdn(
    h: ArrayLike, x: ArrayLike, up: int = 1, down: int = 1, axis: int = -1, mode: Extension = "constant",
    cval: float = 0,
) -> SameKind:  # fmt: skip
    """Put ``up - 1`` zeros after each sample along an axis, convolve with the taps `h`, and keep one in `down`.

    Parameters
    ----------
    mode : str
        How the signal goes on beyond its ends: with `cval`, as in `numpy.pad` ("edge", "wrap", "reflect",
        "symmetric"), mirrored with its sign flipped ("antisymmetric") or turned about its end ("antireflect"), or
        along a straight line through its last two samples ("smooth") or its two ends ("line").

    Examples
    --------
    >>> nn.signal.upfirdn([0.5, 1, 0.5], np.array([2.0, 4.0]), up=2)
    array([1., 2., 3., 4., 2.])
    """
    call, taps = SignalCall(x, h, filter_is_first=True), _taps("h", h)
    (lines, axis), up, down = call.lines(axis), _rate("up", up), _rate("down", down)
    lines = in_precision_of(lines, call.float_dtype(taps.dtype, float32))
    outputs = max(0, ((lines.shape[-1] - 1) * up + len(taps) - 1) // down + 1)
    mode = arguments.choice("mode", mode, get_args(Extension))
    return call.deliver(moved(_resampled(lines, taps, up, down, 0, outputs, mode, cval), -1, axis))


def _low_pass(rate: int, window: Window) -> HostArray:
    """A windowed sinc that passes the lowest part in `rate` of the spectrum, with a gain of 1."""
    places = np.arange(-_LOBES * rate, _LOBES * rate + 1)
    taps: HostArray = np.sinc(places / rate) * get_window(window, len(places), fftbins=False, xp=np)
    taps /= taps.sum()
    return taps


_known_low_pass = functools.lru_cache(maxsize=16)(_low_pass)


@operator
def resample_poly(
    x: ArrayLike, up: int, down: int, axis: int = 0, window: Window | ArrayLike = ("kaiser", 5.0),
    padtype: Extension | Literal["mean", "median", "minimum", "maximum"] = "constant", cval: float | None = None,
) -> SameKind:  # fmt: skip
    """Change the rate along an axis by ``up / down``, through a low-pass filter that delays nothing.

    Parameters
    ----------
    window : str, tuple or array_like
        What `get_window` takes, to shape the filter, or else the filter's own taps.
    padtype : str
        A `mode` of `upfirdn`, or a statistic of each line to go on with.

    Examples
    --------
    >>> nn.signal.resample_poly(np.ones(441), 160, 147).shape
    (480,)
    """
    call, up, down = SignalCall(x, window), _rate("up", up), _rate("down", down)
    padding: Any = arguments.choice("padtype", padtype, [*get_args(Extension), *_BACKGROUNDS])
    if cval is not None and padding != "constant":
        raise ValueError(f"cval has no use with padtype {padtype!r}")
    up, down = up // math.gcd(up, down), down // math.gcd(up, down)
    if up == down:
        return call.deliver(call.x.copy())
    lines, axis = call.lines(axis)
    if isinstance(window, str | tuple | int | float):
        is_hashable = not isinstance(window, tuple) or all(map(np.isscalar, window))
        taps = (_known_low_pass if is_hashable else _low_pass)(max(up, down), window)
        dtype = call.float_dtype()
    else:
        taps = _taps("window", window)
        dtype = call.float_dtype(taps.dtype, float32)
    lines, outputs = in_precision_of(lines, dtype), ceil_div(lines.shape[-1] * up, down)
    options = taps * up, up, down, (len(taps) - 1) // 2, outputs
    if padding in _BACKGROUNDS:
        background = _BACKGROUNDS[padding](lines, -1, keepdims=True)
        result = filtered_lines(lines - background, *options) + background
    else:
        result = _resampled(lines, *options, padding, cval or 0)
    return call.deliver(moved(result, -1, axis))
