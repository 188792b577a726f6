"""Arithmetic, logic, activations and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import nnops as nn
from nnops import Array
from nnops._api.operands import mapped, on_host
from nnops._formats.compositions import truncating_divide
from nnops._formats.onnx.narrow import Narrow
from nnops._formats.onnx.table import AsItIs, DataType, NodeInfo, Term, number, operator, widen
from nnops._graph.operators.compositions import tanh_gelu
from nnops._graph.operators.interpreter import placed
from nnops._runtime.devices import default_dtype

_UNARY: dict[str, Callable[..., Any]] = dict(
    Abs=nn.abs, Acos=nn.acos, Acosh=nn.acosh, Asin=nn.asin, Asinh=nn.asinh, Atan=nn.atan, Atanh=nn.atanh,
    BitwiseNot=nn.bitwise_invert, Ceil=nn.ceil, Cos=nn.cos, Cosh=nn.cosh, Exp=nn.exp, Expm1=nn.expm1,
    Floor=nn.floor, HardSwish=nn.hard_swish, IsNaN=nn.isnan, Log=nn.log, Log1p=nn.log1p, Neg=nn.negative,
    Not=nn.logical_not, Reciprocal=nn.reciprocal, Relu=nn.relu, Round=nn.round, Sigmoid=nn.sigmoid, Sign=nn.sign,
    Sin=nn.sin, Sinh=nn.sinh, Softplus=nn.softplus, Sqrt=nn.sqrt, Tan=nn.tan, Tanh=nn.tanh,
)  # fmt: skip
_BINARY: dict[str, Callable[..., Any]] = dict(
    Add=nn.add, And=nn.logical_and, BitwiseAnd=nn.bitwise_and, BitwiseOr=nn.bitwise_or, BitwiseXor=nn.bitwise_xor,
    Equal=nn.equal, Greater=nn.greater, GreaterOrEqual=nn.greater_equal, Less=nn.less, LessOrEqual=nn.less_equal,
    Mul=nn.multiply, Or=nn.logical_or, Sub=nn.subtract, Xor=nn.logical_xor,
)  # fmt: skip
_VARIADIC: dict[str, Callable[..., Any]] = dict(Max=nn.maximum, Min=nn.minimum, Sum=nn.add)


def _unary(function: Callable[..., Any], x: Array) -> Any:
    return function(x)


def _variadic(function: Callable[..., Any], *terms: Term) -> Any:
    return functools.reduce(function, terms)


for _name, _function in (_UNARY | _BINARY | _VARIADIC).items():
    operator(_name)(functools.partial(_unary if _name in _UNARY else _variadic, _function))


@operator("Mean")
def mean(*terms: Term) -> Array:
    return nn.divide(functools.reduce(nn.add, terms), len(terms))


@operator("Div")
def divide(a: Term, b: Term) -> Array:
    return truncating_divide(a, b)


@operator("Mod")
def modulo(a: Term, b: Term, *, fmod: Literal[0, 1] = 0) -> Array:
    if not fmod:
        return nn.remainder(a, b)
    if a.dtype.kind == "f":
        return nn.copysign(nn.remainder(abs(a), abs(b)), a)
    return nn.subtract(a, divide(a, b) * b)


@operator("Pow")
def power(x: Array, y: Term) -> Array:
    """The exponent may be of any dtype, and is never rounded to that of `x`."""
    if x.dtype.kind != "f":  # NumPy would take a signed integer and a uint64 to floats
        return nn.pow(x, y.astype(nn.int64) if y.dtype == nn.uint64 else y).astype(x.dtype, copy=False)
    if isinstance(y, np.generic) and y == 2:
        return nn.square(x)
    if y.dtype.kind == "f":
        dtype = default_dtype(x.device, np.result_type(x.dtype, y.dtype))
        return nn.pow(x.astype(dtype, copy=False), y.astype(dtype, copy=False)).astype(x.dtype, copy=False)
    # A large integer is even as a float, so the sign comes from the integer itself.
    magnitude = nn.pow(abs(base := widen(x)), y.astype(base.dtype))
    return nn.where(y % 2 == 1, nn.copysign(magnitude, base), magnitude).astype(x.dtype, copy=False)


@operator("BitShift")
def shift(x: Term, y: Term, *, direction: Literal["LEFT", "RIGHT"]) -> Array:
    return (nn.bitwise_left_shift if direction == "LEFT" else nn.bitwise_right_shift)(x, y)


@operator("Where")
def where(condition: Array, a: Term, b: Term) -> Array:
    return nn.where(condition, a, b)


@operator("IsInf")
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return nn.isinf(x) & nn.where(x > 0, bool(detect_positive), bool(detect_negative))


@operator("Erf")
def error_function(x: Array) -> Array:
    return mapped("erf", x if x.dtype.char in "fd" else x.astype(nn.float32), dtype=x.dtype)


@operator("Clip")
def clip(x: Array, min: Term = None, max: Term = None) -> Array:
    return nn.clip(x, min, max)


@operator("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Any:
    return nn.leaky_relu(x, alpha)


@operator("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Any:
    return nn.prelu(x, slope) if x.dtype.kind == "f" and slope.size > 1 else nn.where(x < 0, x * slope, x)


@operator("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Any:
    return nn.elu(x, alpha)


@operator("Selu", since=6)
def selu(x: Array, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return nn.elu(x, alpha) * gamma


def is_usual_hard_sigmoid(alpha: float = 0.2, beta: float = 0.5) -> bool:
    """Whether the attributes give PyTorch's function, which `nn.hard_sigmoid` is. ONNX's defaults don't."""
    return math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5


@operator("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    if is_usual_hard_sigmoid(alpha, beta):
        return nn.hard_sigmoid(x)
    return nn.clip(x * alpha + beta, 0, 1)


@operator("Gelu")
def gelu(x: Array, *, approximate: Literal["none", "tanh"] = "none") -> Any:
    return nn.gelu(x) if approximate == "none" else tanh_gelu(x)


@operator("Swish")
def swish(x: Array, *, alpha: float = 1.0) -> Any:
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(x * alpha)


def _is_training(node: NodeInfo) -> str | None:
    is_off = 2 not in node.given or any(i in node.constants and not number(node.constants[i]) for i in (1, 2))
    return None if is_off else "training_mode"


@operator("Dropout", since=7, refuses=_is_training)
def dropout(
    x: AsItIs, ratio: AsItIs = None, training_mode: AsItIs = None, *, seed: int = 0, opset: int
) -> Any:
    """Outside training it drops nothing, whatever the ratio and the seed."""
    return x, np.broadcast_to(np.ones((), bool if opset >= 10 else x.dtype), x.shape)


@operator("Cast", since=6)
def cast(
    x: Array, *, to: DataType, saturate: int = 1, round_mode: str = "up", narrow: Narrow | None = None
) -> Array:
    """`saturate` and `round_mode` apply only to 8-bit floats, which are refused."""
    return narrow.cast(x) if narrow else x.astype(to, copy=False)


@operator("CastLike")
def cast_like(
    x: AsItIs, like: AsItIs, *, saturate: int = 1, round_mode: str = "up", narrow: Narrow | None = None
) -> Any:
    return narrow.cast(placed(x)) if narrow else x.astype(like.dtype, copy=False)


def _is_narrow(node: NodeInfo) -> str | None:
    return "a dtype that NumPy lacks" if node.attributes["narrow"] or node.has_narrow_input else None


@operator("BitCast", refuses=_is_narrow)
def bit_cast(x: Array, *, to: DataType, narrow: Narrow | None) -> Array:
    if x.dtype.itemsize != to.itemsize:
        raise nn.DTypeError(f"{x.dtype} and {to} differ in width")
    return on_host(lambda values: values.view(to), [x], x.shape, to)  # a trace has no views of another dtype
