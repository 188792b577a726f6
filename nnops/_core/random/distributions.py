"""Distributions, as formulas of a block of four random words. A float32 takes one word, and a float64 two."""

import math
from collections.abc import Sequence

import numpy as np

from nnops._base.dtypes import DType, float64, int32, int64, uint64, widened
from nnops._core.expression import Expr, apply, where

_LARGE_MEAN = 10  # of a Poisson distribution: from here on, it is drawn by rejection
_SMALL_COUNTS = 48  # below that mean, a larger count has a chance of under 1e-17
_LOW_HALF = 2**32 - 1


def bits(words: Sequence[Expr], dtype: DType) -> Sequence[Expr]:
    """Integers of 32 bits, or of 64 if the dtype has as many."""
    if dtype.itemsize < 8:
        return words
    return [high.astype(uint64) << 32 | low for high, low in zip(words[::2], words[1::2], strict=True)]


def _fraction(number: Expr, digits: int, dtype: DType, addend: float = 0) -> Expr:
    """An integer's highest binary digits, as a fraction of 1."""
    whole = (number >> 8 * number.dtype.itemsize - digits).astype(int64 if dtype == float64 else int32)
    return (whole.astype(dtype) + addend if addend else whole.astype(dtype)) * 2.0**-digits


def uniform(words: Sequence[Expr], dtype: DType) -> Sequence[Expr]:
    """From 0 up to, but without, 1. Nothing is rounded, so every device gives the same."""
    digits = np.finfo(dtype).nmant + 1
    return [_fraction(number, digits, widened(dtype)).astype(dtype) for number in bits(words, dtype)]


def _exponential(number: Expr, dtype: DType) -> Expr:
    """The fraction keeps more digits than a uniform float has, for a longer tail, and is never 0."""
    return abs(apply("log", _fraction(number, 8 * number.dtype.itemsize - 1, widened(dtype), 0.5)))


def exponential(words: Sequence[Expr], dtype: DType) -> Sequence[Expr]:
    return [_exponential(number, dtype).astype(dtype) for number in bits(words, dtype)]


def normal(words: Sequence[Expr], dtype: DType) -> Sequence[Expr]:
    """Box and Muller's: the coordinates of a point with a random radius and angle."""
    numbers, turns, found = bits(words, dtype), uniform(words, widened(dtype)), []
    for number, turn in zip(numbers[::2], turns[1::2], strict=True):
        radius, angle = apply("sqrt", _exponential(number, dtype) * 2), (turn - 0.5) * (2 * math.pi)
        found += [(radius * apply(side, angle)).astype(dtype) for side in ("cos", "sin")]
    return found


def _count_by_inversion(mean: Expr, left: Expr) -> Expr:
    """How many of the counts' chances fit in a uniform number. Those too small to change their sum don't count."""
    negligible, chance = float(np.finfo(mean.dtype).eps) / 8, apply("exp", -mean)
    count = mean * 0
    for k in range(1, _SMALL_COUNTS):
        left -= chance
        count += apply("greater_equal", left, 0) & (chance > negligible)
        chance *= mean * (1 / k)
    return count


def _log_chance(count: Expr, mean: Expr) -> Expr:
    """Of a Poisson count, by Stirling's series. It is arranged so that a large mean's terms don't cancel."""
    n = count + 1
    excess, inverse = n - mean, 1 / n
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260)))
    return excess - count * apply("log1p", excess / mean) - apply("log", n * (2 * math.pi)) * 0.5 - series


def _count_by_rejection(mean: Expr, u: Expr, v: Expr) -> Expr:
    """Hörmann's PTRS ("The transformed rejection method for generating Poisson random variables", 1993), or -1."""
    b = apply("sqrt", mean) * 2.53 + 0.931
    a, u = b * 0.02483 - 0.059, u - 0.5
    margin = 0.5 - abs(u)
    count = apply("floor", (a * 2 / margin + b) * u + mean + 0.43)
    height = v * (1.1328 / (b - 3.4) + 1.1239) / (a / (margin * margin) + b)
    is_accepted = (count > -1) & (apply("log", height) < _log_chance(count, mean))
    return where(is_accepted & ((margin > 0.013) | (v < margin)), count, -1)


def poisson(words: Sequence[Expr], dtype: DType, mean: Expr) -> Sequence[Expr]:
    u, v, *_ = uniform(words, mean.dtype)
    small = _count_by_inversion(apply("minimum", mean, _LARGE_MEAN), u)
    return [where(mean < _LARGE_MEAN, small, _count_by_rejection(mean, u, v)).astype(dtype)]


def stretched(fraction: Expr, low: Expr, high: Expr) -> Expr:
    """`copysign` changes nothing, but keeps a device from fusing the product into the sum, which rounds otherwise."""
    return low + apply("copysign", fraction * (high - low), high - low)


def _high_product(a: Expr, b: Expr) -> Expr:
    """The upper 64 bits of a product of 128."""
    cross = (a >> 32) * (b & _LOW_HALF) + ((a & _LOW_HALF) * (b & _LOW_HALF) >> 32)
    other = (a & _LOW_HALF) * (b >> 32) + (cross & _LOW_HALF)
    return (a >> 32) * (b >> 32) + (cross >> 32) + (other >> 32)


def bounded(first: Expr, last: Expr, number: Expr, more: Expr | None = None) -> Expr:
    """An integer from `first` to `last`: the random bits, as a fraction of 1, times the count of such integers.

    With 32 bits more than that count has, no integer's chance is off by more than one part in 2**32.
    """
    span = last.astype(uint64) - first.astype(uint64) + 1  # 0 stands for 2**64
    offset = _high_product(number, span)
    if more is not None:
        rest = number * span
        offset += rest + _high_product(more, span) < rest  # the carry
    return (first.astype(uint64) + where(span > 0, offset, number)).astype(first.dtype)
