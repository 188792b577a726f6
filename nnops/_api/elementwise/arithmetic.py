"""Arithmetic, signs and rounding."""

from __future__ import annotations

from nnops._api.array import Array, wrap
from nnops._api.creation import zeros_like
from nnops._api.operands import as_array, as_first, binary, mapped
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import extremes, require_real
from nnops._base.errors import named
from nnops._base.tensor import complex_part
from nnops._core.map.problem import identity


@named
def add(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 + x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("add", x1, x2)


@named
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 - x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("subtract", x1, x2)


@named
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 * x2``.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("multiply", x1, x2)


@named
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 / x2``. Integers give the default float.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("divide", x1, x2)


@named
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 // x2``. An integer divided by zero gives zero.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("floor_divide", x1, x2)


@named
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 % x2``, which has the sign of `x2`.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("remainder", x1, x2)


@named
def pow(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return ``x1 ** x2``. Integers take no negative powers.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("power", x1, x2)


@named
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the larger of each pair, or NaN if either is.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("maximum", x1, x2)


@named
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the smaller of each pair, or NaN if either is.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("minimum", x1, x2)


@named
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return `x1` with the sign of `x2`.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("copysign", x1, x2)


@named
def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the next float after `x1`, towards `x2`.

    Parameters
    ----------
    x1, x2 : array_like
        The operands, which broadcast.
    """
    return binary("nextafter", x1, x2)


@named
def negative(x: ArrayLike, /) -> Array:
    """Return ``-x``.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("negative", x)


@named
def positive(x: ArrayLike, /) -> Array:
    """Return ``+x``, a copy.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("positive", x)


@named
def abs(x: ArrayLike, /) -> Array:
    """Return the absolute value, which is real.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("absolute", x)


@named
def sign(x: ArrayLike, /) -> Array:
    """Return -1, 0, 1 or NaN; for a complex number, ``x / abs(x)``.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("sign", x)


@named
def square(x: ArrayLike, /) -> Array:
    """Return ``x * x``.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("square", x)


@named
def reciprocal(x: ArrayLike, /) -> Array:
    """Return ``1 / x``, in the dtype of `x`.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("reciprocal", x)


@named
def ceil(x: ArrayLike, /) -> Array:
    """Round up.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("ceil", x)


@named
def floor(x: ArrayLike, /) -> Array:
    """Round down.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("floor", x)


@named
def trunc(x: ArrayLike, /) -> Array:
    """Round towards zero.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("trunc", x)


@named
def round(x: ArrayLike, /) -> Array:
    """Round to the nearest whole number, and halves to the even one.

    Parameters
    ----------
    x : array_like
        The input.
    """
    x = as_array(x)
    return mapped("rint" if x.dtype.kind in "fc" else identity, x)


@named
def conj(x: ArrayLike, /) -> Array:
    """Return the complex conjugate.

    Parameters
    ----------
    x : array_like
        The input.
    """
    return mapped("conjugate", x)


@named
def real(x: ArrayLike, /) -> Array:
    """Return the real part, as a view.

    Parameters
    ----------
    x : array_like
        The input.
    """
    x = as_array(x)
    return wrap(x._device, complex_part(x._tensor, 0)) if x.dtype.kind == "c" else x


@named
def imag(x: ArrayLike, /) -> Array:
    """Return the imaginary part: a view of a complex array, or zeros.

    Parameters
    ----------
    x : array_like
        The input.
    """
    x = as_array(x)
    return wrap(x._device, complex_part(x._tensor, 1)) if x.dtype.kind == "c" else zeros_like(x)


@named
def clip(x: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit the elements to a range. NaN in any operand gives NaN, and the result has the dtype of `x`.

    Parameters
    ----------
    x : array_like
        Real values.
    min, max : array_like, optional
        The bounds, which broadcast with `x`. An integer `x` with a float bound is promoted, as in NumPy.
    """
    x = as_first(x, min, max)
    require_real(x=x.dtype)
    lowest, highest = extremes(x.dtype)
    if x.dtype.kind in "iu":  # a Python integer may lie beyond what the dtype holds
        min, max = (sorted((lowest, b, highest))[1] if type(b) is int else b for b in (min, max))
    result = mapped("clip", x, lowest if min is None else min, highest if max is None else max)
    keeps_kind = (result.dtype.kind == "f") == (x.dtype.kind == "f")
    return result.astype(x.dtype, copy=False) if keeps_kind and x.dtype.kind != "b" else result
