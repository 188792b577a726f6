"""Indexing and assignment."""

import operator
from typing import Any

from nnops._api.array import Array, ArrayLike, wrap
from nnops._api.operands import gather
from nnops._core.errors import named
from nnops._core.operand import Shape
from nnops._core.tensor import reshape_view
from nnops._runtime.dispatch import assign


def _basic_key(key: Any, shape: Shape) -> tuple[Any, ...]:
    """An integer or a slice for each axis, with None for new ones, and an ellipsis that keeps 0-d results arrays."""
    items = key if isinstance(key, tuple) else (key,)
    used = sum(item is not None and item is not ... for item in items)
    if used > len(shape):
        raise IndexError(f"{used} indices are too many for shape {shape}")
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    result: list[Any] = []
    axis = 0
    for item in items if ellipses else (*items, ...):
        if item is ...:
            result += [slice(None)] * (len(shape) - used)
            axis += len(shape) - used
            continue
        if isinstance(item, slice):
            item.indices(shape[axis])
        elif item is not None:
            try:
                item = operator.index(item)
            except TypeError:
                raise IndexError(f"{item!r} is not a valid index") from None
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index {item} is out of range for axis {axis}, of size {shape[axis]}")
        result.append(item)
        axis += item is not None
    return (*result, ...)


@named
def getitem(x: Array, key: Any) -> Array:
    return wrap(x._device, x._tensor[_basic_key(key, x.shape)])


@named
def setitem(x: Array, key: Any, value: ArrayLike) -> None:
    device, (target, source) = gather((getitem(x, key), value), True)
    extra = len(source.shape) - target.ndim
    if extra > 0 and source.shape[:extra] == (1,) * extra:
        source = reshape_view(source, source.shape[extra:])
    assign(device, target, source)
