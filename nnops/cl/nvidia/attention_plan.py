"""Attention in float16 on tensor cores: which problems suit it, its tiles, and its plan."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from nnops._base.dtypes import float16
from nnops._base.errors import DeviceError
from nnops._base.operand import Operand, ceil_div, round_up
from nnops._base.tensor import Strided
from nnops._core.attention.problem import Attention
from nnops._core.backend import Algorithm, Plan
from nnops.cl.attention.masks import mask_macros
from nnops.cl.attention.spans import OPERANDS, Spans, softmax_macros
from nnops.cl.convolution.plan import has_runs
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.matmul.stacks import stack_field
from nnops.cl.nvidia.instructions import ROW_BYTES, has_instruction, product_macros, unit_bytes, wgmma
from nnops.cl.nvidia.tensor_plan import refuse_smaller_group

_CHUNK, _STEP, _PANEL = 8, 16, 64  # halves
_ROWS = 64  # queries of a work-group: 16 for each of four warps
_MAX_DEPTH = 256  # for which the queries and their sums fit in registers
_GROUPS_PER_UNIT = 2  # that keep it busy
_MIN_SPAN = 512  # keys. Fewer take less time than the launch that would merge them.


class Tile(NamedTuple):
    """The keys that a work-group takes at a time."""

    instruction: str
    keys: int

    def __str__(self) -> str:
        return f"{_ROWS}x{self.keys} by {self.instruction}"


_TILES = Tile("wgmma", 128), Tile("wgmma", 64), Tile("mma", 64)


def _panels(x: Operand) -> int:
    return ceil_div(x.shape[-1], _PANEL)


def _tiles(context: Context, problem: Attention) -> list[Tile]:
    if problem.result.dtype != float16 or problem.precision == "strict":
        return []
    if not all(x.size and has_runs(x, _CHUNK) for x in (problem.y, problem.q, problem.k, problem.v)):
        return []
    # More keys at a time would leave no local memory for the other work-groups, whose products hide the softmax.
    panels = _panels(problem.k) + _panels(problem.v)
    return [
        tile
        for tile in _TILES
        if has_instruction(context.capability, tile.instruction)
        and (panels == 2 or tile.keys == 64)
        and max(problem.k.shape[-1], problem.v.shape[-1]) <= _MAX_DEPTH
        and 2 * panels * tile.keys * ROW_BYTES < unit_bytes(context.capability)
    ]


def _groups(problem: Attention) -> int:
    """For one span."""
    problem = problem.with_heads_as_queries()
    return problem.stack().matrices * ceil_div(problem.queries, _ROWS)


def _span(context: Context, problem: Attention, tile: Tile) -> int:
    spans = min(_GROUPS_PER_UNIT * context.compute_units // _groups(problem), problem.keys // _MIN_SPAN)
    return round_up(ceil_div(problem.keys, max(spans, 1)), tile.keys)


def _cost(context: Context, problem: Attention, tile: Tile) -> float:
    """For one key, as the portable kernel's is. Each block of keys costs a barrier."""
    per_block = (tile.keys + 8) * (1 if tile.instruction == "wgmma" else 1.3)
    return _groups(problem) * ceil_div(problem.keys, tile.keys) * per_block / problem.keys


class TensorAttentionPlan(Plan):
    """`portable` makes the plan for operands that start inside a chunk, and for a driver that refuses the kernel."""

    is_recordable = True

    def __init__(
        self, portable: Callable[[Attention], Plan], context: Context, problem: Attention, tile: Tile
    ) -> None:
        self._make_portable, problem = partial(portable, problem), problem.with_heads_as_queries()
        self._spans = spans = Spans(context, problem, _span(context, problem, tile))
        self.workspace = spans.workspace
        macros = {
            **softmax_macros(problem),
            **mask_macros(problem),
            **product_macros(tile.instruction, float16),
            "KEYS": tile.keys,
            "DEPTH_STEPS": ceil_div(problem.q.shape[-1], _STEP),
            "VALUE_PANELS": _panels(problem.v),
            "HAS_SPANS": spans.count > 1,
            "SCALES_FIRST": spans.count > 1
            or problem.mask is not None
            or not 2**-100 < problem.scale < 2**100,
            "HAS_WGMMA": tile.instruction == "wgmma",
            "MULTIPLY_KEYS(sums, a, b, adds)": wgmma(float16, tile.keys, True),
            "MULTIPLY_VALUES(sums, a, b, adds)": wgmma(float16, _PANEL, True, is_transposed=True),
        }
        self._kernel = Kernel(
            context,
            "tensor_attention",
            headers=(["stacks", "running_softmax"], ["chunks", "panels", "ptx", "attention_products"]),
            macros=macros,
            buffers=["y", "q", "k", "v", "mask", "summaries"],
            sizes={
                **problem.sizes(),
                **spans.sizes,
                "bands": divisor(ceil_div(problem.queries, _ROWS)),
                "stack": stack_field(problem.stack(), OPERANDS),
            },
            items=_groups(problem) * spans.count * 2 * _ROWS,
            group=2 * _ROWS,
            regrouped=refuse_smaller_group,
        )
        self._is_refused = False

    @cached_property
    def _portable(self) -> Plan:
        return self._make_portable()

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        q, k, v = inputs[:3]
        if not self._is_refused and not (out.offset | q.offset | k.offset | v.offset) % _CHUNK:
            try:
                return self._spans.run(self._kernel, out, *inputs)
            except DeviceError:
                self._is_refused = True
        return self._portable.run(out, *inputs)


def algorithm(context: Context, portable: Algorithm[Attention]) -> Algorithm[Attention]:
    return context.algorithm(
        "tensor",
        partial(TensorAttentionPlan, lambda problem: portable.plan(problem, portable.best_config(problem))),
        refusal=lambda _, problem: None if _tiles(context, problem) else "no tensor cores suit it",
        configs=_tiles,
        cost=_cost,
    )
