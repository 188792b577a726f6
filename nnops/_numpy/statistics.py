"""Averages, ranges, running totals and covariances."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from nnops._api import statistics
from nnops._api.array import Array
from nnops._api.creation import full
from nnops._api.elementwise.arithmetic import maximum
from nnops._api.elementwise.transcendental import sqrt
from nnops._api.joining import concat
from nnops._api.manipulation import moveaxis
from nnops._api.operands import as_array, as_array_beside, as_arrays, as_first, stored
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float64, floating
from nnops._base.errors import ShapeError, named
from nnops._numpy.common import cast_to, require
from nnops._numpy.shapes import diagonal, with_leading_axes

__all__ = ["amax", "amin", "average", "corrcoef", "cov", "cumprod", "cumsum", "ptp"]

amax = statistics.max
amin = statistics.min


@named
def ptp(a: ArrayLike, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the largest element minus the smallest."""
    x = as_array(a)
    return stored(x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims), out)


@named
def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """Return the running sums along an axis. By default the array is flattened first."""
    x = as_array(a)
    return stored(statistics.cumulative_sum(x.ravel() if axis is None else x, axis=axis, dtype=dtype), out)


@named
def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """Return the running products along an axis. By default the array is flattened first."""
    x = as_array(a)
    return stored(statistics.cumulative_prod(x.ravel() if axis is None else x, axis=axis, dtype=dtype), out)


def _weights_for(x: Array, weights: Array, axis: Ints | None) -> Array:
    """Weights in the shape of `x`, from that shape or from the shape of the averaged axes."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError(f"weights of shape {weights.shape}, for an array of shape {x.shape}, need an axis")
    axes = arguments.axis_indices(axis, x.ndim)
    if weights.shape != tuple(x.shape[a] for a in axes):
        raise ShapeError(f"weights of shape {weights.shape} do not fit axes {axes} of shape {x.shape}")
    return moveaxis(with_leading_axes(weights, x.ndim), range(-len(axes), 0), axes)


@overload
def average(
    a: ArrayLike, axis: Ints | None = None, weights: ArrayLike | None = None, returned: Literal[False] = False, *,
    keepdims: bool = False,
) -> Array: ...  # fmt: skip
@overload
def average(
    a: ArrayLike, axis: Ints | None = None, weights: ArrayLike | None = None, *, returned: Literal[True],
    keepdims: bool = False,
) -> tuple[Array, Array]: ...  # fmt: skip
@named
def average(
    a: ArrayLike, axis: Ints | None = None, weights: ArrayLike | None = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Array | tuple[Array, Array]:  # fmt: skip
    """Return the weighted mean and, if `returned`, the sum of the weights. That sum must not be zero."""
    x = as_first(a, weights)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        total: Any = x.size / max(mean.size, 1)
    else:
        shares = _weights_for(x, as_array_beside(x, weights), axis)
        shares = cast_to(shares, np.result_type(floating(x.dtype), shares.dtype))
        total = shares.sum(axis, keepdims=keepdims)
        require(total != 0, "average: the weights add up to zero", ZeroDivisionError)
        mean = (x * shares).sum(axis, keepdims=keepdims) / total
    return (mean, full(mean.shape, total, mean.dtype, device=x._device)) if returned else mean


def _variables(rowvar: bool, m: Array, y: ArrayLike | None, dtype: DTypeLike | None) -> Array:
    """A matrix with a row for each variable."""
    parts = [m] if y is None else as_arrays(m, y)
    if any(part.ndim > 2 for part in parts):
        raise ShapeError(f"it takes vectors and matrices, got shapes {[part.shape for part in parts]}")
    rows = [with_leading_axes(part, 2) for part in parts]
    is_by_columns = [not rowvar and m.ndim == 2, not rowvar and len(rows[-1]) != 1]
    rows = [part.T if turns else part for part, turns in zip(rows, is_by_columns, strict=False)]
    x = rows[0] if y is None else concat(rows)
    return cast_to(x, np.result_type(x.dtype, float64)) if dtype is None else x.astype(dtype, copy=False)


def _observation_weights(name: str, x: Array, values: ArrayLike) -> Array:
    weights = cast_to(as_array_beside(x, values), np.finfo(x.dtype).dtype)
    if weights.shape != x.shape[1:]:
        raise ShapeError(
            f"{name} must have shape {x.shape[1:]}, a weight for each observation; got {weights.shape}"
        )
    require(weights >= 0, f"{name} must not be negative")
    return weights


@named
def cov(
    m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: ArrayLike | None = None, aweights: ArrayLike | None = None, *, dtype: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """Return the covariance matrix of the rows of `m` and `y` or, without `rowvar`, of their columns.

    `fweights` counts how often each observation was made, and `aweights` says how much each is trusted.
    """
    x = _variables(rowvar, as_first(m, y, fweights, aweights), y, dtype)
    ddof = int(not bias) if ddof is None else arguments.integer("ddof", ddof)
    if fweights is None and aweights is None:
        centred = x - x.mean(1, keepdims=True)
        return ((centred @ centred.T.conj()) / float(max(x.shape[1] - ddof, 0))).squeeze()
    counts: Any = 1 if fweights is None else _observation_weights("fweights", x, fweights)
    trust: Any = 1 if aweights is None else _observation_weights("aweights", x, aweights)
    if fweights is not None:
        require(counts == counts.round(), "fweights must be whole numbers", TypeError)
    weights = counts * trust
    freedom = weights.sum() - ddof * (weights * trust).sum() / weights.sum()
    centred = x - average(x, 1, weights, keepdims=True)
    products: Array = centred @ (centred * weights).T.conj()
    return (products / maximum(freedom, 0)).squeeze()


@named
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    """Return Pearson's correlation between each two of the variables that `cov` would take."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = sqrt(diagonal(covariances).real)
    result = covariances / deviations[:, None] / deviations
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        part[...] = part.clip(-1, 1)  # rounding can pass 1
    return result
