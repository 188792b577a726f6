"""Connected components, by union-find on runs of elements.

Rows are packed into bits, with a word of zeros before and after each. The runs are numbered from 1 in their order, so a
count of bits gives any element's run. The root of a set is its lowest run, which puts the labels in SciPy's order.
Node 0 is the root of all that has a seed. Threads join the runs within their bands of rows, and one joins the bands.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from nnops._base.arguments import MAX_RANK
from nnops._base.dtypes import bool_, int32, int64, uint64
from nnops._core.regions.problem import ABOVE, LEFT, RIGHT
from nnops.cpu.codegen.bits import WORD, count_bits, each_bit, packed, unpacked
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    loop_while,
    pointers,
    select,
    stack,
    when,
)


class _Runs:
    """`before` has the number of runs that start before each word of `bits`."""

    def __init__(self, p: Any, bits: Pointer, before: Pointer, parents: Pointer) -> None:
        self.p, self.bits, self.before, self.parents = p, bits, before, parents
        self._joins = select(p.joins_columns > 0, constant(-1, uint64), 0)

    @contextlib.contextmanager
    def words(self, row: Value) -> Iterator[tuple[Value, Value, Value]]:
        """A loop that gives a word's place, that of its first element, and the elements left in the row."""
        with loop(0, self.p.pitch - 1) as i:
            yield row * self.p.pitch + i + 1, row * self.p.width + i * WORD, self.p.width - i * WORD

    def shifted(self, word: Value, by: int) -> Value:
        """The bits of the elements to the left (-1) or to the right (1) of a word's."""
        own, other = self.bits[word], self.bits[word + by]
        return own << 1 | other >> WORD - 1 if by < 0 else own >> 1 | other << WORD - 1

    def firsts(self, bits: Value, to_the_left: Value) -> Value:
        return bits & ~(to_the_left & self._joins)

    def starts(self, word: Value) -> Value:
        return self.firsts(self.bits[word], self.shifted(word, -1))

    def run_at(self, word: Value, bit: Value) -> Value:
        """The bit may lie in a neighbouring word."""
        word += bit >> WORD.bit_length() - 1
        return convert(self.before[word], int64) + count_bits(self.starts(word) << (~bit & WORD - 1))

    def _root(self, node: Value) -> Value:
        """It halves the path on its way."""
        at = Variable(node)
        with loop_while(lambda: convert(self.parents[at.value], int64) < at.value):
            grandparent = self.parents[convert(self.parents[at.value], int64)]
            (self.parents + at.value).store(grandparent)
            at.value = convert(grandparent, int64)
        return at.value

    def unite(self, a: Value, b: Value) -> None:
        a, b = self._root(a), self._root(b)
        with when(a.compare("!=", b)):
            (self.parents + maximum(a, b)).store(convert(minimum(a, b), int32))

    def join_rows(self, row: Value, other: Value, neighbours: Value) -> None:
        """Once for each stretch where two runs touch."""

        def if_linked(side: int) -> Value:
            return select((neighbours & side) > 0, constant(-1, uint64), 0)

        with self.words(row) as (word, _, _), when((own := self.bits[word]).compare("!=", 0)):
            over = word + (other - row) * self.p.pitch
            above = self.bits[over] & if_linked(ABOVE)
            to_the_left = self.shifted(word, -1) & self.shifted(over, -1)
            touches = {0: self.firsts(own & above, to_the_left)}
            for by, side in ((-1, LEFT), (1, RIGHT)):
                # A corner adds nothing if the runs go on to lie above each other.
                is_known = (above | self.shifted(word, by) & if_linked(ABOVE)) & self._joins
                touches[by] = own & self.shifted(over, by) & if_linked(side) & ~is_known
            for by, bits in touches.items():
                with each_bit(bits) as bit:
                    self.unite(self.run_at(word, bit), self.run_at(over, bit + by))


def _join_band(
    runs: _Runs, links: Pointer, shape: Pointer, first: Value, end: Value, is_border: Value
) -> None:
    """Follow the links of some rows: at a border those that lead to before the first, and else the others."""
    p, place = runs.p, stack(int64, MAX_RANK)
    with loop(first, end) as row:
        rest = Variable(row)
        with loop(0, p.axes) as i:
            axis = p.axes - 1 - i
            (place + axis).store(rest.value % shape[axis])
            rest.value //= shape[axis]
        with loop(0, p.links) as number:
            link = links + number * (p.axes + 2)
            applies = Variable((row - link[1] < first).equals(is_border))
            with loop(0, p.axes) as axis:
                applies.value &= (place[axis] + link[axis + 2]).below(shape[axis])
            with when(applies.value):
                runs.join_rows(row, row - link[1], link[0])


def _number_sets(parents: Pointer, nodes: Value) -> Value:
    """Replace each node's parent by its set's label, which is 0 for the seeded set. It gives the highest label."""
    count = Variable(constant(0, int32))
    with loop(1, nodes) as node:
        parent = convert(parents[node], int64)
        count.value += convert(parent.equals(node), int32)
        (parents + node).store(select(parent.equals(node), count.value, parents[parent]))
    return count.value


def _write_word(runs: _Runs, word: Value, to: Pointer, length: Value) -> None:
    def result(run: Value) -> Value:
        label = runs.parents[run]
        return (convert(label.equals(0), int32) if to.dtype == bool_ else label).broadcast(WORD)

    run = Variable(convert(runs.before[word], int64))
    results = Variable(result(run.value))
    with each_bit(runs.starts(word)) as bit:
        run.value += 1
        results.value = select(lane_numbers(WORD) >= convert(bit, int32), result(run.value), results.value)
    values = convert(select(unpacked(runs.bits[word]), results.value, 0), to.dtype)
    with either(length >= WORD) as (whole, part):
        with whole:
            to.store(values)
        with part:
            (spare := stack(to.dtype, WORD)).store(values)
            with loop(0, length) as index:
                (to + index).store(spare[index])


def components(has_seeds: bool) -> Callable[..., None]:
    """Five phases, of which the second and the fourth are one task each, and the others have a task for each band."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, seeds, bits, before, parents, links, shape = pointers(
            buffers, bool_ if has_seeds else int32, bool_, bool_, uint64, int32, int32, int64, int64
        )
        runs, words = _Runs(p, bits, before, parents), p.rows * p.pitch
        band = task % (p.bands + 1)
        phase, first = task // (p.bands + 1) * 2 + convert(band.equals(p.bands), int64), band * p.band
        end = minimum(first + p.band, p.rows)

        def bits_of(array: Pointer, length: Value) -> Value:
            return packed(length, lambda index, lanes: (array + index).load(lanes))

        with when(phase.equals(0)), loop(first, end) as row:
            (bits + row * p.pitch).store(constant(0, uint64))
            with runs.words(row) as (word, element, length):
                (bits + word).store(bits_of(x + element, length))
        with when(phase.equals(1)):
            (bits + words).store(constant(0, uint64))
            for table in (before, parents):
                table.store(constant(0, int32))
            total = Variable(constant(0))
            with loop(1, words + 1) as word:
                (before + word).store(convert(total.value, int32))
                total.value += count_bits(runs.starts(word))
        with when(phase.equals(2)):
            with loop(
                convert(before[first * p.pitch], int64), convert(before[end * p.pitch], int64)
            ) as earlier:
                (parents + (earlier + 1)).store(convert(earlier + 1, int32))
            if has_seeds:
                with loop(first, end) as row, runs.words(row) as (word, element, length):
                    seeded = bits_of(seeds + element, length) & bits[word]
                    with each_bit(runs.firsts(seeded, seeded << 1)) as bit:
                        runs.unite(constant(0), runs.run_at(word, bit))
        # One loop for both joining phases, so that their code is emitted once.
        is_border = phase.equals(3)
        with when(phase.equals(2) | is_border), loop(select(is_border, p.band, first), end, p.band) as top:
            rows = select(is_border, minimum(p.reach, p.band), p.band)
            _join_band(runs, links, shape, top, minimum(top + rows, p.rows), is_border)
        with when(is_border):
            count = _number_sets(parents, convert(before[words], int64) + 1)
            if not has_seeds:
                (y + p.rows * p.width).store(count)
        with when(phase.equals(4)), loop(first, end) as row, runs.words(row) as (word, element, length):
            _write_word(runs, word, y + element, length)

    return kernel
