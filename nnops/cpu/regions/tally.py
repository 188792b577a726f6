"""The plan of a `Tally`: each part of the array fills a table of its own, and NumPy combines them."""

import math

import numpy as np

from nnops._base.dtypes import extremes
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.regions.problem import Tally
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool import Kernel

_MAX_PARTS, _MIN_PART = 32, 2**15  # They don't depend on the threads, so neither does the order of a sum.
_ELEMENTS_PER_ENTRY = 8  # of a part, for each entry of its table
_CYCLES = 3  # for a term
_COMBINE = {"add": np.add, "minimum": np.fmin, "maximum": np.maximum}


class TallyPlan(Plan):
    def __init__(self, problem: Tally, config: None) -> None:
        self._problem, result, size = problem, problem.result, math.prod(problem.shape)
        parts = max(min(_MAX_PARTS, size // max(_MIN_PART, _ELEMENTS_PER_ENTRY * result.size)), 1)
        self._tables = parts, round_up(result.size, CACHE_LINE) + CACHE_LINE
        lowest, highest = extremes(result.dtype)
        last = np.nan if result.dtype.kind == "f" else highest
        self._identity = {"add": 0, "minimum": last, "maximum": lowest}[problem.op]
        constants = dict(
            dtypes=problem.dtypes,
            op=problem.op,
            terms=problem.terms,
            axes=len(problem.axes),
            only_ends=problem.needs_only_ends,
        )
        sizes = dict(
            size=size,
            part=ceil_div(size, parts),
            table=self._tables[1],
            first=problem.first,
            rows=result.shape[0],
        )
        self._kernel = Kernel("tally.tally", constants, sizes, parts, size * len(problem.terms) * _CYCLES)
        self.workspace = math.prod(self._tables) * result.dtype.itemsize

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        tables = np.full(self._tables, self._identity, out.dtype)
        self._kernel(tables, *inputs, np.array(self._problem.axes, np.int64))
        with np.errstate(all="ignore"):
            _COMBINE[self._problem.op].reduce(tables[:, : out.size], 0, out=out.reshape(-1))


ALGORITHMS: Algorithms = {Tally: [Algorithm("tables", TallyPlan)]}
