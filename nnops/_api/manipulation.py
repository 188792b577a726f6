"""Changing an array's shape and the order of its elements."""

import math

from nnops._api.array import Array, ArrayLike, wrap
from nnops._api.creation import copied
from nnops._api.operands import as_array, one
from nnops._core import arguments
from nnops._core.arguments import Ints
from nnops._core.errors import ShapeError, named
from nnops._core.tensor import broadcast_view, reshape_view


@named
def reshape(x: ArrayLike, /, shape: Ints, *, copy: bool | None = None) -> Array:
    """Give the elements, in C order, a new shape. One size may be -1. The result is a view where it can be.

    Examples
    --------
    >>> nn.reshape(nn.zeros((2, 6)), (-1, 4)).shape
    (3, 4)
    """
    x, asked = as_array(x), arguments.integers("shape", shape, minimum=-1)
    known = math.prod(n for n in asked if n != -1)
    sizes = tuple(x.size // known if n == -1 and known else n for n in asked)
    if asked.count(-1) > 1 or -1 in sizes or math.prod(sizes) != x.size:
        raise ShapeError(f"the {x.size} elements of shape {x.shape} can't take shape {asked}")
    view = None if copy else reshape_view(x._tensor, arguments.as_shape(sizes))
    if view is None and copy is False:
        raise ValueError(f"copy=False, but this view of shape {x.shape} takes a copy to become {sizes}")
    return wrap(x._device, reshape_view(copied(x, c_order=True)._tensor, sizes) if view is None else view)


@named
def permute_dims(x: ArrayLike, /, axes: Ints) -> Array:
    """Return a view whose axis ``i`` is axis ``axes[i]`` of `x`."""
    device, tensor = one(x)
    order = arguments.axis_indices(axes, tensor.ndim)
    if len(order) != tensor.ndim:
        raise ShapeError(f"axes {order} must name each of the {tensor.ndim} axes of shape {tensor.shape}")
    return wrap(device, tensor.transpose(order))


@named
def broadcast_to(x: ArrayLike, /, shape: Ints) -> Array:
    """Return a read-only view of `x`, repeated to `shape`."""
    device, tensor = one(x)
    return wrap(device, broadcast_view(tensor, arguments.as_shape(shape)))
