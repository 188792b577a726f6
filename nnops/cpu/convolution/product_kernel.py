"""The inner loop of every dense algorithm: a tile of sums in registers, fed by rows of input and a panel."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain, product
from operator import itemgetter
from typing import NamedTuple

from nnops._base.dtypes import DType, int32, uint8
from nnops._base.operand import round_up
from nnops.cpu.codegen.dots import dot_plus, matrix_plus
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    from_lanes,
    keep_order,
    loop,
    select,
    stack,
    target,
    when,
)
from nnops.cpu.codegen.walk import in_vectors
from nnops.cpu.convolution.dots import Dot

_WIDENED_TERMS = 128  # of each row at a time


class Prefetch(NamedTuple):
    """What a tile fetches ahead of time, into the cache of some `level`: `step` bytes further on with each term."""

    start: Pointer
    step: Value
    level: int

    def fetch(self, term: Value) -> None:
        (self.start.view(uint8) + term * self.step).prefetch(self.level)

    def after(self, terms: Value) -> "Prefetch":
        return self._replace(start=self.start.view(uint8) + terms * self.step)


def shared_prefetch(panel: Pointer, width: int, tiles: Value, level: int) -> Prefetch:
    """Each of so many tiles fetches its share of the next `panel`, which evens out the load on memory."""
    return Prefetch(panel, constant(width * panel.dtype.itemsize - 1) // tiles + 1, level)


class Sums:
    def __init__(self, dtype: DType, rows: int, vectors: int, lanes: int, dot: Dot | None = None) -> None:
        """With a `dot`, each input and weight is a word of several."""
        self._dtype, self._lanes, self.width, self._dot = dtype, lanes, vectors * lanes, dot
        self._totals = [[Variable(constant(0, dtype, lanes)) for _ in range(vectors)] for _ in range(rows)]
        # The operands of the shorter side stay in registers, while those of the other pass through one.
        self._order = sorted(product(range(rows), range(vectors)), key=itemgetter(rows < vectors))

    @property
    def values(self) -> list[list[Value]]:
        return [[total.value for total in row] for row in self._totals]

    def add_products(
        self,
        inputs: Sequence[Pointer],
        panel: Pointer,
        depth: "Value | int",
        prefetch: Prefetch | None = None,
    ) -> None:
        """``sums[row] += inputs[row][k] * panel[k]`` for each k."""
        if self._dot is not None:
            inputs = [source.view(self._dtype) for source in inputs]
        if inputs[0].dtype != self._dtype:
            self._add_widened(inputs, panel, depth, prefetch)
            return
        inputs = [source.pinned() for source in inputs]
        has_spare_registers = self._dot is None and target().has_fused_multiply_add
        unroll = (3 if depth % 4 else 4) if isinstance(depth, int) else 2 if has_spare_registers else 1
        if self._dot is not None and len(inputs) > 6:
            unroll = 1  # LLVM would load all the unrolled inputs first, and spill
        with loop(0, depth, unroll=unroll) as k:
            if prefetch is not None:
                prefetch.fetch(k)
            self.add_term([source + k for source in inputs], panel + k * self.width)
            for total in chain(*self._totals) if isinstance(depth, int) else ():  # it may be wholly unrolled
                total.value = total.value.settled()

    def _add_widened(
        self, inputs: Sequence[Pointer], panel: Pointer, depth: "Value | int", prefetch: Prefetch | None
    ) -> None:
        """Inputs such as float16 are converted in vectors, to the stack. Doing so singly would triple the time."""
        copies = [stack(self._dtype, depth if isinstance(depth, int) else _WIDENED_TERMS) for _ in inputs]
        if isinstance(depth, int):
            for copy, source in zip(copies, inputs, strict=True):
                copy.store(convert(source.load(depth), self._dtype))
            keep_order()
            self.add_products(copies, panel, depth, prefetch)
            return
        with loop(0, depth, _WIDENED_TERMS) as first:
            count = minimum(depth - first, _WIDENED_TERMS)

            def widen(index: Value, lanes: int) -> None:
                for copy, source in zip(copies, inputs, strict=True):
                    (copy + index).store(convert((source + (first + index)).load(lanes), self._dtype))

            in_vectors(constant(0), count, self._lanes, widen)
            self.add_products(copies, panel + first * self.width, count, prefetch and prefetch.after(first))

    def add_term(self, inputs: Sequence[Pointer], weights: Pointer) -> None:
        times_plus = Value.times_plus if self._dot is None else partial(dot_plus, self._dot)
        value = cache(lambda row: convert(inputs[row].load(), self._dtype).broadcast(self._lanes))
        weight = cache(lambda vector: (weights + vector * self._lanes).load(self._lanes))
        for row, vector in self._order:
            total = self._totals[row][vector]
            total.value = times_plus(value(row), weight(vector), total.value)
        keep_order()

    def load(self, source: Pointer, row_step: Value) -> None:
        for row, totals in enumerate(self._totals):
            for vector, total in enumerate(totals):
                total.value = (source + row_step * row + vector * self._lanes).load(self._lanes)

    def store(self, to: Pointer, row_step: Value) -> None:
        for row, values in enumerate(self.values):
            for vector, value in enumerate(values):
                (to + row_step * row + vector * self._lanes).store(value)


def _swap_blocks(rows: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """In each pair of rows, two vectors of four sums become two 2x2 blocks side by side, or the other way round."""
    return [
        [a.shuffle(picks, b) for a, b in zip(upper, lower, strict=True)]
        for upper, lower in zip(rows[::2], rows[1::2], strict=True)
        for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]


class MatrixSums(Sums):
    """For an instruction that sums a block of two rows by two filters in each register.

    Where `Sums` has the same four filters of rows 2i and 2i + 1, this has the block of the first two filters and the
    block of the last two. An odd last row is paired with itself.
    """

    def __init__(self, rows: int, vectors: int, dot: Dot) -> None:
        super().__init__(int32, round_up(rows, 2), vectors, 4, dot)
        self._rows, self._matrix = rows, dot

    @property
    def values(self) -> list[list[Value]]:
        return _swap_blocks(super().values)[: self._rows]

    def add_products(
        self,
        inputs: Sequence[Pointer],
        panel: Pointer,
        depth: "Value | int",
        prefetch: Prefetch | None = None,
    ) -> None:
        inputs = [source.view(self._matrix.word) for source in (*inputs, inputs[-1])]
        with loop(0, depth) as k:
            if prefetch is not None:
                prefetch.fetch(k)
            pairs = [from_lanes([inputs[row][k], inputs[row + 1][k]]) for row in range(0, self._rows, 2)]
            for block in range(self.width // 2):
                weights = (panel + k * self.width + 2 * block).load(2)
                for pair, totals in zip(pairs, self._totals[block % 2 :: 2], strict=True):
                    total = totals[block // 2]
                    total.value = matrix_plus(self._matrix, pair, weights, total.value)

    def load(self, source: Pointer, row_step: Value) -> None:
        starts = [source + row_step * min(row, self._rows - 1) for row in range(len(self._totals))]
        rows = [[(start + first).load(4) for first in range(0, self.width, 4)] for start in starts]
        for totals, blocks in zip(self._totals, _swap_blocks(rows), strict=True):
            for total, block in zip(totals, blocks, strict=True):
                total.value = block


def zero_sums(dtype: DType, rows: int, vectors: int, lanes: int, dot: Dot | None) -> Sums:
    return MatrixSums(rows, vectors, dot) if dot and dot.is_matrix else Sums(dtype, rows, vectors, lanes, dot)


class RowTile(NamedTuple):
    number: Value
    first: Value
    rows: Value
    most: int

    def each_height(self) -> Iterator[int]:
        """The body of a `for` loop over this is emitted for each number of rows, and runs for the tile's own."""
        for rows in range(self.most, max(self.most - 3, 0), -1):
            with when(self.rows.equals(rows)):
                yield rows


@contextlib.contextmanager
def row_tiles(count: Value, most: int) -> Iterator[RowTile]:
    """A loop that covers `count` rows with tiles of `most` rows, or up to two fewer.

    Nearly equal tiles waste less than full ones and a remainder. The last may still overhang.
    """
    tiles, first = (count + (most - 1)) // most, Variable(constant(0))
    spare = Variable(tiles * most - count)
    with loop(0, tiles) as number:
        fewer = select(spare.value > tiles - number, 2, select(spare.value > 0, 1, 0))
        yield RowTile(number, first.value, constant(most) - fewer, most)
        first.value, spare.value = first.value + most - fewer, maximum(spare.value - fewer, 0)
