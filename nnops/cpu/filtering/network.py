"""Builds the selection network of a rank filter, as a table that one kernel runs for any window and rank.

Each comparator works on a whole row of outputs. So a sorted column, or a merged pair of columns, is computed once and
read at several shifts by the windows that share it. Elements that can no longer have the rank are dropped on the way.
"""

import functools
from typing import NamedTuple

from nnops._core.filtering.merging import merged


class Wire(NamedTuple):
    """A row of values, read from `shift` on. Those below the number of input rows are inputs."""

    row: int
    shift: int = 0


class Comparator(NamedTuple):
    a: Wire
    b: Wire
    low: int | None  # the rows that it writes, if anything reads them
    high: int | None


class Network(NamedTuple):
    """Rows are reused once nothing needs their values, so there are few `rows` in all."""

    comparators: list[Comparator]
    result: Wire
    rows: int


Taps = tuple[tuple[int, int], ...]  # (column, input row), in order


def _selection(taps: Taps, rank: int, inputs: int) -> tuple[list[Comparator], Wire]:
    """Each comparator writes two new rows."""
    comparators: list[Comparator] = []

    def compare(a: Wire, b: Wire) -> tuple[Wire, Wire]:
        low = inputs + 2 * len(comparators)
        comparators.append(Comparator(a, b, low, low + 1))
        return Wire(low), Wire(low + 1)

    def too_low(count: int) -> int:
        """How many of so many taps' lowest values stay below the rank, whatever the other taps hold."""
        return max(0, rank - (len(taps) - count))

    def shifted(part: Taps) -> list[Wire]:
        left = part[0][0]
        found = candidates(tuple((column - left, row) for column, row in part))
        return [Wire(row, shift + left) for row, shift in found]

    @functools.cache
    def candidates(part: Taps) -> list[Wire]:
        """Those of the part's sorted values that may have the rank."""
        if len(part) == 1:
            return [Wire(part[0][1])]
        columns = sorted({column for column, _ in part})
        # After a power of two of columns, so that the halves of halves are alike.
        border = columns[(1 << (len(columns) - 1).bit_length()) // 2]
        cut = sum(column < border for column, _ in part) or len(part) // 2
        dropped = too_low(cut) + too_low(len(part) - cut)
        both = merged(shifted(part[:cut]), shifted(part[cut:]), compare)
        return both[too_low(len(part)) - dropped : rank + 1 - dropped]

    (result,) = shifted(taps)
    return comparators, result


@functools.lru_cache(maxsize=64)
def selection_network(taps: Taps, rank: int, inputs: int) -> Network:
    """Going backwards, a row is taken at its last reader, and is free before the comparator that writes it."""
    comparators, result = _selection(taps, rank, inputs)
    homes, free, kept = {row: row for row in range(inputs)}, list[int](), []

    def housed(wire: Wire) -> Wire:
        if wire.row not in homes:
            homes[wire.row] = free.pop() if free else len(homes)
        return Wire(homes[wire.row], wire.shift)

    result = housed(result)
    for a, b, *outputs in reversed(comparators):
        low, high = (homes.pop(row, None) for row in outputs)  # type: ignore[arg-type]
        if written := [row for row in (low, high) if row is not None]:
            free += written  # a comparator may overwrite its inputs, as it never reads behind itself
            kept.append(Comparator(housed(a), housed(b), low, high))
    return Network(kept[::-1], result, len(homes) + len(free))
