"""Calling a Python function on an array's elements, lines or indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import asarray, zeros_like
from nnops._api.joining import stack
from nnops._api.manipulation import broadcast_to, expand_dims, moveaxis
from nnops._api.operands import arrays_in, as_array, as_array_beside, device_of
from nnops._api.searching import where
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import ShapeError, named
from nnops._base.nesting import map_leaves
from nnops._numpy.common import to_host
from nnops._numpy.grids import indices
from nnops._runtime.devices import DeviceLike
from nnops._runtime.recording import recording

__all__ = ["apply_along_axis", "apply_over_axes", "fromfunction", "ndenumerate", "piecewise", "vectorize"]


@named
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """Call a function on each line along an axis, in a Python loop. The axes of its result replace that axis."""
    x = as_array(arr)
    axis = arguments.axis_index(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    if 0 in lines.shape[:-1]:
        raise ShapeError(f"shape {x.shape} has no lines along axis {axis}, so the result's shape is unknown")
    results: list[Array] = []
    for index in np.ndindex(lines.shape[:-1]):
        dtype = results[0].dtype if results else None
        results.append(asarray(func1d(lines[index], *args, **kwargs), dtype, device=x._device))
    rank = results[0].ndim
    joined = stack(results).reshape(lines.shape[:-1] + results[0].shape)
    return moveaxis(joined, range(-rank, 0), range(axis, axis + rank))


@named
def apply_over_axes(func: Callable[[Array, int], Array], a: ArrayLike, axes: Ints) -> Array:
    """Call ``func(x, axis)`` for each axis in turn, on the result so far. An axis that it removes is put back."""
    x = as_array(a)
    for axis in arguments.axis_indices(axes, x.ndim):
        result = func(x, axis)
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


@named
def fromfunction(
    function: Callable[..., Any], shape: Ints, *, dtype: DTypeLike = float, device: DeviceLike | None = None,
    **kwargs: Any,
) -> Any:  # fmt: skip
    """Call a function once, with an array of the indices along each axis of a shape."""
    return function(*indices(shape, dtype, device=device), **kwargs)


@named
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    """Give each element the function, or constant, of the last condition that holds. One more serves the rest.

    In a compiled function, each function is called on the whole array, and so must work element by element.
    """
    x = as_array(x)
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    masks = [broadcast_to(as_array_beside(x, condition).astype(bool), x.shape) for condition in conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"{len(masks)} conditions take that many functions, or one more; got {len(funclist)}"
        )
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if recording.get() is not None or not callable(piece):
            result[...] = where(mask, piece(x, *args, **kw) if callable(piece) else piece, result)
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result


def vectorize(pyfunc: Callable[..., Any], otypes: Any = None, **options: Any) -> Callable[..., Any]:
    """Return a function that calls `pyfunc` on each element, with the options of `numpy.vectorize`.

    It is a Python loop on the host, whose results go back to the operands' device.
    """
    looped = np.vectorize(pyfunc, otypes, **options)

    @functools.wraps(pyfunc)
    def call(*args: Any, **kwargs: Any) -> Any:
        device = device_of([*args, *arrays_in((args, kwargs))])
        return map_leaves(
            lambda result: asarray(result, device=device), looped(*to_host(args), **to_host(kwargs))
        )

    return call


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Yield each index with its element, which is a NumPy scalar. The array is read once, at the start."""
    return np.ndenumerate(to_host(arr))
