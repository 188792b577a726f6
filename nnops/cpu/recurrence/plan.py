"""The plan of an LSTM's steps. Threads share out the sequences if the weights are small, and else the units."""

import numpy as np

from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.copy.problem import packed_weights
from nnops._core.recurrence.problem import GATES, Recurrence
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel

_CACHED_BYTES = 2**18  # so many bytes of weights fit in each thread's second-level cache
_BAND = 16  # sequences
_CALL_COST = 100_000_000  # Python gets a turn about this often, to see Ctrl-C


class RecurrencePlan(Plan):
    def __init__(self, problem: Recurrence, config: None) -> None:
        sizes, dtype = problem.sizes(), problem.result.dtype
        batch, directions, hidden = problem.result.shape[1:]
        rows, vectors = (1, 4) if batch < 3 else (6, 2)
        lanes = target.host().lanes(dtype)
        by_gate = problem.weights.split(directions * GATES, hidden, hidden)
        self._packs = CopyPlan(packed_weights(by_gate, vectors * lanes, dtype))
        self.workspace, self._bound = self._packs.result.nbytes, np.asarray(problem.cell_clip, dtype)

        blocks = ceil_div(hidden, vectors * lanes)
        step_cost = problem.weights.size * (batch + 2) // (2 * lanes) + 1
        if problem.weights.nbytes <= directions * _CACHED_BYTES:
            band = ceil_div(batch, ceil_div(batch, _BAND))
            piece, at_once = blocks, ceil_div(_CALL_COST, step_cost)
        else:  # every unit needs all the units of the step before
            band, piece, at_once = batch, 1, 1
        self._steps, self._at_once = sizes["steps"], min(at_once, sizes["steps"])
        sizes |= dict(
            blocks=blocks, band=band, bands=ceil_div(batch, band), slice=piece, slices=blocks // piece
        )
        constants = dict(
            new_cell=problem.new_cell(), new_output=problem.new_output(), rows=rows, vectors=vectors
        )
        tasks = directions * sizes["bands"] * sizes["slices"]
        self._kernel = Kernel("recurrence.lstm", constants, sizes, tasks, step_cost * self._at_once)

    def kernels(self) -> list[Kernel]:
        return [self._kernel, *self._packs.kernels()]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        gates, weights, output, cell = inputs[:4]
        packed, steps = self._packs(weights), np.empty(2, np.int64)
        for first in range(0, self._steps, self._at_once):
            steps[0], steps[1] = first, min(first + self._at_once, self._steps)
            self._kernel(out, packed, gates, output, cell, inputs[-1], self._bound, steps)


ALGORITHMS: Algorithms = {Recurrence: [Algorithm("fused steps", RecurrencePlan)]}
