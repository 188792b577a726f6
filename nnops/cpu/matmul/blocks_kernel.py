"""Products with block-quantized weights, in the layout of `_core/matmul/blocks.py`."""

import operator
from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import float32, int8, int32, uint8, uint32
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import fold_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    call_llvm,
    constant,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.matmul.blocks import DOTS, Format
from nnops.cpu.matmul.panels_kernel import Matrix, pack_panel, store_tile, tile_of_products
from nnops.cpu.matmul.plan import SLICE_DEPTH

_PREFETCH_BYTES = 2048


def _operands(buffers: Pointer, stored: Format) -> list[Pointer]:
    """y, x, w, the scales and the zero points."""
    zero_points = float32 if stored.zero_points is None else stored.zero_points
    return pointers(buffers, float32, float32, int8 if stored.is_signed else uint8, float32, zero_points)


def _field(words: Value, position: int, stored: Format) -> Value:
    """One of the weights in each 32-bit word, counted from the lowest bits, as a float."""
    if stored.is_signed:
        return convert(words << 32 - stored.bits * (position + 1) >> 32 - stored.bits, float32)
    shifted = words.view(uint32) >> stored.bits * position
    return convert((shifted & 2**stored.bits - 1).view(int32), float32)


def _centered(raw: Value, zero_point: Value, stored: Format) -> list[Value]:
    """A vector of bytes as floats less the zero point. With 4 bits: the even weights, and the odd ones."""
    words = convert(raw, int32)
    if stored.bits == 8:
        return [convert(words, float32) - zero_point]
    if words.lanes < 16:
        return [_field(words, position, stored) - zero_point for position in range(2)]
    # AVX-512 looks a lane's lowest four bits up in a vector, which masks, converts and subtracts in one instruction.
    table = _field(lane_numbers(16), 0, stored) - zero_point
    return [
        Value(call_llvm("x86.avx512.permvar.sf.512", table.raw.type, table.raw, index.raw), float32)
        for index in (words, words >> 4)
    ]


def dots(stored: Format, lanes: int) -> Callable[..., None]:
    """The lanes run along a row of weights, so memory is read once and in order. Each block's sum takes its scale."""
    per_byte = 8 // stored.bits
    block_bytes = stored.block // per_byte

    def terms_of(x: Pointer) -> list[Value]:
        """Those that meet one vector of bytes, in the order of `_centered`."""
        run = x.load(lanes * per_byte)
        return [run.shuffle(range(first, run.lanes, per_byte)) for first in range(per_byte)]

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, w, scales, zero_points = _operands(buffers, stored)
        end, common_zero = minimum((task + 1) * p.strip, p.columns), convert(p.zero_point, float32)
        ahead = p.blocks * (DOTS * block_bytes) + _PREFETCH_BYTES
        with loop(task * p.strip, end, DOTS) as first, loop(0, p.rows) as row:
            columns = [minimum(first + offset, end - 1) for offset in range(DOTS)]
            starts = [column * p.blocks for column in columns]
            runs = [w + start * block_bytes for start in starts]
            upcoming = w + (starts[0] * block_bytes + ahead)
            totals, inputs = [Variable(constant(0, float32, lanes)) for _ in columns], x + row * p.depth
            with loop(0, p.blocks) as block:
                zeros = [
                    common_zero
                    if stored.zero_points is None
                    else convert(zero_points[start + block], float32)
                    for start in starts
                ]
                factors = [(scales + start)[block] for start in starts]
                with loop(0, block_bytes, lanes) as within:
                    byte = block * block_bytes + within
                    (upcoming + byte * DOTS).prefetch()
                    terms = terms_of(inputs + byte * per_byte)
                    for run, zero, scale, total in zip(runs, zeros, factors, totals, strict=True):
                        weights = _centered((run + byte).load(lanes), zero, stored)
                        products = terms[0] * weights[0]
                        if per_byte == 2:
                            products = terms[1].times_plus(weights[1], products)
                        total.value = products.times_plus(scale, total.value)
            for column, total in zip(columns, totals, strict=True):
                (y + (row * p.columns + column)).store(fold_lanes(operator.add, total.value))

    return kernel


def panels(stored: Format, rows: int, vectors: int, lanes: int) -> Callable[..., None]:
    """A task takes one strip of columns. It unpacks a slice of their weights at a time, for a band of rows."""
    width, per_word, one = vectors * lanes, 32 // stored.bits, constant(1)

    def unpack(panel: Pointer, p: Any, buffers: Pointer, column: Value, term: Value, depth: Value) -> None:
        """The words, scales and zero points are transposed first, so that the lanes then hold columns."""
        _, _, w, scales, zero_points = _operands(buffers, stored)
        words, factors, zeros = (panel + SLICE_DEPTH * width * quarters // 4 for quarters in (4, 5, 6))
        words = words.view(int32)
        count = minimum(p.columns - column, width)
        first_block = term // stored.block
        source = Matrix(w.view(int32), one, p.depth // per_word).part(term // per_word, column)
        pack_panel(words, width, source, depth // per_word, count)
        blocks = (term + depth - 1) // stored.block - first_block + 1
        for to, table in [(factors, scales), (zeros, zero_points)][: 1 + (stored.zero_points is not None)]:
            pack_panel(to, width, Matrix(table, one, p.blocks).part(first_block, column), blocks, count)
        common_zero = convert(p.zero_point, float32)
        with loop(0, depth // per_word) as word, loop(0, width, lanes) as lane:
            block = ((term + word * per_word) // stored.block - first_block) * width + lane
            packed, scale = (words + (word * width + lane)).load(lanes), (factors + block).load(lanes)
            zero = common_zero if stored.zero_points is None else (zeros + block).load(lanes)
            for position in range(per_word):
                weights = (_field(packed, position, stored) - zero) * scale
                (panel + ((word * per_word + position) * width + lane)).store(weights)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x = map(Matrix, _operands(buffers, stored)[:2], (p.columns, p.depth), (one, one))
        panel = scratch_of(p, buffers, 5, worker, float32)
        top = task // p.strips * p.band
        column = task % p.strips * width
        bottom, count = minimum(top + p.band, p.rows), minimum(p.columns - column, width)
        with loop(0, p.depth, SLICE_DEPTH) as term:
            depth = minimum(p.depth - term, SLICE_DEPTH)
            unpack(panel, p, buffers, column, term, depth)
            with loop(top, bottom, rows) as first:
                inputs = [x.at(minimum(first + row, bottom - 1), term) for row in range(rows)]
                tile = tile_of_products(float32, inputs, 1, panel, vectors, depth)
                store_tile(tile, y.part(first, column), bottom - first, count, adds=term)

    return kernel
