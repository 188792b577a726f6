"""Products of a matrix and a few vectors, as in a classifier at batch 1. A tile of GEMM would be nearly empty."""

from typing import NamedTuple

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import padded
from nnops.cl.codegen.runs import LOAD_BYTES
from nnops.cl.convolution import costs
from nnops.cl.convolution.plan import ConvolutionPlan, has_runs, merged_images
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor

_MAX_PIXELS = 32


class Tile(NamedTuple):
    """A work-group's pixels, each with four filters."""

    pixels: int

    def __str__(self) -> str:
        return f"{self.pixels}x4 dot products"


def _width(problem: Convolution) -> int:
    return LOAD_BYTES // problem.x.dtype.itemsize


def _refusal(context: Context, problem: Convolution) -> str | None:
    x, dtype = merged_images(problem), problem.w.dtype
    is_thin = problem.is_pointwise and problem.groups == 1 and problem.pixels <= _MAX_PIXELS
    if not (is_thin and problem.x.dtype == dtype in (float16, float32) and problem.sum_dtype() == float32):
        return "it takes only pointwise layers of a few pixels, in float16 or float32"
    return None if x and has_runs(x, _width(problem)) else "the channels are not in aligned runs"


def _tiles(context: Context, problem: Convolution) -> list[Tile]:
    return [Tile(1), Tile(4)] if problem.pixels > 1 else [Tile(1)]


def _cost(context: Context, problem: Convolution, tile: Tile) -> float:
    groups = ceil_div(problem.pixels, tile.pixels) * ceil_div(problem.filters, 4)
    instructions = 5 * problem.depth * (4 + tile.pixels) + 4000 * (1 + tile.pixels)
    busy = ceil_div(groups, context.compute_units) * instructions / context.rates.lanes
    packing = 0 if problem.w.is_contiguous else costs.packing(context, problem, problem.w.nbytes)
    return packing + 4000 + max(busy, costs.traffic(context, problem.w.nbytes))


class GemvPlan(ConvolutionPlan):
    may_overwrite_residual = True

    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        super().__init__(context, problem, padded(problem.w))
        macros = dict(PIXELS=tile.pixels, WIDTH=_width(problem), ALIGNED=self.loads_runs(_width(problem)))
        tiles = ceil_div(problem.pixels, tile.pixels)
        sizes: Sizes = {"tiles": divisor(tiles)}

        def kernel(group: int) -> Kernel:
            items = tiles * ceil_div(problem.filters, 4) * group
            return self.kernel("gemv", macros, sizes, items, group, headers=["runs"], regrouped=kernel)

        self.launch = kernel(min(128 if tile.pixels == 1 else 64, context.group_size))


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm("gemm", GemvPlan, refusal=_refusal, configs=_tiles, cost=_cost)
