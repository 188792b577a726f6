"""A strided copy with a fill value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, bool_, int64
from nnops.cpu.codegen.blocks import BLOCK, transpose_block
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    loop,
    loop_while,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import Row, along_row, copy_row, prefetch_results, walking


class _Flushing(Pointer):
    """Stores zeros in place of denormal numbers."""

    def store(self, value: Value, mask: Value | None = None) -> None:
        super().store(select(value.call("fabs") < float(np.finfo(self.dtype).tiny), 0, value), mask)


def copy(source_dtype: DType, target_dtype: DType, guards: int, flushes: bool) -> Callable[..., None]:
    def visit_row(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row = Row(buffers, 2 + guards)
        to, source, fill = pointers(row.buffers, target_dtype, source_dtype, target_dtype)
        to = _Flushing(to.address, target_dtype) if flushes else to
        to, to_step = to + at[0], row.steps[0]
        low, high = row.guarded(at, length, guards)
        prefetch_results(to + low, select(to_step.equals(1), high - low, 0))
        copy_row(to, to_step, source + at[1], row.steps[1], low, high)

        def write_fill(index: Value, lanes: int) -> None:
            (to + index * to_step).store(fill[0].broadcast(lanes))

        for start, stop in ((constant(0), low), (high, length)) if guards else ():
            with when((start < stop) & (p.fills > 0)):
                along_row(start, stop, to_step.equals(1), target_dtype.itemsize, write_fill)

    return walking(2 + guards, visit_row)


def transpose(
    source_dtype: DType, target_dtype: DType, guards: int, flushes: bool, block_rows: int, gathers: bool
) -> Callable[..., None]:
    """A transposing copy of `p.height` rows at once, in small blocks.

    If it `gathers`, the target is contiguous along the rows and the source across them. If not, the reverse.
    """
    streams = 2 + guards

    def visit_rows(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row = Row(buffers, streams)
        to, source, fill, across = pointers(row.buffers, target_dtype, source_dtype, target_dtype, int64)
        to = _Flushing(to.address, target_dtype) if flushes else to
        down, along, limits = (
            [pointer[s] for s in range(streams)] for pointer in (across, row.steps, row.limits)
        )
        height, fills = p.height, p.fills > 0

        def place(stream: int, i: int, j: Value) -> Value:
            """In the strip of rows that is being copied."""
            start = starts[stream] + down[stream] * i if i else starts[stream]
            return start + along[stream] * j

        def holds(i: int, j: Value, rows: int, columns: "Value | int") -> Value:
            """Whether the guards hold on a whole block. Their coordinates only grow, so two corners decide."""
            result = constant(1, bool_)
            for s in range(2, streams):
                result &= (place(s, i, j) >= 0) & (place(s, i + rows - 1, j + (columns - 1)) < limits[s])
            return result

        def copy_block(j: Value) -> None:
            ends = to + place(0, 0, j), source + place(1, 0, j)
            if gathers:
                transpose_block(ends[0], down[0], ends[1], along[1], BLOCK, block_rows)
            else:
                transpose_block(ends[0], along[0], ends[1], down[1], block_rows, BLOCK)

        def copy_column(j: Value) -> None:
            for i in range(block_rows):
                with either(holds(i, j, 1, 1)) as (inside, outside):
                    with inside:
                        (to + place(0, i, j)).store(convert(source[place(1, i, j)], target_dtype))
                    with outside, when(fills):
                        (to + place(0, i, j)).store(fill[0])

        with loop(0, height, block_rows) as strip:
            top = minimum(strip, height - block_rows)
            starts = [start + step * top for start, step in zip(at, down, strict=True)]
            # Most strips meet no padding, and their whole blocks need no checks.
            unchecked = select(holds(0, constant(0), block_rows, length), length & -BLOCK, 0)
            with loop(0, unchecked, BLOCK) as column:
                copy_block(column)
            j = Variable(unchecked)
            with loop_while(lambda: j.value < length):
                # A block that would overhang starts earlier, and copies some elements a second time.
                back = minimum(j.value, length - BLOCK)
                with either((back >= 0) & holds(0, back, block_rows, BLOCK)) as (whole, edge):
                    with whole:
                        copy_block(back)
                        j.value += BLOCK
                    with edge:
                        copy_column(j.value)
                        j.value += 1

    return walking(streams, visit_rows)


def interleave(
    source_dtype: DType, target_dtype: DType, guards: int, flushes: bool, ways: int, gathers: bool
) -> Callable[..., None]:
    """A copy between `ways` rows and one run that takes an element from each in turn.

    If it `gathers`, the run is the source. The guards cut only the run's ends.
    """
    streams, lanes = 2 + guards, min(8, max(2, target().vector_bytes // target_dtype.itemsize))

    def visit_rows(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row = Row(buffers, streams)
        to, source, fill, across = pointers(row.buffers, target_dtype, source_dtype, target_dtype, int64)
        to = _Flushing(to.address, target_dtype) if flushes else to
        to, source = to + at[0], source + at[1]
        run, rows, step = (source, to, across[0]) if gathers else (to, source, across[1])
        row.steps = across
        low, high = row.guarded(at, length * ways, guards)
        first, end = (low + (ways - 1)) // ways, high // ways  # the columns that no guard cuts

        def move(column: Value, count: int) -> None:
            if gathers:
                values = (run + column * ways).load(count * ways)
                for way in range(ways):
                    (rows + step * way + column).store(values.shuffle(range(way, count * ways, ways)))
            else:
                parts = [(rows + step * way + column).load(count) for way in (*range(ways), 0, 0)[:4]]
                left, right = (parts[i].shuffle(range(2 * count), parts[i + 1]) for i in (0, 2))
                picks = [way * count + i for i in range(count) for way in range(ways)]
                (run + column * ways).store(left.shuffle(picks, right))

        def move_cut(column: Value) -> None:
            for way in range(ways):
                index, in_row = column * ways + way, rows + step * way + column
                holds = (index - low).below(high - low)
                if gathers:
                    in_row.store(fill.unless(holds, run + index).load())
                else:
                    with when(holds):
                        (run + index).store(in_row.load())

        with either(end - first >= lanes) as (long, short):
            with long, loop(first, end, lanes) as column:
                move(minimum(column, end - lanes), lanes)  # the last vector overlaps the one before
            with short, loop(first, end) as column:
                move(column, 1)
        for start, stop in ((constant(0), first), (maximum(first, end), length)) if guards else ():
            with loop(start, stop) as column:
                move_cut(column)

    return walking(streams, visit_rows)
