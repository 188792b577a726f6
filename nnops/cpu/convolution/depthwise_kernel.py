"""Depthwise convolution: each lane of a vector is one channel.

The weights are packed in blocks of (taps, lanes), one block for each vector of channels. A tile is a few rows by a few
columns of output, and is computed for one block after another. A tap that falls on padding reads a pixel of zeros.

A dilated layer is an undilated one on each of `dilation` interleaved grids, and a sliding tile keeps to one grid.

Groups of several channels take as many rounds, each with its own (taps, lanes) of the block. Between rounds the sums
rotate by one lane within their group, so that each meets every channel of the group and no input has to be shuffled.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from nnops._base.dtypes import DType, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import BLOCK, copy_matrix
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    from_lanes,
    loop,
    pointers,
    select,
    stack,
    target,
    when,
)
from nnops.cpu.codegen.walk import cache_lines
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, activated, finisher
from nnops.cpu.convolution.quantized import Exact

Window = tuple[tuple[int, int], ...]  # the kernel's size and the stride, for slices, rows and columns
Load = Callable[[Pointer], Value]  # a vector of channels, from a pixel
Sums = list[Variable]  # one row of a tile
_SHORT_WINDOW = 3  # so few rows are unrolled
_WIDE_WINDOW = 7  # more weights than this, in a row, don't fit in the registers


class _Constants(NamedTuple):
    x_dtype: DType
    y_dtype: DType
    activation: Expr
    rows: int
    columns: int
    lanes: int
    window: Window | None  # if the tile slides
    gathers: bool  # whether each lane loads its own channel
    repeats: int  # if not, how many neighbouring lanes have the same one
    has_tail: bool  # whether the last vector is partly empty. If not, it may overlap the one before.
    group: int  # its channels
    copies: bool  # whether a sliding tile's rounds read a dense copy of its inputs
    exact: Exact | None = None
    extras: Extras = NO_EXTRAS

    def spacing(self, dilation: Value) -> Value:
        """From one of a tile's outputs to the next."""
        return dilation if self.window else constant(1)

    def channel(self, first_filter: Value) -> Value:
        return first_filter >> self.repeats.bit_length() - 1

    def load(self, channels: Pointer) -> Value:
        loaded = channels.load(self.lanes // self.repeats)
        return loaded.shuffle([lane // self.repeats for lane in range(self.lanes)])


class _Strip(NamedTuple):
    """A row of tiles: its image, slice and first row of output, and how many of a tile's rows the result has."""

    image: Value
    slice: Value
    row: Value
    rows: Value


class _Tile:
    """Where a tile lies in the result and in the input, and how a row of its sums is stored."""

    def __init__(
        self, c: _Constants, p: Any, buffers: Pointer, strip: _Strip, column: Value, columns: Value
    ) -> None:
        """`columns` is how many of its own the result has."""
        self.c, self.p, self.dtype = c, p, (c.exact or c.activation).dtype
        y, self._x, self.w, self._bias, self._zeros = pointers(
            buffers, c.y_dtype, c.x_dtype, self.dtype, self.dtype, c.x_dtype
        )
        self.y_line = y + (strip.image * p.y_image + strip.slice * p.y_slice + strip.row * p.y_row)
        self._y = self.y_line + column * p.y_column
        self.y_row = p.y_row * c.spacing(p.rows_dilation)
        self._y_column = p.y_column * c.spacing(p.columns_dilation)
        self._image, self._front = strip.image, strip.slice * p.slices_stride - p.slices_before
        self.top = strip.row * p.rows_stride - p.rows_before
        self.left = column * p.columns_stride - p.columns_before
        self.rows, self._columns = strip.rows, columns
        self._usual_offsets = self._column_offsets(p.y_filter.equals(1))
        self._starts_at_bias = c.exact is None and c.extras == NO_EXTRAS
        self.skips_padding = c.exact is None  # a quantized layer's padding is not zero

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

    def new_sums(self, first: Value) -> Sums:
        """`first` is the channel in the first lane."""
        lanes = self.c.lanes
        start = (self._bias + first).load(lanes) if self._starts_at_bias else constant(0, self.dtype, lanes)
        return [Variable(start) for _ in range(self.c.columns)]

    @contextlib.contextmanager
    def rounds(self, rows: Sequence[Sums], block: Value, taps: "Value | int") -> Iterator[Pointer]:
        """A loop over a group's channels, which gives the weights for each. `block` counts lanes."""
        group, lanes = self.c.group, self.c.lanes
        if group == 1:
            yield self.w + block * taps
            return
        with loop(0, group) as turn:
            for total in itertools.chain(*rows):
                total.value = total.value.shuffle([i - i % group + (i + 1) % group for i in range(lanes)])
            yield self.w + (block * group + turn * lanes) * taps

    def _column_offsets(self, fits: Value) -> list[Value]:
        step = select(fits, self._y_column, self.c.lanes)
        return [constant(0), *(minimum(self._columns - 1, j) * step for j in range(1, self.c.columns))]

    def store(self, sums: Sequence[Sums], row: "Value | int", first: Value, is_tail: bool = False) -> None:
        """Rows of sums, from this `row` of the tile on. `first` is the channel in the first lane.

        Outputs that the result lacks are stored first, where the last that it has then goes, so there is no branch.
        Channels that aren't a whole vector in the result go to the stack, and are copied out in short vectors.
        """
        c, p = self.c, self.p
        to = self._y + (self.y_row * row + first * p.y_filter)
        channels = minimum(p.filters - first, c.lanes) if is_tail or c.gathers else constant(c.lanes)
        fits, width = p.y_filter.equals(1) & channels.equals(c.lanes), c.columns * c.lanes
        spilled, rows = stack(c.y_dtype, len(sums) * width), minimum(self.rows, len(sums))
        start, row_step = spilled.unless(fits, to), select(fits, self.y_row, width)
        offsets = self._column_offsets(fits) if is_tail or c.gathers else self._usual_offsets
        finish = (
            activated(p, c.activation, c.y_dtype)
            if self._starts_at_bias
            else finisher(p, c.activation, c.extras, c.exact, self._bias, first, c.y_dtype)
        )
        for i in reversed(range(len(sums))):
            line = start + minimum(rows - 1, i) * row_step if i else start
            for total, offset in zip(sums[i][::-1], offsets[::-1], strict=True):
                (line + offset).store(finish([total.value], constant(0))[0])
        with when(fits.equals(0)), loop(0, rows) as down:
            source, steps = spilled + down * width, (self._y_column, p.y_filter)
            size = self._columns, channels
            copy_matrix(to + down * self.y_row, *steps, source, constant(c.lanes), *size, BLOCK * is_tail)


def _tap_by_tap(tile: _Tile, block: Value, first: Value, load: Load, is_tail: bool = False) -> None:
    """One block of channels, for any window. Each tap is loaded anew for each output."""
    c, p, lanes = tile.c, tile.p, tile.c.lanes
    stride = p.columns_stride * c.spacing(p.columns_dilation)
    reach, output_step = stride * (c.columns - 1), stride * p.pixel_step

    def add_tap(sums: Sums, weights: Pointer, source: Callable[[int], Pointer]) -> None:
        weight = weights.load(lanes)
        for column, total in enumerate(sums):
            total.value = convert(load(source(column)), tile.dtype).times_plus(weight, total.value)

    def add_line(sums: Sums, row_weights: Pointer, line: Pointer, width: Value) -> None:
        with loop(0, p.columns_kernel) as tap:
            left, weights = tile.left + tap * p.columns_dilation, row_weights + tap * lanes
            with either((left >= 0) & (left + reach < width)) as (unpadded, padded):
                with unpadded:
                    add_tap(sums, weights, lambda column: line + left * p.pixel_step + output_step * column)
                with padded, _unless_skipped(tile, (left + reach >= 0) & (left < width)):
                    add_tap(sums, weights, lambda column: tile.pixel(line, width, left + stride * column))

    with loop(0, tile.rows) as row:
        sums, top = tile.new_sums(first), tile.top + row * p.rows_stride * c.spacing(p.rows_dilation)
        taps = p.slices_kernel * p.rows_kernel * p.columns_kernel
        with tile.rounds([sums], block, taps) as weights, loop(0, p.slices_kernel) as k:
            origin, height = tile.input_slice(k)
            with loop(0, p.rows_kernel) as i:
                down = top + i * p.rows_dilation
                with _unless_skipped(tile, down.below(height)):
                    row_weights = weights + (k * p.rows_kernel + i) * p.columns_kernel * lanes
                    add_line(
                        sums,
                        row_weights,
                        tile.line(origin, down),
                        select(down.below(height), p.columns_size, 0),
                    )
        tile.store([sums], row, first, is_tail)


def _unless_skipped(tile: _Tile, meets_input: Value) -> contextlib.AbstractContextManager[object]:
    return when(meets_input) if tile.skips_padding else contextlib.nullcontext()


@contextlib.contextmanager
def _each_block(tile: _Tile, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over blocks of channels, which gives each one's place in the weights, and in a pixel."""
    with loop(start, stop, tile.c.lanes) as block:
        yield block, minimum(block, tile.p.filters - tile.c.lanes)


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

    def run(self, start: Value, stop: Value, table_left: Variable, column_ahead: Value) -> None:
        tile, c = self._tile, self._tile.c
        shift, ahead = self._update_table(table_left), self._new_to_later_tile(column_ahead)
        rows_inside, fetches_ahead = self._rows_inside(), tile.p.fetches_ahead > 0
        with _each_block(tile, start, stop) as (block, first):
            # Hardware prefetchers don't follow so many short streams, so each block fetches its share.
            with when(fetches_ahead):
                for base, pixels, prefetch in ahead:
                    for line in cache_lines(base + block * pixels, pixels * c.lanes):
                        prefetch(line)
            tile.store(self._sum_block(block, first, shift, rows_inside), 0, first)

    def _update_table(self, table_left: Variable) -> Value:
        """Returns what to add to its addresses. Away from the padding, an earlier tile's table serves again.

        `table_left` is that tile's first column of input, or -1 if its table holds any padding.
        """
        tile, p = self._tile, self._tile.p
        is_inner = (tile.top >= 0) & (tile.top + p.rows_dilation * (self._reach - 1) < p.rows_size)
        is_inner &= (tile.left >= 0) & (tile.left + p.columns_dilation * (self._span - 1) < p.columns_size)
        for tap in {0, self._slices - 1}:
            is_inner &= tile.input_slice(constant(tap))[1] > 0
        serves = is_inner & (table_left.value >= 0)
        shift = select(serves, (tile.left - table_left.value) * p.pixel_step, 0)
        with when(serves.equals(0)):
            table_left.value = select(is_inner, tile.left, -1)
            with loop(0, self._slices) as k:
                origin, height = tile.input_slice(k)
                with loop(0, self._reach) as i:
                    row = tile.top + i * p.rows_dilation
                    line, width = tile.line(origin, row), select(row.below(height), p.columns_size, 0)
                    entries = self._table + (k * self._reach + i) * self._span
                    with loop(0, self._span, unroll=2) as j:
                        (entries + j).store(
                            tile.pixel(line, width, tile.left + j * p.columns_dilation).address
                        )
        return shift

    def _rows_inside(self) -> tuple[Value, Value] | None:
        """The range of the tile's rows of input that are not padding, if a window is tall enough to skip the others."""
        tile, step = self._tile, self._tile.p.rows_dilation
        if self._height <= _SHORT_WINDOW or not tile.skips_padding:
            return None
        return (step - 1 - tile.top) // step, (tile.p.rows_size - tile.top + step - 1) // step

    def _new_to_later_tile(self, column: Value) -> list[tuple[Pointer, int, Callable[..., None]]]:
        """Runs of input and of results, from a `column` of output on: start, pixels, and how to fetch them."""
        tile, c, p = self._tile, self._tile.c, self._tile.p
        left = column * self._stride - p.columns_before + p.columns_dilation * (self._width - self._stride)
        origin = tile.input_slice(constant(self._slices - 1))[0] + left * p.pixel_step
        new_rows = range(max(self._reach - c.rows * self._row_stride, 0), self._reach)
        inputs = [
            (tile.line(origin, tile.top + p.rows_dilation * i), c.columns * self._stride, Pointer.prefetch)
            for i in new_rows
        ]
        return inputs + [
            (tile.y_line + (tile.y_row * i + p.y_column * column), c.columns, Pointer.prefetch_for_writing)
            for i in range(c.rows)
        ]

    def _sum_block(
        self, block: Value, first: Value, shift: Value, inside: tuple[Value, Value] | None
    ) -> list[Sums]:
        """The rows of input come in runs that the same rows of output use. Each run is one loop."""
        tile, lanes, area = self._tile, self._tile.c.lanes, self._height * self._width
        tops = [row * self._row_stride for row in range(tile.c.rows)]
        value = self._inputs(tile.c.channel(first) + shift, inside)
        sums = [tile.new_sums(first) for _ in tops]
        with tile.rounds(sums, block, self._slices * area) as weights, loop(0, self._slices) as k:
            for start, stop in itertools.pairwise(sorted({*tops, *(top + self._height for top in tops)})):
                rows = (
                    loop(start, stop, unroll=stop - start if self._height <= _SHORT_WINDOW else 1)
                    if inside is None
                    else loop(maximum(inside[0], start), minimum(inside[1], stop))
                )
                with rows as i:
                    users = [
                        (row, weights + (k * area + (i - top) * self._width) * lanes)
                        for row, top in zip(sums, tops, strict=True)
                        if top <= start < top + self._height
                    ]
                    self._add_line(partial(value, k * self._reach + i), users)
        return sums

    def _inputs(self, offset: Value, inside: tuple[Value, Value] | None) -> Callable[[Value, int], Value]:
        """How to load one block of channels, given a line of the table and a column of that line."""
        c, dtype, span = self._tile.c, self._tile.dtype, self._span

        def from_image(line: Value, column: int) -> Value:
            return convert(c.load(Pointer((self._table + line * span)[column], c.x_dtype) + offset), dtype)

        if not c.copies:
            return from_image
        copy = stack(dtype, self._slices * self._reach * span * c.lanes)

        def place(line: Value, column: int) -> Pointer:
            return copy + line * (span * c.lanes) + column * c.lanes

        first, stop = (maximum(inside[0], 0), minimum(inside[1], self._reach)) if inside else (0, self._reach)
        with loop(0, self._slices) as k, loop(first, stop) as i:
            for j in range(span):
                place(k * self._reach + i, j).store(from_image(k * self._reach + i, j))
        return lambda line, column: place(line, column).load(c.lanes)

    def _add_line(self, load: Callable[[int], Value], users: Sequence[tuple[Sums, Pointer]]) -> None:
        """Each user is a row of output, with the row of weights that meets this line of input.

        Going input by input keeps a window's few weights and one input in registers, or else a tile's few inputs.
        """
        c, value = self._tile.c, cache(load)
        weight = cache(lambda user, tap: (users[user][1] + tap * c.lanes).load(c.lanes))
        terms = list(itertools.product(range(self._width), range(len(users)), range(c.columns)))
        if self._width <= _WIDE_WINDOW:
            terms.sort(key=lambda term: term[2] * self._stride + term[0])
        for tap, user, column in terms:
            total = users[user][0][column]
            total.value = value(column * self._stride + tap).times_plus(weight(user, tap), total.value)
            if target().vector_registers < 32:
                total.value = total.value.settled()
        for total in itertools.chain(*(sums for sums, _ in users)):
            total.value = total.value.settled()


def _convolve(tile: _Tile, start: Value, stop: Value, table_left: Variable, column_ahead: Value) -> None:
    """The channels from `start` to `stop`."""
    c, filters = tile.c, tile.p.filters
    if c.gathers:
        with loop(start, stop, c.lanes) as first:
            channels = [minimum(first + lane, filters - 1) // tile.p.multiplier for lane in range(c.lanes)]
            _tap_by_tap(
                tile, first, first, lambda source: from_lanes([source[channel] for channel in channels])
            )
        return
    whole = stop & -c.lanes if c.has_tail else stop
    if c.window is None:
        with _each_block(tile, start, whole) as (block, first):
            _tap_by_tap(tile, block, first, lambda source: c.load(source + c.channel(first)))
    else:
        _Sliding(tile, c.window).run(start, whole, table_left, column_ahead)
    if c.has_tail:
        with when(whole < stop):
            mask = first_lanes(filters - whole, c.lanes)
            _tap_by_tap(tile, whole, whole, lambda source: (source + whole).load(c.lanes, mask), is_tail=True)


def _strip(c: _Constants, p: Any, number: Value) -> _Strip:
    plane, index, step = number // p.down, number % p.down, c.spacing(p.rows_dilation)
    row = index if c.rows == 1 else index // step * step * c.rows + index % step
    rows = constant(1) if c.rows == 1 else minimum((p.rows_out - row + step - 1) // step, c.rows)
    return _Strip(plane // p.slices_out, plane % p.slices_out, row, rows)


def depthwise(**constants: Any) -> Callable[..., None]:
    """A task is a band of consecutive tiles, and a part of their channels. Along a strip the grids take turns."""
    c = _Constants(**constants)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        first_tile, start = task // p.parts * p.band, task % p.parts * p.part
        end, stop = minimum(first_tile + p.band, p.tiles), minimum(start + p.part, p.filters)
        grids = c.spacing(p.columns_dilation)
        shortest, longer_grids = p.columns_out // grids, p.columns_out % grids
        with loop(first_tile // p.across, (end + p.across - 1) // p.across) as number:
            strip, table_left = _strip(c, p, number), Variable(constant(-1))
            first = maximum(first_tile - number * p.across, 0)
            grid, done = Variable(first % grids), Variable(first // grids * c.columns)
            with loop(first, minimum(end - number * p.across, p.across)) as index:
                length = shortest + select(grid.value < longer_grids, 1, 0)
                # A grid's last tile overlaps the one before.
                column = grid.value + grids * maximum(minimum(done.value, length - c.columns), 0)
                tile = _Tile(c, p, buffers, strip, column, minimum(length, c.columns))
                _convolve(tile, start, stop, table_left, (index + grids) * c.columns)
                wraps = (grid.value + 1).equals(grids)
                following = select(wraps, 0, grid.value + 1), done.value + select(wraps, c.columns, 0)
                grid.value, done.value = following

    return kernel
