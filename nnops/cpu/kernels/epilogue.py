"""The end of every convolution tile: add the bias, activate, and store."""

from collections.abc import Callable, Sequence

from nnops._core.expression import Expr
from nnops.cpu.kernels.functions import convert, evaluate
from nnops.cpu.kernels.vectors import Pointer, Value, constant, either, loop, stack
from nnops.cpu.kernels.walk import copy_row


def finish_tile(
    sums: Sequence[Sequence[Value]],
    bias: Pointer,
    activation: Expr,
    *,
    to: Pointer,
    pixel_step: Value,
    is_dense: Value,
    locate: Callable[[Value], Pointer],
    filter_step: Value,
    pixels: Value,
    filters: Value,
) -> None:
    """Store the first `pixels` by `filters` results of a tile, which has a row of vectors per pixel.

    A whole tile of a dense result goes straight to `to`. Any other goes through the stack, to the address that
    `locate` gives for each pixel.
    """
    lanes = sums[0][0].lanes
    width = lanes * len(sums[0])
    biases = [(bias + first).load(lanes) for first in range(0, width, lanes)]
    results = [
        [convert(evaluate(activation, total + b), to.dtype) for total, b in zip(row, biases, strict=True)]
        for row in sums
    ]

    def store(base: Pointer, step: Value) -> None:
        for pixel, row in enumerate(results):
            for vector, result in enumerate(row):
                (base + step * pixel + vector * lanes).store(result)

    with either(is_dense & (pixels >= len(sums)) & (filters >= width)) as (whole, partial):
        with whole:
            store(to, pixel_step)
        with partial:
            spilled = stack(to.dtype, len(sums) * width)
            store(spilled, constant(width))
            with loop(0, pixels) as pixel:
                copy_row(
                    locate(pixel), filter_step, spilled + pixel * width, constant(1), constant(0), filters
                )
