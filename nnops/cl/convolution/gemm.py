"""Implicit GEMM: a work-group gathers slices of the input's windows into local memory, and multiplies them."""

from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div, round_up
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution import costs
from nnops.cl.convolution.plan import ConvolutionPlan
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor


class Tile(NamedTuple):
    """A work-group's outputs, the depth that it takes at a time, one work-item's outputs, and its split-K parts."""

    pixels: int
    filters: int
    depth: int
    item_pixels: int
    item_filters: int
    split_k: int = 1
    in_halves: bool = False  # whether each slice is summed in half arithmetic

    @property
    def items(self) -> int:
        return self.pixels // self.item_pixels * (self.filters // self.item_filters) * self.split_k

    @property
    def may_spill(self) -> bool:
        """Its sums and operands take over 128 registers, which not every GPU has for a work-item."""
        return self.item_pixels * self.item_filters >= 64

    def local_bytes(self, itemsize: int) -> int:
        return 2 * self.split_k * self.depth * (self.pixels + 4 + self.filters) * itemsize

    def __str__(self) -> str:
        parts = f", split-K {self.split_k}" * (self.split_k > 1) + ", in halves" * self.in_halves
        return f"{self.pixels}x{self.filters}x{self.depth}, {self.item_pixels}x{self.item_filters} an item{parts}"


TILES = (
    Tile(128, 128, 16, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(64, 64, 16, 8, 4),
    Tile(128, 32, 16, 8, 4),
    Tile(32, 32, 16, 4, 4),
    Tile(128, 16, 16, 4, 4),
    Tile(128, 8, 8, 4, 4),
    Tile(32, 32, 16, 4, 4, 4),
    Tile(32, 16, 8, 4, 4, 14),
    Tile(16, 16, 8, 4, 4, 20),
)
_LAST_RESORTS = Tile(32, 16, 8, 4, 4), Tile(16, 16, 8, 4, 4), Tile(4, 4, 4, 4, 4)  # for tiny work-groups


def _allows_halves(problem: Convolution) -> bool:
    """They keep to float16's error bound, but a slice's sum can overflow where the whole one would not."""
    is_half = problem.x.dtype == problem.w.dtype == problem.result.dtype == float16
    return is_half and problem.precision == "fast" and problem.sum_dtype() == float32


def _tiles(context: Context, problem: Convolution, max_group: int = 0) -> list[Tile]:
    """Those that the device can hold, in work-groups of at most `max_group` if that is given."""
    itemsize = problem.sum_dtype(context.has_float64).itemsize

    def fits(tile: Tile) -> bool:
        return (
            tile.item_pixels * tile.item_filters * itemsize <= context.sum_bytes
            and tile.items <= (max_group or context.max_group)
            and tile.local_bytes(itemsize) <= context.local_bytes
        )

    tiles = list(filter(fits, TILES)) or list(filter(fits, _LAST_RESORTS))[:1]
    if context.has_half and _allows_halves(problem):
        tiles += [tile._replace(in_halves=True) for tile in tiles if tile.split_k == 1]
    return tiles


def _refusal(context: Context, problem: Convolution) -> str | None:
    return None if _tiles(context, problem) else "no tile fits this device's local memory"


def _cost(context: Context, problem: Convolution, tile: Tile) -> float:
    groups = (
        ceil_div(problem.pixels, tile.pixels) * problem.groups * ceil_div(problem.group_filters, tile.filters)
    )
    turns, sums = ceil_div(problem.depth, tile.depth * tile.split_k), tile.item_pixels * tile.item_filters
    fetching = (37 if problem.group_channels % 4 else 20) * tile.pixels + 19 * tile.filters
    products = sums * (1 / context.rates.half_speedup + 2 / tile.depth) if tile.in_halves else sums
    products *= context.rates.spill_slowdown if tile.may_spill else 1
    # Of one work-item in a turn.
    instructions = tile.depth * (products + fetching * tile.split_k / tile.items)
    busy = (turns * instructions + 15 * sums) * tile.items / context.rates.lanes
    latency = (turns + 1) * (0.56 * instructions + 360) + 5000
    at_once = context.unit_registers / tile.items / ((2.5 if tile.in_halves else 2) * sums + 40)
    packing = costs.packing(context, problem, 4 * problem.w.size)
    return packing + costs.duration(context, problem, groups, at_once, busy, latency)


class GemmPlan(ConvolutionPlan):
    may_overwrite_residual = True
    launch: Kernel

    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        row = round_up(problem.group_filters, 4)
        super().__init__(context, problem, problem.panels(row, problem.sum_dtype(context.has_float64)))
        group_panels = ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels
        names = (
            "TILE_PIXELS",
            "TILE_FILTERS",
            "TILE_DEPTH",
            "ITEM_PIXELS",
            "ITEM_FILTERS",
            "SPLIT_K",
            "IN_HALVES",
        )
        macros = dict(zip(names, tile, strict=True))
        sizes: Sizes = {"panels": divisor(panels), "group_panels": divisor(group_panels), "w_row": row}
        items = ceil_div(problem.pixels, tile.pixels) * panels * tile.items
        macros["X_QUADS"] = self.loads_runs(4, problem.group_channels % 4 == 0)
        regrouped = partial(_in_smaller_groups, context, problem)
        self.launch = self.kernel("gemm", macros, sizes, items, tile.items, regrouped=regrouped)


def _in_smaller_groups(context: Context, problem: Convolution, group: int) -> Kernel:
    """Every tile reads the same packed weights, so one plan's kernel can serve in another."""
    tile = min(_tiles(context, problem, group), key=partial(_cost, context, problem))
    return GemmPlan(context, problem, tile).launch


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm("gemm", GemmPlan, refusal=_refusal, configs=_tiles, cost=_cost)
