"""Exponentials, logarithms, powers and the functions that are made of them. docs/numerics.md states their accuracy."""

import math
from fractions import Fraction

import numpy as np

from nnops._base.dtypes import float32
from nnops.cpu.codegen.series import (
    LN2,
    LN10,
    at_least,
    at_most,
    format_of,
    in_c_library,
    in_parts,
    nearest_multiple,
    polynomial,
    series,
    unless_hard,
)
from nnops.cpu.codegen.vectors import Value, select, target

_HALF_LN2 = 0.3467  # rounded up
_MAX_SQUARE = 0.02944  # of (m - 1) / (m + 1), for an m within a factor of sqrt 2 of one


def _ln2(x: Value) -> list[float]:
    """In two parts, so that the first times any exponent is exact."""
    return in_parts(LN2, 15, 24) if x.dtype == float32 else in_parts(LN2, 41, 53)


def _beyond_linear(r: Value, error: float = 2) -> Value:
    """(exp(r) - 1 - r) / r**2."""
    return series(r, lambda k: Fraction(1, math.factorial(k + 2)), -_HALF_LN2, _HALF_LN2, error)


def _reduced(x: Value) -> tuple[Value, Value]:
    """(p, n) with exp(x) = (1 + p) * 2**n."""
    (whole, exponent), (high, low) = nearest_multiple(x, 1 / math.log(2)), _ln2(x)
    r = whole.times_plus(-low, whole.times_plus(-high, x))
    return (r * r).times_plus(_beyond_linear(r), r), exponent


def _power_of_two(exponent: Value, model: Value) -> Value:
    *_, fraction_bits, bias = format_of(model)
    return ((exponent + bias) << fraction_bits).view(model.dtype)


def _two_powers(exponent: Value, model: Value) -> tuple[Value, Value]:
    """Two factors of 2**exponent, which let a product overflow and underflow."""
    signed, unsigned, *_ = format_of(model)
    # An unsigned shift, as only the low bits count and AVX2 has no signed one.
    half = (exponent.view(unsigned) >> 1).view(signed)
    return _power_of_two(half, model), _power_of_two(exponent - half, model)


def _exponential(x: Value) -> tuple[Value, Value, Value]:
    """(p, a, b) with exp(x) = (1 + p) * a * b."""
    bound = (sum(format_of(x)[2:]) + 3) * math.log(2)
    p, exponent = _reduced(at_most(at_least(x, -bound), bound))
    return p, *_two_powers(exponent, x)


def exp(x: Value) -> Value:
    p, a, b = _exponential(x)
    return p.times_plus(a, a) * b


def exp2(x: Value) -> Value:
    bound = sum(format_of(x)[2:]) + 3
    x = at_most(at_least(x, -bound), bound)
    whole, exponent = nearest_multiple(x, 1)
    r, (a, b) = (x - whole) * math.log(2), _two_powers(exponent, x)
    return (r * r).times_plus(_beyond_linear(r), r).times_plus(a, a) * b


def expm1(x: Value) -> Value:
    p, a, b = _exponential(x)
    return select(x > 40, p.times_plus(a, a) * b, p.times_plus(a * b, a * b - 1)).call("copysign", x)


def _moderate_expm1(x: Value) -> Value:
    """For an `x` from -80 to 80."""
    p, exponent = _reduced(x)
    power = _power_of_two(exponent, x)
    return p.times_plus(power, power - 1)


def tanh(x: Value) -> Value:
    grown = _moderate_expm1(at_most(x.call("fabs") * 2, 40))
    return (grown / (grown + 2)).call("copysign", x)


def sinh(x: Value) -> Value:
    p, a, b = _exponential(size := x.call("fabs"))
    grown = p.times_plus(a * b, a * b - 1)
    near = (grown + grown / (grown + 1)) * 0.5
    return select(size > 40, p.times_plus(a, a) * (b * 0.5), near).call("copysign", x)


def cosh(x: Value) -> Value:
    p, a, b = _exponential(x.call("fabs"))
    half = p.times_plus(a, a) * (b * 0.5)
    return half + x.like(0.25) / half


def _split(x: Value) -> tuple[Value, Value]:
    """(f, n) with x = (1 + f) * 2**n, and 1 + f within a factor of sqrt 2 of one. `x` is positive and normal."""
    _, unsigned, fraction_bits, bias = format_of(x)
    root, shifter = x.like(math.sqrt(0.5)).view(unsigned), x.like(2.0**fraction_bits)
    bits = x.view(unsigned) + (x.like(1).view(unsigned) - root)
    mantissa = ((bits & (2**fraction_bits - 1)) + root).view(x.dtype)
    return mantissa - 1, (bits >> fraction_bits | shifter.view(unsigned)).view(x.dtype) - (shifter + bias)


def _split_any(x: Value) -> tuple[Value, Value]:
    """The same, for a subnormal `x` too."""
    is_tiny = x < 2.0**-64
    f, exponent = _split(select(is_tiny, x * 2.0**64, x))
    return f, exponent - select(is_tiny, x.like(64), 0)


def _log_shortfall(f: Value) -> Value:
    """f - log(1 + f). With s = f / (2 + f), that logarithm is 2 atanh(s), and 2s = f - s * f."""
    s = f / (f + 2)
    z = s * s
    return s * (-z).times_plus(series(z, lambda k: Fraction(2, 2 * k + 3), 0, _MAX_SQUARE, 16), f)


def _log_in_two_parts(f: Value) -> tuple[Value, Value]:
    """log(1 + f), with about six more bits than the dtype has. It needs fused multiply-add."""
    divisor = f + 2
    inverse = f.like(1) / divisor
    s, rounded_off = f * inverse, f - (divisor - 2)
    s_error = (-s).times_plus(rounded_off, (-s).times_plus(divisor, f)) * inverse
    z = s * s
    odd_powers = s * z * series(z, lambda k: Fraction(2, 2 * k + 3), 0, _MAX_SQUARE, 0.25)
    tail = s_error.times_plus(z.times_plus(2, 2), odd_powers)
    high = s.times_plus(2, tail)
    return high, s.times_plus(2, -high) + tail


def _with_exponent(high: Value, low: Value, exponent: Value) -> tuple[Value, Value]:
    """Add exponent * ln 2 to a logarithm in two parts."""
    ln2_high, ln2_low = _ln2(high)
    total = exponent.times_plus(ln2_high, high)
    return total, exponent.times_plus(ln2_low, exponent.times_plus(ln2_high, -total) + high + low)


def _at_the_edges(x: Value, logarithm: Value) -> Value:
    edge = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), logarithm, edge)


def log(x: Value) -> Value:
    (f, exponent), (high, low) = _split_any(x), _ln2(x)
    return _at_the_edges(x, exponent.times_plus(high, f - exponent.times_plus(-low, _log_shortfall(f))))


def log1p(x: Value) -> Value:
    u = x + 1
    (f, exponent), (high, low) = _split(u), _ln2(x)
    rounded_off = (x - (u - 1)) / u
    shortfall = exponent.times_plus(-low, _log_shortfall(f) - rounded_off)
    return select(x.equals(0), x, _at_the_edges(u, exponent.times_plus(high, f - shortfall)))


def log2(x: Value) -> Value:
    f, exponent = _split_any(x)
    return _at_the_edges(x, (f - _log_shortfall(f)).times_plus(1 / math.log(2), exponent))


def log10(x: Value) -> Value:
    """In two parts, so that powers of ten give whole numbers."""
    if not target().has_fused_multiply_add:
        return x.call("log10")
    f, exponent = _split_any(x)
    high, low = _with_exponent(*_log_in_two_parts(f), exponent)
    first, second = in_parts(1 / LN10, *[format_of(x).fraction_bits + 1] * 2)
    return _at_the_edges(x, high.times_plus(first, high.times_plus(second, low * first)))


def _exp_of_two_parts(high: Value, low: Value) -> Value:
    """For a normal result. Little but the last sum is rounded, so an exact power comes out exact."""
    (whole, exponent), (ln2_high, ln2_low) = nearest_multiple(high, 1 / math.log(2)), _ln2(high)
    r_high, r_low = whole.times_plus(-ln2_high, high), whole.times_plus(-ln2_low, low)
    r, head = r_high + r_low, r_high + 1
    tail = (r * r).times_plus(_beyond_linear(r, 0.25), r_high - (head - 1) + r_low)
    return (head + tail) * _power_of_two(exponent, high)


def power(x: Value, y: Value) -> Value:
    """exp(y * log(x)). The C library takes special cases, and any `y` that magnifies the logarithm's error too much."""
    if not target().has_fused_multiply_add:
        return x.call("pow", y)
    size, limits = x.call("fabs"), np.finfo(x.dtype)
    f, exponent = _split(size)
    near_one = _log_in_two_parts(f)
    high, low = _with_exponent(*near_one, exponent)
    product = y * high
    result = _exp_of_two_parts(product, y.times_plus(low, y.times_plus(high, -product)))

    is_zero = x.equals(0) & (y > 0)
    is_whole, is_odd = y.call("floor").equals(y), (y * 0.5).call("floor").compare("!=", y * 0.5)
    result = select(is_zero, 0, result)
    result = select(
        is_whole, select(is_odd, result.call("copysign", x), result), select(x < 0, math.nan, result)
    )
    is_normal = (size >= float(limits.tiny)) & (size < math.inf)
    is_moderate = (product.call("fabs") < -math.log(limits.tiny) - 1) & ((y * near_one[0]).call("fabs") < 4)
    is_easy = is_zero | is_normal & is_moderate
    return unless_hard(result, ~is_easy, in_c_library("pow"), x, y)


def cbrt(x: Value) -> Value:
    """An estimate through the logarithm, and a step of Newton's method."""
    size = x.call("fabs")
    root = exp(log(size) * (1 / 3))
    root = (size / (root * root) - root).times_plus(1 / 3, root)
    return select((size > 0) & (size < math.inf), root.call("copysign", x), x)


def _log_of_double(x: Value, excess: Value) -> Value:
    """log(1 + excess), where that tends to log(2x), and `excess` may overflow."""
    is_large = x > 2.0**56
    return log1p(select(is_large, x, excess)) + select(is_large, x.like(math.log(2)), 0)


def arcsinh(x: Value) -> Value:
    size, square = x.call("fabs"), x * x
    return _log_of_double(size, size + square / ((square + 1).call("sqrt") + 1)).call("copysign", x)


def arccosh(x: Value) -> Value:
    above = x - 1
    return select(x < 1, math.nan, _log_of_double(x, above + (above * (x + 1)).call("sqrt")))


def arctanh(x: Value) -> Value:
    size = x.call("fabs")
    result = (log1p(size * 2 / (x.like(1) - size)) * 0.5).call("copysign", x)
    return select(size > 1, math.nan, result)


def logaddexp(a: Value, b: Value) -> Value:
    gap = select(a.equals(b), 0, (a - b).call("fabs"))  # also of two equal infinities
    return select(a > b, a, b) + log1p(exp(-gap))


def erf(x: Value) -> Value:
    """As 1 - exp(-x * g(x)), where g is smooth enough for one polynomial to fit it until erf reaches 1."""
    end, degree = (4.0, 11) if x.dtype == float32 else (6.0, 28)

    def g(point: float) -> float:
        at = (point + 1) * end / 2
        return -(math.log1p(-math.erf(at)) if at < 0.5 else math.log(math.erfc(at))) / at

    fit = np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(np.vectorize(g), degree))
    size = at_most(x.call("fabs"), end)
    return _moderate_expm1(-size * polynomial(size.times_plus(2 / end, -1), list(fit))).call("copysign", x)


EXPONENTIALS = (
    *(exp, exp2, expm1, log, log1p, log2, log10, power, cbrt, logaddexp, erf),
    *(sinh, cosh, tanh, arcsinh, arccosh, arctanh),
)
