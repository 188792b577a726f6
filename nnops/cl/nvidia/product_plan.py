"""Stacked products in float16 on tensor cores: which problems suit them, their tiles, and their plan."""

from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import float16
from nnops._base.operand import Operand, ceil_div
from nnops._core.backend import Algorithm
from nnops._core.matmul.problem import MatMul, UnpackedMatMul
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.matmul.stacks import stack_field, stack_macros
from nnops.cl.nvidia.choice import with_tiles
from nnops.cl.nvidia.panels import (
    HEADERS,
    STEP,
    PanelPlan,
    Product,
    has_pieces,
    instructions,
    panel_macros,
    piece,
)
from nnops.cl.nvidia.tensor_plan import refuse_smaller_group

_TERMS, _STAGES = 64, 3  # of a slice, and of the ring
_MAX_DEPTH = 2**16  # beyond which sums that are rounded towards zero would lose accuracy
_ROWS_WORTH_PACKING, _WORTH_SPLIT_K = 8192, 4096


class Tile(NamedTuple):
    instruction: str
    rows: int
    columns: int
    at_once: int  # work-groups on a compute unit

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} by {self.instruction}"


_SHAPES = (128, 128, 2), (64, 64, 4)


def _transposed(x: Operand) -> Operand:
    return x.permuted([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _readings(problem: MatMul) -> list[tuple[bool, bool]]:
    """For each operand, whether a sum's terms are neighbours in memory, and whether neighbours make whole pieces."""
    readings = []
    for x in problem.a, _transposed(problem.b):
        is_by_terms = abs(x.strides[-1]) <= abs(x.strides[-2]) or x.shape[-2] == 1
        readings.append((is_by_terms, has_pieces(x if is_by_terms else _transposed(x))))
    return readings


def _groups(problem: MatMul, tile: Tile) -> int:
    rows, columns = problem.result.shape[-2:]
    return problem.stack().matrices * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)


def _beats_packing(context: Context, problem: MatMul) -> bool:
    """`linear` has a faster kernel, split-K, and tiles that span a stack. It copies all but a left operand by terms."""
    (rows, columns), matrices = problem.result.shape[-2:], problem.stack().matrices
    (is_by_terms, a_has_pieces), (_, b_has_pieces) = _readings(problem)
    is_narrow = 4 * matrices * ceil_div(rows, 64) * ceil_div(columns, 64) < context.compute_units
    return (
        a_has_pieces
        and b_has_pieces
        and (matrices == 1 or rows >= 128)
        and not (is_by_terms and matrices * rows >= _ROWS_WORTH_PACKING)
        and not (is_narrow and problem.depth > _WORTH_SPLIT_K)
    )


def _tiles(context: Context, problem: MatMul) -> list[Tile]:
    if problem.result.dtype != float16 or not STEP <= problem.depth <= _MAX_DEPTH:
        return []
    if max(problem.result.shape[-2:]) < STEP:
        return []
    tiles = [Tile(name, *shape) for name in instructions(context) for shape in _SHAPES]
    return [] if tiles and type(problem) is UnpackedMatMul and not _beats_packing(context, problem) else tiles


def _cost(context: Context, problem: MatMul, tile: Tile) -> float:
    """The busiest compute unit's cycles for one term: the products, and the copies."""
    products = tile.rows * tile.columns / (3000 if tile.instruction == "wgmma" else 1500)
    copies = (tile.rows + tile.columns) / 40
    return ceil_div(_groups(problem, tile), context.compute_units) * (products + copies)


class TensorProductPlan(PanelPlan[MatMul]):
    def __init__(self, portable: Algorithm[MatMul], context: Context, problem: MatMul, tile: Tile) -> None:
        super().__init__(portable, problem, [piece(problem.result)] * 3)
        self._context, self._tile = context, tile

    def kernel(self, is_aligned: bool) -> Kernel:
        problem, tile = self._problem, self._tile
        stack, sizes = problem.stack(), problem.sizes()
        (a_by_terms, a_has_pieces), (b_by_terms, b_has_pieces) = _readings(problem)
        in_pieces = dict(A=a_has_pieces, B=b_has_pieces, Y=has_pieces(problem.result))
        grid = dict(bands=ceil_div(sizes["rows"], tile.rows), strips=ceil_div(sizes["columns"], tile.columns))
        return Kernel(
            self._context,
            "tensor_product",
            headers=(["stacks"], HEADERS),
            macros={
                **stack_macros(stack, 3),
                **panel_macros(tile.instruction, [Product(tile.columns, _TERMS, not b_by_terms)]),
                **{f"{name}_GATHERS": not (is_aligned and whole) for name, whole in in_pieces.items()},
                **dict(IS_HALF=True, SPLITS=False, A_BY_TERMS=a_by_terms, B_BY_TERMS=b_by_terms),
                **dict(COLUMNS=tile.columns, TERMS=_TERMS, STAGES=_STAGES, GROUPS_AT_ONCE=tile.at_once),
            },
            buffers=["y", "a", "b"],
            sizes={**sizes, **{name: divisor(n) for name, n in grid.items()}, "stack": stack_field(stack, 3)},
            items=_groups(problem, tile) * 2 * tile.rows,
            group=2 * tile.rows,
            regrouped=refuse_smaller_group,
        )


def algorithm(context: Context, portable: Algorithm[MatMul]) -> Algorithm[MatMul]:
    return with_tiles(context, "tensor", partial(TensorProductPlan, portable), _tiles, _cost)
