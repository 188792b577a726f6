"""The plan of a gather, for compiled functions and for calls that are worth several threads."""

import numpy as np

from nnops._base.operand import Operand
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.command_buffer import Action
from nnops._core.indexing.problem import CheckingPlan, Gather
from nnops._core.walk import Stream, Walk
from nnops.cpu.runtime.pool import Kernel, if_flagged
from nnops.cpu.runtime.walk import WalkingKernel

_MIN_ROW_BYTES, _MIN_BYTES = 64, 2**19
MAX_INDICES = 8


def _out_of_range() -> None:
    raise IndexError("an index is out of range")


def selected_walk(problem: Gather, dense: Operand) -> Walk:
    """Its streams are `dense`, which has the selection's shape, `x` without its indexed axes, and the indices."""
    x, first, last = problem.x, problem.axis, problem.axis + len(problem.indices)
    before, within, after = (0,) * first, (0,) * problem.indices[0].ndim, (0,) * (x.ndim - last)
    streams = [dense.strides, (*x.strides[:first], *within, *x.strides[last:])]
    streams += [(*before, *index.strides, *after) for index in problem.indices]
    return Walk(dense.shape, tuple(map(Stream, streams))).simplified()


def indexed_axes(problem: Gather) -> HostArray:
    """The size and the step of each."""
    x, axes = problem.x, range(problem.axis, problem.axis + len(problem.indices))
    return np.array([(x.shape[axis], x.strides[axis]) for axis in axes], np.int64)


class GatherPlan(CheckingPlan):
    def __init__(self, problem: Gather, config: None) -> None:
        x, walk = problem.x, selected_walk(problem, problem.result)
        constants = dict(dtype=np.dtype(f"V{x.dtype.itemsize}"), indices=len(problem.indices))
        cost = 4 if any(walk.steps(-1)[2:]) else 1
        self._kernel = WalkingKernel("gathering.gather", constants, walk, element_cost=cost, reorders=False)
        self._axes = indexed_axes(problem)

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel]

    def run(self, out: HostArray, /, *inputs: HostArray, on_fault: Action = _out_of_range) -> None:
        self._kernel(out, inputs[0], self._axes, fault := np.zeros(1, np.int64), *inputs[1:])
        if_flagged(fault, on_fault)


def _refusal(problem: Gather) -> str | None:
    if len(problem.indices) > MAX_INDICES:
        return "it takes fewer index arrays"
    is_large = problem.result.nbytes >= max(_MIN_BYTES, _MIN_ROW_BYTES * problem.indices[0].size)
    return None if problem.is_in_graph or (is_large and problem.axis == 0) else "NumPy is as fast"


GATHER = Algorithm[Gather]("rows", GatherPlan, _refusal)
