"""Indexing and assignment, with NumPy's rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.host import is_foreign_array
from nnops._api.manipulation import along, permute_dims, reshape, unless_scalar
from nnops._api.masks import selected
from nnops._api.operands import (
    as_array_beside,
    as_first,
    counting,
    holds_placeholders,
    is_on_host,
    stored,
    unwrap,
)
from nnops._api.searching import nonzero
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import int64, uint64
from nnops._base.errors import DTypeError, ShapeError, named
from nnops._base.interrupts import LARGE_CALL
from nnops._base.operand import Operand
from nnops._base.options import IndexMode
from nnops._base.tensor import HostArray, Strided, Tensor, View, may_overlap, reshaped, split_first_axis
from nnops._core.expression import Expr, apply, placeholder, where
from nnops._core.indexing import problem as routines
from nnops._core.map.problem import elementwise, identity
from nnops._core.reduce.problem import Reduce, reduction
from nnops._runtime.devices import CPU, Device
from nnops._runtime.dispatch import assign, run
from nnops._runtime.host import Verdict, check_values, download, start_download, with_checks_last
from nnops._runtime.recording import recording

# Up to so many indices, a bounds check on the host is quicker than a reduction: on the CPU, and with a download.
_FEW, _FEW_TO_DOWNLOAD = 2**16, 2**13
_PARTS = 32


class Selection(NamedTuple):
    """A parsed index: a view for its slices and integers, and index arrays for that view's axes from `axis` on."""

    view: Array
    axis: int = 0
    indices: Sequence[Array] = ()
    named_axes: Sequence[int] = ()  # which axes of the original array those are, for error messages

    def check_bounds(self) -> None:
        """Raise IndexError for an index out of range. It waits for the device; in a trace it is deferred or skipped."""
        if (trace := recording.get()) is not None and not trace.will_run:
            return
        for index, axis, size in zip(
            self.indices, self.named_axes, self.view.shape[self.axis :], strict=False
        ):
            device, tensor = index._device, index._tensor
            if device is not CPU and type(tensor) is Strided and size and tensor.size > _FEW_TO_DOWNLOAD:
                # Reducing a few parts takes one launch, and reducing the whole would take two.
                parts = split_first_axis(tensor, math.gcd(tensor.shape[0], _PARTS))
                check = partial(_check_codes, device, axis, size, tensor.dtype.kind == "i")
                check_values(device, run(device, _farthest, (), (parts,)), check)
            elif tensor.size:
                check_values(device, tensor, partial(_check_indices, device, axis, size))

    def run(self, rule: Any, *values: Tensor, is_checked: bool = False) -> View:
        """Gather or, given `values`, scatter.

        On the CPU, NumPy checks the bounds itself, unless the indices are uint64 or there are no elements to move.
        """
        device, tensor = self.view._device, self.view._tensor
        indices, checks_itself = [], device is CPU and tensor.size and recording.get() is None
        for index in self.indices:
            places = index._tensor
            checks_itself = checks_itself and places.size and places.dtype != uint64
            is_ready = places.dtype == int64 and not (values and may_overlap(places, tensor))
            indices.append(places if is_ready else index.astype(int64)._tensor)
        if not (checks_itself or is_checked):
            self.check_bounds()
        try:
            return run(device, rule, (self.axis,), (tensor, *values, *indices), tensor if values else None)
        except IndexError:
            self.check_bounds()  # for the same message on every device
            raise

    def gather(self) -> View:
        if self.view._device is CPU:
            return self.run(routines.gather)
        return with_checks_last(self.run, routines.gather)


def _check_index(index: int, axis: int, size: int) -> None:
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {axis}, of size {size}")


def _farthest(operands: Sequence[Operand]) -> Reduce:
    """The highest code of an index, for each position along the first axis.

    Unsigned indices are their own codes, and signed ones are counted in the order 0, -1, 1, -2.
    """
    (x,), index = operands, placeholder(0, operands[0].dtype)
    highest = reduction([x], "maximum", tuple(range(1, x.ndim)), False, uint64)
    if x.dtype.kind == "u":
        return highest
    code = where(index < 0, apply("invert", index), index).astype(uint64) * 2 + (index < 0).astype(uint64)
    return replace(highest, term=code)


def _check_extremes(values: HostArray | Array, axis: int, size: int) -> None:
    lowest, highest = int(values.min()), int(values.max())
    _check_index(lowest if ~lowest >= highest else highest, axis, size)


def _check_indices(device: Device, axis: int, size: int, index: View) -> Verdict | None:
    """A device's kernels clamp their indices, so they can run before the verdict, unless the axis is empty."""
    if device is CPU or not size:
        _check_extremes(download(device, index) if index.size <= _FEW else wrap(device, index), axis, size)
        return None
    values = start_download(device, index)
    return lambda: _check_extremes(values(), axis, size)


def _check_codes(device: Device, axis: int, size: int, are_signed: bool, codes: View) -> Verdict:
    """Checks many indices by the few codes that `_farthest` has reduced them to."""
    values = start_download(device, codes)

    def verdict() -> None:
        code = max(values().tolist())
        _check_index((code >> 1) ^ -(code & 1) if are_signed else code, axis, size)

    return verdict


def _item(x: Array, item: Any) -> Any:
    """One part of a key, as None, an ellipsis, a slice, an int, or an Array of integers or booleans."""
    if item is None or item is ... or type(item) in (slice, int):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if not (
        isinstance(item, Array | bool | np.bool_) or is_foreign_array(item) or arguments.is_sequence(item)
    ):
        try:
            return operator.index(item)
        except TypeError:
            raise IndexError(f"{item!r} is not an integer, a slice, an ellipsis, None or an array") from None
    try:
        index = as_array_beside(x, item)
    except DTypeError as error:
        raise IndexError(
            f"an index array must hold integers of up to 64 bits, or booleans ({error})"
        ) from None
    if index.size == 0 and isinstance(item, list | tuple):
        return index.astype(int64)
    if index.dtype.kind not in "biu":
        raise IndexError(f"an index array must hold integers or booleans, not {index.dtype}")
    return index


def _is_mask(item: Any) -> bool:
    return type(item) is Array and item.dtype.kind == "b"


def _items(x: Array, key: Any) -> list[Any]:
    return [_item(x, item) for item in (key if isinstance(key, tuple) else (key,))]


def _select(x: Array, items: list[Any]) -> Selection:
    shape = x.shape
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    ellipses = sum(item is ... for item in items)
    if used > len(shape):
        raise IndexError(f"{used} indices are too many for shape {shape}")
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")

    basic: list[Any] = []
    parts: list[Any]
    indices: list[Array] = []
    named_axes: list[int] = []
    view_axes: list[int] = []
    places: list[int] = []  # the positions in the key of its arrays and integers
    axis = rank = 0  # the next axis of x, and the next of the view
    for place, item in enumerate(items if ellipses else (*items, ...)):
        if type(item) is Array:
            arrays = _positions(item, shape[axis : axis + item.ndim]) if _is_mask(item) else (item,)
            adds_axis = _is_mask(item) and not item.ndim
            parts = [None] if adds_axis else [slice(None)] * len(arrays)
            indices += arrays
            named_axes += range(axis, axis + len(arrays))
            view_axes += range(rank, rank + len(arrays))
        else:
            parts = [slice(None)] * (len(shape) - used) if item is ... else [item]
            if type(item) is int:
                _check_index(item, axis, shape[axis])
        places += [place] * (type(item) in (Array, int))
        basic += parts
        axis += sum(part is not None for part in parts)
        rank += sum(type(part) is not int for part in parts)
    view = wrap(x._device, x._tensor[(*basic, ...)])  # the ellipsis keeps a 0-d result an array
    if not indices:
        return Selection(view)
    if places[-1] - places[0] < len(places):
        return Selection(view, view_axes[0], tuple(indices), tuple(named_axes))
    # As in NumPy, if a slice separates the index arrays, their axes come first in the result.
    order = view_axes + [a for a in range(rank) if a not in view_axes]
    return Selection(permute_dims(view, order), 0, tuple(indices), tuple(named_axes))


def _check_mask(mask: Array, shape: tuple[int, ...]) -> None:
    if mask.ndim > len(shape) or any(m not in (0, n) for m, n in zip(mask.shape, shape, strict=False)):
        raise IndexError(f"a boolean index of shape {mask.shape} does not fit axes of shape {shape}")


def _positions(mask: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    _check_mask(mask, shape)
    return nonzero(mask if mask.ndim else reshape(mask, 1))


def _is_whole_mask(x: Array, items: list[Any]) -> bool:
    return len(items) == 1 and _is_mask(items[0]) and items[0].shape == x.shape


@named
def getitem(x: Array, key: Any) -> Array:
    items = _items(x, key)
    if _is_whole_mask(x, items):
        if is_on_host(x, items[0]):
            return wrap(CPU, selected(np.asarray(x._tensor), np.asarray(items[0]._tensor)))
        x, items = reshape(x, -1), [reshape(items[0], -1)]
    selection = _select(x, items)
    return wrap(x._device, selection.gather()) if selection.indices else selection.view


def _masked(x: Expr, mask: Expr, value: Expr) -> Expr:
    return where(mask, value.astype(x.dtype), x)


@named
def setitem(x: Array, key: Any, value: ArrayLike) -> None:
    items, device = _items(x, key), x._device
    if isinstance(value, list | tuple | bool | int | float | complex) and not holds_placeholders(value):
        value = np.asarray(value, x.dtype)
        value = wrap(CPU, value).to_device(device) if value.ndim else value[()]
    source = unwrap((x, value), True, device)[1][1]
    if _is_whole_mask(x, items) and not source.shape:  # no need to count the mask, or to wait
        if (
            type(x._tensor) is np.ndarray
            and type(source) is not Strided
            and is_on_host(items[0])
            and x._tensor.flags.writeable
            and x.size < LARGE_CALL
        ):
            x._tensor[items[0]._tensor] = source
        else:
            run(device, elementwise, (_masked,), (x._tensor, items[0]._tensor, source), x._tensor)
        return
    selection = _select(x, items)
    while not isinstance(source, np.generic) and source.shape[:1] == (1,):
        source = reshaped(source, source.shape[1:])
    if not selection.indices:
        assign(device, selection.view._tensor, source)
        return
    if source.dtype != x.dtype or isinstance(source, np.generic) or may_overlap(source, x._tensor):
        source = run(device, elementwise, (identity, x.dtype), (source,))
    selection.run(routines.scatter, source)


def _integer_indices(x: ArrayLike, indices: ArrayLike) -> tuple[Array, Array]:
    x = as_first(x, indices)
    index = _item(x, indices)
    if type(index) is not int and (type(index) is not Array or _is_mask(index)):
        raise IndexError("indices must be integers")
    return x, as_array_beside(x, index)


def in_range(index: Array, size: int, mode: IndexMode) -> Array:
    """Indices that are wrapped or clipped to an axis. With "raise" they stay as they are, and their use checks them."""
    mode = arguments.choice("mode", mode, get_args(IndexMode))
    if mode == "raise" or not size:
        return index
    index = index.astype(int64, copy=False)
    return index % size if mode == "wrap" else index.clip(0, size - 1)


@named
def take(
    x: ArrayLike,
    /,
    indices: ArrayLike,
    axis: int | None = None,
    out: Array | None = None,
    mode: IndexMode = "raise",
) -> Array:
    """Pick positions along an axis. By default the array is flattened first.

    Parameters
    ----------
    x : array_like
        The input.
    indices : array_like
        Integers. Negative ones count from the end, and one out of range raises `IndexError`.
    axis : int, optional
        By default, the array is flattened first.
    out : Array, optional
        Receives the result.
    mode : {"raise", "wrap", "clip"}
        What becomes of an index out of range.

    Examples
    --------
    >>> nn.take(nn.asarray([10, 20, 30]), [2, -3])
    Array([30, 10], dtype=int64, device='cpu')
    """
    array, indices = _integer_indices(x, indices)
    if unless_scalar(array, axis) is None:
        array, axis = reshape(array, -1), 0
    axis = arguments.axis_index(axis, array.ndim)
    return stored(array[along(axis, in_range(indices, array.shape[axis], mode))], out)


@named
def take_along_axis(x: ArrayLike, /, indices: ArrayLike, axis: int | None = -1) -> Array:
    """Pick positions along an axis, each line by its own indices, such as `argsort` gives.

    Parameters
    ----------
    x : array_like
        The input.
    indices : array_like
        Integers. Negative ones count from the end, and one out of range raises `IndexError`.
    axis : int
        The axis to work along. With None, the array is flattened first.
    """
    array, key = key_along_axis(x, indices, axis)
    return array[key]


def key_along_axis(x: ArrayLike, indices: ArrayLike, axis: int | None) -> tuple[Array, tuple[Array, ...]]:
    """The array, and the key that gives each of its lines along an axis its own indices."""
    array, indices = _integer_indices(x, indices)
    if axis is None:
        array, axis = reshape(array, -1), 0
    axis = arguments.axis_index(axis, array.ndim)
    if indices.ndim != array.ndim:
        raise ShapeError(
            f"x (shape {array.shape}) and indices (shape {indices.shape}) must have equally many axes"
        )
    others = (
        reshape(counting(n, array._device), (n, *[1] * (array.ndim - 1 - a)))
        for a, n in enumerate(array.shape)
        if a != axis
    )
    return array, tuple(indices if a == axis else next(others) for a in range(array.ndim))
