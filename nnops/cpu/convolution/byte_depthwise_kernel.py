"""Quantized depthwise layers by dot products of four bytes. Each lane is one channel.

A piece of work is a panel of channels, for a chunk of one row of output. First the rows of input under it are
interleaved in scratch memory, padding and all, so that a word holds one channel of four rows. Then each column of the
window takes one instruction for every four of its rows. The words and the weights both lie as (columns, groups of
four rows, channels), and the weights of missing rows are zeros.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

from nnops._base.dtypes import DType, int32, uint8
from nnops._base.operand import ceil_div
from nnops._core.expression import Expr
from nnops.cpu.codegen.dots import dot_plus
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    emitted_kernel,
    loop,
    pointers,
    select,
)
from nnops.cpu.codegen.walk import copy_row, scratch_of
from nnops.cpu.convolution.byte_depthwise import WORD_ROWS
from nnops.cpu.convolution.epilogue_kernel import (
    Extras,
    Finish,
    InRegisters,
    finisher,
    store_rows,
    store_tile,
)
from nnops.cpu.convolution.quantized import Exact
from nnops.cpu.convolution.quantized_kernel import load_channels

_WEIGHTS_IN_REGISTERS = 12


def _interleaved(rows: Sequence[Value]) -> Value:
    """Words of one byte from each row."""
    return reduce(
        operator.or_, (convert(row.view(uint8), int32) << 8 * place for place, row in enumerate(rows))
    )


def by_columns(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    exact: Exact,
    extras: Extras,
    vectors: int,
    lanes: int,
    window: tuple[int, int],
    overhangs: bool,
) -> Callable[..., None]:
    (height, width), channels, dot = window, vectors * lanes, exact.dot
    groups = ceil_div(height, WORD_ROWS)
    column_words = groups * channels
    assert dot is not None

    def interleave(
        p: Any, buffers: Pointer, words: Pointer, line: Value, left: Value, count: Value, first: Value
    ) -> None:
        """`count` columns of input from `left` on, for a `line` of output and the channels from `first` on."""
        _, x, _, _, padding = pointers(buffers, *[x_dtype] * 5)
        image, top = line // p.rows_out, line % p.rows_out * p.rows_stride - p.rows_before
        start = minimum(maximum(-left, 0), count)
        end = maximum(minimum(p.columns_size - left, count), start)
        blank = _interleaved([padding.load(lanes)] * WORD_ROWS)
        for low, high in (constant(0), start), (end, count):
            with loop(low * column_words, high * column_words, lanes) as at:
                (words + at).store(blank)

        sources = []  # each row's first pixel, and the step to its next
        for row in (top + p.rows_dilation * tap for tap in range(height)):
            pixel, is_inside = (image * p.rows_size + row) * p.columns_size + left, row.below(p.rows_size)
            sources.append(
                (
                    padding.unless(is_inside, x + (pixel * p.pixel_step + first)),
                    select(is_inside, p.pixel_step, 0),
                )
            )
        with loop(start, end) as column:
            pixels = [source + column * step for source, step in sources]
            for lane in range(0, channels, lanes):
                remaining = p.filters - first - lane if overhangs else None
                rows = [load_channels(pixel + lane, lanes, remaining) for pixel in pixels]
                for group in range(groups):
                    own = rows[group * WORD_ROWS : (group + 1) * WORD_ROWS]
                    (words + (column * column_words + group * channels + lane)).store(_interleaved(own))

    def convolve(p: Any, buffers: Pointer, words: Pointer, pixel: Value, count: Value, first: Value) -> None:
        """`count` outputs from `pixel` on."""
        y, _, w, table = pointers(buffers, y_dtype, x_dtype, int32, int32)
        weights, places = w + first * (width * groups), range(0, width * column_words, lanes)
        weight = cache(lambda place: (weights + place).load(lanes))
        for place in places[:_WEIGHTS_IN_REGISTERS]:
            weight(place)
        finish = finisher(p, activation, extras, exact, table, first, y_dtype)
        with loop(0, count) as column:
            sums = [constant(0, int32, lanes)] * vectors
            window = words + column * p.columns_stride * column_words
            for place in places:
                tap, within, vector = *divmod(place, column_words), place % channels // lanes
                inputs = (window + (p.columns_dilation * (tap * column_words) + within)).load(lanes)
                sums[vector] = dot_plus(dot, inputs, weight(place), sums[vector])
            store(InRegisters([sums]), finish, y + ((pixel + column) * p.y_pixel + first), p.filters - first)

    def store(tile: InRegisters, finish: Finish, to: Pointer, remaining: Value) -> None:
        zero, one = constant(0), constant(1)
        if not overhangs:
            store_rows(tile, finish, to, zero, lambda row: zero)
            return
        store_tile(
            tile, finish, to, zero, remaining >= channels,
            lambda spilled, step: copy_row(to, one, spilled, one, zero, remaining, WORD_ROWS),
        )  # fmt: skip

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        words = scratch_of(p, buffers, 5, worker, int32)
        with loop(task * p.band, minimum((task + 1) * p.band, p.pieces)) as piece:
            strip, first = piece // p.panels, piece % p.panels * channels
            line, column = strip // p.chunks, strip % p.chunks * p.chunk
            count = minimum(p.columns_out - column, p.chunk)
            span = (count - 1) * p.columns_stride + p.columns_dilation * (width - 1) + 1
            interleave(p, buffers, words, line, column * p.columns_stride - p.columns_before, span, first)
            convolve(p, buffers, words, line * p.columns_out + column, count, first)

    return kernel
