"""The plan of a strided copy."""

import numpy as np

from nnops._core.backend import Algorithm, Plan
from nnops._core.rearrange import Copy
from nnops._core.tensor import HostArray
from nnops.cpu.pool import aligned_empty
from nnops.cpu.walk import WalkingKernel


class CopyPlan(Plan):
    def __init__(self, problem: Copy, config: None = None) -> None:
        self.result = problem.result
        source, target = problem.source_dtype, problem.result.dtype
        self._fill = np.asarray(problem.fill or 0, target)
        if source == target:  # only the size matters, so dtypes share kernels
            source = target = np.dtype(f"V{target.itemsize}")
        constants = dict(source_dtype=source, target_dtype=target, guards=len(problem.guards))
        sizes = dict(fills=problem.fill is not None)
        self._kernel = WalkingKernel("copy.copy", constants, problem.walk(), problem.guards, sizes=sizes)

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._fill)

    def __call__(self, x: HostArray) -> HostArray:
        """The copy, in a new flat array."""
        out = aligned_empty(self.result.size, self.result.dtype)
        self.run(out, x)
        return out


COPY = Algorithm[Copy]("copy", CopyPlan)
