"""Attention: one launch, or two if the queries are so few that work-groups must share out the keys."""

from functools import partial

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import Strided
from nnops._core.attention.problem import Attention
from nnops._core.backend import Algorithms, Plan
from nnops.cl.attention.masks import mask_macros
from nnops.cl.attention.spans import MAX_SPAN, OPERANDS, Spans, softmax_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.matmul.stacks import stack_field
from nnops.cl.matmul.tiles import TERMS, Tile, fitting, tile_macros
from nnops.cl.nvidia import attention_plan

_TILES = Tile(8, 16, 8), Tile(16, 16, 4), Tile(8, 16, 4), Tile(4, 16, 4), Tile(4, 8, 4)
_BLOCK = 64  # keys. Every tile's block divides it.
_GROUPS_PER_UNIT = 4  # that keep it busy


def _tiles(context: Context, problem: Attention, max_group: int = 0) -> list[Tile]:
    itemsize = problem.working.itemsize

    def fits(tile: Tile) -> bool:
        by_rows = TERMS + round_up(4 * tile.across, TERMS) + tile.across
        elements = by_rows * (tile.rows + 4) + TERMS * (tile.columns + 4)
        return (
            4 * tile.item_rows * (1 + tile.quads) * itemsize <= context.sum_bytes
            and tile.items <= (max_group or context.max_group)
            and elements * itemsize <= context.local_bytes
        )

    # With two quads, wide values need their scores only half as often.
    wide = [tile._replace(quads=2) for tile in _TILES if problem.v.shape[-1] > tile.columns]
    return fitting(context, (*_TILES, *wide), fits)


def _groups(problem: Attention, tile: Tile) -> int:
    """For one span."""
    problem = problem.with_heads_as_queries()
    queries, columns = problem.y.shape[-2:]
    return problem.stack().matrices * ceil_div(queries, tile.rows) * ceil_div(columns, tile.columns)


def _cost(context: Context, problem: Attention, tile: Tile) -> float:
    """The instructions for one key: products and reads of local memory, fetches, and the softmax."""
    depth, keys = round_up(problem.q.shape[-1], TERMS), 4 * tile.across
    products = tile.rows * (depth + tile.columns) * (1 + 4 / tile.item_rows)
    fetches = 12 * (depth * (1 + tile.rows / keys) + tile.columns)
    return _groups(problem, tile) * (products + fetches + 40 * tile.rows)


def _refusal(context: Context, problem: Attention) -> str | None:
    return None if _tiles(context, problem) else "no tile fits this device's local memory"


def _span(context: Context, problem: Attention, tile: Tile) -> int:
    spans = (
        1 if context.is_cpu else max(_GROUPS_PER_UNIT * context.compute_units // _groups(problem, tile), 1)
    )
    return min(round_up(ceil_div(max(problem.keys, 1), spans), _BLOCK), MAX_SPAN)


def _kernel(context: Context, problem: Attention, spans: Spans, tile: Tile) -> Kernel:
    def in_smaller_groups(group: int) -> Kernel:
        smaller = min(_tiles(context, problem, group), key=partial(_cost, context, problem))
        return _kernel(context, problem, spans, smaller)

    sizes, stack = problem.sizes(), problem.stack()
    grid = dict(strips=ceil_div(sizes["columns"], tile.columns), bands=ceil_div(problem.queries, tile.rows))
    return Kernel(
        context,
        "attention",
        headers=(["stacks", "tiles", "running_softmax"], []),
        macros=tile_macros(context, tile, problem.result.dtype, stack, OPERANDS)
        | softmax_macros(problem)
        | mask_macros(problem),
        buffers=["y", "q", "k", "v", "mask", "summaries"],
        sizes={
            **sizes,
            **spans.sizes,
            **{name: divisor(n) for name, n in grid.items()},
            "stack": stack_field(stack, OPERANDS),
        },
        items=_groups(problem, tile) * spans.count * tile.items,
        group=tile.items,
        regrouped=in_smaller_groups,
    )


class AttentionPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Attention, tile: Tile) -> None:
        problem = problem.with_heads_as_queries()
        self._spans = Spans(context, problem, _span(context, problem, tile))
        self._kernel, self.workspace = _kernel(context, problem, self._spans, tile), self._spans.workspace

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._spans.run(self._kernel, out, *inputs)


def algorithms(context: Context) -> Algorithms:
    portable = context.algorithm("tiles", AttentionPlan, refusal=_refusal, configs=_tiles, cost=_cost)
    return {Attention: [attention_plan.algorithm(context, portable), portable]}
