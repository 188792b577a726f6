"""Depthwise convolution on weights packed in blocks of one vector. Padding reads from a row of zeros."""

import itertools
from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.kernels.blocks import copy_matrix
from nnops.cpu.kernels.epilogue import store_tile
from nnops.cpu.kernels.functions import convert, minimum
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted,
    from_lanes,
    lane_numbers,
    loop,
    pointers,
    stack,
    when,
)  # fmt: skip
from nnops.cpu.memory import CACHE_LINE

Window = tuple[tuple[int, int], tuple[int, int]]  # the kernel's size and the stride, for rows and for columns


def depthwise(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    rows: int,
    columns: int,
    lanes: int,
    window: Window | None,
    has_multiplier: bool,
) -> Callable[..., None]:
    dtype = activation.dtype

    @emitted
    def convolve_tile(p: Any, buffers: Pointer, image: Value, first_row: Value, first_column: Value) -> None:
        y, x, w, bias, zeros = pointers(buffers, y_dtype, x_dtype, dtype, dtype, x_dtype)
        top, left = (
            first_row * p.rows_stride - p.rows_before,
            first_column * p.columns_stride - p.columns_before,
        )
        y += image * p.y_image + first_row * p.y_row + first_column * p.y_column
        height, width, pixel_step, filters = p.rows_size, p.columns_size, p.pixel_step, p.filters
        y_row, y_column, y_filter, taps = p.y_row, p.y_column, p.y_filter, p.rows_kernel * p.columns_kernel
        count, row_count = (
            minimum(p.columns_out - first_column, columns),
            minimum(p.rows_out - first_row, rows),
        )

        def pixel(row: Value, column: Value) -> Pointer:
            source = x + ((image * height + row) * width + column) * pixel_step
            return zeros.unless(row.below(height) & column.below(width), source)

        def new_sums() -> list[Variable]:
            return [Variable(constant(0, dtype, lanes)) for _ in range(columns)]

        def finish(sums: list[Variable], row: "Value | int", first: Value) -> None:
            to, shift, present = (
                y + y_row * row + first * y_filter,
                (bias + first).load(lanes),
                minimum(filters - first, lanes),
            )
            fits = y_filter.equals(1) & count.equals(columns) & present.equals(lanes)
            store_tile(
                [[total.value + shift] for total in sums],
                activation,
                to,
                y_column,
                fits,
                lambda spilled, step: copy_matrix(to, y_column, y_filter, spilled, step, count, present),
            )

        def tap_by_tap(first: Value, load: Callable[[Pointer], Value]) -> None:
            with loop(0, row_count) as row:
                sums = new_sums()
                with loop(0, p.rows_kernel) as i, loop(0, p.columns_kernel) as j:
                    weight = (w + first * taps + (i * p.columns_kernel + j) * lanes).load(lanes)
                    down, across = (
                        top + row * p.rows_stride + i * p.rows_dilation,
                        left + j * p.columns_dilation,
                    )
                    start, step = (
                        x + ((image * height + down) * width + across) * pixel_step,
                        p.columns_stride,
                    )
                    is_inside = down.below(height) & (across >= 0) & (across + step * (columns - 1) < width)
                    with either(is_inside) as branches:
                        for branch, checks in zip(branches, (False, True), strict=True):
                            with branch:
                                for column, total in enumerate(sums):
                                    source = (
                                        pixel(down, across + step * column)
                                        if checks
                                        else start + step * pixel_step * column
                                    )
                                    total.value = convert(load(source), dtype).times_plus(weight, total.value)
                finish(sums, row, first)

        def sliding(end: Value, kernel_rows: int, row_stride: int, kernel_columns: int, stride: int) -> None:
            """Each input is loaded once, and feeds every output of the tile whose window holds it."""
            reach, span = (rows - 1) * row_stride + kernel_rows, (columns - 1) * stride + kernel_columns
            sources = stack(int64, reach * span)
            with loop(0, reach) as i:
                for j in range(span):
                    (sources + i * span + j).store(pixel(top + i, left + j).address)

            def add_row(i: "Value | int", users: list[tuple[list[Variable], Pointer]], first: Value) -> None:
                weights = [
                    [(start + k * lanes).load(lanes) for k in range(kernel_columns)] for _, start in users
                ]
                for j in range(span):
                    value = convert((Pointer(sources[i * span + j], x_dtype) + first).load(lanes), dtype)
                    for (sums, _), row_weights in zip(users, weights, strict=True):
                        for column, total in enumerate(sums):
                            if 0 <= j - column * stride < kernel_columns:
                                total.value = value.times_plus(row_weights[j - column * stride], total.value)

            # A tile walks many short streams at once, which hardware prefetchers don't follow. So each block of
            # channels fetches its share of what is new to the next tile.
            ahead = [
                (x + ((image * height + top + i) * width + left + span) * pixel_step, columns * stride)
                for i in range(reach - rows * row_stride, reach)
            ]
            ahead += [(y + y_row * i + y_column * columns, columns) for i in range(rows)]

            with loop(0, end, lanes) as first:
                for base, length in ahead:
                    for offset in range(0, length * lanes, CACHE_LINE // base.dtype.itemsize):
                        (base + first * length + offset).prefetch()
                tile, block = [new_sums() for _ in range(rows)], w + first * (kernel_rows * kernel_columns)
                # The rows of input come in runs that the same rows of output use. Each run is one loop.
                edges = sorted(
                    {edge for r in range(rows) for edge in (r * row_stride, r * row_stride + kernel_rows)}
                )
                for start, stop in itertools.pairwise(edges):
                    with loop(start, stop) as i:
                        using = [
                            r for r in range(rows) if r * row_stride <= start < r * row_stride + kernel_rows
                        ]
                        add_row(
                            i,
                            [
                                (tile[r], block + (i - r * row_stride) * (kernel_columns * lanes))
                                for r in using
                            ],
                            first,
                        )
                for row, sums in enumerate(tile):
                    with when(row_count > row):
                        finish(sums, row, first)

        if has_multiplier:
            with loop(0, filters, lanes) as first:
                channels = [minimum(first + lane, filters - 1) // p.multiplier for lane in range(lanes)]
                tap_by_tap(first, lambda source: from_lanes([source[channel] for channel in channels]))
            return
        whole = filters & -lanes
        if window is None:
            with loop(0, whole, lanes) as first:
                tap_by_tap(first, lambda source: (source + first).load(lanes))
        else:
            sliding(whole, *window[0], *window[1])
        with when(whole < filters):
            mask = lane_numbers(lanes) < convert(filters - whole, int32)
            tap_by_tap(whole, lambda source: (source + whole).load(lanes, mask))

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        for strip in range(task * p.band, min((task + 1) * p.band, p.strips)):
            image, row = strip // p.image_strips, strip % p.image_strips * rows
            for column in range(0, p.columns_out, columns):  # the last tile overlaps the one before
                convolve_tile(p, buffers, image, row, max(min(column, p.columns_out - columns), 0))

    return kernel
