"""Indirect convolution: a table of input positions feeds a register-tiled product. It takes every problem."""

from dataclasses import replace

import numpy as np

from nnops._core.backend import Algorithm
from nnops._core.convolution import Convolution
from nnops._core.indirection import table_size
from nnops._core.operand import MAX_ELEMENTS, ceil_div
from nnops._core.tensor import HostArray
from nnops.cpu.convolution import TASK_COST, ConvolutionPlan, layout_cycles, output_sizes
from nnops.cpu.pool import Kernel
from nnops.cpu.tiles import Tile, product_tiles

_FEW_CHANNELS = 8
_BLOCK_BYTES = 2**17  # the input that a block of tiles reads stays in the second-level cache
_TABLE_TILES_PER_TASK = 256


def _could_fold_rows(problem: Convolution) -> bool:
    columns = problem.columns
    return (
        problem.groups == 1
        and columns.kernel > 1
        and columns.dilation == 1
        and problem.group_channels < _FEW_CHANNELS
    )


def _folds_rows(problem: Convolution) -> bool:
    """Whether to treat each row of the window as one long tap, which takes a copy padded left and right."""
    columns = problem.columns
    margins = problem.images * problem.rows.size * (columns.before + columns.after) * problem.group_channels
    fits = margins * problem.x.dtype.itemsize <= problem.result.nbytes // 2 + 2**17
    return _could_fold_rows(problem) and fits and problem.x.size + margins <= MAX_ELEMENTS


def cycles(problem: Convolution, tile: Tile) -> float:
    taps = problem.rows.kernel if _could_fold_rows(problem) else problem.taps
    look_ups = (taps + 2) * ceil_div(problem.group_filters, tile.filters)
    return problem.groups * (problem.depth * tile.cycles(problem.group_filters) + look_ups) + layout_cycles(
        problem
    )


class IndirectPlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        super().__init__(
            problem, problem.panels(tile.filters, problem.sum_dtype()), problem.groups, tile.filters
        )
        folds = _folds_rows(problem)
        self._pixel_step = self.stage_by_pixels(problem, folds)
        self._tile, self._depth = tile, problem.depth
        run = problem.group_channels
        if folds:
            columns = problem.columns
            run *= columns.kernel
            whole = columns.before + columns.size + columns.after
            problem = replace(problem, columns=columns._replace(size=whole, kernel=1, before=0, after=0))
        self._problem, self._run = problem, run
        self._size = table_size(problem, tile.pixels, problem.taps, self.workspace)
        self.resident = self._size.nbytes if self._size.is_whole else 0
        self.workspace += self._size.nbytes + run * problem.x.dtype.itemsize
        self._ready: tuple[HostArray, HostArray, Kernel] | None = None

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        x = self.staged(x)
        if self._ready is None:
            table, zeros = np.empty(self._size.entries, np.int32), np.zeros(self._run, x.dtype)
            if not self._size.is_whole:
                for first in range(0, self._size.tiles, self._size.band):
                    self._fill_kernel(first)(table)
                    self._product_kernel(first)(out, x, *packed, table, zeros)
                return
            self._fill_kernel(0)(table)
            self._ready = table, zeros, self._product_kernel(0)
        table, zeros, product = self._ready
        product(out, x, *packed, table, zeros)

    def _band(self, first: int) -> dict[str, int]:
        count = min(self._size.band, self._size.tiles - first)
        return dict(first_tile=first, tiles=count, pixels=self._problem.pixels, taps=self._problem.taps)

    def _fill_kernel(self, first: int) -> Kernel:
        sizes = self._band(first) | self._problem.window_sizes()
        sizes |= dict(tile_pixels=self._tile.pixels, block=_TABLE_TILES_PER_TASK)
        tasks = ceil_div(sizes["tiles"], _TABLE_TILES_PER_TASK)
        return Kernel("indirect.fill_table", {}, sizes, tasks, 3 * self._size.entries)

    def _product_kernel(self, first: int) -> Kernel:
        problem, tile, sizes = self._problem, self._tile, self._band(first)
        count, group_panels = sizes["tiles"], ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels
        tile_cost = (self._depth + 16) * tile.pixels * tile.vectors // 2

        tile_bytes = tile.pixels * max(problem.x.shape[-1] * problem.x.dtype.itemsize, 1024)
        tile_blocks = ceil_div(count, max(4, _BLOCK_BYTES // tile_bytes))
        tile_block = ceil_div(count, tile_blocks)
        panel_block = min(panels, ceil_div(TASK_COST, tile_block * tile_cost))
        panel_blocks = ceil_div(panels, panel_block)
        sizes |= output_sizes(problem) | dict(
            tile_block=tile_block,
            tile_blocks=ceil_div(count, tile_block),
            panels=panels,
            panel_block=panel_block,
            panel_blocks=panel_blocks,
            # Neighbouring tasks go to one thread, so they should share the larger operand.
            by_panel=problem.w.size > problem.x.size,
            group_panels=group_panels,
            group_filters=problem.group_filters,
            group_channels=problem.group_channels,
            run=self._run,
            pixel_step=self._pixel_step,
        )
        tasks = sizes["tile_blocks"] * panel_blocks
        return Kernel(
            "indirect.product", self.constants | tile._asdict(), sizes, tasks, count * panels * tile_cost
        )


INDIRECT = Algorithm[Convolution]("indirect", IndirectPlan, configs=product_tiles, cost=cycles)
