"""The primitives that NumPy already does well."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._core.backend import Algorithm, Plan
from nnops._core.routines import Accumulate, Count, Gather, Routine, Scan, Scatter, Search, Sort
from nnops._core.tensor import HostArray
from nnops.cpu import scattering


class RoutinePlan(Plan):
    def __init__(self, problem: Routine, config: None) -> None:
        self._compute = problem.on_host
        self.make = lambda *inputs: np.asarray(problem.on_host(*inputs))

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out[...] = self._compute(*inputs)


class ScatterPlan(Plan):
    def __init__(self, problem: Scatter, config: None) -> None:
        self._leading: Any = (slice(None),) * problem.selection.axis

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out[(*self._leading, *inputs[2:])] = inputs[1]


_NUMPY = Algorithm[Routine]("numpy", RoutinePlan)
ALGORITHMS: dict[Any, Sequence[Algorithm[Any]]] = {
    **dict.fromkeys((Count, Scan, Search, Sort), (_NUMPY,)),
    Scatter: (Algorithm[Scatter]("numpy", ScatterPlan),),
    Accumulate: (scattering.ACCUMULATE,),
    Gather: (scattering.TAKE_ROWS, _NUMPY),
}
