"""Products on AMX of two matrices that are both split as they come, for stacked products and attention.

Each operand is cut into *squares* of 32 by 32. Once split into two parts, a square takes the room that its floats
took. A left square is (parts, rows, words), and a right one is (parts, words, columns).
"""

from nnops._base.dtypes import float32, uint8, uint32
from nnops.cpu.codegen.amx import TileRegisters
from nnops.cpu.codegen.functions import minimum
from nnops.cpu.codegen.vectors import Pointer, Value, constant, loop, select, stack, when
from nnops.cpu.convolution.amx_blocks import LANES, LINE, PANEL
from nnops.cpu.convolution.bfloat_kernel import add_products, load_floats, store_parts, store_sums, zero_sums
from nnops.cpu.matmul.panels_kernel import Matrix, pack_panel

SQUARE = PANEL * PANEL


def whole_squares(length: Value) -> Value:
    """A length, rounded up."""
    return (length + (PANEL - 1)) & -PANEL


def _by_rows(source: Matrix, rows: Value, columns: Value) -> Matrix:
    """A square whose rows are contiguous: the source's first, or else a copy of it."""
    copy, is_by_rows = stack(float32, SQUARE), source.column_step.equals(1)
    with when(~is_by_rows):
        pack_panel(copy, PANEL, source, minimum(rows, PANEL), minimum(columns, PANEL))
    return Matrix(
        copy.unless(is_by_rows, source.start), select(is_by_rows, source.row_step, PANEL), constant(1)
    )


def split_left(
    to: Pointer, a: Matrix, rows: Value, depth: Value, parts: int, gain: Value | None = None
) -> None:
    """Squares along the depth, for each 32 rows. Rows past the last are left as they were."""
    with loop(0, rows, PANEL) as first, loop(0, depth, PANEL) as term:
        source = _by_rows(a.part(first, term), rows - first, depth - term)
        square = to.view(uint32) + (first * whole_squares(depth) + term * PANEL)
        with loop(0, minimum(rows - first, PANEL)) as row:
            pair = [load_floats(source.at(row, half), depth - term - half) for half in (0, LANES)]
            store_parts(square + row * LANES, constant(SQUARE // 2), parts, pair, gain)


def split_right(to: Pointer, b: Matrix, depth: Value, columns: Value, parts: int, gain: Value) -> None:
    """Squares along the depth, for up to 32 columns."""
    with loop(0, depth, PANEL) as term:
        source = _by_rows(b.part(term), depth - term, columns)
        with loop(0, LANES) as row, loop(0, PANEL, LANES) as first:
            pair = [
                load_floats(source.at(own, first), select(term + own < depth, columns - first, 0))
                for own in (row, row + LANES)
            ]
            words = to.view(uint32) + ((term + row) * PANEL + first)
            store_parts(words, constant(SQUARE // 2), parts, pair, gain)


def split_panel(panel: Pointer, depth: Value, parts: int, is_bounded: bool = False) -> None:
    """Turn a panel of floats into right squares where it lies. It needs room for whole ones."""
    with loop(depth * PANEL, whole_squares(depth) * PANEL, LANES) as index:
        (panel + index).store(constant(0, float32, LANES))
    with loop(0, depth * PANEL, SQUARE) as square, loop(0, SQUARE // 2, LANES) as index:
        here = panel + (square + index)
        pair = [(here + offset).load(LANES) for offset in (0, SQUARE // 2)]
        store_parts(here.view(uint32), constant(SQUARE // 2), parts, pair, is_bounded=is_bounded)


def multiply_squares(
    registers: TileRegisters,
    to: Pointer,
    left: Pointer,
    right: Pointer,
    rows: Value,
    depth: Value,
    parts: int,
) -> None:
    """Store a square of sums, of which the first `rows` count."""
    zero_sums(registers)
    with loop(0, depth * PANEL, SQUARE) as square:
        x, w = (left + square).view(uint8), (right + square).view(uint8)
        add_products(registers, x, constant(PANEL * LINE), w, rows, parts, float32)
    store_sums(registers, to)
