"""Making indices, choosing elements by them or by masks, and writing in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.indexing import in_range, key_along_axis, take
from nnops._api.joining import stack
from nnops._api.manipulation import broadcast_to
from nnops._api.operands import (
    PYTHON_SCALARS,
    as_array,
    as_array_beside,
    as_arrays,
    as_target,
    counting,
    require_castable,
    stored,
)
from nnops._api.searching import nonzero
from nnops._api.searching import where as chosen_by
from nnops._api.statistics import cumulative_sum
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_, with_scalar
from nnops._base.errors import DTypeError, ShapeError, named
from nnops._base.options import Casting, IndexMode, Order
from nnops._numpy.common import (
    as_indices,
    from_host,
    gathered,
    numpy_on_host,
    promoted,
    require,
    require_vectors,
)
from nnops._numpy.shapes import resize, with_leading_axes
from nnops._runtime.devices import DeviceLike, chosen_device

__all__ = [
    "argwhere", "choose", "compress", "copyto", "diag_indices", "diag_indices_from", "extract", "fill_diagonal",
    "flatnonzero", "place", "put", "put_along_axis", "putmask", "ravel_multi_index", "select", "tril_indices",
    "tril_indices_from", "triu_indices", "triu_indices_from", "unravel_index",
]  # fmt: skip


@named
def flatnonzero(a: ArrayLike) -> Array:
    """Return the flat indices of the elements that are not zero. It waits for the device."""
    return nonzero(as_array(a).ravel())[0]


@numpy_on_host
def argwhere(a: ArrayLike) -> Array:
    """Return a row of indices for each element that is not zero. It waits for the device."""
    x = as_array(a)
    return stack(nonzero(with_leading_axes(x, 1)), 1)[:, : x.ndim]


def _is_fortran(order: Order) -> bool:
    return bool(arguments.choice("order", order, get_args(Order)) == "F")


@numpy_on_host
def unravel_index(indices: ArrayLike, shape: Ints, order: Order = "C") -> tuple[Array, ...]:
    """Turn flat indices into an array of indices for each axis of a shape."""
    flat, sizes = as_indices("indices", as_array(indices)), arguments.as_shape(shape)
    require((flat >= 0) & (flat < math.prod(sizes)), f"an index is out of range for shape {sizes}")
    steps = [
        math.prod(sizes[:axis] if _is_fortran(order) else sizes[axis + 1 :]) for axis in range(len(sizes))
    ]
    return tuple(flat // step % size for step, size in zip(steps, sizes, strict=True))


@numpy_on_host
def ravel_multi_index(
    multi_index: Sequence[ArrayLike] | Array, dims: Ints, mode: IndexMode | Sequence[IndexMode] = "raise",
    order: Order = "C",
) -> Array:  # fmt: skip
    """Turn an array of indices for each axis of a shape into flat indices."""
    arrays, sizes = as_arrays(*multi_index), arguments.as_shape(dims)
    if len(arrays) != len(sizes) or not sizes:
        raise ShapeError(f"shape {sizes} takes an index for each axis, got {len(arrays)}")
    axes = list(zip(arrays, sizes, [mode] * len(sizes) if isinstance(mode, str) else mode, strict=True))
    flat: Any = 0
    for given, size, chosen in axes[::-1] if _is_fortran(order) else axes:
        index = in_range(as_indices("multi_index", given), size, chosen)
        require((index >= 0) & (index < size), f"an index is out of range for shape {sizes}")
        flat = index + flat * size
    return as_array(flat)


@named
def diag_indices(n: int, ndim: int = 2, *, device: DeviceLike | None = None) -> tuple[Array, ...]:
    """Return the indices of the main diagonal of an array with `ndim` axes of size `n`."""
    return (counting(arguments.integer("n", n, minimum=0), chosen_device(device)),) * ndim


@named
def tril_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike | None = None
) -> tuple[Array, ...]:
    """Return the rows and columns on and below diagonal `k` of an `n` by `m` matrix."""
    return tuple(from_host(index, device) for index in np.tril_indices(n, k, m))


@named
def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike | None = None
) -> tuple[Array, ...]:
    """Return the rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return tuple(from_host(index, device) for index in np.triu_indices(n, k, m))


def _side_of_cube(x: Array) -> int:
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ShapeError(f"the array must have two or more axes of one size, but has shape {x.shape}")
    return len(x)


def _as_matrix(arr: ArrayLike) -> Array:
    if (x := as_array(arr)).ndim != 2:
        raise ShapeError(f"arr must be a matrix, but has shape {x.shape}")
    return x


@named
def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """Return `diag_indices` for an array, on its device."""
    x = as_array(arr)
    return diag_indices(_side_of_cube(x), x.ndim, device=x._device)


@named
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """Return `tril_indices` for a matrix, on its device."""
    x = _as_matrix(arr)
    return tril_indices(len(x), k, x.shape[1], device=x._device)


@named
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """Return `triu_indices` for a matrix, on its device."""
    x = _as_matrix(arr)
    return triu_indices(len(x), k, x.shape[1], device=x._device)


@numpy_on_host
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Array | None = None) -> Array:
    """Return the slices along an axis for which a vector is true. By default `a` is flattened first."""
    mask, x = as_arrays(condition, a)
    require_vectors(condition=mask)
    return take(x, nonzero(mask)[0], axis, out)


@named
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    """Return a vector of the elements for which the condition holds."""
    mask, x = as_arrays(condition, arr)
    return compress(mask.ravel(), x)


@numpy_on_host
def choose(
    a: ArrayLike, choices: Sequence[ArrayLike] | Array, out: Array | None = None, mode: IndexMode = "raise"
) -> Array:
    """Take each element from the one of `choices` that `a` names there. All of them broadcast."""
    if not len(choices):
        raise ValueError("there must be at least one choice")
    index = as_arrays(a, *choices)[0]
    index = in_range(as_indices("a", index), len(choices), mode)
    options = promoted(*choices, device=index._device)
    require((index >= 0) & (index < len(options)), f"an index is out of range for {len(options)} choices")
    result = options[0]
    for number, option in enumerate(options):
        result = chosen_by(index == number, option, result)
    return stored(result, out)


@named
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """Take each element from the choice of the first condition that holds there, or else from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"it takes a choice for each of one or more conditions; got {len(choicelist)} for {len(condlist)}"
        )
    conditions = as_arrays(*condlist, *choicelist, default)[: len(condlist)]
    result, *choices = promoted(default, *choicelist, device=conditions[0]._device)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        if condition.dtype != bool_:
            raise DTypeError(f"conditions must be booleans, but one has dtype {condition.dtype}")
        result = chosen_by(condition, choice, result)
    return result


@named
def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: IndexMode = "raise") -> None:
    """Write values, repeated as needed, at flat indices."""
    x = as_target(a)
    x.flat[in_range(as_indices("ind", as_array_beside(x, ind)), x.size, mode).ravel()] = v


@named
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write values at the positions that `take_along_axis` reads."""
    if axis is None:
        put(arr, indices, values)
    else:
        x, key = key_along_axis(as_target(arr), indices, axis)
        as_target(arr, x._device)[key] = values


def _mask_and_values(x: Array, mask: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
    chosen = as_array_beside(x, mask).astype(bool_, copy=False)
    if chosen.size != x.size:
        raise ShapeError(f"a mask of shape {chosen.shape} does not fit shape {x.shape}")
    return chosen.reshape(x.shape), asarray(values, x.dtype, device=x._device).ravel()


@named
def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where the mask holds, write the element that `values` has at that flat index, if repeated as needed."""
    x = as_target(a)
    chosen, source = _mask_and_values(x, mask, values)
    if source.size:
        x[...] = chosen_by(chosen, source[0] if source.size == 1 else resize(source, x.shape), x)


@numpy_on_host
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    """Where the mask holds, write one value after another, and start again when they run out."""
    x = as_target(arr)
    chosen, source = _mask_and_values(x, mask, vals)
    if not source.size:
        require(~chosen, "there are no values to place")
        return
    x[...] = chosen_by(
        chosen, gathered(source, (cumulative_sum(chosen.ravel()) - 1) % source.size).reshape(x.shape), x
    )


@named
def copyto(dst: Array, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True) -> None:
    """Copy `src`, which broadcasts, into `dst` wherever `where` holds."""
    x = as_target(dst)
    is_scalar = type(src) in PYTHON_SCALARS
    source = (
        asarray(src, with_scalar(x.dtype, type(src)), device=x._device)
        if is_scalar
        else as_array_beside(x, src)
    )
    require_castable(source.dtype, x.dtype, casting)
    if where is not True:
        source = chosen_by(
            broadcast_to(as_array_beside(x, where), x.shape), source.astype(x.dtype, copy=False), x
        )
    x[...] = source


@named
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    """Write values, repeated as needed, on the main diagonal. With `wrap`, it starts again below a square."""
    x = as_target(a)
    if x.ndim == 2:
        x.flat[: None if wrap else x.shape[1] ** 2 : x.shape[1] + 1] = val
    else:
        x.flat[:: sum(_side_of_cube(x) ** axis for axis in range(max(x.ndim, 1)))] = val
