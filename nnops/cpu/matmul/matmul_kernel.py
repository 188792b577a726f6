"""Stacked products. A task takes a block of one matrix's rows, and goes through its columns a panel at a time."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int32
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
    select,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.convolution.product_kernel import Sums


def stacked(dtype: DType, rows: int, vectors: int, lanes: int) -> Callable[..., None]:
    width = vectors * lanes

    def pack(p: Any, panel: Pointer, b: Pointer, count: Value) -> None:
        """Copy `count` columns of `b` into a panel of (depth, width), and fill up its rows with zeros."""
        with when(count < width), loop(0, p.depth * width, lanes) as at:
            (panel + at).store(constant(0, dtype, lanes))
        by_rows = p.b_column.equals(1)  # otherwise the columns are contiguous, and the copy transposes
        steps = select(by_rows, width, 1), select(by_rows, 1, width)
        shape = select(by_rows, p.depth, count), select(by_rows, count, p.depth)
        copy_matrix(panel, *steps, b, select(by_rows, p.b_row, p.b_column), *shape)

    def store(sums: Sums, starts: list[Pointer], count: Value) -> None:
        with either(count.equals(width)) as branches:
            for branch, is_whole in zip(branches, (True, False), strict=True):
                with branch:
                    for start, values in zip(starts, sums.values, strict=True):
                        for first, value in zip(range(0, width, lanes), values, strict=True):
                            mask = None if is_whole else lane_numbers(lanes) < convert(count - first, int32)
                            (start + first).store(value, mask)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        (y, a, b), panel = pointers(buffers, dtype, dtype, dtype), scratch_of(p, buffers, 3, worker, dtype)
        matrix, top = task // p.blocks, task % p.blocks * p.block
        outer, inner, end = matrix // p.inner, matrix % p.inner, minimum(top + p.block, p.rows)
        a, b = a + (outer * p.a_outer + inner * p.a_inner), b + (outer * p.b_outer + inner * p.b_inner)
        y += matrix * p.rows * p.columns
        with loop(0, p.columns, width) as column:
            count = minimum(p.columns - column, width)
            pack(p, panel, b + column * p.b_column, count)
            with loop(top, end, rows) as first:
                tile = [
                    minimum(first + row, end - 1) for row in range(rows)
                ]  # the last may repeat its last row
                sums = Sums(dtype, rows, vectors, lanes)
                sums.add_products([a + row * p.a_row for row in tile], panel, p.depth)
                store(sums, [y + (row * p.columns + column) for row in tile], count)

    return kernel
