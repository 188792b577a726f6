"""Large sorts, by NumPy's vectorised quicksort on all the threads. There is nothing to compile."""

import numpy as np

from nnops._base.dtypes import uint64
from nnops._base.interrupts import LARGE_CALL, SHORT_SORT, if_long
from nnops._base.settings import threads
from nnops._base.slices import Key, cut, for_each, whole_lines
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Plan
from nnops._core.indexing.problem import Sort

_SLICE = 2**16  # elements, whose temporaries stay in a core's cache


def _sort_in_place(rows: HostArray, is_shared: bool) -> None:
    """If the threads share a row, they split it at its median, and so on, until each has a part."""
    if not is_shared:
        rows.sort()
        return
    parts = list(rows)
    while len(parts) < threads.count and len(parts[0]) >= 2 * _SLICE:
        for_each(lambda part: part.partition(len(part) // 2), parts)
        parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
    for_each(np.ndarray.sort, parts)


def _has_two_zeros(rows: HostArray) -> bool:
    if len(rows) > 1:
        return bool(np.count_nonzero(rows == 0) > 1)
    zero = rows.dtype.type(0)
    return bool(rows[0].searchsorted(zero, "right") - rows[0].searchsorted(zero) > 1)


def _sort(out: HostArray, x: HostArray, is_shared: bool) -> None:
    """Quicksort isn't stable, but only the two zeros can tell."""
    rows = out.reshape(-1, x.shape[-1])
    if is_shared:
        for_each(lambda key: np.copyto(out[key], x[key]), cut(x.shape, range(x.ndim), LARGE_CALL))
    else:
        out[...] = x
    _sort_in_place(rows, is_shared)
    if x.dtype.kind == "f" and _has_two_zeros(rows):
        out[out == 0] = x[x == 0]


def _ranks(x: HostArray) -> HostArray:
    """uint64 numbers from zero up, in the order of the values. The two zeros are equal, and so are all NaNs."""
    if x.dtype.kind == "f":
        bits = x.view(f"i{x.itemsize}")
        highest, signs = np.iinfo(bits.dtype).max, bits >> (8 * x.itemsize - 1)
        is_nan, x = np.isnan(x), ((bits & highest) ^ signs) - signs
        x[is_nan] = highest
    ranks = x.astype(uint64, order="C")
    ranks -= x.min().astype(uint64)
    return ranks


def _argsort(out: HostArray, x: HostArray, is_shared: bool) -> None:
    """Sorts words that hold a value's rank above its index, which makes quicksort stable.

    If the rank's lowest bits don't fit, neighbours that agree in the others are put in order afterwards.
    """
    length = x.shape[-1]
    order, ranks = out.reshape(-1, length), _ranks(x).reshape(-1, length)
    words, index_bits = order.view(uint64), (length - 1).bit_length()
    dropped = max(int(ranks.max()).bit_length() + index_bits - 64, 0)
    np.left_shift(ranks >> dropped if dropped else ranks, index_bits, out=words)
    words |= np.arange(length, dtype=uint64)
    _sort_in_place(words, is_shared)
    is_tied = np.zeros(words.shape, bool)
    if dropped:
        np.less(words[:, 1:] ^ words[:, :-1], 1 << index_bits, out=is_tied[:, 1:])
    words &= (1 << index_bits) - 1
    if is_tied.any():
        is_tied[:, :-1] |= is_tied[:, 1:]
        rows, columns = np.nonzero(is_tied)
        indices = order[rows, columns]
        order[rows, columns] = indices[np.lexsort((ranks[rows, indices], rows))]


class LargePlan(Plan):
    def __init__(self, problem: Sort, config: None) -> None:
        self._problem = problem

    def _sort_slice(self, out: HostArray, x: HostArray, is_shared: bool) -> None:
        gives_indices = self._problem.gives_indices
        # Complex numbers have no ranks here, and for narrow dtypes NumPy's own argsort is a quicker radix sort.
        if x.dtype.kind == "c" or (gives_indices and x.itemsize < 4):
            out[...] = self._problem.on_host(x)
        else:
            (_argsort if gives_indices else _sort)(out, x, is_shared)

    def _sort_all(self, out: HostArray, x: HostArray) -> None:
        def sort_rows(key: Key) -> None:
            self._sort_slice(out[key], x[key], False)

        if x.size // x.shape[-1] < threads.count:
            self._sort_slice(out, x, True)
        else:
            for_each(sort_rows, whole_lines(x.shape, x.ndim - 1, _SLICE))

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        if_long(out.shape[-1] > SHORT_SORT, self._sort_all)(out, inputs[0])


def _refusal(problem: Sort) -> str | None:
    return None if problem.x.size >= _SLICE else "one call of NumPy is as fast"


SORT = Algorithm[Sort]("threads", LargePlan, _refusal)
