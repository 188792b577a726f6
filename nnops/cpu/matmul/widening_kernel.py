"""Stacked products of bytes or float16. A task widens each slice of its operands in its scratch memory.

Bytes lose their zero points and become pairs of int16 on x86, and elsewhere float32, in which the sums of a slice are
exact too. float16 becomes float32.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from nnops._base.dtypes import DType, float16, float32, int16, int32, int64, uint8
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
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
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.convolution.dots import PAIRS
from nnops.cpu.matmul.panels_kernel import Matrix, as_it_is, located, pack_panel, store_tile, tile_of_products
from nnops.cpu.matmul.plan import SLICE_DEPTH

Change: TypeAlias = Callable[[Value], Value]


def _centering(zero_point: Pointer, is_signed: Value) -> Change:
    """Bytes are loaded as unsigned, so that one kernel serves both signs."""

    def signed(x: Value) -> Value:
        return select(x < convert(select(is_signed > 0, constant(128), 256), x.dtype), x, x - 256)

    zero = signed(convert(zero_point.load(), int32))
    return lambda x: signed(x) - convert(zero, x.dtype)


def _copy_rows(to: Matrix, x: Matrix, rows: Value, columns: Value, lanes: int, changed: Change) -> None:
    """The rows of both are contiguous."""

    def copy(column: Value, count: int, mask: Mask) -> None:
        values = convert((x.at(row) + column).load(count, mask), to.start.dtype)
        (to.at(row) + column).store(changed(values), mask)

    with loop(0, rows) as row:
        masked_vectors(columns, lanes, copy)


def _pair_rows(panel: Pointer, width: int, depth: Value) -> None:
    """Each word takes a term of two rows. An odd row is paired with zeros."""
    with when((depth & 1) > 0):
        (panel + depth * width).store(constant(0, int32, width))
    with loop(0, (depth + 1) >> 1) as pair:
        low, high = ((panel + (pair * 2 + row) * width).load(width) for row in range(2))
        (panel + pair * width).store(low & 0xFFFF | high << 16)


def stacked(dtype: DType, rows: int, vectors: int, lanes: int) -> Callable[..., None]:
    """`dtype` is that of the result: int32 or float16."""
    is_exact, width = dtype == int32, vectors * lanes
    narrow, dot = uint8 if is_exact else float16, PAIRS if is_exact and target().is_x86 else None
    wide, word = (int16, int32) if dot else (float32, float32)
    row_words = SLICE_DEPTH * wide.itemsize // word.itemsize

    def stage_left(left: Pointer, a: Matrix, height: Value, depth: Value, changed: Change) -> None:
        to = Matrix(left.view(wide), constant(SLICE_DEPTH), constant(1))
        with either(a.column_step.equals(1)) as (by_rows, one_by_one):
            with by_rows:
                _copy_rows(to, a, height, depth, lanes * word.itemsize // wide.itemsize, changed)
            with one_by_one, loop(0, height) as row, loop(0, depth) as term:
                to.at(row, term).store(changed(convert(a.at(row, term).load(), wide)))

    def pack(panel: Pointer, b: Matrix, depth: Value, count: Value, changed: Change) -> None:
        with either(b.column_step.equals(1)) as (by_rows, by_columns):
            with by_rows:
                with when(count < width), loop(0, depth) as row:
                    (panel + row * width).store(constant(0, word, width))
                _copy_rows(Matrix(panel, constant(width), constant(1)), b, depth, count, lanes, changed)
            with by_columns:
                pack_panel(panel, width, b, depth, count, changed)
        if dot:
            _pair_rows(panel, width, depth)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        axes, *stacks, a_zero, b_zero = pointers(buffers, int64, dtype, *[narrow] * 4)
        panel, blocks = scratch_of(p, buffers, 6, worker, word), task // p.strips
        left = panel + SLICE_DEPTH * width
        starts = located(blocks // p.bands, axes, p.rank, stacks)
        y, a, b = map(Matrix, starts, (p.y_row, p.a_row, p.b_row), (p.y_column, p.a_column, p.b_column))
        top, side = blocks % p.bands * p.band, task % p.strips * p.strip
        height, columns = minimum(p.band, p.rows - top), minimum(p.strip, p.columns - side)
        sums = y = y.part(top, side)
        a_change: Change = as_it_is
        b_change: Change = as_it_is
        if is_exact:
            a_change, b_change = _centering(a_zero, p.a_is_signed), _centering(b_zero, p.b_is_signed)
        else:  # the sums are rounded to float16 only once
            sums = Matrix(left + p.band * row_words, p.strip, constant(1))

        with loop(0, p.depth, SLICE_DEPTH) as term:
            depth = minimum(p.depth - term, SLICE_DEPTH)
            words = (depth + 1) >> 1 if dot else depth
            stage_left(left, a.part(top, term), height, depth, a_change)
            with loop(0, columns, width) as column:
                count = minimum(columns - column, width)
                pack(panel, b.part(term, side + column), depth, count, b_change)
                with loop(0, height, rows) as first:
                    inputs = [left + first * row_words + row * row_words for row in range(rows)]
                    tile = tile_of_products(word, inputs, 1, panel, vectors, words, dot)
                    tile = [[convert(total, sums.start.dtype) for total in row] for row in tile]
                    store_tile(tile, sums.part(first, column), height - first, count, adds=term)
        if not is_exact:
            _copy_rows(y, sums, height, columns, lanes, as_it_is)

    return kernel
