"""Convolution with vectors along the width, on a patch of shape (channels, rows, phases, pitch)."""

from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.kernels.blocks import copy_matrix
from nnops.cpu.kernels.epilogue import store_tile
from nnops.cpu.kernels.functions import convert, maximum, minimum
from nnops.cpu.kernels.vectors import Pointer, Value, Variable, constant, emitted, loop, pointers, select
from nnops.cpu.kernels.walk import copy_row, in_vectors, scratch_of


def planar(
    x_dtype: DType, y_dtype: DType, activation: Expr, filters: int, vectors: int, lanes: int
) -> Callable[..., None]:
    dtype, width = activation.dtype, vectors * lanes

    @emitted
    def fill_patch(
        p: Any,
        buffers: Pointer,
        worker: Value,
        image: Value,
        group: Value,
        first_row: Value,
        first_column: Value,
    ) -> None:
        _, x = pointers(buffers, y_dtype, x_dtype)
        patch, stride, pitch = scratch_of(p, buffers, 5, worker, dtype), p.columns_stride, p.pitch
        with loop(0, stride) as phase:
            left = first_column * stride - p.columns_before + phase
            low = minimum(maximum((stride - 1 - left) // stride, 0), pitch)
            high = minimum(maximum((p.columns_size - left + stride - 1) // stride, low), pitch)
            with loop(0, p.height) as line, loop(0, p.group_channels) as channel:
                row = first_row * p.rows_stride - p.rows_before + line
                to = patch + ((channel * p.height + line) * stride + phase) * pitch
                source = x + image * p.x_image + row * p.x_row + left * p.x_column
                end = select(row.below(p.rows_size), high, low)
                copy_row(
                    to,
                    constant(1),
                    source + (group * p.group_channels + channel) * p.x_channel,
                    stride * p.x_column,
                    low,
                    end,
                )
                for start, stop in ((constant(0), low), (end, pitch)):
                    in_vectors(start, stop, lanes, lambda i, n: (to + i).store(constant(0, dtype, n)))

    @emitted
    def convolve_row(
        p: Any,
        buffers: Pointer,
        worker: Value,
        image: Value,
        group: Value,
        row: Value,
        line: Value,
        first_column: Value,
    ) -> None:
        y, _, w, bias, terms = pointers(buffers, y_dtype, x_dtype, dtype, dtype, int32)
        patch = scratch_of(p, buffers, 5, worker, dtype) + line * p.rows_stride * p.columns_stride * p.pitch
        y += (
            image * p.y_image
            + row * p.y_row
            + first_column * p.y_column
            + group * p.group_filters * p.y_filter
        )
        padded = (p.group_filters + (filters - 1)) // filters * filters
        length, depth, y_filter, y_column = (
            minimum(p.columns_out - first_column, p.chunk),
            p.depth,
            p.y_filter,
            p.y_column,
        )

        with loop(0, length, width) as column, loop(0, p.group_filters, filters) as first:
            block = group * padded + first
            sums = [[Variable(constant(0, dtype, lanes)) for _ in range(vectors)] for _ in range(filters)]
            with loop(0, depth) as term:
                source = patch + column + convert(terms[term], int64)
                weights = [w[block * depth + term * filters + f].broadcast(lanes) for f in range(filters)]
                for vector in range(vectors):
                    value = (source + vector * lanes).load(lanes)
                    for weight, totals in zip(weights, sums, strict=True):
                        totals[vector].value = value.times_plus(weight, totals[vector].value)

            to = y + column * y_column + first * y_filter
            present, count = minimum(p.group_filters - first, filters), minimum(length - column, width)
            store_tile(
                [[total.value + bias[block + f] for total in totals] for f, totals in enumerate(sums)],
                activation,
                to,
                y_filter,
                y_column.equals(1) & present.equals(filters) & count.equals(width),
                lambda spilled, step: copy_matrix(to, y_filter, y_column, spilled, step, present, count),
            )

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        band, column = task // p.chunks, task % p.chunks * p.chunk
        image, first_row = band // p.bands, band % p.bands * p.band
        for group in range(p.groups):
            fill_patch(p, buffers, worker, image, group, first_row, column)
            for line in range(min(p.band, p.rows_out - first_row)):
                convolve_row(p, buffers, worker, image, group, first_row + line, line, column)

    return kernel
