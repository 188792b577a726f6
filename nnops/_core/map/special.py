"""Special functions as formulas over the elementary ones, so that every backend computes and fuses them.

Each takes float32 or float64. It computes all its branches and chooses among them. The polynomials are Chebyshev
series, cut short for the dtype.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from nnops._base.dtypes import DType
from nnops._core.expression import Expr, apply, where
from nnops._core.map import special_series as series
from nnops._core.map.activations import TABLE

Series: TypeAlias = tuple[float, float, Sequence[float]]

_ASYMPTOTIC = 8  # from here on, gammaln and i0 follow their expansions at infinity
_OSCILLATING = 5  # the same for j0 and j1


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@functools.cache
def _powers(terms: tuple[float, ...], dtype: DType) -> list[float]:
    needed = max(
        k for k, term in enumerate(terms) if abs(term) > float(np.finfo(dtype).eps) / 16 * abs(terms[0])
    )
    exact = np.array([Fraction(term) for term in terms[: needed + 1]])
    return [float(coefficient) for coefficient in np.polynomial.chebyshev.cheb2poly(exact)]


def _fitted(fit: Series, x: Expr) -> Expr:
    low, high, terms = fit
    return _horner((x - (low + high) / 2) * (2 / (high - low)), _powers(tuple(terms), x.dtype))


def _log(x: Expr) -> Expr:
    return apply("log", x)


def _tail(x: Expr) -> Expr:
    """erfc of an `x` that isn't negative. Rounding x**2 would spoil its exponential, so that is taken in two parts."""
    x = apply("minimum", x, 30)
    high = apply("trunc", x * 128) * (1 / 128)
    scaled = _fitted(series.ERFC, (x - 3.75) / (x + 3.75)) / (x * 2 + 1)
    return apply("exp", (high - x) * (high + x)) * scaled * apply("exp", -(high * high))


def erf(x: Expr) -> Expr:
    return where(abs(x) < 1, x * _fitted(series.ERF, x * x), apply("copysign", 1 - _tail(abs(x)), x))


def erfc(x: Expr) -> Expr:
    tail = _tail(abs(x))
    return where(x < 0, 2 - tail, where(apply("equal", x, 0), 1, tail))


def erfinv(x: Expr) -> Expr:
    w = -_log((1 - x) * (x + 1))
    root = apply("sqrt", w)
    ratio = where(w < series.ERFINV[1], _fitted(series.ERFINV, w), root * _fitted(series.ERFINV_TAIL, root))
    return x * where(apply("equal", w, math.inf), w, ratio)


def gammaln(x: Expr) -> Expr:
    size, log_size = abs(x), _log(abs(x))
    # Below 1, gamma(x) = gamma(x + 1) / x. The factors make the zeros at 1 and 2 exact.
    is_small = size < 1
    factors = (size - 1) * where(is_small, size, size - 2)
    near = factors * _fitted(series.GAMMALN, where(is_small, _log(size + 1), log_size))
    inverse = 1 / size
    correction = inverse * _fitted(series.STIRLING, inverse * inverse) + (math.log(2 * math.pi) - 1) / 2
    far = (size - 0.5) * (log_size - 1) + correction
    positive = where(size < _ASYMPTOTIC, near - where(is_small, log_size, 0), far)
    # The reflection formula: gamma(x) gamma(-x) = -pi / (x sin(pi x)).
    sine = apply("sin", abs(x - apply("rint", x)) * math.pi)
    negative = where(sine > 0, math.log(math.pi) - _log(sine) - log_size - positive, math.inf)
    return where(apply("isfinite", x), where(x < 0, negative, positive), x)


def expit(x: Expr) -> Expr:
    return TABLE["sigmoid"].formula(x)


def logit(x: Expr) -> Expr:
    """Near a half the odds are near 1, and their logarithm needs the excess over that."""
    rest = 1 - x
    return where(x < 0.25, _log(x / rest), apply("log1p", (x * 2 - 1) / rest))


def xlogy(x: Expr, y: Expr) -> Expr:
    return where(apply("equal", x, 0) & apply("equal", y, y), 0, x * _log(y))


def i0(x: Expr) -> Expr:
    size, eps = abs(x), float(np.finfo(x.dtype).eps)
    taylor = [1 / (4**k * math.factorial(k) ** 2) for k in range(30)]
    near = _horner(x * x, [term for k, term in enumerate(taylor) if term * _ASYMPTOTIC ** (2 * k) > 16 * eps])
    half = apply("exp", size * 0.5)  # the whole exponential overflows before the result does
    return where(size < _ASYMPTOTIC, near, half * (_fitted(series.I0, 1 / size) / apply("sqrt", size)) * half)


def _hankel(x: Expr, p: Series, q: Series, cosine: Expr, sine: Expr) -> Expr:
    """A Bessel function far from zero. `cosine` and `sine` are those of its phase, times sqrt 2."""
    inverse = 1 / x
    square = inverse * inverse
    wave = _fitted(p, square) * cosine - inverse * _fitted(q, square) * sine
    return wave * apply("sqrt", inverse * (1 / math.pi))


def j0(x: Expr) -> Expr:
    size = abs(x)
    cos, sin = apply("cos", size), apply("sin", size)
    far = _hankel(size, series.J0_P, series.J0_Q, cos + sin, sin - cos)
    return where(size < _OSCILLATING, where(x * x > 0, _fitted(series.J0, x * x), 1), far)


def j1(x: Expr) -> Expr:
    size = abs(x)
    cos, sin = apply("cos", size), apply("sin", size)
    far = _hankel(size, series.J1_P, series.J1_Q, sin - cos, -(cos + sin))
    return where(size < _OSCILLATING, x * _fitted(series.J1, x * x), where(x < 0, -far, far))
