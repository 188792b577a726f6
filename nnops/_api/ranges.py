"""Creating arrays whose elements depend on their position."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.creation import dtype_on, zeros
from nnops._api.manipulation import broadcast_arrays, reshape
from nnops._api.operands import as_array, as_arrays, counting, mapped, on_host
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, complex128, float64, int64, widened
from nnops._base.errors import named
from nnops._base.operand import require_matrices
from nnops._base.options import GridIndexing
from nnops._core.expression import Expr, where
from nnops._runtime.devices import CPU, DeviceLike, chosen_device, default_dtype
from nnops._runtime.host import call_on_host


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Array | np.ndarray | np.generic) else value


def _by_numpy(make: Callable[[], Any], size: int, dtype: DType) -> Array:
    return wrap(CPU, *call_on_host(CPU, make, (), [((size,), dtype)]))


def _line(index: Expr, start: Expr, step: Expr) -> Expr:
    dtype = widened(step.dtype)
    return index.astype(dtype) * step.astype(dtype) + start.astype(dtype)


@named
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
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


@named
def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Array:
    """Return `num` evenly spaced values from `start` to `stop`.

    Parameters
    ----------
    start, stop : int, float or complex
        The ends.
    num : int
        How many.
    dtype : dtype, optional
        By default, the default float or complex.
    device : Device or str, optional
        By default, the default device.
    endpoint : bool
        Whether `stop` is the last value, or the one after it.
    """
    start, stop, num = _number(start), _number(stop), arguments.integer("num", num, minimum=0)
    target = chosen_device(device)
    working = default_dtype(target, complex128 if isinstance(start + stop, complex) else float64)
    dtype = dtype_on(target, dtype, working)
    if target is CPU:
        return _by_numpy(lambda: np.linspace(start, stop, num, endpoint, dtype=dtype), num, dtype)
    step = (stop - start) / max(num - endpoint, 1)
    values = mapped(_line, counting(num, target), working.type(start), working.type(step))
    values[:1] = start
    if endpoint and num > 1:
        values[-1] = stop
    return (mapped("floor", values) if dtype.kind in "iu" else values).astype(dtype, copy=False)


@named
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Return a matrix of zeros with ones on a diagonal.

    Parameters
    ----------
    n_rows : int
        The height.
    n_cols : int, optional
        The width, by default the height.
    k : int
        Which diagonal: 0 is the main one, and those above it are positive.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    """
    result = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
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
    if x._device is CPU:
        return on_host(lambda a: (np.tril if is_lower else np.triu)(a, k), [x], x.shape, x.dtype)
    diagonal, column = counting(rows, x._device)[:, None] + k, counting(columns, x._device)
    return mapped(_unless_beyond, x, *((column, diagonal) if is_lower else (diagonal, column)))


@named
def tril(x: ArrayLike, /, *, k: int = 0) -> Array:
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
def triu(x: ArrayLike, /, *, k: int = 0) -> Array:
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
def meshgrid(*arrays: ArrayLike, indexing: GridIndexing = "xy") -> tuple[Array, ...]:
    """Return a grid's coordinates, one array for each of the vectors that span it.

    Parameters
    ----------
    *arrays : array_like
        The arrays, on one device.
    indexing : {"xy", "ij"}
        With "xy", the first two axes are swapped, as for images.
    """
    vectors, axes = as_arrays(*arrays), list(range(len(arrays)))
    if arguments.choice("indexing", indexing, get_args(GridIndexing)) == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    spread = [
        reshape(v, [v.size if a == axis else 1 for a in range(len(axes))])
        for v, axis in zip(vectors, axes, strict=True)
    ]
    return tuple(grid.copy() for grid in broadcast_arrays(*spread))
