"""The Gaussian filter with its derivatives, and the filters that find edges."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnops._api.array import Array
from nnops._api.operands import as_array, mapped
from nnops._base.arguments import Ints, axis_index, integer
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._core.expression import Expr, apply
from nnops._core.filtering.window import Window
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops.ndimage._arguments import Modes, boundary_mode, chosen_axes, fill_value, per_axis
from nnops.ndimage._call import ImageCall, Output
from nnops.ndimage._correlation import finish_sums, summed, with_line_weights
from nnops.ndimage._windows import box, converted, filter_call, with_taps

Sigmas: TypeAlias = float | Sequence[float] | ArrayLike
Radii: TypeAlias = int | Sequence[int | None] | None
# The image's derivative, from an axis, a mode and the result's dtype.
Derivative: TypeAlias = Callable[[int, Any, DType], Array]

_NO_BLUR = 1e-15  # an axis whose sigma is no larger is left alone, as in SciPy


@functools.lru_cache(maxsize=256)
def _fixed(ndim: int, axis: int, mode: BoundaryMode, *weights: float) -> Window:
    return with_line_weights(box(ndim, (axis,), (len(weights),), 0, mode), np.array(weights, float))


@functools.lru_cache(maxsize=256)
def _bell(ndim: int, axis: int, mode: BoundaryMode, sigma: float, order: int, radius: int) -> Window:
    """A derivative is the bell times a Hermite polynomial, each of which follows from the two before it."""
    x, variance = np.arange(radius, -radius - 1, -1), sigma * sigma
    bell = np.exp(-0.5 / variance * x**2)
    earlier, polynomial = np.zeros(len(x)), np.ones(len(x))
    for degree in range(order):
        earlier, polynomial = polynomial, (x * polynomial + degree * earlier) * (1 / -variance)
    return with_line_weights(box(ndim, (axis,), (len(x),), 0, mode), polynomial * (bell / bell.sum()))


def _gaussian(
    ndim: int, axis: int, sigma: Any, order: Any, mode: Any, radius: Any, truncate: float
) -> Window:
    if not 0 < float(sigma) ** 2 < math.inf:
        raise ValueError(f"sigma must be finite and not zero, got {sigma!r}")
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or radius < 0:
        raise ValueError(f"Radius must be a nonnegative integer, got {radius!r}")
    return _bell(ndim, axis, boundary_mode(mode), float(sigma), integer("order", order, 0), int(radius))


def _gaussians(
    ndim: int, axes: Shape, sigma: Any, order: Any, mode: Any, radius: Any, truncate: float
) -> list[Window]:
    options = dict(sigma=sigma, order=order, mode=mode, radius=radius)
    rows = zip(axes, *(per_axis(name, value, len(axes)) for name, value in options.items()), strict=True)
    return [_gaussian(ndim, *row, truncate) for row in rows if not row[1] <= _NO_BLUR]  # type: ignore[call-arg]


@operator
def gaussian_filter(
    input: ArrayLike,
    sigma: Sigmas,
    order: Ints = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Radii = None,
    axes: Ints | None = None,
) -> SameKind:
    """Blur with a Gaussian, or take its derivative of some `order`, along one axis after another.

    The window reaches `radius` elements to each side, by default `truncate` times `sigma`.

    Examples
    --------
    >>> nn.ndimage.gaussian_filter(np.array([0, 0, 100, 0, 0], np.uint8), 1)
    array([ 5, 24, 39, 24,  5], dtype=uint8)
    """
    call = filter_call(input, output=output)
    ndim = call.image.ndim
    windows = _gaussians(ndim, chosen_axes(axes, ndim), sigma, order, mode, radius, truncate)
    return finish_sums(call, "correlate", windows, cval)


@operator
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> SameKind:
    """`gaussian_filter` along one axis."""
    call = filter_call(input, output=output)
    ndim = call.image.ndim
    window = _gaussian(ndim, axis_index(axis, ndim), sigma, order, mode, radius, truncate)
    return finish_sums(call, "correlate", [window], cval)


def _edges(call: ImageCall, axis: Any, mode: Any, cval: Any, centre_weight: int) -> SameKind:
    ndim = call.image.ndim
    axis, modes = axis_index(axis, ndim), [boundary_mode(name) for name in per_axis("mode", mode, ndim)]
    smoothing = [
        _fixed(ndim, other, modes[other], 1, centre_weight, 1) for other in range(ndim) if other != axis
    ]
    return finish_sums(call, "correlate", [_fixed(ndim, axis, modes[axis], -1, 0, 1), *smoothing], cval)


@operator
def sobel(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: Modes = "reflect", cval: complex = 0.0
) -> SameKind:
    """The central difference along `axis`, smoothed by ``[1, 2, 1]`` along every other axis.

    As in SciPy, unsigned integers wrap around, so give those a signed `output`.
    """
    return _edges(filter_call(input, output=output), axis, mode, cval, 2)


@operator
def prewitt(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: Modes = "reflect", cval: complex = 0.0
) -> SameKind:
    """Like `sobel`, smoothed by ``[1, 1, 1]``."""
    return _edges(filter_call(input, output=output), axis, mode, cval, 1)


def _sum(first: Expr, *others: Expr) -> Expr:
    return sum(others, first)


def _magnitude(*terms: Expr) -> Expr:
    return apply("sqrt", _sum(*(term * term for term in terms))).astype(terms[0].dtype)


def _over_axes(
    call: ImageCall, formula: Callable[..., Expr], derivative: Derivative, mode: Any, axes: Shape
) -> SameKind:
    """A formula of the derivatives along each of the axes."""
    dtype = call.result_dtype(is_complex=call.image.dtype.kind == "c")
    terms = [derivative(*pair, dtype) for pair in zip(axes, per_axis("mode", mode, len(axes)), strict=True)]
    return call.deliver(mapped(formula, *terms) if terms else converted(call.image, dtype))


@functools.lru_cache(maxsize=64)
def _cross(ndim: int, axes: Shape, mode: BoundaryMode) -> Window:
    """The second differences along all the axes, as one window."""
    distances = np.abs(np.indices((3,) * len(axes)) - 1).sum(0)
    weights = np.where(distances == 0, -2.0 * len(axes), 1.0)
    return with_taps(box(ndim, axes, weights.shape, 0, mode), distances <= 1, weights)


@operator
def laplace(
    input: ArrayLike,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The sum of the second differences along the axes."""
    call = filter_call(input, output=output)
    x, axes = call.image, chosen_axes(axes, call.image.ndim)
    kind = call.result_dtype().kind
    # One window does all the axes, unless each axis's term has to be truncated by itself.
    truncates = kind == "b" or (
        kind in "iu" and (x.dtype.kind not in "biu" or fill_value(cval).real % 1 != 0)
    )
    if isinstance(mode, str) and not truncates and 1 < len(axes) <= 4:
        return finish_sums(call, "correlate", [_cross(x.ndim, axes, mode)], cval)

    def difference(axis: int, mode: Any, dtype: DType) -> Array:
        return summed(x, "correlate", [_fixed(x.ndim, axis, boundary_mode(mode), 1, -2, 1)], dtype, cval)

    return _over_axes(call, _sum, difference, mode, axes)


def _gaussian_derivative(
    x: Array, blurred: Shape, order: int, sigma: Any, cval: Any, truncate: float, radius: Any
) -> Derivative:
    def derivative(axis: int, mode: Any, dtype: DType) -> Array:
        orders = [order * (other == axis) for other in blurred]
        return summed(
            x, "correlate", _gaussians(x.ndim, blurred, sigma, orders, mode, radius, truncate), dtype, cval
        )

    return derivative


@operator
def gaussian_laplace(
    input: ArrayLike,
    sigma: Sigmas,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Ints | None = None,
    truncate: float = 4.0,
    radius: Radii = None,
) -> SameKind:
    """The sum of a Gaussian's second derivatives along the axes."""
    call = filter_call(input, output=output)
    x, axes = call.image, chosen_axes(axes, call.image.ndim)
    sigmas = per_axis("sigma", sigma, len(axes))
    if len(axes) < x.ndim:
        sigmas = [sigmas[axes.index(axis)] if axis in axes else 0 for axis in range(x.ndim)]
    derivative = _gaussian_derivative(x, tuple(range(x.ndim)), 2, sigmas, cval, truncate, radius)
    return _over_axes(call, _sum, derivative, mode, axes)


@operator
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Sigmas,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Ints | None = None,
    truncate: float = 4.0,
    radius: Radii = None,
) -> SameKind:
    """The length of the vector of a Gaussian's first derivatives along the axes. As in SciPy, it blurs along all."""
    call = filter_call(input, output=output)
    x = call.image
    derivative = _gaussian_derivative(x, tuple(range(x.ndim)), 1, sigma, cval, truncate, radius)
    return _over_axes(call, _magnitude, derivative, mode, chosen_axes(axes, x.ndim))


def _users_derivative(
    input: ArrayLike,
    function: Callable[..., Any],
    cval: Any,
    args: Sequence[Any],
    keywords: Mapping[str, Any] | None,
) -> Derivative:
    return lambda axis, mode, dtype: as_array(
        function(input, axis, dtype, mode, cval, *args, **keywords or {})
    )


@operator
def generic_laplace(
    input: ArrayLike,
    derivative2: Callable[..., Any],
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    extra_arguments: Sequence[Any] = (),
    extra_keywords: Mapping[str, Any] | None = None,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The sum over the axes of what ``derivative2(input, axis, output, mode, cval, ...)`` returns."""
    call = filter_call(input, output=output)
    derivative = _users_derivative(input, derivative2, cval, extra_arguments, extra_keywords)
    return _over_axes(call, _sum, derivative, mode, chosen_axes(axes, call.image.ndim))


@operator
def generic_gradient_magnitude(
    input: ArrayLike,
    derivative: Callable[..., Any],
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    extra_arguments: Sequence[Any] = (),
    extra_keywords: Mapping[str, Any] | None = None,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The length of the vector of what ``derivative(input, axis, output, mode, cval, ...)`` returns for the axes."""
    call = filter_call(input, output=output)
    term = _users_derivative(input, derivative, cval, extra_arguments, extra_keywords)
    return _over_axes(call, _magnitude, term, mode, chosen_axes(axes, call.image.ndim))
