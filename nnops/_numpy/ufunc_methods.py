"""The methods of the elementwise functions, such as ``add.reduce``. Each takes the function as its first argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api import statistics, utility
from nnops._api.array import Array
from nnops._api.by_numpy import by_numpy
from nnops._api.creation import copied, full
from nnops._api.joining import concat
from nnops._api.manipulation import broadcast_to, moveaxis, unless_scalar
from nnops._api.operands import (
    as_array,
    as_array_beside,
    as_arrays,
    as_first,
    as_target,
    counting,
    on_host,
    primitive,
    stored,
)
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import as_dtype, widened
from nnops._base.errors import ShapeError, named
from nnops._core.indexing import problem as routines
from nnops._core.reduce.problem import reduced_shape
from nnops._numpy.common import cast_to, from_host, gathered, is_host_call
from nnops._runtime.dispatch import run

_TOTALS: dict[str, Callable[..., Array]] = {"add": statistics.sum, "multiply": statistics.prod}
_EXTREMES: dict[str, Callable[..., Array]] = {"maximum": statistics.max, "minimum": statistics.min}
_WITH_KERNELS = {*_TOTALS, *_EXTREMES}  # for running totals, and for updates in place
# Their operands may be combined in any order, so n of them take log2(n) steps.
_REORDERABLE = {
    *_WITH_KERNELS, "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "fmax",
    "fmin", "gcd", "lcm", "hypot", "logaddexp", "logaddexp2",
}  # fmt: skip


def _numpy_ufunc(ufunc: Any) -> Any:
    return getattr(np, ufunc.__name__)


def _operand(ufunc: Any, array: ArrayLike, dtype: DTypeLike | None) -> Array:
    """The array, in the dtype that NumPy would accumulate in."""
    x = as_array(array)
    return cast_to(
        x, _numpy_ufunc(ufunc).reduce(np.ones(1, x.dtype)).dtype if dtype is None else as_dtype(dtype)
    )


def _folded(ufunc: Any, rows: Array) -> Array:
    """Combine along the first axis, which is not empty."""
    while len(rows) > 1 and ufunc.__name__ in _REORDERABLE:
        half = len(rows) // 2
        rows = concat([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    result = rows[0].copy()
    for row in rows[1:]:
        result = ufunc(result, row)
    return result


@named
def reduce(
    ufunc: Any, array: ArrayLike, axis: Ints | None = 0, dtype: DTypeLike | None = None, out: Array | None = None,
    keepdims: bool = False, initial: Any = None, where: ArrayLike = True,
) -> Array:  # fmt: skip
    name, x = ufunc.__name__, as_first(array, where)
    if name in _TOTALS:
        return _TOTALS[name](x, axis, dtype, out, keepdims, initial, where)
    if name in _EXTREMES:
        return _EXTREMES[name](x if dtype is None else x.astype(dtype), axis, out, keepdims, initial, where)
    if is_host_call((x, where, out)):
        options = {} if initial is None else {"initial": initial}
        return as_array(
            by_numpy(
                _numpy_ufunc(ufunc).reduce,
                (x, axis, dtype),
                dict(out=out, keepdims=keepdims, where=where, **options),
            )
        )
    if name in ("logical_and", "logical_or") and initial is None:
        return (utility.all if name == "logical_and" else utility.any)(x, axis, out, keepdims, where=where)

    x = _operand(ufunc, x, dtype)
    axes, identity = arguments.axis_indices(unless_scalar(x, axis), x.ndim), _numpy_ufunc(ufunc).identity
    if len(axes) > 1 and name not in _REORDERABLE:
        raise ValueError(f"the result of {name} depends on the order, so it takes only one axis")
    neutral = None if identity is None else np.asarray(identity).astype(x.dtype)[()]
    if where is not True:
        if neutral is None:
            raise ValueError(f"{name} has no identity, so it takes no where")
        x = statistics.masked(x, where, neutral)
    kept = reduced_shape(x.shape, axes, False)
    rows = moveaxis(x, axes, range(len(axes))).reshape(int(np.prod([x.shape[a] for a in axes])), *kept)
    if (first := neutral if initial is None else initial) is not None:
        rows = concat([full((1, *kept), first, x.dtype, device=x._device), rows])
    if not len(rows):
        raise ShapeError(f"{name} has no identity, so an empty axis needs an initial value")
    return stored(_folded(ufunc, rows).reshape(reduced_shape(x.shape, axes, keepdims)), out)


@named
def accumulate(
    ufunc: Any, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    name, x = ufunc.__name__, _operand(ufunc, array, dtype)
    axis = arguments.axis_index(axis, x.ndim)
    if name in _TOTALS or (name in _EXTREMES and x.dtype.kind != "c"):
        return stored(
            primitive(routines.scan, (name, axis, widened(x.dtype)), x).astype(x.dtype, copy=False), out
        )
    if is_host_call((x,)):
        return stored(by_numpy(_numpy_ufunc(ufunc).accumulate, (x, axis, x.dtype), {}), out)
    result = x.copy()
    rows = moveaxis(result, axis, 0)
    if name in _REORDERABLE:  # each step doubles the number of rows that every total covers
        for reach in (2**step for step in range(max(len(rows) - 1, 0).bit_length())):
            rows[reach:] = ufunc(rows[:-reach], rows[reach:])
    else:
        for index in range(1, len(rows)):
            rows[index] = ufunc(rows[index - 1], rows[index])
    return stored(result, out)


@named
def reduceat(
    ufunc: Any, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:  # fmt: skip
    x = as_first(array, indices)
    if is_host_call((x, indices)):
        return stored(by_numpy(_numpy_ufunc(ufunc).reduceat, (x, indices, axis, dtype), {}), out)
    rows = moveaxis(_operand(ufunc, x, dtype), axis, 0)
    starts = np.asarray(indices).astype(int, casting="same_kind")
    if starts.ndim != 1 or ((starts < 0) | (starts >= len(rows))).any():
        raise IndexError(f"indices must be a vector of numbers from 0 up to {len(rows)}")
    # Each result starts as the first row of its stretch, and the others are then combined into it.
    others = np.maximum(np.diff(starts, append=len(rows)) - 1, 0)
    owners = np.repeat(np.arange(len(starts)), others)
    members = np.arange(len(owners)) + (starts + 1 - (np.cumsum(others) - others))[owners]
    result = gathered(rows, from_host(starts, x._device))
    at(ufunc, result, owners, gathered(rows, from_host(members, x._device)))
    return stored(moveaxis(result, 0, axis), out)


@named
def outer(ufunc: Any, a: ArrayLike, b: ArrayLike, /, **keywords: Any) -> Array:
    x, y = as_arrays(a, b)
    return as_array(ufunc(x.reshape(x.shape + (1,) * y.ndim), y, **keywords))


def _combine_at(op: str, x: Array, places: Array, values: Array) -> None:
    rows = copied(x, widened(x.dtype), c_order=True).reshape(x.size, 1)
    updates = broadcast_to(values.astype(rows.dtype, copy=False), places.shape).copy()
    run(
        x._device,
        routines.accumulation,
        (op,),
        (rows._tensor, updates._tensor, places.copy()._tensor),
        rows._tensor,
    )
    x[...] = rows.reshape(x.shape)


@named
def at(ufunc: Any, a: Array, indices: Any, b: ArrayLike | None = None, /) -> None:
    name, theirs, x = ufunc.__name__, _numpy_ufunc(ufunc), as_target(a)
    operands = [] if b is None else [b]
    if len(operands) + 1 != theirs.nin:
        raise TypeError(f"{name}.at takes {theirs.nin + 1} arguments")
    if is_host_call((x, indices, b)):
        by_numpy(theirs.at, (x, indices, *operands), {})
        return
    places = counting(x.size, x._device).reshape(x.shape)[indices]
    values = [as_array_beside(x, operand) for operand in operands]
    if not places.size:
        return
    if name == "subtract" and x.dtype.kind != "b" and np.can_cast(values[0].dtype, x.dtype, "same_kind"):
        name, values, theirs = "add", [-values[0].astype(x.dtype)], np.add
    is_same_kind = (
        bool(values)
        and (x.dtype.kind == "f" or values[0].dtype.kind in "biu")
        and values[0].dtype.kind != "c"
    )
    keeps_range = (
        name in _TOTALS or x.dtype.kind == "f" or (is_same_kind and np.can_cast(values[0].dtype, x.dtype))
    )
    if name == "add" and x.dtype.kind == "c":
        _combine_at(name, x.real, places, values[0].real)
        _combine_at(name, x.imag, places, values[0].imag)
    elif name in _WITH_KERNELS and x.dtype.kind in "iuf" and is_same_kind and keeps_range:
        _combine_at(name, x, places, values[0])
    else:

        def updated(elements: Any, *others: Any) -> Any:
            theirs.at(flat := elements.flatten(), *others)
            return flat.reshape(elements.shape)

        x[...] = on_host(updated, [x, places, *values], x.shape, x.dtype)
