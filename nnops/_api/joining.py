"""Manipulation that copies: joining, rolling and repeating."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.creation import empty
from nnops._api.indexing import take
from nnops._api.manipulation import along, broadcast_to, expand_dims, reshape, unless_scalar
from nnops._api.operands import as_array, as_array_beside, as_arrays, as_first, counting, on_host, stored
from nnops._api.searching import searchsorted
from nnops._api.statistics import cumulative_sum
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import int64
from nnops._base.errors import DTypeError, ShapeError, named
from nnops._base.interrupts import LARGE_CALL
from nnops._base.operand import Shape, require_countable
from nnops._runtime.devices import CPU, default_dtype
from nnops._runtime.host import prefers_numpy
from nnops._runtime.profiling import listening
from nnops._runtime.recording import recording


def joined_shape(shapes: Sequence[Shape], axis: int) -> tuple[int, Shape]:
    """The axis, counted from the front, and the shape of arrays that are joined along it."""
    if not shapes:
        raise ValueError("there must be at least one array")
    first = shapes[0]
    axis = arguments.axis_index(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for shape in shapes:
        if (len(shape), shape[:axis], shape[axis + 1 :]) != (len(first), before, after):
            raise ShapeError(f"shapes {first} and {shape} may differ only along axis {axis}")
    return axis, (*before, sum(shape[axis] for shape in shapes), *after)


def _joined_at_once(arrays: Sequence[Any], axis: int) -> Array | None:
    """Small arrays on the CPU, such as a decoder's cache, for which checking would take longer than copying."""
    if type(arrays) not in (list, tuple) or recording.get() is not None or listening.get():
        return None
    if not all(type(x) is Array and type(x._tensor) is np.ndarray and x.size < LARGE_CALL for x in arrays):
        return None
    try:
        return wrap(CPU, np.concatenate([x._tensor for x in arrays], axis))
    except (ValueError, OverflowError):
        return None  # the usual way says it in our words


@named
def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have. With ``axis=None`` they are flattened first.

    Parameters
    ----------
    arrays : array_like
        The arrays, on one device.
    axis : int
        The axis to work along.

    Examples
    --------
    >>> nn.concat([nn.zeros((2, 3)), nn.ones((1, 3))]).shape
    (3, 3)
    """
    if type(axis) is int and (joined := _joined_at_once(arrays, axis)) is not None:
        return joined
    parts = [reshape(x, -1) if axis is None else x for x in as_arrays(*arrays)]
    axis, shape = joined_shape([x.shape for x in parts], 0 if axis is None else axis)
    first, edges = parts[0], [0, *itertools.accumulate(x.shape[axis] for x in parts)]
    dtype = default_dtype(first._device, np.result_type(*{x.dtype for x in parts}))
    if prefers_numpy(first._device) and math.prod(shape) < len(parts) * LARGE_CALL:
        return on_host(lambda *members: np.concatenate(members, axis), parts, shape, dtype)
    result = empty(shape, dtype=dtype, device=first._device)
    for x, (start, stop) in zip(parts, itertools.pairwise(edges), strict=True):
        result[along(axis, slice(start, stop))] = x
    return result


@named
def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Join arrays along an axis that they have. It is NumPy's name for `concat`.

    Parameters
    ----------
    arrays : array_like
        The arrays, on one device.
    axis : int
        The axis to work along.
    out : Array, optional
        Receives the result.
    dtype : dtype, optional
        By default, the one that the arrays promote to.
    """
    joined = concat(arrays, axis=axis)
    return stored(joined if dtype is None else joined.astype(dtype, copy=False), out)


@named
def stack(
    arrays: Sequence[ArrayLike], /, axis: int = 0, out: Array | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """Join arrays of one shape along a new axis.

    Parameters
    ----------
    arrays : array_like
        The arrays, on one device.
    axis : int
        The axis to work along.
    out : Array, optional
        Receives the result.
    dtype : dtype, optional
        By default, the one that the arrays promote to.
    """
    parts = as_arrays(*arrays)
    for x in parts:
        if x.shape != parts[0].shape:
            raise ShapeError(f"the arrays must have one shape, but {parts[0].shape} and {x.shape} differ")
    return concatenate(
        [expand_dims(x, arguments.integer("axis", axis)) for x in parts], axis, out, dtype=dtype
    )


@named
def roll(x: ArrayLike, /, shift: Ints, axis: Ints | None = None) -> Array:
    """Shift the elements along some axes, by default as if flattened. Those that pass the end wrap around.

    Parameters
    ----------
    x : array_like
        The input.
    shift : int or sequence of int
        One for all the axes, or one for each.
    axis : int or sequence of int, optional
        The axes.
    """
    x = as_array(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), sum(arguments.integers("shift", shift)), axis=0), x.shape)
    axes, shifts = arguments.integers("axis", axis), arguments.integers("shift", shift)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"shift {shifts} and axis {axes} must be equally long")
    totals = [0] * x.ndim
    for a, amount in zip(axes * (len(shifts) if len(axes) == 1 else 1), itertools.cycle(shifts)):
        totals[arguments.axis_index(a, x.ndim)] += amount
    pieces = [
        [(np.s_[s:], np.s_[:-s]), (np.s_[:s], np.s_[-s:])]
        if (s := total % max(n, 1))
        else [(np.s_[:], np.s_[:])]
        for total, n in zip(totals, x.shape, strict=True)
    ]
    result = empty(x.shape, dtype=x.dtype, device=x._device)
    for corner in itertools.product(*pieces):
        result[tuple(to for to, _ in corner)] = x[tuple(source for _, source in corner)]
    return result


@named
def tile(x: ArrayLike, /, reps: Ints) -> Array:
    """Repeat the whole array along each axis.

    Parameters
    ----------
    x : array_like
        The input.
    reps : sequence of int
        The copies along each of the last axes.
    """
    x, counts = as_array(x), arguments.integers("reps", reps, minimum=0)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape, strict=True))
    shape = tuple(map(math.prod, pairs))
    if prefers_numpy(x._device) and math.prod(shape) < LARGE_CALL:
        return on_host(lambda a: np.tile(a, counts), [x], shape, x.dtype)
    require_countable(shape)
    spaced = reshape(x, [n for _, size in pairs for n in (1, size)])
    return reshape(broadcast_to(spaced, [n for pair in pairs for n in pair]), shape, copy=True)


@named
def repeat(x: ArrayLike, /, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Repeat each element along an axis. By default the array is flattened first.

    Parameters
    ----------
    x : array_like
        The input.
    repeats : int or array_like
        One count, or one for each element. The latter waits for the device.
    axis : int, optional
        By default, the array is flattened first.
    """
    x = as_first(x, repeats)
    x, axis = (
        (reshape(x, -1), 0) if unless_scalar(x, axis) is None else (x, arguments.axis_index(axis, x.ndim))
    )
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        count = arguments.integer("repeats", repeats, minimum=0)
        if prefers_numpy(x._device):
            return on_host(lambda a: np.repeat(a, count, axis), [x], (*before, size * count, *after), x.dtype)
        spread = broadcast_to(expand_dims(x, axis + 1), (*before, size, count, *after))
        return reshape(spread, (*before, size * count, *after), copy=True)
    counts = as_array_beside(x, repeats)
    if counts.dtype.kind not in "iu" and counts.size:
        raise DTypeError(f"repeats must be integers, but has dtype {counts.dtype}")
    counts = broadcast_to(counts.astype(int64, copy=False), (size,))
    if size and int(counts.min()) < 0:
        raise ValueError("repeats must not be negative")
    require_countable((*before, size * int(counts.max()) if size else 0, *after))
    if x._device is CPU:
        return wrap(CPU, np.repeat(np.asarray(x), np.asarray(counts), axis))
    ends = cumulative_sum(counts)
    positions = counting(int(ends[-1]) if size else 0, x._device)
    return take(x, searchsorted(ends, positions, side="right"), axis=axis)
