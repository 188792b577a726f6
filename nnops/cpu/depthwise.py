"""Depthwise convolution: each lane of a vector is one output channel."""

from typing import NamedTuple

from nnops._core.backend import Algorithm
from nnops._core.convolution import Convolution, unless_depthwise
from nnops._core.operand import ceil_div
from nnops._core.tensor import HostArray
from nnops.cpu import target
from nnops.cpu.convolution import TASK_COST, ConvolutionPlan, window_sizes
from nnops.cpu.pool import Kernel


class Tile(NamedTuple):
    pixels: int
    lanes: int

    def __str__(self) -> str:
        return f"{self.pixels}x{self.lanes}"


def tiles(problem: Convolution) -> list[Tile]:
    return [Tile(6, target.host().lanes(problem.sum_dtype()))]


class DepthwisePlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        super().__init__(problem, problem.depthwise_blocks(tile.lanes, problem.sum_dtype()), 1, tile.lanes)
        rows, filters = problem.images * problem.rows.out, problem.y.shape[3]
        row_cost = problem.columns.out * ceil_div(filters, tile.lanes) * (problem.taps + 4)
        band = ceil_div(TASK_COST // 8, row_cost)
        sizes = window_sizes(problem) | dict(
            rows=rows, band=band, filters=filters, pixel_step=self.pixel_step
        )
        sizes |= dict(zip(("y_image", "y_row", "y_column", "y_filter"), problem.y.strides, strict=True))
        sizes["multiplier"] = problem.group_filters
        constants = self.constants | tile._asdict() | dict(has_multiplier=problem.group_filters > 1)
        self._kernel = Kernel("depthwise.depthwise", constants, sizes, ceil_div(rows, band), rows * row_cost)

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self._kernel(out, self.staged(x), *packed)


def _refusal(problem: Convolution) -> str | None:
    if problem.algorithm == "auto" and (problem.groups == 1 or problem.group_filters >= 8):
        return "a group has enough filters to fill the indirect kernel's vectors"
    return unless_depthwise(problem)


DIRECT = Algorithm[Convolution]("direct", DepthwisePlan, _refusal, tiles)
