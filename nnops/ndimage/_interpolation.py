"""Geometric transforms, by spline interpolation."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.parts import by_parts
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float64
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._runtime.devices import default_dtype
from nnops.ndimage._arguments import (
    ArgumentError,
    boundary_mode,
    fill_value,
    host_values,
    per_axis,
    require_real,
)
from nnops.ndimage._call import ImageCall, Output
from nnops.ndimage._splines import Spline, coefficients, spline_order


class _Transform(ImageCall):
    """A call with the keywords that all the transforms share."""

    def __init__(
        self,
        arrays: Sequence[ArrayLike],
        output: Output,
        order: int,
        mode: str,
        cval: complex,
        prefilter: bool,
    ) -> None:
        super().__init__(*arrays, output=output)
        is_complex = self.image.dtype.kind == "c"
        self._options, self._needs_filter = (spline_order(order), boundary_mode(mode)), bool(prefilter)
        self._fill, self._dtype = fill_value(cval, is_complex), self.result_dtype(is_complex=is_complex)
        if not self.image.ndim:
            raise ArgumentError("the input must have at least one axis")

    def output_shape(self, given: Ints | None) -> Shape:
        return (
            (self.target if self.target is not None else self.image).shape
            if given is None
            else arguments.as_shape(given)
        )

    def read(self, shape: Shape, how: Callable[[Spline], Array]) -> SameKind:
        if not shape:
            raise ArgumentError("the result must have at least one axis")
        self.expect_shape(shape)

        def compute(part: Array, dtype: DType, fill: float) -> Array:
            return how(Spline(part, *self._options, fill, self._needs_filter, dtype))

        return self.deliver(by_parts(self.image, self._dtype, self._fill, compute))


def _numbers(name: str, value: Any, count: int) -> HostArray:
    return host_values([float(number) for number in per_axis(name, value, count)], float64)


def _filter(input: ArrayLike, order: int, axis: int | None, output: Output, mode: str) -> SameKind:
    call, edges = ImageCall(input, output=None if output is np.float64 else output), boundary_mode(mode)
    is_complex = call.image.dtype.kind == "c"
    axes = range(call.image.ndim) if axis is None else [arguments.axis_index(axis, call.image.ndim)]

    def compute(x: Array, dtype: DType, fill: float) -> Array:
        if order < 2 or not axes:
            return x.astype(dtype)
        for along in axes:
            x = coefficients(x, order, along, edges, dtype)
        return x

    dtype = call.result_dtype(default_dtype(call.device, float64), is_complex)
    return call.deliver(by_parts(call.image, dtype, 0, compute))


@operator
def spline_filter1d(
    input: ArrayLike,
    order: int = 3,
    axis: int = -1,
    output: Output = np.float64,
    mode: BoundaryMode = "mirror",
) -> SameKind:
    """Return the coefficients of the spline through the elements along an axis."""
    return _filter(input, spline_order(order), arguments.integer("axis", axis), output, mode)


@operator
def spline_filter(
    input: ArrayLike, order: int = 3, output: Output = np.float64, mode: BoundaryMode = "mirror"
) -> SameKind:
    """Return the coefficients of the spline through the elements, for transforms with ``prefilter=False``."""
    return _filter(input, spline_order(order, minimum=2), None, output, mode)


@operator
def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: BoundaryMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> SameKind:
    """Interpolate at any points.

    Parameters
    ----------
    coordinates : array_like
        ``coordinates[k]`` holds each point's position along axis ``k``, and has the result's shape.
    order : int
        Of the spline, from 0 to 5: 0 takes the nearest element, and 1 is linear.
    prefilter : bool
        False if the input already holds the coefficients from `spline_filter`. Other images are then blurred.

    Examples
    --------
    >>> nn.ndimage.map_coordinates(np.array([[0.0, 1.0], [2.0, 3.0]]), [[0.5, 1], [0.5, 0.25]], order=1)
    array([1.5 , 2.25])
    """
    call = _Transform((input, coordinates), output, order, mode, cval, prefilter)
    points = call.arrays[1]
    require_real(coordinates=points.dtype)
    if points.shape[:1] != (call.image.ndim,):
        raise ArgumentError(
            f"coordinates must start with an axis of {call.image.ndim}, got shape {points.shape}"
        )
    return call.read(points.shape[1:], lambda spline: spline.at_points(points))


@operator
def geometric_transform(
    input: ArrayLike,
    mapping: Callable[..., Sequence[float]],
    output_shape: Ints | None = None,
    output: Output = None,
    order: int = 3,
    mode: BoundaryMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    extra_arguments: Sequence[Any] = (),
    extra_keywords: Mapping[str, Any] | None = None,
) -> SameKind:
    """Read each output at the position that a Python function gives for its index. `map_coordinates` is far faster."""
    call = _Transform((input,), output, order, mode, cval, prefilter)
    shape, rank = call.output_shape(output_shape), call.image.ndim
    found = [mapping(index, *extra_arguments, **extra_keywords or {})[:rank] for index in np.ndindex(shape)]
    points = asarray(
        np.array(found, float64).T.reshape(rank, *shape),
        default_dtype(call.device, float64),
        device=call.device,
    )
    return call.read(shape, lambda spline: spline.at_points(points))


@operator
def affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: ArrayLike = 0.0,
    output_shape: Ints | None = None,
    output: Output = None,
    order: int = 3,
    mode: BoundaryMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> SameKind:
    """Read output ``i`` at ``matrix @ i + offset``. The other keywords are those of `map_coordinates`.

    A vector stands for a diagonal matrix. A matrix with one more column than the input has axes holds the offset
    there, and may end in the row ``[0, ..., 0, 1]``.
    """
    call = _Transform((input,), output, order, mode, cval, prefilter)
    shape, rank, linear = call.output_shape(output_shape), call.image.ndim, host_values(matrix, float64)
    if linear.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        if np.any(linear[rank:] != [*[0] * rank, 1]):
            raise ValueError(
                f"a homogeneous matrix must end in the row [0, ..., 0, 1], got {linear[rank].tolist()}"
            )
        linear, offset = linear[:rank, :rank], linear[:rank, rank]
    linear, start = np.diag(linear) if linear.ndim == 1 else linear, _numbers("offset", offset, rank)
    if linear.shape != (rank, len(shape)):
        raise ArgumentError(
            f"a matrix of shape {linear.shape} doesn't take {len(shape)} output axes to {rank}"
        )
    if rank == len(shape) and np.array_equal(linear, np.diag(steps := np.diag(linear))):
        positions = [first + step * np.arange(n) for first, step, n in zip(start, steps, shape, strict=True)]
        return call.read(shape, lambda spline: spline.at_positions(positions))
    return call.read(shape, lambda spline: spline.on_affine_grid(linear, start, tuple(range(rank)), shape))


@operator
def shift(
    input: ArrayLike,
    shift: ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: BoundaryMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> SameKind:
    """Move the contents by a distance along each axis. The other keywords are those of `map_coordinates`.

    Examples
    --------
    >>> nn.ndimage.shift(np.array([2.0, 4.0, 8.0]), 0.5, order=1, mode="nearest")
    array([2., 3., 6.])
    """
    call = _Transform((input,), output, order, mode, cval, prefilter)
    shape = call.image.shape
    positions = [np.arange(n) - by for n, by in zip(shape, _numbers("shift", shift, len(shape)), strict=True)]
    return call.read(shape, lambda spline: spline.at_positions(positions))


@operator
def zoom(
    input: ArrayLike,
    zoom: ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: BoundaryMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> SameKind:
    """Resize each axis by a factor, without antialiasing. The other keywords are those of `map_coordinates`.

    The centres of the first and last elements stay where they are or, with `grid_mode`, their outer edges.
    """
    call = _Transform((input,), output, order, mode, cval, prefilter)
    sizes, factors = call.image.shape, _numbers("zoom", zoom, call.image.ndim)
    if not all(0 <= factor < math.inf for factor in factors.tolist()):
        raise ValueError(f"zoom must be finite and not negative, got {zoom!r}")
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(
            f"It is recommended to use mode = grid-{mode} instead of {mode} with grid_mode", stacklevel=3
        )

    def spaced(size: int, count: int) -> HostArray:
        if grid_mode:
            return (np.arange(count) + 0.5) * (size / max(count, 1)) - 0.5
        return np.linspace(0, size - 1, count)

    shape = tuple(round(n * factor) for n, factor in zip(sizes, factors.tolist(), strict=True))
    return call.read(shape, lambda spline: spline.at_positions(list(map(spaced, sizes, shape))))


def _rotation(degrees: float) -> HostArray:
    """Whole quarter turns are taken out first, so that they are exact."""
    quarters = math.floor(abs(degrees) / 90 + 0.5)
    rest = math.radians(abs(degrees) - 90 * quarters)
    cos, sin = math.cos(rest), math.sin(rest)
    for _ in range(quarters % 4):
        cos, sin = -sin, cos
    sin = -sin if degrees < 0 else sin
    return np.array([[cos, sin], [-sin, cos]])


@operator
def rotate(
    input: ArrayLike,
    angle: float,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Output = None,
    order: int = 3,
    mode: BoundaryMode = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> SameKind:
    """Turn the plane of two axes about its centre, by an angle in degrees.

    With `reshape`, the result grows to hold all of the input. The other keywords are those of `map_coordinates`.

    Examples
    --------
    >>> nn.ndimage.rotate(np.array([[1, 2, 3]]), 90).tolist()
    [[3], [2], [1]]
    """
    call = _Transform((input,), output, order, mode, cval, prefilter)
    sizes = call.image.shape
    plane = tuple(
        sorted(arguments.axis_indices([int(a) if float(a).is_integer() else a for a in axes], len(sizes)))
    )
    if len(plane) != 2 or not math.isfinite(angle):
        raise ValueError(f"a rotation needs two axes and a finite angle, got {axes!r} and {angle!r}")
    turn, before = _rotation(float(angle)), np.take(sizes, plane)
    after = (np.abs(turn) @ before + 0.5).astype(int) if reshape else before
    offset = (before - 1) / 2 - turn @ ((after - 1) / 2)
    shape = tuple(int(after[plane.index(axis)]) if axis in plane else n for axis, n in enumerate(sizes))
    return call.read(shape, lambda spline: spline.on_affine_grid(turn, offset, plane, shape))
