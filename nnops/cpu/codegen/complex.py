"""Complex numbers, as a vector of real parts and one of imaginary parts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnops._base.dtypes import DType
from nnops.cpu.codegen.exponentials import exp
from nnops.cpu.codegen.trigonometry import cos, hypot, sin
from nnops.cpu.codegen.vectors import Number, Value, select


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, real: Number, imag: Number) -> "Complex":
        return Complex(
            self.real.times_plus(real, -(self.imag * imag)), self.real.times_plus(imag, self.imag * real)
        )

    def plus_multiple(self, other: "Complex", factor: float) -> "Complex":
        return Complex(other.real.times_plus(factor, self.real), other.imag.times_plus(factor, self.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def over_i(self) -> "Complex":
        return Complex(self.imag, -self.real)


def unpacked(z: Value) -> Complex:
    """A `Value` of a complex dtype holds each number's bits as one integer."""
    real = np.finfo(z.dtype).dtype
    both = z.regrouped(real)
    return Complex(*(both.shuffle(range(part, 2 * z.lanes, 2)) for part in (0, 1)))


def packed(z: Complex, dtype: DType) -> Value:
    lanes = z.real.lanes
    both = z.real.shuffle([lane + part * lanes for lane in range(lanes) for part in (0, 1)], z.imag)
    return both.regrouped(dtype)


def _where(condition: Value, a: Complex, b: Complex) -> Complex:
    return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def _divide(a: Complex, b: Complex) -> Complex:
    """Smith's way, as in NumPy: by the ratio of the divisor's two parts, so that no square overflows."""
    is_wide = b.real.call("fabs") >= b.imag.call("fabs")
    a, b = _where(is_wide, a, a.over_i()), _where(is_wide, b, b.over_i())
    ratio, size = b.imag / b.real, b.real.call("fabs")
    scale = ratio.like(1) / (b.real + b.imag * ratio)
    quotient = Complex((a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale)
    return _where(size.equals(0), Complex(a.real / size, a.imag / size), quotient)


def _exp(z: Complex) -> Complex:
    size = exp(z.real)
    turned = Complex(size * cos(z.imag), select(z.imag.equals(0), z.imag, size * sin(z.imag)))
    return _where(z.real.equals(-np.inf), Complex(size, size), turned)


def _equal(a: Complex, b: Complex) -> Value:
    return a.real.equals(b.real) & a.imag.equals(b.imag)


# `cpu/map/operations.py` lists them too.
COMPLEX_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": Complex.plus,
    "subtract": Complex.minus,
    "multiply": lambda a, b: a.times(*b),
    "square": lambda z: z.times(*z),
    "divide": _divide,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "positive": lambda z: z,
    "conjugate": Complex.conjugate,
    "absolute": lambda z: hypot(*z),
    "exp": _exp,
    "where": _where,
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
}
