"""Indirect convolution. It takes every problem and uses no local memory, which suits CPUs and mobile GPUs."""

import math
from typing import NamedTuple

from nnops._base.dtypes import int32
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithm
from nnops._core.convolution.indirection import table_size
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution.plan import ConvolutionPlan
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor


class Tile(NamedTuple):
    """One work-item's outputs."""

    pixels: int
    filters: int

    def __str__(self) -> str:
        return f"{self.pixels}x{self.filters}"


def _tiles(context: Context, problem: Convolution) -> list[Tile]:
    def cost(tile: Tile) -> float:
        return round_up(problem.group_filters, tile.filters) * (1 + 4 / tile.filters)

    return sorted([Tile(6, 16), Tile(4, 4)] if context.is_cpu else [Tile(4, 8), Tile(4, 4)], key=cost)


class IndirectPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        super().__init__(
            context, problem, problem.panels(tile.filters, problem.sum_dtype(context.has_float64))
        )
        self._tile = tile
        self._size = table_size(problem, tile.pixels, problem.taps, self.workspace)
        self.workspace += self._size.nbytes
        self.resident = self._size.nbytes if self._size.is_whole else 0
        self._ready: tuple[Strided, Kernel] | None = None

    def launch(self, out: Strided, x: Strided, w: Strided, bias: Strided, *residual: Strided) -> None:
        if self._ready is not None:
            table, product = self._ready
            product(out, x, w, bias, table, *residual)
            return
        table = self.context.empty(contiguous((self._size.entries,), int32))
        for first in range(0, self._size.tiles, self._size.band):
            fill, product = self._kernels(first)
            fill(table)
            product(out, x, w, bias, table, *residual)
        if self._size.is_whole:
            self._ready = table, product

    def _kernels(self, first: int) -> tuple[Kernel, Kernel]:
        """The kernels that fill the table for the band of tiles from `first`, and that read it."""
        tile, count = self._tile, min(self._size.band, self._size.tiles - first)
        band = {"first_tile": first, "tiles": count}
        fill = Kernel(
            self.context,
            "fill_table",
            headers=([], ["window"]),
            macros={"TILE_PIXELS": tile.pixels, "IS_3D": self.problem.is_3d},
            buffers=["table"],
            sizes={**self.window_sizes(), **band},
            items=count * tile.pixels,
        )
        group_panels = ceil_div(self.problem.group_filters, tile.filters)
        panels = self.problem.groups * group_panels
        product = self.kernel(
            "indirect",
            {"TILE_PIXELS": tile.pixels, "TILE_FILTERS": tile.filters, "IS_CPU": self.context.is_cpu},
            {**band, "panels": divisor(panels), "group_panels": divisor(group_panels)},
            items=count * panels,
            group=min(16 if self.context.is_cpu else 64, self.context.group_size),
            buffers=["y", "x", "w", "bias", "table"],
        )
        return fill, product


def _cost(context: Context, problem: Convolution, tile: Tile) -> float:
    """The last resort with fast local memory, and the first choice without."""
    return math.inf if context.has_fast_local_memory else 0


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm("indirect", IndirectPlan, configs=_tiles, cost=_cost)
