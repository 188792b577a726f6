"""Counting values in bins. NumPy lays out the edges, from the data's extremes, so that they match its own exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.joining import stack
from nnops._api.manipulation import unstack
from nnops._api.operands import as_array_beside, as_arrays, as_first, on_host, primitive
from nnops._api.parts import joined
from nnops._api.searching import searchsorted, where
from nnops._api.utility import diff
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float64, require_real, uint8
from nnops._base.errors import ShapeError
from nnops._base.tensor import is_placeholder
from nnops._core.indexing import problem as routines
from nnops._numpy.common import (
    as_indices,
    cast_to,
    from_host,
    numpy_on_host,
    require,
    require_vectors,
    to_host,
)
from nnops._numpy.queries import ndim
from nnops._runtime.recording import resolved

__all__ = ["bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _counted(places: Array, bins: int, weights: Array | None) -> Array:
    """How many places equal each number below `bins`, or the sum of their weights in the widest float."""
    if weights is None:
        return primitive(routines.histogram, (bins,), places)
    if weights.dtype.kind == "c":
        return joined(_counted(places, bins, weights.real), _counted(places, bins, weights.imag))
    return primitive(routines.histogram, (bins,), places, cast_to(weights, float64))


def _weights_of(x: Array, weights: ArrayLike | None) -> Array | None:
    shares = None if weights is None else as_array_beside(x, weights)
    if shares is not None and shares.shape != x.shape:
        raise ShapeError(f"the weights have shape {shares.shape}, but the values have shape {x.shape}")
    return shares


@numpy_on_host
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    """Count how often each integer from 0 up occurs, or add up its weights. It waits for the device.

    In a compiled function the result has length `minlength`, and a value beyond that raises `ValueError`.
    """
    values, length = as_first(x, weights), arguments.integer("minlength", minlength, minimum=0)
    require_vectors(x=values)
    values = values if values.dtype.kind in "iu" else as_indices("x", values)
    if values.size:
        require(values.min() >= 0, "the values must not be negative")
        largest = values.max()
        if length and is_placeholder(resolved(largest._tensor)):
            require(largest < length, f"in a compiled function, the values must be below minlength, {length}")
        else:
            length = max(length, int(largest) + 1)
    return _counted(values, length, _weights_of(values, weights if values.size else None))


@numpy_on_host
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """Return the number of each value's bin, between rising or falling edges. `right` closes bins on the right."""
    values, edges = as_arrays(x, bins)
    require_real(x=values.dtype)
    require_vectors(bins=edges)
    is_falling = (edges[1:] < edges[:-1]).any()
    require(~(is_falling & (edges[1:] > edges[:-1])), "the bins must only rise, or only fall")
    places = searchsorted(where(is_falling, edges[::-1], edges), values, "left" if right else "right")
    return where(is_falling, len(edges) - places, places)


def _edges(x: Array, bins: Any, limits: Any, lay_out: Callable[[Any, Any, Any], Any]) -> Array:
    """The edges for a flat `x`. `lay_out` is NumPy's way to find them, from values, `bins` and `limits`."""
    require_real(a=x.dtype)
    if isinstance(bins, str):  # a rule, which looks at all of the data
        return from_host(lay_out(np.asarray(x), bins, to_host(limits)), x._device)
    if ndim(bins):
        edges = as_array_beside(x, bins)
        require_vectors(bins=edges)
        require(edges[1:] >= edges[:-1], "the bins must rise")
        return edges
    count, limits = arguments.integer("bins", bins, minimum=1), to_host(limits)
    without_data = lay_out(np.zeros(0, x.dtype), count, limits)
    if limits is not None or not x.size:
        return from_host(without_data, x._device)
    extremes = stack([x.min(), x.max()])
    dtype = lay_out(np.arange(2).astype(x.dtype), 1, None).dtype
    return on_host(lambda values: lay_out(values, count, None), [extremes], (count + 1,), dtype)


def _bin_of(x: Array, edges: Array) -> Array:
    """Each value's bin, of which the last includes its right edge. A value in no bin gets -1, or their number."""
    return searchsorted(edges, x, "right") - 1 - (x == edges[-1] if edges.size else 0)


def _as_numbers(x: Array) -> Array:
    return x.astype(uint8) if x.dtype.kind == "b" else x


@numpy_on_host
def histogram_bin_edges(a: ArrayLike, bins: ArrayLike | str = 10, range: Any = None) -> Array:
    """Return the edges that `histogram` would use."""
    return _edges(_as_numbers(as_first(a, bins)).ravel(), bins, range, np.histogram_bin_edges)


@numpy_on_host
def histogram(
    a: ArrayLike, bins: ArrayLike | str = 10, range: Any = None, density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    """Return the count, or the sum of the weights, in each bin, and the bins' edges.

    `bins` is the edges, a number of equal bins over `range`, or the name of one of NumPy's rules. With `density`, the
    histogram's area is 1.
    """
    x = _as_numbers(as_first(a, bins, weights))
    shares = _weights_of(x, weights)
    if isinstance(bins, str) and shares is not None:
        raise TypeError("a rule for the bins takes no weights")
    edges = histogram_bin_edges(x, bins, range)
    counts = _counted(_bin_of(x, edges), max(len(edges) - 1, 0), shares)
    counts = counts if shares is None else counts.astype(shares.dtype, copy=False)
    return counts / cast_to(diff(edges), float64) / counts.sum() if density else counts, edges


def _edges_of_one_axis(values: Any, bins: Any, limits: Any) -> Any:
    return np.histogramdd(values[:, None], [bins], [limits])[1][0]


@numpy_on_host
def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, list[Array]]:
    """Return `histogram` of points, and a list of edges. `sample` has a row for each point, or is a list of columns."""
    points = as_first(
        stack(sample, 1) if isinstance(sample, list | tuple) and ndim(sample[0]) else sample, weights
    )
    columns = unstack(points if points.ndim == 2 else points.reshape(len(points), 1), axis=1)
    each_bins = list(bins) if isinstance(bins, list | tuple) or ndim(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else list(range)
    if not len(each_bins) == len(limits) == len(columns):
        raise ShapeError(f"bins and range need an entry for each of {len(columns)} coordinates")
    edges = [_edges(*axis, _edges_of_one_axis) for axis in zip(columns, each_bins, limits, strict=True)]

    flat: Any = 0
    for column, own in zip(columns, edges, strict=True):
        place, size = _bin_of(column, own), len(own) - 1
        flat = where((place >= 0) & (place < size), flat * size + place, -1)  # once negative, it stays so
    shape = [len(own) - 1 for own in edges]
    counts = cast_to(_counted(flat, math.prod(shape), _weights_of(flat, weights)), float64).reshape(shape)
    if density:
        counts = counts / counts.sum()
        for axis, own in enumerate(edges):
            counts = counts / diff(own).reshape(-1, *[1] * (len(edges) - 1 - axis))
    return counts, edges


@numpy_on_host
def histogram2d(
    x: ArrayLike, y: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Return `histogram` of pairs, with `x` along the first axis, and the edges for `x` and for `y`."""
    is_shared = (isinstance(bins, list | tuple) or ndim(bins)) and len(bins) != 2
    counts, edges = histogramdd(
        stack([x, y], 1), [bins, bins] if is_shared else bins, range, density, weights
    )
    return counts, edges[0], edges[1]
