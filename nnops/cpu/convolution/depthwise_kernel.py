"""Depthwise convolution on weights packed in blocks of one vector. Padding reads from a row of zeros."""

import itertools
from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    from_lanes,
    lane_numbers,
    loop,
    pointers,
    select,
    stack,
    when,
)
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, finisher, store_tile
from nnops.cpu.convolution.quantized import Exact
from nnops.cpu.runtime.memory import CACHE_LINE

Window = tuple[tuple[int, int], ...]  # the kernel's size and the stride, for slices, rows and columns
Load = Callable[[Pointer], Value]  # a vector of channels, from a pixel


def depthwise(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    rows: int,
    columns: int,
    lanes: int,
    window: Window | None,
    has_multiplier: bool,
    exact: Exact | None = None,
    extras: Extras = NO_EXTRAS,
) -> Callable[..., None]:
    dtype = (exact or activation).dtype

    def convolve_tile(
        p: Any,
        buffers: Pointer,
        image: Value,
        at_slice: Value,
        first_row: Value,
        first_column: Value,
        tabled: Variable,
    ) -> None:
        """`tabled` is the left edge of the last tile, if the table of its inputs has no padding, or else -1."""
        y, x, w, bias, zeros = pointers(buffers, y_dtype, x_dtype, dtype, dtype, x_dtype)
        top, left = (
            first_row * p.rows_stride - p.rows_before,
            first_column * p.columns_stride - p.columns_before,
        )
        y += image * p.y_image + at_slice * p.y_slice + first_row * p.y_row + first_column * p.y_column
        width, pixel_step, filters = p.columns_size, p.pixel_step, p.filters
        y_row, y_column, y_filter = p.y_row, p.y_column, p.y_filter
        taps = p.slices_kernel * p.rows_kernel * p.columns_kernel
        count, row_count = (
            minimum(p.columns_out - first_column, columns),
            minimum(p.rows_out - first_row, rows),
        )

        def sheet(tap: Value) -> tuple[Pointer, Value]:
            """The slice of the input that meets one of the window, and its height: zero, if it is padding."""
            z = at_slice * p.slices_stride - p.slices_before + tap * p.slices_dilation
            start = x + (image * p.slices_size + z) * p.rows_size * width * pixel_step
            return start, select(z.below(p.slices_size), p.rows_size, 0)

        def pixel(origin: Pointer, height: Value, row: Value, column: Value) -> Pointer:
            return zeros.unless(
                row.below(height) & column.below(width), origin + (row * width + column) * pixel_step
            )

        def new_sums() -> list[Variable]:
            return [Variable(constant(0, dtype, lanes)) for _ in range(columns)]

        def finish(sums: list[Variable], row: "Value | int", first: Value) -> None:
            to, present = y + y_row * row + first * y_filter, minimum(filters - first, lanes)
            fits = y_filter.equals(1) & count.equals(columns) & present.equals(lanes)
            store_tile(
                [[total.value] for total in sums],
                finisher(p, activation, extras, exact, bias, first, y_dtype),
                to,
                y_column,
                fits,
                lambda spilled, step: copy_matrix(to, y_column, y_filter, spilled, step, count, present),
            )

        def add_tap(
            sums: list[Variable], weight: Value, load: Load, at: tuple[Pointer, Value, Value, Value]
        ) -> None:
            (origin, height, down, across), step = at, p.columns_stride
            start = origin + (down * width + across) * pixel_step
            is_inside = down.below(height) & (across >= 0) & (across + step * (columns - 1) < width)
            with either(is_inside) as branches:
                for branch, checks in zip(branches, (False, True), strict=True):
                    with branch:
                        for column, total in enumerate(sums):
                            source = (
                                pixel(origin, height, down, across + step * column)
                                if checks
                                else start + step * pixel_step * column
                            )
                            total.value = convert(load(source), dtype).times_plus(weight, total.value)

        def tap_by_tap(first: Value, load: Load) -> None:
            with loop(0, row_count) as row:
                sums, tap = new_sums(), Variable(first * taps)
                with loop(0, p.slices_kernel) as k:
                    origin, height = sheet(k)
                    with loop(0, p.rows_kernel) as i, loop(0, p.columns_kernel) as j:
                        down, across = (
                            top + row * p.rows_stride + i * p.rows_dilation,
                            left + j * p.columns_dilation,
                        )
                        add_tap(sums, (w + tap.value).load(lanes), load, (origin, height, down, across))
                        tap.value += lanes
                finish(sums, row, first)

        def sliding(end: Value, window: Window) -> None:
            """Each input is loaded once, and feeds every output of the tile whose window holds it."""
            (kernel_slices, _), (kernel_rows, row_stride), (kernel_columns, stride) = window
            reach, span = (rows - 1) * row_stride + kernel_rows, (columns - 1) * stride + kernel_columns
            sources = stack(int64, kernel_slices * reach * span)
            is_inner = (top >= 0) & (top + reach <= p.rows_size) & (left >= 0) & (left + span <= width)
            is_inner &= (sheet(constant(0))[1] > 0) & (sheet(constant(kernel_slices - 1))[1] > 0)
            moves_on = is_inner & (tabled.value >= 0)
            shift = select(moves_on, (left - tabled.value) * pixel_step, 0)
            with when(moves_on.equals(0)):
                tabled.value = select(is_inner, left, -1)
                with loop(0, kernel_slices) as k, loop(0, reach) as i:
                    for j in range(span):
                        (sources + (k * reach + i) * span + j).store(
                            pixel(*sheet(k), top + i, left + j).address
                        )

            def add_row(i: "Value | int", users: list[tuple[list[Variable], Pointer]], first: Value) -> None:
                weights = [
                    [(start + k * lanes).load(lanes) for k in range(kernel_columns)] for _, start in users
                ]
                for j in range(span):
                    value = convert(
                        (Pointer(sources[i * span + j], x_dtype) + (first + shift)).load(lanes), dtype
                    )
                    for (sums, _), row_weights in zip(users, weights, strict=True):
                        for column, total in enumerate(sums):
                            if 0 <= j - column * stride < kernel_columns:
                                total.value = value.times_plus(row_weights[j - column * stride], total.value)

            # A tile walks many short streams at once, which hardware prefetchers don't follow. So each block of
            # channels fetches its share of what is new to the next tile.
            last = sheet(constant(kernel_slices - 1))[0]
            ahead = [
                (last + ((top + i) * width + left + span) * pixel_step, columns * stride)
                for i in range(reach - rows * row_stride, reach)
            ]
            ahead += [(y + y_row * i + y_column * columns, columns) for i in range(rows)]

            with loop(0, end, lanes) as first:
                for base, length in ahead:
                    for offset in range(0, length * lanes, CACHE_LINE // base.dtype.itemsize):
                        (base + first * length + offset).prefetch()
                tile = [new_sums() for _ in range(rows)]
                # The rows of input come in runs that the same rows of output use. Each run is one loop.
                edges = sorted(
                    {edge for r in range(rows) for edge in (r * row_stride, r * row_stride + kernel_rows)}
                )
                with loop(0, kernel_slices) as k:
                    block = w + (first * kernel_slices + k * lanes) * (kernel_rows * kernel_columns)
                    for start, stop in itertools.pairwise(edges):
                        using = [r for r in range(rows) if 0 <= start - r * row_stride < kernel_rows]
                        with loop(start, stop) as i:
                            users = [
                                (tile[r], block + (i - r * row_stride) * (kernel_columns * lanes))
                                for r in using
                            ]
                            add_row(k * reach + i, users, first)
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
            sliding(whole, window)
        with when(whole < filters):
            mask = lane_numbers(lanes) < convert(filters - whole, int32)
            tap_by_tap(whole, lambda source: (source + whole).load(lanes, mask))

    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        with loop(task * p.band, minimum((task + 1) * p.band, p.strips)) as strip:
            line, start = strip // p.chunks, strip % p.chunks * p.chunk
            sheet, row = line // p.down, line % p.down * rows
            image, at_slice, tabled = sheet // p.slices_out, sheet % p.slices_out, Variable(constant(-1))
            with loop(start, minimum(start + p.chunk, p.columns_out), columns) as column:
                # The last tile overlaps the one before.
                first_column = maximum(minimum(column, p.columns_out - columns), 0)
                convolve_tile(p, buffers, image, at_slice, row, first_column, tabled)

    return emitted_kernel(kernel)
