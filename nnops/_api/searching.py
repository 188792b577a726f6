"""Searching."""

from __future__ import annotations

from typing import get_args, overload

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.manipulation import reshape
from nnops._api.masks import nonzero_indices
from nnops._api.operands import (
    as_array,
    as_array_beside,
    as_first,
    as_operands,
    counting,
    is_on_host,
    mapped,
    on_host,
    primitive,
    stored,
)
from nnops._api.statistics import cumulative_sum, reduced
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_, int32, int64, require_real
from nnops._base.errors import ShapeError, named
from nnops._base.options import Side
from nnops._base.tensor import is_placeholder
from nnops._core import expression
from nnops._core.indexing import problem as routines
from nnops._core.reduce.problem import reduced_shape
from nnops._runtime.devices import CPU, default_dtype


def _position(op: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    require_real(x=x.dtype)
    return reduced(x, op, None if axis is None else arguments.integer("axis", axis), keepdims, int64)


@named
def argmax(
    x: ArrayLike, /, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """Return the index of the first maximum, or of the first NaN. By default it is an index into the flat array.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, optional
        By default, the array is flattened first.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    out : Array, optional
        Receives the result.
    """
    return stored(_position("argmax", as_array(x), axis, keepdims), out)


@named
def argmin(
    x: ArrayLike, /, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """Return the index of the first minimum, or of the first NaN. By default it is an index into the flat array.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, optional
        By default, the array is flattened first.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    out : Array, optional
        Receives the result.
    """
    return stored(_position("argmin", as_array(x), axis, keepdims), out)


@named
def count_nonzero(x: ArrayLike, /, axis: Ints | None = None, *, keepdims: bool = False) -> Array:
    """Count the elements that are not zero.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    """
    x = as_array(x)
    if x._device is CPU and axis is None:
        return on_host(
            lambda a: np.count_nonzero(a, keepdims=keepdims),
            [x],
            reduced_shape(x.shape, None, keepdims),
            int64,
        )
    return reduced(x.astype(bool_, copy=False), "add", axis, keepdims, int64)


@named
def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """Return the indices of the elements that are not zero, one array per axis. It waits for the device.

    Parameters
    ----------
    x : array_like
        The input.
    """
    x = as_array(x)
    if x.ndim == 0:
        raise ShapeError("x must have at least one axis")
    if is_on_host(x):
        return tuple(wrap(CPU, indices) for indices in nonzero_indices(np.asarray(x._tensor)))
    seen = cumulative_sum(reshape(x.astype(bool_, copy=False), -1), dtype=int32)
    flat = searchsorted(seen, counting(int(seen[-1]) if x.size else 0, x._device, int32), side="right")
    indices = []
    for size in reversed(x.shape[1:]):
        indices.append(flat % size)
        flat = flat // size
    return (flat, *reversed(indices))


@named
def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: Side = "left", sorter: ArrayLike | None = None
) -> Array:
    """Return where each value would go in a sorted vector.

    Parameters
    ----------
    x1 : array_like
        A vector in ascending order.
    x2 : array_like
        The values.
    side : {"left", "right"}
        Whether a value goes before or after those that equal it.
    sorter : array_like, optional
        Indices that put `x1` in order, if it isn't.
    """
    after_equals = arguments.choice("side", side, get_args(Side)) == "right"
    ordered, values = as_operands(x1 if sorter is None else as_first(x1, x2, sorter), x2)
    if sorter is not None:
        sorter = as_array_beside(ordered, sorter)
        if sorter.shape != ordered.shape or sorter.dtype.kind not in "iu":
            raise ShapeError(f"sorter must be integers in the shape of x1, {ordered.shape}")
        ordered = ordered[sorter]
    dtype = default_dtype(ordered._device, np.result_type(ordered.dtype, values.dtype))
    return primitive(
        routines.search, (after_equals,), ordered.astype(dtype, copy=False), values.astype(dtype, copy=False)
    )


@overload
def where(condition: ArrayLike, /) -> tuple[Array, ...]: ...
@overload
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array: ...
@named
def where(
    condition: ArrayLike, x1: ArrayLike | None = None, x2: ArrayLike | None = None, /
) -> Array | tuple[Array, ...]:
    """Choose from `x1` where the condition holds, and from `x2` elsewhere. Without those two, it is `nonzero`.

    Parameters
    ----------
    condition : array_like
        Broadcasts with the other two.
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.

    Examples
    --------
    >>> nn.where(nn.asarray([True, False]), 1.5, nn.zeros(2, dtype=nn.float32))
    Array([1.5, 0. ], dtype=float32, device='cpu')
    """
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise TypeError("give both x1 and x2, or neither")
    # Make it boolean first, so that its dtype doesn't affect the dtype of a scalar x1 or x2.
    if type(condition) is not Array or condition.dtype != bool_:
        condition = as_first(condition, x1, x2).astype(bool_, copy=False)
    if condition._device is not CPU:
        x1, x2 = _as_fill(x1), _as_fill(x2)
    return mapped(expression.where, condition, x1, x2)


def _as_fill(value: ArrayLike) -> ArrayLike:
    """A host array with no axes follows the condition: xarray makes its fill values so, naming no device."""
    is_scalar = (
        type(value) is Array and not value.ndim and value._device is CPU and not is_placeholder(value._tensor)
    )
    return np.asarray(value) if is_scalar else value
