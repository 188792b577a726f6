"""Questions about arrays, whose answers are Python values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.elementwise.logic import isnan
from nnops._api.operands import as_array, as_arrays, holds_placeholders
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import ShapeError, named
from nnops._base.operand import Shape, broadcast_shapes
from nnops._base.tensor import may_overlap

__all__ = [
    "array_equal", "array_equiv", "iscomplexobj", "isrealobj", "may_share_memory", "ndim", "shape", "size",
]  # fmt: skip


def _described(a: Any) -> Any:
    """Something with a shape and a dtype, for which nothing is moved to a device."""
    if hasattr(a, "shape") and isinstance(getattr(a, "dtype", None), np.dtype):
        return a
    return as_array(a) if holds_placeholders(a) else np.asarray(a)


@named
def shape(a: ArrayLike) -> Shape:
    """Return the size of each axis."""
    return tuple(_described(a).shape)


@named
def ndim(a: ArrayLike) -> int:
    """Return the number of axes."""
    return len(shape(a))


@named
def size(a: ArrayLike, axis: Ints | None = None) -> int:
    """Return the number of elements along some axes, by default all."""
    sizes = shape(a)
    return math.prod(sizes[chosen] for chosen in arguments.axis_indices(axis, len(sizes)))


@named
def iscomplexobj(x: ArrayLike) -> bool:
    """Say whether the dtype is complex."""
    return bool(_described(x).dtype.kind == "c")


@named
def isrealobj(x: ArrayLike) -> bool:
    """Say whether the dtype is not complex."""
    return not iscomplexobj(x)


@named
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Say whether two arrays have the same shape and elements. It waits for the device."""
    a, b = as_arrays(a1, a2)
    if a.shape != b.shape:
        return False
    return bool(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


@named
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Say whether two arrays broadcast to the same elements. It waits for the device."""
    a, b = as_arrays(a1, a2)
    try:
        broadcast_shapes(a.shape, b.shape)
    except ShapeError:
        return False
    return bool((a == b).all())


@named
def may_share_memory(a: ArrayLike, b: ArrayLike, /) -> bool:
    """Say whether the stretches of memory that two arrays lie in overlap."""
    first, second = (x._tensor if isinstance(x, Array) else np.asarray(x) for x in (a, b))
    return bool(first.size and second.size and may_overlap(first, second))
