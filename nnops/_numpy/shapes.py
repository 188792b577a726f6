"""Changing an array's shape, and the order of its axes or elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, get_args, overload

from nnops._api.array import Array, wrap
from nnops._api.creation import zeros
from nnops._api.joining import tile
from nnops._api.manipulation import flip, moveaxis, permute_dims
from nnops._api.operands import as_array
from nnops._api.searching import nonzero
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._base.operand import ceil_div
from nnops._base.options import Order
from nnops._base.tensor import diagonal_view
from nnops._numpy.common import require_vectors

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "diagonal", "fliplr", "flipud", "ravel", "resize", "rollaxis", "rot90",
    "swapaxes", "trim_zeros",
]  # fmt: skip

Ends: TypeAlias = Literal["fb", "bf", "f", "b"]


def with_leading_axes(x: Array, ndim: int) -> Array:
    """A view with new axes of size 1 in front, so that it has at least `ndim`."""
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


def _each(change: Callable[[Array], Array], values: Sequence[ArrayLike]) -> Array | tuple[Array, ...]:
    results = tuple(change(as_array(value)) for value in values)
    return results[0] if len(results) == 1 else results


@overload
def atleast_1d(a: ArrayLike, /) -> Array: ...
@overload
def atleast_1d(a: ArrayLike, b: ArrayLike, /, *others: ArrayLike) -> tuple[Array, ...]: ...
@named
def atleast_1d(*arys: ArrayLike) -> Array | tuple[Array, ...]:
    """Return a view of each array with at least one axis."""
    return _each(lambda x: with_leading_axes(x, 1), arys)


@overload
def atleast_2d(a: ArrayLike, /) -> Array: ...
@overload
def atleast_2d(a: ArrayLike, b: ArrayLike, /, *others: ArrayLike) -> tuple[Array, ...]: ...
@named
def atleast_2d(*arys: ArrayLike) -> Array | tuple[Array, ...]:
    """Return a view of each array with at least two axes. A vector becomes a row."""
    return _each(lambda x: with_leading_axes(x, 2), arys)


@overload
def atleast_3d(a: ArrayLike, /) -> Array: ...
@overload
def atleast_3d(a: ArrayLike, b: ArrayLike, /, *others: ArrayLike) -> tuple[Array, ...]: ...
@named
def atleast_3d(*arys: ArrayLike) -> Array | tuple[Array, ...]:
    """Return a view of each array with at least three axes. A row or a matrix gains a last one."""
    return _each(lambda x: x if x.ndim > 2 else with_leading_axes(x, 2)[..., None], arys)


@named
def ravel(a: ArrayLike, order: Order = "C") -> Array:
    """Return the elements along one axis, as a view if possible."""
    return as_array(a).ravel(order)


@named
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Return a view with two axes exchanged."""
    x = as_array(a)
    order = list(range(x.ndim))
    first, second = (arguments.axis_index(axis, x.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return permute_dims(x, order)


@named
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Return a view in which `axis` lies before the one that was at `start`."""
    x = as_array(a)
    axis = arguments.axis_index(axis, x.ndim)
    start = start if start == x.ndim else arguments.axis_index(start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


@named
def fliplr(m: ArrayLike) -> Array:
    """Return a view with the columns reversed."""
    return flip(m, 1)


@named
def flipud(m: ArrayLike) -> Array:
    """Return a view with the rows reversed."""
    return flip(m, 0)


@named
def rot90(m: ArrayLike, k: int = 1, axes: Ints = (0, 1)) -> Array:
    """Return a view that is turned by `k` quarters, from the first of `axes` towards the second."""
    x, turns = as_array(m), arguments.integer("k", k) % 4
    first, second = arguments.axis_indices(arguments.per_axis("axes", axes, 2, -x.ndim), x.ndim)
    flipped = flip(x, ((), (second,), (first, second), (first,))[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@named
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Return a read-only view of a diagonal of two axes. It becomes the last axis."""
    x, offset = moveaxis(a, (axis1, axis2), (-2, -1)), arguments.integer("offset", offset)
    return wrap(x._device, diagonal_view(x[..., max(-offset, 0) :, max(offset, 0) :]._tensor))


@named
def resize(a: ArrayLike, new_shape: Ints) -> Array:
    """Return an array of any shape, filled with repeats of the flattened `a`."""
    x, shape = as_array(a).ravel(), arguments.as_shape(new_shape)
    if not x.size:
        return zeros(shape, x.dtype, device=x._device)
    return tile(x, ceil_div(math.prod(shape), x.size))[: math.prod(shape)].reshape(shape)


@named
def trim_zeros(filt: ArrayLike, trim: Ends = "fb") -> Array:
    """Return a view of a vector without the zeros at its front ("f"), its back ("b") or both."""
    x, ends = as_array(filt), arguments.choice("trim", trim, get_args(Ends))
    require_vectors(filt=x)
    (kept,) = nonzero(x)
    if not kept.size:
        return x[:0]
    return x[int(kept[0]) if "f" in ends else None : int(kept[-1]) + 1 if "b" in ends else None]
