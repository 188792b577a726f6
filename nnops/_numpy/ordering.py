"""Partial sorts, sorts by several keys, and sets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, overload

from nnops._api.array import Array
from nnops._api.creation import empty_like, full, ones
from nnops._api.elementwise.logic import isnan
from nnops._api.indexing import take_along_axis
from nnops._api.joining import concat
from nnops._api.manipulation import moveaxis
from nnops._api.operands import as_array, as_arrays, counting
from nnops._api.searching import nonzero
from nnops._api.sets import isin
from nnops._api.sorting import argsort, sort
from nnops._api.statistics import cumulative_sum
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_
from nnops._base.errors import ShapeError
from nnops._numpy.common import flat_unless_axis, gathered, numpy_on_host, to_host

__all__ = [
    "argpartition", "intersect1d", "lexsort", "partition", "setdiff1d", "setxor1d", "union1d", "unique",
]  # fmt: skip


def _to_partition(a: ArrayLike, kth: Ints, axis: int | None) -> tuple[Array, int]:
    x, axis = flat_unless_axis(a, axis)
    for k in arguments.integers("kth", to_host(kth)):
        if x.size and not -x.shape[axis] <= k < x.shape[axis]:
            raise ValueError(f"kth {k} is out of range for an axis of size {x.shape[axis]}")
    return x, axis


@numpy_on_host
def partition(a: ArrayLike, kth: Ints, axis: int | None = -1) -> Array:
    """Return a copy with element `kth` where a sort would put it, no larger ones before it, and no smaller after."""
    return sort(*_to_partition(a, kth, axis), stable=False)


@numpy_on_host
def argpartition(a: ArrayLike, kth: Ints, axis: int | None = -1) -> Array:
    """Return indices that would `partition` the array."""
    return argsort(*_to_partition(a, kth, axis), stable=False)


@numpy_on_host
def lexsort(keys: Sequence[ArrayLike] | Array, axis: int = -1) -> Array:
    """Return the indices that sort by the last of the keys, then among equals by the one before it, and so on."""
    arrays = as_arrays(*keys)
    if len({key.shape for key in arrays}) != 1:
        raise ShapeError(
            f"it takes one or more keys of one shape, got shapes {[key.shape for key in arrays]}"
        )
    order = argsort(arrays[0], axis)
    for key in arrays[1:]:  # each sort is stable, so the keys before it decide among its equals
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


@overload
def unique(ar: ArrayLike, *, axis: int | None = None, equal_nan: bool = True) -> Array: ...
@overload
def unique(
    ar: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True,
) -> Any: ...  # fmt: skip
@numpy_on_host
def unique(
    ar: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True,
) -> Any:  # fmt: skip
    """Return the distinct elements, or slices along an axis, in ascending order. It waits for the device.

    The flags add, in a tuple: the first index of each, the indices that rebuild `ar` from them, and their counts.
    """
    x = as_array(ar)
    items, place = flat_unless_axis(x, axis)
    items = moveaxis(items, place, 0)
    count = len(items)
    rows = items.reshape(count, math.prod(items.shape[1:]))
    if items.ndim == 1 and not (return_index or return_inverse):
        ordered = sort(items, stable=False)[:, None]
    else:
        order = lexsort(rows.T[::-1]) if rows.size else counting(count, x._device)
        ordered = gathered(rows, order)

    is_first = ones(count, bool_, device=x._device)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(1)
    if equal_nan and items.ndim == 1 and x.dtype.kind in "fc":
        is_first[1:] &= ~isnan(ordered[:-1, 0])  # NaNs are sorted last
    (starts,) = nonzero(is_first)
    results = [moveaxis(gathered(ordered, starts).reshape(len(starts), *items.shape[1:]), 0, place)]
    if return_index:
        results.append(gathered(order, starts))
    if return_inverse:
        inverse = empty_like(order)
        inverse[order] = cumulative_sum(is_first) - 1
        results.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        results.append(concat([starts, full(1, count, device=x._device)])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _as_sets(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool) -> list[Array]:
    return [x.ravel() if assume_unique else unique(x) for x in as_arrays(ar1, ar2)]


@numpy_on_host
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    """Return the distinct elements that are in either array, in ascending order."""
    return unique(concat([ar1, ar2], axis=None))


@numpy_on_host
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """Return the distinct elements that are in both arrays. `return_indices` adds their first index in each."""
    (a, in_a), (b, in_b) = (unique(x, return_index=True) for x in as_arrays(ar1, ar2))
    both = concat([a, b])
    order = argsort(both)
    ordered = gathered(both, order)
    (pairs,) = nonzero(ordered[1:] == ordered[:-1])
    common = gathered(ordered, pairs)
    return (common, in_a[order[pairs]], in_b[order[pairs + 1] - len(a)]) if return_indices else common


@numpy_on_host
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """Return the distinct elements of `ar1` that are not in `ar2`. With `assume_unique`, they keep their order."""
    a, b = _as_sets(ar1, ar2, assume_unique)
    return a[isin(a, b, invert=True)]


@numpy_on_host
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """Return the distinct elements that are in just one of the arrays, in ascending order."""
    a, b = _as_sets(ar1, ar2, assume_unique)
    return sort(concat([a[isin(a, b, invert=True)], b[isin(b, a, invert=True)]]))
