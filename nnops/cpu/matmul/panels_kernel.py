"""What stacked products and attention share: finding a matrix in a stack, packing a panel, and multiplying by one.

A panel is a matrix of (depth, width) whose rows are contiguous and a whole number of vectors.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import DType, bool_, int32, uint8
from nnops.cpu.codegen.dots import dot_plus
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import first_lanes, transposed
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    loop,
    target,
    when,
)
from nnops.cpu.convolution.dots import Dot

_RUN = 4  # elements that are loaded together for a transposition


class Matrix(NamedTuple):
    start: Pointer
    row_step: Value
    column_step: Value

    def at(self, row: "Value | int", column: "Value | int" = 0) -> Pointer:
        return self.start + (self.row_step * row + self.column_step * column)

    def part(self, row: "Value | int", column: "Value | int" = 0) -> "Matrix":
        """From that element on."""
        return self._replace(start=self.at(row, column))

    @property
    def flipped(self) -> "Matrix":
        return Matrix(self.start, self.column_step, self.row_step)


def located(number: Value, axes: Pointer, rank: Value, stacks: Sequence[Pointer]) -> list[Pointer]:
    """The start of a matrix in each of the stacks. `axes` holds those of a `Stack`."""
    rest, offsets = Variable(number), [Variable(constant(0)) for _ in stacks]
    with loop(0, rank) as axis:
        entry = axes + axis * (1 + len(stacks))
        index, rest.value = rest.value % entry[0], rest.value // entry[0]
        for position, offset in enumerate(offsets, 1):
            offset.value += index * entry[position]
    return [stack + offset.value for stack, offset in zip(stacks, offsets, strict=True)]


def as_it_is(value: Value) -> Value:
    return value


def pack_panel(
    panel: Pointer,
    width: int,
    source: Matrix,
    depth: Value,
    columns: Value,
    changed: Callable[[Value], Value] = as_it_is,
) -> None:
    """Fill a panel from a matrix of (depth, columns), whose last column is repeated if there are too few.

    It is fastest if the source's columns are contiguous. Booleans become ones and zeros, and then all is `changed`.
    """
    dtype, lanes = panel.dtype, min(max(target().lanes(panel.dtype), _RUN), width)
    is_boolean = source.start.dtype == bool_
    if is_boolean:
        source = source._replace(start=source.start.view(uint8))
    with either(source.row_step.equals(1) & (depth >= _RUN)) as (in_runs, one_by_one):
        with in_runs, loop(0, width, lanes) as first:
            starts = [source.at(0, minimum(first + lane, columns - 1)) for lane in range(lanes)]
            with loop(0, depth, _RUN) as step:
                row = minimum(step, depth - _RUN)  # the last run overlaps the one before
                runs = [convert((start + row).load(_RUN), int32 if is_boolean else dtype) for start in starts]
                for offset, vector in enumerate(transposed(runs)):
                    (panel + ((row + offset) * width + first)).store(changed(convert(vector, dtype)))
        with one_by_one, loop(0, depth) as row, loop(0, width) as column:
            value = convert(source.at(row, minimum(column, columns - 1)).load(), dtype)
            (panel + (row * width + column)).store(changed(value))


def tile_of_products(
    dtype: DType,
    rows: Sequence[Pointer],
    step: "Value | int",
    panel: Pointer,
    vectors: int,
    depth: Value,
    dot: Dot | None = None,
) -> list[list[Value]]:
    """For each row, the vectors of ``sum(row[k * step] * panel[k] for k in range(depth))``, summed in registers.

    With a `dot`, each element is a word of several terms.
    """
    lanes, times_plus = target().lanes(dtype), Value.times_plus if dot is None else partial(dot_plus, dot)
    sums = [[Variable(constant(0, dtype, lanes)) for _ in range(vectors)] for _ in rows]
    with loop(0, depth, unroll=2 if dot is None else 1) as k:
        terms = [(panel + (k * vectors + vector) * lanes).load(lanes) for vector in range(vectors)]
        for row, totals in zip(rows, sums, strict=True):
            factor = convert(row[k * step], dtype).broadcast(lanes)
            for term, total in zip(terms, totals, strict=True):
                total.value = times_plus(factor, term, total.value)
    return [[total.value for total in totals] for totals in sums]


def store_tile(tile: list[list[Value]], y: Matrix, height: Value, count: Value, adds: Value) -> None:
    """As much of it as lies in the first `height` rows and `count` columns. If it `adds`, to what is there."""
    lanes = tile[0][0].lanes
    is_plain = (height >= len(tile)) & count.equals(len(tile[0]) * lanes) & adds.equals(0)
    with either(is_plain) as (plain, partial):
        with plain:
            for row, sums in enumerate(tile):
                for vector, total in enumerate(sums):
                    (y.at(row) + vector * lanes).store(total)
        with partial:
            for row, sums in enumerate(tile):
                with when(height > row):
                    for vector, total in enumerate(sums):
                        mask = first_lanes(count - vector * lanes, lanes)
                        here = y.at(row) + vector * lanes
                        here.store(total + here.load(lanes, mask & (adds > 0)), mask)
