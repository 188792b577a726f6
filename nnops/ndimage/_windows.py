"""From SciPy's sizes, footprints and origins to `Window`s, and the call that runs them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray
from nnops._core.filtering.problem import Combination, filtering
from nnops._core.filtering.window import Window
from nnops._core.map.problem import elementwise, identity
from nnops._ops.staging import dense
from nnops._runtime.dispatch import run
from nnops.ndimage._arguments import ArgumentError, boundary_mode, per_axis
from nnops.ndimage._call import ImageCall

_FILTER_MODES: dict[str, BoundaryMode] = {
    "grid-mirror": "reflect",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


def filter_call(input: ArrayLike, *others: ArrayLike | None, output: Any) -> ImageCall:
    """A call whose result has the input's shape."""
    call = ImageCall(input, *others, output=output)
    call.expect_shape(call.image.shape)
    return call


def box(
    ndim: int, axes: Shape, sizes: Sequence[int], origin: Any, mode: Any, mirrored: bool = False
) -> Window:
    """A window with these sides along `axes`. A `mirrored` one is placed as convolutions and dilations have it."""
    shape, before = [1] * ndim, [0] * ndim
    for axis, size, shift in zip(axes, sizes, per_axis("origin", origin, len(axes)), strict=True):
        if size < 1:
            raise ArgumentError(
                f"incorrect filter size: a window can't have {size} elements along axis {axis}"
            )
        centre = size // 2 + operator.index(shift)
        if not 0 <= centre < size:
            limits = f"from {-(size // 2)} to {(size - 1) // 2}"
            raise ValueError(f"invalid origin {shift}: for a window of {size} elements it goes {limits}")
        shape[axis], before[axis] = size, size - 1 - centre if mirrored else centre
    name = boundary_mode(mode)
    return Window(tuple(shape), tuple(before), _FILTER_MODES.get(name, name))


def lines(ndim: int, axes: Shape, size: Any, origin: Any, mode: Any, mirrored: bool = False) -> list[Window]:
    """A box as one window for each of the axes along which it has more than one element."""
    options = [per_axis(*pair, len(axes)) for pair in (("size", size), ("origin", origin), ("mode", mode))]
    return [
        box(ndim, (axis,), (int(side),), shift, name, mirrored)
        for axis, side, shift, name in zip(axes, *options, strict=True)
        if side > 1
    ]


def ascending(ndim: int, axes: Shape, origin: Any) -> tuple[Shape, list[Any]]:
    """SciPy lays a footprint along its axes in ascending order. The origins follow theirs only if some are left out."""
    origins = per_axis("origin", origin, len(axes))
    if len(axes) < ndim:
        origins = [shift for _, shift in sorted(zip(axes, origins, strict=True))]
    return tuple(sorted(axes)), origins


def box_around(
    name: str, shape: Shape, ndim: int, axes: Shape, origin: Any, mode: Any, mirrored: bool = False
) -> Window:
    """The box of an array of weights or a footprint."""
    if len(shape) != len(axes):
        raise ArgumentError(f"{name}.ndim ({len(shape)}) must match len(axes) ({len(axes)})")
    axes, origins = ascending(ndim, axes, origin)
    return box(ndim, axes, shape, origins, mode, mirrored)


def with_taps(window: Window, footprint: HostArray, weights: HostArray | None = None) -> Window:
    """Only the true elements of the footprint, which must have some."""
    taps = np.flatnonzero(footprint).astype(np.int64, copy=False)
    factors = b"" if weights is None else weights.ravel()[taps].astype(np.float64, copy=False).tobytes()
    return window._replace(taps=taps.tobytes(), weights=factors)


def as_contiguous(x: Array) -> Array:
    return wrap(x._device, dense(x._device, x._tensor))


def converted(x: Array, dtype: DType, into: Array | None = None) -> Array:
    """A new array, unless it goes `into` one."""
    target = None if into is None else into._tensor
    return wrap(x._device, run(x._device, elementwise, (identity, dtype), (x._tensor,), target))


def filtered(
    x: Array, op: Combination, windows: Sequence[Window], dtype: DType, cval: float, into: Array | None = None
) -> Array:
    if not windows:
        return converted(x, dtype, into)
    device, options = x._device, (op, tuple(windows), dtype, cval)
    target = None if into is None else into._tensor
    return wrap(device, run(device, filtering, options, (dense(device, x._tensor),), target))
