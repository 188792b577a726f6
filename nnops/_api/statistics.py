"""Statistical functions. float16 is accumulated in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import dtype_on, empty, full
from nnops._api.manipulation import along, broadcast_to, reshape, unless_scalar
from nnops._api.operands import as_array, as_array_beside, as_first, mapped, primitive, scalar, stored
from nnops._base import arguments
from nnops._base.arguments import Ints, axis_indices
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, bool_, floating, int64, require_real, uint64, widened
from nnops._base.errors import ShapeError, named
from nnops._base.interrupts import LARGE_CALL
from nnops._core import expression
from nnops._core.expression import Expr, apply
from nnops._core.indexing import problem as routines
from nnops._core.reduce.problem import reduced_shape, reduction, sum_of_terms


def reduced(x: Array, op: str, axis: Ints | None, keepdims: bool, dtype: DType) -> Array:
    return primitive(reduction, (op, unless_scalar(x, axis), keepdims, dtype), x)


def summed(formula: Callable[..., Expr], arrays: Sequence[Array], axis: Ints | None, keepdims: bool) -> Array:
    """The sum of a formula of arrays that broadcast to the shape of the first. A large one stores no terms."""
    x, *others = arrays
    if x.size < LARGE_CALL:
        terms = mapped(formula, *arrays)
        return reduced(terms, "add", axis, keepdims, terms.dtype)
    return primitive(sum_of_terms, (formula, axis, keepdims), x, *(broadcast_to(y, x.shape) for y in others))


def _total_dtype(x: Array, dtype: Any) -> DType:
    return dtype_on(x._device, dtype, {"b": int64, "i": int64, "u": uint64}.get(x.dtype.kind, x.dtype))


def _mask(x: Array, where: ArrayLike) -> Array:
    return broadcast_to(as_array_beside(x, where).astype(bool_, copy=False), x.shape)


def masked(x: Array, where: ArrayLike, fill: Any) -> Array:
    """`x`, with `fill` in place of the elements that a reduction's `where` leaves out."""
    return x if where is True else mapped(expression.where, _mask(x, where), x, scalar(fill, x.dtype))


def _total(
    x: Array, op: str, axis: Ints | None, dtype: Any, keepdims: bool, initial: Any, where: ArrayLike
) -> Array:
    dtype = _total_dtype(x, dtype)
    total = reduced(masked(x, where, op == "multiply"), op, axis, keepdims, widened(dtype))
    if initial is not None:
        total = mapped(op, total, scalar(initial, total.dtype))
    return total.astype(dtype, copy=False)


def _count(x: Array, axis: Ints | None, keepdims: bool, where: ArrayLike) -> int | Array:
    """How many elements go into each result."""
    if where is True:
        return math.prod(x.shape[a] for a in axis_indices(axis, x.ndim))
    return reduced(_mask(x, where), "add", axis, keepdims, int64)


def _shared_among(total: Array, count: float | Array, dtype: DType) -> Array:
    """``total / count``, or NaN unless the count is positive."""
    if isinstance(count, Array):
        count = masked(count.astype(np.finfo(widened(floating(total.dtype))).dtype), count > 0, math.nan)
    elif count <= 0:
        count = math.nan
    return mapped("divide", total, count, dtype=dtype)


@named
def sum(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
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
    out : Array, optional
        Receives the result.
    initial : scalar, optional
        One more element for each result.
    where : array_like
        Which elements count. It broadcasts to `x`.

    Examples
    --------
    >>> nn.sum(nn.ones((2, 3), dtype=nn.uint8), axis=1)
    Array([3, 3], dtype=uint64, device='cpu')
    """
    return stored(_total(as_first(x, where), "add", axis, dtype, keepdims, initial, where), out)


@named
def prod(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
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
    out : Array, optional
        Receives the result.
    initial : scalar, optional
        One more element for each result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    return stored(_total(as_first(x, where), "multiply", axis, dtype, keepdims, initial, where), out)


@named
def mean(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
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
    out : Array, optional
        Receives the result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    x = as_first(x, where)
    dtype = dtype_on(x._device, dtype, floating(x.dtype))
    total = reduced(masked(x, where, 0), "add", axis, keepdims, widened(dtype))
    return stored(_shared_among(total, _count(x, axis, keepdims, where), dtype), out)


def _squared_distance(x: Expr, centre: Expr) -> Expr:
    difference = x.astype(centre.dtype) - centre
    return apply("square", apply("absolute", difference) if difference.dtype.kind == "c" else difference)


def _variance(
    x: Array, axis: Ints | None, dtype: Any, ddof: float, correction: float, keepdims: bool, where: ArrayLike
) -> tuple[Array, DType]:
    """The variance before it is rounded, and the dtype to round it to."""
    if arguments.real("ddof", ddof) and arguments.real("correction", correction):
        raise ValueError("ddof and correction are two names for one option, so give only one")
    dtype = dtype_on(x._device, dtype, floating(x.dtype))
    working = widened(np.result_type(dtype, 1j) if x.dtype.kind == "c" else dtype)
    freedom = _count(x, axis, keepdims, where) - (ddof or arguments.real("correction", correction))
    centre = mean(x, axis, working, keepdims=True, where=where)
    if where is True:
        total = summed(_squared_distance, (x, centre), axis, keepdims)
    else:
        total = sum(mapped(_squared_distance, x, centre), axis, keepdims=keepdims, where=where)
    return _shared_among(total, freedom, total.dtype), np.finfo(dtype).dtype


@named
def var(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0.0,
    where: ArrayLike = True,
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
    ddof : float
        NumPy's name for `correction`.
    dtype : dtype, optional
        A float to compute in.
    out : Array, optional
        Receives the result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    variance, dtype = _variance(as_first(x, where), axis, dtype, ddof, correction, keepdims, where)
    return stored(variance.astype(dtype, copy=False), out)


@named
def std(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0.0,
    where: ArrayLike = True,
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
    ddof : float
        NumPy's name for `correction`.
    dtype : dtype, optional
        A float to compute in.
    out : Array, optional
        Receives the result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    variance, dtype = _variance(as_first(x, where), axis, dtype, ddof, correction, keepdims, where)
    return stored(mapped("sqrt", variance, dtype=dtype), out)


def _extreme(x: Array, op: str, axis: Ints | None, keepdims: bool, initial: Any, where: ArrayLike) -> Array:
    require_real(x=x.dtype)
    if initial is None:
        if where is not True:
            raise ValueError("where needs an initial value, as it may leave no element")
        return reduced(x, op, axis, keepdims, x.dtype)
    if not x.size:
        return full(reduced_shape(x.shape, axis, keepdims), initial, dtype=x.dtype, device=x._device)
    return mapped(
        op, reduced(masked(x, where, initial), op, axis, keepdims, x.dtype), scalar(initial, x.dtype)
    )


@named
def max(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Array:
    """Return the largest element. Any NaN gives NaN.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    out : Array, optional
        Receives the result.
    initial : scalar, optional
        One more element for each result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    return stored(_extreme(as_first(x, where), "maximum", axis, keepdims, initial, where), out)


@named
def min(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Array:
    """Return the smallest element. Any NaN gives NaN.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    out : Array, optional
        Receives the result.
    initial : scalar, optional
        One more element for each result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    return stored(_extreme(as_first(x, where), "minimum", axis, keepdims, initial, where), out)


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
