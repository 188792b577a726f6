"""Indirect convolution: a table of input positions feeds a register-tiled product. It takes every problem."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnops._base.operand import MAX_ELEMENTS, ceil_div, contiguous, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.indirection import outgrows_images, table_size
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy
from nnops._core.walk import Stream, guard
from nnops.cpu.convolution.blocking import Product, blocking
from nnops.cpu.convolution.plan import (
    TASK_COST,
    ConvolutionPlan,
    depends_on_size,
    layer_traits,
    layout_cycles,
    with_cold_weights,
)
from nnops.cpu.convolution.quantized import dense_operands, dense_tiles
from nnops.cpu.convolution.tiles import MOST_PIXELS, Tile, partial_store_cycles
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_FEW_CHANNELS = 8
_BLOCK_BYTES = 2**17  # the input that a block of tiles reads stays in the second-level cache
_SLICE_BYTES = 2**16  # a larger panel of weights is cut into slices of whole taps, to stay cached
_TYPICAL_TILE = 4  # pixels by which a tile overhangs the ends of a row's padding
_TABLE_TILES_PER_TASK = 256
_ENTRY_CYCLES = 3  # to fill one entry of the table
_REFILL_CYCLES = 10  # for each entry of a table that every call refills, launches included
# Run lengths that are compiled in: small groups, and image filters' rows.
_SHORT_RUNS = 1, 2, 3, 4, 8, 9, 12, 15


def _could_fold_rows(problem: Convolution) -> bool:
    columns = problem.columns
    return (
        problem.groups == 1
        and columns.kernel > 1
        and columns.dilation == 1
        and 0 < problem.group_channels < _FEW_CHANNELS
    )


def _border(problem: Convolution) -> Copy | None:
    """With few channels, each row of a window is read as one run of memory. This is a copy for those that overhang.

    It holds both ends of every row of the input, with their padding, and then a row of zeros.
    """
    columns, channels, lines = problem.columns, problem.group_channels, math.prod(problem.x.shape[:-2])
    strip = max(columns.before, columns.after) + columns.kernel - 1
    strip = min(strip, columns.before + columns.size + columns.after)
    result = contiguous((lines + 1, 2, strip, channels), problem.x.dtype)
    fits = result.nbytes <= problem.result.nbytes // 2 + 2**17 and result.size <= MAX_ELEMENTS
    if not (_could_fold_rows(problem) and fits):
        return None
    shape = lines + 1, 2, strip * channels
    line, start = columns.size * channels, -columns.before * channels
    across = line - start + (columns.after - strip) * channels
    guards = guard(shape, {0: 1}, 0, lines) + guard(shape, {1: across, 2: 1}, start, line)
    target = Stream(result.split(*shape).strides)
    return Copy(result, result.dtype, shape, target, Stream((line, across, 1), start), guards)


def _share_computed(problem: Convolution) -> float:
    """A tile skips the taps at which all its pixels read padding. It is seldom lucky with a short row's ends."""
    if problem.quants is not None or problem.group_channels <= max(_SHORT_RUNS):
        return 1
    columns = problem.columns
    across = (
        min(1, columns.share_inside + _TYPICAL_TILE / columns.out)
        if columns.size > 1
        else columns.share_inside
    )
    return problem.slices.share_inside * problem.rows.share_inside * across


def _product_cycles(problem: Convolution, tile: Tile, share: float) -> float:
    taps = problem.taps // problem.columns.kernel if _could_fold_rows(problem) else problem.taps
    look_ups = (taps + 2) * ceil_div(problem.group_filters, tile.filters)
    overhead = look_ups + partial_store_cycles(problem, tile)
    products = problem.groups * (share * problem.depth * tile.cycles(problem.group_filters) + overhead)
    if depends_on_size(problem):
        return products + _REFILL_CYCLES * taps * (not table_size(problem, tile.pixels, taps).is_whole)
    return products + _REFILL_CYCLES * taps * outgrows_images(problem, taps)


def cycles(problem: Convolution, tile: Tile) -> float:
    share = _share_computed(problem) if depends_on_size(problem) else 1
    return _product_cycles(problem, tile, share) + layout_cycles(problem)


def sized_cycles(problem: Convolution, tile: Tile) -> float:
    """For the whole layer. A small image leaves a tile partly empty, and waits for its weights."""
    share = _share_computed(problem)
    arithmetic = round_up(problem.pixels, tile.pixels) * _product_cycles(problem, tile, share)
    return with_cold_weights(problem, arithmetic, share * problem.w.size * problem.sum_dtype().itemsize)


class IndirectPlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        assert tile.pixels <= MOST_PIXELS
        border = _border(problem)
        self._problem, self._tile = problem, tile
        self._run_columns = 1 if border is None else problem.columns.kernel
        self._run, self._taps = problem.group_channels * self._run_columns, problem.taps // self._run_columns
        super().__init__(problem, problem.groups, tile.filters, dense_operands(problem, tile, self._run))
        self._pixel_step = self.stage_by_pixels(problem, dense=border is not None)
        self._copy_border, self._strip, self._border_pixels = None, 0, self._run_columns
        if border is not None and (problem.columns.before or problem.columns.after):
            self._copy_border = CopyPlan(self.as_input(replace(border, source_dtype=self.x_dtype)))
            self._strip = border.result.shape[2]
            self._border_pixels = border.result.size // problem.group_channels
            self.workspace += self._copy_border.result.nbytes
        self._size = table_size(problem, tile.pixels, self._taps, self.workspace)
        self.resident = self._size.nbytes if self._size.is_whole else 0
        self.workspace += self._size.nbytes + self._run * problem.x.dtype.itemsize
        self._first_product = self._product_kernel(0)
        self.workspace += self._first_product.workspace
        self._ready: tuple[HostArray, Kernel] | None = None

    @cached_property
    def _zeros(self) -> HostArray:
        return self.padding(self._run)

    def kernels(self) -> list[Kernel]:
        return [
            self._first_product,
            self._fill_kernel(0),
            *super().kernels(),
            *(self._copy_border.kernels() if self._copy_border else ()),
        ]

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        operands = self.operands(out, x, packed)
        border = self._zeros if self._copy_border is None else self._copy_border(operands[1])
        if self._ready is None:
            table = np.empty(self._size.entries, np.int32)
            if not self._size.is_whole:
                for first in range(0, self._size.tiles, self._size.band):
                    self._fill_kernel(first)(table)
                    self._product_kernel(first)(*operands, table, border)
                return
            self._fill_kernel(0)(table)
            self._ready = table, self._first_product
        table, product = self._ready
        product(*operands, table, border)

    def _band(self, first: int) -> dict[str, int]:
        count = min(self._size.band, self._size.tiles - first)
        return dict(
            first_tile=first,
            tiles=count,
            pixels=self._problem.pixels,
            taps=self._taps,
            border_pixels=self._border_pixels,
        )

    def _fill_kernel(self, first: int) -> Kernel:
        sizes = self._band(first) | self._problem.window_sizes()
        tiles, cost = sizes["tiles"], _ENTRY_CYCLES * self._size.entries
        block = even_band(tiles, _TABLE_TILES_PER_TASK, cost)
        sizes |= dict(tile_pixels=self._tile.pixels, block=block)
        sizes |= dict(run_columns=self._run_columns, strip=self._strip)
        return Kernel("indirect.fill_table", {}, sizes, ceil_div(tiles, block), cost)

    def _product_kernel(self, first: int) -> Kernel:
        problem, tile, sizes = self._problem, self._tile, self._band(first)
        count, group_panels = sizes["tiles"], ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels
        run = ceil_div(self._run, self.terms)
        lane_bytes = target.host().vector_bytes // tile.lanes
        tap_bytes, panel_cycles = run * tile.filters * lane_bytes, (self._taps * run + 16) * tile.vectors / 2
        slice_taps = ceil_div(
            self._taps, max(1, self._taps * tap_bytes // _SLICE_BYTES * (run not in _SHORT_RUNS))
        )
        slices = ceil_div(self._taps, slice_taps)

        most_pixels = _BLOCK_BYTES // max(problem.x.shape[-1] * self.x_dtype.itemsize, 1024)
        most_pixels = round_up(max(most_pixels, 8 * tile.pixels), tile.pixels)
        strides = math.prod(min(axis.stride, axis.kernel) for axis in problem.axes)
        product = Product(
            count * tile.pixels,
            panels,
            tile.pixels,
            panel_cycles,
            pixel_bytes=strides * problem.group_channels * self.x_dtype.itemsize,
            panel_bytes=self._taps * tap_bytes,
            result_bytes=tile.filters * problem.result.dtype.itemsize,
            most_pixels=most_pixels,
            most_panels=math.ceil(TASK_COST / (most_pixels * panel_cycles)),
            has_short_tiles=False,
        )
        cut = blocking(product)
        sizes |= self.sizes | dict(
            tile_block=cut.block // tile.pixels,
            tile_blocks=cut.blocks,
            panels=panels,
            panel_block=cut.panel_block,
            panel_blocks=cut.panel_blocks,
            by_panel=cut.by_panel,
            slices=slices,
            slice_taps=slice_taps,
            group_panels=group_panels,
            group_filters=problem.group_filters,
            group_channels=problem.group_channels,
            run=run,
            pixel_step=self._pixel_step,
        )
        constants = self.constants | tile._asdict() | dict(short_run=run * (run in _SHORT_RUNS))
        partial_sums = cut.block * tile.filters * lane_bytes * (slices > 1)
        return Kernel("indirect.product", constants, sizes, cut.tasks, product.cost, partial_sums)


INDIRECT = Algorithm[Convolution](
    "indirect", IndirectPlan, configs=dense_tiles, cost=cycles, traits=layer_traits
)
