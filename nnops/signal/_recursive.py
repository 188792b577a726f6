"""Recursive filters, given as one ratio of polynomials or as second-order sections."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.joining import stack
from nnops._api.manipulation import broadcast_to
from nnops._api.operands import as_array_beside, primitive
from nnops._api.parts import joined, real_dtype
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, floating, widened
from nnops._base.errors import ShapeError, UnsupportedError, named
from nnops._core.signal.iir import chunking, iir
from nnops._interop.call import SameKind
from nnops._numpy.common import require
from nnops._runtime.devices import CPU
from nnops._runtime.recording import is_compiling
from nnops.signal._call import SignalCall, as_coefficients, dense_beside, filter_first, in_precision_of, moved
from nnops.signal._direct import correlated
from nnops.signal._extension import BY_PARITY, extended, margin

PadType: TypeAlias = Literal["odd", "even", "constant"] | None
# How many runs keep a device busy. They don't depend on the number of threads, so neither do the results.
_CPU_RUNS, _OPENCL_RUNS = 512, 2**16


class _Cascade:
    """Sections (sections, 2, order + 1) of b and a, to filter lines of one dtype. A state is (..., sections, order)."""

    def __init__(self, sections: Any, like: Array, dtype: DType) -> None:
        self._is_complex, self._real = dtype.kind == "c", real_dtype(dtype)
        parts = [sections.real, sections.imag] if sections.dtype.kind == "c" else [sections]
        self._coefficients = np.stack(parts, -1).astype(self._real)
        self._on_device = dense_beside(self._coefficients, like, self._real)

    def __call__(self, x: Array, state: Array | None, is_reversed: bool = False) -> tuple[Array, Array]:
        """The filtered lines, and their final state."""
        if not self._is_complex:
            return self._on_real_lines(x, state, is_reversed)
        pairs = None if state is None else _as_pairs(state, -3)
        y, final = self._on_real_lines(_as_pairs(x, -2), pairs, is_reversed)
        return joined(y[..., 0, :], y[..., 1, :]), joined(final[..., 0, :, :], final[..., 1, :, :])

    def _on_real_lines(self, x: Array, state: Array | None, is_reversed: bool) -> tuple[Array, Array]:
        (*batch, length), (sections, _, taps, _) = x.shape, self._coefficients.shape
        lines, runs = int(np.prod(batch)), _CPU_RUNS if x._device is CPU else _OPENCL_RUNS
        is_known = type(self._coefficients) is np.ndarray
        found = chunking(self._coefficients, lines, length, runs) if is_known else None
        chunk, transitions = found or (max(length, 1), self._on_device)
        arrays = [
            dense_beside(x, x, self._real).reshape(lines, length),
            self._on_device,
            dense_beside(transitions, x, self._real),
        ]
        arrays += [] if state is None else [dense_beside(state, x, self._real)]
        both = primitive(iir, (chunk, is_reversed), *arrays)
        return both[: x.size].reshape(x.shape), both[x.size :].reshape(*batch, sections, taps - 1)


def _as_pairs(x: Array, axis: int) -> Array:
    return stack([x.real, x.imag], axis)


def _require(holds: Any, message: str, error: type[Exception] = ValueError) -> None:
    if type(holds) is Array:
        require(holds, message, error)
    elif not holds.all():
        raise error(message)


def _as_floats(values: Any, dtype: DType) -> Any:
    return values.astype(dtype if values.dtype.kind == "c" else real_dtype(dtype))


def _polynomials(b: ArrayLike, a: ArrayLike) -> list[Any]:
    pair = [np.atleast_1d(as_coefficients(values)) for values in (b, a)]
    for name, values in zip("ba", pair, strict=True):
        if values.ndim != 1 or not values.size:
            raise ShapeError(f"Parameter {name} is not a vector of coefficients: it has shape {values.shape}")
    return pair


def _as_section(b: Any, a: Any, dtype: DType | None = None) -> Any:
    """A cascade of one section, with polynomials of equal length that are divided by ``a[0]``."""
    dtype = widened(floating(np.result_type(b.dtype, a.dtype))) if dtype is None else dtype
    _require(a[:1] != 0, "a[0] must not be zero")
    b, a, taps = _as_floats(b, dtype), _as_floats(a, dtype), max(len(b), len(a))
    return np.stack([np.concatenate([p, np.zeros(taps - len(p), p.dtype)]) for p in (b, a)])[None] / a[0]


def _sections(sos: ArrayLike) -> Any:
    values = np.atleast_2d(as_coefficients(sos))
    if values.ndim != 2 or values.shape[1] != 6 or not values.size:
        raise ShapeError(f"sos must have shape (sections, 6), but has shape {values.shape}")
    return values.reshape(-1, 2, 3)


def _normalized_sections(sos: ArrayLike) -> Any:
    sections = _sections(sos)
    _require(sections[:, 1, 0] == 1, "the sections' a[0], in sos[:, 3], should be all ones")
    return sections


def _steady_state(sections: Any) -> Any:
    """The state (sections, order) in which a constant input of 1 leaves a cascade."""
    b, a = sections[:, 0], sections[:, 1]
    _require(a.sum(1) != 0, "the filter has a pole at 1, and so no steady state", np.linalg.LinAlgError)
    gains = b.sum(1, keepdims=True) / a.sum(1, keepdims=True)
    inputs = np.concatenate([np.ones_like(gains[:1]), gains[:-1].cumprod(0)])
    return ((b - gains * a) / a[:, :1])[:, :0:-1].cumsum(1)[:, ::-1] * inputs


def _answer_like(first: ArrayLike, other: Any, values: Any) -> SameKind:
    call = SignalCall(first, other)
    return call.deliver(asarray(values, order="C", device=call.device))


def _finite_filter(b: Any, x: Array, state: Array | None) -> tuple[Array, Array | None]:
    """With no feedback it is a convolution, whose tail is the final state."""
    order, length = len(b) - 1, x.shape[-1]
    padding = (*[(0, 0)] * (x.ndim - 1), (order, 0 if state is None else order))
    y = correlated(x, dense_beside(b[::-1], x, b.dtype).reshape(*[1] * (x.ndim - 1), -1), padding)
    if state is None:
        return y, None
    y = y.astype(np.result_type(y.dtype, state.dtype), copy=False)
    y[..., :order] += state
    return y[..., :length], y[..., length:].copy()


@filter_first
def lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> SameKind:
    """Filter along an axis, so that the convolution of the result with `a` is that of `x` with `b`.

    Parameters
    ----------
    zi : array_like, optional
        The filter's state at the start, with ``max(len(a), len(b)) - 1`` elements along `axis`. If it is given, the
        state at the end is returned too.

    Examples
    --------
    >>> nn.signal.lfilter([1], [1, -0.5], np.array([4.0, 0, 0]))
    array([4., 2., 1.])
    """
    call, (b, a) = SignalCall(x, b, a, zi, filter_is_first=True), _polynomials(b, a)
    (lines, axis), order = call.lines(axis), max(len(b), len(a)) - 1
    state = None if zi is None else as_array_beside(lines, zi)
    dtype = call.float_dtype(b.dtype, a.dtype, *[] if state is None else [state.dtype])
    if state is not None:
        shape = (*call.x.shape[:axis], order, *call.x.shape[axis + 1 :])
        fits = state.ndim == len(shape) and all(n in (1, m) for n, m in zip(state.shape, shape, strict=True))
        if not fits or state.shape[axis] != order:
            raise ShapeError(f"zi must have shape {shape}, but has shape {state.shape}")
        state = moved(broadcast_to(in_precision_of(state, dtype), shape), axis, -1)
    section = _as_section(b, a, dtype)
    if len(a) == 1:
        y, final = _finite_filter(section[0, 0], in_precision_of(lines, dtype), state)
    else:
        y, final = _Cascade(section, lines, dtype)(lines, None if state is None else state[..., None, :])
        final = final[..., 0, :]
    result = call.deliver(moved(y, -1, axis))
    return result if zi is None or final is None else (result, call.deliver(moved(final, -1, axis)))


@filter_first
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None) -> SameKind:
    """Filter along an axis with second-order sections, each a row of b and a. It is more accurate than `lfilter`.

    Parameters
    ----------
    zi : array_like, optional
        The sections' states at the start. Each is shaped like `x`, but with two elements along `axis`. If they are
        given, the states at the end are returned too.

    Examples
    --------
    >>> nn.signal.sosfilt([[1, 0, 0, 1, -0.5, 0]], np.array([4.0, 0, 0]))
    array([4., 2., 1.])
    """
    call, sections = SignalCall(x, sos, zi, filter_is_first=True), _normalized_sections(sos)
    lines, axis = call.lines(axis)
    if zi is None:
        return call.deliver(
            moved(_Cascade(sections, lines, call.float_dtype(sections.dtype))(lines, None)[0], -1, axis)
        )
    state = as_array_beside(lines, zi)
    shape = (len(sections), *call.x.shape[:axis], 2, *call.x.shape[axis + 1 :])
    if state.shape != shape:
        raise ShapeError(f"Invalid zi shape: it must be {shape}, but is {state.shape}")
    cascade = _Cascade(sections, lines, call.float_dtype(sections.dtype, state.dtype))
    y, final = cascade(lines, moved(moved(state, axis + 1, -1), 0, -2))
    return call.deliver(moved(y, -1, axis)), call.deliver(moved(moved(final, -2, 0), -1, axis + 1))


def _finite_forward_backward(b: Any, x: Array) -> Array:
    """With no feedback, a steady state is the same as repeating the first sample."""
    order, no_zeros = len(b) - 1, ((0, 0),) * x.ndim
    taps = dense_beside(b, x, b.dtype).reshape(*[1] * (x.ndim - 1), -1)
    y = correlated(extended(x, order, 0, "edge"), taps[..., ::-1], no_zeros)
    return correlated(extended(y, 0, order, "edge"), taps, no_zeros)


def _forward_backward(
    call: SignalCall, sections: Any, axis: int, padtype: PadType, padlen: Any, is_finite: bool = False
) -> SameKind:
    """With feedback, the margins are filtered apart and hand their state on, so that the signal is never copied."""
    (x, axis), dtype = call.lines(axis), call.float_dtype(sections.dtype)
    mode = (
        None
        if padtype is None
        else BY_PARITY[arguments.choice("padtype", padtype, ("odd", "even", "constant"))]
    )
    edge, length = 0 if mode is None else arguments.integer("padlen", padlen, minimum=0), x.shape[-1]
    if length <= edge:
        raise ShapeError(f"x must be longer than padlen, which is {edge}, but has {length} samples")
    x, sections = in_precision_of(x, dtype), _as_floats(sections, dtype)
    if is_finite:
        y = _finite_forward_backward(sections[0, 0], x if mode is None else extended(x, edge, edge, mode))
        return call.deliver(moved(y[..., edge : edge + length], -1, axis))
    cascade, steady = _Cascade(sections, x, dtype), dense_beside(_steady_state(sections), x, dtype)
    if mode is None or not edge:
        y, _ = cascade(x, steady * x[..., :1, None])
        state = steady * y[..., -1:, None]
    else:
        before, after = margin(x, -edge, 0, mode), margin(x, length, length + edge, mode)
        _, state = cascade(before, steady * before[..., :1, None])
        y, state = cascade(x, state)
        after, _ = cascade(after, state)
        _, state = cascade(after, steady * after[..., -1:, None], is_reversed=True)
    return call.deliver(moved(cascade(y, state, is_reversed=True)[0], -1, axis))


@filter_first
def filtfilt(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, padtype: PadType = "odd", padlen: int | None = None,
    method: Literal["pad"] = "pad", irlen: None = None,
) -> SameKind:  # fmt: skip
    """Apply `lfilter` forwards and then backwards, so that nothing is delayed. See `sosfiltfilt`.

    Gustafsson's method, and its `irlen`, are not supported.
    """
    if arguments.choice("method", method, ("pad", "gust")) == "gust" or irlen is not None:
        raise UnsupportedError("method='gust' and irlen are not supported. Use method='pad'.")
    call, (b, a) = SignalCall(x, b, a, filter_is_first=True), _polynomials(b, a)
    section = _as_section(b, a, call.float_dtype(b.dtype, a.dtype))
    padlen = 3 * max(len(b), len(a)) if padlen is None else padlen
    return _forward_backward(call, section, axis, padtype, padlen, is_finite=len(a) == 1)


@filter_first
def sosfiltfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, padtype: PadType = "odd", padlen: int | None = None
) -> SameKind:
    """Apply `sosfilt` forwards and then backwards, so that nothing is delayed. Each pass starts in a steady state.

    Parameters
    ----------
    padtype : {"odd", "even", "constant"} or None
        The signal is first extended by turning it about each end, by mirroring it, or by repeating its ends.
    padlen : int, optional
        By so many samples on each side. The default is three times the filter's taps.
    """
    call, sections = SignalCall(x, sos, filter_is_first=True), _normalized_sections(sos)
    if padlen is None and padtype is not None:
        if type(sections) is Array and is_compiling():
            raise UnsupportedError(
                "the default padlen needs the values of sos. Give padlen, or close over sos."
            )
        first_order = 0 if type(sections) is Array else (sections[:, :, 2] == 0).sum(0).min()
        padlen = 3 * (2 * len(sections) + 1 - first_order)
    return _forward_backward(call, sections, axis, padtype, padlen)


@named
def lfilter_zi(b: ArrayLike, a: ArrayLike) -> SameKind:
    """Return the `zi` of `lfilter` after a long input of ones. Scale it by a signal's first sample."""
    numerator, denominator = _polynomials(b, a)
    if type(denominator) is np.ndarray and denominator.any():
        denominator = np.trim_zeros(denominator, "f")
    return _answer_like(b, a, _steady_state(_as_section(numerator, denominator))[0])


@named
def sosfilt_zi(sos: ArrayLike) -> SameKind:
    """Return the `zi` of `sosfilt` after a long input of ones. Scale it by a signal's first sample."""
    sections = _sections(sos)
    return _answer_like(sos, None, _steady_state(sections.astype(floating(sections.dtype))))
