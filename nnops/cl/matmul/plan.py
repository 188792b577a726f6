"""Stacked products of floats, which read their operands where they lie."""

from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import widened
from nnops._base.operand import MAX_ELEMENTS, ceil_div
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.matmul.problem import MatMul, UnpackedMatMul
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.matmul.stacks import stack_field
from nnops.cl.matmul.tiles import TERMS, Tile, fitting, tile_macros
from nnops.cl.nvidia import product_plan

_TILES = Tile(16, 16, 8, 2), Tile(8, 16, 8), Tile(8, 8, 4), Tile(4, 8, 4)
_DEEP = 8192  # terms, from where one running sum would lose accuracy


class Weights(NamedTuple):
    """A right operand that is not plain floats. Its header defines ``WEIGHT_PARAMETERS`` and ``WEIGHT_AT(index)``."""

    header: str
    macros: dict[str, object]
    buffers: list[str]  # after its own
    sizes: dict[str, int]


def tiles(context: Context, problem: MatMul, max_group: int = 0) -> list[Tile]:
    itemsize = widened(problem.result.dtype).itemsize

    def fits(tile: Tile) -> bool:
        return (
            4 * tile.item_rows * tile.quads * itemsize * (1 + (problem.depth > _DEEP)) <= context.sum_bytes
            and tile.items <= (max_group or context.max_group)
            and TERMS * (tile.rows + tile.columns + 8) * itemsize <= context.local_bytes
        )

    return fitting(context, _TILES, fits)


def _groups(problem: MatMul, tile: Tile) -> int:
    rows, columns = problem.result.shape[-2:]
    return problem.stack().matrices * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)


def cost(context: Context, problem: MatMul, tile: Tile) -> float:
    """The instructions of the busiest compute unit for one term. Too few work-items can't hide their waiting."""
    per_item = tile.item_rows * tile.quads * 4 + 12 * (tile.rows + tile.columns) / tile.items + tile.item_rows
    return max(ceil_div(_groups(problem, tile), context.compute_units) * tile.items, 256) * per_item


def refusal(context: Context, problem: MatMul) -> str | None:
    if problem.result.dtype.kind != "f":
        return "it takes floats"
    usable = tiles(context, problem)
    return None if usable and _groups(problem, usable[-1]) <= MAX_ELEMENTS else "no tile fits this device"


def kernel(context: Context, problem: MatMul, tile: Tile, weights: Weights | None = None) -> Kernel:
    def in_smaller_groups(group: int) -> Kernel:
        return kernel(
            context,
            problem,
            min(tiles(context, problem, group), key=partial(cost, context, problem)),
            weights,
        )

    stack, sizes = problem.stack(), problem.sizes()
    macros = dict(
        A_BY_TERMS=abs(sizes["a_column"]) <= abs(sizes["a_row"]) or sizes["rows"] == 1,
        B_BY_TERMS=abs(sizes["b_row"]) < abs(sizes["b_column"]) or sizes["columns"] == 1,
        IS_DEEP=problem.depth > _DEEP,
    )
    grid = dict(bands=ceil_div(sizes["rows"], tile.rows), strips=ceil_div(sizes["columns"], tile.columns))
    header, more_macros, buffers, more_sizes = weights or Weights("", {}, [], {})
    return Kernel(
        context,
        "stacked_product",
        headers=(["stacks", "tiles", *filter(None, [header])], []),
        macros=tile_macros(context, tile, problem.result.dtype, stack, 3) | macros | more_macros,
        buffers=["y", "a", "b", *buffers],
        sizes={
            **sizes,
            **more_sizes,
            **{name: divisor(n) for name, n in grid.items()},
            "stack": stack_field(stack, 3),
        },
        items=_groups(problem, tile) * tile.items,
        group=tile.items,
        regrouped=in_smaller_groups,
    )


class MatMulPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: MatMul, tile: Tile) -> None:
        self._kernel = kernel(context, problem, tile)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, *inputs)


def algorithms(context: Context) -> Algorithms:
    portable = context.algorithm("tiles", MatMulPlan, refusal=refusal, configs=tiles, cost=cost)
    tensor = product_plan.algorithm(context, portable)
    return {MatMul: [tensor, portable], UnpackedMatMul: [tensor]}
