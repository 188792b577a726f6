"""Stacked products. A task takes a block of one result, by panels of columns and slices of the depth."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.matmul.panels_kernel import Matrix, located, pack_panel, store_tile, tile_of_products
from nnops.cpu.matmul.plan import SLICE_DEPTH


def stacked(dtype: DType, rows: int, vectors: int, lanes: int) -> Callable[..., None]:
    width = vectors * lanes

    def pack(panel: Pointer, b: Matrix, depth: Value, count: Value) -> None:
        with either(b.column_step.equals(1)) as (by_rows, by_columns):
            with by_rows, loop(0, depth) as row:
                for first in range(0, width, lanes):
                    mask = lane_numbers(lanes) < convert(count - first, int32)
                    (panel + (row * width + first)).store((b.at(row) + first).load(lanes, mask))
            with by_columns:
                pack_panel(panel, width, b, depth, count)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        *stacks, axes = pointers(buffers, dtype, dtype, dtype, int64)
        panel, blocks = scratch_of(p, buffers, 4, worker, dtype), task // p.strips
        starts = located(blocks // p.bands, axes, p.rank, stacks)
        y, a, b = map(Matrix, starts, (p.y_row, p.a_row, p.b_row), (p.y_column, p.a_column, p.b_column))
        top, left = blocks % p.bands * p.band, task % p.strips * p.strip
        bottom, right = minimum(top + p.band, p.rows), minimum(left + p.strip, p.columns)
        with loop(0, p.depth, SLICE_DEPTH) as term, loop(left, right, width) as column:
            depth, count = minimum(p.depth - term, SLICE_DEPTH), minimum(right - column, width)
            pack(panel, b.part(term, column), depth, count)
            with loop(top, bottom, rows) as first:
                inputs = [a.at(minimum(first + row, bottom - 1), term) for row in range(rows)]
                tile = tile_of_products(dtype, inputs, a.column_step, panel, vectors, depth)
                store_tile(tile, y.part(first, column), bottom - first, count, adds=term)

    return kernel
