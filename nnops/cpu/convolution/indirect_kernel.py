"""Indirect convolution: the kernel that fills the table, and the register-tiled product that reads it.

A task takes a block of tiles through each of its panels, one slice of the taps at a time, and prefetches the next slice
meanwhile. A tile skips the taps at which all its entries are -1, the pixel of zeros.
"""

import contextlib
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    either,
    emitted,
    emitted_kernel,
    from_lanes,
    loop,
    pointers,
    select,
    when,
)
from nnops.cpu.codegen.walk import cache_lines, scratch_of
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, InRegisters, finisher, store_pixels
from nnops.cpu.convolution.product_kernel import Prefetch, zero_sums
from nnops.cpu.convolution.quantized import Exact
from nnops.cpu.convolution.tiles import MOST_PIXELS


class _Windows(NamedTuple):
    """Where the windows of some output pixels begin in the input, padding included."""

    slice: Value
    row: Value
    column: Value
    line: Value  # the row, counted through all images and slices


def _tile_windows(p: Any, first_pixel: Value) -> _Windows:
    """A lane for each of the tile's pixels. Spare lanes repeat the last pixel, so that they read valid memory."""
    extents = p.columns_out, p.rows_out, p.slices_out
    position, rest = list[Value](), first_pixel
    for extent in extents:
        position, rest = [*position, rest % extent], rest // extent
    position.append(rest)

    windows = []
    for slot in range(MOST_PIXELS):
        column, row, sheet, image = position
        z, y = sheet * p.slices_stride - p.slices_before, row * p.rows_stride - p.rows_before
        line = (image * p.slices_size + z) * p.rows_size + y
        windows.append(_Windows(z, y, column * p.columns_stride - p.columns_before, line))
        carries = first_pixel + (slot + 1) < p.pixels  # an odometer, which spares each pixel three divisions
        for axis, extent in enumerate(extents):
            following = position[axis] + select(carries, 1, 0)
            carries = following.equals(extent)
            position[axis] = select(carries, 0, following)
        position[-1] += select(carries, 1, 0)
    return _Windows(*map(from_lanes, zip(*windows, strict=True)))


def fill_table() -> Callable[..., None]:
    """An entry is the number of an input pixel. A negative one counts back from the end of the padded border."""

    def within(values: Value, limit: Value) -> Value:
        return (values >= 0) & (values < limit)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        (table,), slots = pointers(buffers, int32), first_lanes(p.tile_pixels, MOST_PIXELS)
        runs, has_strips = p.columns_kernel // p.run_columns, (p.strip > 0).broadcast(MOST_PIXELS)
        with loop(task * p.block, minimum((task + 1) * p.block, p.tiles)) as tile:
            first = _tile_windows(p, (p.first_tile + tile) * p.tile_pixels)
            first_in_image, first_in_border = first.line * p.columns_size, first.line * (p.strip * 2)
            with loop(0, p.slices_kernel) as k, loop(0, p.rows_kernel) as i:
                deeper, lower = k * p.slices_dilation, i * p.rows_dilation
                is_line = within(first.slice + deeper, p.slices_size) & within(first.row + lower, p.rows_size)
                lines_on = deeper * p.rows_size + lower
                in_image = first_in_image + lines_on * p.columns_size
                left_strip = first_in_border + (lines_on * p.strip * 2 - p.border_pixels + p.columns_before)
                to_right_strip = p.strip * 2 - p.columns_before - p.columns_size - p.columns_after
                entries = table + (tile * p.taps + (k * p.rows_kernel + i) * runs) * p.tile_pixels
                with loop(0, runs) as j:
                    x = first.column + j * p.columns_dilation
                    is_inside = within(x, p.columns_size - p.run_columns + 1)
                    in_border = select(x < 0, left_strip, left_strip + to_right_strip)
                    entry = select(is_inside, in_image, in_border) + x
                    entry = select(is_line & (is_inside | has_strips), entry, -p.run_columns)
                    (entries + j * p.tile_pixels).store(convert(entry, int32), slots)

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
