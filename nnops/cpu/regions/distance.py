"""The plan of `NearestZero`: a launch for each axis."""

import numpy as np

from nnops._base.dtypes import float64
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.regions.problem import NearestZero
from nnops.cpu.runtime.memory import CACHE_LINE, aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_STRIP = 1024  # columns, at most, that a task sweeps
_TASK_ELEMENTS = 2**15
_SWEEP_CYCLES, _ENVELOPE_CYCLES = 3, 20  # for an element
_PARABOLA_BYTES = 24


class NearestZeroPlan(Plan):
    is_recordable = True

    def __init__(self, problem: NearestZero, config: None) -> None:
        self._problem, size, ndim = problem, problem.result.size, problem.result.ndim
        constants = dict(gives_indices=problem.gives_indices)
        _, length, inner = problem.lines(0)
        strip = round_up(even_band(inner, _STRIP, size * _SWEEP_CYCLES), CACHE_LINE)
        sizes = dict(length=length, inner=inner, strip=strip, is_last=ndim == 1)
        tasks, scratch = ceil_div(inner, strip), strip * float64.itemsize
        self._kernels = [Kernel("distance.sweep", constants, sizes, tasks, size * _SWEEP_CYCLES, scratch)]
        for axis in range(1, ndim):
            _, length, inner = problem.lines(axis)
            lines, cost = size // length, size * _ENVELOPE_CYCLES
            band = even_band(lines, ceil_div(_TASK_ELEMENTS, length), cost)
            sizes = dict(length=length, inner=inner, lines=lines, band=band, is_last=axis == ndim - 1)
            scratch = (length + 1) * _PARABOLA_BYTES
            self._kernels.append(
                Kernel("distance.envelope", constants, sizes, ceil_div(lines, band), cost, scratch)
            )
        self.workspace = size * float64.itemsize * problem.gives_indices + self._kernels[-1].workspace

    def kernels(self) -> list[Kernel]:
        return self._kernels

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        squares = aligned_empty(out.size, float64) if self._problem.gives_indices else out
        for kernel, spacing in zip(self._kernels, self._problem.spacing, strict=True):
            kernel(squares, out, inputs[0], np.array(spacing))


ALGORITHMS: Algorithms = {NearestZero: [Algorithm("lower envelope", NearestZeroPlan)]}
