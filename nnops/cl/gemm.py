"""Implicit GEMM: a work-group gathers slices of the input's windows into local memory, and multiplies them."""

from typing import NamedTuple

from nnops._core.backend import Algorithm
from nnops._core.convolution import Convolution
from nnops._core.operand import ceil_div, round_up
from nnops._core.tensor import Strided
from nnops.cl.context import Context
from nnops.cl.convolution import ConvolutionPlan
from nnops.cl.launch import divisor


class Tile(NamedTuple):
    """A work-group's outputs, the depth that it takes at a time, and one work-item's outputs."""

    pixels: int
    filters: int
    depth: int
    item_pixels: int
    item_filters: int

    @property
    def items(self) -> int:
        return self.pixels // self.item_pixels * (self.filters // self.item_filters)

    def local_bytes(self, itemsize: int) -> int:
        return 2 * self.depth * (self.pixels + 4 + self.filters) * itemsize

    def __str__(self) -> str:
        return f"{self.pixels}x{self.filters}x{self.depth}, {self.item_pixels}x{self.item_filters} an item"


TILES = (
    Tile(128, 128, 16, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(64, 64, 16, 8, 4),
    Tile(128, 32, 16, 8, 4),
    Tile(32, 32, 16, 4, 4),
    Tile(128, 16, 16, 4, 4),
    Tile(128, 8, 8, 4, 4),
)


def tiles(context: Context, problem: Convolution) -> list[Tile]:
    """The tiles that the device can hold, the one with the lowest estimated time first."""
    itemsize = problem.sum_dtype(context.has_float64).itemsize

    def fits(tile: Tile) -> bool:
        in_registers = tile.item_pixels * tile.item_filters * itemsize <= 256
        return (
            in_registers
            and tile.items <= context.max_group
            and tile.local_bytes(itemsize) <= context.local_bytes
        )

    def cost(tile: Tile) -> float:
        groups = (
            ceil_div(problem.pixels, tile.pixels)
            * problem.groups
            * ceil_div(problem.group_filters, tile.filters)
        )
        per_unit = ceil_div(groups, context.compute_units)
        per_product = 1 + 2 / tile.item_pixels + 2 / tile.item_filters + 8 / tile.pixels + 16 / tile.filters
        starved = 1 + 64 / min(max(per_unit, 1) * tile.items, 512)  # too few work-items to hide latency
        return (
            per_unit
            * tile.pixels
            * tile.filters
            * round_up(problem.depth, tile.depth)
            * per_product
            * starved
        )

    return sorted(filter(fits, TILES), key=cost)


class GemmPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        row = round_up(problem.group_filters, 4)
        super().__init__(context, problem, problem.panels(row, problem.sum_dtype(context.has_float64)))
        group_panels = ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels
        macros = {f"TILE_{key}".upper().replace("TILE_ITEM", "ITEM"): v for key, v in tile._asdict().items()}
        sizes = {"panels": divisor(panels), "group_panels": divisor(group_panels), "w_row": row}
        items = ceil_div(problem.pixels, tile.pixels) * panels * tile.items
        self._quads = self.x_has_quads and problem.group_channels % 4 == 0
        self._kernels = {
            quads: self.kernel("gemm", {**macros, "X_QUADS": quads}, sizes, items, tile.items)  # type: ignore[arg-type]
            for quads in {False, self._quads}
        }

    def run_packed(self, out: Strided, x: Strided, packed: tuple[Strided, ...]) -> None:
        x = self.staged(x)
        self._kernels[self._quads and x.offset % 4 == 0](out, x, *packed)


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm(
        "gemm",
        GemmPlan,
        refusal=lambda problem: (
            None if tiles(context, problem) else "no tile fits this device's local memory"
        ),
        configs=lambda problem: tiles(context, problem),
    )
