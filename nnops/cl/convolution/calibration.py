"""Measures a device's `Rates`, by timing a few products and copies.

Rates choose algorithms, and so the last bits of results. However coarsely they were rounded, a device near a boundary
would get other bits with each new cache. So only ``nnops info --calibrate`` measures them, never a first call.
"""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from nnops._base.dtypes import DType, float16, float32
from nnops._base.operand import contiguous
from nnops._core.convolution.rules import linear
from nnops._core.copy.problem import padded
from nnops.cl.convolution import gemm
from nnops.cl.driver.context import Context
from nnops.cl.driver.profile import Rates
from nnops.cl.map.plan import CopyPlan

_LONG_ENOUGH, _RUNS = 0.005, 5  # seconds of one run, and how many are timed
_SIDE = 512  # of the weights
_ROWS = [2**k for k in range(7, 16, 2)]
_COPIED = [2**k for k in range(21, 26, 2)]  # floats. Every device allows a buffer of the most.
_LAUNCHES = 64
_CLEAR_GAIN = 1.15

# Prepares work of a given size, and returns it with its amount, in whichever unit.
_Job: TypeAlias = Callable[[int], tuple[Callable[[], None], float]]


def _seconds(context: Context, work: Callable[[], None]) -> float:
    """The quickest of a few runs. The first also compiles."""

    def once() -> float:
        start = time.perf_counter()
        work()
        context.finish()
        return time.perf_counter() - start

    return min(once() for _ in range(_RUNS))


def _per_cycle(context: Context, job: _Job, sizes: list[int]) -> float:
    """The job's amount in a cycle, at the first size that takes long enough to time, or else at the last."""
    for size in sizes:
        work, amount = job(size)
        if (seconds := _seconds(context, work)) >= _LONG_ENOUGH:
            break
    return float(amount / (seconds * 1e6 * (context.device.max_clock_frequency or 1000)))


def _product(context: Context, tile: gemm.Tile, dtype: DType, rows: int) -> tuple[Callable[[], None], float]:
    """Its amount is the instructions that the cost model counts for one compute unit, in float arithmetic."""
    problem = linear([contiguous((n, _SIDE), dtype) for n in (rows, _SIDE)], None, keeps_weights=True)
    x, w = (context.upload(np.zeros((n, _SIDE), dtype)) for n in (rows, _SIDE))
    plan, one_lane = gemm.GemmPlan(context, problem, tile), copy.copy(context)
    one_lane.rates = Rates(lanes=1, bytes_per_cycle=math.inf, launch_cycles=0)
    instructions = gemm.algorithm(one_lane).cost(problem, tile._replace(in_halves=False))
    return partial(plan.run_packed, context.empty(problem.result), x, plan.pack(w)), instructions


def _copies(context: Context, count: int, size: int) -> tuple[Callable[[], None], float]:
    """Its amount is the bytes that one compute unit reads and writes."""
    layout = contiguous((size,), float32)
    plan = CopyPlan(context, padded(layout))
    x = context.upload(np.zeros(size, float32))
    y = context.empty(layout)

    def work() -> None:
        for _ in range(count):
            plan.run(y, x)

    return work, 2 * count * layout.nbytes / context.compute_units


def _rounded(rate: float) -> float:
    """To half an octave, which is as fine as the cost models are, so that most machines of a kind agree."""
    return float(2 ** (round(2 * math.log2(rate)) / 2))


def measure_rates(context: Context) -> Rates:
    def lanes_of(tile: gemm.Tile, dtype: DType = float32) -> float:
        return _per_cycle(context, partial(_product, context, tile, dtype), _ROWS)

    square = contiguous((_SIDE, _SIDE), float32)
    tiles = [
        tile for tile in gemm.algorithm(context).configs(linear([square, square], None)) if tile.split_k == 1
    ]
    usual = next(tile for tile in tiles if not tile.may_spill)  # the largest come first
    lanes = lanes_of(usual)
    halves_pay = context.has_half and (
        lanes_of(usual._replace(in_halves=True), float16) > _CLEAR_GAIN * lanes_of(usual, float16)
    )
    launches = _per_cycle(context, lambda count: (_copies(context, count, 1)[0], count), [_LAUNCHES])
    return Rates(
        lanes=_rounded(lanes),
        bytes_per_cycle=_rounded(_per_cycle(context, partial(_copies, context, 1), _COPIED)),
        launch_cycles=_rounded(1 / launches),
        half_speedup=2 if halves_pay else 1,
        spill_slowdown=max(_rounded(lanes / lanes_of(tiles[0])), 1) if tiles[0].may_spill else 1,
    )
