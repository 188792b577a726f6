"""Depthwise convolution: a work-item computes four channels of a patch of outputs, or a strip of `strips.py`."""

import math
from typing import NamedTuple

from nnops._base.operand import ceil_div
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution, unless_depthwise
from nnops.cl.convolution.patches import Patches, has_square_window
from nnops.cl.convolution.plan import ConvolutionPlan
from nnops.cl.convolution.strips import Strip, StripPlan, are_preferred, strips
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import divisor

_MANY_FILTERS = 16


class Tile(NamedTuple):
    """One work-item's outputs."""

    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}, 4 channels"


def _tiles(context: Context, problem: Convolution) -> list[Tile]:
    """The best first. Large windows gain from large patches, but float16 on a GPU gains more from more work-items."""
    if not has_square_window(problem):
        return [Tile(1, 4)]
    if context.is_cpu or (problem.taps > 9 and problem.x.dtype.itemsize > 2):
        return [Tile(2, 4), Tile(2, 2), Tile(1, 4)]
    return [Tile(1, 4), Tile(2, 2), Tile(2, 4)] if problem.taps > 9 else [Tile(2, 2), Tile(2, 4), Tile(1, 4)]


def _configs(context: Context, problem: Convolution) -> list[Tile | Strip]:
    tiles, tall = _tiles(context, problem), strips(context, problem)
    return [*tall, *tiles] if are_preferred(context) else [*tiles, *tall]


def _cost(context: Context, problem: Convolution, config: Tile | Strip) -> float:
    """Nothing beats it, unless one channel feeds so many filters that the layer is better seen as dense."""
    return math.inf if context.has_fast_local_memory and problem.group_filters >= _MANY_FILTERS else 0


class DepthwisePlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        filters, patches = problem.y.shape[-1], Patches(problem, *tile, has_square_window(problem))
        blocks = ceil_div(filters, 4)
        super().__init__(
            context, problem, problem.depthwise_blocks(4 * blocks, problem.sum_dtype(context.has_float64))
        )
        macros = patches.window_macros() | {"X_QUADS": self.loads_runs(4, problem.group_filters == 1)}
        self.stores_runs(filters)
        items = patches.total * blocks
        sizes = {**patches.sizes(problem.group_filters), "items": items, "blocks": divisor(blocks)}
        group = min(128, context.group_size)
        self.launch = self.kernel("depthwise", macros, sizes, items, group, headers=["patch"])


def _plan(context: Context, problem: Convolution, config: Tile | Strip) -> ConvolutionPlan:
    if isinstance(config, Strip):
        return StripPlan(context, problem, config)
    return DepthwisePlan(context, problem, config)


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm(
        "direct",
        _plan,
        refusal=lambda _, problem: unless_depthwise(problem),
        configs=_configs,
        cost=_cost,
    )
