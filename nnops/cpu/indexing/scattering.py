"""The scatter that NumPy does slowly."""

from nnops._base.operand import ceil_div
from nnops._base.settings import threads
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Plan
from nnops._core.indexing.problem import Accumulate
from nnops.cpu.runtime.pool import Kernel

_SKIP_COST = 32  # of passing over another task's update, in elements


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


ACCUMULATE = Algorithm[Accumulate]("in order", AccumulatePlan)
