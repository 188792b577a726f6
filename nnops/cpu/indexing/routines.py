"""The primitives that NumPy already does well."""

from typing import Any

import numpy as np

from nnops._base.interrupts import SHORT_MAP, SHORT_PASS, SHORT_SORT, if_long
from nnops._base.operand import ceil_div
from nnops._base.slices import cut, for_each
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.indexing.problem import (
    Accumulate,
    Count,
    Gather,
    Histogram,
    Routine,
    Scan,
    Scatter,
    Search,
    Sort,
)
from nnops.cpu.indexing import counting, gathering, scan, scattering, sorting

_SEARCH_SLICE = 2**14  # values


class RoutinePlan(Plan):
    def __init__(self, problem: Routine, config: None) -> None:
        short = SHORT_SORT if isinstance(problem, Sort | Search) else SHORT_PASS
        self._compute = compute = if_long(problem.result.size > short, problem.on_host)
        self.make = lambda *inputs: np.asarray(compute(*inputs))

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out[...] = self._compute(*inputs)


class SearchPlan(Plan):
    """Threads share out the values."""

    def __init__(self, problem: Search, config: None) -> None:
        self._problem = problem
        self._keys = cut(problem.values.shape, range(problem.values.ndim), _SEARCH_SLICE)

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        ordered, values = np.ascontiguousarray(inputs[0]), inputs[1]
        for_each(lambda key: np.copyto(out[key], self._problem.on_host(ordered, values[key])), self._keys)


def _unless_many_values(problem: Search) -> str | None:
    return None if problem.values.size >= 2 * _SEARCH_SLICE else "one call of NumPy is as fast"


class ScatterPlan(Plan):
    def __init__(self, problem: Scatter, config: None) -> None:
        self._leading: Any = (slice(None),) * problem.selection.axis
        self._problem, self._shape = problem, problem.selection.indices[0].shape
        self._pieces = min(ceil_div(problem.values.size, SHORT_MAP), self._shape[0]) if self._shape else 1

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        if self._pieces <= 1:
            out[(*self._leading, *inputs[2:])] = inputs[1]
            return
        # In pieces, so that Python gets a turn to see Ctrl-C.
        values = np.broadcast_to(inputs[1], self._problem.values.shape)
        indices = (np.array_split(np.broadcast_to(index, self._shape), self._pieces) for index in inputs[2:])
        parts = np.array_split(values, self._pieces, len(self._leading))
        for part, *places in zip(parts, *indices, strict=True):
            out[(*self._leading, *places)] = part


_NUMPY = Algorithm[Routine]("numpy", RoutinePlan)
ALGORITHMS: Algorithms = {
    Count: (_NUMPY,),
    Histogram: (counting.HISTOGRAM, _NUMPY),
    Search: (Algorithm[Search]("threads", SearchPlan, _unless_many_values), _NUMPY),
    Scan: (scan.LINES, scan.SCAN, _NUMPY),
    Sort: (sorting.SORT, _NUMPY),
    Scatter: (scattering.ASSIGN, Algorithm[Scatter]("numpy", ScatterPlan)),
    Accumulate: (scattering.ACCUMULATE,),
    Gather: (gathering.GATHER, _NUMPY),
}
