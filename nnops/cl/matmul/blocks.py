"""Products with block-quantized weights: dot products for a few rows, and for more the tiles of stacked products."""

from functools import partial

from nnops._base.dtypes import float32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.matmul.blocks import BlockProduct
from nnops._core.matmul.problem import MatMul, stacked_product
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.matmul import plan as stacked
from nnops.cl.matmul.tiles import Tile

_GROUP = 128
_ROWS_TOGETHER = 4
_MAX_DOT_ROWS = 64  # with fewer, tiles would leave most of a GPU idle


def _weights(problem: BlockProduct) -> stacked.Weights:
    zero_points = problem.zero_points
    macros = dict(BITS=problem.bits, BLOCK=problem.block, HAS_ZEROS=zero_points is not None)
    types = dict(
        word_t="int" if problem.w.dtype.kind == "i" else "uint",
        zero_t=language.stored_type(zero_points.dtype if zero_points else float32),
    )
    return stacked.Weights(
        "blocks", {**macros, **types}, ["scales", "zeros"], dict(zero_point=problem.zero_point)
    )


def _dots(context: Context, problem: BlockProduct, group: int) -> Kernel:
    weights, rows = _weights(problem), 1 if problem.rows == 1 else _ROWS_TOGETHER
    lanes = 1 if context.is_cpu else min(context.simd_width, group)
    strips = ceil_div(problem.columns, group // lanes)
    return Kernel(
        context,
        "block_dots",
        headers=([weights.header], []),
        macros=weights.macros | dict(ROWS=rows, LANES=lanes),
        buffers=["y", "a", "b", *weights.buffers],
        sizes={**problem.sizes(), "strips": divisor(strips)},
        items=ceil_div(problem.rows, rows) * strips * group,
        group=group,
        regrouped=partial(_dots, context, problem),
    )


def _as_matmul(problem: BlockProduct) -> MatMul:
    a, w = (contiguous((count, problem.depth), float32) for count in (problem.rows, problem.columns))
    return stacked_product([a, w.moved(0, 1)])


class BlocksPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: BlockProduct, tile: Tile | None) -> None:
        if tile is None:
            self._kernel = _dots(context, problem, min(_GROUP, 1 << context.max_group.bit_length() - 1))
        else:
            self._kernel = stacked.kernel(context, _as_matmul(problem), tile, _weights(problem))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, *inputs[:3], inputs[-1])  # without zero points, the scales stand in


def algorithms(context: Context) -> Algorithms:
    tiles = context.algorithm(
        "block_tiles",
        BlocksPlan,
        refusal=lambda context, problem: (
            stacked.refusal(context, _as_matmul(problem))
            if problem.rows > _MAX_DOT_ROWS
            else "there are too few rows"
        ),
        configs=lambda context, problem: stacked.tiles(context, _as_matmul(problem)),
        cost=lambda context, problem, tile: stacked.cost(context, _as_matmul(problem), tile),
    )
    dots = context.algorithm("block_dots", BlocksPlan, cost=lambda context, problem, config: float("inf"))
    return {BlockProduct: [tiles, dots]}
