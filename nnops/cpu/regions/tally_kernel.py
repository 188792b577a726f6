"""Combines terms by label. Vectors find the elements whose labels are wanted, which leaves out most backgrounds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.bits import WORD, each_bit, packed
from nnops.cpu.codegen.functions import OPERATIONS, convert, evaluate, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
    select,
)


def _least(total: Value, term: Value) -> Value:
    """It is NaN only if both are."""
    return select((term < total) | total.compare("!=", total), term, total)


def tally(
    dtypes: Sequence[DType], op: str, terms: Sequence[Expr], axes: int, only_ends: bool
) -> Callable[..., None]:
    combine = _least if op == "minimum" else OPERATIONS[op]

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        tables, labels, values, entries, shape = pointers(buffers, terms[0].dtype, *dtypes, int64)
        table, width = tables + task * p.table, maximum(shape[axes - 1], 1)
        first: Value = p.first
        begin, end = task * p.part, minimum((task + 1) * p.part, p.size)

        def row_of(index: Value, lanes: int = 0) -> Value:
            return convert((labels + index).load(lanes), int64) - first

        def is_wanted(start: Value, offset: Value, lanes: int) -> Value:
            row = row_of(start + offset, lanes)
            if not (only_ends and lanes):
                return row.below(row.like(p.rows))
            # Rotations compare the first and the last lane with each other, so those two count in any case.
            own, lane = (labels + start).load(lanes), lane_numbers(lanes)
            left, right = (own.shuffle([(i + by) % lanes for i in range(lanes)]) for by in (-1, 1))
            is_inside = own.equals(left) & own.equals(right) & (lane > 0) & (lane < lanes - 1)
            return row.below(row.like(p.rows)) & ~is_inside

        with loop(begin // width, (end + width - 1) // width) as line:
            rest, outer, line_start = line, list[Value](), line * width
            for axis in reversed(range(axes - 1)):
                outer.insert(0, rest % shape[axis])
                rest //= shape[axis]
            stop = minimum(line_start + width, end)
            with (
                loop(maximum(line_start, begin), stop, WORD) as start,
                each_bit(packed(stop - start, partial(is_wanted, start))) as bit,
            ):
                row, places = row_of(index := start + bit), (index, *outer, index - line_start)
                inputs = values[index], entries[row], *(convert(place, int32) for place in places)
                for column, term in enumerate(terms):
                    total = table + (row * len(terms) + column)
                    total.store(combine(total.load(), evaluate(term, *inputs)))

    return kernel
