"""Connected components, and the distance to the background."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.joining import stack
from nnops._api.operands import counting, mapped, primitive
from nnops._api.searching import where
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, bool_, float64, int32
from nnops._base.errors import named
from nnops._base.tensor import HostArray, is_placeholder
from nnops._core.regions.problem import components, nearest_zero
from nnops._interop.call import SameKind
from nnops._runtime.devices import default_dtype
from nnops.ndimage._arguments import ArgumentError, host_values, per_axis, require_real
from nnops.ndimage._call import ImageCall, Output, is_array
from nnops.ndimage._windows import as_contiguous, converted, filter_call


def as_mask(x: Array) -> Array:
    """Which elements aren't zero, as a contiguous array."""
    require_real(input=x.dtype)
    return as_contiguous(x if x.dtype == bool_ else mapped("not_equal", x, 0))


@named
def generate_binary_structure(rank: int, connectivity: int) -> HostArray:
    """The elements of a 3 x 3 x ... box that differ from its centre on at most `connectivity` axes, as a NumPy array.

    Examples
    --------
    >>> nn.ndimage.generate_binary_structure(2, 1).astype(int)
    array([[0, 1, 0],
           [1, 1, 1],
           [0, 1, 0]])
    """
    return np.asarray(np.abs(np.indices([3] * rank) - 1).sum(0) <= max(connectivity, 1))


@functools.cache
def usual_structure(rank: int) -> HostArray:
    return generate_binary_structure(rank, 1)


@named
def label(input: ArrayLike, structure: ArrayLike | None = None, output: Output = None) -> Any:
    """Number the connected components of the elements that aren't zero, from 1, in the order of their first elements.

    `structure` says which neighbours are connected: by default, those that share a side. It returns the labels and
    their number, or only the number if `output` is an array. It waits for the device.

    Examples
    --------
    >>> nn.ndimage.label(np.array([[1, 1, 0], [0, 0, 1]]))
    (array([[1, 1, 0],
           [0, 0, 2]], dtype=int32), 2)
    """
    call = filter_call(input, output=output)
    mask, dtype = as_mask(call.image), call.result_dtype(int32)
    links = usual_structure(mask.ndim) if structure is None else host_values(structure, bool)
    if links.shape != (3,) * mask.ndim:
        raise ArgumentError(
            f"structure must have shape {(3,) * mask.ndim}, three for each axis; got {links.shape}"
        )
    if (links != np.flip(links)).any():
        raise ArgumentError("structure must be symmetric about its centre")
    if mask.size and mask.ndim:
        flat = primitive(components, (links.tobytes(),), mask)
        labels, found = flat[:-1].reshape(mask.shape), flat[-1]
    else:
        labels, found = mask.astype(int32), mask.sum()
    count = found if is_placeholder(found._tensor) else int(found)
    if dtype != int32:
        if isinstance(count, int) and count > _most_labels(dtype):
            raise ArgumentError(
                f"insufficient bit-depth in requested output type: {dtype} can't hold {count} labels"
            )
        labels = converted(labels, dtype, call.target)
    result = call.deliver(labels)
    return count if is_array(output) else (result, count)


def _most_labels(dtype: DType) -> int:
    """Up to where a dtype holds every whole number."""
    if dtype.kind in "fc":
        return 2 << np.finfo(dtype).nmant
    return 1 if dtype == bool_ else int(np.iinfo(dtype).max)


def _transform(mask: Array, spacing: Sequence[float], gives_indices: bool) -> Array:
    """If there is no zero, SciPy takes one to lie just before the first element, on the first axis."""
    device, found = mask._device, primitive(nearest_zero, (tuple(spacing), gives_indices), mask)
    if gives_indices:
        coordinates = [found]
        for size in mask.shape[:0:-1]:
            outer = coordinates[0] // size
            coordinates[:1] = outer, coordinates[0] - outer * size
        found = stack(coordinates)
    is_full = mask.all()
    if not is_placeholder(is_full._tensor) and not is_full:
        return found
    corner = [-1, *[0] * (mask.ndim - 1)]
    if gives_indices:
        return where(is_full, np.array(corner, int32).reshape(-1, *[1] * mask.ndim), found)
    real, squares = default_dtype(device, float64), []
    for axis, (size, place, step) in enumerate(zip(mask.shape, corner, spacing, strict=True)):
        squares.append(
            ((counting(size, device, real) - place) * step).reshape(-1, *[1] * (mask.ndim - 1 - axis)) ** 2
        )
    return where(is_full, mapped("sqrt", sum(squares)), found)


@named
def distance_transform_edt(
    input: ArrayLike,
    sampling: float | Sequence[float] | None = None,
    return_distances: bool = True,
    return_indices: bool = False,
    distances: ArrayLike | None = None,
    indices: ArrayLike | None = None,
) -> SameKind:
    """The exact Euclidean distance from each element to the nearest zero, in float64.

    `sampling` is the spacing of the elements along each axis. With `return_indices` it also gives that zero's
    coordinates, along a new first axis. A result that is written to `distances` or `indices` isn't returned.

    Examples
    --------
    >>> nn.ndimage.distance_transform_edt(np.array([0, 1, 1, 1, 0, 1]))
    array([0., 1., 2., 1., 0., 1.])
    """
    if not (return_distances or return_indices):
        raise ArgumentError("at least one of return_distances/return_indices must be True")
    calls = {}
    for name, is_wanted, output in (
        ("distances", return_distances, distances),
        ("indices", return_indices, indices),
    ):
        if output is not None and not (is_wanted and is_array(output)):
            raise ArgumentError(
                f"return_{name} must be True if {name} is supplied, and {name} must be an array"
            )
        if is_wanted:
            calls[name] = ImageCall(input, output=output)
    x = next(iter(calls.values())).image
    mask = as_mask(x.reshape(x.shape or (1,)))
    spacing = [
        abs(float(step)) for step in per_axis("sampling", 1 if sampling is None else sampling, mask.ndim)
    ]
    if not all(0 < step * step < math.inf for step in spacing):
        raise ArgumentError(f"sampling must be finite and not zero, got {sampling!r}")
    for name, call in calls.items():
        dtype = int32 if name == "indices" else default_dtype(x._device, float64)
        call.expect_shape((mask.ndim, *mask.shape) if name == "indices" else mask.shape)
        if call.result_dtype(dtype) != dtype:
            raise ArgumentError(f"{name} array must be {dtype}, got {call.result_dtype()}")
    results = [call.deliver(_transform(mask, spacing, name == "indices")) for name, call in calls.items()]
    returned = [result for result, call in zip(results, calls.values(), strict=True) if call.out is None]
    return tuple(returned) if len(returned) == 2 else returned[0] if returned else None
