"""Convolution with vectors along the width.

A task first copies its input into a patch of shape (channels, rows, phases, pitch), with the padding filled in.
Column c of the input goes to phase ``c % stride``, so one tap of neighbouring outputs is always one contiguous load.
The plan's table `terms` says where in the patch each term of a dot product starts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import Pointer, Value, Variable, constant, emitted, loop, pointers, select
from nnops.cpu.codegen.walk import copy_row, in_vectors, scratch_of
from nnops.cpu.convolution.epilogue_kernel import InRegisters, activated, store_tile
from nnops.cpu.runtime.memory import CACHE_LINE

Sums = list[Variable]  # one row of a tile: a filter's, or one of a single filter's rows


class _Constants(NamedTuple):
    """A tile is several `filters` or several `rows`, by `vectors` of columns."""

    x_dtype: DType
    y_dtype: DType
    activation: Expr
    filters: int
    rows: int
    vectors: int
    lanes: int


class _Patch:
    """The steps of a task, for one group of channels in one image, from an output column on."""

    def __init__(
        self,
        c: _Constants,
        p: Any,
        buffers: Pointer,
        worker: Value,
        image: Value,
        group: Value,
        column: Value,
    ) -> None:
        self._c, self._p, self._group, self._column = c, p, group, column
        self._dtype = dtype = c.activation.dtype
        y, x, self._w, self._bias, self._terms = pointers(buffers, c.y_dtype, c.x_dtype, dtype, dtype, int32)
        self._x = x + image * p.x_image
        self._y = y + (image * p.y_image + column * p.y_column + group * p.group_filters * p.y_filter)
        self._patch, self._row_step = scratch_of(p, buffers, 5, worker, dtype), p.columns_stride * p.pitch
        self._depth, self._width = p.depth, c.vectors * c.lanes

    def fill(self, first_row: Value) -> None:
        p, lanes, stride, pitch = self._p, self._c.lanes, self._p.columns_stride, self._p.pitch
        with loop(0, stride) as phase:
            left = self._column * stride - p.columns_before + phase
            # The part of each of this phase's rows that is not padding.
            low = minimum(maximum((stride - 1 - left) // stride, 0), pitch)
            high = minimum(maximum((p.columns_size - left + stride - 1) // stride, low), pitch)
            with loop(0, p.height) as line:
                row = first_row * p.rows_stride - p.rows_before + line
                start = self._x + (row * p.x_row + left * p.x_column)
                end = select(row.below(p.rows_size), high, low)
                with loop(0, p.group_channels) as channel:
                    to = self._patch + ((channel * p.height + line) * stride + phase) * pitch
                    source = start + (self._group * p.group_channels + channel) * p.x_channel
                    copy_row(to, constant(1), source, stride * p.x_column, low, end)
                    for first, last in ((constant(0), low), (end, pitch)):
                        in_vectors(
                            first, last, lanes, lambda i, n: (to + i).store(constant(0, self._dtype, n))
                        )

    def convolve(self, row: Value, line: Value) -> None:
        """One row of tiles. It starts at this `row` of the result, which is this `line` of the task's."""
        c, p = self._c, self._p
        origin, y = self._patch + line * p.rows_stride * self._row_step, self._y + row * p.y_row
        length, filters = minimum(p.columns_out - self._column, p.chunk), p.group_filters
        # The group's first filter, among the packed weights.
        packed = self._group * ((filters + (c.filters - 1)) // c.filters * c.filters)
        below = self._x + (
            (row + p.band + p.rows_kernel - 1 - p.rows_before) * p.x_row + self._column * p.x_column
        )
        add_up = self._sum_filters if c.rows == 1 else self._sum_rows
        with loop(0, length, self._width) as column, loop(0, filters, c.filters) as first:
            self._prefetch(below + column * p.x_column, y + column * p.y_column)
            sums = [
                [Variable(constant(0, self._dtype, c.lanes)) for _ in range(c.vectors)]
                for _ in range(c.filters * c.rows)
            ]
            add_up(sums, origin + column, self._w + (packed + first) * self._depth)
            step, left = (p.y_filter, filters - first) if c.rows == 1 else (p.y_row, p.rows_out - row)
            extent = minimum(left, len(sums)), minimum(length - column, self._width)
            to = y + (column * p.y_column + first * p.y_filter)
            self._store(sums, self._bias + (packed + first), to, step, *extent)

    def _prefetch(self, x: Pointer, y: Pointer) -> None:
        """Filling a patch does no arithmetic to hide memory behind, so fetch for the next one down now."""
        c, p, share = self._c, self._p, self._group * self._width
        for r, part in np.ndindex(c.rows, max(1, self._width * c.x_dtype.itemsize // CACHE_LINE)):
            (x + share + p.x_row * r + part * CACHE_LINE // c.x_dtype.itemsize).prefetch()
            (y + share + p.y_row * (r + c.rows) + part * CACHE_LINE // c.y_dtype.itemsize).prefetch()

    def _add_term(self, source: Pointer, users: Sequence[tuple[Sums, Pointer]]) -> None:
        """Each user is a row of sums, and the address of its weight."""
        vectors, lanes = self._c.vectors, self._c.lanes
        # Whichever are fewer, the weights or the inputs, stay in registers while the others pass through.
        weight = functools.cache(lambda user: users[user][1].load().broadcast(lanes))
        value = functools.cache(lambda vector: (source + vector * lanes).load(lanes))
        for user, vector in sorted(
            np.ndindex(len(users), vectors), key=lambda pair: pair[len(users) <= vectors]
        ):
            total = users[user][0][vector]
            total.value = value(vector).times_plus(weight(user), total.value)

    def _sum_filters(self, sums: Sequence[Sums], origin: Pointer, weights: Pointer) -> None:
        with loop(0, self._depth) as term:
            users = [(totals, weights + term * len(sums) + f) for f, totals in enumerate(sums)]
            self._add_term(origin + convert(self._terms[term], int64), users)

    def _sum_rows(self, sums: Sequence[Sums], origin: Pointer, weights: Pointer) -> None:
        """Go down each column of the window. A row of input serves every row of output that overlaps it."""
        rows, height = len(sums), self._p.rows_kernel
        across = self._depth // height  # the terms in one row of the window

        def add_row(i: Value, users: range) -> None:
            self._add_term(
                top + i * self._row_step, [(sums[r], weights + term + (i - r) * across) for r in users]
            )

        with loop(0, across) as term:
            top = origin + convert(self._terms[term], int64)
            for i in range(rows - 1):
                add_row(constant(i), range(i + 1))
            with loop(rows - 1, height) as middle:
                add_row(middle, range(rows))
            for i in range(rows - 1):
                add_row(height + i, range(i + 1, rows))

    def _store(
        self, sums: Sequence[Sums], bias: Pointer, to: Pointer, step: Value, rows: Value, columns: Value
    ) -> None:
        """The result has only so many `rows` and `columns` of the tile."""
        c, column_step = self._c, self._p.y_column
        store_tile(
            InRegisters(
                [[total.value + bias[i // c.rows] for total in totals] for i, totals in enumerate(sums)]
            ),
            activated(self._p, c.activation, c.y_dtype),
            to,
            step,
            column_step.equals(1) & rows.equals(len(sums)) & columns.equals(self._width),
            lambda spilled, spilled_step: copy_matrix(
                to, step, column_step, spilled, spilled_step, rows, columns
            ),
        )


def planar(**constants: Any) -> Callable[..., None]:
    c = _Constants(**constants)
    rows = c.rows

    @emitted
    def fill_patch(
        p: Any, buffers: Pointer, worker: Value, image: Value, group: Value, row: Value, column: Value
    ) -> None:
        _Patch(c, p, buffers, worker, image, group, column).fill(row)

    @emitted
    def convolve_rows(
        p: Any,
        buffers: Pointer,
        worker: Value,
        image: Value,
        group: Value,
        row: Value,
        line: Value,
        column: Value,
    ) -> None:
        _Patch(c, p, buffers, worker, image, group, column).convolve(row, line)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        strip, first_row = task // p.bands, task % p.bands * p.band
        image, column = strip // p.chunks, strip % p.chunks * p.chunk
        for group in range(p.groups):
            fill_patch(p, buffers, worker, image, group, first_row, column)
            for line in range(0, min(p.band, p.rows_out - first_row), rows):
                convolve_rows(p, buffers, worker, image, group, first_row + line, line, column)

    return kernel
