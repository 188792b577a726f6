"""Indirect convolution: the kernel that fills the table, and the register-tiled product that reads it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._core.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.kernels.epilogue import finish_tile
from nnops.cpu.kernels.functions import convert, minimum
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    constant,
    emitted,
    loop,
    pointers,
    select,
)

PADDING = -1


def fill_table() -> Callable[..., None]:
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
                    for tap_column in range(p.columns_kernel):
                        x = column * p.columns_stride - p.columns_before + tap_column * p.columns_dilation
                        inside = 0 <= y < p.rows_size and 0 <= x < p.columns_size
                        table[entry] = (image * p.rows_size + y) * p.columns_size + x if inside else PADDING
                        entry += p.tile_pixels

    return kernel


def product(
    x_dtype: DType, y_dtype: DType, activation: Expr, pixels: int, vectors: int, lanes: int
) -> Callable[..., None]:
    dtype, width = activation.dtype, vectors * lanes

    @emitted
    def multiply_tile(p: Any, buffers: Pointer, tile: Value, panel: Value, group: Value) -> None:
        y, x, w, bias, table, zeros = pointers(buffers, y_dtype, x_dtype, dtype, dtype, int32, x_dtype)
        taps, run, pixel_step = p.taps, p.run, p.pixel_step
        x, table, w = (
            x + group * p.group_channels,
            table + tile * taps * pixels,
            w + panel * taps * run * width,
        )

        sums = [[Variable(constant(0, dtype, lanes)) for _ in range(vectors)] for _ in range(pixels)]
        with loop(0, taps) as tap:
            positions = [convert(table[tap * pixels + pixel], int64) for pixel in range(pixels)]
            inputs = [(x + position * pixel_step).unless(position < 0, zeros) for position in positions]
            with loop(0, run) as channel:
                row = w + (tap * run + channel) * width
                weights = [(row + vector * lanes).load(lanes) for vector in range(vectors)]
                for source, totals in zip(inputs, sums, strict=True):
                    value = convert(source[channel], dtype).broadcast(lanes)
                    for weight, total in zip(weights, totals, strict=True):
                        total.value = value.times_plus(weight, total.value)

        first_pixel, in_group = (p.first_tile + tile) * pixels, (panel - group * p.group_panels) * width
        filter_step = select(p.is_dense > 0, 1, p.image_pixels)
        first_filter: Value = group * p.group_filters + in_group
        y += first_filter * filter_step

        def locate(slot: Value) -> Pointer:
            pixel = first_pixel + slot
            in_image = pixel % filter_step  # channels first: a plane per filter. Channels last: zero.
            offset: Value = (pixel - in_image) * p.filters + in_image
            return y + offset

        finish_tile(
            [[total.value for total in totals] for totals in sums],
            bias + panel * width,
            activation,
            to=y + first_pixel * p.filters,
            pixel_step=p.filters,
            is_dense=p.is_dense > 0,
            locate=locate,
            filter_step=filter_step,
            pixels=minimum(p.pixels - first_pixel, pixels),
            filters=minimum(p.group_filters - in_group, width),
        )

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        first_tile = (task % p.tile_blocks if p.by_panel else task // p.panel_blocks) * p.tile_block
        first_panel = (task // p.tile_blocks if p.by_panel else task % p.panel_blocks) * p.panel_block
        for panel in range(first_panel, min(first_panel + p.panel_block, p.panels)):
            group = panel // p.group_panels
            for tile in range(first_tile, min(first_tile + p.tile_block, p.tiles)):
                multiply_tile(p, buffers, tile, panel, group)

    return kernel
