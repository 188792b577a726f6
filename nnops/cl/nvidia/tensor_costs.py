"""How long a tile of the tensor cores should take, in cycles. The constants fit 120 layers on an H100 and an H200."""

import functools
import math
from typing import NamedTuple

from nnops._base.dtypes import float32
from nnops._base.operand import ceil_div
from nnops._core.convolution.epilogue import Epilogue
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution import costs
from nnops.cl.driver.context import Context
from nnops.cl.nvidia.folding import can_fold
from nnops.cl.nvidia.instructions import unit_bytes
from nnops.cl.nvidia.slices import (
    gathers_input,
    in_chunks,
    matrix_pitch,
    operand_dtype,
    packed_parts,
    pairs_rests,
    slice_count,
    tile_count,
)
from nnops.cl.nvidia.tiles import UNIT_REGISTERS, WARPGROUP, Tile

_PLAIN_FORMULA = 8  # nodes, as in a clamp of a sum with a residual
_LAUNCH = 2600  # which the portable kernels' costs include too


class _Work(NamedTuple):
    """One task's slices, and the cycles of a compute unit that it takes for each of those and for its results."""

    slices: int
    per_slice: float
    storing: float


def _products(problem: Convolution, tile: Tile) -> float:
    count = 1 + tile.splits * (1 if pairs_rests(problem, tile) else 2)
    splitting = 1.7 * tile.splits
    if tile.instruction == "mma":
        return tile.pixels * (count * tile.filters / 14 + splitting)
    # A narrow product waits for its inputs, unless they are in registers.
    columns = tile.filters if tile.splits else max(tile.filters, tile.filters / 2 + 28)
    return tile.pixels * (count * columns / 26 + splitting)


def _fetching(given: Convolution, problem: Convolution, tile: Tile) -> float:
    per_row = (1.5 if matrix_pitch(problem) else 3.5) if tile.teams else 4
    per_row += 18 / operand_dtype(problem).itemsize * gathers_input(given)
    return tile.pixels * per_row + 0.76 * tile.filters * (1 + tile.splits)


def _mapping(tile: Tile) -> float:
    """A prologue's. A lone warp on each scheduler leaves it idle half of the time."""
    return 200 + tile.pixels * 8 / tile.team_items * max(120, 65 * tile.team_items / WARPGROUP)


@functools.lru_cache(maxsize=4)  # the cost of every tile asks
def _is_costly(epilogue: Epilogue) -> bool:
    return len([*epilogue.formula(float32).nodes()]) > _PLAIN_FORMULA


def _storing(problem: Convolution, tile: Tile) -> float:
    per_output = problem.result.dtype.itemsize * (0.01 + 0.025 * problem.has_residual)
    if problem.quants:  # each lane loads its filters' terms, however few pixels it has
        per_output += 0.06 + tile.warps_down / tile.pixels
    elif _is_costly(problem.epilogue):
        per_output += 0.12
    return tile.pixels * tile.filters * per_output


def _persistent(work: _Work, tile: Tile, tasks: int) -> float:
    """One team stores between its tasks. Several store while the others multiply."""
    multiplying = work.slices * (114 + 0.85 * work.per_slice + 1000 * tile.splits / tile.warps_down)
    whole = multiplying + 555 + work.storing * (1.2 if tile.teams > 1 else 1)
    further = costs.soft_maximum(multiplying, work.storing, whole / tile.teams) if tile.teams > 1 else whole
    return 2100 + whole + (tasks - 1) * further


def _side_by_side(context: Context, work: _Work, tile: Tile, tasks: int, handles_inputs: bool) -> float:
    """A compute unit holds several work-groups, each of which waits for its own slices."""
    by_registers = UNIT_REGISTERS // tile.items // (tile.sums + (96 if handles_inputs else 56))
    by_memory = unit_bytes(context.capability) // (tile.stages_used(work.slices) * tile.stage_bytes + 2048)
    rounds = ceil_div(tasks, max(min(by_registers, by_memory), 1))
    busy = work.slices * work.per_slice + work.storing
    latency = 1840 + 0.26 * busy + work.slices * (340 + 250 * tile.splits + 230 / (tile.stages - 1))
    return costs.soft_maximum(tasks * busy, rounds * latency)


def cost(context: Context, given: Convolution, tile: Tile, has_prologue: bool = False) -> float:
    problem, _, stage = in_chunks(given)
    limits = _products(problem, tile), _fetching(given, problem, tile), _mapping(tile) * has_prologue
    work = _Work(
        ceil_div(slice_count(problem), tile.shares), costs.soft_maximum(*limits), _storing(problem, tile)
    )
    tasks = tile_count(problem, tile) * tile.shares / context.compute_units  # for each unit
    if tile.teams:
        running = _persistent(work, tile, math.ceil(tasks))
    else:
        handles_inputs = has_prologue or tile.splits or gathers_input(given)
        running = _side_by_side(context, work, tile, math.ceil(tasks), handles_inputs)
    if tile.shares > 1:
        running += 3200 + tile.pixels * tile.filters * (0.06 * tile.shares + 0.45 * tasks)
    launches = _LAUNCH + costs.packing(context, given, packed_parts(problem, tile).nbytes)
    if stage is not None or can_fold(given):
        launches += context.rates.launch_cycles + costs.traffic(context, given.x.nbytes + problem.x.nbytes)
    return launches + costs.soft_maximum(running, 1.15 * costs.traffic(context, costs.moved_bytes(problem)))
