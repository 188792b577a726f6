"""Indirect convolution: the kernel that fills the table, and the register-tiled product that reads it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert
from nnops.cpu.codegen.vectors import Pointer, Value, as_pointer, compiled, constant, emitted, loop, pointers
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, InRegisters, finisher, store_pixels
from nnops.cpu.convolution.product_kernel import zero_sums
from nnops.cpu.convolution.quantized import Exact


def fill_table() -> Callable[..., None]:
    """An entry is the number of an input pixel. A negative one counts back from the end of the padded border."""

    @compiled
    def position(p: Any, image: int, z: int, y: int, x: int) -> Any:
        line, is_inside = (
            (image * p.slices_size + z) * p.rows_size + y,
            0 <= x <= p.columns_size - p.run_columns,
        )
        if not (0 <= z < p.slices_size and 0 <= y < p.rows_size and (is_inside or p.strip)):
            return -p.run_columns
        if is_inside:
            return line * p.columns_size + x
        in_strips = x + p.columns_before if x < 0 else x - p.columns_size - p.columns_after + 2 * p.strip
        return line * 2 * p.strip + in_strips - p.border_pixels

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        table = as_pointer(buffers[0], np.int32)
        for tile in range(task * p.block, min((task + 1) * p.block, p.tiles)):
            for slot in range(p.tile_pixels):
                # The last tile's spare slots repeat the last pixel, so that they read valid memory.
                pixel = min((p.first_tile + tile) * p.tile_pixels + slot, p.pixels - 1)
                line, column = pixel // p.columns_out, pixel % p.columns_out
                sheet, row = line // p.rows_out, line % p.rows_out
                image, front = sheet // p.slices_out, sheet % p.slices_out * p.slices_stride - p.slices_before
                entry = tile * p.taps * p.tile_pixels + slot
                for tap_line in range(p.slices_kernel * p.rows_kernel):
                    z = front + tap_line // p.rows_kernel * p.slices_dilation
                    y = row * p.rows_stride - p.rows_before + tap_line % p.rows_kernel * p.rows_dilation
                    for tap_column in range(p.columns_kernel // p.run_columns):
                        x = column * p.columns_stride - p.columns_before + tap_column * p.columns_dilation
                        table[entry] = position(p, image, z, y, x)
                        entry += p.tile_pixels

    return kernel


def product(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    pixels: int,
    vectors: int,
    lanes: int,
    short_run: int,
    exact: Exact | None = None,
    extras: Extras = NO_EXTRAS,
) -> Callable[..., None]:
    """A `short_run`, if not zero, is `p.run` as a constant, which spares its loop a remainder."""
    (dtype, dot), width = exact or (activation.dtype, None), vectors * lanes
    word = dtype if exact is None else exact.word

    @emitted
    def multiply_tile(p: Any, buffers: Pointer, tile: Value, panel: Value, group: Value) -> None:
        y, x, w, bias, residual, table, border = pointers(
            buffers, y_dtype, x_dtype, word, dtype, y_dtype, int32, x_dtype
        )
        taps, run, pixel_step = p.taps, constant(short_run) if short_run else p.run, p.pixel_step
        x, table, w = (
            x + group * p.group_channels,
            table + tile * taps * pixels,
            w + panel * taps * run * width,
        )

        # All inputs are offsets from `x`, even those in the border, so that each takes only one register.
        to_border = (border + p.border_pixels * pixel_step).address - x.address
        pixel_bytes = pixel_step * x_dtype.itemsize

        sums = zero_sums(dtype, pixels, vectors, lanes, dot)
        with loop(0, taps) as tap:
            positions = [convert(table[tap * pixels + pixel], int64) for pixel in range(pixels)]
            offsets = [at * pixel_bytes + (at >> 63 & to_border) for at in positions]
            inputs = [Pointer(x.address + offset, x_dtype) for offset in offsets]
            sums.add_products(inputs, w + tap * run * width, short_run or run)

        in_group = (panel - group * p.group_panels) * width
        filters = group * p.group_filters + in_group, p.group_filters - in_group
        finish = finisher(p, activation, extras, exact, bias, panel * width, y_dtype, (residual, filters[0]))
        store_pixels(
            p, InRegisters(sums.values), finish, y, (p.first_tile + tile) * pixels, p.pixels, filters
        )

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        first_tile = (task % p.tile_blocks if p.by_panel else task // p.panel_blocks) * p.tile_block
        first_panel = (task // p.tile_blocks if p.by_panel else task % p.panel_blocks) * p.panel_block
        for panel in range(first_panel, min(first_panel + p.panel_block, p.panels)):
            group = panel // p.group_panels
            for tile in range(first_tile, min(first_tile + p.tile_block, p.tiles)):
                multiply_tile(p, buffers, tile, panel, group)

    return kernel
