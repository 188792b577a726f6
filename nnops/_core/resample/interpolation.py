"""Resizing: where each output lies among the inputs, and how much each input near it weighs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from nnops._base import arguments
from nnops._base.dtypes import DType, require_real
from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import MAX_ELEMENTS, Operand
from nnops._base.options import Coordinates, ResizeMethod, Rounding
from nnops._base.tensor import HostArray
from nnops._core.resample.picking import Choices, Pick, pick
from nnops._core.resample.pooling import first_spatial_axis
from nnops._core.resample.problem import RANK, Formula, Resample, Rescaling, Span, Taps, resample, summing

ROUNDINGS: dict[str, Callable[[HostArray], Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "half_up": lambda at: np.floor(at + 0.5),
    "half_down": lambda at: np.ceil(at - 0.5),
}
_USUAL_ROUNDING: dict[Coordinates, Rounding] = {
    "half_pixel": "half_up",
    "align_corners": "half_up",
    "asymmetric": "floor",
}


class ResizeOptions(NamedTuple):
    """The options of a call, as the user gave them."""

    size: Any
    scale: Any
    method: Any
    coordinates: Any
    rounding: Any
    cubic_a: Any
    layout: Any


def _positions(size: int, out: int, scale: float | None, coordinates: str) -> HostArray:
    """Dividing once, at the end, keeps whole and half positions exact."""
    index = np.arange(out, dtype=np.float64)
    if coordinates == "align_corners":
        return index * (size - 1) / max(out - 1, 1)
    inputs, outputs = (size, out) if scale is None else (1, scale)
    return (index * inputs + (inputs - outputs) / 2 * (coordinates == "half_pixel")) / outputs


def keys_cubic(d: Any, a: float) -> Any:
    """The weight of an input at a distance of up to 2."""
    return np.where(d < 1, (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2)


@frozen
class Nearest(Choices):
    scale: float | None
    coordinates: str
    rounding: str

    def table(self) -> HostArray:
        at = _positions(self.size, self.out, self.scale, self.coordinates)
        return np.asarray(ROUNDINGS[self.rounding](at).clip(0, self.size - 1), np.int64)


@frozen
class Interpolated(Span):
    """Linear, or by Keys' cubic with the parameter `cubic_a`. Beyond its ends the input repeats them."""

    scale: float | None
    coordinates: str
    cubic_a: float | None

    @property
    def longest(self) -> int:
        return 2 if self.cubic_a is None else 4

    def taps(self) -> Taps:
        at, a = _positions(self.size, self.out, self.scale, self.coordinates), self.cubic_a
        sources = np.floor(at) + np.arange(self.longest)[:, None] - (self.longest // 2 - 1)
        d = abs(sources - at)
        weights = 1 - d if a is None else keys_cubic(d, a)
        # An output that lies on an input reads no other, so that a neighbour's infinity can't make it NaN.
        sources = np.where(at % 1 == 0, at, sources).clip(0, self.size - 1).astype(np.int64)
        merged = np.zeros_like(weights)
        np.add.at(merged, (sources - sources[0], np.arange(self.out)), weights)
        return Taps(sources[0], sources[-1] - sources[0] + 1, np.ones(self.out), merged)


def resized_axes(x: Operand, options: ResizeOptions) -> tuple[int, list[tuple[int, int, float | None]]]:
    """The first resized axis, and each one's size, new size and scale."""
    if (options.size is None) == (options.scale is None):
        raise ValueError("exactly one of size and scale must be given")
    name, given = ("size", options.size) if options.scale is None else ("scale", options.scale)
    values = tuple(given) if arguments.is_sequence(given) else (given, given)
    if not 1 <= len(values) <= RANK:
        raise ValueError(f"{name} takes 1 to {RANK} numbers, got {len(values)}: {values}")
    first = first_spatial_axis(x, len(values), options.layout)
    axes: list[tuple[int, int, float | None]] = []
    for axis, value in enumerate(values, first):
        size, scale = x.shape[axis], None if name == "size" else arguments.real(name, value)
        if size == 0:
            raise ShapeError(f"axis {axis} of x is empty (shape {x.shape}), so it can't be resized")
        if scale is not None and not 1 <= size * scale <= MAX_ELEMENTS:
            raise ShapeError(f"scale {scale} takes the {size} of axis {axis} outside 1 to 2**31 - 1")
        out = arguments.integer(name, value, 1) if scale is None else math.floor(size * scale)
        axes.append((size, out, scale))
    return first, axes


def _weighted(x_dtype: DType, target: DType | Rescaling, rank: int, is_cubic: bool) -> Formula:
    if not isinstance(target, Rescaling):
        return summing(x_dtype, target, 1)._replace(weight_sum=1)
    # Integer weights make the sums exact. They have few bits, so that sums fit in int32; that costs under one step.
    weight_sum = 2 ** (11 if x_dtype.itemsize == 1 else min(20, 42 // rank))
    whole = weight_sum**rank
    formula = summing(x_dtype, target._replace(step=target.step * whole), whole * 4**is_cubic)
    return formula._replace(weight_sum=weight_sum)


def resizing(
    operands: Sequence[Operand], target: DType | Rescaling, options: ResizeOptions
) -> Pick | Resample:
    """`target` is that of an interpolated result."""
    (x,) = operands
    method = arguments.choice("method", options.method, get_args(ResizeMethod))
    coordinates = arguments.choice("coordinates", options.coordinates, _USUAL_ROUNDING)
    rounding = _USUAL_ROUNDING[coordinates] if options.rounding is None else options.rounding
    rounding = arguments.choice("rounding", rounding, ROUNDINGS)
    cubic_a = arguments.real("cubic_a", options.cubic_a)
    if not -1 <= cubic_a <= 0:
        raise ValueError(f"cubic_a must be from -1 to 0, got {cubic_a}")
    first, axes = resized_axes(x, options)
    if method == "nearest":
        return pick(x, first, [Nearest(n, out, 0, 0, scale, coordinates, rounding) for n, out, scale in axes])
    require_real(x=x.dtype)
    spans = [Interpolated(*axis, coordinates, cubic_a if method == "bicubic" else None) for axis in axes]
    return resample(x, first, spans, _weighted(x.dtype, target, len(spans), method == "bicubic"))
