"""Adding arrays that are quantized differently.

The sum is ``(a - a_zero) * a_weight + (b - b_zero) * b_weight`` in fixed point, rounded once. `addition` chooses the
cheapest of three formulas that give those same bits: in one 32-bit word, in two, or in 64 bits.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from nnops._api.array import Array
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import extremes, int16, int32, int64
from nnops._base.errors import named
from nnops._base.operand import broadcast_shapes, require_indexable
from nnops._base.options import ActivationName
from nnops._base.tensor import Tensor
from nnops._core.convolution.requantization import bounds, require_fusable
from nnops._core.expression import Expr, apply
from nnops._core.map.activations import TABLE, Activation, as_activation
from nnops._core.map.problem import elementwise
from nnops._core.quantization import (
    Quantization,
    dequantized,
    fixed_point,
    shifted_half_to_even,
)
from nnops._interop.call import SameKind
from nnops._interop.quantized import QuantizedArray, QuantizedCall
from nnops._ops.requantization import quants_of

_NARROW_RATIO = 64  # up to this ratio of scales, 31-bit weights err by under 0.01 of an output step
_WIDE_BITS = 44  # for larger ratios. Two 16-bit values times such weights add up to less than 2**62
# In a sum of bytes: the bits of the fraction, those of them in the low word, and a bound on the two ratios together.
_BYTE_BITS, _LOW_BITS, _BYTE_RATIO = 40, 22, 30


@functools.cache
def _real_sum(activation: str | None) -> Callable[..., Expr]:
    def formula(
        a: Expr, b: Expr, a_zero: Expr, b_zero: Expr, a_scale: Expr, b_scale: Expr, *rest: Expr
    ) -> Expr:
        total = dequantized(a, a_scale, a_zero) + dequantized(b, b_scale, b_zero)
        return total if activation is None else TABLE[activation].formula(total, *rest)

    return formula


def _quantized_sum(
    a: Expr, b: Expr, a_zero: Expr, b_zero: Expr, a_weight: Expr, b_weight: Expr, *rest: Expr
) -> Expr:
    a, b = ((x.astype(int32) - zero).astype(int64) for x, zero in ((a, a_zero), (b, b_zero)))
    shift, zero_point, low, high = (term.astype(int64) for term in rest)
    steps = shifted_half_to_even(a * a_weight + b * b_weight, shift)
    return TABLE["clip"].formula(steps + zero_point, low, high).astype(rest[-1].dtype)


def _byte_sum(a: Expr, b: Expr, *terms: Expr) -> Expr:
    """The same sum for bytes, in 32-bit arithmetic: each fixed-point number is split into a high and a low word."""
    a, b, a_high, b_high, start_high, a_low, b_low, start_low, zero_point, least, most = (
        term.astype(int32) for term in (a, b, *terms)
    )
    high, low = a * a_high + b * b_high + start_high, a * a_low + b * b_low + start_low

    def rounded(low: Expr) -> Expr:
        return apply("right_shift", high + apply("right_shift", low, _LOW_BITS), _BYTE_BITS - _LOW_BITS)

    # The start holds a half, so ties round up. One unit less takes those that came out odd down again.
    steps = rounded(low - apply("bitwise_and", rounded(low), 1))
    return TABLE["clip"].formula(steps + zero_point, least, most).astype(terms[-1].dtype)


def _byte_terms(a: Quantization, b: Quantization, weights: Sequence[np.integer[Any]]) -> list[Tensor] | None:
    """The high words of `_byte_sum` and then the low ones, if they hold the `_weights` exactly and can't overflow."""
    *factors, shift = map(int, weights)
    if int16 in (a.dtype, b.dtype) or shift > _BYTE_BITS or sum(factors) >> shift >= _BYTE_RATIO:
        return None
    a_weight, b_weight = (factor << _BYTE_BITS - shift for factor in factors)
    start = 2 ** (_BYTE_BITS - 1) - a.zero_point * a_weight - b.zero_point * b_weight
    highs, lows = zip(*(divmod(term, 2**_LOW_BITS) for term in (a_weight, b_weight, start)), strict=True)
    return list(map(np.int32, (*highs, *lows)))


def _short_sum(a: Expr, b: Expr, *terms: Expr) -> Expr:
    """The same sum for bytes in one word, whose start holds the zero points and the rounding."""
    a, b, a_weight, b_weight, start, shift, least, most = (term.astype(int32) for term in (a, b, *terms))
    steps = apply("right_shift", a * a_weight + b * b_weight + start, shift)
    return TABLE["clip"].formula(steps, least, most).astype(terms[-1].dtype)


def _short_terms(
    a: Quantization, b: Quantization, weights: Sequence[np.integer[Any]], zero_point: int
) -> list[Tensor] | None:
    """Terms with which `_short_sum` gives what the `_weights` do for all pairs of bytes. Most scales have some."""
    a_weight, b_weight, shift = map(int, weights)
    rows, columns = (np.arange(256) + extremes(quant.dtype)[0] for quant in (a, b))
    # In float64 these sums are exact.
    steps = np.add.outer((rows - a.zero_point) * float(a_weight), (columns - b.zero_point) * float(b_weight))
    steps = np.rint(np.ldexp(steps, -shift)) + zero_point
    products = abs(rows).max() * a_weight + abs(columns).max() * b_weight >> shift
    bits = 31 - int(max(abs(steps).max(), products) + 2).bit_length()
    floors = steps.astype(int64) << bits
    nearest = round(math.ldexp(a_weight, bits - shift)), round(math.ldexp(b_weight, bits - shift))
    for a_short, b_short in itertools.product(*((n, n - 1, n + 1) for n in nearest)):
        starts = floors - np.add.outer(rows * a_short, columns * b_short)  # the least that each pair allows
        if np.ptp(starts) < 2**bits:
            return list(map(np.int32, (a_short, b_short, starts.max(), bits)))
    return None


def _weights(*scales: float, step: float) -> tuple[np.integer[Any], ...]:
    """Fixed-point weights for a sum of two operands: ``scales[i] / step`` is about ``weight[i] / 2**shift``.

    It returns the two weights, and then the shift.
    """
    ratios = np.array(scales) / step
    if ratios.max() <= _NARROW_RATIO:  # 32-bit factors multiply faster
        multiplier, shift = fixed_point(ratios.max())
        return *np.rint(ratios / ratios.max() * multiplier).astype(int32), np.int32(min(int(shift), 63))
    # Limit huge ratios. That changes no result, which saturates anyway, unless the two terms almost cancel.
    ratios /= max(ratios.min() / 2**24, 1)
    ratios = ratios.clip(0, 2**17 * (1 + ratios.min()))
    bits = _WIDE_BITS - math.frexp(ratios.max())[1]
    return *np.rint(np.ldexp(ratios, bits)).astype(int64), np.int32(bits)


def adds_in_words(a: Quantization, b: Quantization, target: Quantization) -> bool:
    """Whether their sum takes only 32-bit arithmetic. Any other is slower than one in float32."""
    return _byte_terms(a, b, _weights(a.scale, b.scale, step=target.scale)) is not None


@functools.lru_cache(maxsize=1024)
def addition(
    a: Quantization, b: Quantization, target: Quantization | None, activation: Activation | None
) -> tuple[Callable[..., Expr], tuple[Tensor, ...]]:
    """The formula, and its operands after the two arrays."""
    require_fusable(activation, target)
    zero_points = np.int32(a.zero_point), np.int32(b.zero_point)
    if target is None:
        name, parameters = (activation.name, activation.parameters) if activation else (None, {})
        return _real_sum(name), (*zero_points, *map(np.float32, (a.scale, b.scale, *parameters.values())))
    ends = list(map(target.dtype.type, (target.zero_point, *bounds(activation, target))))
    weights = _weights(a.scale, b.scale, step=target.scale)
    if not (terms := _byte_terms(a, b, weights)):
        return _quantized_sum, (*zero_points, *weights, *ends)
    if short := _short_terms(a, b, weights, target.zero_point):
        return _short_sum, (*short, *ends[1:])
    return _byte_sum, (*terms, *ends)


@overload
def quantized_add(
    a: QuantizedArray,
    b: QuantizedArray,
    *,
    activation: ActivationName | Activation | None = None,
    out_quant: Quantization,
    out: QuantizedArray | None = None,
) -> QuantizedArray: ...


@overload
def quantized_add(
    a: QuantizedArray,
    b: QuantizedArray,
    *,
    activation: ActivationName | Activation | None = None,
    out_quant: None = None,
    out: ArrayLike | None = None,
) -> Array: ...


@named
def quantized_add(
    a: QuantizedArray,
    b: QuantizedArray,
    *,
    activation: ActivationName | Activation | None = None,
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Add two quantized arrays, which broadcast and may each have their own parameters.

    Parameters
    ----------
    a, b : QuantizedArray
        Quantized per tensor.
    activation : str or Activation, optional
        In real numbers. With `out_quant` it must be a clamp.
    out_quant : Quantization, optional
        The result's quantization. The sum is rounded once. Without it, the real numbers are added in float32.

    Examples
    --------
    >>> a, b = nn.quantize([1.0, -2.0], nn.Quantization(0.5)), nn.quantize([0.25], nn.Quantization(0.25, 3))
    >>> nn.quantized_add(a, b, out_quant=nn.Quantization(0.125)).values
    Array([ 10, -14], dtype=int8, device='cpu')
    """
    quants, call = quants_of(a=a, b=b), QuantizedCall((a, b), out=out, out_quant=out_quant)
    require_indexable(result=a.shape if a.shape == b.shape else broadcast_shapes(a.shape, b.shape))
    formula, parameters = addition(*quants, out_quant, as_activation(activation))
    return call.finish(elementwise, (formula,), (*call.tensors, *parameters))
