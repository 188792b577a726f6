"""Correlations and convolutions with the caller's weights, and the uniform filter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import index
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import zeros
from nnops._api.manipulation import flip
from nnops._api.operands import as_array_beside, primitive
from nnops._api.parts import by_parts, joined
from nnops._base.arguments import Ints, axis_index
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float32, float64
from nnops._base.errors import ValuesNeededError
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray
from nnops._core.filtering.problem import Combination, filtering
from nnops._core.filtering.window import Window
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._runtime.devices import default_dtype
from nnops.ndimage._arguments import ArgumentError, Modes, chosen_axes, fill_value, host_values
from nnops.ndimage._call import ImageCall, Output
from nnops.ndimage._windows import as_contiguous, box, box_around, filter_call, filtered, lines, with_taps

_EPSILON = float(np.finfo(float64).eps)


def with_line_weights(window: Window, weights: HostArray) -> Window:
    """A window along one axis with its weights, in the order in which SciPy adds their products."""
    centre, pairing = len(weights) // 2, 0
    if len(weights) % 2:
        tolerance = _EPSILON * min(1, 4 * np.abs(weights).max())
        left, right = weights[:centre], weights[:centre:-1]
        pairing = next((sign for sign in (1, -1) if (np.abs(left - sign * right) <= tolerance).all()), 0)
    taps = np.roll(np.arange(centre + 1 if pairing else len(weights), dtype=np.int64), 1)
    return window._replace(taps=taps.tobytes(), weights=weights[taps].tobytes(), pairing=pairing)


def summed(
    x: Array, op: Combination, windows: Sequence[Window], dtype: DType, cval: Any, into: Array | None = None
) -> Array:
    """`filtered`, for a linear filter with real weights. It takes a complex image too."""
    fill = fill_value(cval, x.dtype.kind == "c")
    if dtype.kind != "c":
        return filtered(x, op, windows, dtype, fill.real, into)
    return by_parts(x, dtype, fill, lambda part, real, value: filtered(part, op, windows, real, value))


def _with_traced(weights: Array, window: Window, x: Array, dtype: DType, cval: float) -> Array:
    is_single = dtype.kind == "f" and np.can_cast(x.dtype, float32) and np.can_cast(dtype, float32)
    working = weights.astype(float32 if is_single else default_dtype(x.device, float64))
    return primitive(
        filtering, ("correlate", (window,), dtype, cval), as_contiguous(x), as_contiguous(working)
    )


def _correlated(
    x: Array,
    weights: HostArray | Array,
    window: Window,
    is_line: bool,
    dtype: DType,
    cval: Any,
    into: Array | None = None,
) -> Array:
    """With real weights. They are an `Array` only while a trace hides their values."""
    if isinstance(weights, Array):
        fill = fill_value(cval, x.dtype.kind == "c")
        return by_parts(x, dtype, fill, partial(_with_traced, weights, window))
    weights = weights.astype(float64)
    if is_line:
        return summed(x, "correlate", [with_line_weights(window, weights)], dtype, cval, into)
    if not (footprint := np.abs(weights) > _EPSILON).any():
        return zeros(x.shape, dtype=dtype, device=x.device)
    return summed(x, "correlate", [with_taps(window, footprint, weights)], dtype, cval, into)


def _correlate(
    call: ImageCall, given: Any, axes: Shape, mode: Any, cval: Any, origin: Any, is_line: bool, mirrored: bool
) -> SameKind:
    x = call.image
    weights: Any
    try:
        weights = host_values(given)
    except ValuesNeededError:
        weights = as_array_beside(x, given)
    if is_line and (weights.ndim != 1 or not weights.size):
        raise ArgumentError(f"no filter weights given: they must be a vector, but have shape {weights.shape}")
    window = box_around("weights", weights.shape, x.ndim, axes, origin, mode, mirrored)
    if mirrored:
        weights = flip(weights) if isinstance(weights, Array) else np.asarray(np.flip(weights))
    dtype = call.result_dtype(is_complex="c" in (x.dtype.kind, weights.dtype.kind))
    if weights.dtype.kind != "c":
        return call.deliver(_correlated(x, weights, window, is_line, dtype, cval, call.target))
    # A correlation conjugates its weights.
    a, b = (
        _correlated(x, part, window, is_line, dtype, cval)
        for part in (weights.real, weights.imag if mirrored else -weights.imag)
    )
    return call.deliver(joined(a.real - b.imag, a.imag + b.real))


def _call_with(input: ArrayLike, weights: ArrayLike, output: Output) -> ImageCall:
    """Weights on a device take a host image there. Those on the host stay, as a plan uploads them once."""
    return filter_call(input, weights if type(weights) is Array else None, output=output)


@operator
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Replace each element by the sum of its neighbours times `weights`, which has an axis for each of `axes`.

    Examples
    --------
    >>> nn.ndimage.correlate(np.array([[1, 2, 3], [4, 5, 6]]), [[1, 0, -1]], mode="nearest")
    array([[-1, -2, -1],
           [-1, -2, -1]])
    """
    call = _call_with(input, weights, output)
    return _correlate(call, weights, chosen_axes(axes, call.image.ndim), mode, cval, origin, False, False)


@operator
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Like `correlate`, with the weights mirrored along every axis."""
    call = _call_with(input, weights, output)
    return _correlate(call, weights, chosen_axes(axes, call.image.ndim), mode, cval, origin, False, True)


@operator
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> SameKind:
    """`correlate` along one axis, with a vector of weights."""
    call = _call_with(input, weights, output)
    return _correlate(call, weights, (axis_index(axis, call.image.ndim),), mode, cval, origin, True, False)


@operator
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> SameKind:
    """`convolve` along one axis, with a vector of weights."""
    call = _call_with(input, weights, output)
    return _correlate(call, weights, (axis_index(axis, call.image.ndim),), mode, cval, origin, True, True)


def finish_sums(call: ImageCall, op: Combination, windows: Sequence[Window], cval: Any) -> SameKind:
    dtype = call.result_dtype(is_complex=call.image.dtype.kind == "c")
    return call.deliver(summed(call.image, op, windows, dtype, cval, call.target))


@operator
def uniform_filter(
    input: ArrayLike,
    size: Ints = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The mean of a box around each element, taken along one axis after another.

    Examples
    --------
    >>> nn.ndimage.uniform_filter(np.array([3.0, 0.0, 6.0, 0.0]))
    array([2., 3., 2., 2.])
    """
    call = filter_call(input, output=output)
    ndim = call.image.ndim
    return finish_sums(call, "mean", lines(ndim, chosen_axes(axes, ndim), size, origin, mode), cval)


@operator
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> SameKind:
    """`uniform_filter` along one axis."""
    call = filter_call(input, output=output)
    ndim = call.image.ndim
    window = box(ndim, (axis_index(axis, ndim),), (index(size),), origin, mode)
    return finish_sums(call, "mean", [window], cval)
