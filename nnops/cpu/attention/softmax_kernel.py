"""The parts of a softmax that is taken a few scores at a time.

A weight is ``exp(score - peak)``, where the peak is the largest score so far, and at least the lowest finite number.
So a row with nothing kept has a total of zero. A NaN goes into the total but not into the weighted sums, and
`gain` alone decides what becomes of such rows.
"""

import math

import numpy as np

from nnops._base.dtypes import DType, float32, int32, int64
from nnops.cpu.codegen.vectors import Pointer, Value, constant, select

SCALE, FILL, EMPTY_GAIN, NAN_GAIN = range(4)  # in `Attention.numbers`


def lowest(dtype: DType, lanes: int = 0) -> Value:
    return constant(np.finfo(dtype).min, dtype, lanes)


def larger(peak: Value, score: Value) -> Value:
    """One instruction, which passes over a NaN score."""
    return select(score > peak, score, peak)


def weight(distance: Value) -> Value:
    """``exp(distance)`` for one that is not positive, in half the instructions of `exp`.

    What would be subnormal is zero, as products with such numbers are slow.
    """
    limits, integer = np.finfo(distance.dtype), int32 if distance.dtype == float32 else int64
    # Adding this rounds to a whole number, and leaves it in the low bits with the exponent's bias added.
    shifter = distance.like(1.5 * 2.0**limits.nmant + limits.maxexp - 1)
    shifted = distance.times_plus(1 / math.log(2), shifter)
    fraction = distance.times_plus(1 / math.log(2), shifter - shifted)
    fit = np.polynomial.Chebyshev.interpolate(
        lambda x: np.expm1(x * math.log(2)) / x, 5 if integer == int32 else 11, (-0.5, 0.5)
    )
    *others, highest = 1, *fit.convert(kind=np.polynomial.Polynomial).coef
    power = distance.like(float(highest))
    for coefficient in reversed(others):
        power = power.times_plus(fraction, coefficient)
    whole_power = (shifted.view(integer) << limits.nmant).view(distance.dtype)
    return select(distance < (limits.minexp + 2) * math.log(2), 0, power * whole_power)


def unless_nan(weights: Value) -> Value:
    return select(weights > 0, weights, 0)


def gain(total: Value, numbers: Pointer) -> Value:
    """What turns a row's weighted sums into its result."""
    special = select(total.equals(0), total.like(numbers[EMPTY_GAIN]), total.like(numbers[NAN_GAIN]))
    return select(total > 0, total.like(1) / total, special)


def with_mask(score: Value, mask: Value, is_boolean: bool, fill: Value) -> Value:
    """A boolean mask has become ones and zeros."""
    return select(score.like(mask) > 0, score, score.like(fill)) if is_boolean else score + mask
