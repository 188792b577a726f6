"""The plan of a `Filter`: as many of its windows as pay go through a tile while that is in the cache."""

import math
from functools import cached_property

import numpy as np

from nnops._base.operand import round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.command_buffer import command_buffer
from nnops._core.filtering.problem import Filter, c_cast
from nnops.cpu.filtering.records import STAGE, VECTORS
from nnops.cpu.filtering.stages import stages_of
from nnops.cpu.filtering.tiling import TILE_BYTES, Tiling
from nnops.cpu.runtime.memory import CACHE_LINE, aligned_empty, borrow, give_back
from nnops.cpu.runtime.pool import Kernel

_MAX_OVERHEAD = 1.7  # of a shared tile's halo; with more, another trip to memory is cheaper
_MAX_BORROWED = 2**25  # bytes between two passes: more is not kept after the call
_COPY_TAPS = 8  # copying an element in and out costs as much as so many taps
_BYTES_PER_CYCLE = 48  # that taps read


def _tiling(problem: Filter) -> Tiling:
    itemsize = problem.dtype.itemsize
    taps = _COPY_TAPS + sum(window.count for window in problem.windows)
    cost = problem.result.size * itemsize * taps // _BYTES_PER_CYCLE
    return Tiling(problem.result.shape, problem.windows, itemsize, TILE_BYTES // itemsize, cost)


def _shares_a_tile(problem: Filter) -> bool:
    """The earlier windows then filter the halo of the later ones, so a constant there has to come through unchanged."""
    keeps_constant = problem.op in ("minimum", "maximum") and problem.dtype == problem.rounded_dtype
    meets_constant = problem.cval != 0 and any(window.mode == "constant" for window in problem.windows[1:])
    return (keeps_constant or not meets_constant) and _tiling(problem).overhead <= _MAX_OVERHEAD


class _Pass:
    """One trip through memory."""

    def __init__(self, problem: Filter) -> None:
        self._problem, self._tiling = problem, (tiling := _tiling(problem))
        itemsize = problem.dtype.itemsize
        slack = VECTORS * CACHE_LINE // itemsize
        self._stages = stages = stages_of(problem, tiling.steps, slack)
        self._buffer = tiling.elements + slack
        self._line = self._buffer * (1 + max(stage.to for stage in stages))  # where the last stage writes
        constants = dict(
            x_dtype=problem.x_dtype,
            dtype=problem.dtype,
            rounded_dtype=problem.rounded_dtype,
            y_dtype=problem.result.dtype,
            op=problem.op,
            is_weighted=problem.is_weighted,
            checks=bool(problem.tolerances),
        )
        taps = _COPY_TAPS + sum(len(stage.taps) for stage in stages)
        cost = tiling.tasks * math.prod(tiling.tile) * itemsize * taps // _BYTES_PER_CYCLE
        scratch = (self._line + round_up(tiling.tile[0], slack)) * itemsize
        sizes = tiling.sizes() | dict(stages=len(stages))
        self.kernel = Kernel("stencil.stencil", constants, sizes, tiling.tasks, cost, scratch)

    @cached_property
    def tables(self) -> list[HostArray]:
        """The weights come first."""
        rows, first, lengths = [], 0, {0: self._tiling.elements}  # of what is valid in each buffer
        for stage in self._stages:
            length = min(lengths[buffer] - offset for buffer, offset in stage.taps)
            if stage.pairing:  # the mirror images reach further
                length = lengths[0] - 2 * stage.taps[0][1]
            lengths[stage.to], end = length, first + len(stage.taps)
            place = (
                (self._line, self._tiling.tile[0])
                if stage is self._stages[-1]
                else (stage.to * self._buffer, length)
            )
            rows.append(
                (*place, first, end, stage.run, stage.step, stage.pairing, stage.divisor, stage.tolerance)
            )
            first = end
        offsets = [buffer * self._buffer + offset for stage in self._stages for buffer, offset in stage.taps]
        weights, dtype = np.concatenate([stage.weights for stage in self._stages]), self._problem.dtype
        stages, cval = np.array(rows, STAGE).view(np.int64), c_cast(self._problem.cval, dtype)
        return [
            c_cast(weights, dtype),
            weights,
            np.array(offsets, np.int64),
            stages,
            cval,
            *self._tiling.tables(),
        ]


class StencilPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Filter, config: None) -> None:
        self._result, self._passes, stop = problem.result, list[_Pass](), len(problem.windows)
        for start in reversed(range(stop)):
            if start == 0 or not _shares_a_tile(problem.part(start - 1, stop)):
                self._passes.insert(0, _Pass(problem.part(start, stop)))
                stop = start
        between = problem.result.nbytes * (len(self._passes) > 1)
        self.workspace = between + max(each.kernel.workspace for each in self._passes)

    def kernels(self) -> list[Kernel]:
        return [each.kernel for each in self._passes]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        x, *weights = inputs
        nbytes = self._result.nbytes if len(self._passes) > 1 else 0
        # A recording keeps its own.
        is_borrowed = 0 < nbytes <= _MAX_BORROWED and command_buffer.get() is None
        spare = borrow(nbytes) if is_borrowed else aligned_empty(nbytes, np.uint8) if nbytes else out
        for left, each in zip(range(len(self._passes), 0, -1), self._passes, strict=True):
            y = out if left % 2 else spare
            each.kernel(y, x, *weights, *each.tables[len(weights) :])
            x = y
        if is_borrowed:
            give_back(spare)


ALGORITHMS: Algorithms = {Filter: [Algorithm("tiled stencil", StencilPlan)]}
