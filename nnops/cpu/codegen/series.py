"""What the transcendental functions share: float formats, polynomials, and the C library for rare arguments."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, float32, int32, int64, uint32, uint64
from nnops.cpu.codegen.vectors import Value, Variable, builder, loop, select, stack, when

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877")


class Format(NamedTuple):
    signed: DType  # the integers of the same size
    unsigned: DType
    fraction_bits: int
    bias: int


def format_of(x: Value) -> Format:
    return Format(int32, uint32, 23, 127) if x.dtype == float32 else Format(int64, uint64, 52, 1023)


def at_most(x: Value, bound: float) -> Value:
    """NaN stays, here and in `at_least`."""
    return select(x > bound, bound, x)


def at_least(x: Value, bound: float) -> Value:
    return select(x < bound, bound, x)


def nearest_multiple(x: Value, factor: float) -> tuple[Value, Value]:
    """``rint(x * factor)``, as a float and as an integer. It must be well below 2**fraction_bits."""
    signed, _, fraction_bits, _ = format_of(x)
    shifter = x.like(1.5 * 2.0**fraction_bits)  # adding it rounds to a whole number, left in the low bits
    shifted = x.times_plus(factor, shifter)
    return shifted - shifter, shifted.view(signed) - shifter.view(signed)


def in_parts(number: Fraction, *bits: int) -> list[float]:
    """Floats with so many significant bits each, whose sum is close to the number."""
    parts = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(number)[1] - count)
        parts.append(float(round(number / unit) * unit))
        number -= Fraction(parts[-1])
    return parts


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def series(x: Value, coefficient: Callable[[int], Fraction], low: float, high: float, error: float) -> Value:
    """A power series, for `x` from `low` to `high`, within `error` times the dtype's epsilon.

    Chebyshev economisation shortens it: the highest power is cancelled by a multiple of the interval's Chebyshev
    polynomial of that degree, for as long as those multiples stay within the error.
    """
    terms, allowed = [float(coefficient(k)) for k in range(26)], error * 2.0 ** -format_of(x).fraction_bits
    mapped = np.array([-(high + low), 2]) / (high - low)
    chebyshev = [np.ones(1), mapped]
    while len(chebyshev) < len(terms):
        chebyshev.append(np.convolve(2 * mapped, chebyshev[-1]) - np.append(chebyshev[-2], [0, 0]))
    while len(terms) > 1:
        highest = chebyshev[len(terms) - 1]
        multiple = terms[-1] / highest[-1]
        if (allowed := allowed - abs(multiple)) < 0:
            break
        terms = list(terms - multiple * highest)[:-1]
    return polynomial(x, terms)


def unless_hard(result: Value, is_hard: Value, function: Callable[..., Value], *args: Value) -> Value:
    """`result`, but `function` of the scalar arguments in the lanes that are hard, which should be rare."""
    outcome, lanes = Variable(result), result.lanes
    with builder().if_then((is_hard.any() if lanes else is_hard).raw, likely=False):
        flags, results, *operands = (stack(v.dtype, lanes or 1) for v in (is_hard, result, *args))
        for slots, value in zip((flags, results, *operands), (is_hard, result, *args), strict=True):
            slots.store(value)
        with loop(0, lanes or 1) as lane, when(flags[lane]):
            (results + lane).store(function(*(slots[lane] for slots in operands)))
        outcome.value = results.load(lanes)
    return outcome.value


def in_c_library(name: str) -> Callable[..., Value]:
    """LLVM turns its intrinsic of that name into a call."""
    return lambda x, *others: x.call(name, *others)


def has_sign_bit(x: Value) -> Value:
    return x.view(format_of(x).signed) < 0
