"""Attention on tensor cores: which problems suit it, its tiles, and its plan."""

from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import DType, float16, float32
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import Strided
from nnops._core.attention.problem import Attention
from nnops._core.backend import Algorithm
from nnops.cl.attention.masks import mask_macros
from nnops.cl.attention.spans import MAX_SPAN, OPERANDS, Spans, softmax_macros
from nnops.cl.convolution.plan import has_runs
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.matmul.stacks import stack_field
from nnops.cl.nvidia.choice import with_tiles
from nnops.cl.nvidia.instructions import splitting_pays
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

_GROUPS_PER_UNIT = 2  # that keep it busy
_MIN_SPAN = 512  # keys. Fewer take less time than the launch that would merge them.


class Tile(NamedTuple):
    """A work-group's queries, 16 for each warp, and the keys that it takes at a time."""

    instruction: str
    rows: int
    keys: int
    at_once: int  # work-groups on a compute unit
    keeps_peaks: bool  # which takes registers, as the scores must outlive their weights

    def __str__(self) -> str:
        return f"{self.rows}x{self.keys} by {self.instruction}"


# For each dtype and the deepest heads that they serve, as a warp's queries and sums must fit in its registers.
_TILES: dict[DType, dict[int, list[tuple[int, int, int, bool]]]] = {
    float16: {
        64: [(64, 64, 4, True)],
        96: [(64, 64, 3, True)],
        128: [(64, 48, 3, True)],
        256: [(64, 32, 2, False)],
    },
    float32: {
        32: [(64, 64, 3, False)],
        64: [(64, 64, 2, False), (128, 64, 1, False)],
        128: [(128, 32, 1, False)],
    },
}


def _splits(problem: Attention) -> bool:
    return problem.result.dtype == float32 and problem.precision != "fast"


def _tiles(context: Context, problem: Attention) -> list[Tile]:
    if problem.precision == "strict" or not all(x.size for x in (problem.y, problem.q, problem.k, problem.v)):
        return []
    if _splits(problem) and not splitting_pays(context.capability):
        return []
    depth = max(problem.k.shape[-1], problem.v.shape[-1])
    shapes = next(
        (shapes for most, shapes in _TILES.get(problem.result.dtype, {}).items() if depth <= most), ()
    )
    return [Tile(name, *shape) for name in instructions(context) for shape in shapes]


def _groups(problem: Attention, tile: Tile) -> int:
    """For one span."""
    problem = problem.with_heads_as_queries()
    return problem.stack().matrices * ceil_div(problem.queries, tile.rows)


def _span(context: Context, problem: Attention, tile: Tile) -> int:
    wanted = min(tile.at_once, _GROUPS_PER_UNIT) * context.compute_units
    spans = min(wanted // _groups(problem, tile), problem.keys // _MIN_SPAN)
    longest = MAX_SPAN * (16 if problem.result.dtype == float16 else 1)
    return round_up(min(ceil_div(problem.keys, max(spans, 1)), longest), tile.keys)


def _cost(context: Context, problem: Attention, tile: Tile) -> float:
    """For one key, far below the portable kernel's. More rows share the fetches, but a unit waits for the slowest."""
    groups = _groups(problem, tile) + context.compute_units * (tile.at_once == 1)
    return groups * (tile.rows + 8) * (1 if tile.instruction == "wgmma" else 1.4) / tile.keys


class TensorAttentionPlan(PanelPlan[Attention]):
    def __init__(
        self, portable: Algorithm[Attention], context: Context, problem: Attention, tile: Tile
    ) -> None:
        problem = problem.with_heads_as_queries()
        self._has_mask_pairs = problem.mask is not None and has_runs(problem.mask, 2)
        super().__init__(portable, problem, [*[piece(problem.y)] * 4, 1 + self._has_mask_pairs])
        self._context, self._tile = context, tile
        self._spans = Spans(context, problem, _span(context, problem, tile))
        self.workspace = self._spans.workspace

    def kernel(self, is_aligned: bool) -> Kernel:
        problem, tile, spans, mask = self._problem, self._tile, self._spans, self._problem.mask
        is_half = problem.result.dtype == float16
        depth, columns = (round_up(x.shape[-1], STEP) for x in (problem.k, problem.v))
        scores = [Product(keys, depth, False) for keys in (tile.keys, STEP)]
        has_plain_scale = not is_half or 2**-100 < problem.scale < 2**100
        macros = {
            **softmax_macros(problem),
            **mask_macros(problem),
            **panel_macros(tile.instruction, [*scores, Product(columns, tile.keys, True)]),
            **dict(KEYS=tile.keys, TAIL=STEP, GROUPS_AT_ONCE=tile.at_once),
            **dict(DEPTH_STEPS=depth // STEP, VALUE_STEPS=columns // STEP, KEEPS_PEAKS=tile.keeps_peaks),
            **dict(IS_HALF=is_half, SPLITS=_splits(problem), HAS_SPANS=spans.count > 1),
            "GATHERS": not (
                is_aligned and all(map(has_pieces, (problem.y, problem.q, problem.k, problem.v)))
            ),
            "SCALES_FIRST": spans.count > 1 or mask is not None or not has_plain_scale,
            "MASK_ROWS": 0 if mask is None else 1 + bool(mask.strides[-2]),
            "MASK_IS_DENSE": mask is not None and mask.strides[-1] == 1,
            "MASK_IS_PAIRED": is_aligned and self._has_mask_pairs,
        }
        stream = "half_stream" if is_half else "float_stream"
        return Kernel(
            self._context,
            "tensor_attention",
            headers=(["stacks", "running_softmax"], [*HEADERS, "key_blocks", "warp_softmax", stream]),
            macros=macros,
            buffers=["y", "q", "k", "v", "mask", "summaries"],
            sizes={
                **problem.sizes(),
                **spans.sizes,
                "bands": divisor(ceil_div(problem.queries, tile.rows)),
                "stack": stack_field(problem.stack(), OPERANDS),
            },
            items=_groups(problem, tile) * spans.count * 2 * tile.rows,
            group=2 * tile.rows,
            regrouped=refuse_smaller_group,
        )

    def launch(self, kernel: Kernel, *tensors: Strided) -> None:
        self._spans.run(kernel, *tensors)


def algorithm(context: Context, portable: Algorithm[Attention]) -> Algorithm[Attention]:
    return with_tiles(context, "tensor", partial(TensorAttentionPlan, portable), _tiles, _cost)
