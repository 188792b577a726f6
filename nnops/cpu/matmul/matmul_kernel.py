"""Stacked products. A task takes a block of one result, by panels of columns and slices of the depth."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, float32, int64
from nnops.cpu.codegen.amx import TileRegisters
from nnops.cpu.codegen.functions import minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    either,
    emitted_kernel,
    loop,
    pointers,
    stack,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.convolution.amx_blocks import LANES, PANEL
from nnops.cpu.convolution.bfloat_kernel import gain_for, undo_gain
from nnops.cpu.matmul.amx_panels_kernel import (
    SQUARE,
    multiply_squares,
    split_left,
    split_right,
    whole_squares,
)
from nnops.cpu.matmul.panels_kernel import Matrix, located, pack_panel, store_tile, tile_of_products
from nnops.cpu.matmul.plan import SLICE_DEPTH


def stacked(dtype: DType, rows: int, vectors: int, lanes: int, amx_parts: int) -> Callable[..., None]:
    """With `amx_parts` it holds both ways, so that no new size has to wait for another kernel."""
    width = vectors * lanes

    def pack(panel: Pointer, b: Matrix, depth: Value, count: Value) -> None:
        with either(b.column_step.equals(1)) as (by_rows, by_columns):
            with by_rows, loop(0, depth) as row:
                for first in range(0, width, lanes):
                    mask = first_lanes(count - first, lanes)
                    (panel + (row * width + first)).store((b.at(row) + first).load(lanes, mask))
            with by_columns:
                pack_panel(panel, width, b, depth, count)

    def in_vectors(y: Matrix, a: Matrix, b: Matrix, shape: Sequence[Value], panel: Pointer) -> None:
        height, whole_depth, columns = shape
        with loop(0, whole_depth, SLICE_DEPTH) as term, loop(0, columns, width) as column:
            depth, count = minimum(whole_depth - term, SLICE_DEPTH), minimum(columns - column, width)
            pack(panel, b.part(term, column), depth, count)
            with loop(0, height, rows) as first:
                inputs = [a.at(minimum(first + row, height - 1), term) for row in range(rows)]
                tile = tile_of_products(dtype, inputs, a.column_step, panel, vectors, depth)
                store_tile(tile, y.part(first, column), height - first, count, adds=term)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        *stacks, axes = pointers(buffers, dtype, dtype, dtype, int64)
        scratch, blocks = scratch_of(p, buffers, 4, worker, dtype), task // p.strips
        starts = located(blocks // p.bands, axes, p.rank, stacks)
        y, a, b = map(Matrix, starts, (p.y_row, p.a_row, p.b_row), (p.y_column, p.a_column, p.b_column))
        top, left = blocks % p.bands * p.band, task % p.strips * p.strip
        shape = minimum(p.band, p.rows - top), p.depth, minimum(p.strip, p.columns - left)
        block = y.part(top, left), a.part(top), b.part(0, left), shape, scratch
        with when(p.uses_amx.equals(0)):
            in_vectors(*block)
        if amx_parts:
            with when(p.uses_amx > 0):
                _on_amx(*block, amx_parts, (gain_for(a, p.rows, p.depth), gain_for(b, p.depth, p.columns)))

    return kernel


def _on_amx(
    y: Matrix,
    a: Matrix,
    b: Matrix,
    shape: Sequence[Value],
    scratch: Pointer,
    parts: int,
    gains: Sequence[Value],
) -> None:
    (height, whole_depth, columns), registers, sums = shape, TileRegisters(), stack(float32, SQUARE)
    right, left = scratch, scratch + SLICE_DEPTH * PANEL
    with loop(0, whole_depth, SLICE_DEPTH) as term:
        depth = minimum(whole_depth - term, SLICE_DEPTH)
        split_left(left, a.part(0, term), height, depth, parts, gains[0])
        with loop(0, columns, PANEL) as column:
            count = minimum(columns - column, PANEL)
            split_right(right, b.part(term, column), depth, count, parts, gains[1])
            with loop(0, height, PANEL) as first:
                rows = minimum(height - first, PANEL)
                multiply_squares(
                    registers, sums, left + first * whole_squares(depth), right, rows, depth, parts
                )
                undo_gain(sums, gains[0] * gains[1])
                with loop(0, rows) as row:
                    totals = [(sums + (row * PANEL + half)).load(LANES) for half in (0, LANES)]
                    store_tile([totals], y.part(first + row, column), constant(1), count, adds=term)
    registers.release()
