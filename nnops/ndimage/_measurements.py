"""Measurements of labelled regions.

Each takes `labels`, which broadcast with the input, and an `index` of those to measure. A sequence gives a result for
each, and a number gives one. Without `index` all positive labels are one region, and without `labels` the whole
array is.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import zeros
from nnops._api.operands import as_array, as_array_beside, mapped, primitive
from nnops._api.parts import joined
from nnops._api.searching import searchsorted, where
from nnops._api.sorting import argsort
from nnops._base.array_like import ArrayLike
from nnops._base.collector import collector_paused
from nnops._base.dtypes import DType, float64, floating, int64
from nnops._base.errors import DTypeError, named
from nnops._base.forking import lazy_import
from nnops._base.tensor import HostArray
from nnops._core.indexing.problem import histogram as count_places
from nnops._interop.call import SameKind
from nnops._runtime.devices import default_dtype
from nnops.ndimage import _groups as terms
from nnops.ndimage._arguments import host_values, require_real
from nnops.ndimage._groups import Groups
from nnops.ndimage._order import Extreme

Index: TypeAlias = ArrayLike | range | None


def _parts(x: Array) -> list[Array]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else joined(*parts)


def _in_double(x: Array) -> Array:
    return x.astype(default_dtype(x.device, np.result_type(x.dtype, float64)))


def _means(groups: Groups, x: Array) -> tuple[Array, Array]:
    """Each group's mean, and its count."""
    table = groups.table("add", terms.counts_and_sums, x=x)
    return table[:, 1] / table[:, 0], table[:, 0]


@named
def sum_labels(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The sum of each region: in float64 for a sequence of labels, and else in the dtype of `nn.sum`.

    Examples
    --------
    >>> nn.ndimage.sum_labels(np.array([1, 2, 3, 4]), [1, 1, 2, 0], [1, 2])
    array([3., 3.])
    """
    groups = Groups(input, labels, index)
    if groups.is_single:
        return groups.answer(groups.values().sum())
    return groups.answer(
        _joined([groups.table("add", terms.sums, x=part)[:, 0] for part in _parts(groups.x)])
    )


@named
def sum(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """Another name for `sum_labels`."""
    return sum_labels(input, labels, index)


@named
def mean(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The mean of each region, or NaN for one that is empty."""
    groups = Groups(input, labels, index)
    if groups.is_single:
        return groups.answer(_in_double(groups.values().mean()))
    return groups.answer(_joined([_means(groups, part)[0] for part in _parts(groups.x)]))


def _variances(groups: Groups) -> Array:
    if groups.is_single:
        return _in_double(groups.values().var())
    total: Any = 0
    for part in _parts(groups.x):
        means, counts = _means(groups, part)
        total = total + groups.table("add", terms.squared_deviations, means, part)[:, 0] / counts
    return as_array(total)


@named
def variance(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The mean squared deviation of each region from its mean."""
    groups = Groups(input, labels, index)
    return groups.answer(_variances(groups))


@named
def standard_deviation(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The root of the `variance`."""
    groups = Groups(input, labels, index)
    return groups.answer(mapped("sqrt", _variances(groups)))


def _real_groups(input: ArrayLike, labels: ArrayLike | None, index: Index) -> Groups:
    groups = Groups(input, labels, index)
    require_real(input=groups.x.dtype)
    return groups


def _tuples(groups: Groups, rows: HostArray) -> Any:
    return (
        tuple(rows.tolist())
        if groups.is_single
        else list(map(tuple, rows.reshape(-1, groups.x.ndim).tolist()))
    )


@named
def center_of_mass(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> Any:
    """The coordinates of each region's centre, weighted by the input: a tuple, or a list of them.

    Examples
    --------
    >>> nn.ndimage.center_of_mass(np.array([[0, 1], [0, 3]]))
    (0.75, 1.0)
    """
    groups = _real_groups(input, labels, index)
    moments = np.asarray(groups.table("add", terms.moments))[groups.rows]
    return _tuples(groups, moments[..., 1:] / moments[..., :1])


def _extremes(groups: Groups, op: Extreme) -> Array:
    """An empty region has 0, but it is an error if it is the only one."""
    if groups.is_single:
        return groups.values().min() if op == "minimum" else groups.values().max()
    is_present = groups.table("add", terms.ones)[:, 0] > 0
    found = groups.table(op, terms.values)[:, 0].astype(groups.x.dtype)
    return where(is_present, found, zeros((), dtype=found.dtype, device=found.device))


def _positions(groups: Groups, op: Extreme) -> Any:
    """Of equal values it takes the first, but the last for the maxima of a sequence, as SciPy's sorting would."""
    if groups.is_single:
        best = groups.values().argmin() if op == "minimum" else groups.values().argmax()
        flat = np.asarray(best if groups.is_whole else groups.members()[0][best])
    else:
        extremes = groups.table(op, terms.values)[:, 0]
        table = groups.table("maximum", terms.earliest if op == "minimum" else terms.latest, extremes)
        found = np.asarray(table)[groups.rows, 0]
        flat = np.where(found == np.iinfo(found.dtype).min, 0, np.abs(found))
    return _tuples(groups, np.stack(np.unravel_index(flat, (1, *groups.x.shape)), -1)[..., 1:])


@named
def minimum(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The least value in each region, or 0 for one that is empty."""
    groups = _real_groups(input, labels, index)
    return groups.answer(_extremes(groups, "minimum"))


@named
def maximum(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The greatest value in each region, or 0 for one that is empty."""
    groups = _real_groups(input, labels, index)
    return groups.answer(_extremes(groups, "maximum"))


@named
def minimum_position(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> Any:
    """The coordinates of each region's least value: a tuple, or a list of them."""
    return _positions(_real_groups(input, labels, index), "minimum")


@named
def maximum_position(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> Any:
    """The coordinates of each region's greatest value: a tuple, or a list of them."""
    return _positions(_real_groups(input, labels, index), "maximum")


@named
def extrema(
    input: ArrayLike, labels: ArrayLike | None = None, index: Index = None
) -> tuple[Any, Any, Any, Any]:
    """`minimum`, `maximum`, `minimum_position` and `maximum_position`."""
    groups = _real_groups(input, labels, index)
    least, greatest = (groups.answer(_extremes(groups, op)) for op in get_args(Extreme))
    return least, greatest, _positions(groups, "minimum"), _positions(groups, "maximum")


def _counts(places: Array, bins: int) -> Array:
    return primitive(count_places, (bins,), places)


@named
def median(input: ArrayLike, labels: ArrayLike | None = None, index: Index = None) -> SameKind:
    """The middle value of each region or the mean of the middle two, or NaN for one that is empty."""
    groups = _real_groups(input, labels, index)
    if groups.is_single:
        return groups.answer(lazy_import("nnops._numpy").median(groups.values()))
    flat, rows = groups.members()
    values, counts = groups.x.reshape(-1)[flat], _counts(rows, groups.count)
    dtype: DType = default_dtype(flat.device, floating(values.dtype))
    if not flat.size:
        return groups.answer(zeros(groups.count, dtype=dtype, device=flat.device) + math.nan)
    order = argsort(values, stable=values.itemsize <= 2)
    ordered, ends = values[order[argsort(rows[order], stable=True)]], counts.cumsum()
    middles = ends - 1 - counts // 2, ends - (counts + 1) // 2
    low, high = (ordered[middle.clip(0, flat.size - 1)].astype(dtype) for middle in middles)
    return groups.answer(where(counts == 0, math.nan, (low + high) / 2))


@named
def histogram(
    input: ArrayLike, min: float, max: float, bins: int, labels: ArrayLike | None = None, index: Index = None
) -> HostArray | None:
    """Each region's counts in equal bins from `min` to `max`, on the host.

    As in SciPy, a sequence of labels gives an array of objects, in which an empty region has None.
    """
    groups = _real_groups(input, labels, index)
    if bins < 1 or not min <= max:
        raise ValueError(f"there must be a bin, and min must not exceed max; got {bins} from {min} to {max}")
    edges = np.linspace(min, max, bins + 1)
    if groups.is_single:
        values = groups.values()
        counted, _ = lazy_import("nnops._numpy").histogram(values, edges)
        return np.asarray(counted) if values.size or index is None else None
    flat, rows = groups.members()
    values = _in_double(groups.x.reshape(-1)[flat])
    # What lies outside goes to one more bin, which is the first.
    places = where(values <= max, searchsorted(as_array_beside(values, edges[:-1]), values, side="right"), 0)
    table = _counts(rows.astype(int64) * (bins + 1) + places, groups.count * (bins + 1))
    results = np.empty(groups.count, object)
    for row, counts in enumerate(np.asarray(table).reshape(-1, bins + 1)):
        results[row] = counts[1:] if counts.any() else None
    return results[groups.rows]


def _by_row(groups: Groups) -> list[HostArray]:
    """For each row, the flat indices of its elements in order, on the host."""
    flat, rows = groups.members()
    return np.split(
        np.asarray(flat[argsort(rows, stable=True)]), np.asarray(_counts(rows, groups.count)).cumsum()[:-1]
    )


@named
def labeled_comprehension(
    input: ArrayLike,
    labels: ArrayLike | None,
    index: Index,
    func: Callable[..., Any],
    out_dtype: DTypeLike,
    default: Any,
    pass_positions: bool = False,
) -> Any:
    """Call `func` with each region's values, and with `pass_positions` their flat indices too, as NumPy arrays."""
    if labels is None and index is not None:
        raise ValueError("index without defined labels")
    groups = Groups(input, labels, index)
    values, members = np.asarray(groups.x).ravel(), _by_row(groups)

    def measured(flat: HostArray) -> Any:
        return func(values[flat], flat) if pass_positions else func(values[flat])

    if index is None:
        return measured(members[0])
    results = np.empty(groups.rows.shape, out_dtype)
    for place, row in np.ndenumerate(groups.rows):
        results[place] = measured(members[row]) if members[row].size else default
    return results[()]


@named
def find_objects(input: ArrayLike, max_label: int = 0) -> list[tuple[slice, ...] | None]:
    """For each label from 1 to `max_label`, by default the greatest: the slices of its bounding box, or None.

    Examples
    --------
    >>> nn.ndimage.find_objects(np.array([1, 1, 0, 3]))
    [(slice(0, 2, None),), None, (slice(3, 4, None),)]
    """
    labels = as_array(input)
    if labels.dtype.kind not in "biu":
        raise DTypeError(f"the labels must be integers, got {labels.dtype}")
    count = int(max_label if max_label >= 1 else labels.max())
    if count < 1:
        return []
    groups = Groups(vector := labels.reshape(labels.shape or 1), vector, np.arange(1, count + 1))
    table = np.asarray(groups.table("maximum", terms.bounds))
    starts, lasts = np.split(table.T, 2)
    boxes = zip(
        *(map(slice, (-a).tolist(), (b + 1).tolist()) for a, b in zip(starts, lasts, strict=True)),
        strict=True,
    )
    with collector_paused():
        found = zip(boxes, (lasts[0] >= 0).tolist(), strict=True)
        return [box[: labels.ndim] if is_present else None for box, is_present in found]


@named
def value_indices(arr: ArrayLike, *, ignore_value: int | None = None) -> dict[Any, tuple[HostArray, ...]]:
    """For each value in an array of integers, the coordinates that `nonzero` would give for it, as NumPy arrays."""
    x = host_values(arr)
    if x.dtype.kind not in "iu":
        raise ValueError(f"Parameter 'arr' must be an integer array, got {x.dtype}")
    flat = np.arange(x.size) if ignore_value is None else np.flatnonzero(x != ignore_value)
    if not (values := x.ravel()[flat]).size:
        return {}
    # NumPy sorts short integers by radix.
    is_short = x.itemsize > 2 and int(values.max()) - int(values.min()) < 2**16
    order = np.argsort((values - values.min()).astype(np.uint16) if is_short else values, kind="stable")
    ordered, places = values[order], np.unravel_index(flat[order], x.shape)
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(ordered)]
    return {ordered[a]: tuple(axis[a:b] for axis in places) for a, b in itertools.pairwise(edges)}
