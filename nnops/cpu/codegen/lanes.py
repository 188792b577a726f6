"""Covering a row of any length with vectors, and combining a vector's lanes."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nnops._base.dtypes import int32
from nnops.cpu.codegen.functions import convert
from nnops.cpu.codegen.vectors import Number, Value, Variable, constant, lane_numbers, loop, select, when

Mask: TypeAlias = Value | None
Combine: TypeAlias = Callable[[Value, Value], Value]


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask. `count` may be negative, or more than the lanes."""
    return lane_numbers(lanes) < convert(count, int32)


def masked_vectors(
    length: Value, lanes: int, body: Callable[[Value, int, Mask], None], wide: int = 1
) -> None:
    """Emit ``body(index, lanes, mask)``: for `wide` vectors at a time, for single ones, and for a masked last one."""
    done = constant(0)
    for width in sorted({lanes * wide, lanes}, reverse=True):
        with loop(done, length & -width, width) as index:
            body(index, width, None)
        done = length & -width
    with when(done < length):
        body(done, lanes, first_lanes(length - done, lanes))


def masked(mask: Mask, value: Value, otherwise: Number) -> Value:
    return value if mask is None else select(mask, value, otherwise)


def fold_lanes(combine: Combine, vector: Value, lanes: int = 0) -> Value:
    """Combine a vector's halves until `lanes` are left, by default a scalar."""
    while vector.lanes > max(lanes, 1):
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector if lanes else vector.lane(0)


def fold_row(
    combine: Combine, identity: Value, length: Value, lanes: int, term: Callable[[Value, int, Mask], Value]
) -> Value:
    """Combine ``term(index, lanes, mask)`` over a row, into a scalar."""
    totals = {width: Variable(identity.broadcast(width)) for width in (4 * lanes, lanes)}

    def add(index: Value, width: int, mask: Mask) -> None:
        total = totals[width]
        total.value = masked(mask, combine(total.value, term(index, width, mask)), total.value)

    masked_vectors(length, lanes, add, wide=4)
    return fold_lanes(
        combine, combine(fold_lanes(combine, totals[4 * lanes].value, lanes), totals[lanes].value)
    )


def transposed(runs: Sequence[Value]) -> list[Value]:
    """Transpose n runs of four elements into four vectors of n lanes. n is a multiple of four."""
    rows = [runs[i::4] for i in range(4)]
    while len(rows[0]) > 1:
        rows = [
            [a.shuffle(range(2 * a.lanes), b) for a, b in zip(row[::2], row[1::2], strict=True)]
            for row in rows
        ]
    (a,), (b,), (c,), (d,) = rows

    def mixed(x: Value, y: Value, picks: Sequence[int]) -> Value:
        """The same shuffle in each group of four lanes, which every target does in one instruction."""
        return x.shuffle(
            [at + pick % 4 + pick // 4 * x.lanes for at in range(0, x.lanes, 4) for pick in picks], y
        )

    pairs = [(mixed(a, b, picks), mixed(c, d, picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, picks) for pair in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]
