"""Elementwise functions: NumPy's names for the standard's, and those that the standard lacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.by_numpy import by_numpy
from nnops._api.creation import zeros_like
from nnops._api.elementwise import arithmetic, logic, transcendental
from nnops._api.elementwise.arithmetic import copysign, floor, maximum, nextafter, trunc
from nnops._api.elementwise.logic import isfinite, isinf, isnan
from nnops._api.elementwise.transcendental import atan2, log1p, log2, sin
from nnops._api.elementwise.ufuncs import BinaryUfunc, UnaryUfunc, binary_ufunc, unary_ufunc
from nnops._api.manipulation import broadcast_arrays
from nnops._api.operands import as_array, as_arrays, as_target, stored
from nnops._api.searching import where
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import int32, require_real, widened
from nnops._base.errors import DTypeError, named
from nnops._numpy.common import as_floats, cast_to, is_host_call, numpy_on_host
from nnops._runtime.recording import recording

__all__ = [
    "absolute", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "around",
    "bitwise_not", "cbrt", "conjugate", "deg2rad", "degrees", "divmod", "exp2", "fabs", "fix", "float_power", "fmax",
    "fmin", "fmod", "frexp", "gcd", "heaviside", "invert", "iscomplex", "isneginf", "isposinf", "isreal", "lcm",
    "ldexp", "left_shift", "logaddexp2", "mod", "modf", "nan_to_num", "power", "rad2deg", "radians", "real_if_close",
    "right_shift", "rint", "sinc", "spacing", "true_divide",
]  # fmt: skip

absolute = arithmetic.abs
conjugate = arithmetic.conj
mod = arithmetic.remainder
power = arithmetic.pow
true_divide = arithmetic.divide
arccos = transcendental.acos
arccosh = transcendental.acosh
arcsin = transcendental.asin
arcsinh = transcendental.asinh
arctan = transcendental.atan
arctan2 = transcendental.atan2
arctanh = transcendental.atanh
bitwise_not = logic.bitwise_invert
invert = logic.bitwise_invert
left_shift = logic.bitwise_left_shift
right_shift = logic.bitwise_right_shift

cbrt = unary_ufunc("cbrt", "Return the cube root.")
exp2 = unary_ufunc("exp2", "Return ``2 ** x``.")
rint = unary_ufunc(
    "rint", "Round to the nearest whole number, and halves to the even one. Integers become floats."
)
fmod = binary_ufunc("fmod", "Return the remainder that has the sign of `x1`, as C does.")


def _with_numpys_types(function: Callable[..., Any]) -> Callable[..., Any]:
    """On the host, NumPy's ufunc of that name. Elsewhere `function`, on operands of the dtypes that the ufunc takes."""
    theirs = getattr(np, function.__name__)

    @functools.wraps(function)
    def compute(*values: Any) -> Any:
        if is_host_call(values) and len(values) == theirs.nin:
            return by_numpy(theirs, values, {})
        arrays = as_arrays(*values)
        given = [
            type(v) if type(v) in (int, float, complex) else x.dtype
            for v, x in zip(values, arrays, strict=True)
        ]
        try:
            wanted = theirs.resolve_dtypes((*given, *[None] * theirs.nout))
        except TypeError:
            raise DTypeError(f"it is not defined for {' and '.join(str(x.dtype) for x in arrays)}") from None
        with np.errstate(all="ignore"):  # `where` computes both of its branches
            return function(*map(cast_to, arrays, wanted))

    return compute


def _unary(function: Callable[[Array], Array]) -> UnaryUfunc:
    return unary_ufunc(function.__name__, function.__doc__ or "", _with_numpys_types(function))


def _binary(function: Callable[[Array, Array], Array]) -> BinaryUfunc:
    return binary_ufunc(function.__name__, function.__doc__ or "", _with_numpys_types(function))


def _with_two_results(function: Callable[..., tuple[Array, Array]]) -> Callable[..., tuple[Array, Array]]:
    return named(_with_numpys_types(function))


@_unary
def fabs(x: Array) -> Array:
    """Return the absolute value of real numbers, as floats."""
    return abs(x)


@_unary
def deg2rad(x: Array) -> Array:
    """Convert degrees to radians."""
    return x * (math.pi / 180)


@_unary
def rad2deg(x: Array) -> Array:
    """Convert radians to degrees."""
    return x * (180 / math.pi)


radians = deg2rad
degrees = rad2deg


@_unary
def spacing(x: Array) -> Array:
    """Return the step to the next float away from zero."""
    return nextafter(x, where(x < 0, -math.inf, zeros_like(x) + math.inf)) - x


@_binary
def fmax(x1: Array, x2: Array) -> Array:
    """Return the larger of each pair, or the one that is not NaN."""
    return where((x1 >= x2) | isnan(x2), x1, x2)


@_binary
def fmin(x1: Array, x2: Array) -> Array:
    """Return the smaller of each pair, or the one that is not NaN."""
    return where((x1 <= x2) | isnan(x2), x1, x2)


@_binary
def float_power(x1: Array, x2: Array) -> Array:
    """Return ``x1 ** x2``, computed in the widest float."""
    return x1**x2


@_binary
def heaviside(x1: Array, x2: Array) -> Array:
    """Return 0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    return where(x1 == 0, x2, where(isnan(x1), x1, x1 > 0))


@_binary
def logaddexp2(x1: Array, x2: Array) -> Array:
    """Return ``log2(2**x1 + 2**x2)``, without overflow."""
    return where(x1 == x2, x1 + 1, maximum(x1, x2) + log1p(exp2(-abs(x1 - x2))) / math.log(2))


@_binary
def ldexp(x1: Array, x2: Array) -> Array:
    """Return ``x1 * 2**x2``, for integers `x2`."""
    # A power that takes the smallest float to the largest is no float itself, but each third of it is.
    x = x1.astype(widened(x1.dtype), copy=False)
    limit = 3 * (np.finfo(x.dtype).maxexp - 4)
    exponent = x2.clip(-limit, limit).astype(x.dtype)
    third = trunc(exponent / 3)
    return (x * exp2(exponent - 2 * third) * exp2(third) * exp2(third)).astype(x1.dtype, copy=False)


@_binary
def gcd(x1: Array, x2: Array) -> Array:
    """Return the greatest common divisor."""
    a, b = broadcast_arrays(abs(x1), abs(x2))
    for _ in range(12 * a.itemsize):  # Euclid's algorithm takes under 1.5 steps for each bit
        a, b = where(b == 0, a, b), a % b
        if recording.get() is None and not b.any():
            break
    return a


@_binary
def lcm(x1: Array, x2: Array) -> Array:
    """Return the least common multiple."""
    return abs(x1) // maximum(gcd(x1, x2), 1) * abs(x2)


@_with_two_results
def divmod(x1: Array, x2: Array, /) -> tuple[Array, Array]:
    """Return ``x1 // x2`` and ``x1 % x2``."""
    return x1 // x2, x1 % x2


@_with_two_results
def modf(x: Array, /) -> tuple[Array, Array]:
    """Return the fractional part and the whole part, which both have the sign of `x`."""
    whole = trunc(x)
    return copysign(where(isinf(x), 0, x - whole), x), whole


@_with_two_results
def frexp(x: Array, /) -> tuple[Array, Array]:
    """Return a fraction whose size is from 0.5 up to 1, and the int32 power of two that scales it to `x`."""
    is_ordinary = isfinite(x) & (x != 0)
    guess = where(is_ordinary, floor(log2(abs(x))) + 1, 0).astype(int32)
    size = abs(ldexp(x, -guess))  # next to a power of two, the logarithm may have rounded across it
    exponent = where(is_ordinary, guess + (size >= 1) - (size < 0.5), 0)
    return ldexp(x, -exponent), exponent


@named
def around(a: ArrayLike, decimals: int = 0, out: Array | None = None) -> Array:
    """Return `round` of `a`."""
    return arithmetic.round(a, decimals, out)


@named
def fix(x: ArrayLike, out: Array | None = None) -> Array:
    """Round towards zero, as `trunc` does."""
    return trunc(x, out)


@named
def sinc(x: ArrayLike) -> Array:
    """Return ``sin(pi * x) / (pi * x)``, and 1 at zero."""
    angles = as_floats(x) * math.pi
    angles = where(angles == 0, float(np.finfo(angles.dtype).eps), angles)
    return sin(angles) / angles


@named
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """Return the angle of complex numbers, from -pi to pi, or in degrees."""
    z = as_array(z)
    angles = atan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return rad2deg(angles) if deg else angles


@named
def isposinf(x: ArrayLike, out: Array | None = None) -> Array:
    """Say which elements are plus infinity."""
    x = as_array(x)
    require_real(x=x.dtype)
    return stored(x == math.inf, out)


@named
def isneginf(x: ArrayLike, out: Array | None = None) -> Array:
    """Say which elements are minus infinity."""
    x = as_array(x)
    require_real(x=x.dtype)
    return stored(x == -math.inf, out)


@named
def isreal(x: ArrayLike) -> Array:
    """Say which elements have an imaginary part of zero."""
    return as_array(x).imag == 0


@named
def iscomplex(x: ArrayLike) -> Array:
    """Say which elements have an imaginary part other than zero."""
    return as_array(x).imag != 0


@named
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    """Return the real part if every imaginary part is below `tol`, or else `a`. A `tol` above 1 counts epsilons."""
    x = as_array(a)
    if x.dtype.kind != "c":
        return x
    return x.real if (abs(x.imag) < (tol * float(np.finfo(x.dtype).eps) if tol > 1 else tol)).all() else x


@numpy_on_host
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    """Replace NaN, and each infinity by default with the largest float of its sign. Without `copy`, it is in place."""
    result = as_array(x).copy() if copy or not isinstance(x, Array | np.ndarray) else as_target(x)
    if result.dtype.kind in "fc":
        largest = float(np.finfo(result.dtype).max)
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            finite = where(part == -math.inf, -largest if neginf is None else neginf, part)
            finite = where(part == math.inf, largest if posinf is None else posinf, finite)
            part[...] = where(isnan(part), nan, finite)
    return result
