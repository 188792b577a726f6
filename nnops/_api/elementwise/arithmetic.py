"""Arithmetic, signs and rounding."""

from __future__ import annotations

import builtins

from nnops._api.array import Array, wrap
from nnops._api.creation import zeros_like
from nnops._api.elementwise.ufuncs import binary_ufunc, unary_ufunc
from nnops._api.operands import as_array, as_first, mapped, stored
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import extremes, require_real
from nnops._base.errors import named
from nnops._base.tensor import complex_part
from nnops._core.map.problem import identity

add = binary_ufunc("add", "Return ``x1 + x2``.")
subtract = binary_ufunc("subtract", "Return ``x1 - x2``.")
multiply = binary_ufunc("multiply", "Return ``x1 * x2``.")
divide = binary_ufunc("divide", "Return ``x1 / x2``. Integers give the default float.")
floor_divide = binary_ufunc("floor_divide", "Return ``x1 // x2``. An integer divided by zero gives zero.")
remainder = binary_ufunc("remainder", "Return ``x1 % x2``, which has the sign of `x2`.")
pow = binary_ufunc("pow", "Return ``x1 ** x2``. Integers take no negative powers.", "power")
maximum = binary_ufunc("maximum", "Return the larger of each pair, or NaN if either is.")
minimum = binary_ufunc("minimum", "Return the smaller of each pair, or NaN if either is.")
copysign = binary_ufunc("copysign", "Return `x1` with the sign of `x2`.")
nextafter = binary_ufunc("nextafter", "Return the next float after `x1`, towards `x2`.")
negative = unary_ufunc("negative", "Return ``-x``.")
positive = unary_ufunc("positive", "Return ``+x``, a copy.")
abs = unary_ufunc("abs", "Return the absolute value, which is real.", "absolute")
sign = unary_ufunc("sign", "Return -1, 0, 1 or NaN; for a complex number, ``x / abs(x)``.")
square = unary_ufunc("square", "Return ``x * x``.")
reciprocal = unary_ufunc("reciprocal", "Return ``1 / x``, in the dtype of `x`.")
ceil = unary_ufunc("ceil", "Round up.")
floor = unary_ufunc("floor", "Round down.")
trunc = unary_ufunc("trunc", "Round towards zero.")


@named
def round(x: ArrayLike, /, decimals: int = 0, out: Array | None = None) -> Array:
    """Round to the nearest whole number, and halves to the even one.

    Parameters
    ----------
    x : array_like
        The input.
    decimals : int
        How many digits stay after the point. With -1, it rounds to tens.
    out : Array, optional
        Receives the result.
    """
    x, decimals = as_array(x), arguments.integer("decimals", decimals)
    is_whole, scale = x.dtype.kind not in "fc", 10.0 ** builtins.min(builtins.abs(decimals), 308)
    if decimals == 0 or (is_whole and decimals > 0):
        return stored(mapped(identity if is_whole else "rint", x), out)
    rounded = mapped("rint", x * scale) / scale if decimals > 0 else mapped("rint", x / scale) * scale
    return stored(rounded.astype(x.dtype, copy=False), out)


conj = unary_ufunc("conj", "Return the complex conjugate.", "conjugate")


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
def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: Array | None = None,
    *,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> Array:
    """Limit the elements to a range. NaN in any operand gives NaN, and the result has the dtype of `x`.

    Parameters
    ----------
    x : array_like
        Real values.
    min, max : array_like, optional
        The bounds, which broadcast with `x`. An integer `x` with a float bound is promoted, as in NumPy.
    out : Array, optional
        Receives the result.
    a_min, a_max : array_like, optional
        NumPy's names for the bounds.
    """
    if a_min is not None or a_max is not None:
        if (min is not None and a_min is not None) or (max is not None and a_max is not None):
            raise TypeError("a bound is given under both of its names")
        min, max = (a_min if min is None else min), (a_max if max is None else max)
    x = as_first(x, min, max)
    require_real(x=x.dtype)
    lowest, highest = extremes(x.dtype)
    if x.dtype.kind in "iu":  # a Python integer may lie beyond what the dtype holds
        min, max = (sorted((lowest, b, highest))[1] if type(b) is int else b for b in (min, max))
    result = mapped("clip", x, lowest if min is None else min, highest if max is None else max)
    keeps_kind = (result.dtype.kind == "f") == (x.dtype.kind == "f")
    return stored(result.astype(x.dtype, copy=False) if keeps_kind and x.dtype.kind != "b" else result, out)
