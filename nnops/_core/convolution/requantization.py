"""From the exact sums of a quantized convolution to its results. The host works out each filter's terms."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._base.dtypes import DType, extremes, float32, float64, int32, int64, uint8
from nnops._base.errors import DTypeError, UnsupportedError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.convolution.epilogue import Epilogue
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.map.activations import TABLE, Activation
from nnops._core.quantization import Quantization, fixed_point, per_tensor

_LARGEST = 2**52  # of a sum and of a bias, so that together they are exact in float64 as well as in int64
# While `x.scale * w.scale / out.scale` is at most this, requantizing a 32-bit sum can't overflow.
SAFE_RATIO = 1 / 4
# A marker, compared by identity: the input is floats, which each call quantizes by their own range.
DYNAMIC = Quantization(1, dtype=uint8)


@functools.lru_cache(maxsize=1024)  # planning asks this many times for each layer and size
def _largest_distance(quant: Quantization) -> int:
    """The farthest that a value can be from its zero point."""
    low, high = extremes(quant.dtype)
    return int(np.max(np.maximum(high - quant.zero_point, quant.zero_point - low), initial=0))


class Table(NamedTuple):
    """The last step of an epilogue: a look-up that replaces each byte of `dtype` by its entry."""

    dtype: DType
    entries: bytes


class Quants(NamedTuple):
    """How a convolution's operands are quantized. Without `out`, the result is float32.

    On the CPU, the lowering may store bytes as int16, and may fuse a formula of integers into the epilogue. Its first
    input is the quantized result, and all of its inputs arrive as int32. A float32 result takes a formula of floats.
    """

    x: Quantization
    w: Quantization  # in a problem, per tensor or per filter
    out: Quantization | None
    residual: DType | None = None
    is_dynamic: bool = False  # each call brings the input's parameters, and `x` has a scale of 1
    table: Table | None = None  # on the CPU too, by the lowering

    def largest_sum(self, depth: int) -> int:
        """A bound on a dot product, whether or not the input's zero point has been taken off."""
        low, high = extremes(self.x.dtype)
        return depth * int(high - low) * _largest_distance(self.w)

    def most_steps(self, depth: int) -> float:
        """The same bound, in steps of a quantized result."""
        assert self.out is not None
        return float(
            self.largest_sum(depth) * self.x.scale * np.max(self.w.scale, initial=0) / self.out.scale
        )

    def result_dtype(self, depth: int) -> DType:
        if self.largest_sum(depth) > _LARGEST:
            raise UnsupportedError(f"a sum of {depth} products of such values could pass the limit of 2**52")
        return float32 if self.out is None else self.out.dtype


@frozen
class QuantizedRule:
    """A rule for quantized operands. Equal ones share their plans."""

    rule: Callable[..., Problem]
    quants: Quants

    def __call__(self, operands: Sequence[Operand], *options: Any) -> Problem:
        return self.rule(operands, *options, quants=self.quants)


@functools.lru_cache(maxsize=1024)
def without_scales(rule: QuantizedRule) -> QuantizedRule:
    """The rule with standard scales, so that layers which differ only in those can share a plan.

    It suits layers that pad nothing. Each still needs its own packed weights, clamp and result's zero point.
    """
    x, w, out = rule.quants[:3]
    points = np.ravel(w.zero_point)
    if not points.size or (points != points[0]).any():
        return rule
    if out is not None and np.max(w.scale) * x.scale / out.scale > SAFE_RATIO:
        return rule
    x = x if rule.quants.is_dynamic else Quantization(1, dtype=x.dtype)
    w, out = Quantization(1, points[0], dtype=w.dtype), out and Quantization(1 / SAFE_RATIO, dtype=out.dtype)
    return QuantizedRule(rule.rule, rule.quants._replace(x=x, w=w, out=out))


def rule_for(
    rule: Callable[..., Problem], x: Quantization | None, w: Quantization | None, out: Quantization | None
) -> Callable[..., Problem]:
    """`rule`, for operands and a result that are quantized so, or not at all."""
    if x is w is out is None:
        return rule
    if x is None and w is None:
        raise DTypeError("out_quant needs a quantized x and w. To quantize a float result, use nn.quantize.")
    if x is None or w is None:
        given, other = ("w", "x") if x is None else ("x", "w")
        raise DTypeError(
            f"{given} is quantized, but {other} is not. Use nn.quantize or nn.dequantize on one."
        )
    return QuantizedRule(rule, Quants(per_tensor("x", x), w, out, is_dynamic=x is DYNAMIC))


def require_fusable(activation: Activation | None, out_quant: object) -> None:
    if out_quant is None:
        return
    per_tensor("out_quant", out_quant)
    if activation is not None and not TABLE[activation.name].is_clamp:
        raise DTypeError(
            f"a quantized result takes only a clamp, not {activation}. Leave out out_quant to get float32."
        )


def for_filters(quant: Quantization, channels: HostArray) -> Quantization:
    """The weights' quantization, restricted to the given indices along its axis."""
    if quant.axis is None:
        return quant
    scale, zero_point = (values.take(channels, mode="wrap") for values in (quant.scale, quant.zero_point))
    return Quantization(scale, zero_point, dtype=quant.dtype, axis=0)


def bounds(activation: object, quant: Quantization) -> tuple[int, int]:
    """The lowest and highest quantized result."""
    low, high = -np.inf, np.inf
    if isinstance(activation, Activation):
        low, high = activation.parameters.values() or (0, 6 if activation.name == "relu6" else np.inf)
    steps = np.rint([low / quant.scale, high / quant.scale])
    lowest, highest = np.clip(steps + quant.zero_point, *extremes(quant.dtype))
    return int(lowest), int(highest)


def integer_epilogue(epilogue: Epilogue, quant: Quantization) -> Epilogue:
    """What follows the rounding of a quantized result, as a formula of int32. A clamp may change nothing."""
    if isinstance(epilogue.activation, Expr):
        return epilogue
    if (ends := bounds(epilogue.activation, quant)) == extremes(quant.dtype):
        return Epilogue()
    formula = TABLE["clip"].formula(*(placeholder(position, int32) for position in range(3)))
    return Epilogue(formula, tuple(constant(end, int32) for end in ends))


class RealTerms(NamedTuple):
    """Per filter, for a float32 result: ``(sum + bias) * scale + real_bias``."""

    bias: HostArray
    scale: HostArray
    real_bias: HostArray


class FixedTerms(NamedTuple):
    """Per filter, for a quantized result: ``(sum + bias) * multiplier / 2**shift`` steps from the zero point."""

    bias: HostArray
    multiplier: HostArray
    shift: HostArray


def filter_terms(quants: Quants, filters: int, bias: HostArray | None) -> RealTerms | FixedTerms:
    scale, zeros = np.full(filters, quants.x.scale * quants.w.scale), np.zeros(filters)
    given = zeros if bias is None else bias.astype(float64).ravel()
    whole, real = (zeros, given) if bias is not None and bias.dtype.kind == "f" else (given, zeros)
    if quants.out is not None and real is not zeros:
        real = np.nan_to_num(real).clip(-(2.0**128), 2.0**128)
        scale = np.maximum(scale, abs(real) * 2 / _LARGEST)  # a coarser scale keeps a huge bias in range
        whole = np.rint(real / scale)
    whole = whole.clip(-_LARGEST, _LARGEST).astype(int64)
    if quants.out is None:
        return RealTerms(whole, scale, real)
    return FixedTerms(whole, *fixed_point(scale / quants.out.scale))
