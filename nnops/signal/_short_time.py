"""The short-time Fourier transform, and its inverse."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from nnops import fft
from nnops._api.array import Array
from nnops._api.creation import asarray, empty
from nnops._api.elementwise.arithmetic import multiply
from nnops._api.joining import concat
from nnops._api.manipulation import moveaxis
from nnops._api.parts import real_dtype
from nnops._api.ranges import arange
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import complex64
from nnops._base.errors import ShapeError, named
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._interop.call import SameKind
from nnops._numpy.views import strided_view
from nnops.signal._call import SignalCall, Window, dense_beside, in_precision_of, moved
from nnops.signal._extension import BY_PARITY, margin
from nnops.signal.windows import get_window

Scaling: TypeAlias = Literal["spectrum", "psd"]
Detrend: TypeAlias = Literal["constant", "linear", False] | Callable[[Any], Any] | None
_LEAST_WEIGHT = 1e-10  # a sample that the windows cover with less can't be recovered


def _segment_length(nperseg: Any) -> int:
    if int(nperseg) < 1:
        raise ValueError(f"nperseg must be a positive integer, got {nperseg!r}")
    return int(nperseg)


def _hop(length: int, noverlap: Any) -> int:
    overlap = length // 2 if noverlap is None else int(noverlap)
    if overlap >= length:
        raise ValueError(f"noverlap must be less than nperseg. They are {overlap} and {length}.")
    return length - overlap


def _transform_length(nfft: Any, length: int) -> int:
    if nfft < length:
        raise ValueError(f"nfft must be greater than or equal to nperseg. They are {nfft} and {length}.")
    return int(nfft)


def _window(window: Window | ArrayLike, length: int | None) -> HostArray:
    if isinstance(window, str | tuple):
        window = get_window(window, length or 256, xp=np)
    values = np.asarray(window)
    if values.ndim != 1 or not values.size:
        raise ShapeError(f"window must be 1-D and not empty, but has shape {values.shape}")
    if length not in (None, len(values)):
        raise ShapeError(f"window must have length of nperseg, {length}, but has {len(values)} samples")
    return values


def _gain(window: HostArray, scaling: Scaling, fs: float) -> Any:
    """What the transform is divided by."""
    if arguments.choice("scaling", scaling, ("spectrum", "psd")) == "psd":
        return np.sqrt(fs * (window * window).sum())
    return np.sqrt(window.sum() ** 2)


def _detrended(call: SignalCall, segments: Array, detrend: Detrend, axis: int) -> Array:
    """A function gets the segments in the caller's kind of array, with their samples along the caller's `axis`."""
    if callable(detrend):
        changed = detrend(call.deliver(moved(segments, -1, axis).copy()))
        return moved(asarray(changed, segments.dtype, device=call.device), axis, -1)
    if not detrend:
        return segments
    kind = arguments.choice("detrend", detrend, ("constant", "c", "linear", "l"))
    segments, length = segments - segments.mean(-1, keepdims=True), segments.shape[-1]
    if kind[0] == "l" and length > 1:
        ramp = np.arange(length) - (length - 1) / 2
        unit = dense_beside(ramp / np.linalg.norm(ramp), segments, real_dtype(segments.dtype))
        segments -= (segments * unit).sum(-1, keepdims=True) * unit
    return segments


@named
def stft(
    x: ArrayLike, fs: float = 1.0, window: Window | ArrayLike = "hann_periodic", nperseg: int | None = 256,
    noverlap: int | None = None, nfft: int | None = None, detrend: Detrend = False, return_onesided: bool = True,
    boundary: Literal["even", "odd", "constant", "zeros"] | None = "zeros", padded: bool = True, axis: int = -1,
    scaling: Scaling = "spectrum",
) -> tuple[SameKind, SameKind, SameKind]:  # fmt: skip
    """Return the frequencies, the segments' times, and the spectrum of each windowed segment along an axis.

    The frequencies take the place of `axis`, and the segments are a new last axis.

    Parameters
    ----------
    fs : float
        Samples in a unit of time.
    window : str, tuple or array_like
        What `get_window` takes, or the window's samples.
    nperseg, noverlap, nfft : int
        The samples in a segment; those that it shares with the next, by default half; and the length that it is
        padded to with zeros.
    detrend : {"constant", "linear"}, callable or False
        What to take out of each segment first.
    return_onesided : bool
        Leaves out the negative frequencies of a real signal.
    boundary : str or None
        How the signal is extended, so that the first segment is centred on its first sample.
    padded : bool
        Adds zeros at the end, up to a whole number of segments.
    scaling : {"spectrum", "psd"}
        Whether the magnitude is an amplitude, or the root of a density of power.

    Examples
    --------
    >>> f, t, spectra = nn.signal.stft(np.cos(np.arange(1024) * np.pi / 2), nperseg=64)
    >>> float(f[abs(spectra[:, 5]).argmax()])
    0.25
    """
    call = SignalCall(x, window)
    mode = None if boundary is None else BY_PARITY[arguments.choice("boundary", boundary, BY_PARITY)]
    if not call.x.size:
        f, t, spectra = (call.deliver(empty(call.x.shape, device=call.device)) for _ in range(3))
        return f, t, spectra
    (lines, place), dtype = call.lines(axis), call.float_dtype(complex64)
    lines, n = in_precision_of(lines, dtype), lines.shape[-1]
    length = None if nperseg is None else _segment_length(nperseg)
    if isinstance(window, str | tuple) and (length or 256) > n:
        warnings.warn(
            f"nperseg = {length or 256} is greater than input length, so it is cut to {n}", stacklevel=3
        )
        length = n
    weights = _window(window, length)
    if (length := len(weights)) > n:
        raise ShapeError(f"the window has {length} samples, but the signal only {n}")
    points, hop = _transform_length(length if nfft is None else nfft, length), _hop(length, noverlap)
    if return_onesided and lines.dtype.kind == "c":
        warnings.warn("Input data is complex, so both sides of the spectrum are returned", stacklevel=3)
        return_onesided = False

    edge = 0 if mode is None else length // 2
    filler = -(n + 2 * edge - length) % hop % length if padded else 0
    if edge or filler:
        ends = [margin(lines, start, start + edge, mode or "constant") for start in (-edge, n)]
        lines = concat([ends[0], lines, ends[1], margin(lines, n, n + filler, "constant")], axis=-1)
    count, step = (lines.shape[-1] - length) // hop + 1, lines.strides[-1]
    segments = strided_view(
        lines, (*lines.shape[:-1], count, length), (*lines.strides[:-1], hop * step, step)
    )
    weights = weights / _gain(weights, scaling, fs)
    segments = _detrended(call, segments, detrend, axis)
    segments = segments * dense_beside(
        weights, lines, dtype if weights.dtype.kind == "c" else real_dtype(dtype)
    )
    spectra = fft.rfft(segments.real, points) if return_onesided else fft.fft(segments, points)
    f = (np.fft.rfftfreq if return_onesided else np.fft.fftfreq)(points, 1 / fs)
    t = (np.arange(count) * hop + (length / 2 if mode is None else 0)) / fs
    f, t = (call.deliver(asarray(values, device=call.device)) for values in (f, t))
    return f, t, call.deliver(moved(spectra, -1, place))


def _overlap_added(segments: Array, weights: Array, hop: int) -> Array:
    """The sum of the weighted segments (..., count, length), each `hop` later than the last, in rows of `hop` samples.

    The segments are cut into pieces of one hop, and row r is the sum of piece p of segment ``r - p``. With segments of
    zeros before and after, those pieces lie on a diagonal, which a view can follow.
    """
    *batch, count, length = segments.shape
    pieces, size = ceil_div(length, hop), segments.itemsize
    table = empty((*batch, count + 2 * (pieces - 1), pieces * hop), segments.dtype, device=segments._device)
    multiply(segments, weights, out=table[..., pieces - 1 : pieces - 1 + count, :length])
    table[..., : pieces - 1, :] = table[..., pieces - 1 + count :, :] = table[..., length:] = 0
    flat = table.reshape(*batch, -1)[..., (pieces - 1) * hop :]
    strides = (*flat.strides[:-1], (pieces - 1) * hop * size, pieces * hop * size, size)
    return strided_view(flat, (*batch, pieces, count + pieces - 1, hop), strides).sum(-3)


def _coverage(weights: HostArray, hop: int, count: int) -> HostArray:
    """The sum of `count` windows that are `hop` apart, in rows of `hop` samples."""
    pieces = np.pad(weights, (0, -len(weights) % hop)).reshape(-1, hop)
    rows = np.zeros((count + len(pieces) - 1, hop), np.result_type(weights, float))
    for first in range(count):
        rows[first : first + len(pieces)] += pieces
    return rows


@named
def istft(
    Zxx: ArrayLike, fs: float = 1.0, window: Window | ArrayLike = "hann_periodic", nperseg: int | None = None,
    noverlap: int | None = None, nfft: int | None = None, input_onesided: bool = True, boundary: bool = True,
    time_axis: int = -1, freq_axis: int = -2, scaling: Scaling = "spectrum",
) -> tuple[SameKind, SameKind]:  # fmt: skip
    """Invert `stft`, given its options: return the times, and the signal whose transform is nearest to `Zxx`.

    The signal's samples take the place of `time_axis`. `boundary` says whether `stft` extended it. As in SciPy, there
    is a time for each element along the result's first axis.
    """
    call = SignalCall(Zxx, window)
    if call.x.ndim < 2 or not call.x.size:
        raise ShapeError(f"Zxx needs frequencies and segments on two axes, but has shape {call.x.shape}")
    time_axis, freq_axis = (arguments.axis_index(axis, call.x.ndim) for axis in (time_axis, freq_axis))
    if time_axis == freq_axis:
        raise ValueError(f"time_axis and freq_axis must differ, but both are {time_axis}")
    spectra = moveaxis(call.x, (time_axis, freq_axis), (-2, -1)).astype(
        call.float_dtype(complex64), copy=False
    )
    count, points = spectra.shape[-2], 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    length = _segment_length(points if nperseg is None else nperseg)
    is_odd = input_onesided and length == points + 1
    points = _transform_length(points + is_odd if nfft is None else nfft, length)
    hop, weights = _hop(length, noverlap), _window(window, length)

    # Away from the ends, the windows cover each row of `hop` samples alike. So a few segments tell the coverage of all,
    # and the weights can divide by it. Only the first and last rows need more.
    weights = weights.real if input_onesided else weights
    few, edge = min(count, ceil_div(length, hop) + 1), length // 2 if boundary else 0
    coverage = _coverage(weights * weights, hop, few)
    is_covered = coverage.real > _LEAST_WEIGHT
    if not is_covered.ravel()[edge : (few - 1) * hop + length - edge].all():
        hint = "" if boundary else " Possibly due to missing boundary."
        warnings.warn(f"NOLA condition failed, STFT may not be invertible.{hint}", stacklevel=3)
    coverage = np.where(is_covered, coverage, 1)
    steady = coverage[few - 1]

    segments = (fft.irfft if input_onesided else fft.ifft)(spectra, points)[..., :length]
    factors = weights * _gain(weights, scaling, fs) / np.resize(steady, length)
    rows = _overlap_added(segments, dense_beside(factors, segments), hop)
    corrections = dense_beside(steady / coverage, rows)
    rows[..., :few, :] *= corrections[:few]
    rows[..., count:, :] *= corrections[few:]

    samples = rows.reshape(*rows.shape[:-2], -1)[..., edge : (count - 1) * hop + length - edge]
    samples = moved(samples, -1, time_axis - (freq_axis < time_axis))
    times = arange(0.0, len(samples), device=call.device)
    if fs != 1:
        times /= fs
    return call.deliver(times), call.deliver(samples)


def _steady_coverage(window: Window | ArrayLike, nperseg: int, noverlap: int, power: int) -> HostArray:
    length = _segment_length(nperseg)
    hop = _hop(length, noverlap)
    if noverlap < 0:
        raise ValueError(f"noverlap must be a nonnegative integer, got {noverlap!r}")
    totals: HostArray = _coverage(_window(window, length) ** power, hop, 1).sum(0)
    return totals


@named
def check_NOLA(window: Window | ArrayLike, nperseg: int, noverlap: int, tol: float = 1e-10) -> bool:
    """Return whether the overlapping windows leave no sample out, which `istft` needs."""
    return bool(_steady_coverage(window, nperseg, noverlap, 2).min() > tol)


@named
def check_COLA(window: Window | ArrayLike, nperseg: int, noverlap: int, tol: float = 1e-10) -> bool:
    """Return whether the overlapping windows add up to a constant."""
    totals = _steady_coverage(window, nperseg, noverlap, 1)
    return bool(abs(totals - np.median(totals)).max() < tol)
