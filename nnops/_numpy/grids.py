"""Arrays that are written with square brackets, such as ``mgrid[:3, :4]``, and other grids of indices."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._api.joining import concat, stack
from nnops._api.manipulation import moveaxis
from nnops._api.operands import arrays_in, as_arrays, device_of
from nnops._api.ranges import arange, linspace, meshgrid
from nnops._api.searching import nonzero
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._numpy.common import as_indices, promoted, require_vectors
from nnops._numpy.shapes import with_leading_axes
from nnops._runtime.devices import DeviceLike

__all__ = ["c_", "indices", "ix_", "mgrid", "ogrid", "r_"]


def _spanned(part: slice, device: DeviceLike | None = None) -> Array:
    """The values of a slice. An imaginary step is a number of points, of which the last is the slice's stop."""
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if isinstance(step, complex | np.complexfloating):
        return linspace(start, part.stop, int(abs(complex(step))), device=device)
    return arange(start, part.stop, step, device=device)


class _Grid:
    """``mgrid[0:1:5j, :3]`` stacks the coordinates of a grid. `ogrid` gives each along its own axis alone."""

    def __init__(self, name: str, is_sparse: bool) -> None:
        self._name, self._is_sparse = name, is_sparse

    def __repr__(self) -> str:
        return f"nnops.{self._name}"

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _spanned(key)
        grids = meshgrid(*promoted(*map(_spanned, key)), indexing="ij", sparse=self._is_sparse, copy=False)
        return grids if self._is_sparse else stack(grids)


class _Joiner:
    """``r_[0, x, 1:4]`` joins scalars, arrays and ranges along the first axis, and `c_` joins them as columns.

    A first item "axis,ndim,place" sets the axis, the least number of axes, and where a smaller array's own axes go.
    """

    def __init__(self, name: str, axis: int, ndim: int, place: int) -> None:
        self._name, self._options = name, (axis, ndim, place)

    def __repr__(self) -> str:
        return f"nnops.{self._name}"

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        given = tuple(map(int, items.pop(0).split(","))) if items and isinstance(items[0], str) else ()
        axis, ndim, place = given + self._options[len(given) :]
        device = device_of([*items, *arrays_in(items)])
        parts = []
        for x in promoted(*(_spanned(item, device) if isinstance(item, slice) else item for item in items)):
            added = max(ndim - x.ndim, 0)
            first = place % (added + 1)
            parts.append(
                moveaxis(
                    with_leading_axes(x, ndim), range(added, added + x.ndim), range(first, first + x.ndim)
                )
            )
        return concat(parts, axis=axis)


mgrid = _Grid("mgrid", is_sparse=False)
ogrid = _Grid("ogrid", is_sparse=True)
r_ = _Joiner("r_", axis=0, ndim=1, place=-1)
c_ = _Joiner("c_", axis=-1, ndim=2, place=0)


@overload
def indices(
    dimensions: Ints,
    dtype: DTypeLike = int,
    sparse: Literal[False] = False,
    *,
    device: DeviceLike | None = None,
) -> Array: ...
@overload
def indices(
    dimensions: Ints, dtype: DTypeLike = int, *, sparse: Literal[True], device: DeviceLike | None = None
) -> tuple[Array, ...]: ...
@named
def indices(
    dimensions: Ints, dtype: DTypeLike = int, sparse: bool = False, *, device: DeviceLike | None = None
) -> Array | tuple[Array, ...]:
    """Return each element's index along each axis of a shape: stacked, or if `sparse`, as arrays that broadcast."""
    chosen = None if dtype is float else dtype  # the default float, which may be float32
    vectors = [arange(float(size), dtype=chosen, device=device) for size in arguments.as_shape(dimensions)]
    grids = meshgrid(*vectors, indexing="ij", sparse=sparse, copy=False)
    return grids if sparse else stack(grids) if grids else empty(0, dtype, device=device)


@named
def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Return index arrays that select every combination of the given indices, or masks, of each axis."""
    vectors = []
    for x in as_arrays(*args):
        require_vectors(**{"each index": x})
        vectors.append(nonzero(x)[0] if x.dtype.kind == "b" else x if x.size else as_indices("an index", x))
    return meshgrid(*vectors, indexing="ij", sparse=True, copy=False)
