"""The gather that is worth several threads, and the scatter that NumPy does slowly."""

import numpy as np

from nnops._base.operand import ceil_div
from nnops._base.settings import threads
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Plan
from nnops._core.indexing.problem import Accumulate, Gather
from nnops.cpu.runtime.pool import Kernel

_SKIP_COST = 32  # of passing over another task's update, in elements
_TASK_BYTES = 2**16
_MIN_ROW_BYTES, _MIN_BYTES = 64, 2**19


class TakeRowsPlan(Plan):
    def __init__(self, problem: Gather, config: None) -> None:
        count, nbytes = problem.indices[0].size, problem.result.nbytes
        band = ceil_div(_TASK_BYTES * count, nbytes)
        sizes = dict(count=count, band=band, rows=problem.x.shape[0], width=nbytes // count)
        self._kernel = Kernel("scattering.take_rows", {}, sizes, ceil_div(count, band), nbytes // 8)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        failed = np.zeros((), np.int64)
        self._kernel(out, *inputs, failed)
        if failed:
            raise IndexError("an index is out of range")


def _unless_many_rows(problem: Gather) -> str | None:
    (indices, *others), nbytes = problem.indices, problem.result.nbytes
    if others or problem.axis or not (problem.x.is_contiguous and indices.is_contiguous):
        return "it takes whole rows of a contiguous array"
    return "NumPy is as fast" if nbytes < max(_MIN_BYTES, _MIN_ROW_BYTES * indices.size) else None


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


TAKE_ROWS = Algorithm[Gather]("rows", TakeRowsPlan, _unless_many_rows)
ACCUMULATE = Algorithm[Accumulate]("in order", AccumulatePlan)
