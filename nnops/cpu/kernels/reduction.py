"""A reduction over sliding windows. A row of results accumulates on the stack, one tap at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._core.arguments import MAX_RANK
from nnops._core.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.kernels.functions import convert, evaluate
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    as_pointer,
    compiled,
    constant,
    emitted,
    pointers,
    stack,
    stack_words,
    target,
)
from nnops.cpu.kernels.walk import Row, along_row, copy_row, in_vectors, odometer, walking


def windows(
    combine: Expr, source_dtype: DType, target_dtype: DType, guards: int, chunk: int
) -> Callable[..., None]:
    dtype, streams = combine.dtype, 1 + guards  # a window moves the source and the guards, but not the target
    advance = odometer(streams)

    @emitted
    def start(buffers: Pointer, length: Value) -> Value:
        identity, totals = Pointer(Row(buffers, 1 + streams).buffers[2], dtype)[0], stack(dtype, chunk)
        in_vectors(
            constant(0), length, target().lanes(dtype), lambda i, n: (totals + i).store(identity.broadcast(n))
        )
        return totals.address

    @emitted
    def add_tap(buffers: Pointer, tap: Pointer, length: Value, address: Value) -> None:
        row, totals = Row(buffers, 1 + streams), Pointer(address, dtype)
        source, step = Pointer(row.buffers[1], source_dtype) + tap[0], row.steps[1]

        def accumulate(index: Value, lanes: int) -> None:
            value = convert((source + (index if lanes else index * step)).load(lanes), dtype)
            (totals + index).store(evaluate(combine, (totals + index).load(lanes), value))

        along_row(*row.guarded(tap + -1, length, guards), step.equals(1), dtype.itemsize, accumulate)

    @emitted
    def finish(buffers: Pointer, at: Pointer, length: Value, address: Value) -> None:
        row = Row(buffers, 1 + streams)
        (to,) = pointers(row.buffers, target_dtype)
        copy_row(to + at[0], row.steps[0], Pointer(address, dtype), constant(1), constant(0), length)

    @compiled
    def visit_row(p: Any, buffers: Any, at: Any, length: int) -> None:
        axes, index, tap = as_pointer(buffers[5], np.int64), stack_words(MAX_RANK), stack_words(streams)
        for axis in range(p.window_rank):
            index[axis] = 0
        for stream in range(streams):
            tap[stream] = at[1 + stream]
        totals = start(buffers, length)
        for _ in range(p.taps):
            add_tap(buffers, tap, length, totals)
            advance(axes, p.window_rank, index, tap)
        finish(buffers, at, length, totals)

    return walking(1 + streams, visit_row)
