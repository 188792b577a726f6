"""The plan of an interpolation."""

import numpy as np

from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.interpolate.problem import Interpolate
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.walk import WalkingKernel

_MIN_SHARED = 8  # outputs with one point, for it to be worth a row of its own


class InterpolatePlan(Plan):
    is_recordable = True

    def __init__(self, problem: Interpolate, config: None) -> None:
        walk, axes = problem.walk(), problem.sizes_and_steps()
        shares_point = walk.steps(-1) == (1, 1, *[0] * len(problem.terms)) and walk.shape[-1] >= _MIN_SHARED
        if not shares_point:
            # Rows run along the last axis on which the points move.
            order = list(range(len(walk.shape)))
            order.append(order.pop(max((axis for axis in order if any(walk.steps(axis)[2:])), default=-1)))
            walk = walk.along(order)
        constants = dict(
            formulas=problem.formulas,
            x_dtype=problem.x.dtype,
            given_dtype=problem.coordinates.dtype,
            rank=len(axes),
            terms=len(problem.terms),
            run_step=None if shares_point else min(axes[-1][1], 2),
        )
        sizes = dict(axis_step=problem.coordinates.strides[0])
        cost = problem.taps * (1 if shares_point else 4)
        self._kernel = WalkingKernel(
            "interpolation.interpolate", constants, walk, sizes=sizes, element_cost=cost, reorders=False
        )
        self._tables = np.array(axes, np.int32), problem.edge_table(), problem.fill_value()

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs, *self._tables)


ALGORITHMS: Algorithms = {Interpolate: [Algorithm("taps", InterpolatePlan)]}
