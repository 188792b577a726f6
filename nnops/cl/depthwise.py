"""Depthwise convolution: a work-item computes four channels of a few neighbouring outputs."""

from nnops._core.backend import Algorithm
from nnops._core.convolution import Convolution, unless_depthwise
from nnops._core.operand import ceil_div
from nnops._core.tensor import Strided
from nnops.cl.context import Context
from nnops.cl.convolution import ConvolutionPlan
from nnops.cl.indirect import Tile
from nnops.cl.launch import Field, divisor


class DepthwisePlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        super().__init__(
            context, problem, problem.depthwise_blocks(tile.filters, problem.sum_dtype(context.has_float64))
        )
        filters = problem.y.shape[3]
        blocks, row_tiles = ceil_div(filters, tile.filters), ceil_div(problem.columns.out, tile.pixels)
        items = problem.images * problem.rows.out * row_tiles * blocks
        sizes: dict[str, int | Field] = {
            "items": items,
            "blocks": divisor(blocks),
            "row_tiles": divisor(row_tiles),
            "multiplier": divisor(problem.group_filters),
        }
        self._quads = self.x_has_quads and problem.group_filters == 1
        self._kernels = {
            quads: self.kernel(
                "depthwise", {"TILE_PIXELS": tile.pixels, "X_QUADS": quads}, sizes, items, filter_run=filters
            )
            for quads in {False, self._quads}
        }

    def run_packed(self, out: Strided, x: Strided, packed: tuple[Strided, ...]) -> None:
        x = self.staged(x)
        self._kernels[self._quads and x.offset % 4 == 0](out, x, *packed)


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm(
        "direct", DepthwisePlan, refusal=unless_depthwise, configs=lambda _: [Tile(4, 4)]
    )
