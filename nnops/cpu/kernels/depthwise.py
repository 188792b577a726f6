"""Depthwise convolution on weights packed in blocks of one vector."""

from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType, int32
from nnops._core.expression import Expr
from nnops.cpu.kernels.epilogue import finish_tile
from nnops.cpu.kernels.functions import convert, maximum, minimum
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    emitted,
    from_lanes,
    lane_numbers,
    loop,
    pointers,
    when,
)


def _taps_inside(start: Value, size: Value, kernel: Value, dilation: Value) -> tuple[Value, Value]:
    """The taps of a window at `start` that fall on the input rather than on padding."""
    return maximum((dilation - 1 - start) // dilation, 0), minimum(
        (size - start + dilation - 1) // dilation, kernel
    )


def depthwise(
    x_dtype: DType, y_dtype: DType, activation: Expr, pixels: int, lanes: int, has_multiplier: bool
) -> Callable[..., None]:
    dtype = activation.dtype

    def convolve(count: int, p: Any, buffers: Pointer, image: Value, row: Value, column: Value) -> None:
        """Every channel of `count` neighbouring outputs. If there are several, no column is padding."""
        y, x, w, bias = pointers(buffers, y_dtype, x_dtype, dtype, dtype)
        top, left = row * p.rows_stride - p.rows_before, column * p.columns_stride - p.columns_before
        tap_rows = _taps_inside(top, p.rows_size, p.rows_kernel, p.rows_dilation)
        tap_columns = _taps_inside(left, p.columns_size, p.columns_kernel, p.columns_dilation)
        x += ((image * p.rows_size + top) * p.columns_size + left) * p.pixel_step
        y += image * p.y_image + row * p.y_row + column * p.y_column
        row_step, column_step = (
            p.rows_dilation * p.columns_size * p.pixel_step,
            p.columns_dilation * p.pixel_step,
        )
        output_step, filters = p.columns_stride * p.pixel_step, p.filters

        def block(first: Value, load: Callable[[Pointer], Value]) -> None:
            sums = [Variable(constant(0, dtype, lanes)) for _ in range(count)]
            weights = w + first * p.rows_kernel * p.columns_kernel
            with loop(*tap_rows) as tap_row, loop(*tap_columns) as tap_column:
                weight = (weights + (tap_row * p.columns_kernel + tap_column) * lanes).load(lanes)
                source = x + tap_row * row_step + tap_column * column_step
                for pixel, total in enumerate(sums):
                    total.value = convert(load(source + output_step * pixel), dtype).times_plus(
                        weight, total.value
                    )
            to = y + first * p.y_filter
            finish_tile(
                [[total.value] for total in sums],
                bias + first,
                activation,
                to=to,
                pixel_step=p.y_column,
                is_dense=p.y_filter.equals(1),
                locate=lambda pixel: to + pixel * p.y_column,
                filter_step=p.y_filter,
                pixels=constant(count),
                filters=minimum(filters - first, lanes),
            )

        if has_multiplier:
            with loop(0, filters, lanes) as first:
                channels = [minimum(first + lane, filters - 1) // p.multiplier for lane in range(lanes)]
                block(first, lambda source: from_lanes([source[channel] for channel in channels]))
            return
        rest = filters & -lanes
        with loop(0, rest, lanes) as first:
            block(first, lambda source: (source + first).load(lanes))
        with when(rest < filters):
            block(
                rest,
                lambda source: (source + rest).load(
                    lanes, lane_numbers(lanes) < convert(filters - rest, int32)
                ),
            )

    @emitted
    def convolve_tile(p: Any, buffers: Pointer, image: Value, row: Value, column: Value) -> None:
        convolve(pixels, p, buffers, image, row, column)

    @emitted
    def convolve_pixel(p: Any, buffers: Pointer, image: Value, row: Value, column: Value) -> None:
        convolve(1, p, buffers, image, row, column)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        tile_reach = (pixels - 1) * p.columns_stride + (p.columns_kernel - 1) * p.columns_dilation
        for line in range(task * p.band, min((task + 1) * p.band, p.rows)):
            image, row, column = line // p.rows_out, line % p.rows_out, 0
            while column < p.columns_out:
                left = column * p.columns_stride - p.columns_before
                if left >= 0 and left + tile_reach < p.columns_size:
                    convolve_tile(p, buffers, image, row, column)
                    column += pixels
                else:
                    convolve_pixel(p, buffers, image, row, column)
                    column += 1

    return kernel
