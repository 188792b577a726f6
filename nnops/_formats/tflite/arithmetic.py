"""Elementwise operators and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import nnops as nn
from nnops._base.arguments import axis_index
from nnops._base.dtypes import widened
from nnops._formats.compositions import running, truncating_divide
from nnops._formats.tflite.registry import (
    CLAMPS,
    Known,
    Quant,
    Takes,
    clamped,
    distinct_axes,
    integer,
    translates,
)
from nnops._formats.tflite.subgraph import Tensor
from nnops._graph.operators.compositions import tanh_gelu


def _prelu(x: Any, alpha: Any) -> Any:
    if alpha.ndim <= x.ndim and alpha.size == math.prod(alpha.shape[-1:]) == math.prod(x.shape[-1:]):
        return nn.prelu(x, alpha.reshape(-1))
    return nn.where(x < 0, x * alpha, x)


_UNARY: dict[str, Callable[[Any], Any]] = dict(
    ABS=nn.abs, CEIL=nn.ceil, COMPLEX_ABS=nn.abs, COS=nn.cos, ELU=nn.elu, EXP=nn.exp, FLOOR=nn.floor,
    HARD_SWISH=nn.hard_swish, IMAG=nn.imag, LOG=nn.log, LOGICAL_NOT=nn.logical_not, LOGISTIC=nn.sigmoid,
    NEG=nn.negative, REAL=nn.real, ROUND=nn.round, SIGN=nn.sign, SIN=nn.sin, SQRT=nn.sqrt, SQUARE=nn.square,
    TANH=nn.tanh,
    RELU=lambda x: clamped(x, "RELU"),
    RELU6=lambda x: clamped(x, "RELU6"),
    RELU_N1_TO_1=lambda x: clamped(x, "RELU_N1_TO_1"),
    RELU_0_TO_1=lambda x: nn.clip(x, 0, 1),
    RSQRT=lambda x: 1 / nn.sqrt(x),
)  # fmt: skip
_BINARY: dict[str, Callable[[Any, Any], Any]] = dict(
    ATAN2=nn.atan2, BITWISE_XOR=nn.bitwise_xor, DIV=truncating_divide, EQUAL=nn.equal, FLOOR_DIV=nn.floor_divide,
    FLOOR_MOD=nn.remainder, GREATER=nn.greater, GREATER_EQUAL=nn.greater_equal, LESS=nn.less,
    LESS_EQUAL=nn.less_equal, LOGICAL_AND=nn.logical_and, LOGICAL_OR=nn.logical_or, MAXIMUM=nn.maximum,
    MINIMUM=nn.minimum, MUL=nn.multiply, NOT_EQUAL=nn.not_equal, POW=nn.pow, PRELU=_prelu, SUB=nn.subtract,
    STABLEHLO_ADD=nn.add, STABLEHLO_MAXIMUM=nn.maximum, STABLEHLO_MINIMUM=nn.minimum, STABLEHLO_MULTIPLY=nn.multiply,
    RIGHT_SHIFT=lambda a, b: a >> nn.clip(b, 0, 8 * a.dtype.itemsize - 1),
    SQUARED_DIFFERENCE=lambda a, b: nn.square(a - b),
)  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., Any]] = dict(
    SUM=nn.sum,
    REDUCE_PROD=nn.prod,
    REDUCE_MAX=nn.max,
    REDUCE_MIN=nn.min,
    REDUCE_ANY=nn.any,
    REDUCE_ALL=nn.all,
)
# LiteRT applies these to the integers, whatever they stand for.
_ON_INTEGERS = ("FLOOR_DIV", "FLOOR_MOD", "NEG")


def unary(function: Callable[..., Any], x: Any) -> Any:
    return function(x)


def binary(function: Callable[..., Any], a: Any, b: Any, *, activation: str = "NONE") -> Any:
    return clamped(function(a, b), activation)


def reduction(function: Callable[..., Any], x: Any, axes: Known, *, keep_dims: bool = False) -> Any:
    return function(x, axis=distinct_axes(x, axes), keepdims=keep_dims)


for _family, _functions in ((unary, _UNARY), (binary, _BINARY), (reduction, _REDUCTIONS)):
    for _name, _function in _functions.items():
        _takes = Takes.INTEGERS if _name in _ON_INTEGERS or "STABLEHLO" in _name else Takes.REALS
        translates(_name, takes=_takes)(functools.partial(_family, _function))


@translates("ADD", takes=Takes.QUANTIZED)
def add(a: Any, b: Any, *, activation: str = "NONE", out_quant: Quant) -> Any:
    if out_quant is None:
        return clamped(a + b, activation)
    return nn.quantized_add(a, b, activation=CLAMPS[activation], out_quant=out_quant)


@translates("ADD_N")
def add_n(first: Any, *rest: Any) -> Any:
    return functools.reduce(nn.add, rest, first)


@translates("QUANTIZE")
def quantize(x: Any, *, source: Tensor, out: Tensor) -> Any:
    """Real numbers are quantized as any result is. Only int32 has to be spelled out, on either side."""
    if source.int32_steps is not None:
        x = (nn.astype(x, nn.float32) - source.int32_steps[1]) * source.int32_steps[0]
    if out.int32_steps is None:
        return x
    return cast(nn.round(x / out.int32_steps[0]) + out.int32_steps[1], out=out)


@translates("DEQUANTIZE")
def dequantize(x: Any) -> Any:
    return nn.astype(x, nn.float32, copy=False) if x.dtype.kind == "f" else x


@translates("CAST", takes=Takes.INTEGERS)
def cast(x: Any, *, out: Tensor) -> Any:
    """As in LiteRT, a float saturates as an integer, and NaN becomes the greatest. Integers wrap."""
    x = nn.real(x) if x.dtype.kind == "c" != out.dtype.kind else x
    if x.dtype.kind != "f" or out.dtype.kind not in "iu":
        return nn.astype(x, out.dtype)
    x, limits = nn.astype(x, widened(x.dtype), copy=False), nn.iinfo(out.dtype)
    fits = x < float(limits.max + 1)  # a power of two, which a float holds exactly
    whole = nn.astype(nn.where(fits, nn.maximum(x, float(limits.min)), 0), out.dtype)
    return nn.where(fits, whole, out.dtype.type(limits.max))


@translates("LEAKY_RELU")
def leaky_relu(x: Any, *, alpha: float) -> Any:
    return nn.leaky_relu(x, alpha)


@translates("GELU")
def gelu(x: Any, *, approximate: bool = False) -> Any:
    return tanh_gelu(x) if approximate else nn.gelu(x)


@translates("FAKE_QUANT")
def fake_quant(x: Any, *, min: float, max: float, num_bits: int) -> Any:
    if not (2 <= num_bits <= 16 and min < max):
        raise ValueError(f"it can't divide {min} to {max} into {num_bits} bits")
    top = 2**num_bits - 1
    step = (np.float32(max) - np.float32(min)) / np.float32(top)
    zero = float(np.clip(np.floor(np.float32(-min) / step + 0.5), 0, top))
    low, high = -zero * float(step), (top - zero) * float(step)
    return nn.floor((nn.clip(x, low, high) - low) * float(1 / step) + 0.5) * float(step) + low


@translates("SELECT_V2")
def select_v2(condition: Any, a: Any, b: Any) -> Any:
    return nn.where(condition, a, b)


@translates("SELECT")
def select(condition: Any, a: Any, b: Any) -> Any:
    """A vector of conditions chooses whole rows."""
    return nn.where(nn.reshape(condition, condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


@translates("CUMSUM")
def cumsum(x: Any, axis: Known, *, exclusive: bool = False, reverse: bool = False) -> Any:
    return running(nn.cumulative_sum, x, axis_index(integer(axis), x.ndim), exclusive, reverse)


@translates("BUCKETIZE")
def bucketize(x: Any, *, boundaries: Known) -> Any:
    return nn.searchsorted(nn.asarray(boundaries, dtype=nn.float32, device=x.device), x, side="right")


@translates("RFFT2D")
def rfft2d(x: Any, lengths: Known) -> Any:
    return nn.fft.rfftn(x, s=tuple(map(integer, lengths[:3])), axes=(-2, -1))
