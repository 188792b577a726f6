"""Elementwise functions. Operands broadcast and promote as in NumPy, and may be Python scalars."""

from nnops._api.array import Array, ArrayLike
from nnops._api.operands import mapped
from nnops._core.errors import named


@named
def add(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 + x2``."""
    return mapped("add", x1, x2)


@named
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 - x2``."""
    return mapped("subtract", x1, x2)


@named
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 * x2``."""
    return mapped("multiply", x1, x2)


@named
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 / x2``."""
    return mapped("divide", x1, x2)


@named
def negative(x: ArrayLike, /) -> Array:
    """Return ``-x``."""
    return mapped("negative", x)
