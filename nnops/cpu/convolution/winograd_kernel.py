"""Winograd convolution, and the transform of its weights.

Both kernels hold every tile shape that the layer might use, and pick one by `p.shape`. The best shape depends on
the image's size, and a new size must not need a new kernel.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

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
from nnops.cpu.convolution.product_kernel import Sums, in_row_tiles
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


def _origin(p: Any, tile: Value, height: int, width: int) -> tuple[Value, Value, Value]:
    """The image, row and column of a tile's first output. Its others follow at the dilation."""
    line, across = tile // p.tiles_across, tile % p.tiles_across
    row, column = (
        index // dilation * dilation * size + index % dilation
        for index, dilation, size in (
            (line % p.tiles_down, p.rows_dilation, height),
            (across, p.columns_dilation, width),
        )
    )
    return line // p.tiles_down, row, column


def winograd(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    shapes: Shapes,
    kernel: tuple[int, int],
    pixels: int,
    vectors: int,
    lanes: int,
    is_narrow: bool,
    exact: Exact | None = None,
    extras: Extras = NO_EXTRAS,
) -> Callable[..., None]:
    """For `exact` sums, the transformed input is pairs of int16, and the weights are four times too large."""
    (dtype, dot), width = exact or (activation.dtype, None), vectors * lanes
    input_dtype, input_lanes = (dtype, lanes) if dot is None else (dot.x, dot.terms * lanes)

    def scratch(p: Any, buffers: Pointer, worker: Value) -> tuple[Pointer, Pointer]:
        """The transformed input, as (points, tiles, channels), and the sums, as (points, tiles, filters)."""
        inputs = scratch_of(p, buffers, 7, worker, dtype)
        return inputs, inputs + p.points * p.input_plane

    @emitted
    def transform_input(p: Any, buffers: Pointer, worker: Value, tile: Value, slot: Value) -> None:
        x, zeros = Pointer(buffers[1], x_dtype), Pointer(buffers[5], x_dtype)
        to, plane, channels = scratch(p, buffers, worker)[0] + slot * p.input_row, p.input_plane, p.channels
        mask = lane_numbers(lanes) < convert(channels, int32) if is_narrow else None
        may_have_outliers = exact is None and x_dtype.kind == "f" and x_dtype.itemsize > 2

        def body(down: Transform, across: Transform) -> None:
            image, top, left = _origin(p, tile, len(down.output), len(across.output))
            size, sources = len(across.input), stack(int64, len(down.input) * len(across.input))
            with loop(0, len(down.input)) as i:
                row = top - p.rows_before + i * p.rows_dilation
                for j in range(size):
                    column = left - p.columns_before + p.columns_dilation * j
                    source = x + ((image * p.rows_size + row) * p.columns_size + column) * p.pixel_step
                    (sources + i * size + j).store(
                        zeros.unless(row.below(p.rows_size) & column.below(p.columns_size), source).address
                    )
            with loop(0, channels, input_lanes) as next_channel:
                # The last vector overlaps the one before.
                at = maximum(minimum(next_channel, channels - input_lanes), 0)

                squares: dict[int, Value] = {}  # summed by column, so that the sums don't wait for each other

                def load(i: int, j: int) -> Value:
                    source = Pointer(sources[i * size + j], x_dtype) + at
                    value = convert(source.load(input_lanes, mask), input_dtype)
                    if may_have_outliers:
                        squares[j] = value.times_plus(value, squares[j]) if j in squares else value * value
                    return value

                rows = _apply_2d(down.input, across.input, load)
                if may_have_outliers:
                    with when(reduce(operator.add, squares.values()).compare(">=", OUTLIER**2).any()):
                        Pointer(buffers[6], int64).store(
                            constant(1)
                        )  # the flag that `transform_output` raises
                for point, value in enumerate(value for row in rows for value in row):
                    ((to + plane * point).view(input_dtype) + at).store(value)

        _each_shape(p, shapes, kernel, body)

    @emitted
    def multiply(
        p: Any,
        buffers: Pointer,
        worker: Value,
        count: Value,
        point: Value,
        slot: Value,
        here: Value,
        following: Value,
    ) -> None:
        """One point's product for one panel. `here` and `following` number the matrices of weights."""
        (inputs, totals), w = scratch(p, buffers, worker), Pointer(buffers[2], dtype)
        inputs, totals = inputs + point * p.input_plane, totals + point * p.sums_plane + slot * width
        channels, input_row, sums_row = p.words, p.input_row, p.sums_row
        share = (constant(width * dtype.itemsize) - 1) // ((count + (pixels - 1)) // pixels) + 1

        def multiply_tile(rows: int, first: Value, tile: Value, tiles: Value) -> None:
            # Each tile fetches its share of the next matrix, which evens out the load on memory.
            ahead = w + following * channels * width + tile * channels * share // dtype.itemsize
            sums = Sums(dtype, rows, vectors, lanes, dot)
            sums.add_products(
                [inputs + (first + row) * input_row for row in range(rows)],
                w + here * channels * width,
                channels,
                (ahead, share),
            )
            sums.store(totals + first * sums_row, sums_row)

        in_row_tiles(count, pixels, multiply_tile)

    @emitted
    def transform_output(
        p: Any, buffers: Pointer, worker: Value, tile: Value, slot: Value, first_filter: Value
    ) -> None:
        y, _, _, bias, residual, _, met_non_finite = pointers(
            buffers, y_dtype, x_dtype, dtype, dtype, y_dtype, x_dtype, int64
        )
        totals, plane = scratch(p, buffers, worker)[1] + slot * p.sums_row, p.sums_plane
        filters, most = minimum(p.filters - first_filter, p.sums_row), max(width, 32)

        def body(down: Transform, across: Transform) -> None:
            height, length = len(down.output), len(across.output)
            image, top, left = _origin(p, tile, height, length)
            results, spilled = stack(dtype, height * length * most), stack(y_dtype, length * most)
            zero_or_nan = Variable(constant(0, dtype, lanes))
            with loop(0, filters, lanes) as at:
                size = len(across.input)
                rows = _apply_2d(
                    down.output,
                    across.output,
                    lambda i, j: (totals + plane * (i * size + j) + at).load(lanes),
                )
                for line, row in enumerate(rows):
                    if exact is None:
                        zero_or_nan.value = sum(row[1:], row[0]).times_plus(0, zero_or_nan.value)
                    for column, value in enumerate(row):
                        (results + (line * length + column) * most + at).store(value >> 2 if exact else value)
            with when(zero_or_nan.value.compare("!=", 0).any()):
                met_non_finite.store(constant(1))

            down_step, step = p.rows_dilation, p.columns_dilation
            columns = minimum((p.columns_out - left + step - 1) // step, length)
            fits, column_step = p.y_filter.equals(1) & (filters & (lanes - 1)).equals(0), step * p.y_column
            with loop(0, minimum((p.rows_out - top + down_step - 1) // down_step, height)) as i:
                row_out = top + i * down_step
                to = y + image * p.y_image + row_out * p.y_row + left * p.y_column + first_filter * p.y_filter
                base, base_step = spilled.unless(fits, to), select(fits, column_step, most)
                pixel = (image * p.rows_out + row_out) * p.columns_out + left
                with loop(0, columns) as j, loop(0, filters, lanes) as at:
                    value, first = (results + (i * length + j) * most + at).load(lanes), first_filter + at
                    finish = finisher(p, activation, extras, exact, bias, first, y_dtype, (residual, first))
                    (base + j * base_step + at).store(finish([value], pixel + j * step)[0])
                with when(fits.equals(0)):
                    copy_matrix(to, column_step, p.y_filter, spilled, constant(most), columns, filters)

        _each_shape(p, shapes, kernel, body)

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
