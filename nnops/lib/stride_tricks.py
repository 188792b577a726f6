"""Views whose elements overlap."""

from __future__ import annotations

from nnops._api.array import Array
from nnops._api.operands import as_array
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import ShapeError, named
from nnops._base.operand import contiguous
from nnops._numpy.views import strided_view

__all__ = ["as_strided", "sliding_window_view"]


@named
def sliding_window_view(x: ArrayLike, window_shape: Ints, axis: Ints | None = None) -> Array:
    """Return a read-only view of every window of an array. The axes of a window come last.

    Parameters
    ----------
    x : array_like
        The input.
    window_shape : int or sequence of int
        The window's size along each of the axes.
    axis : int or sequence of int, optional
        The axes to slide along, by default all.
    """
    x, window = as_array(x), arguments.as_shape(window_shape)
    axes = (
        range(x.ndim)
        if axis is None
        else [arguments.axis_index(a, x.ndim) for a in arguments.integers("axis", axis)]
    )
    if len(axes) != len(window):
        raise ShapeError(f"window_shape {window} needs one size for each of {len(axes)} axes")
    positions = list(x.shape)
    for a, size in zip(axes, window, strict=True):
        if size > positions[a]:
            raise ShapeError(f"a window of shape {window} does not fit in shape {x.shape}")
        positions[a] -= size - 1
    return strided_view(x, (*positions, *window), (*x.strides, *(x.strides[a] for a in axes)))


@named
def as_strided(
    x: ArrayLike, shape: Ints | None = None, strides: Ints | None = None, *, writeable: bool = False
) -> Array:
    """Return a read-only view with any shape and strides. Unlike NumPy's, it refuses to reach outside `x`.

    Parameters
    ----------
    x : array_like
        The view starts at its first element.
    shape, strides : sequence of int, optional
        By default, those of `x`. Strides are in bytes.
    writeable : bool
        It must be false, since work-items that write to one element would race.
    """
    if writeable:
        raise ValueError("the view is always read-only")
    x = as_array(x)
    sizes = x.shape if shape is None else arguments.as_shape(shape)
    if strides is None and shape is not None:
        strides = [step * x.itemsize for step in contiguous(sizes, x.dtype).strides]
    return strided_view(x, sizes, x.strides if strides is None else arguments.integers("strides", strides))
