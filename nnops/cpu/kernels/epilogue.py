"""The end of every convolution tile: add the bias, activate, and store."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._core.expression import Expr
from nnops.cpu.kernels.blocks import copy_matrix
from nnops.cpu.kernels.functions import convert, evaluate, minimum
from nnops.cpu.kernels.vectors import Pointer, Value, Variable, constant, loop_while, select, stack, when


def biased(sums: Sequence[Sequence[Value]], bias: Pointer) -> list[list[Value]]:
    """For a tile whose lanes are filters."""
    lanes = sums[0][0].lanes
    biases = [(bias + vector * lanes).load(lanes) for vector in range(len(sums[0]))]
    return [[total + b for total, b in zip(row, biases, strict=True)] for row in sums]


def store_tile(
    tile: Sequence[Sequence[Value]],
    activation: Expr,
    to: Pointer,
    row_step: Value,
    fits: Value,
    copy_out: Callable[[Pointer, Value], None],
) -> None:
    """Activate rows of vectors. If they fit they go straight to `to`; if not, to the stack, for `copy_out`."""
    lanes = tile[0][0].lanes
    width = constant(lanes * len(tile[0]))
    spilled = stack(to.dtype, len(tile) * len(tile[0]) * lanes)
    base, step = spilled.unless(fits, to), select(fits, row_step, width)
    for row, values in enumerate(tile):
        for vector, value in enumerate(values):
            (base + step * row + vector * lanes).store(convert(evaluate(activation, value), to.dtype))
    with when(fits.equals(0)):
        copy_out(spilled, width)


def store_pixels(
    p: Any,
    tile: Sequence[Sequence[Value]],
    activation: Expr,
    y: Pointer,
    pixel: Value,
    end: Value,
    filters: tuple[Value, Value],
) -> None:
    """Store a tile of consecutive pixels, up to `end`, and of the filters (first, how many there are from it).

    With channels first, each filter has a plane of pixels. With channels last, a plane is one pixel.
    """
    plane, (first, remaining) = p.plane, filters
    rows, width = minimum(end - pixel, len(tile)), len(tile[0]) * tile[0][0].lanes
    is_planar = plane > 1

    def copy_out(spilled: Pointer, step: Value) -> None:
        done = Variable(constant(0))
        with loop_while(lambda: done.value < rows):  # once for each image that the tile touches
            here = pixel + done.value
            in_plane = here % plane
            count = select(is_planar, minimum(rows - done.value, plane - in_plane), rows)
            to = y + (here - in_plane) * p.filters + first * plane + in_plane
            copy_matrix(
                to,
                select(is_planar, 1, p.filters),
                plane,
                spilled + done.value * step,
                step,
                count,
                minimum(remaining, width),
            )
            done.value += count

    fits = plane.equals(1) & rows.equals(len(tile)) & (remaining >= width)
    store_tile(tile, activation, y + pixel * p.filters + first, p.filters, fits, copy_out)
