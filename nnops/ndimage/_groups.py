"""The elements of an array, grouped by their labels, and the statistics that a `Tally` gives for each group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import zeros
from nnops._api.manipulation import broadcast_arrays
from nnops._api.operands import as_array_beside, primitive
from nnops._api.searching import searchsorted, where
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_, float64, uint8, widened
from nnops._core import expression
from nnops._core.expression import Expr, apply, constant
from nnops._core.regions.problem import TallyOp, tally
from nnops._interop.call import Call, SameKind
from nnops._ops.staging import dense
from nnops.ndimage._arguments import on_host

Terms = Callable[..., Sequence[Expr]]

_SPARE_ROWS = 1024  # a table may have so many more rows than twice the labels that are asked for


def ones(*inputs: Expr) -> list[Expr]:
    return [constant(1, float64)]


def sums(value: Expr, *others: Expr) -> list[Expr]:
    return [value.astype(float64)]


def counts_and_sums(value: Expr, *others: Expr) -> list[Expr]:
    return [*ones(), *sums(value)]


def squared_deviations(value: Expr, mean: Expr, *others: Expr) -> list[Expr]:
    return [apply("square", value.astype(float64) - mean)]


def moments(value: Expr, entry: Expr, flat: Expr, *coordinates: Expr) -> list[Expr]:
    (mass,) = sums(value)
    return [mass, *(mass * place for place in coordinates)]


def values(value: Expr, *others: Expr) -> list[Expr]:
    return [value.astype(uint8 if value.dtype == bool_ else widened(value.dtype))]


def _if_it_is(value: Expr, extreme: Expr, term: Expr) -> list[Expr]:
    is_equal = apply("equal", value, extreme) | apply("isnan", value) & apply("isnan", extreme)
    return [expression.where(is_equal, term, constant(np.iinfo(term.dtype).min, term.dtype))]


def latest(value: Expr, extreme: Expr, flat: Expr, *others: Expr) -> list[Expr]:
    return _if_it_is(value, extreme, flat)


def earliest(value: Expr, extreme: Expr, flat: Expr, *others: Expr) -> list[Expr]:
    """Negated, as the greatest is taken."""
    return _if_it_is(value, extreme, -flat)


def bounds(value: Expr, entry: Expr, flat: Expr, *coordinates: Expr) -> list[Expr]:
    return [*(-place for place in coordinates), *coordinates]


def contiguous(x: Array) -> Array:
    return wrap(x._device, dense(x._device, x._tensor))


class Groups:
    """SciPy's `labels` and `index`, as a table with a row for each integer from `first` on that `labels` may hold.

    `rows` has the row of each entry of `index`. Without a sequence of those, there is one group, and it `is_single`.
    """

    def __init__(self, input: ArrayLike, labels: ArrayLike | None, index: Any) -> None:
        self._call = Call((input,), labels)
        x, *given = broadcast_arrays(*self._call.arrays)
        self.x, wanted = contiguous(x), np.array(True) if index is None or not given else on_host(index)
        self.is_single, self.first, self.count, self.rows = not wanted.ndim, 1, 1, np.zeros(wanted.shape, int)
        if not given:
            self.labels, self.first = zeros(x.shape, dtype=bool_, device=x.device), 0
        elif self.is_single:
            self.labels = contiguous(given[0] > 0 if index is None else given[0] == wanted.item())
        elif wanted.size:
            self._tabulate(given[0], wanted)
        else:
            self.labels = zeros(x.shape, dtype=bool_, device=x.device)

    def _tabulate(self, labels: Array, wanted: Any) -> None:
        if np.can_cast(labels.dtype, np.int64) and np.can_cast(wanted.dtype, np.int64):
            first, last = int(wanted.min()), int(wanted.max())
            if last - first < 2 * wanted.size + _SPARE_ROWS:
                self.labels, self.first, self.count = contiguous(labels), first, last - first + 1
                self.rows = wanted.astype(int) - first
                return
        distinct, rows = np.unique(wanted, return_inverse=True)
        ordered = as_array_beside(labels, distinct)
        places = searchsorted(ordered, labels).clip(max=len(distinct) - 1)
        self.labels = contiguous(where(ordered[places] == labels, places, -1))
        self.first, self.count, self.rows = 0, len(distinct), rows.reshape(wanted.shape)

    def table(self, op: TallyOp, terms: Terms, entries: Array | None = None, x: Array | None = None) -> Array:
        """A column for each term. `entries` has a number for each row, and `x` takes the input's place."""
        x = self.x if x is None else contiguous(x)
        entries = zeros(self.count, dtype=bool_, device=x.device) if entries is None else contiguous(entries)
        return primitive(tally, (op, terms, self.first, self.count), self.labels, x, entries)

    def picked(self, table: Array) -> Array:
        """Its rows in the order of `index`."""
        if self.is_single:
            return table[0]
        is_in_order = np.array_equal(self.rows, np.arange(self.count))
        return table if is_in_order else table[self.rows]

    def answer(self, table: Array) -> SameKind:
        result = self._call.answer(self.picked(table)._tensor)
        return result[()] if isinstance(result, np.ndarray) else result
