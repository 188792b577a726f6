"""Set functions. Unique values come in ascending order, and each NaN is distinct. They wait for the device."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import empty_like, full, ones
from nnops._api.joining import concat
from nnops._api.manipulation import reshape
from nnops._api.operands import as_array, as_arrays, is_on_host, mapped, on_host
from nnops._api.searching import argmax, nonzero, searchsorted, where
from nnops._api.sorting import argsort, sort
from nnops._api.statistics import cumulative_sum
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_
from nnops._base.errors import named
from nnops._base.interrupts import SHORT_SORT, if_long
from nnops._runtime.devices import CPU


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _is_first(ordered: Array) -> Array:
    """Marks the first of each run of equal values."""
    marks = ones(ordered.shape, dtype=bool_, device=ordered._device)
    marks[1:] = ordered[1:] != ordered[:-1]
    return marks


def _run_lengths(starts: Array, total: int) -> Array:
    return concat([starts, full(1, total, device=starts._device)])[1:] - starts


def _by_numpy(x: Array, **wanted: bool) -> list[Array]:
    unique = if_long(x.size > SHORT_SORT, partial(np.unique, equal_nan=False, **wanted))
    return [wrap(CPU, np.asarray(part)) for part in unique(x._tensor)]


@named
def unique_values(x: ArrayLike, /) -> Array:
    """Return the distinct elements.

    Parameters
    ----------
    x : array_like
        The input.
    """
    ordered = sort(reshape(x, -1), stable=False)
    return ordered[_is_first(ordered)]


@named
def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """Return the distinct ``values``, and the ``counts`` of each.

    Parameters
    ----------
    x : array_like
        The input.
    """
    ordered = sort(reshape(x, -1), stable=False)
    (starts,) = nonzero(_is_first(ordered))
    return UniqueCountsResult(ordered[starts], _run_lengths(starts, ordered.size))


@named
def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """Return the distinct ``values``, their first flat ``indices``, ``inverse_indices`` and ``counts``.

    Parameters
    ----------
    x : array_like
        The input.
    """
    x = as_array(x)
    if is_on_host(x):
        return UniqueAllResult(*_by_numpy(x, return_index=True, return_inverse=True, return_counts=True))
    flat = reshape(x, -1)
    order = argsort(flat)
    ordered = flat[order]
    marks = _is_first(ordered)
    (starts,), inverse = nonzero(marks), empty_like(order)
    inverse[order] = cumulative_sum(marks) - 1
    return UniqueAllResult(
        ordered[starts], order[starts], reshape(inverse, x.shape), _run_lengths(starts, x.size)
    )


@named
def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """Return the distinct ``values``, and ``inverse_indices`` into them that rebuild `x`.

    Parameters
    ----------
    x : array_like
        The input.
    """
    x = as_array(x)
    if is_on_host(x):
        return UniqueInverseResult(*_by_numpy(x, return_inverse=True))
    everything = unique_all(x)
    return UniqueInverseResult(everything.values, everything.inverse_indices)


@named
def isin(x1: ArrayLike, x2: ArrayLike, /, assume_unique: bool = False, invert: bool = False) -> Array:
    """Say which elements of `x1` equal some element of `x2`, or with `invert`, none.

    Parameters
    ----------
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.
    invert : bool
        Whether to negate the answer.
    assume_unique : bool
        A promise that neither has repeats. It does not change the answer.
    """
    (elements, members), invert = as_arrays(x1, x2), arguments.flag("invert", invert)
    if elements._device is CPU:
        return on_host(
            lambda a, b: np.isin(a, b, assume_unique, invert), [elements, members], elements.shape, bool_
        )
    # Signed and unsigned 64-bit integers would promote to a float, which rounds large values. Cast instead.
    if {elements.dtype.kind, members.dtype.kind} == {"i", "u"}:
        lowest, highest = np.iinfo(elements.dtype).min, np.iinfo(elements.dtype).max
        fits = reshape((members >= lowest) & (members <= highest), -1)
        members = reshape(members, -1).astype(elements.dtype)
        # A member that the cast has changed must not match, so replace it by one that fits, if there is any.
        members = where(fits, members, members[argmax(fits)]) if members.size else members
        return (isin(elements, members) & fits.any()) ^ invert
    ordered = sort(reshape(members, -1))
    first, past = searchsorted(ordered, elements), searchsorted(ordered, elements, side="right")
    found = (past > first) & ~mapped("isnan", elements)
    return ~found if invert else found
