"""Convolution with vectors along the width, on a patch of shape (channels, rows, phases, pitch)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import Pointer, Value, Variable, constant, emitted, loop, pointers, select
from nnops.cpu.codegen.walk import copy_row, in_vectors, scratch_of
from nnops.cpu.convolution.epilogue_kernel import activated, store_tile
from nnops.cpu.runtime.memory import CACHE_LINE


def planar(
    x_dtype: DType, y_dtype: DType, activation: Expr, filters: int, rows: int, vectors: int, lanes: int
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
    def convolve_rows(
        p: Any,
        buffers: Pointer,
        worker: Value,
        image: Value,
        group: Value,
        row: Value,
        line: Value,
        first_column: Value,
    ) -> None:
        y, x, w, bias, terms = pointers(buffers, y_dtype, x_dtype, dtype, dtype, int32)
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

        below = (
            x
            + image * p.x_image
            + (row + p.band + p.rows_kernel - 1 - p.rows_before) * p.x_row
            + first_column * p.x_column
        )
        row_step, across = p.columns_stride * p.pitch, depth // p.rows_kernel

        def add_term(source: Pointer, users: Sequence[tuple[list[Variable], Value]]) -> None:
            """Each user is a row of sums, and the place of its weight."""
            # Whichever are fewer, the weights or the inputs, stay in registers while the others pass through.
            weight = functools.cache(lambda user: w[users[user][1]].broadcast(lanes))
            value = functools.cache(lambda vector: (source + vector * lanes).load(lanes))
            for user, vector in sorted(
                np.ndindex(len(users), vectors), key=lambda pair: pair[len(users) <= vectors]
            ):
                total = users[user][0][vector]
                total.value = value(vector).times_plus(weight(user), total.value)

        def sum_filters(sums: Sequence[list[Variable]], origin: Pointer, block: Value) -> None:
            with loop(0, depth) as term:
                users = [(totals, block * depth + term * filters + f) for f, totals in enumerate(sums)]
                add_term(origin + convert(terms[term], int64), users)

        def sum_rows(sums: Sequence[list[Variable]], origin: Pointer, block: Value) -> None:
            """Go down each column of the window. A row of input serves every row of output that overlaps it."""
            height = p.rows_kernel
            with loop(0, across) as term:
                top = origin + convert(terms[term], int64)

                def add_row(i: Value, users: range) -> None:
                    add_term(
                        top + i * row_step,
                        [(sums[r], block * depth + (i - r) * across + term) for r in users],
                    )

                for i in range(rows - 1):
                    add_row(constant(i), range(i + 1))
                with loop(rows - 1, height) as middle:
                    add_row(middle, range(rows))
                for i in range(rows - 1):
                    add_row(height + i, range(i + 1, rows))

        with loop(0, length, width) as column, loop(0, p.group_filters, filters) as first:
            block = group * padded + first
            # Filling a patch does no arithmetic to hide memory behind, so fetch for the next one down now.
            for r, part in np.ndindex(rows, max(1, width * x_dtype.itemsize // CACHE_LINE)):
                at = column * p.x_column + group * width + part * CACHE_LINE // x_dtype.itemsize
                (below + p.x_row * r + at).prefetch()
                (
                    y
                    + p.y_row * (r + rows)
                    + column * y_column
                    + group * width
                    + part * CACHE_LINE // y_dtype.itemsize
                ).prefetch()
            sums = [
                [Variable(constant(0, dtype, lanes)) for _ in range(vectors)] for _ in range(filters * rows)
            ]
            (sum_filters if rows == 1 else sum_rows)(sums, patch + column, block)

            to, count = y + column * y_column + first * y_filter, minimum(length - column, width)
            step, left = (y_filter, p.group_filters - first) if rows == 1 else (p.y_row, p.rows_out - row)
            present = minimum(left, len(sums))
            store_tile(
                [
                    [total.value + bias[block + i // rows] for total in totals]
                    for i, totals in enumerate(sums)
                ],
                activated(activation, y_dtype),
                to,
                step,
                y_column.equals(1) & present.equals(len(sums)) & count.equals(width),
                lambda spilled, spilled_step: copy_matrix(
                    to, step, y_column, spilled, spilled_step, present, count
                ),
            )

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        strip, first_row = task // p.bands, task % p.bands * p.band
        image, column = strip // p.chunks, strip % p.chunks * p.chunk
        for group in range(p.groups):
            fill_patch(p, buffers, worker, image, group, first_row, column)
            for line in range(0, min(p.band, p.rows_out - first_row), rows):
                convolve_rows(p, buffers, worker, image, group, first_row + line, line, column)

    return kernel
