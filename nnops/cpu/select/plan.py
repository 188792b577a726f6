"""The plans of top-k and non-maximum suppression."""

import numpy as np

from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.select.problem import Suppress, TopK
from nnops.cpu.runtime.pool import Kernel

_TASK_COST = 2**14
_SLACK = 16  # elements: the widest vector


class TopKPlan(Plan):
    def __init__(self, problem: TopK, config: None) -> None:
        rows, cost = problem.rows, problem.length + 200 * problem.k
        band = ceil_div(_TASK_COST, cost)
        sizes = dict(rows=rows, band=band, length=problem.length, k=problem.k, largest=problem.largest)
        constants = dict(x_dtype=problem.x_dtype)
        self._kernel = Kernel(
            "selection.top_k", constants, sizes, ceil_div(rows, band), rows * cost, 8 * problem.k
        )
        self.workspace = self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0])


class SuppressPlan(Plan):
    def __init__(self, problem: Suppress, config: None) -> None:
        self._threshold, room = np.asarray(problem.threshold, problem.dtype), problem.most + _SLACK
        constants = dict(dtype=problem.dtype, overlaps=problem.overlaps())
        sizes = dict(
            candidates=problem.candidates, most=problem.most, has_classes=problem.has_classes, room=room
        )
        cost = problem.candidates * problem.most // 2  # if none is suppressed
        self._kernel = Kernel("selection.suppress", constants, sizes, 1, cost, 5 * 8 * room)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._threshold, inputs[1], inputs[-1])


ALGORITHMS: Algorithms = {
    TopK: [Algorithm("heap", TopKPlan)],
    Suppress: [Algorithm("greedy", SuppressPlan)],
}
