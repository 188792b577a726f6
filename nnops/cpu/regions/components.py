"""The plan of `Components`."""

from functools import cached_property

import numpy as np

from nnops._base.dtypes import int32, uint64
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.regions.problem import Components
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for

_WORD = 64
_CYCLES = 2  # for an element


class ComponentsPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Components, config: None) -> None:
        self._problem, rows, width = problem, problem.rows, problem.shape[-1]
        pitch, cost = ceil_div(width, _WORD) + 1, rows * width * _CYCLES
        band = ceil_div(rows, threads_for(cost))
        bands = ceil_div(rows, band)
        self._words = rows * pitch + 1
        self._nodes = 1 + rows * (ceil_div(width, 2) if problem.joins_columns else width)
        sizes = dict(
            rows=rows,
            width=width,
            pitch=pitch,
            band=band,
            bands=bands,
            axes=len(problem.shape) - 1,
            links=len(self._links),
            reach=int(self._links[:, 1].max(initial=0)),
            joins_columns=problem.joins_columns,
        )
        barriers = bands, bands + 1, 2 * bands + 1, 2 * bands + 2
        constants = dict(has_seeds=problem.has_seeds)
        self._kernel = Kernel(
            "components.components", constants, sizes, 3 * bands + 2, cost, barriers=barriers
        )
        self.workspace = self._words * (uint64.itemsize + int32.itemsize) + self._nodes * int32.itemsize

    @cached_property
    def _links(self) -> HostArray:
        return np.ascontiguousarray(self._problem.links(), np.int64)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        memory = (
            aligned_empty(self._words, uint64),
            aligned_empty(self._words, int32),
            aligned_empty(self._nodes, int32),
        )
        self._kernel(
            out, inputs[0], inputs[-1], *memory, self._links, np.array(self._problem.shape, np.int64)
        )


ALGORITHMS: Algorithms = {Components: [Algorithm("union-find", ComponentsPlan)]}
