"""Direct convolution, for first layers and small groups: neighbouring windows share their inputs in registers."""

import math
from typing import NamedTuple

from nnops._base.operand import ceil_div
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import padded
from nnops.cl.convolution import costs, strips
from nnops.cl.convolution.patches import Patches, can_share_inputs
from nnops.cl.convolution.plan import ConvolutionPlan
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import divisor

_FEW, _SMALL_GROUP = 4, 16  # input channels
_GROUP = 128


class Tile(NamedTuple):
    """One work-item's outputs."""

    columns: int
    filters: int

    def __str__(self) -> str:
        return f"1x{self.columns}, {self.filters} filters"


def _patches(problem: Convolution, tile: Tile) -> Patches:
    return Patches(problem, 1, tile.columns, can_share_inputs(problem, problem.columns))


def _few_channels(problem: Convolution) -> int:
    """The channels of a step, where they aren't loaded as quads: all of a colour image's, or one."""
    return 3 if problem.group_channels == 3 else 1


def _refusal(context: Context, problem: Convolution) -> str | None:
    most = _FEW if problem.groups == 1 else _SMALL_GROUP
    if not 1 < problem.group_channels <= most:
        return (
            f"it needs at most {most} input channels per group, and this layer has {problem.group_channels}"
        )
    return None


def _tiles(context: Context, problem: Convolution) -> list[Tile | strips.Strip]:
    return [Tile(4, 4), Tile(8, 4), Tile(4, 8), *strips.strips(context, problem)]


def _strip_cost(context: Context, problem: Convolution, strip: strips.Strip) -> float:
    if not strips.are_preferred(context):
        return math.inf
    memory = costs.traffic(context, problem.x.nbytes + problem.result.nbytes * (1 + problem.has_residual))
    return costs.packing(context, problem, 4 * problem.w.size) + max(
        strips.duration(context, problem, strip), memory
    )


def _cost(context: Context, problem: Convolution, tile: Tile | strips.Strip) -> float:
    if isinstance(tile, strips.Strip):
        return _strip_cost(context, problem, tile)
    patches, sums = _patches(problem, tile), tile.columns * tile.filters
    taps, stride = patches.window
    terms = taps * (1 if problem.group_channels % 4 else 4)  # of one step
    items = patches.total * problem.groups * ceil_div(problem.group_filters, tile.filters)
    loads = 6.5 * ((tile.columns - 1) * stride + taps) + terms * tile.filters**2 / 3.6
    instructions = problem.depth / terms * (terms * sums + loads)
    groups, latency = ceil_div(items, _GROUP), 4.7 * instructions + 1300
    busy = (instructions + 29 * sums) * _GROUP / context.rates.lanes
    packing = costs.packing(context, problem, 4 * problem.w.size)
    return packing + costs.duration(context, problem, groups, 4, busy, latency)


class DirectPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        w, groups, patches = problem.w, problem.groups, _patches(problem, tile)
        group_blocks = ceil_div(problem.group_filters, tile.filters)
        by_term = w.split(groups, problem.group_filters, *w.shape[1:]).moved(0, -1).moved(0, -1)
        spare = ((0, 0),) * w.ndim + ((0, -problem.group_filters % tile.filters),)
        super().__init__(context, problem, padded(by_term, spare, problem.sum_dtype(context.has_float64)))
        macros = patches.window_macros() | {
            "FILTERS": tile.filters,
            "X_QUADS": self.loads_runs(4, problem.group_channels % 4 == 0),
        }
        macros["CHANNELS"] = 4 if macros["X_QUADS"] else _few_channels(problem)
        items = patches.total * groups * group_blocks
        sizes = {
            **patches.sizes(),
            "items": items,
            "blocks": divisor(groups * group_blocks),
            "group_blocks": divisor(group_blocks),
        }
        self.launch = self.kernel(
            "direct", macros, sizes, items, min(_GROUP, context.group_size), headers=["patch"]
        )


def _plan(context: Context, problem: Convolution, tile: Tile | strips.Strip) -> ConvolutionPlan:
    if isinstance(tile, strips.Strip):
        return strips.StripPlan(context, problem, tile)
    return DirectPlan(context, problem, tile)


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm("direct", _plan, refusal=_refusal, configs=_tiles, cost=_cost)
