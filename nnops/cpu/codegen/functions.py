"""Casts and scalar functions on vectors, and the evaluation of an expression with them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from nnops._base.dtypes import DType, bool_, float16, float32, float64, int32, int64, uint16, uint32, uint64
from nnops._core.expression import Expr
from nnops.cpu.codegen.activations import ACTIVATIONS, with_short_cuts
from nnops.cpu.codegen.complex import COMPLEX_OPERATIONS, Complex, packed, unpacked
from nnops.cpu.codegen.division import DIVISIONS
from nnops.cpu.codegen.exponentials import EXPONENTIALS
from nnops.cpu.codegen.series import format_of, has_sign_bit
from nnops.cpu.codegen.trigonometry import TRIGONOMETRY
from nnops.cpu.codegen.vectors import Number, Value, builder, constant, llvm_type, select, target


def convert(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype == float16:
        return convert(_from_half(x), dtype)
    if dtype == float16:
        return _to_half(_rounded_to_odd(x) if x.dtype == float64 else convert(x, float32))
    if dtype == bool_:
        return x.compare("!=", 0)
    grows, signed = dtype.itemsize > x.dtype.itemsize or x.dtype == bool_, x.dtype.kind == "i"
    if x.dtype.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:  # the top of uint8 is no int8
        return convert(convert(x, int32), dtype)
    if x.dtype.kind == "f" and dtype == uint32:
        return convert(convert(x, int64), dtype)
    if x.dtype.kind == "f" and dtype == uint64:
        is_high = x >= 2.0**63
        low = convert(select(is_high, x - 2.0**63, x), int64).view(dtype)
        return select(is_high, low ^ 2**63, low)
    if x.dtype.kind == "f":
        name = ("fpext" if grows else "fptrunc") if dtype.kind == "f" else "fptosi"
    elif dtype.kind == "f":
        name = "sitofp" if signed else "uitofp"
    else:
        name = ("sext" if signed else "zext") if grows else "trunc"
    return Value(getattr(builder(), name)(x.raw, llvm_type(dtype, x.lanes)), dtype)


def _rounded_to_odd(x: Value) -> Value:
    """As a float32 that rounds to the same float16 as `x` does: cut short, and with its last bit set if inexact."""
    nearest = convert(x, float32)
    back = convert(nearest, float64)
    bits = nearest.view(uint32) - convert(back.call("fabs") > x.call("fabs"), uint32)
    return (bits | convert(back.compare("!=", x), uint32)).view(float32)


def _half_type(lanes: int) -> object:
    return ir.VectorType(ir.HalfType(), lanes) if lanes else ir.HalfType()


def _from_half(x: Value) -> Value:
    if target().converts_float16:
        half = builder().bitcast(x.raw, _half_type(x.lanes))
        return Value(builder().fpext(half, llvm_type(float32, x.lanes)), float32)
    bits = convert(x.view(uint16), uint32)
    shifted = (bits & 0x7FFF) << 13
    rebiased = (shifted.view(float32) * 2.0**112).view(uint32)  # also right for subnormals
    magnitude = select(shifted >= 0x7C00 << 13, shifted | 0x7F800000, rebiased)
    return (magnitude | (bits & 0x8000) << 16).view(float32)


def _to_half(x: Value) -> Value:
    if target().converts_float16:
        half = builder().fptrunc(x.raw, _half_type(x.lanes))
        return Value(builder().bitcast(half, llvm_type(float16, x.lanes)), float16)
    size = x.call("fabs")
    bits = size.view(uint32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13  # to nearest, ties to even
    subnormal = (size + 0.5).view(uint32) - (126 << 23)  # the addition does the rounding
    finite = select(size < 2.0**-14, subnormal, select(size < 65536, normal, 0x7C00))
    magnitude = select(size.equals(size), finite, 0x7E00)
    return convert(magnitude | (x.view(uint32) >> 16 & 0x8000), uint16).view(float16)


class NotNan(Value):
    """A value that is known not to be NaN, so that `maximum` and `minimum` with it are one instruction."""


def _pick(is_better: Value, a: Value, b: Value, other: Number) -> Value:
    may_be_nan = b.dtype.kind == "f" and (type(other) is Value or other != other)
    return select(is_better | b.compare("!=", b) if may_be_nan else is_better, b, a)


def maximum(a: Value, other: Number) -> Value:
    """NaN in either gives NaN."""
    b = a.like(other)
    return _pick(a < b, a, b, other)


def minimum(a: Value, other: Number) -> Value:
    b = a.like(other)
    return _pick(a > b, a, b, other)


def rint(x: Value) -> Value:
    """Where the target has no instruction, by adding a number too large to have a fraction."""
    if target().is_arm or target().has("sse4.1"):
        return x.call("roundeven")
    size, shifter = x.call("fabs"), 2.0 ** format_of(x).fraction_bits
    return select(size < shifter, (size + shifter - shifter).call("copysign", x), x)


def _has_bits(x: Value, count: Value) -> Value:
    return count.below(count.like(8 * x.dtype.itemsize))


def left_shift(x: Value, count: Value) -> Value:
    return select(_has_bits(x, count), x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    if x.dtype.kind == "u":
        return select(_has_bits(x, count), x >> count, 0)
    return x >> select(_has_bits(x, count), count, 8 * x.dtype.itemsize - 1)


def absolute(x: Value) -> Value:
    if x.dtype.kind == "f":
        return x.call("fabs")
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


def sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, select(x.equals(0), 0, x)))


def _on_floats(function: Callable[[Value], Value], otherwise: bool | None = None) -> Callable[[Value], Value]:
    """An integer gives `otherwise`, by default itself."""

    def extended(x: Value) -> Value:
        if x.dtype.kind == "f":
            return function(x)
        return x if otherwise is None else constant(otherwise, bool_, x.lanes)

    return extended


_NAMED: tuple[Any, ...] = (
    *(maximum, minimum, absolute, sign, left_shift, right_shift),
    *ACTIVATIONS, *DIVISIONS, *EXPONENTIALS, *TRIGONOMETRY,
)  # fmt: skip
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# `cpu/map/operations.py` says which dtypes each of them takes.
OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.dtype == bool_ else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "less": operator.lt,
    "greater": operator.gt,
    "less_equal": operator.le,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "not_equal": lambda a, b: a.compare("!=", b),
    "square": lambda x: x * x,
    "reciprocal": lambda x: x.like(1) / x,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "sqrt": lambda x: x.call("sqrt"),
    "copysign": lambda a, b: a.call("copysign", b),
    "signbit": has_sign_bit,
    "where": select,
    "rint": rint,
    **{name: _on_floats(operator.methodcaller("call", name)) for name in ("floor", "ceil", "trunc")},
    "isnan": _on_floats(lambda x: x.compare("!=", x), False),
    "isinf": _on_floats(lambda x: x.call("fabs").equals(math.inf), False),
    "isfinite": _on_floats(lambda x: x.call("fabs") < math.inf, True),
    **{f"{kind}_{name}": function for kind in ("bitwise", "logical") for name, function in _BITWISE.items()},
    "invert": operator.invert,
    "logical_not": operator.invert,
    **{function.__name__: function for function in _NAMED},
}


def _complex_step(node: Expr, args: Sequence[Any], lanes: int) -> Any:
    if node.op not in ("constant", "cast"):
        return COMPLEX_OPERATIONS[node.op](*args)
    if node.dtype.kind != "c":
        real, imag = (convert(part, node.dtype) for part in args[0])
        return real | imag if node.dtype == bool_ else real
    dtype = np.finfo(node.dtype).dtype
    if node.op == "constant":
        return Complex(constant(node.value.real, dtype, lanes), constant(node.value.imag, dtype, lanes))
    parts = args[0] if type(args[0]) is Complex else (args[0], constant(0, dtype, lanes))
    return Complex(*(convert(part, dtype) for part in parts))


def evaluate(expression: Expr, *inputs: Value, lanes: int | None = None) -> Value:
    """`lanes` is by default that of the first input. As in NumPy, each step on float16 is a rounded one on float32."""
    width = inputs[0].lanes if lanes is None else lanes

    def visit(node: Expr, args: Sequence[Any]) -> Any:
        if node.op == "input":
            return unpacked(inputs[node.position]) if node.dtype.kind == "c" else inputs[node.position]
        if node.dtype.kind == "c" or any(type(arg) is Complex for arg in args):
            return _complex_step(node, args, width)
        if node.op == "constant":
            return constant(node.value, node.dtype, width)
        if node.op == "cast":
            return convert(args[0], node.dtype)
        widened = (convert(arg, float32) if arg.dtype == float16 else arg for arg in args)
        result = OPERATIONS[node.op](*widened)
        return convert(result, float16) if node.dtype == float16 else result

    result: Value | Complex = with_short_cuts(expression).fold(visit)
    return packed(result, expression.dtype) if isinstance(result, Complex) else result
