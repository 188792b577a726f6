"""Joining arrays, splitting them, and adding or removing slices."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.joining import concat, concatenate
from nnops._api.manipulation import along, broadcast_to, moveaxis
from nnops._api.operands import as_array, as_arrays, as_first
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.errors import ShapeError, named
from nnops._numpy.common import flat_unless_axis, from_host, gathered, numpy_on_host, to_host
from nnops._numpy.shapes import atleast_3d, with_leading_axes

__all__ = [
    "append", "array_split", "block", "column_stack", "delete", "dsplit", "dstack", "hsplit", "hstack", "insert",
    "split", "vsplit", "vstack",
]  # fmt: skip


@numpy_on_host
def hstack(tup: Sequence[ArrayLike] | Array, *, dtype: DTypeLike | None = None) -> Array:
    """Join arrays along their second axis, or vectors end to end."""
    parts = [with_leading_axes(x, 1) for x in as_arrays(*tup)]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype)


@numpy_on_host
def vstack(tup: Sequence[ArrayLike] | Array, *, dtype: DTypeLike | None = None) -> Array:
    """Join arrays along their first axis. A vector counts as a row."""
    return concatenate([with_leading_axes(x, 2) for x in as_arrays(*tup)], dtype=dtype)


@numpy_on_host
def dstack(tup: Sequence[ArrayLike] | Array) -> Array:
    """Join arrays along their third axis, after `atleast_3d`."""
    return concat([atleast_3d(x) for x in as_arrays(*tup)], axis=2)


@numpy_on_host
def column_stack(tup: Sequence[ArrayLike] | Array) -> Array:
    """Join arrays along their second axis. A vector counts as a column."""
    return concat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in as_arrays(*tup)], axis=1)


@numpy_on_host
def block(arrays: Any) -> Array:
    """Join nested lists of blocks: the innermost along the last axis, the next along the one before, and so on."""

    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(item, tuple):
            raise TypeError("blocks are nested in lists, not in tuples")
        if isinstance(item, list) and not item:
            raise ValueError("a list of blocks is empty")
        if isinstance(item, list):
            return [leaf for part in item for leaf in leaves(part, depth + 1)]
        return [(item, depth)]

    values, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(
            f"every block must be nested equally deep, but there are depths {sorted(set(depths))}"
        )
    blocks = as_arrays(*values)
    ndim, in_order = max(depths[0], *(x.ndim for x in blocks)), iter(blocks)

    def joined(item: Any, depth: int) -> Array:
        if not depth:
            return with_leading_axes(next(in_order), ndim)
        return concat([joined(part, depth - 1) for part in item], axis=-depth)

    return joined(arrays, depths[0]) if depths[0] else blocks[0].copy()


@numpy_on_host
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """Return `arr` followed by `values` along an axis. By default both are flattened first."""
    return concat([arr, values], axis=axis)


@numpy_on_host
def insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> Array:
    """Return a copy with `values` before the positions `obj` along an axis. By default `arr` is flattened first."""
    x, axis = flat_unless_axis(as_first(arr, values), axis)
    size, added = x.shape[axis], with_leading_axes(asarray(values, x.dtype, device=x._device), x.ndim)
    places = np.arange(size)[obj] if isinstance(obj, slice) else np.asarray(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places if places.size else places.astype(int)
    if not places.ndim:
        added = moveaxis(added, 0, axis)
    count = added.shape[axis] if places.size == 1 else places.size
    added = broadcast_to(added, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    # NumPy inserts the numbers of the new slices among those of the old ones, which gives the order to read them in.
    order = np.insert(np.arange(size), places, size + np.arange(count))
    return gathered(concat([x, added], axis=axis), from_host(order, x._device), axis)


@numpy_on_host
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> Array:
    """Return a copy without the positions `obj` along an axis. By default `arr` is flattened first."""
    x, axis = flat_unless_axis(arr, axis)
    return gathered(x, from_host(np.delete(np.arange(x.shape[axis]), to_host(obj)), x._device), axis)


def _split(ary: ArrayLike, indices_or_sections: Any, axis: int, must_be_equal: bool) -> list[Array]:
    x, where = as_array(ary), to_host(indices_or_sections)
    axis = arguments.axis_index(axis, x.ndim)
    edges: Sequence[int | None]
    if arguments.is_sequence(where):
        edges = [None, *arguments.integers("indices_or_sections", where), None]
    else:
        count = arguments.integer(
            "indices_or_sections", int(where) if where == int(where) else where, minimum=1
        )
        size, longer = divmod(x.shape[axis], count)
        if longer and must_be_equal:
            raise ShapeError(
                f"an axis of size {x.shape[axis]} has no {count} equal parts. array_split allows that."
            )
        edges = [part * size + min(part, longer) for part in range(count + 1)]
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@named
def array_split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Array]:
    """Return `split`, but let the first parts be longer by one if the number of parts doesn't divide the axis."""
    return _split(ary, indices_or_sections, axis, must_be_equal=False)


@named
def split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Array]:
    """Return views of the parts of an array: a number of equal ones, or those between a sequence of indices."""
    return _split(ary, indices_or_sections, axis, must_be_equal=True)


@named
def hsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Array]:
    """Return `split` along the second axis, or along a vector."""
    x = as_array(ary)
    return split(x, indices_or_sections, int(x.ndim > 1))


@named
def vsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Array]:
    """Return `split` along the first axis."""
    return split(ary, indices_or_sections, 0)


@named
def dsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Array]:
    """Return `split` along the third axis."""
    return split(ary, indices_or_sections, 2)
