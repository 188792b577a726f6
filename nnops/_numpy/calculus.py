"""Sampled functions: derivatives, integrals, interpolation and convolution."""

from __future__ import annotations

import itertools
import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._api.elementwise.logic import isfinite, isnan
from nnops._api.joining import concat
from nnops._api.manipulation import moveaxis
from nnops._api.operands import as_array, as_array_beside, as_arrays, as_first, on_host, require_castable
from nnops._api.parts import joined
from nnops._api.searching import searchsorted, where
from nnops._api.sorting import argsort
from nnops._api.utility import diff
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float64, int64, require_real, widened
from nnops._base.errors import ShapeError, named
from nnops._numpy.common import as_floats, cast_to, gathered, numpy_on_host, promoted, require_vectors
from nnops._numpy.queries import ndim
from nnops._numpy.shapes import with_leading_axes
from nnops._ops.convolution import conv1d
from nnops._runtime.recording import recording

__all__ = ["convolve", "correlate", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]

Overlap: TypeAlias = Literal["full", "same", "valid"]


def _slope_at_end(f0: Array, f1: Array, f2: Array, near: Any, far: Any) -> Array:
    """The slope at `f0` of the parabola through three samples, which are `near` and then `far` apart."""
    both = near + far
    slope: Array = (
        f1 * (both / (near * far)) - f0 * ((near + both) / (near * both)) - f2 * (near / (far * both))
    )
    return slope


def _write_slopes(slopes: Array, f: Array, spacing: Any, edge_order: int) -> None:
    """Along the last axis. `spacing` is one step, or a coordinate for each sample."""
    if f.shape[-1] <= edge_order:
        raise ShapeError(
            f"edge_order {edge_order} needs {edge_order + 1} samples, but an axis has {f.shape[-1]}"
        )
    if ndim(spacing) == 0:
        steps: Any = [spacing] * 2
        slopes[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    else:
        coordinates = as_floats(as_array_beside(f, spacing))
        if coordinates.shape != f.shape[-1:]:
            raise ShapeError(
                f"coordinates of shape {coordinates.shape} do not fit an axis of size {f.shape[-1]}"
            )
        steps = diff(coordinates)
        before, after = steps[:-1], steps[1:]
        # With even steps the middle sample has no weight, so a NaN there must not show.
        middle = where((steps == steps[0]).all(), 0, f[..., 1:-1] * ((after - before) / (before * after)))
        outer = f[..., 2:] * (before / after) - f[..., :-2] * (after / before)
        slopes[..., 1:-1] = outer / (before + after) + middle
    if edge_order == 1:
        slopes[..., 0] = (f[..., 1] - f[..., 0]) / steps[0]
        slopes[..., -1] = (f[..., -1] - f[..., -2]) / steps[-1]
    else:
        slopes[..., 0] = _slope_at_end(f[..., 0], f[..., 1], f[..., 2], steps[0], steps[1])
        slopes[..., -1] = _slope_at_end(f[..., -1], f[..., -2], f[..., -3], -steps[-1], -steps[-2])


@named
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Ints | None = None, edge_order: int = 1) -> Any:
    """Return the derivative along an axis, or a tuple of them, by central differences and one-sided ones at the ends.

    `varargs` is one step for all the axes or, for each axis, a step or the coordinates of its samples.
    """
    x = as_floats(as_first(f, *varargs))
    axes = arguments.axis_indices(axis, x.ndim)
    spacings: Any = varargs or (1.0,)
    if len(spacings) == 1 and ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"it takes one step, or a spacing for each of {len(axes)} axes; got {len(varargs)}")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, got {edge_order!r}")
    results = tuple(empty(x.shape, x.dtype, device=x._device) for _ in axes)
    for result, chosen, spacing in zip(results, axes, spacings, strict=True):
        _write_slopes(moveaxis(result, chosen, -1), moveaxis(x, chosen, -1), spacing, edge_order)
    return results[0] if len(results) == 1 else results


@named
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: float = 1.0, axis: int = -1) -> Array:
    """Integrate along an axis by the trapezoidal rule. The samples are at `x`, or else `dx` apart."""
    samples = as_first(y, x)
    lines, steps = moveaxis(samples, axis, -1), dx if x is None else as_array_beside(samples, x)
    if x is not None and isinstance(steps, Array):
        steps = diff(steps if steps.ndim == 1 else moveaxis(with_leading_axes(steps, samples.ndim), axis, -1))
    return ((lines[..., 1:] + lines[..., :-1]) * steps / 2.0).sum(-1)


@named
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """Return the differences of neighbours in the flattened array, between `to_begin` and `to_end`."""
    x = as_first(ary, to_end, to_begin).ravel()
    parts = as_arrays(*(part for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None))
    for part in parts:
        require_castable(part.dtype, x.dtype)
    return concat(parts, axis=None).astype(x.dtype, copy=False)


@named
def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Array:
    """Add whole periods along an axis, so that no step is larger than `discont`, by default half a period."""
    x = as_array(p)
    result = cast_to(x, np.result_type(x.dtype, period)).copy()
    lines = moveaxis(result, axis, -1)
    steps = diff(lines)
    half = period // 2 if result.dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    lines[..., 1:] += where(is_small, 0, wrapped - steps).cumsum(-1, result.dtype)
    return result


def _interpolated(x: Array, xp: Array, fp: Array, left: Any, right: Any) -> Array:
    inside = fp[0]
    if len(xp) > 1:
        place = (searchsorted(xp, x, "right") - 1).clip(0, len(xp) - 2)
        x0, x1, y0, y1 = (gathered(table, place) for table in (xp, xp[1:], fp, fp[1:]))
        slope = (y1 - y0) / (x1 - x0)
        line = slope * (x - x0) + y0
        line = where(isnan(line), slope * (x - x1) + y1, line)  # from an infinite end, go by the other
        inside = where(x == x1, y1, where((x == x0) | ((y0 == y1) & ~isnan(x)), y0, line))
    return where(x < xp[0], left, where(x > xp[-1], right, inside))


@numpy_on_host
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: Any = None,
    right: Any = None,
    period: float | None = None,
) -> Array:
    """Interpolate linearly between the values `fp` at the rising points `xp`.

    Beyond the ends it gives `left` and `right`, by default the values there. With a `period`, the points wrap around.
    """
    at, points, values = as_arrays(x, xp, fp)
    require_real(x=at.dtype, xp=points.dtype)
    require_vectors(xp=points, fp=values)
    if len(points) != len(values) or (at.size and not len(points)):
        raise ShapeError(
            f"xp and fp must be equally long, and not empty; got {len(points)} and {len(values)}"
        )
    at, points, values = (cast_to(y, np.result_type(y.dtype, float64)) for y in (at, points, values))
    if not at.size:
        return empty(at.shape, values.dtype, device=at._device)
    if period is not None:
        if not (period := abs(period)):
            raise ValueError("period must not be zero")
        at, order, left, right = at % period, argsort(points % period), None, None
        points, values = gathered(points % period, order), gathered(values, order)
        points = concat([points[-1:] - period, points, points[:1] + period])
        values = concat([values[-1:], values, values[:1]])
    left, right = values[0] if left is None else left, values[-1] if right is None else right
    with np.errstate(all="ignore"):
        return _interpolated(at, points, values, left, right)


def _sliding_products(signal: Array, taps: Array, padding: tuple[int, int]) -> Array:
    if signal.dtype.kind == "c":
        pairs = itertools.product((signal.real, signal.imag), (taps.real, taps.imag))
        rr, ri, ir, ii = (_sliding_products(a, b, padding) for a, b in pairs)
        return joined(rr - ii, ri + ir)
    dtype = widened(signal.dtype) if signal.dtype.kind == "f" else int64
    x, w = (y.astype(dtype, copy=False)[None, :, None] for y in (signal, taps))
    return conv1d(x, w, padding=[padding], precision="strict")[0, :, 0].astype(signal.dtype, copy=False)


def _correlated(signal: Array, taps: Array, mode: Overlap) -> Array:
    """The signal is at least as long as the taps, and neither is conjugated."""
    mode, extra = arguments.choice("mode", mode, get_args(Overlap)), len(taps) - 1
    padding = {"full": (extra, extra), "same": (extra - extra // 2, extra // 2), "valid": (0, 0)}[mode]
    # The kernel multiplies the padding's zeros too, which a tap that is not finite would turn into NaN.
    if any(padding) and recording.get() is None and not isfinite(taps).all():
        shape = (len(signal) + sum(padding) - extra,)
        return on_host(lambda a, v: np.correlate(a, v.conj(), mode), [signal, taps], shape, signal.dtype)
    return _sliding_products(signal, taps, padding)


def _as_signals(a: ArrayLike, v: ArrayLike) -> list[Array]:
    x, y = (with_leading_axes(signal, 1) for signal in promoted(*as_arrays(a, v)))
    require_vectors(a=x, v=y)
    if not x.size or not y.size:
        raise ShapeError(f"a and v must not be empty, but have lengths {len(x)} and {len(y)}")
    return [x, y]


@numpy_on_host
def convolve(a: ArrayLike, v: ArrayLike, mode: Overlap = "full") -> Array:
    """Convolve two vectors: wherever they overlap, at the length of the longer, or where they overlap wholly."""
    longer, shorter = sorted(_as_signals(a, v), key=len, reverse=True)
    return _correlated(longer, shorter[::-1], mode)


@numpy_on_host
def correlate(a: ArrayLike, v: ArrayLike, mode: Overlap = "valid") -> Array:
    """Slide the conjugate of `v` along `a`, and sum the products. The modes are those of `convolve`."""
    x, y = _as_signals(a, v)
    return _correlated(x, y.conj(), mode) if len(x) >= len(y) else _correlated(y.conj(), x, mode)[::-1]
