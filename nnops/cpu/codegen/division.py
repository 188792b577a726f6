"""Whole quotients and remainders, with NumPy's signs and special cases."""

import math
import operator

from nnops._base.dtypes import float32, float64
from nnops.cpu.codegen.series import format_of, unless_hard
from nnops.cpu.codegen.vectors import Value, builder, llvm_type, select, target


def _exact_fmod(a: Value, b: Value) -> Value:
    return Value(builder().frem(a.raw, b.raw), a.dtype)


def _safe_divisor(b: Value) -> Value:
    """An integer division traps on zero, and on the least integer over -1."""
    return select(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def _quotient(a: Value, b: Value) -> Value:
    """Of integers, rounded towards zero. Only floats divide in vectors, and up to 2**52 their whole part is right."""
    is_signed, real = a.dtype.kind == "i", float32 if a.dtype.itemsize < 4 else float64
    x, y = (
        Value((builder().sitofp if is_signed else builder().uitofp)(v.raw, llvm_type(real, a.lanes)), real)
        for v in (a, b)
    )
    whole = Value((builder().fptosi if is_signed else builder().fptoui)((x / y).raw, a.raw.type), a.dtype)
    if a.dtype.itemsize < 8:
        return whole
    is_hard = x.call("fabs") >= 2.0**52
    return unless_hard(select(is_hard, 0, whole), is_hard, operator.floordiv, a, b)


def fmod(a: Value, b: Value) -> Value:
    """It has the dividend's sign."""
    if a.dtype.kind != "f":
        divisor = _safe_divisor(b)
        return a - _quotient(a, divisor) * divisor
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
    if a.dtype.kind != "f":
        whole = _quotient(a, divisor := _safe_divisor(b))
        whole = select(b.equals(0), 0, select(_has_other_sign(a - whole * divisor, b), whole - 1, whole))
        return select(b.equals(-1), -a, whole) if a.dtype.kind == "i" else whole
    rest = fmod(a, b)
    nearly = (a - rest) / b - select(_has_other_sign(rest, b), a.like(1), 0)
    whole = nearly.call("floor")
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    return select(b.equals(0), a / b, select(nearly.equals(0), nearly.call("copysign", a / b), whole))


DIVISIONS = (fmod, remainder, floor_divide)
