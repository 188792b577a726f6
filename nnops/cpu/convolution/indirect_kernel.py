"""Indirect convolution: the kernel that fills the table, and the register-tiled product that reads it.

A task takes a block of tiles through each of its panels, one slice of the taps at a time, and prefetches the next slice
meanwhile. A tile skips the taps at which all its entries are -1, the pixel of zeros.
"""

import contextlib
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    as_pointer,
    compiled,
    constant,
    either,
    emitted,
    loop,
    pointers,
    when,
)
from nnops.cpu.codegen.walk import cache_lines, scratch_of
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, InRegisters, finisher, store_pixels
from nnops.cpu.convolution.product_kernel import Prefetch, zero_sums
from nnops.cpu.convolution.quantized import Exact


def fill_table() -> Callable[..., None]:
    """An entry is the number of an input pixel. A negative one counts back from the end of the padded border."""

    @compiled
    def position(p: Any, image: int, z: int, y: int, x: int) -> Any:
        line = (image * p.slices_size + z) * p.rows_size + y
        is_inside = 0 <= x <= p.columns_size - p.run_columns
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

    is_deep = not short_run  # only such a product is worth slicing, prefetching and skipping

    @emitted
    def multiply_tile(
        p: Any,
        buffers: Pointer,
        worker: Value,
        tile: Value,
        slot: Value,
        panel: Value,
        group: Value,
        part: Value,
        share: Value,
    ) -> None:
        """One slice, `part`, of the taps. The tile has a `slot` in its block, and a `share` of the prefetching."""
        y, x, w, bias, residual, table, border = pointers(
            buffers, y_dtype, x_dtype, word, dtype, y_dtype, int32, x_dtype
        )
        taps, run, pixel_step = p.taps, constant(short_run) if short_run else p.run, p.pixel_step
        x = x + group * p.group_channels
        table = table + tile * taps * pixels
        w = w + panel * taps * run * width
        first_tap = part * p.slice_taps if is_deep else constant(0)
        end_tap = minimum(first_tap + p.slice_taps, taps) if is_deep else taps
        ahead = Prefetch(w + end_tap * run * width, share, level=2).after(
            (slot * p.slice_taps - first_tap) * run
        )

        # All inputs are offsets from `x`, even those in the border, so that each takes only one register.
        to_border = (border + p.border_pixels * pixel_step).address - x.address
        pixel_bytes = pixel_step * x_dtype.itemsize

        sums = zero_sums(dtype, pixels, vectors, lanes, dot)
        partial_sums = scratch_of(p, buffers, 7, worker, dtype) + slot * (pixels * width)
        if is_deep:
            with when(part > 0):
                sums.load(partial_sums, constant(width))
        in_group, first_pixel = (panel - group * p.group_panels) * width, (p.first_tile + tile) * pixels
        with when(end_tap.equals(taps) & p.plane.equals(1)), loop(first_pixel, first_pixel + pixels) as pixel:
            for line in cache_lines(y + (pixel * p.y_pixel + group * p.group_filters + in_group), width):
                line.prefetch_for_writing()
        with loop(first_tap, end_tap) as tap:
            positions = [convert(table[tap * pixels + pixel], int64) for pixel in range(pixels)]
            meets_input = reduce(operator.and_, positions).compare("!=", -1)
            with when(meets_input) if is_deep and exact is None else contextlib.nullcontext():
                offsets = [at * pixel_bytes + (at >> 63 & to_border) for at in positions]
                inputs = [Pointer(x.address + offset, x_dtype) for offset in offsets]
                prefetch = ahead.after(tap * run) if is_deep else None
                sums.add_products(inputs, w + tap * run * width, short_run or run, prefetch)

        with either(end_tap < taps) as (unfinished, finished):
            with unfinished:
                sums.store(partial_sums, constant(width))
            with finished:
                filters = group * p.group_filters + in_group, p.group_filters - in_group
                finish = finisher(
                    p, activation, extras, exact, bias, panel * width, y_dtype, (residual, filters[0])
                )
                store_pixels(p, InRegisters(sums.values), finish, y, first_pixel, p.pixels, filters)

    row_bytes = width * word.itemsize

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        first_tile = (task % p.tile_blocks if p.by_panel else task // p.panel_blocks) * p.tile_block
        first_panel = (task // p.tile_blocks if p.by_panel else task % p.panel_blocks) * p.panel_block
        tiles = min(p.tile_block, p.tiles - first_tile)
        share = (row_bytes + tiles - 1) // tiles
        for panel in range(first_panel, min(first_panel + p.panel_block, p.panels)):
            group = panel // p.group_panels
            for part in range(p.slices):
                for slot in range(tiles):
                    multiply_tile(p, buffers, worker, first_tile + slot, slot, panel, group, part, share)

    return kernel
