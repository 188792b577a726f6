"""How long a tile of the tensor cores should take, in cycles. The constants fit an H200."""

from typing import NamedTuple

from nnops._base.dtypes import float32
from nnops._base.operand import ceil_div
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
from nnops.cl.nvidia.tiles import UNIT_REGISTERS, Tile

K: dict[str, float] = {
    "wg": 25.9,
    "mma": 14.0,
    "narrow": 31.6,
    "split": 1.18,
    "row": 3.45,
    "mrow": 1.08,
    "crow": 2.96,
    "wrow": 0.837,
    "gather": 9.0,
    "pro": 4.0,
    "store": 0.0656,
    "heavy": 0.0764,
    "res": 0.0979,
    "quant": 0.06,
    "one": 1.5,
    "task": 233.0,
    "start": 2000.0,
    "cstart": 2600.0,
    "clat": 374.0,
    "cmem": 465.0,
    "cself": 0.4,
    "g0": 2000.0,
    "g1": 0.012,
    "g2": 0.821,
    "traffic": 1.0,
    "slat": 410.0,
    "cmul": 1.09,
    "pw": 3.0,
    "p2": 3.0,
    "sfix": 100.0,
}
_PLAIN_FORMULA = 8  # nodes, as in a clamp of a sum with a residual


class _Work(NamedTuple):
    """Cycles of a compute unit that one task takes."""

    slices: int
    products: float  # for each slice
    fetching: float
    storing: float


def _soft_maximum(*limits: float) -> float:
    return float(sum(limit ** K["pw"] for limit in limits) ** (1 / K["pw"]))


def _work(given: Convolution, problem: Convolution, tile: Tile, has_prologue: bool) -> _Work:
    outputs, parts = tile.pixels * tile.filters, 1 + tile.splits
    count = (2 if pairs_rests(problem, tile) else 3) if tile.splits else 1
    if tile.instruction == "wgmma":  # a narrow one waits for its inputs
        products = (
            count
            * tile.pixels
            * max(tile.filters, tile.filters / 2 + K["narrow"] * (not tile.splits))
            / K["wg"]
        )
    else:
        products = count * outputs / K["mma"]
    products += tile.pixels * (K["split"] * tile.splits + K["pro"] * has_prologue)
    row = (K["mrow"] if tile.teams else K["crow"]) if matrix_pitch(problem) else K["row"]
    row += K["gather"] * 2 / operand_dtype(problem).itemsize * gathers_input(given)
    is_heavy = not problem.quants and len([*problem.epilogue.formula(float32).nodes()]) > _PLAIN_FORMULA
    per_output = problem.result.dtype.itemsize * (K["store"] + K["res"] * problem.has_residual) / 2
    per_output += K["heavy"] * is_heavy + K["quant"] * bool(problem.quants)
    slices = ceil_div(slice_count(problem), tile.shares)
    return _Work(slices, products, tile.pixels * row + tile.filters * parts * K["wrow"], outputs * per_output)


def _persistent(work: _Work, tile: Tile, tasks: int) -> float:
    """One team stores between its tasks. Several store while the others multiply."""
    multiplying = work.slices * (
        K["sfix"]
        + (work.products ** K["p2"] + work.fetching ** K["p2"]) ** (1 / K["p2"]) * 0.85
        + K["slat"] * tile.splits * 4 / tile.warps_down
    )
    storing = K["task"] + work.storing * (K["one"] if tile.teams > 1 else 1)
    if tile.teams == 1:
        return K["start"] + tasks * (multiplying + storing)
    return (
        K["start"]
        + multiplying
        + storing
        + (tasks - 1) * _soft_maximum(multiplying, work.storing, (multiplying + storing) / tile.teams)
    )


def _side_by_side(work: _Work, tile: Tile, tasks: int, at_once: int) -> float:
    """A compute unit holds several work-groups, each of which waits for its own slices."""
    per_slice = (work.products ** K["p2"] + work.fetching ** K["p2"]) ** (1 / K["p2"]) * K["cmul"]
    busy = work.slices * per_slice + work.storing
    latency = (
        K["cself"] * busy
        + work.slices * (K["clat"] + K["slat"] * tile.splits + K["cmem"] / (tile.stages - 1))
        + K["cstart"]
    )
    return _soft_maximum(tasks * busy, ceil_div(tasks, at_once) * latency)


def cost(context: Context, given: Convolution, tile: Tile, has_prologue: bool = False) -> float:
    problem, _, stage = in_chunks(given)
    work, tasks = _work(given, problem, tile, has_prologue), tile_count(problem, tile) * tile.shares
    per_unit = ceil_div(tasks, context.compute_units)
    handles_inputs = has_prologue or tile.splits or gathers_input(given)
    by_registers = UNIT_REGISTERS // tile.items // (tile.sums + (96 if handles_inputs else 56))
    by_memory = unit_bytes(context.capability) // (tile.stages_used(work.slices) * tile.stage_bytes + 2048)
    at_once = max(min(by_registers, by_memory), 1)
    running = (
        _persistent(work, tile, per_unit) if tile.teams else _side_by_side(work, tile, per_unit, at_once)
    )
    if tile.shares > 1:
        running += K["g0"] + tile.pixels * tile.filters * (
            tile.shares * K["g1"] + K["g2"] * tasks / context.compute_units
        )
    nbytes = problem.x.nbytes + problem.w.nbytes + problem.result.nbytes * (1 + problem.has_residual)
    copies = costs.packing(context, given, packed_parts(problem, tile).nbytes)
    if stage is not None or can_fold(given):
        copies += context.rates.launch_cycles + costs.traffic(context, given.x.nbytes + problem.x.nbytes)
    return copies + _soft_maximum(running, K["traffic"] * costs.traffic(context, nbytes))
