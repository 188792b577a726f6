"""A strided copy with a fill value."""

from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType, bool_, int64
from nnops.cpu.kernels.blocks import BLOCK, transpose_block
from nnops.cpu.kernels.functions import convert, minimum
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted,
    loop,
    loop_while,
    pointers,
    when,
)
from nnops.cpu.kernels.walk import Row, along_row, copy_row, walking


def copy(source_dtype: DType, target_dtype: DType, guards: int) -> Callable[..., None]:
    @emitted
    def visit_row(p: Any, buffers: Pointer, at: Pointer, length: Value) -> None:
        row = Row(buffers, 2 + guards)
        to, source, fill = pointers(row.buffers, target_dtype, source_dtype, target_dtype)
        to, to_step = to + at[0], row.steps[0]
        low, high = row.guarded(at, length, guards)
        copy_row(to, to_step, source + at[1], row.steps[1], low, high)

        def write_fill(index: Value, lanes: int) -> None:
            (to + index * to_step).store(fill[0].broadcast(lanes))

        for start, stop in ((constant(0), low), (high, length)) if guards else ():
            with when((start < stop) & (p.fills > 0)):
                along_row(start, stop, to_step.equals(1), target_dtype.itemsize, write_fill)

    return walking(2 + guards, visit_row)


def transpose(
    source_dtype: DType, target_dtype: DType, guards: int, block_rows: int, gathers: bool
) -> Callable[..., None]:
    """A copy of `p.height` rows at once. If it `gathers`, the target lies along the rows and the source across."""
    streams = 2 + guards

    @emitted
    def visit_rows(p: Any, buffers: Pointer, at: Pointer, length: Value) -> None:
        row = Row(buffers, streams)
        to, source, fill, across = pointers(row.buffers, target_dtype, source_dtype, target_dtype, int64)
        starts, down, along = ([pointer[s] for s in range(streams)] for pointer in (at, across, row.steps))
        limits, height, fills = [row.limits[s] for s in range(streams)], p.height, p.fills > 0

        def place(stream: int, i: "Value | int", j: Value) -> Value:
            return starts[stream] + down[stream] * i + along[stream] * j

        def holds(i: Value, j: Value, rows: int, columns: int) -> Value:
            """Whether the guards hold on a whole block. They only grow along both axes."""
            result = constant(1, bool_)
            for s in range(2, streams):
                result &= (place(s, i, j) >= 0) & (place(s, i + (rows - 1), j + (columns - 1)) < limits[s])
            return result

        with loop(0, height, block_rows) as strip:
            i, j = minimum(strip, height - block_rows), Variable(constant(0))
            with loop_while(lambda: j.value < length):
                # A block that would overhang starts earlier, and copies some elements a second time.
                back = minimum(j.value, length - BLOCK)
                with either((back >= 0) & holds(i, back, block_rows, BLOCK)) as (whole, edge):
                    with whole:
                        ends = to + place(0, i, back), source + place(1, i, back)
                        if gathers:
                            transpose_block(ends[0], down[0], ends[1], along[1], BLOCK, block_rows)
                        else:
                            transpose_block(ends[0], along[0], ends[1], down[1], block_rows, BLOCK)
                        j.value += BLOCK
                    with edge:
                        for offset in range(block_rows):
                            here, inside = (i + offset, j.value), holds(i + offset, j.value, 1, 1)
                            with either(inside) as (copying, outside):
                                with copying:
                                    (to + place(0, *here)).store(
                                        convert(source[place(1, *here)], target_dtype)
                                    )
                                with outside, when(fills):
                                    (to + place(0, *here)).store(fill[0])
                        j.value += 1

    return walking(streams, visit_rows)
