"""Reductions that leave NaN out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from nnops._api import searching, statistics
from nnops._api.array import Array
from nnops._api.elementwise.logic import isnan, logical_and
from nnops._api.operands import as_array, as_first, stored
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._core import expression
from nnops._core.expression import Expr
from nnops._numpy.common import numpy_on_host, require
from nnops._numpy.statistics import cumprod, cumsum

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum",
    "nanvar",
]  # fmt: skip


def _replaced(x: Array, fill: float) -> Array:
    return searching.where(isnan(x), fill, x) if x.dtype.kind in "fc" else x


def _zero_if_nan(x: Expr) -> Expr:
    return expression.where(expression.apply("isnan", x), 0, x)


def _present(x: Array, where: ArrayLike) -> ArrayLike:
    """A reduction's `where`, without the NaNs."""
    if x.dtype.kind not in "fc":
        return where
    return x == x if where is True else logical_and(x == x, where)


@named
def nansum(
    a: ArrayLike, axis: Ints | None = None, dtype: DTypeLike | None = None, out: Array | None = None,
    keepdims: bool = False, initial: Any = None, where: ArrayLike = True,
) -> Array:  # fmt: skip
    """Return `sum`, with NaN taken as zero."""
    x = as_first(a, where)
    if x.dtype.char in "fd" and x.ndim and dtype is None and initial is None and where is True:
        return stored(statistics.summed(_zero_if_nan, [x], axis, keepdims), out)
    return statistics.sum(_replaced(x, 0), axis, dtype, out, keepdims, initial, where)


@named
def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """Return `cumsum`, with NaN taken as zero."""
    return cumsum(_replaced(as_array(a), 0), axis, dtype, out)


@named
def nanprod(
    a: ArrayLike, axis: Ints | None = None, dtype: DTypeLike | None = None, out: Array | None = None,
    keepdims: bool = False, initial: Any = None, where: ArrayLike = True,
) -> Array:  # fmt: skip
    """Return `prod`, with NaN taken as one."""
    return statistics.prod(_replaced(as_first(a, where), 1), axis, dtype, out, keepdims, initial, where)


@named
def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """Return `cumprod`, with NaN taken as one."""
    return cumprod(_replaced(as_array(a), 1), axis, dtype, out)


@named
def nanmean(
    a: ArrayLike, axis: Ints | None = None, dtype: DTypeLike | None = None, out: Array | None = None,
    keepdims: bool = False, *, where: ArrayLike = True,
) -> Array:  # fmt: skip
    """Return `mean` of the elements that are not NaN."""
    x = as_first(a, where)
    return statistics.mean(x, axis, dtype, out, keepdims, where=_present(x, where))


@named
def nanvar(
    a: ArrayLike, axis: Ints | None = None, dtype: DTypeLike | None = None, out: Array | None = None,
    ddof: float = 0, keepdims: bool = False, *, where: ArrayLike = True, correction: float = 0,
) -> Array:  # fmt: skip
    """Return `var` of the elements that are not NaN."""
    x = as_first(a, where)
    return statistics.var(
        x, axis, dtype, out, ddof, keepdims, correction=correction, where=_present(x, where)
    )


@named
def nanstd(
    a: ArrayLike, axis: Ints | None = None, dtype: DTypeLike | None = None, out: Array | None = None,
    ddof: float = 0, keepdims: bool = False, *, where: ArrayLike = True, correction: float = 0,
) -> Array:  # fmt: skip
    """Return `std` of the elements that are not NaN."""
    x = as_first(a, where)
    return statistics.std(
        x, axis, dtype, out, ddof, keepdims, correction=correction, where=_present(x, where)
    )


def _extreme(
    find: Callable[..., Array], neutral: float, x: Array, axis: Ints | None, keepdims: bool, initial: Any,
    where: ArrayLike,
) -> Array:  # fmt: skip
    found = find(_replaced(x, neutral), axis, None, keepdims, initial, where)
    if x.dtype.kind != "f" or initial is not None:
        return found
    return searching.where(isnan(x).all(axis, keepdims=keepdims), math.nan, found)


def _position(
    find: Callable[..., Array], neutral: float, x: Array, axis: int | None, keepdims: bool
) -> Array:
    found = find(_replaced(x, neutral), axis, keepdims=keepdims)
    if x.dtype.kind == "f":
        require(~isnan(x).all(axis), "a slice holds nothing but NaN")
    return found


@numpy_on_host
def nanmax(
    a: ArrayLike, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False, initial: Any = None,
    where: ArrayLike = True,
) -> Array:  # fmt: skip
    """Return the largest element that is not NaN, or NaN if there is no other."""
    return stored(
        _extreme(statistics.max, -math.inf, as_first(a, where), axis, keepdims, initial, where), out
    )


@named
def nanargmax(
    a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """Return the index of the largest element that is not NaN. If there is none, it raises `ValueError`."""
    return stored(_position(searching.argmax, -math.inf, as_array(a), axis, keepdims), out)


@numpy_on_host
def nanmin(
    a: ArrayLike, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False, initial: Any = None,
    where: ArrayLike = True,
) -> Array:  # fmt: skip
    """Return the smallest element that is not NaN, or NaN if there is no other."""
    return stored(_extreme(statistics.min, math.inf, as_first(a, where), axis, keepdims, initial, where), out)


@named
def nanargmin(
    a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """Return the index of the smallest element that is not NaN. If there is none, it raises `ValueError`."""
    return stored(_position(searching.argmin, math.inf, as_array(a), axis, keepdims), out)
