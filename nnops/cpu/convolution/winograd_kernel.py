"""Winograd convolution, and the transform of its weights.

F(m x n, r x s) makes a tile of m x n outputs from (m + r - 1) x (n + s - 1) points. A task takes a block of tiles
through three steps, in its thread's scratch memory: it transforms their input to the points, does one matrix product
for each point, and transforms the sums back. The transforms would spread a huge or non-finite input over its whole
tile, so the kernel raises a flag if it meets one, and the plan then repeats the layer directly.

A 3-D window is transformed slice by slice, and its slices then lie side by side as further channels.

Both kernels hold every tile shape that the layer might use, and pick one by `p.shape`. The best shape depends on
the image's size, and a new size must not need a new kernel.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnops._base.dtypes import DType, int64
from nnops._core.convolution.winograd import OUTLIER, Matrix, Transform, transform
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    constant,
    emitted,
    loop,
    pointers,
    select,
    stack,
    when,
)
from nnops.cpu.codegen.walk import prefetch_results, scratch_of
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, finisher
from nnops.cpu.convolution.product_kernel import Sums, row_tiles, shared_prefetch
from nnops.cpu.convolution.quantized import Exact
from nnops.cpu.runtime.memory import CACHE_LINE

Shapes = tuple[tuple[int, int], ...]


def _combination(terms: Sequence[tuple[float, Value]]) -> Value:
    (factor, total), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor == 1 else total - value
        else:
            total = value.times_plus(factor, total)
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
        slices, area = p.slices_kernel, kernel[0] * kernel[1]
        to, source = to + panel * p.points * slices * plane, source + panel * slices * area * plane

        def body(down: Transform, across: Transform) -> None:
            with loop(0, slices) as k, loop(0, plane, lanes) as at:
                rows = _apply_2d(
                    down.weights,
                    across.weights,
                    lambda i, j: (source + plane * (k * area + i * kernel[1] + j) + at).load(lanes),
                )
                for point, value in enumerate(value for row in rows for value in row):
                    (to + plane * (slices * point + k) + at).store(value)

        _each_shape(p, shapes, kernel, body)

    def run(task: int, worker: int, p: Any, buffers: Any) -> None:
        transform_panel(p, buffers, task)

    return run


def _origin(p: Any, tile: Value) -> tuple[Value, Value, Value]:
    """The plane (image and slice), row and column of a tile's first output. Its others follow at the dilation."""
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
    is_3d: bool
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
        self._sums = self._inputs + p.points * p.input_plane  # (points, tiles, a group's filters)
        self._most_filters = max(c.vectors * c.lanes, 32)  # that a task has

    def _sums_of(self, group: Value) -> Pointer:
        """Phases keep the sums of every group."""
        p = self._p
        sums: Pointer = self._sums + group * p.is_phased * p.points * p.sums_plane
        return sums

    def transform_input(self, tile: Value, slot: Value) -> None:
        """`slot` is the tile's place in its block."""
        p, to = self._p, self._inputs + slot * self._p.input_row
        plane, top, left = _origin(p, tile)

        def transform_slice(plane: Value, rows_size: Value, to: Pointer) -> None:
            def body(down: Transform, across: Transform) -> None:
                addresses = self._input_addresses(
                    plane, rows_size, top, left, len(down.input), len(across.input)
                )
                self._to_points(addresses, to, down.input, across.input)

            _each_shape(p, self._c.shapes, self._c.kernel, body)

        if not self._c.is_3d:
            transform_slice(plane, p.rows_size, to)
            return
        image, front = plane // p.slices_out, plane % p.slices_out * p.slices_stride - p.slices_before
        with loop(0, p.slices_kernel) as k:
            z = front + k * p.slices_dilation
            transform_slice(
                image * p.slices_size + z, select(z.below(p.slices_size), p.rows_size, 0), to + k * p.channels
            )

    def _input_addresses(
        self, image: Value, rows_size: Value, top: Value, left: Value, height: int, width: int
    ) -> Pointer:
        """A table of the tile's pixels. Those in the padding, or all if `rows_size` is zero, are a pixel of zeros."""
        p, table = self._p, stack(int64, height * width)
        columns_size, pixel_step = p.columns_size, p.pixel_step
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
        mask = first_lanes(channels, lanes) if c.is_narrow else None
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
            # The last vector overlaps the one before.
            at = maximum(minimum(next_channel, channels - lanes), 0)
            rows = _apply_2d(down, across, load)
            if may_have_outliers:
                with when(reduce(operator.add, squares.values()).compare(">=", OUTLIER**2).any()):
                    self._flag.store(constant(1))
            for point, value in enumerate(value for row in rows for value in row):
                ((to + plane * point).view(dtype) + at).store(value, mask)

    def _words_inside(self, first_tile: Value, count: Value) -> tuple[Value, Value]:
        """The range of each sum's terms outside which all these tiles have slices of padding."""
        p = self._p
        if not self._c.is_3d:
            return constant(0), p.words
        first, last = (
            tile // (p.tiles_down * p.tiles_across) for tile in (first_tile, first_tile + count - 1)
        )
        is_one_image, step = (first // p.slices_out).equals(last // p.slices_out), p.slices_dilation
        nearest = select(is_one_image, first % p.slices_out, 0) * p.slices_stride - p.slices_before
        furthest = (
            select(is_one_image, last % p.slices_out, p.slices_out - 1) * p.slices_stride - p.slices_before
        )
        start = maximum((step - 1 - furthest) // step, 0)
        first_word = start * p.words
        end = minimum((p.slices_size - nearest + step - 1) // step, p.slices_kernel)
        return first_word, end * p.words

    def multiply(
        self, first_tile: Value, count: Value, point: Value, group: Value, slot: Value, following: Value
    ) -> None:
        """One point's product, for `count` tiles and panel `slot` of a group.

        `following` numbers the matrix of weights that is needed next.
        """
        c, p, width = self._c, self._p, self._c.vectors * self._c.lanes
        first_word, end_word = self._words_inside(first_tile, count)
        inputs = self._inputs + (point * p.input_plane + first_word)
        totals = self._sums_of(group) + (point * p.sums_plane + slot * width)
        depth, input_row, sums_row = end_word - first_word, p.input_row, p.sums_row
        here = (group * p.group_panels + slot) * p.points + point
        weights, next_weights = (
            self._w + (matrix * p.slices_kernel * p.words + first_word) * width
            for matrix in (here, following)
        )
        level = 1 if width * self._dtype.itemsize <= CACHE_LINE else 2  # a wide matrix would flood the first
        ahead = shared_prefetch(next_weights, width, (count + (c.pixels - 1)) // c.pixels, level)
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

    def transform_output(self, tile: Value, slot: Value, group: Value) -> None:
        c, p = self._c, self._p
        first_filter = group * p.sums_row
        totals = self._sums_of(group) + slot * p.sums_row
        filters = minimum(p.filters - first_filter, p.sums_row)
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
        plane = (
            image // p.slices_out * p.y_image + image % p.slices_out * p.y_slice
            if c.is_3d
            else image * p.y_image
        )
        corner = self._y + (plane + left * p.y_column + first_filter * p.y_filter)
        with loop(0, rows) as i:
            row = top + i * p.rows_dilation
            to, pixel = corner + row * p.y_row, (image * p.rows_out + row) * p.columns_out + left
            base, base_step = spilled.unless(fits, to), select(fits, column_step, most)
            with when(fits), loop(0, columns) as j:
                prefetch_results(to + j * column_step, filters)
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

    def step(method: Callable[..., None]) -> Callable[..., None]:
        @emitted
        def call(p: Any, buffers: Pointer, worker: Value, *arguments: Value) -> None:
            method(_Steps(c, p, buffers, worker), *arguments)

        return call

    transform_input, transform_output = step(_Steps.transform_input), step(_Steps.transform_output)
    multiply = step(_Steps.multiply)

    def run(task: int, worker: int, p: Any, buffers: Any) -> None:
        # A task transforms `inputs` tiles, multiplies at some `points`, and transforms `outputs` tiles back.
        if p.is_phased:  # it does just one of the three, for one tile or point
            first_tile, count = 0, p.tiles
            index, group = (task - p.tiles) // p.groups, (task - p.tiles) % p.groups
            first_slot, first_point = task if task < p.tiles else index - p.points, index
            inputs, outputs = 1 if task < p.tiles else 0, 1 if index >= p.points else 0
            points = 1 - inputs - outputs
        else:
            block, group = task // p.groups, task % p.groups
            first_tile, first_slot, first_point = block * p.block, 0, 0
            count = min(p.block, p.tiles - first_tile)
            # A thread's next task is usually the same tiles with other filters, so it notes which it has transformed.
            held = as_pointer(buffers[7] + worker * p.scratch_bytes, np.int64)
            inputs, points, outputs = 0 if held[0] == block + 1 else count, p.points, count
            held[0] = block + 1

        for slot in range(first_slot, first_slot + inputs):
            transform_input(p, buffers, worker, first_tile + slot, slot)
        # A thread goes through these panels for one point, and then through the same for the next.
        first_panel, end_panel = group * p.group_panels, min((group + 1) * p.group_panels, p.panels)
        lap_start, lap_end = 0 if p.is_phased else first_panel, p.panels if p.is_phased else end_panel
        for point in range(first_point, first_point + points):
            for panel in range(first_panel, end_panel):
                following = (panel + 1) * p.points + point
                if panel + 1 == lap_end:
                    following = lap_start * p.points + point + 1
                multiply(p, buffers, worker, first_tile, count, point, group, panel - first_panel, following)
        for slot in range(first_slot, first_slot + outputs):
            transform_output(p, buffers, worker, first_tile + slot, slot, group)

    return run
