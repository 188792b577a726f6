"""Winograd convolution, and the transform of its weights.

F(m x n, r x s) makes a tile of m x n outputs from (m + r - 1) x (n + s - 1) points. A task takes a block of tiles
through three steps, in its thread's scratch memory: it transforms their input to the points, does one matrix product
for each point, and transforms the sums back. The transforms would spread a huge or non-finite input over its whole
tile, so the kernel raises a flag if it meets one, and the plan then repeats the layer directly.

Both kernels hold every tile shape that the layer might use, and pick one by `p.shape`. The best shape depends on
the image's size, and a new size must not need a new kernel.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops._core.convolution.winograd import OUTLIER, Matrix, Transform, transform
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    constant,
    emitted,
    lane_numbers,
    loop,
    pointers,
    select,
    stack,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, finisher
from nnops.cpu.convolution.product_kernel import Sums, row_tiles, shared_prefetch
from nnops.cpu.convolution.quantized import Exact

Shapes = tuple[tuple[int, int], ...]


def _combination(terms: Sequence[tuple[float, Value]]) -> Value:
    (factor, total), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = (
            total + value
            if factor == 1
            else total - value
            if factor == -1
            else value.times_plus(factor, total)
        )
    return total


def _apply(matrix: Matrix, vectors: Sequence[Value]) -> list[Value]:
    """``matrix @ vectors``. A point and its negative share their even and odd parts, which halves the work."""
    values, rows = list(vectors), [list(row) for row in matrix]
    if len(rows) < len(values):  # from the points, which are columns 1 and 2, 3 and 4, ...
        for j in range(1, len(values) - 1, 2):
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
            for row in rows:
                row[j : j + 2] = (row[j] + row[j + 1]) / 2, (row[j] - row[j + 1]) / 2
        return [_combination(list(zip(row, values, strict=True))) for row in rows]
    results = [_combination(list(zip(rows[0], values, strict=True)))]
    for plus, minus in zip(rows[1:-1:2], rows[2::2], strict=True):
        even, odd = (
            _combination([((a + s * b) / 2, v) for a, b, v in zip(plus, minus, values, strict=True)])
            for s in (1, -1)
        )
        results += even + odd, even - odd
    return results + [_combination(list(zip(rows[-1], values, strict=True)))] * (len(rows) > 1)


def _apply_2d(down: Matrix, across: Matrix, load: Callable[[int, int], Value]) -> Iterator[list[Value]]:
    """Yield the rows of ``down @ tile @ across.T``."""
    columns = [_apply(down, [load(i, j) for i in range(len(down[0]))]) for j in range(len(across[0]))]
    return (_apply(across, row) for row in zip(*columns, strict=True))


def _each_shape(
    p: Any, shapes: Shapes, kernel: tuple[int, int], body: Callable[[Transform, Transform], None]
) -> None:
    for index, outputs in enumerate(shapes):
        with when(p.shape.equals(index)):
            body(*map(transform, outputs, kernel))


def transform_weights(
    shapes: Shapes, kernel: tuple[int, int], vectors: int, lanes: int, dtype: DType
) -> Callable[..., None]:
    """From panels of (taps, channels, filters) to panels of (points, channels, filters)."""

    @emitted
    def transform_panel(p: Any, buffers: Pointer, panel: Value) -> None:
        to, source = pointers(buffers, dtype, dtype)
        plane = p.channels * (vectors * lanes)
        to, source = to + panel * p.points * plane, source + panel * plane * (kernel[0] * kernel[1])

        def body(down: Transform, across: Transform) -> None:
            with loop(0, plane, lanes) as at:
                rows = _apply_2d(
                    down.weights,
                    across.weights,
                    lambda i, j: (source + plane * (i * kernel[1] + j) + at).load(lanes),
                )
                for point, value in enumerate(value for row in rows for value in row):
                    (to + plane * point + at).store(value)

        _each_shape(p, shapes, kernel, body)

    def run(task: int, worker: int, p: Any, buffers: Any) -> None:
        transform_panel(p, buffers, task)

    return run


def _origin(p: Any, tile: Value) -> tuple[Value, Value, Value]:
    """The image, row and column of a tile's first output. Its others follow at the dilation."""
    line, across = tile // p.tiles_across, tile % p.tiles_across
    row, column = (
        index // dilation * dilation * size + index % dilation
        for index, dilation, size in (
            (line % p.tiles_down, p.rows_dilation, p.tile_height),
            (across, p.columns_dilation, p.tile_width),
        )
    )
    return line // p.tiles_down, row, column


class _Constants(NamedTuple):
    """For `exact` sums, the transformed input is pairs of int16, and the weights are four times too large."""

    x_dtype: DType
    y_dtype: DType
    activation: Expr
    shapes: Shapes
    kernel: tuple[int, int]
    pixels: int
    vectors: int
    lanes: int
    is_narrow: bool  # whether the channels are fewer than a vector's lanes
    exact: Exact | None = None
    extras: Extras = NO_EXTRAS


class _Steps:
    """The steps of a task, on the kernel's buffers and one thread's scratch memory."""

    def __init__(self, c: _Constants, p: Any, buffers: Pointer, worker: Value) -> None:
        self._c, self._p = c, p
        dtype, dot = c.exact or (c.activation.dtype, None)
        self._dtype, self._dot = dtype, dot
        self._y, self._x, self._w, self._bias, self._residual, self._zeros, self._flag = pointers(
            buffers, c.y_dtype, c.x_dtype, dtype, dtype, c.y_dtype, c.x_dtype, int64
        )
        self._inputs = scratch_of(p, buffers, 7, worker, dtype)  # (points, tiles, channels)
        self._sums = self._inputs + p.points * p.input_plane  # (points, tiles, filters)
        self._most_filters = max(c.vectors * c.lanes, 32)  # that a task has

    def transform_input(self, tile: Value, slot: Value) -> None:
        """`slot` is the tile's place in its block."""
        p, to = self._p, self._inputs + slot * self._p.input_row
        image, top, left = _origin(p, tile)

        def body(down: Transform, across: Transform) -> None:
            addresses = self._input_addresses(image, top, left, len(down.input), len(across.input))
            self._to_points(addresses, to, down.input, across.input)

        _each_shape(p, self._c.shapes, self._c.kernel, body)

    def _input_addresses(self, image: Value, top: Value, left: Value, height: int, width: int) -> Pointer:
        """A table of the tile's pixels. Those in the padding are a pixel of zeros."""
        p, table = self._p, stack(int64, height * width)
        rows_size, columns_size, pixel_step = p.rows_size, p.columns_size, p.pixel_step
        columns = [left - p.columns_before + p.columns_dilation * j for j in range(width)]
        with loop(0, height) as i:
            row = top - p.rows_before + i * p.rows_dilation
            line = self._x + (image * rows_size + row) * columns_size * pixel_step
            present = select(row.below(rows_size), columns_size, 0)
            for j, column in enumerate(columns):
                source = self._zeros.unless(column.below(present), line + column * pixel_step)
                (table + i * width + j).store(source.address)
        return table

    def _to_points(self, addresses: Pointer, to: Pointer, down: Matrix, across: Matrix) -> None:
        c, plane, channels = self._c, self._p.input_plane, self._p.channels
        dtype, lanes = (
            (self._dtype, c.lanes) if self._dot is None else (self._dot.x, self._dot.terms * c.lanes)
        )
        mask = lane_numbers(lanes) < convert(channels, int32) if c.is_narrow else None
        may_have_outliers = c.exact is None and c.x_dtype.kind == "f" and c.x_dtype.itemsize > 2
        squares: dict[int, Value] = {}  # summed by column, so that the sums don't wait for each other

        def load(i: int, j: int) -> Value:
            value = convert(
                (Pointer(addresses[i * len(across) + j], c.x_dtype) + at).load(lanes, mask), dtype
            )
            if may_have_outliers:
                squares[j] = value.times_plus(value, squares[j]) if j in squares else value * value
            return value

        with loop(0, channels, lanes) as next_channel:
            at = maximum(
                minimum(next_channel, channels - lanes), 0
            )  # the last vector overlaps the one before
            rows = _apply_2d(down, across, load)
            if may_have_outliers:
                with when(reduce(operator.add, squares.values()).compare(">=", OUTLIER**2).any()):
                    self._flag.store(constant(1))
            for point, value in enumerate(value for row in rows for value in row):
                ((to + plane * point).view(dtype) + at).store(value)

    def multiply(self, count: Value, point: Value, slot: Value, here: Value, following: Value) -> None:
        """One point's product, for `count` tiles and the task's panel `slot`.

        `here` numbers its matrix of weights, and `following` the one that is needed next.
        """
        c, p, width = self._c, self._p, self._c.vectors * self._c.lanes
        inputs, totals = (
            self._inputs + point * p.input_plane,
            self._sums + (point * p.sums_plane + slot * width),
        )
        depth, input_row, sums_row = p.words, p.input_row, p.sums_row
        weights, next_weights = (self._w + matrix * depth * width for matrix in (here, following))
        ahead = shared_prefetch(next_weights, width, (count + (c.pixels - 1)) // c.pixels, level=1)
        with row_tiles(count, c.pixels) as tile:
            start = inputs + tile.first * input_row
            for rows in tile.each_height():
                sums = Sums(self._dtype, rows, c.vectors, c.lanes, self._dot)
                sums.add_products(
                    [start + input_row * row for row in range(rows)],
                    weights,
                    depth,
                    ahead.after(tile.number * depth),
                )
                sums.store(totals + tile.first * sums_row, sums_row)

    def transform_output(self, tile: Value, slot: Value, first_filter: Value) -> None:
        c, p = self._c, self._p
        totals, filters = self._sums + slot * p.sums_row, minimum(p.filters - first_filter, p.sums_row)
        results = stack(self._dtype, max(map(math.prod, c.shapes)) * self._most_filters)

        def body(down: Transform, across: Transform) -> None:
            self._from_points(totals, results, filters, down.output, across.output)

        _each_shape(p, c.shapes, c.kernel, body)
        self._finish(tile, results, first_filter, filters)

    def _from_points(
        self, totals: Pointer, results: Pointer, filters: Value, down: Matrix, across: Matrix
    ) -> None:
        """`results` gets (the tile's outputs, `_most_filters`)."""
        c, plane, width = self._c, self._p.sums_plane, len(across[0])
        zero_or_nan = Variable(constant(0, self._dtype, c.lanes))
        with loop(0, filters, c.lanes) as at:
            rows = _apply_2d(down, across, lambda i, j: (totals + plane * (i * width + j) + at).load(c.lanes))
            for i, row in enumerate(rows):
                if c.exact is None:
                    zero_or_nan.value = sum(row[1:], row[0]).times_plus(0, zero_or_nan.value)
                for j, value in enumerate(row):
                    (results + at + (i * len(row) + j) * self._most_filters).store(
                        value >> 2 if c.exact else value
                    )
        with when(zero_or_nan.value.compare("!=", 0).any()):
            self._flag.store(constant(1))

    def _finish(self, tile: Value, results: Pointer, first_filter: Value, filters: Value) -> None:
        """Apply the epilogue to the outputs that lie inside the image, and store them a row at a time."""
        c, p, most = self._c, self._p, self._most_filters
        (image, top, left), width, step = _origin(p, tile), p.tile_width, p.columns_dilation
        rows = minimum((p.rows_out - top + p.rows_dilation - 1) // p.rows_dilation, p.tile_height)
        columns, column_step = minimum((p.columns_out - left + step - 1) // step, width), step * p.y_column
        fits = p.y_filter.equals(1) & (filters & (c.lanes - 1)).equals(0)
        spilled = stack(c.y_dtype, max(shape[1] for shape in c.shapes) * most)
        corner = self._y + (image * p.y_image + left * p.y_column + first_filter * p.y_filter)
        with loop(0, rows) as i:
            row = top + i * p.rows_dilation
            to, pixel = corner + row * p.y_row, (image * p.rows_out + row) * p.columns_out + left
            base, base_step = spilled.unless(fits, to), select(fits, column_step, most)
            with loop(0, filters, c.lanes) as at:
                first = first_filter + at
                finish = finisher(
                    p, c.activation, c.extras, c.exact, self._bias, first, c.y_dtype, (self._residual, first)
                )
                with loop(0, columns) as j:
                    value = (results + (i * width + j) * most + at).load(c.lanes)
                    (base + j * base_step + at).store(finish([value], pixel + j * step)[0])
            with when(fits.equals(0)):
                copy_matrix(to, column_step, p.y_filter, spilled, constant(most), columns, filters)


def winograd(**constants: Any) -> Callable[..., None]:
    c = _Constants(**constants)
    width = c.vectors * c.lanes

    def step(method: Callable[..., None]) -> Callable[..., None]:
        @emitted
        def call(p: Any, buffers: Pointer, worker: Value, *arguments: Value) -> None:
            method(_Steps(c, p, buffers, worker), *arguments)

        return call

    transform_input, transform_output = step(_Steps.transform_input), step(_Steps.transform_output)
    multiply = step(_Steps.multiply)

    def run(task: int, worker: int, p: Any, buffers: Any) -> None:
        block, first_panel = task // p.panel_blocks, task % p.panel_blocks * p.panel_block
        first_tile, panels = block * p.block, min(p.panel_block, p.panels - first_panel)
        count = min(p.block, p.tiles - first_tile)
        # A thread's next task is usually the same tiles with other filters, so it notes which it has transformed.
        held = as_pointer(buffers[7] + worker * p.scratch_bytes, np.int64)
        if held[0] != block + 1:
            for slot in range(count):
                transform_input(p, buffers, worker, first_tile + slot, slot)
            held[0] = block + 1
        for point in range(p.points):
            for slot in range(panels):
                here = (first_panel + slot) * p.points + point
                following = here + p.points if slot + 1 < panels else first_panel * p.points + point + 1
                multiply(p, buffers, worker, count, point, slot, here, following)
        for slot in range(count):
            transform_output(p, buffers, worker, first_tile + slot, slot, first_panel * width)

    return run
