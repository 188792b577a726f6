"""Reductions. NumPy serves those along axes; a kernel serves sliding windows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnops._core.backend import Algorithm, Plan
from nnops._core.dtypes import DType, float64, widened
from nnops._core.operand import contiguous
from nnops._core.reduction import Reduce
from nnops._core.tensor import HostArray
from nnops._core.walk import Stream, Walk
from nnops.cpu.walk import WalkingKernel, axes_table

_BLOCK = 128
_CHUNK = 256  # the results that a kernel accumulates side by side, on its stack
_LONG_SUM = 256  # beyond this, adding one float32 at a time loses too much


def _sum_in_blocks(x: HostArray, axis: int, dtype: DType) -> HostArray:
    """A sum that keeps its axis, and never adds more than a block's worth in a row."""
    leading = (slice(None),) * axis
    while x.shape[axis] > _BLOCK:
        blocks = x.shape[axis] // _BLOCK
        whole, rest = x[(*leading, slice(blocks * _BLOCK))], x[(*leading, slice(blocks * _BLOCK, None))]
        x = whole.reshape(*x.shape[:axis], blocks, _BLOCK, *x.shape[axis + 1 :]).sum(axis + 1, dtype)
        if rest.size:
            x[(*leading, slice(1))] += rest.sum(axis, dtype, keepdims=True)
    return np.asarray(x.sum(axis, dtype, keepdims=True))


def _drifts(problem: Reduce) -> bool:
    """NumPy adds pairwise only along memory. Across it, a long float32 sum can be off by whole percents."""
    if problem.op != "add" or problem.result.dtype.char not in "fF":
        return False
    kept, reduced = problem.walks()
    nearest = min((abs(step) for step in kept.streams[0].steps if step), default=math.inf)
    across = reduced.shape[:-1] if abs(reduced.steps(-1)[0]) < nearest else reduced.shape
    return math.prod(across) > _BLOCK


class NumpyPlan(Plan):
    def __init__(self, problem: Reduce, config: None) -> None:
        axes, result = problem.axes, problem.result
        keepdims = result.ndim == problem.x.ndim

        def in_blocks(x: HostArray) -> HostArray:
            for axis in sorted(axes, key=lambda axis: -x.shape[axis]):
                x = _sum_in_blocks(x, axis, result.dtype)
            return x.reshape(result.shape)

        reduce: Callable[[HostArray], Any] = in_blocks
        if problem.finds_position:
            reduce = partial(
                getattr(np, problem.op), axis=axes[0] if len(axes) == 1 else None, keepdims=keepdims
            )
        elif not _drifts(problem):
            reduce = partial(getattr(np, problem.op).reduce, axis=axes, dtype=result.dtype, keepdims=keepdims)
        self._reduce = reduce
        self.make = lambda x: np.asarray(reduce(x))

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out[...] = self._reduce(inputs[0])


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
