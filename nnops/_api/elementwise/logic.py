"""Comparisons, tests, and logical and bitwise operations."""

from __future__ import annotations

from nnops._api.array import Array
from nnops._api.operands import binary, mapped
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named


@named
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 == x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("equal", x1, x2)


@named
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 != x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("not_equal", x1, x2)


@named
def less(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 < x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("less", x1, x2)


@named
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 <= x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("less_equal", x1, x2)


@named
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 > x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("greater", x1, x2)


@named
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 >= x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("greater_equal", x1, x2)


@named
def isnan(x: ArrayLike, /) -> Array:
    """Say which elements are NaN.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("isnan", x)


@named
def isinf(x: ArrayLike, /) -> Array:
    """Say which elements are infinite.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("isinf", x)


@named
def isfinite(x: ArrayLike, /) -> Array:
    """Say which elements are neither infinite nor NaN.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("isfinite", x)


@named
def signbit(x: ArrayLike, /) -> Array:
    """Say which elements have their sign bit set, as -0.0 has.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("signbit", x)


@named
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Say where both are non-zero.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("logical_and", x1, x2)


@named
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Say where either is non-zero.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("logical_or", x1, x2)


@named
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Say where just one is non-zero.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("logical_xor", x1, x2)


@named
def logical_not(x: ArrayLike, /) -> Array:
    """Say which elements are zero.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("logical_not", x)


@named
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 & x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("bitwise_and", x1, x2)


@named
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 | x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("bitwise_or", x1, x2)


@named
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 ^ x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("bitwise_xor", x1, x2)


@named
def bitwise_invert(x: ArrayLike, /) -> Array:
    """Return ``~x``.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("invert", x)


@named
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 << x2``. A shift past the last bit gives zero.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("left_shift", x1, x2)


@named
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 >> x2``, which keeps the sign.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("right_shift", x1, x2)
