"""Combines terms by label. Vectors find the elements whose labels are wanted, which leaves out most backgrounds."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.bits import WORD, each_bit, packed
from nnops.cpu.codegen.functions import OPERATIONS, convert, evaluate, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    emitted_kernel,
    loop,
    pointers,
    select,
    when,
)


def _least(total: Value, term: Value) -> Value:
    """It is NaN only if both are."""
    return select((term < total) | total.compare("!=", total), term, total)


def tally(dtypes: Sequence[DType], op: str, terms: Sequence[Expr], axes: int) -> Callable[..., None]:
    combine = _least if op == "minimum" else OPERATIONS[op]

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        tables, labels, values, entries, shape = pointers(buffers, terms[0].dtype, *dtypes, int64)
        table, end, width = tables + task * p.table, minimum((task + 1) * p.part, p.size), shape[axes - 1]
        line_start, outer = Variable(-width), [Variable(constant(0)) for _ in range(axes - 1)]

        def row_of(index: Value, lanes: int = 0) -> Value:
            return convert((labels + index).load(lanes), int64) - p.first

        with loop(task * p.part, end, WORD) as start:
            wanted = packed(
                end - start, lambda i, lanes: (row := row_of(start + i, lanes)).below(row.like(p.rows))
            )
            with each_bit(wanted) as bit:
                index = start + bit
                with when(index - line_start.value >= width):
                    rest = index // width
                    line_start.value = rest * width
                    for axis in reversed(range(axes - 1)):
                        outer[axis].value, rest = rest % shape[axis], rest // shape[axis]
                row, places = (
                    row_of(index),
                    (index, *(place.value for place in outer), index - line_start.value),
                )
                inputs = values[index], entries[row], *(convert(place, int32) for place in places)
                for column, term in enumerate(terms):
                    total = table + (row * len(terms) + column)
                    total.store(combine(total.load(), evaluate(term, *inputs)))

    return kernel
