"""Creating arrays whose elements depend on their position."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, get_args, overload

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray, dtype_on, zeros
from nnops._api.manipulation import broadcast_arrays, moveaxis, reshape
from nnops._api.operands import as_array, as_arrays, as_operands, counting, mapped, on_host
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, complex128, float64, floating, int64, widened
from nnops._base.errors import named
from nnops._base.interrupts import LARGE_CALL
from nnops._base.operand import require_matrices
from nnops._base.options import GridIndexing
from nnops._base.tensor import is_placeholder
from nnops._core.expression import Expr, where
from nnops._runtime.devices import CPU, Device, DeviceLike, chosen_device, default_dtype
from nnops._runtime.host import call_on_host, prefers_numpy
from nnops._runtime.recording import resolved


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Array | np.ndarray | np.generic) else value


def _by_numpy(make: Callable[[], Any], size: int, dtype: DType) -> Array:
    return wrap(CPU, *call_on_host(CPU, make, (), [((size,), dtype)]))


def _line(index: Expr, start: Expr, step: Expr) -> Expr:
    dtype = widened(step.dtype)
    return index.astype(dtype) * step.astype(dtype) + start.astype(dtype)


@named
def arange(
    start: float | Array,
    stop: float | Array | None = None,
    step: float | Array = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """Return evenly spaced values from `start` up to, but without, `stop`.

    Parameters
    ----------
    start, stop : int or float
        With one number alone, the range runs from zero to it.
    step : int or float
        Not zero.
    dtype : dtype, optional
        By default int64, or the default float if any of the three is a float.
    device : Device or str, optional
        By default, the default device.
    """
    first, last, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    is_whole, target = all(isinstance(n, int) for n in (first, last, step)), chosen_device(device)
    dtype = dtype_on(target, dtype, int64 if is_whole else float64)
    if step == 0 or not math.isfinite((last - first) / step):
        raise ValueError(f"the range from {first} to {last} in steps of {step} has no end")
    size = max(0, -((first - last) // step) if is_whole else math.ceil((last - first) / step))
    if size == 0:
        return zeros(0, dtype=dtype, device=target)
    # As in NumPy, the first two values are rounded to the dtype, and the rest follow from them.
    head = np.array([first, first + step if size > 1 else first], dtype)
    if target is CPU and math.ceil((last - first) / step) == size:
        return _by_numpy(lambda: np.arange(first, last, step, dtype=dtype), size, dtype)
    return mapped(_line, counting(size, target), head[0], np.diff(head)[0], dtype=dtype)


def _between_numbers(start: Any, stop: Any, num: int, endpoint: bool, dtype: Any, target: Device) -> Array:
    working = default_dtype(target, complex128 if isinstance(start + stop, complex) else float64)
    dtype = dtype_on(target, dtype, working)
    if target is CPU:
        return _by_numpy(lambda: np.linspace(start, stop, num, endpoint, dtype=dtype), num, dtype)
    step = (stop - start) / max(num - endpoint, 1)
    values = mapped(_line, counting(num, target), working.type(start), working.type(step))
    return _with_exact_ends(values, start, stop, endpoint, dtype)


def _between_arrays(start: Array, stop: Array, num: int, endpoint: bool, dtype: Any) -> Array:
    step = (stop - start) / max(num - endpoint, 1)
    values = mapped(_line, reshape(counting(num, step._device), (num, *[1] * step.ndim)), start, step)
    return _with_exact_ends(values, start, stop, endpoint, dtype_on(step._device, dtype, step.dtype))


def _with_exact_ends(values: Array, start: ArrayLike, stop: ArrayLike, endpoint: bool, dtype: DType) -> Array:
    values[:1] = start
    if endpoint and len(values) > 1:
        values[-1] = stop
    return (mapped("floor", values) if dtype.kind in "iu" else values).astype(dtype, copy=False)


def _is_number(value: Any) -> bool:
    if isinstance(value, Array):
        return value.size == 1 and not is_placeholder(resolved(value._tensor))
    return not isinstance(value, list | tuple) and getattr(value, "size", 1) == 1


@overload
def linspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, retstep: Literal[False] = False,
    dtype: DTypeLike | None = None, axis: int = 0, *, device: DeviceLike | None = None,
) -> Array: ...  # fmt: skip
@overload
def linspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, *, retstep: Literal[True],
    dtype: DTypeLike | None = None, axis: int = 0, device: DeviceLike | None = None,
) -> tuple[Array, Any]: ...  # fmt: skip
@named
def linspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, retstep: bool = False,
    dtype: DTypeLike | None = None, axis: int = 0, *, device: DeviceLike | None = None,
) -> Array | tuple[Array, Any]:  # fmt: skip
    """Return `num` evenly spaced values from `start` to `stop`.

    Parameters
    ----------
    start, stop : number or array_like
        The ends. Arrays broadcast, and give a line for each pair of ends.
    num : int
        How many.
    endpoint : bool
        Whether `stop` is the last value, or the one after it.
    retstep : bool
        Whether to return the spacing too.
    dtype : dtype, optional
        By default, the default float or complex.
    axis : int
        Where the new axis goes among those of the ends.
    device : Device or str, optional
        By default, the default device, or that of ends with axes.
    """
    num = arguments.integer("num", num, minimum=0)
    if _is_number(start) and _is_number(stop):
        first, last = _number(start), _number(stop)
        values = _between_numbers(first, last, num, endpoint, dtype, chosen_device(device))
    else:
        first, last = (asarray(end, device=device or end._device) for end in as_operands(start, stop))
        common = default_dtype(first._device, floating(np.result_type(first.dtype, last.dtype)))
        first, last = first.astype(common, copy=False), last.astype(common, copy=False)
        values = _between_arrays(first, last, num, endpoint, dtype)
    values = moveaxis(values, 0, axis) if axis else values
    return (values, (last - first) / (num - endpoint if num > endpoint else math.nan)) if retstep else values


@named
def eye(
    n_rows: int,
    /,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """Return a matrix of zeros with ones on a diagonal.

    Parameters
    ----------
    n_rows : int
        The height.
    M : int, optional
        The width, by default the height.
    k : int
        Which diagonal: 0 is the main one, and those above it are positive.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    """
    result = zeros((n_rows, n_rows if M is None else M), dtype=dtype, device=device)
    k = arguments.integer("k", k)
    rows, columns = result.shape
    length = min(rows + min(k, 0), columns - max(k, 0))
    if length > 0:
        reshape(result, -1)[k if k > 0 else -k * columns :: columns + 1][:length] = True
    return result


def _unless_beyond(x: Expr, position: Expr, limit: Expr) -> Expr:
    return where(position > limit, False, x)


def _triangle(x: Array, k: int, is_lower: bool) -> Array:
    require_matrices(x.shape)
    rows, columns = x.shape[-2:]
    k = max(-rows, min(arguments.integer("k", k), columns))
    if prefers_numpy(x._device) and x.size < LARGE_CALL:
        return on_host(lambda a: (np.tril if is_lower else np.triu)(a, k), [x], x.shape, x.dtype)
    diagonal, column = counting(rows, x._device)[:, None] + k, counting(columns, x._device)
    return mapped(_unless_beyond, x, *((column, diagonal) if is_lower else (diagonal, column)))


@named
def tril(x: ArrayLike, /, k: int = 0) -> Array:
    """Return the matrices with zeros above a diagonal.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    k : int
        Which diagonal: 0 is the main one, and those above it are positive.
    """
    return _triangle(as_array(x), k, is_lower=True)


@named
def triu(x: ArrayLike, /, k: int = 0) -> Array:
    """Return the matrices with zeros below a diagonal.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    k : int
        Which diagonal: 0 is the main one, and those above it are positive.
    """
    return _triangle(as_array(x), k, is_lower=False)


@named
def meshgrid(
    *arrays: ArrayLike, indexing: GridIndexing = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Array, ...]:
    """Return a grid's coordinates, one array for each of the vectors that span it.

    Parameters
    ----------
    *arrays : array_like
        The arrays, on one device.
    indexing : {"xy", "ij"}
        With "xy", the first two axes are swapped, as for images.
    sparse : bool
        If true, each array has size 1 along the others' axes.
    copy : bool
        If false, the results are views.
    """
    vectors, axes = as_arrays(*arrays), list(range(len(arrays)))
    if arguments.choice("indexing", indexing, get_args(GridIndexing)) == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    spread = [
        reshape(v, [v.size if a == axis else 1 for a in range(len(axes))])
        for v, axis in zip(vectors, axes, strict=True)
    ]
    return tuple(grid.copy() if copy else grid for grid in (spread if sparse else broadcast_arrays(*spread)))
