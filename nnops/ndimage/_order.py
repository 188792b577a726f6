"""The filters that choose an element of each window: the least, the greatest, or the one of some rank."""

from __future__ import annotations

import math
import warnings
from operator import index
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.operands import mapped
from nnops._base.arguments import Ints, axis_index
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float64
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray
from nnops._core.filtering.problem import c_cast, rank_filtering
from nnops._core.filtering.window import Window
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._ops.staging import dense
from nnops._runtime.devices import default_dtype
from nnops._runtime.dispatch import run
from nnops.ndimage._arguments import (
    ArgumentError,
    Modes,
    chosen_axes,
    fill_value,
    host_values,
    per_axis,
    require_real,
)
from nnops.ndimage._call import ImageCall, Output
from nnops.ndimage._windows import (
    ascending,
    box,
    box_around,
    converted,
    filter_call,
    filtered,
    lines,
    with_taps,
)

Extreme: TypeAlias = Literal["minimum", "maximum"]


class Neighbourhood(NamedTuple):
    """A box of some `size`, or else a footprint, whose elements may have `heights`."""

    size: Any
    footprint: HostArray | None
    heights: HostArray | None
    axes: Shape
    origin: Any
    mode: Any
    cval: float

    @property
    def is_box(self) -> bool:
        footprint = self.footprint
        return footprint is None or (self.heights is None and footprint.size > 0 and bool(footprint.all()))

    def placed_as_footprint(self, ndim: int) -> Neighbourhood:
        """A box's sides follow `axes` in their given order, but not in a rank filter or in binary morphology."""
        axes, origins = ascending(ndim, self.axes, self.origin)
        return self._replace(axes=axes, origin=origins)

    def windows(self, ndim: int, mirrored: bool) -> list[Window]:
        """For an extreme, which takes a box one axis at a time."""
        if not self.is_box:
            return [self.window(ndim, mirrored)]
        size = self.size if self.footprint is None else self.footprint.shape
        return lines(ndim, self.axes, size, self.origin, self.mode, mirrored)

    def window(self, ndim: int, mirrored: bool = False) -> Window:
        if self.footprint is None:
            sizes = tuple(map(index, per_axis("size", self.size, len(self.axes))))
            return box_around("size", sizes, ndim, self.axes, self.origin, self.mode, mirrored)
        window = box_around(
            "footprint", self.footprint.shape, ndim, self.axes, self.origin, self.mode, mirrored
        )
        if mirrored:
            return with_taps(
                window, np.flip(self.footprint), None if self.heights is None else np.flip(self.heights)
            )
        return with_taps(window, self.footprint, None if self.heights is None else -self.heights)


def neighbourhood(
    x: Array, size: Any, footprint: Any, structure: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Neighbourhood:
    require_real(input=x.dtype)
    if size is None and footprint is None and structure is None:
        raise ArgumentError("no footprint or filter size provided")
    if size is not None and footprint is not None:
        warnings.warn("ignoring size because footprint is set", UserWarning, stacklevel=4)
    heights = None if structure is None else host_values(structure, float64)
    if footprint is not None:
        footprint = host_values(footprint, bool)
        if footprint.size and not footprint.any():
            raise ArgumentError("All-zero footprint is not supported")
        if heights is not None and heights.shape != footprint.shape:
            raise ArgumentError(
                f"structure has shape {heights.shape}, but footprint has shape {footprint.shape}"
            )
    elif heights is not None:
        footprint = np.ones(heights.shape, bool)
    return Neighbourhood(
        size, footprint, heights, chosen_axes(axes, x.ndim), origin, mode, fill_value(cval).real
    )


def _stored(cval: float, x: Array) -> float:
    """With a footprint, SciPy first casts the constant to the input's dtype."""
    return float(c_cast(cval, x.dtype))


def _with_heights(x: Array, op: Extreme, window: Window, cval: float) -> Array:
    """For integers. SciPy adds the first tap's height in float64, and the others' in the input's dtype, which wraps."""
    first, others = (
        window._replace(taps=window.taps[part], weights=window.weights[part])
        for part in (slice(8), slice(8, None))
    )
    result = filtered(x, op, [first], default_dtype(x.device, float64), cval)
    return mapped(op, result, filtered(x, op, [others], x.dtype, cval)) if others.taps else result


def extreme(
    x: Array,
    op: Extreme,
    around: Neighbourhood,
    dtype: DType,
    into: Array | None = None,
    mirrored: bool = False,
) -> Array:
    windows = around.windows(x.ndim, mirrored)
    if around.is_box:
        return filtered(x, op, windows, dtype, around.cval, into)
    if around.heights is not None and x.dtype.kind != "f":
        return converted(_with_heights(x, op, windows[0], _stored(around.cval, x)), dtype, into)
    return filtered(x, op, windows, dtype, _stored(around.cval, x), into)


def _extreme_filter(op: Extreme, call: ImageCall, around: Neighbourhood) -> SameKind:
    require_real(output=call.result_dtype())
    return call.deliver(extreme(call.image, op, around, call.result_dtype(), call.target))


@operator
def minimum_filter(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The least element of a box of some `size`, or of a `footprint`, around each element. Any NaN gives NaN.

    Examples
    --------
    >>> nn.ndimage.minimum_filter(np.array([4, 2, 5, 7, 6]), 3)
    array([2, 2, 2, 5, 6])
    """
    call = filter_call(input, output=output)
    return _extreme_filter(
        "minimum", call, neighbourhood(call.image, size, footprint, None, mode, cval, origin, axes)
    )


@operator
def maximum_filter(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Like `minimum_filter`, for the greatest element."""
    call = filter_call(input, output=output)
    return _extreme_filter(
        "maximum", call, neighbourhood(call.image, size, footprint, None, mode, cval, origin, axes)
    )


def _extreme_filter1d(
    op: Extreme, call: ImageCall, size: Any, axis: Any, mode: Any, cval: Any, origin: Any
) -> SameKind:
    x, dtype = call.image, call.result_dtype()
    require_real(input=x.dtype, output=dtype)
    window = box(x.ndim, (axis_index(axis, x.ndim),), (index(size),), origin, mode)
    return call.deliver(filtered(x, op, [window], dtype, fill_value(cval).real, call.target))


@operator
def minimum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> SameKind:
    """`minimum_filter` along one axis."""
    return _extreme_filter1d("minimum", filter_call(input, output=output), size, axis, mode, cval, origin)


@operator
def maximum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> SameKind:
    """`maximum_filter` along one axis."""
    return _extreme_filter1d("maximum", filter_call(input, output=output), size, axis, mode, cval, origin)


def _count(around: Neighbourhood) -> int:
    if around.footprint is None:
        return math.prod(map(index, per_axis("size", around.size, len(around.axes))))
    return int(np.count_nonzero(around.footprint))


def _ranked(call: ImageCall, around: Neighbourhood, rank: int) -> SameKind:
    x, dtype, count = call.image, call.result_dtype(), _count(around)
    require_real(output=dtype)
    if count > 0 and not -count <= rank < count:
        raise ArgumentError(f"rank not within filter footprint size: it is {rank}, for {count} elements")
    if count > 0 and (rank := rank % count) in (0, count - 1):
        return _extreme_filter("maximum" if rank else "minimum", call, around.placed_as_footprint(x.ndim))
    options = around.window(x.ndim), rank, _stored(around.cval, x)
    tensors = (dense(x._device, x._tensor),)
    if dtype == x.dtype:
        return call.finish(rank_filtering, options, tensors)
    return call.deliver(
        converted(wrap(x._device, run(x._device, rank_filtering, options, tensors)), dtype, call.target)
    )


@operator
def rank_filter(
    input: ArrayLike,
    rank: int,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The element at the place `rank` when those of each window are sorted. A negative one counts from the end."""
    call = filter_call(input, output=output)
    return _ranked(
        call, neighbourhood(call.image, size, footprint, None, mode, cval, origin, axes), index(rank)
    )


@operator
def median_filter(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The middle element of each window, or the greater of the middle two. NaN sorts after every number.

    Examples
    --------
    >>> nn.ndimage.median_filter(np.array([1, 2, 99, 4, 5]), 3)
    array([1, 2, 4, 5, 5])
    """
    call = filter_call(input, output=output)
    around = neighbourhood(call.image, size, footprint, None, mode, cval, origin, axes)
    return _ranked(call, around, _count(around) // 2)


@operator
def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: BoundaryMode = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """`rank_filter`, with the rank as a percentage of the window. A negative one counts from 100."""
    call = filter_call(input, output=output)
    around = neighbourhood(call.image, size, footprint, None, mode, cval, origin, axes)
    if not -100 <= percentile <= 100:
        raise ArgumentError(f"invalid percentile: it goes from -100 to 100, got {percentile!r}")
    count, share = _count(around), float(percentile + 100.0 * (percentile < 0))
    return _ranked(call, around, min(int(count * share / 100), count - 1))
