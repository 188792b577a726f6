"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import ones_like, zeros, zeros_like
from nnops._api.decompositions import inv
from nnops._api.elementwise.transcendental import sqrt
from nnops._api.joining import concat
from nnops._api.operands import as_array, as_array_beside, as_arrays, as_first, counting
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._base.nesting import map_leaves
from nnops._numpy.calculus import convolve
from nnops._numpy.common import as_floats, from_host, require_vectors
from nnops._numpy.creation import vander
from nnops._numpy.queries import ndim
from nnops._numpy.shapes import trim_zeros, with_leading_axes
from nnops._runtime.recording import recording
from nnops.linalg import lstsq

__all__ = [
    "poly", "poly1d", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots",
]  # fmt: skip


def _coefficients(*polynomials: Any) -> list[Array]:
    arrays = as_arrays(*(p.coeffs if isinstance(p, poly1d) else p for p in polynomials))
    return [with_leading_axes(x, 1) for x in arrays]


def _like(result: Array, *polynomials: Any) -> Any:
    """As in NumPy, a `poly1d` among the operands makes the result one."""
    return poly1d(result) if any(isinstance(p, poly1d) for p in polynomials) else result


def _without_leading_zeros(x: Array) -> Array:
    """While tracing, the values are unknown, and the zeros stay."""
    trimmed = trim_zeros(x, "f") if recording.get() is None else x
    return trimmed if trimmed.size else zeros(1, x.dtype, device=x._device)


def _through_host(function: Callable[..., Any], *polynomials: Any) -> Any:
    """For results whose shape or dtype depends on the values."""
    arrays = _coefficients(*polynomials)
    return map_leaves(lambda result: from_host(result, arrays[0]._device), function(*map(np.asarray, arrays)))


@named
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """Evaluate a polynomial at each element of `x`, by Horner's rule."""
    coefficients, at = as_arrays(p.coeffs if isinstance(p, poly1d) else p, x)
    result = zeros_like(at)
    for coefficient in coefficients:
        result = result * at + coefficient
    return result


@named
def polyfit(
    x: ArrayLike, y: ArrayLike, deg: int, rcond: float | None = None, full: bool = False, w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:  # fmt: skip
    """Return the polynomial of degree `deg` that fits `y`, or each of its columns, by least squares with weights `w`.

    With `full`, the rest of `linalg.lstsq`'s results and `rcond` follow. With `cov`, the coefficients' covariance does.
    """
    points, values = map(as_floats, as_arrays(as_first(x, w), y))
    order = arguments.integer("deg", deg, minimum=0) + 1
    if points.ndim != 1 or not points.size or values.ndim > 2 or values.shape[:1] != points.shape:
        raise TypeError(
            f"x must have shape (m,) with m > 0, and y (m,) or (m, k); got {points.shape} and {values.shape}"
        )
    rcond = len(points) * float(np.finfo(points.dtype).eps) if rcond is None else rcond
    powers = vander(points, order)
    if w is not None:
        weights = as_array_beside(points, w)
        if weights.shape != points.shape:
            raise TypeError(f"w must have the shape of x, {points.shape}; got {weights.shape}")
        powers, values = powers * weights[:, None], (values.T * weights).T
    scales = sqrt((powers * powers).sum(0))  # columns of one length make the problem far better conditioned
    powers = powers / scales
    solution, squares, rank, singular = lstsq(powers, values, rcond)
    fitted = (solution.T / scales).T
    if full:
        return fitted, squares, rank, singular, rcond
    if recording.get() is None and int(rank) < order:
        warnings.warn("polyfit: the fit is poorly conditioned", np.exceptions.RankWarning, stacklevel=3)
    if not cov:
        return fitted
    covariance = inv(powers.T @ powers) / (scales[:, None] * scales)
    covariance = covariance if values.ndim == 1 else covariance[..., None]
    if cov != "unscaled" and len(points) <= order:
        raise ValueError(f"to scale the covariance takes more than {order} points, got {len(points)}")
    return fitted, covariance if cov == "unscaled" else covariance * (squares / (len(points) - order))


@named
def polyder(p: ArrayLike, m: int = 1) -> Any:
    """Return the derivative of order `m`."""
    (x,) = _coefficients(p)
    for _ in range(arguments.integer("m", m, minimum=0)):
        x = x[:-1] * counting(len(x), x._device)[:0:-1]
    return _like(x, p)


@named
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Any:
    """Return the antiderivative of order `m`. `k` holds the constant of each integration, or one for all."""
    x, constants = _coefficients(p, 0.0 if k is None else k)
    if 1 != len(constants) < arguments.integer("m", m, minimum=0):
        raise ValueError(f"k must be one constant, or {m} of them; got {len(constants)}")
    for step in range(m):
        x = concat([x / counting(len(x) + 1, x._device)[:0:-1], constants[step % len(constants), None]])
    return _like(x, p)


def _equally_long(a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    arrays = _coefficients(a1, a2)
    length = max(map(len, arrays))
    return [concat([zeros(length - len(x), x.dtype, device=x._device), x]) for x in arrays]


@named
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Any:
    """Return the sum of two polynomials."""
    x, y = _equally_long(a1, a2)
    return _like(x + y, a1, a2)


@named
def polysub(a1: ArrayLike, a2: ArrayLike) -> Any:
    """Return the difference of two polynomials."""
    x, y = _equally_long(a1, a2)
    return _like(x - y, a1, a2)


@named
def polymul(a1: ArrayLike, a2: ArrayLike) -> Any:
    """Return the product of two polynomials."""
    x, y = map(_without_leading_zeros, _coefficients(a1, a2))
    return _like(convolve(x, y), a1, a2)


@named
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Any, Any]:
    """Return the quotient and the remainder of two polynomials. The host computes them."""
    quotient, remainder = _through_host(np.polydiv, u, v)
    return _like(quotient, u, v), _like(remainder, u, v)


@named
def roots(p: ArrayLike) -> Array:
    """Return the roots of a polynomial. The host computes them."""
    return as_array(_through_host(np.roots, p))


@named
def poly(seq_of_zeros: ArrayLike) -> Array:
    """Return the polynomial that has these roots, or a matrix's characteristic one. The host computes it."""
    return as_array(_through_host(np.poly, seq_of_zeros))


class poly1d:
    """A polynomial that can be called, and used in arithmetic. With `r`, it is given by its roots."""

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # so that an array on the left of an operator leaves it to us

    def __init__(self, c_or_r: Any, r: bool = False) -> None:
        (coefficients,) = _coefficients(poly(c_or_r) if r else c_or_r)
        require_vectors(c_or_r=coefficients)
        self._coefficients = _without_leading_zeros(coefficients)

    @property
    def coeffs(self) -> Array:
        """The coefficients, with the highest power first."""
        return self._coefficients

    c = coef = coefficients = coeffs

    @property
    def order(self) -> int:
        """The highest power."""
        return len(self.coeffs) - 1

    @property
    def roots(self) -> Array:
        """Where the polynomial is zero."""
        return roots(self.coeffs)

    r = roots

    def __call__(self, x: ArrayLike) -> Array:
        return polyval(self.coeffs, x)

    def deriv(self, m: int = 1) -> poly1d:
        """Return the derivative of order `m`."""
        return poly1d(polyder(self.coeffs, m))

    def integ(self, m: int = 1, k: ArrayLike = 0) -> poly1d:
        """Return the antiderivative of order `m`, with the constants `k`."""
        return poly1d(polyint(self.coeffs, m, k))

    def __repr__(self) -> str:
        return f"poly1d({self.coeffs.tolist()})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.coeffs.__array__(dtype, copy)

    def __iter__(self) -> Iterator[Array]:
        return iter(self.coeffs)

    def __getitem__(self, power: int) -> Array:
        return self.coeffs[self.order - power] if 0 <= power <= self.order else zeros_like(self.coeffs[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and self.coeffs.tolist() == other.coeffs.tolist()

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __add__(self, other: ArrayLike) -> poly1d:
        return poly1d(polyadd(self, other))

    def __sub__(self, other: ArrayLike) -> poly1d:
        return poly1d(polysub(self, other))

    def __rsub__(self, other: ArrayLike) -> poly1d:
        return poly1d(polysub(other, self))

    def __mul__(self, other: ArrayLike) -> poly1d:
        return poly1d(polymul(self, other))

    def __truediv__(self, other: ArrayLike) -> Any:
        """A number scales it. Another polynomial gives the quotient and the remainder."""
        if isinstance(other, poly1d) or ndim(other):
            return polydiv(self, other)
        return poly1d(self.coeffs / other)

    def __pow__(self, power: int) -> poly1d:
        one = poly1d(ones_like(self.coeffs[:1]))
        return math.prod([self] * arguments.integer("power", power, minimum=0), start=one)

    __radd__, __rmul__ = __add__, __mul__
