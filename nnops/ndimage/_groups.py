"""The elements of an array, grouped by their labels, and the statistics that a `Tally` gives for each group.

The functions before `Groups` are a tally's terms. Each takes an element's value, its group's entry (such as a mean from
an earlier pass), its flat index and its coordinates, and gives one expression for each column of the table.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import zeros
from nnops._api.manipulation import broadcast_arrays, broadcast_to
from nnops._api.operands import as_array_beside, primitive
from nnops._api.searching import searchsorted, where
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_, comparable, float64, int64
from nnops._base.errors import DTypeError
from nnops._core import expression
from nnops._core.expression import Expr, apply, constant
from nnops._core.regions.problem import TallyOp, tally
from nnops._interop.call import Call, SameKind
from nnops.ndimage._arguments import host_values
from nnops.ndimage._windows import as_contiguous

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
    return [value.astype(comparable(value.dtype))]


def _where_extreme(value: Expr, extreme: Expr, term: Expr) -> list[Expr]:
    is_equal = apply("equal", value, extreme) | apply("isnan", value) & apply("isnan", extreme)
    return [expression.where(is_equal, term, constant(np.iinfo(term.dtype).min, term.dtype))]


def latest(value: Expr, extreme: Expr, flat: Expr, *others: Expr) -> list[Expr]:
    return _where_extreme(value, extreme, flat)


def earliest(value: Expr, extreme: Expr, flat: Expr, *others: Expr) -> list[Expr]:
    """Negated, as the greatest is taken."""
    return _where_extreme(value, extreme, -flat)


def bounds(value: Expr, entry: Expr, flat: Expr, *coordinates: Expr) -> list[Expr]:
    return [*(-place for place in coordinates), *coordinates]


class Groups:
    """SciPy's `labels` and `index`, as a table with a row for each integer from `first` on that `labels` may hold.

    `rows` has the row of each entry of `index`. Without a sequence of those, there is one group, which `is_single`.
    Its `labels` are a mask, unless it `is_whole`.
    """

    def __init__(self, input: ArrayLike, labels: ArrayLike | None, index: Any) -> None:
        self._call = Call((input,), labels)
        self.x, *given = broadcast_arrays(*self._call.arrays) if labels is not None else self._call.arrays
        wanted = np.array(True) if index is None or not given else host_values(index)
        if wanted.dtype.kind not in "biuf":
            raise DTypeError(f"index must be a label or a sequence of labels, got {index!r:.60}")
        self.is_single, self.is_whole = not wanted.ndim, not given
        self.first, self.count, self.rows = int(not self.is_whole), 1, np.zeros(wanted.shape, int)
        if self.is_whole or not wanted.size:
            self.labels = broadcast_to(zeros((), dtype=bool_, device=self.x.device), self.x.shape)
        elif self.is_single:
            self.labels = given[0] > 0 if index is None else given[0] == wanted.item()
        else:
            self._tabulate(given[0], wanted)

    def _tabulate(self, labels: Array, wanted: Any) -> None:
        if np.can_cast(labels.dtype, np.int64) and np.can_cast(wanted.dtype, np.int64):
            first, last = int(wanted.min()), int(wanted.max())
            if last - first < 2 * wanted.size + _SPARE_ROWS:
                self.labels, self.first, self.count = labels, first, last - first + 1
                self.rows = wanted.astype(int) - first
                return
        distinct, rows = np.unique(wanted, return_inverse=True)
        ordered = as_array_beside(labels, distinct)
        places = searchsorted(ordered, labels).clip(max=len(distinct) - 1)
        self.labels = where(ordered[places] == labels, places, -1)
        self.first, self.count, self.rows = 0, len(distinct), rows.reshape(wanted.shape)

    def values(self) -> Array:
        """Those of a single group."""
        return self.x.reshape(-1) if self.is_whole else self.x[self.labels]

    def members(self) -> tuple[Array, Array]:
        """The flat indices of the elements that are in any group, and their rows."""
        labels = self.labels.reshape(-1)
        (flat,) = ((labels >= self.first) & (labels < self.first + self.count)).nonzero()
        return flat, (labels[flat].astype(int64) - self.first).astype(np.min_scalar_type(self.count))

    def table(self, op: TallyOp, terms: Terms, entries: Array | None = None, x: Array | None = None) -> Array:
        """A column for each term. `entries` has a number for each row, and `x` takes the input's place."""
        entries = zeros(self.count, dtype=bool_, device=self.x.device) if entries is None else entries
        inputs = map(as_contiguous, (self.labels, self.x if x is None else x, entries))
        return primitive(tally, (op, terms, self.first, self.count), *inputs)

    def answer(self, found: Array) -> SameKind:
        """For a single group's number, or for a vector with one for each row."""
        if not self.is_single and not np.array_equal(self.rows, np.arange(self.count)):
            found = found[self.rows]
        result = self._call.answer(found._tensor)
        return result[()] if isinstance(result, np.ndarray) else result
