"""Statistical functions. float16 is accumulated in float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import dtype_on, empty
from nnops._api.manipulation import along, reshape, unless_scalar
from nnops._api.operands import as_array, mapped, primitive
from nnops._base import arguments
from nnops._base.arguments import Ints, axis_indices
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, floating, int64, require_real, uint64, widened
from nnops._base.errors import ShapeError, named
from nnops._core.expression import Expr, apply
from nnops._core.indexing import problem as routines
from nnops._core.reduce.problem import reduction


def reduced(x: Array, op: str, axis: Ints | None, keepdims: bool, dtype: DType) -> Array:
    return primitive(reduction, (op, unless_scalar(x, axis), keepdims, dtype), x)


def _total_dtype(x: Array, dtype: Any) -> DType:
    return dtype_on(x._device, dtype, {"b": int64, "i": int64, "u": uint64}.get(x.dtype.kind, x.dtype))


def _total(x: Array, op: str, axis: Ints | None, dtype: Any, keepdims: bool) -> Array:
    dtype = _total_dtype(x, dtype)
    return reduced(x, op, axis, keepdims, widened(dtype)).astype(dtype, copy=False)


def _count(x: Array, axis: Ints | None) -> int:
    return math.prod(x.shape[a] for a in axis_indices(axis, x.ndim))


@named
def sum(
    x: ArrayLike, /, *, axis: Ints | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """Add the elements up.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    dtype : dtype, optional
        Of the result, and of the arithmetic. By default that of `x`, with integers widened to 64 bits.
    keepdims : bool
        Whether the reduced axes stay, with size 1.

    Examples
    --------
    >>> nn.sum(nn.ones((2, 3), dtype=nn.uint8), axis=1)
    Array([3, 3], dtype=uint64, device='cpu')
    """
    return _total(as_array(x), "add", axis, dtype, keepdims)


@named
def prod(
    x: ArrayLike, /, *, axis: Ints | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """Multiply the elements together.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    dtype : dtype, optional
        Of the result, and of the arithmetic. By default that of `x`, with integers widened to 64 bits.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    """
    return _total(as_array(x), "multiply", axis, dtype, keepdims)


@named
def mean(
    x: ArrayLike, /, *, axis: Ints | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """Average the elements. No elements give NaN.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    dtype : dtype, optional
        By default that of `x`, or the default float for integers.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    """
    x = as_array(x)
    dtype = dtype_on(x._device, dtype, floating(x.dtype))
    return mapped(
        "divide", reduced(x, "add", axis, keepdims, widened(dtype)), _count(x, axis) or math.nan, dtype=dtype
    )


def _squared_distance(x: Expr, centre: Expr) -> Expr:
    difference = x.astype(centre.dtype) - centre
    return apply("square", apply("absolute", difference) if difference.dtype.kind == "c" else difference)


def _variance(x: Array, axis: Ints | None, correction: float, keepdims: bool) -> tuple[Array, DType]:
    """The variance before it is rounded, and the dtype to round it to."""
    dtype = dtype_on(x._device, None, floating(x.dtype))
    freedom = _count(x, axis) - arguments.real("correction", correction)
    squares = mapped(_squared_distance, x, mean(x, axis=axis, dtype=widened(dtype), keepdims=True))
    total = sum(squares, axis=axis, keepdims=keepdims)
    return total / (freedom if freedom > 0 else math.nan), np.finfo(dtype).dtype


@named
def var(
    x: ArrayLike, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """Return the variance.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    correction : float
        Subtracted from the number of elements before dividing: 1 gives the unbiased estimate.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    """
    variance, dtype = _variance(as_array(x), axis, correction, keepdims)
    return variance.astype(dtype, copy=False)


@named
def std(
    x: ArrayLike, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """Return the standard deviation.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    correction : float
        Subtracted from the number of elements before dividing: 1 gives the unbiased estimate.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    """
    variance, dtype = _variance(as_array(x), axis, correction, keepdims)
    return mapped("sqrt", variance, dtype=dtype)


@named
def max(x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """Return the largest element. Any NaN gives NaN.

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
    require_real(x=x.dtype)
    return reduced(x, "maximum", axis, keepdims, x.dtype)


@named
def min(x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """Return the smallest element. Any NaN gives NaN.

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
    require_real(x=x.dtype)
    return reduced(x, "minimum", axis, keepdims, x.dtype)


def _running(x: Array, op: str, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    if axis is None and x.ndim > 1:
        raise ShapeError(f"x has shape {x.shape}, so the axis must be given")
    x = x if x.ndim else reshape(x, 1)
    axis, dtype = arguments.axis_index(0 if axis is None else axis, x.ndim), _total_dtype(x, dtype)
    totals = primitive(routines.scan, (op, axis, widened(dtype)), x)
    if not arguments.flag("include_initial", include_initial):
        return totals.astype(dtype, copy=False)
    result = empty([n + (a == axis) for a, n in enumerate(x.shape)], dtype=dtype, device=x._device)
    result[along(axis, 0)], result[along(axis, slice(1, None))] = op == "multiply", totals
    return result


@named
def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """Return the running sums along an axis.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, optional
        It may be left out only for a vector.
    dtype : dtype, optional
        Of the result, and of the arithmetic. By default that of `x`, with integers widened to 64 bits.
    include_initial : bool
        Whether the result starts with the identity: 0 for a sum, and 1 for a product.
    """
    return _running(as_array(x), "add", axis, dtype, include_initial)


@named
def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """Return the running products along an axis.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int, optional
        It may be left out only for a vector.
    dtype : dtype, optional
        Of the result, and of the arithmetic. By default that of `x`, with integers widened to 64 bits.
    include_initial : bool
        Whether the result starts with the identity: 0 for a sum, and 1 for a product.
    """
    return _running(as_array(x), "multiply", axis, dtype, include_initial)
