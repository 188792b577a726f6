"""Reductions along axes, by NumPy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.interrupts import SHORT_PASS, if_long
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.reduce.problem import Reduce

_BLOCK = 128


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
        self._reduce = reduce = if_long(problem.x.size > SHORT_PASS, reduce)
        self.make = lambda x: np.asarray(reduce(x))

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out[...] = self._reduce(inputs[0])


ALGORITHMS: Algorithms = {Reduce: [Algorithm("numpy", NumpyPlan)]}
