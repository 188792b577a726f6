"""Depthwise convolution: each lane of a vector is one channel.

The weights are packed in blocks of (taps, lanes), one block for each vector of channels. A tile is a few rows by a few
columns of output, and is computed for one block after another. A tap that falls on padding reads a pixel of zeros.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import BLOCK, copy_matrix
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
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, InRegisters, finisher, store_tile
from nnops.cpu.convolution.quantized import Exact
from nnops.cpu.runtime.memory import CACHE_LINE

Window = tuple[tuple[int, int], ...]  # the kernel's size and the stride, for slices, rows and columns
Load = Callable[[Pointer], Value]  # a vector of channels, from a pixel
Sums = list[Variable]  # one row of a tile


class _Constants(NamedTuple):
    x_dtype: DType
    y_dtype: DType
    activation: Expr
    rows: int
    columns: int
    lanes: int
    window: Window | None  # if the tile slides
    has_multiplier: bool
    has_tail: bool  # whether the last vector of channels is partly empty
    exact: Exact | None = None
    extras: Extras = NO_EXTRAS


class _Tile:
    """Where a tile lies in the result and in the input, and how a row of its sums is stored."""

    def __init__(
        self,
        c: _Constants,
        p: Any,
        buffers: Pointer,
        image: Value,
        at_slice: Value,
        row: Value,
        column: Value,
    ) -> None:
        self.c, self.p, self.dtype = c, p, (c.exact or c.activation).dtype
        y, self._x, self.w, self._bias, self._zeros = pointers(
            buffers, c.y_dtype, c.x_dtype, self.dtype, self.dtype, c.x_dtype
        )
        self.y = y + (image * p.y_image + at_slice * p.y_slice + row * p.y_row + column * p.y_column)
        self._image, self._front = image, at_slice * p.slices_stride - p.slices_before
        self.top, self.left = (
            row * p.rows_stride - p.rows_before,
            column * p.columns_stride - p.columns_before,
        )
        # How many of its rows and columns the result has.
        self.rows, self._columns = (
            minimum(p.rows_out - row, c.rows),
            minimum(p.columns_out - column, c.columns),
        )

    def input_slice(self, tap: Value) -> tuple[Pointer, Value]:
        """The slice of the input under one slice of the window, and its height: zero, if it is padding."""
        p = self.p
        z = self._front + tap * p.slices_dilation
        start = self._x + (self._image * p.slices_size + z) * p.rows_size * p.columns_size * p.pixel_step
        return start, select(z.below(p.slices_size), p.rows_size, 0)

    def line(self, origin: Pointer, row: Value) -> Pointer:
        line: Pointer = origin + row * self.p.columns_size * self.p.pixel_step
        return line

    def pixel(self, line: Pointer, width: Value, column: Value) -> Pointer:
        """Of a line of input, whose `width` is zero if it is padding."""
        return self._zeros.unless(column.below(width), line + column * self.p.pixel_step)

    def new_sums(self) -> Sums:
        return [Variable(constant(0, self.dtype, self.c.lanes)) for _ in range(self.c.columns)]

    def store(self, sums: Sums, row: "Value | int", first: Value, is_tail: bool = False) -> None:
        """`first` is the channel in the first lane. The tail's few channels are copied out in short vectors."""
        c, p = self.c, self.p
        to, channels = self.y + (p.y_row * row + first * p.y_filter), minimum(p.filters - first, c.lanes)
        store_tile(
            InRegisters([[total.value] for total in sums]),
            finisher(p, c.activation, c.extras, c.exact, self._bias, first, c.y_dtype),
            to,
            p.y_column,
            p.y_filter.equals(1) & self._columns.equals(c.columns) & channels.equals(c.lanes),
            lambda spilled, step: copy_matrix(
                to, p.y_column, p.y_filter, spilled, step, self._columns, channels, BLOCK * is_tail
            ),
        )


def _tap_by_tap(tile: _Tile, first: Value, load: Load, is_tail: bool = False) -> None:
    """One block of channels, for any window. Each tap is loaded anew for each output."""
    p, lanes = tile.p, tile.c.lanes
    weights = tile.w + first * (p.slices_kernel * p.rows_kernel * p.columns_kernel)
    reach = p.columns_stride * (tile.c.columns - 1) + (p.columns_kernel - 1) * p.columns_dilation
    is_inner = (tile.left >= 0) & (tile.left + reach < p.columns_size)
    output_step, tap_step = p.columns_stride * p.pixel_step, p.columns_dilation * p.pixel_step

    def add_taps(sums: Sums, row_weights: Pointer, source: Callable[[Value, int], Pointer]) -> None:
        with loop(0, p.columns_kernel) as tap:
            weight = (row_weights + tap * lanes).load(lanes)
            for column, total in enumerate(sums):
                total.value = convert(load(source(tap, column)), tile.dtype).times_plus(weight, total.value)

    def add_line(sums: Sums, row_weights: Pointer, line: Pointer, is_inside: Value) -> None:
        start, width = line + tile.left * p.pixel_step, select(is_inside, p.columns_size, 0)
        with either(is_inside & is_inner) as (unpadded, padded):
            with unpadded:
                add_taps(sums, row_weights, lambda tap, column: start + tap * tap_step + output_step * column)
            with padded:
                add_taps(
                    sums,
                    row_weights,
                    lambda tap, column: tile.pixel(
                        line, width, tile.left + tap * p.columns_dilation + p.columns_stride * column
                    ),
                )

    with loop(0, tile.rows) as row:
        sums = tile.new_sums()
        with loop(0, p.slices_kernel) as k:
            origin, height = tile.input_slice(k)
            with loop(0, p.rows_kernel) as i:
                down = tile.top + row * p.rows_stride + i * p.rows_dilation
                row_weights = weights + (k * p.rows_kernel + i) * p.columns_kernel * lanes
                add_line(sums, row_weights, tile.line(origin, down), down.below(height))
        tile.store(sums, row, first, is_tail)


class _Sliding:
    """For a window that is compiled in: each input is loaded once, and feeds every output whose window holds it.

    The addresses of the tile's input pixels are worked out once, into a table, which serves all blocks of channels.
    """

    def __init__(self, tile: _Tile, window: Window) -> None:
        self._tile, c = tile, tile.c
        (self._slices, _), (self._height, self._row_stride), (self._width, self._stride) = window
        # The rows and the columns of input that the tile reads.
        self._reach = (c.rows - 1) * self._row_stride + self._height
        self._span = (c.columns - 1) * self._stride + self._width
        self._table = stack(int64, self._slices * self._reach * self._span)

    def run(self, channels: Value, table_left: Variable) -> None:
        tile = self._tile
        shift, ahead = self._update_table(table_left), self._new_to_next_tile()
        with loop(0, channels, tile.c.lanes) as first:
            # Hardware prefetchers don't follow so many short streams, so each block fetches its share.
            for base, pixels in ahead:
                for offset in range(0, pixels * tile.c.lanes, CACHE_LINE // base.dtype.itemsize):
                    (base + first * pixels + offset).prefetch()
            for row, sums in enumerate(self._sum_block(first, first + shift)):
                with when(tile.rows > row):
                    tile.store(sums, row, first)

    def _update_table(self, table_left: Variable) -> Value:
        """Returns what to add to its addresses. Away from the padding, an earlier tile's table serves again.

        `table_left` is that tile's first column of input, or -1 if its table holds any padding.
        """
        tile, p = self._tile, self._tile.p
        is_inner = (tile.top >= 0) & (tile.top + self._reach <= p.rows_size)
        is_inner &= (tile.left >= 0) & (tile.left + self._span <= p.columns_size)
        for tap in {0, self._slices - 1}:
            is_inner &= tile.input_slice(constant(tap))[1] > 0
        serves = is_inner & (table_left.value >= 0)
        shift = select(serves, (tile.left - table_left.value) * p.pixel_step, 0)
        with when(serves.equals(0)):
            table_left.value = select(is_inner, tile.left, -1)
            with loop(0, self._slices) as k:
                origin, height = tile.input_slice(k)
                with loop(0, self._reach) as i:
                    line, width = (
                        tile.line(origin, tile.top + i),
                        select((tile.top + i).below(height), p.columns_size, 0),
                    )
                    entries = self._table + (k * self._reach + i) * self._span
                    for j in range(self._span):
                        (entries + j).store(tile.pixel(line, width, tile.left + j).address)
        return shift

    def _new_to_next_tile(self) -> list[tuple[Pointer, int]]:
        """Runs of pixels, of the input and of the result, as their starts and lengths."""
        tile, c, p = self._tile, self._tile.c, self._tile.p
        right = tile.input_slice(constant(self._slices - 1))[0] + (tile.left + self._span) * p.pixel_step
        new_rows = range(self._reach - c.rows * self._row_stride, self._reach)
        inputs = [(tile.line(right, tile.top + i), c.columns * self._stride) for i in new_rows]
        return inputs + [(tile.y + (p.y_row * i + p.y_column * c.columns), c.columns) for i in range(c.rows)]

    def _sum_block(self, first: Value, offset: Value) -> list[Sums]:
        """The rows of input come in runs that the same rows of output use. Each run is one loop."""
        tile, lanes, tops = (
            self._tile,
            self._tile.c.lanes,
            [r * self._row_stride for r in range(self._tile.c.rows)],
        )
        sums = [tile.new_sums() for _ in tops]
        with loop(0, self._slices) as k:
            block = tile.w + (first * self._slices + k * lanes) * (self._height * self._width)
            for start, stop in itertools.pairwise(sorted({*tops, *(top + self._height for top in tops)})):
                with loop(start, stop) as i:
                    users = [
                        (row, block + (i - top) * (self._width * lanes))
                        for row, top in zip(sums, tops, strict=True)
                        if top <= start < top + self._height
                    ]
                    self._add_line(self._table + (k * self._reach + i) * self._span, offset, users)
        return sums

    def _add_line(self, addresses: Pointer, offset: Value, users: Sequence[tuple[Sums, Pointer]]) -> None:
        """Each user is a row of output, with the row of weights that meets this line of input."""
        c = self._tile.c
        weights = [[(row + k * c.lanes).load(c.lanes) for k in range(self._width)] for _, row in users]
        for j in range(self._span):
            value = convert((Pointer(addresses[j], c.x_dtype) + offset).load(c.lanes), self._tile.dtype)
            for (sums, _), row_weights in zip(users, weights, strict=True):
                for column, total in enumerate(sums):
                    if 0 <= (tap := j - column * self._stride) < self._width:
                        total.value = value.times_plus(row_weights[tap], total.value)


def _convolve(tile: _Tile, table_left: Variable) -> None:
    c, filters = tile.c, tile.p.filters
    if c.has_multiplier:  # neighbouring lanes may read the same channel of the input
        with loop(0, filters, c.lanes) as first:
            channels = [minimum(first + lane, filters - 1) // tile.p.multiplier for lane in range(c.lanes)]
            _tap_by_tap(tile, first, lambda source: from_lanes([source[channel] for channel in channels]))
        return
    whole = filters & -c.lanes
    if c.window is None:
        with loop(0, whole, c.lanes) as first:
            _tap_by_tap(tile, first, lambda source: (source + first).load(c.lanes))
    else:
        _Sliding(tile, c.window).run(whole, table_left)
    if c.has_tail:
        with when(
            whole < filters
        ):  # always so, but it keeps LLVM from moving the tail's work into the loops above
            mask = lane_numbers(c.lanes) < convert(filters - whole, int32)
            _tap_by_tap(tile, whole, lambda source: (source + whole).load(c.lanes, mask), is_tail=True)


def depthwise(**constants: Any) -> Callable[..., None]:
    """A task is a band of strips, and a strip is a chunk of one row of tiles."""
    c = _Constants(**constants)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        with loop(task * p.band, minimum((task + 1) * p.band, p.strips)) as strip:
            line, start = strip // p.chunks, strip % p.chunks * p.chunk
            plane, row = line // p.down, line % p.down * c.rows
            image, at_slice, table_left = plane // p.slices_out, plane % p.slices_out, Variable(constant(-1))
            with loop(start, minimum(start + p.chunk, p.columns_out), c.columns) as next_column:
                # The last tile overlaps the one before.
                column = maximum(minimum(next_column, p.columns_out - c.columns), 0)
                _convolve(_Tile(c, p, buffers, image, at_slice, row, column), table_left)

    return kernel
