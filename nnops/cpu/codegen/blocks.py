"""Copying small matrices, and transposing them in registers."""

from nnops._base.dtypes import DType
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.vectors import Pointer, Value, constant, either, from_lanes, loop
from nnops.cpu.codegen.walk import copy_row

BLOCK = 4


def transpose_block(
    to: Pointer, to_step: Value, source: Pointer, step: Value, rows: int, columns: int
) -> None:
    """Read `rows` runs of `columns` elements, and write `columns` runs of `rows`."""
    loaded = [(source + step * row).load(columns) for row in range(rows)]
    dtype: DType = to.dtype
    if rows == columns == BLOCK:
        pairs = [
            loaded[i].shuffle(picks, loaded[i + 1]) for picks in ((0, 4, 1, 5), (2, 6, 3, 7)) for i in (0, 2)
        ]
        runs = [
            pairs[i].shuffle(picks, pairs[i + 1]) for i in (0, 2) for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]
    else:
        runs = [from_lanes([vector.lane(column) for vector in loaded]) for column in range(columns)]
    for column, run in enumerate(runs):
        (to + to_step * column).store(convert(run, dtype))


def copy_matrix(
    to: Pointer,
    row_step: Value,
    column_step: Value,
    source: Pointer,
    source_row_step: Value,
    rows: Value,
    columns: Value,
    lanes: int = 0,
) -> None:
    """Copy a matrix with contiguous rows to a target with any steps.

    If the target's columns are contiguous, it is transposed in 4x4 blocks, of which the last overlap the ones before.
    Otherwise `copy_row` takes each row, in vectors of `lanes`.
    """
    with either(row_step.equals(1) & (rows >= BLOCK) & (columns >= BLOCK)) as (crosswise, by_rows):
        with crosswise, loop(0, columns, BLOCK) as j, loop(0, rows, BLOCK) as i:
            row, column = minimum(i, rows - BLOCK), minimum(j, columns - BLOCK)
            corner = source + row * source_row_step + column
            transpose_block(
                to + column * column_step + row, column_step, corner, source_row_step, BLOCK, BLOCK
            )
        with by_rows, loop(0, rows) as row:
            copy_row(
                to + row * row_step,
                column_step,
                source + row * source_row_step,
                constant(1),
                constant(0),
                columns,
                lanes,
            )


def interleaved(a: Value, b: Value) -> list[Value]:
    picks = [lane + side * a.lanes for lane in range(a.lanes) for side in (0, 1)]
    return [a.shuffle(picks[: a.lanes], b), a.shuffle(picks[a.lanes :], b)]


def transposed_square(rows: list[Value]) -> list[Value]:
    """Transpose n vectors of n lanes."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        rows = [part for i in range(half) for part in interleaved(rows[i], rows[half + i])]
    return rows
