"""The plan of a draw of random numbers."""

from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.map.problem import operation_count
from nnops._core.random.problem import Draw
from nnops.cpu.runtime.pool import Kernel

_TASK_BLOCKS = 2048
_BLOCK_CYCLES = 8


class DrawPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Draw, config: None) -> None:
        constants = dict(formulas=problem.formulas, parameter=problem.parameter and problem.parameter.dtype)
        sizes = dict(size=problem.result.size, band=_TASK_BLOCKS, parameter_step=problem.parameter_step)
        cycles = problem.blocks * (_BLOCK_CYCLES + sum(map(operation_count, problem.formulas)) // 2)
        self._kernel = Kernel("philox.draw", constants, sizes, ceil_div(problem.blocks, _TASK_BLOCKS), cycles)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs)


ALGORITHMS: Algorithms = {Draw: [Algorithm("philox", DrawPlan)]}
