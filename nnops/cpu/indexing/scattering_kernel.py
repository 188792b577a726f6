"""Gathering rows, and scattering them."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import int64, uint8
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import evaluate, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    either,
    emitted_kernel,
    loop,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import copy_row, in_vectors


def take_rows() -> Callable[..., None]:
    """Of bytes. An index that is out of range only raises a flag."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, indices, failed = pointers(buffers, uint8, uint8, int64, int64)
        width, one = p.width, constant(1)
        with loop(task * p.band, minimum((task + 1) * p.band, p.count)) as row:
            index = select(indices[row] < 0, indices[row] + p.rows, indices[row])
            with either(index.below(p.rows)) as (inside, outside):
                with inside:
                    copy_row(y + row * width, one, x + index * width, one, constant(0), width)
                with outside:
                    failed.store(one)

    return kernel


def accumulate(combine: Expr) -> Callable[..., None]:
    """A task applies the updates of its own band of rows, so each row's stay in order."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        x, updates, places = pointers(buffers, combine.dtype, combine.dtype, int64)
        with loop(0, p.updates) as row, when((places[row] - task * p.band).below(p.band)):
            to, source = x + places[row] * p.width, updates + row * p.width

            def update(column: Value, lanes: int) -> None:
                (to + column).store(
                    evaluate(combine, (to + column).load(lanes), (source + column).load(lanes))
                )

            in_vectors(constant(0), p.width, target().lanes(combine.dtype), update)

    return kernel
