"""Scatters: those that accumulate, which NumPy does slowly, and a compiled function's assignments."""

import math

import numpy as np

from nnops._base.operand import ceil_div
from nnops._base.settings import threads
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Plan
from nnops._core.indexing.problem import Accumulate, Scatter
from nnops.cpu.indexing.gathering import MAX_INDICES, indexed_axes, selected_walk
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for
from nnops.cpu.runtime.walk import axes_table

_SKIP_COST = 32  # of passing over another task's update, in elements
_CACHED_BYTES = 2**20  # single stores to a smaller array cost no more than passing over them


class AccumulatePlan(Plan):
    def __init__(self, problem: Accumulate, config: None) -> None:
        (rows, width), constants = problem.result.shape, dict(combine=problem.combine())
        tasks = min(threads.count, ceil_div(width, _SKIP_COST))
        sizes = dict(updates=problem.updates, width=width, band=ceil_div(rows, tasks))
        cost = problem.updates * (width + _SKIP_COST) // 2
        self._kernel = Kernel("scattering.accumulate", constants, sizes, tasks, cost)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs[1:])


class AssignmentPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Scatter, config: None) -> None:
        x, walk = problem.selection.x, selected_walk(problem.selection, problem.values)
        (*outer, columns), steps = walk.shape, walk.steps(-1)
        whole_rows, rows = not any(steps[2:]), math.prod(outer)
        cost = rows * (columns * (1 if whole_rows else 4) + _SKIP_COST)
        is_shared = x.nbytes > _CACHED_BYTES or (whole_rows and columns > _SKIP_COST)
        owners = threads_for(cost) if is_shared else 1
        sizes = dict(rank=len(outer), rows=rows, columns=columns, whole_rows=whole_rows, owners=owners)
        constants = dict(dtype=np.dtype(f"V{x.dtype.itemsize}"), indices=len(steps) - 2)
        self._kernel = Kernel("scattering.assign", constants, sizes, owners, cost)
        self._tables = (
            np.array(steps, np.int64),
            axes_table(walk, range(len(outer))),
            indexed_axes(problem.selection),
        )

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[1], *self._tables, *inputs[2:])


def _unless_a_step(problem: Scatter) -> str | None:
    fits = problem.is_in_graph and len(problem.selection.indices) <= MAX_INDICES
    return None if fits else "it takes a compiled function's steps, with a few index arrays"


ASSIGN = Algorithm[Scatter]("in order", AssignmentPlan, _unless_a_step)
ACCUMULATE = Algorithm[Accumulate]("in order", AccumulatePlan)
