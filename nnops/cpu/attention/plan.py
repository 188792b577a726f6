"""The plan of attention: tiles for many queries, and for few a task for each query and span of keys."""

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.attention.problem import Attention
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops.cpu.convolution.amx_blocks import NEEDS_AMX, PANEL, parts_on_amx
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for

BLOCK_KEYS = 96  # a whole number of tiles of each height
SHORT_TILE = 4  # rows. Together with the tallest tile, it covers any even depth with nothing to spare.
SPAN_KEYS = 512  # their rows stay in the second-level cache, for the next query that shares them
_VECTORS = 2  # of a tile. A wider one would waste more lanes on the last queries.
_MAX_BAND = 256  # queries of a task, which share the copying of each block
_COPY_COST = 4  # of the keys and values, in queries


def _tile_rows() -> int:
    host = target.host()
    return 8 if host.vector_registers == 32 else 6 if host.has_fused_multiply_add else 4


def _tall_columns(columns: int, rows: int) -> int:
    """How many columns to cover with tiles of `rows`, so that short tiles cover the rest with the least to spare."""
    most = columns // rows * rows
    return min(most, max(most - rows, 0), key=lambda tall: (tall - columns) % SHORT_TILE)


def _band(queries: int, width: int, heads: int, threads: int, causal: bool) -> int:
    """The queries of a task, in whole panels, with which the last thread should finish soonest."""

    def duration(band: int) -> float:
        tasks = heads * ceil_div(queries, band)
        work = (heads * round_up(queries, width) + tasks * _COPY_COST) / threads
        longest_run = ceil_div(tasks, threads) * (band + _COPY_COST)
        return work if threads == 1 else (work + longest_run) / 2 + band * (0.5 if causal else 0.1)

    return min(range(width, min(round_up(queries, width), _MAX_BAND) + 1, width), key=duration)


class AttentionPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Attention, config: None, amx_parts: int = 0) -> None:
        stack, sizes, dtype = problem.stack(), problem.sizes(), problem.working
        queries, keys, depth, columns = problem.queries, problem.keys, sizes["depth"], sizes["columns"]
        lanes, rows, key_step = target.host().lanes(dtype), _tile_rows(), depth
        self._axes, self._numbers = np.array(stack.axes, np.int64), problem.numbers()
        is_tiled = queries > lanes or sizes["k_column"] != 1 or sizes["v_column"] != 1
        band, spans, tall = 1, 1, _tall_columns(columns, rows)
        query_cost = stack.matrices * (keys + 16) * (depth + columns + 24)  # in all the heads, with overheads
        if is_tiled:
            width, value_step = _VECTORS * lanes, tall + round_up(columns - tall, SHORT_TILE)
            if amx_parts:
                width, key_step, value_step = PANEL, round_up(depth, PANEL), round_up(columns, PANEL)
            cost = round_up(queries, width) * query_cost // (2 * lanes)
            band = _band(queries, width, stack.matrices, threads_for(cost), problem.causal)
            scratch = BLOCK_KEYS * (2 * width + key_step + value_step) + band * (key_step + value_step + 2)
        else:
            spans, value_step = max(ceil_div(keys, SPAN_KEYS), 1), round_up(columns, lanes)
            scratch = depth + SPAN_KEYS + 2 * lanes
            cost = queries * query_cost // 4
        bands, summary_step = ceil_div(queries, band), value_step + 2 * lanes
        sizes |= dict(
            rank=len(stack.axes), matrices=stack.matrices, is_tiled=is_tiled, band=band, bands=bands
        )
        sizes |= dict(spans=spans, value_step=value_step, tall_columns=tall, summary_step=summary_step)
        sizes["key_step"] = key_step
        mask = None if problem.mask is None else problem.mask.dtype
        constants = dict(
            dtype=problem.result.dtype, mask=mask, rows=rows, vectors=_VECTORS, amx_parts=amx_parts
        )

        def kernel(tasks: int, cost: int, summarises: bool, merges: bool) -> Kernel:
            steps = dict(summarises=summarises, merges=merges)
            return Kernel("attention.attend", constants, sizes | steps, tasks, cost, scratch * dtype.itemsize)

        tasks = stack.matrices * bands
        self._summaries = 0 if is_tiled else tasks * spans * summary_step
        self._kernels = [kernel(tasks * spans, cost, summarises=True, merges=spans == 1)]
        if spans > 1:
            self._kernels.append(kernel(tasks, self._summaries, summarises=False, merges=True))
        self.workspace = self._kernels[0].workspace + self._summaries * dtype.itemsize

    def kernels(self) -> list[Kernel]:
        return self._kernels

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        q, k, v, mask = (*inputs, inputs[0])[:4]
        summaries = np.empty(self._summaries, self._numbers.dtype)
        for kernel in self._kernels:
            kernel(out, q, k, v, mask, self._axes, self._numbers, summaries)


def _amx_plan(problem: Attention, config: None) -> Plan:
    return AttentionPlan(problem, config, parts_on_amx(problem.result.dtype, problem.precision))


def _amx_refusal(problem: Attention) -> str | None:
    """It ignores the lengths, so that a new length needs no other kernel."""
    if not parts_on_amx(problem.result.dtype, problem.precision):
        return NEEDS_AMX
    return None if min(problem.q.shape[-1], problem.v.shape[-1]) > PANEL else "the heads are too shallow"


ALGORITHMS: Algorithms = {
    Attention: [Algorithm("amx", _amx_plan, _amx_refusal), Algorithm("tiles", AttentionPlan)]
}
