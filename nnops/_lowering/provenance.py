"""Finds where the elements of an image were before a chain of copies, such as shuffles, concatenations and rolls.

No strides can express that. But if each copy moves pixels and channels independently, an element's position is the sum
of an entry in a table of pixels and of one in a table of channels.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray, Strided, Symbol
from nnops._core.convolution.regrouping import MAX_RUNS
from nnops._lowering.copies import as_map
from nnops._lowering.graph import Node
from nnops._lowering.views import steps

Copies: TypeAlias = Mapping[Symbol, Sequence[Node]]  # that write each symbol. They don't overlap.

_NOWHERE = -(2**62)


class Part(NamedTuple):
    """Some `channels` of the image. The i-th of them has pixel p at ``rows[p] + columns[i]`` in the symbol."""

    symbol: Symbol
    channels: HostArray
    rows: HostArray
    columns: HostArray

    def picked(self, key: HostArray) -> "Part":
        return self._replace(channels=self.channels[key], columns=self.columns[key])


class Provenance(NamedTuple):
    """The image, with its channels in this `order`, is ``concat(runs, axis=1)[rows]``. Without `rows`, all in turn."""

    runs: list[Strided]
    rows: HostArray | None
    order: HostArray
    copies: list[Node]  # those on the way
    moved: int  # how many elements of the image they moved, all added up


def _positions(*axes: tuple[int, int]) -> HostArray:
    """Of all the indices in turn, given each axis's length and step."""
    found = np.zeros(1, np.int64)
    for length, step in axes:
        found = np.add.outer(found, np.arange(length) * step).ravel()
    return found


def _tables(copy: Node, width: int) -> tuple[HostArray, HostArray] | None:
    """With its target cut into rows of that width: what each row, and each column, adds to the source's position."""
    copy = as_map(copy)
    out, source = copy.out, copy.inputs[0]
    axes = [axis for axis in zip(out.shape, steps(out), steps(source), strict=True) if axis[0] > 1]
    outer, inner = (
        [axis for axis in axes if (axis[1] % width > 0) == is_inner] for is_inner in (False, True)
    )
    first_row, first_column = divmod(out.offset, width)
    reaches = [(n - 1) * step for n, step, _ in inner]
    lowest, highest = (first_column + sum(limit(reach, 0) for reach in reaches) for limit in (min, max))
    if lowest < 0 or highest >= width:
        return None
    rows, columns = np.full(out.buffer.layout.size // width, _NOWHERE), np.full(width, _NOWHERE)
    for table, own, first, unit, start in (
        (rows, outer, first_row, width, source.offset),
        (columns, inner, first_column, 1, 0),
    ):
        written = _positions(*((n, step // unit) for n, step, _ in own))
        table[first + written] = start + _positions(*((n, step) for n, _, step in own))
    return rows, columns


def _earlier(part: Part, copies: Sequence[Node]) -> tuple[list[Part], Part, list[Node]] | None:
    """Where the copies found its elements, the channels that no copy wrote, and the copies that wrote any."""
    width = math.gcd(int(np.gcd.reduce(part.rows - part.rows[0])), part.symbol.layout.size)
    starts = part.rows + part.columns.min()
    rows, columns = starts // width, part.columns - part.columns.min() + starts[0] % width
    if columns.max() >= width:
        return None
    found: dict[tuple[Symbol, bytes], Part] = {}
    is_left, used = np.ones(len(columns), bool), []
    for copy in copies:
        if (tables := _tables(copy, width)) is None:
            return None
        from_rows, from_columns, symbol = tables[0][rows], tables[1][columns], copy.inputs[0].buffer
        has_row, has_column = from_rows != _NOWHERE, from_columns != _NOWHERE
        if has_row.any() and has_column.any():
            # The copies of a roll each have some of the pixels.
            new = Part(symbol, part.channels[has_column], from_rows, from_columns[has_column])
            np.copyto(found.setdefault((symbol, from_columns.tobytes()), new).rows, from_rows, where=has_row)
            is_left &= ~has_column
            used.append(copy)
    if any(new.rows.min() == _NOWHERE for new in found.values()):
        return None
    return [*found.values()], part.picked(is_left), used


def _runs(part: Part, pixels: HostArray, step: int, dtype: DType) -> list[Strided]:
    """Its columns are in order, and its rows are so many steps on from the lowest."""
    ends = [0, *(np.flatnonzero(np.diff(part.columns) != 1) + 1).tolist(), len(part.columns)]
    rows, corner = int(pixels.max()) + 1, int(part.rows.min())
    return [
        Strided(
            part.symbol, Operand((rows, end - start), dtype, (step, 1)), corner + int(part.columns[start])
        )
        for start, end in itertools.pairwise(ends)
    ]


def provenance_of(image: Strided, copies: Copies) -> Provenance | None:
    """The channels are its last axis. None unless they all pick their pixels alike."""
    *pixels, channels = zip(image.shape, steps(image), strict=True)
    waiting = [
        Part(image.buffer, np.arange(channels[0]), image.offset + _positions(*pixels), _positions(channels))
    ]
    parts, passed, moved = [], [], 0
    while waiting:
        if (part := waiting.pop()).symbol in copies:
            if (found := _earlier(part, copies[part.symbol])) is None:
                return None
            earlier, part, used = found
            waiting += earlier
            passed += used
            moved += sum(len(new.rows) * len(new.columns) for new in earlier)
        if len(part.channels):
            parts.append(part.picked(np.argsort(part.columns, kind="stable")))
        if len(parts) + len(waiting) > MAX_RUNS:
            return None

    parts.sort(key=lambda part: part.channels.min())
    runs, rows = [], None
    for part in parts:
        distances = part.rows - part.rows.min()
        step = int(np.gcd.reduce(distances)) or len(part.columns)
        if rows is not None and not np.array_equal(rows * step, distances):
            return None
        rows = distances // step
        runs += _runs(part, rows, step, image.dtype)
    assert rows is not None
    if len(runs) > MAX_RUNS:
        return None
    is_in_turn = np.array_equal(rows, np.arange(len(rows)))
    order = np.concatenate([part.channels for part in parts])
    return Provenance(runs, None if is_in_turn else rows, order, passed[::-1], moved)
