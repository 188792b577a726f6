"""Changing an array's shape and the order of its elements."""

from __future__ import annotations

import math
from typing import Any, get_args

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import copied
from nnops._api.operands import as_array, as_arrays, one
from nnops._base import arguments, operand
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import ShapeError, named
from nnops._base.operand import Shape
from nnops._base.options import Order
from nnops._base.tensor import broadcast_view, reshape_view, reshaped


@named
def reshape(x: ArrayLike, /, shape: Ints, order: Order = "C", *, copy: bool | None = None) -> Array:
    """Give the elements, in C order, a new shape. One size may be -1. The result is a view where it can be.

    Parameters
    ----------
    x : array_like
        The input.
    shape : int or sequence of int
        The size of each axis.
    copy : bool, optional
        True always copies, False never does, and None copies only if it must.
    order : {"C", "F"}
        With "F", the first axis runs fastest, in `x` and in the result.

    Examples
    --------
    >>> nn.reshape(nn.zeros((2, 6)), (-1, 4)).shape
    (3, 4)
    """
    x, asked = as_array(x), arguments.integers("shape", shape, minimum=-1)
    if order != "C" and arguments.choice("order", order, get_args(Order)) == "F":
        return reshape(x.T, asked[::-1], copy=copy).T
    sizes = asked
    if -1 in asked and (known := -math.prod(asked)) > 0:
        sizes = tuple([x.size // known if n == -1 else n for n in asked])
    if asked.count(-1) > 1 or -1 in sizes or math.prod(sizes) != x.size:
        raise ShapeError(f"the {x.size} elements of shape {x.shape} can't take shape {asked}")
    view = None if copy else reshape_view(x._tensor, arguments.as_shape(sizes))
    if view is None and copy is False:
        raise ValueError(f"copy=False, but this view of shape {x.shape} takes a copy to become {sizes}")
    return wrap(x._device, reshaped(copied(x, c_order=True)._tensor, sizes) if view is None else view)


@named
def permute_dims(x: ArrayLike, /, axes: Ints) -> Array:
    """Return a view whose axis ``i`` is axis ``axes[i]`` of `x`.

    Parameters
    ----------
    x : array_like
        The input.
    axes : sequence of int
        Each axis of `x`, once.
    """
    device, tensor = one(x)
    order = arguments.axis_indices(axes, tensor.ndim)
    if len(order) != tensor.ndim:
        raise ShapeError(f"axes {order} must name each of the {tensor.ndim} axes of shape {tensor.shape}")
    return wrap(device, tensor.transpose(order))


@named
def broadcast_to(x: ArrayLike, /, shape: Ints) -> Array:
    """Return a read-only view of `x`, repeated to `shape`.

    Parameters
    ----------
    x : array_like
        The input.
    shape : int or sequence of int
        The size of each axis.
    """
    device, tensor = one(x)
    return wrap(device, broadcast_view(tensor, arguments.as_shape(shape)))


@named
def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Return views of the arrays, repeated to one shape.

    Parameters
    ----------
    *arrays : array_like
        The arrays, on one device.
    """
    members = as_arrays(*arrays)
    shape = operand.broadcast_shapes(*(x.shape for x in members))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in members)


@named
def broadcast_shapes(*shapes: Ints) -> Shape:
    """Return the shape that the given ones broadcast to.

    Parameters
    ----------
    *shapes : sequence of int
        The shapes.
    """
    return operand.broadcast_shapes(*map(arguments.as_shape, shapes))


@named
def transpose(x: ArrayLike, /, axes: Ints | None = None) -> Array:
    """Return a view with the axes in another order, by default reversed. It is NumPy's name for `permute_dims`.

    Parameters
    ----------
    x : array_like
        The input.
    axes : sequence of int, optional
        Each axis of `x`, once.
    """
    x = as_array(x)
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


@named
def moveaxis(x: ArrayLike, /, source: Ints, destination: Ints) -> Array:
    """Return a view with some axes in new places, and the others in their old order.

    Parameters
    ----------
    x : array_like
        The input.
    source : int or sequence of int
        The axes to move.
    destination : int or sequence of int
        Their new places.
    """
    x = as_array(x)
    moved, places = arguments.axis_indices(source, x.ndim), arguments.axis_indices(destination, x.ndim)
    if len(moved) != len(places):
        raise ValueError(f"source names {len(moved)} axes, but destination names {len(places)}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


@named
def expand_dims(x: ArrayLike, /, axis: Ints = 0) -> Array:
    """Return a view with new axes of size 1, at the given places in the result.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int
        The new axes.
    """
    x = as_array(x)
    ndim = x.ndim + len(arguments.integers("axis", axis))
    new, sizes = arguments.axis_indices(axis, ndim), iter(x.shape)
    return reshape(x, [1 if place in new else next(sizes) for place in range(ndim)])


@named
def squeeze(x: ArrayLike, /, axis: Ints | None = None) -> Array:
    """Return a view without some axes of size 1, by default all of them.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes.
    """
    x = as_array(x)
    axis = unless_scalar(x, axis)
    axes = (
        [a for a, n in enumerate(x.shape) if n == 1] if axis is None else arguments.axis_indices(axis, x.ndim)
    )
    if any(x.shape[a] != 1 for a in axes):
        raise ShapeError(f"only axes of size 1 can be removed, not axes {axes} of shape {x.shape}")
    return reshape(x, [n for a, n in enumerate(x.shape) if a not in axes])


@named
def flip(x: ArrayLike, /, axis: Ints | None = None) -> Array:
    """Return a view with the elements reversed along some axes, by default all.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes.
    """
    array = as_array(x)
    axes = arguments.axis_indices(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if a in axes else 1) for a in range(array.ndim))]


@named
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Split an array into a view for each position along an axis.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int
        The axis to work along.
    """
    return tuple(moveaxis(x, arguments.integer("axis", axis), 0))


def unless_scalar(x: Array, axis: Ints | None) -> Ints | None:
    """`axis`, or None if `x` is 0-d and it is 0 or -1. Many NumPy functions accept that, to mean the whole array."""
    is_whole = (
        not x.ndim and isinstance(axis, int | np.integer) and arguments.integer("axis", axis) in (0, -1)
    )
    return None if is_whole else axis


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis, and leaves the axes before it whole."""
    return (*[slice(None)] * axis, item)
