"""Whole quotients and remainders, with NumPy's signs and special cases."""

import math

from nnops.cpu.codegen.series import format_of, unless_hard
from nnops.cpu.codegen.vectors import Value, builder, select, target


def _exact_fmod(a: Value, b: Value) -> Value:
    return Value(builder().frem(a.raw, b.raw), a.dtype)


def _safe_divisor(b: Value) -> Value:
    """An integer division traps on zero, and on the least integer over -1."""
    return select(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def fmod(a: Value, b: Value) -> Value:
    """It has the dividend's sign."""
    if a.dtype.kind != "f":
        return a % _safe_divisor(b)
    if not target().has_fused_multiply_add:
        return _exact_fmod(a, b)
    size, unit = a.call("fabs"), b.call("fabs")
    whole = (size / unit).call("floor")  # rounding can make it one too large
    rest = (-whole).times_plus(unit, size)
    is_easy = (whole < 2.0 ** format_of(a).fraction_bits) & (unit < math.inf)
    return unless_hard(select(rest < 0, rest + unit, rest).call("copysign", a), ~is_easy, _exact_fmod, a, b)


def _has_other_sign(rest: Value, b: Value) -> Value:
    return rest.compare("!=", 0) & ((rest < 0) ^ (b < 0))


def remainder(a: Value, b: Value) -> Value:
    """It has the divisor's sign."""
    rest = fmod(a, b)
    rest = select(_has_other_sign(rest, b), rest + b, rest)
    return select(rest.equals(0), rest.call("copysign", b), rest) if a.dtype.kind == "f" else rest


def floor_divide(a: Value, b: Value) -> Value:
    """It is consistent with the remainder, which floor(a / b) is not."""
    rest = fmod(a, b)
    borrow = select(_has_other_sign(rest, b), a.like(1), 0)
    if a.dtype.kind != "f":
        whole = select(b.equals(0), 0, a // _safe_divisor(b) - borrow)
        return select(b.equals(-1), -a, whole) if a.dtype.kind == "i" else whole
    nearly = (a - rest) / b - borrow
    whole = nearly.call("floor")
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    return select(b.equals(0), a / b, select(nearly.equals(0), nearly.call("copysign", a / b), whole))


DIVISIONS = (fmod, remainder, floor_divide)
