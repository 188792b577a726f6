"""Reductions. NumPy serves those along axes; a kernel serves sliding windows."""

import math

import numpy as np

from nnops._core.backend import Algorithm, Plan
from nnops._core.dtypes import float64, widened
from nnops._core.operand import contiguous
from nnops._core.reduction import Reduce
from nnops._core.tensor import HostArray
from nnops._core.walk import Stream, Walk
from nnops.cpu.walk import WalkingKernel, axes_table

_CHUNK = 256  # the results that a kernel accumulates side by side, on its stack
_LONG_SUM = 256  # beyond this, adding one float32 at a time loses too much


class NumpyPlan(Plan):
    def __init__(self, problem: Reduce, config: None) -> None:
        self._reduce = getattr(np, problem.op).reduce
        self._axes, self._keepdims = problem.axes, problem.result.ndim == problem.x.ndim

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._reduce(inputs[0], self._axes, out.dtype, out, self._keepdims)


class WindowsPlan(Plan):
    def __init__(self, problem: Reduce, config: None) -> None:
        kept, reduced = problem.walks()
        taps, dtype = math.prod(reduced.shape), problem.result.dtype
        total = float64 if problem.op == "add" and dtype.kind == "f" and taps > _LONG_SUM else widened(dtype)
        self._identity = np.asarray(problem.identity, total)
        self._taps = axes_table(reduced, range(len(reduced.shape)))
        constants = dict(
            combine=problem.combine(total),
            source_dtype=problem.x.dtype,
            target_dtype=dtype,
            guards=len(problem.guards),
            chunk=_CHUNK,
        )
        walk = Walk(kept.shape, (Stream(contiguous(kept.shape, dtype).strides), *kept.streams))
        sizes = dict(taps=taps, window_rank=len(reduced.shape))
        self._kernel = WalkingKernel(
            "reduction.windows",
            constants,
            walk,
            problem.guards,
            sizes=sizes,
            element_cost=taps,
            max_chunk=_CHUNK,
        )

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._identity, self._taps)


NUMPY = Algorithm[Reduce]("numpy", NumpyPlan, lambda problem: "it has windows" if problem.windowed else None)
WINDOWS = Algorithm[Reduce]("windows", WindowsPlan)
