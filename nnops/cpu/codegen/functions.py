"""Casts and scalar functions on vectors, and the evaluation of an expression with them."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from nnops._base.dtypes import DType, bool_, float16, float32, int32, int64, uint16, uint32
from nnops._core.expression import Expr
from nnops.cpu.codegen.vectors import Number, Value, builder, constant, llvm_type, select, target


def convert(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype == float16:
        return convert(_from_half(x), dtype)
    if dtype == float16:
        return _to_half(convert(x, float32))
    if dtype == bool_:
        return x.compare("!=", 0)
    grows, signed = dtype.itemsize > x.dtype.itemsize or x.dtype == bool_, x.dtype.kind == "i"
    if x.dtype.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:  # the top of uint8 is no int8
        return convert(convert(x, int32), dtype)
    if x.dtype.kind == "f":
        name = ("fpext" if grows else "fptrunc") if dtype.kind == "f" else "fptosi"
    elif dtype.kind == "f":
        name = "sitofp" if signed else "uitofp"
    else:
        name = ("sext" if signed else "zext") if grows else "trunc"
    return Value(getattr(builder(), name)(x.raw, llvm_type(dtype, x.lanes)), dtype)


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


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _format(x: Value) -> tuple[DType, int, int]:
    """The integer dtype of the same size, the bits of the fraction and the exponent's bias."""
    return (int32, 23, 127) if x.dtype == float32 else (int64, 52, 1023)


def _reduced(x: Value) -> tuple[Value, Value]:
    """(p, n) with exp(x) = (1 + p) * 2**n."""
    integer, fraction_bits, _ = _format(x)
    shifter = x.like(1.5 * 2.0**fraction_bits)  # adding it rounds to a whole number, left in the low bits
    shifted = x.times_plus(1 / math.log(2), shifter)
    whole, exponent = shifted - shifter, shifted.view(integer) - shifter.view(integer)
    # ln 2 is split so that its first part times `whole` is exact.
    r = whole.times_plus(2.1219444005469058277e-4, whole.times_plus(-355 / 512, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype == float32 else 14)]
    return (r * r).times_plus(_polynomial(r, series), r), exponent


def _power_of_two(exponent: Value, model: Value) -> Value:
    _, fraction_bits, bias = _format(model)
    return ((exponent + bias) << fraction_bits).view(model.dtype)


def _exponential(x: Value) -> tuple[Value, Value, Value]:
    """(p, a, b) with exp(x) = (1 + p) * a * b. Two powers of two let the product overflow and underflow."""
    bound = (sum(_format(x)[1:]) + 3) * math.log(2)
    p, exponent = _reduced(minimum(maximum(x, -bound), bound))
    return p, _power_of_two(exponent >> 1, x), _power_of_two(exponent - (exponent >> 1), x)


def exp(x: Value) -> Value:
    p, a, b = _exponential(x)
    return (p + 1) * a * b


def expm1(x: Value) -> Value:
    p, a, b = _exponential(x)
    return select(x > 40, (p + 1) * a * b, p.times_plus(a * b, a * b - 1))


def _moderate_expm1(x: Value) -> Value:
    """For an `x` from -80 to 80."""
    p, exponent = _reduced(x)
    power = _power_of_two(exponent, x)
    return p.times_plus(power, power - 1)


def tanh(x: Value) -> Value:
    grown = _moderate_expm1(minimum(x.call("fabs") * 2, 40))
    return (grown / (grown + 2)).call("copysign", x)


def _logarithm(u: Value, correction: Value) -> Value:
    """log(u) + correction, for a `u` that is not subnormal."""
    integer, fraction_bits, _ = _format(u)
    exponent = (u.view(integer) - u.like(math.sqrt(0.5)).view(integer)) >> fraction_bits
    m = (u.view(integer) - (exponent << fraction_bits)).view(u.dtype)  # within a factor of sqrt 2 of one
    s = (m - 1) / (m + 1)
    log_m = s * _polynomial(s * s, [2 / k for k in range(1, 11 if u.dtype == float32 else 23, 2)])
    result = convert(exponent, u.dtype).times_plus(math.log(2), log_m + correction)
    edge = select(u.equals(0), -math.inf, select(u < 0, math.nan, u))
    return select((u > 0) & (u < math.inf), result, edge)


def log(x: Value) -> Value:
    is_tiny = x < 2.0**-64
    return _logarithm(select(is_tiny, x * 2.0**64, x), select(is_tiny, x.like(-64 * math.log(2)), 0))


def log1p(x: Value) -> Value:
    u = x + 1
    return _logarithm(u, (x - (u - 1)) / u)  # what rounding 1 + x took away


def erf(x: Value) -> Value:
    """As 1 - exp(-x * g(x)), where g is smooth enough for one polynomial to fit it until erf reaches 1."""
    end, degree = (4.0, 11) if x.dtype == float32 else (6.0, 28)

    def g(point: float) -> float:
        at = (point + 1) * end / 2
        return -(math.log1p(-math.erf(at)) if at < 0.5 else math.log(math.erfc(at))) / at

    fit = np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(np.vectorize(g), degree))
    size = minimum(x.call("fabs"), end)
    return _moderate_expm1(-size * _polynomial(size.times_plus(2 / end, -1), list(fit))).call("copysign", x)


def rint(x: Value) -> Value:
    """By adding a number too large to have a fraction: not every target has the instruction."""
    size, shifter = x.call("fabs"), 2.0 ** _format(x)[1]
    return select(size < shifter, (size + shifter - shifter).call("copysign", x), x)


def _has_bits(x: Value, count: Value) -> Value:
    return count.below(count.like(8 * x.dtype.itemsize))


def left_shift(x: Value, count: Value) -> Value:
    return select(_has_bits(x, count), x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    """Of a signed integer."""
    return x >> select(_has_bits(x, count), count, 8 * x.dtype.itemsize - 1)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "less": operator.lt,
    "greater": operator.gt,
    "less_equal": operator.le,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "not_equal": lambda a, b: a.compare("!=", b),
    "square": lambda x: x * x,
    "reciprocal": lambda x: x.like(1) / x,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "absolute": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "where": select,
    "rint": rint,
    "isnan": lambda x: x.compare("!=", x),
    "bitwise_and": operator.and_,
    "left_shift": left_shift,
    "right_shift": right_shift,
    **{function.__name__: function for function in (maximum, minimum, exp, expm1, log, log1p, tanh, erf)},
}


def evaluate(expression: Expr, *inputs: Value) -> Value:
    def visit(node: Expr, args: Sequence[Value]) -> Value:
        if node.op == "input":
            return inputs[node.position]
        if node.op == "constant":
            return constant(node.value, node.dtype, inputs[0].lanes)
        return convert(args[0], node.dtype) if node.op == "cast" else OPERATIONS[node.op](*args)

    return expression.fold(visit)
