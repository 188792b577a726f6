"""Medians and quantiles. Each line is sorted, which puts its NaNs last, and then read at fractional positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import full
from nnops._api.elementwise.arithmetic import ceil, floor, maximum, minimum
from nnops._api.elementwise.logic import isnan
from nnops._api.manipulation import moveaxis
from nnops._api.operands import as_array, as_array_beside, as_first, counting, stored
from nnops._api.searching import where
from nnops._api.sorting import sort
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float64, floating, int64, require_real, widened
from nnops._base.errors import named
from nnops._core.reduce.problem import reduced_shape
from nnops._numpy.common import cast_to, gathered, numpy_if_small, require

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

Method: TypeAlias = Literal[
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf", "closest_observation",
    "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased", "normal_unbiased",
]  # fmt: skip


def _plotting_position(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where quantile q lies among n sorted values. Most are from Hyndman and Fan, "Sample quantiles in statistical
# packages" (1996). The first group picks one of the values, and the second goes between two.
_PICKING: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: ((n - 1) * q).round(),
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: (n * q).round() - 1,
}
_BLENDING: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q - 1) + floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


class _SortedLines:
    """The lines of an array along some axes, sorted. `counts` says how many elements of each line take part."""

    def __init__(self, x: Array, axis: Ints | None, keepdims: bool, skips_nan: bool) -> None:
        axes = arguments.axis_indices(axis, x.ndim)
        self.shape = reduced_shape(x.shape, axes, keepdims)
        lines, length = math.prod(self.shape), math.prod(x.shape[a] for a in axes)
        if not length:  # as if each line held one NaN
            x, length = full((lines, 1), math.nan, cast_to(x, floating(x.dtype)).dtype, device=x._device), 1
        else:
            x = moveaxis(x, axes, range(-len(axes), 0)).reshape(lines, length)
        self._sorted, self._starts = sort(x, stable=False), counting(lines, x._device) * length
        self._skips_nan = skips_nan
        # A line of nothing but NaN counts one of them, which is then its answer.
        self.counts = maximum((x == x).sum(1), 1) if skips_nan else full((), length, device=x._device)

    def at(self, positions: Array) -> Array:
        """The element at a position in each line, or in each row of positions. It is clipped to the line."""
        places = minimum(maximum(positions.astype(int64, copy=False), 0), self.counts - 1)
        values = gathered(self._sorted.ravel(), self._starts + places)
        last = self._sorted[:, -1]
        return (
            where(isnan(last), last, values) if values.dtype.kind in "fc" and not self._skips_nan else values
        )


def _median(a: ArrayLike, axis: Ints | None, keepdims: bool, skips_nan: bool) -> Array:
    lines = _SortedLines(as_array(a), axis, keepdims, skips_nan)
    low, high = lines.at((lines.counts - 1) // 2), lines.at(lines.counts // 2)
    dtype = floating(low.dtype)
    low, high = cast_to(low, widened(dtype)), cast_to(high, widened(dtype))
    return cast_to(where(low == high, low, (low + high) / 2), dtype).reshape(lines.shape)


def _quantile(
    a: ArrayLike, q: Any, whole: int, axis: Ints | None, method: Method, keepdims: bool, skips_nan: bool
) -> Array:
    """`whole` is the `q` that stands for the largest element."""
    x, method = as_first(a, q), arguments.choice("method", method, get_args(Method))
    require_real(a=x.dtype)
    given = as_array_beside(x, q)
    message = f"q must be from 0 to {whole}"
    if type(q) not in (int, float):
        require((given >= 0) & (given <= whole), message)
    elif not 0 <= q <= whole:
        raise ValueError(f"{message}, got {q}")
    if not skips_nan and any(not x.shape[a] for a in arguments.axis_indices(axis, x.ndim)):
        raise IndexError(f"an empty axis has no quantiles, and a has shape {x.shape}")
    lines = _SortedLines(x, axis, keepdims, skips_nan)
    counts, fractions = cast_to(lines.counts, float64), cast_to(given, float64).reshape(given.size, 1) / whole
    if method in _PICKING or (method == "linear" and whole == 1 and given.dtype.kind != "f"):
        return lines.at((_PICKING | _BLENDING)[method](counts, fractions)).reshape(given.shape + lines.shape)

    dtype = floating(x.dtype) if type(q) in (int, float) else np.result_type(x.dtype, floating(given.dtype))
    positions = _BLENDING[method](counts, fractions)
    below = floor(positions)
    low, high, share = (
        cast_to(y, widened(dtype)) for y in (lines.at(below), lines.at(below + 1), positions - below)
    )
    # Going from the nearer end keeps the result monotonic, and exact at both ends.
    blend = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return cast_to(blend, dtype).reshape(given.shape + lines.shape)


@numpy_if_small
def median(
    a: ArrayLike, axis: Ints | None = None, out: Array | None = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    """Return the middle element, or the mean of the middle two. `overwrite_input` allows `a` to be reordered."""
    return stored(_median(a, axis, keepdims, skips_nan=False), out)


@named
def nanmedian(
    a: ArrayLike, axis: Ints | None = None, out: Array | None = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    """Return `median` of the elements that are not NaN."""
    return stored(_median(a, axis, keepdims, skips_nan=True), out)


@numpy_if_small
def quantile(
    a: ArrayLike, q: ArrayLike, axis: Ints | None = None, out: Array | None = None, overwrite_input: bool = False,
    method: Method = "linear", keepdims: bool = False,
) -> Array:  # fmt: skip
    """Return the values below which the fractions `q` of the elements lie. The axes of `q` come first."""
    return stored(_quantile(a, q, 1, axis, method, keepdims, skips_nan=False), out)


@numpy_if_small
def percentile(
    a: ArrayLike, q: ArrayLike, axis: Ints | None = None, out: Array | None = None, overwrite_input: bool = False,
    method: Method = "linear", keepdims: bool = False,
) -> Array:  # fmt: skip
    """Return `quantile`, for `q` in percent."""
    return stored(_quantile(a, q, 100, axis, method, keepdims, skips_nan=False), out)


@named
def nanquantile(
    a: ArrayLike, q: ArrayLike, axis: Ints | None = None, out: Array | None = None, overwrite_input: bool = False,
    method: Method = "linear", keepdims: bool = False,
) -> Array:  # fmt: skip
    """Return `quantile` of the elements that are not NaN."""
    return stored(_quantile(a, q, 1, axis, method, keepdims, skips_nan=True), out)


@named
def nanpercentile(
    a: ArrayLike, q: ArrayLike, axis: Ints | None = None, out: Array | None = None, overwrite_input: bool = False,
    method: Method = "linear", keepdims: bool = False,
) -> Array:  # fmt: skip
    """Return `percentile` of the elements that are not NaN."""
    return stored(_quantile(a, q, 100, axis, method, keepdims, skips_nan=True), out)
