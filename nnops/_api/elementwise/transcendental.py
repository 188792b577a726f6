"""Roots, exponentials, logarithms and trigonometry. Integers become floats, and angles are in radians."""

from __future__ import annotations

from nnops._api.array import Array
from nnops._api.operands import binary, mapped
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named


@named
def sqrt(x: ArrayLike, /) -> Array:
    """Return the square root.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("sqrt", x)


@named
def exp(x: ArrayLike, /) -> Array:
    """Return ``e ** x``.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("exp", x)


@named
def expm1(x: ArrayLike, /) -> Array:
    """Return ``exp(x) - 1``, accurately near zero.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("expm1", x)


@named
def log(x: ArrayLike, /) -> Array:
    """Return the natural logarithm.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("log", x)


@named
def log1p(x: ArrayLike, /) -> Array:
    """Return ``log(1 + x)``, accurately near zero.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("log1p", x)


@named
def log2(x: ArrayLike, /) -> Array:
    """Return the logarithm to base 2.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("log2", x)


@named
def log10(x: ArrayLike, /) -> Array:
    """Return the logarithm to base 10.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("log10", x)


@named
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``log(exp(x1) + exp(x2))``, without overflow.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("logaddexp", x1, x2)


@named
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``sqrt(x1**2 + x2**2)``, without overflow.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("hypot", x1, x2)


@named
def sin(x: ArrayLike, /) -> Array:
    """Return the sine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("sin", x)


@named
def cos(x: ArrayLike, /) -> Array:
    """Return the cosine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("cos", x)


@named
def tan(x: ArrayLike, /) -> Array:
    """Return the tangent.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("tan", x)


@named
def asin(x: ArrayLike, /) -> Array:
    """Return the inverse sine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("arcsin", x)


@named
def acos(x: ArrayLike, /) -> Array:
    """Return the inverse cosine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("arccos", x)


@named
def atan(x: ArrayLike, /) -> Array:
    """Return the inverse tangent.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("arctan", x)


@named
def sinh(x: ArrayLike, /) -> Array:
    """Return the hyperbolic sine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("sinh", x)


@named
def cosh(x: ArrayLike, /) -> Array:
    """Return the hyperbolic cosine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("cosh", x)


@named
def tanh(x: ArrayLike, /) -> Array:
    """Return the hyperbolic tangent.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("tanh", x)


@named
def asinh(x: ArrayLike, /) -> Array:
    """Return the inverse hyperbolic sine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("arcsinh", x)


@named
def acosh(x: ArrayLike, /) -> Array:
    """Return the inverse hyperbolic cosine.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("arccosh", x)


@named
def atanh(x: ArrayLike, /) -> Array:
    """Return the inverse hyperbolic tangent.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("arctanh", x)


@named
def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the angle of the point ``(x2, x1)``, from -pi to pi.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("arctan2", x1, x2)
