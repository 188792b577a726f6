"""From a coordinate to its taps and their weights, as expressions that both backends compile.

A boundary mode is data, in `Edges`, so that one kernel serves them all.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nnops._base.dtypes import DType, bool_, extremes, int32
from nnops._core.expression import Expr, apply, constant, placeholder, where

# The order of a B-spline, or one of PyTorch's two other methods: rounding to even, and Keys' cubic.
Method: TypeAlias = int | Literal["nearest", "bicubic"]

_KEYS = -0.75
_KEYS_CUBIC = (
    (0, _KEYS, -2 * _KEYS, _KEYS),
    (1, 0, -_KEYS - 3, _KEYS + 2),
    (0, -_KEYS, 2 * _KEYS + 3, -_KEYS - 2),
)
_FAR = 4  # so far beyond an end, no tap is inside


class Edges(NamedTuple):
    """What lies beyond the ends of one axis, for a coordinate and then for each of its taps.

    A place is first taken modulo a `period`, if there is one. Then ``mirror - place`` replaces it, if that is less.
    One that is still more than `reach` outside gives the fill value.
    """

    origin: Any  # is added to each coordinate
    last: Any
    period: Any
    mirror: Any
    unmirrored: Any  # SciPy leaves a positive place below this to its taps, which rounds a tie the other way
    reach: Any
    tap_period: Any
    tap_frequency: Any
    tap_mirror: Any
    tap_reach: Any


def edges(size: int, mode: str, method: Method, origin: int) -> Edges:
    mirrored, reflected = (2 * size - 2, 2 * size - 2), (2 * size, 2 * size - 1)
    repeated, unfolded = (size, math.inf), (0, math.inf)
    for_places, (period, mirror) = {
        "constant": (unfolded, mirrored),
        "grid-constant": (unfolded, unfolded),
        "nearest": (unfolded, unfolded),
        "mirror": (mirrored, mirrored),
        "reflect": (reflected, reflected),
        "grid-mirror": (reflected, reflected),
        "wrap": ((size - 1, math.inf), mirrored),
        "grid-wrap": (repeated, repeated),
    }[mode]
    reach, tap_reach = (0 if mode == name else math.inf for name in ("constant", "grid-constant"))
    unmirrored = size if method == 0 else 0
    return Edges(
        origin, size - 1, *for_places, unmirrored, reach, period, period and 1 / period, mirror, tap_reach
    )


def _is_within(place: Expr, last: Expr, reach: Expr) -> Expr:
    return apply("greater_equal", place, -reach) & apply("less_equal", place, last + reach)


def _placed(given: Expr, axis: Edges) -> Expr:
    """A coordinate that may be outside, moved to an equivalent one near the axis. NaN stands for the fill value."""
    turns = apply("floor", abs(given) / axis.period)
    wrapped = given - where(given < 0, -1 - turns, turns) * axis.period
    mirrored = apply("minimum", wrapped, axis.mirror - wrapped)
    folded = where((given > 0) & (wrapped < axis.unmirrored), wrapped, mirrored)
    place = where(((given < 0) | (given > axis.last)) & (axis.period > 0), folded, given)
    return where(
        _is_within(place, axis.last, axis.reach), apply("clip", place, -_FAR, axis.last + _FAR), math.nan
    )


def _source(tap: Expr, axis: Edges) -> Expr:
    """The element that a tap reads, or -1 for the fill value."""
    place = tap.astype(axis.last.dtype)
    wrapped = place - apply("floor", (place + 0.5) * axis.tap_frequency) * axis.tap_period
    index = apply("clip", apply("minimum", wrapped, axis.tap_mirror - wrapped), 0, axis.last).astype(int32)
    return where(_is_within(place, axis.last, axis.tap_reach), index, -1)


def _spline_pieces(order: int) -> list[list[float]]:
    """For each tap but the last, the coefficients of its weight as a polynomial in the fraction."""

    def coefficient(knots: int, power: int) -> float:
        terms = (
            (-1) ** i * math.comb(order + 1, i) * (knots - i) ** (order - power) for i in range(knots + 1)
        )
        return float(sum(terms) * math.comb(order, power) / math.factorial(order))

    return [[coefficient(order - tap, power) for power in range(order + 1)] for tap in range(order)]


def spline_at_knots(order: int) -> list[float]:
    """A B-spline's values at whole distances from its centre."""
    fraction = 0 if order % 2 else 0.5
    values = [
        sum(term * fraction**power for power, term in enumerate(piece)) for piece in _spline_pieces(order)
    ]
    return [*values, 1 - sum(values)]


def _weights(fraction: Expr, pieces: Sequence[Sequence[float]]) -> list[Expr]:
    weights, rest = [], constant(1, fraction.dtype)
    for piece in pieces:
        weight = constant(piece[-1], fraction.dtype)
        for coefficient in piece[-2::-1]:
            weight = weight * fraction + coefficient
        weights.append(weight)
        rest -= weight
    return [*weights, rest]


def rounded(total: Expr, dtype: DType) -> Expr:
    """As SciPy stores it: an integer is rounded half away from zero and clamped, and a boolean is truncated."""
    if dtype.kind == "f" or total.dtype == dtype:
        return total.astype(dtype)
    if dtype == bool_:
        return apply("greater_equal", abs(total), 1)
    low, high = extremes(dtype)
    below_overflow = np.nextafter(total.dtype.type(high + 1), 0).item()
    return apply("clip", total + apply("copysign", 0.5, total), low, below_overflow).astype(dtype)


class Formulas(NamedTuple):
    placed: Expr  # of a coordinate and its axis's `Edges`
    first_tap: Expr  # of a placed coordinate
    weights: tuple[Expr, ...]  # the same
    source: Expr  # of a tap and its axis's `Edges`
    stored: Expr  # of the weighted sum


@functools.cache
def formulas(method: Method, real: DType, working: DType, dtype: DType) -> Formulas:
    """Coordinates are `real`, sums are `working`, and the result has the `dtype`."""
    place, axis = placeholder(0, real), Edges(*(placeholder(1 + i, real) for i in range(len(Edges._fields))))
    pieces = _spline_pieces(method) if isinstance(method, int) else _KEYS_CUBIC if method == "bicubic" else ()
    centered = place if len(pieces) % 2 or method == "nearest" else place + 0.5
    knot = apply("rint" if method == "nearest" else "floor", centered)
    return Formulas(
        _placed(place, axis),
        knot.astype(int32) - len(pieces) // 2,
        tuple(_weights((centered - knot).astype(working), pieces)),
        _source(placeholder(0, int32), axis),
        rounded(placeholder(0, working), dtype),
    )
