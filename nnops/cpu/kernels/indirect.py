"""Indirect convolution: the kernel that fills the table, and the register-tiled product that reads it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._core.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.kernels.epilogue import biased, store_pixels
from nnops.cpu.kernels.functions import convert
from nnops.cpu.kernels.product import Sums
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    as_pointer,
    compiled,
    emitted,
    loop,
    pointers,
)


def fill_table() -> Callable[..., None]:
    """An entry is a pixel of the input or, counted back from its end, of the border, which ends in zeros."""

    @compiled
    def position(p: Any, image: int, y: int, x: int) -> int:
        line, is_inside = image * p.rows_size + y, 0 <= x <= p.columns_size - p.run_columns
        if not (0 <= y < p.rows_size and (is_inside or p.strip)):
            return int(-p.run_columns)
        if is_inside:
            return int(line * p.columns_size + x)
        in_strips = x + p.columns_before if x < 0 else x - p.columns_size - p.columns_after + 2 * p.strip
        return int(line * 2 * p.strip + in_strips - p.border_pixels)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        table = as_pointer(buffers[0], np.int32)
        for tile in range(task * p.block, min((task + 1) * p.block, p.tiles)):
            for slot in range(p.tile_pixels):
                # The last tile's spare slots repeat the last pixel, so that they read valid memory.
                pixel = min((p.first_tile + tile) * p.tile_pixels + slot, p.pixels - 1)
                line, column = pixel // p.columns_out, pixel % p.columns_out
                image, row = line // p.rows_out, line % p.rows_out
                entry = tile * p.taps * p.tile_pixels + slot
                for tap_row in range(p.rows_kernel):
                    y = row * p.rows_stride - p.rows_before + tap_row * p.rows_dilation
                    for tap_column in range(p.columns_kernel // p.run_columns):
                        x = column * p.columns_stride - p.columns_before + tap_column * p.columns_dilation
                        table[entry] = position(p, image, y, x)
                        entry += p.tile_pixels

    return kernel


def product(
    x_dtype: DType, y_dtype: DType, activation: Expr, pixels: int, vectors: int, lanes: int, short_run: int
) -> Callable[..., None]:
    """A `short_run`, if not zero, is `p.run` as a constant, which spares its loop a remainder."""
    dtype, width = activation.dtype, vectors * lanes

    @emitted
    def multiply_tile(p: Any, buffers: Pointer, tile: Value, panel: Value, group: Value) -> None:
        y, x, w, bias, table, border = pointers(buffers, y_dtype, x_dtype, dtype, dtype, int32, x_dtype)
        taps, run, pixel_step = p.taps, p.run, p.pixel_step
        x, table, w = (
            x + group * p.group_channels,
            table + tile * taps * pixels,
            w + panel * taps * run * width,
        )

        border += p.border_pixels * pixel_step

        sums = Sums(dtype, pixels, vectors, lanes)
        with loop(0, taps) as tap:
            positions = [convert(table[tap * pixels + pixel], int64) for pixel in range(pixels)]
            inputs = [x.unless(position < 0, border) + position * pixel_step for position in positions]
            sums.add_products(inputs, w + tap * run * width, short_run or run)

        in_group = (panel - group * p.group_panels) * width
        filters = group * p.group_filters + in_group, p.group_filters - in_group
        results = biased(sums.values, bias + panel * width)
        store_pixels(p, results, activation, y, (p.first_tile + tile) * pixels, p.pixels, filters)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        first_tile = (task % p.tile_blocks if p.by_panel else task // p.panel_blocks) * p.tile_block
        first_panel = (task // p.tile_blocks if p.by_panel else task % p.panel_blocks) * p.panel_block
        for panel in range(first_panel, min(first_panel + p.panel_block, p.panels)):
            group = panel // p.group_panels
            for tile in range(first_tile, min(first_tile + p.tile_block, p.tiles)):
                multiply_tile(p, buffers, tile, panel, group)

    return kernel
