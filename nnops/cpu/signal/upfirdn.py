"""The plan of a polyphase filter. Each output is a dot product of neighbouring samples with one row of a bank."""

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.signal.upfirdn import UpFirDn
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel

TOGETHER = 4  # outputs whose lanes are added up at once
_TASK_CYCLES = 30_000


class UpFirDnPlan(Plan):
    def __init__(self, problem: UpFirDn, config: None) -> None:
        dtype, outputs = problem.result.dtype, problem.result.shape[-1]
        lanes = max(target.host().lanes(dtype), TOGETHER)
        self._depth, pitch = problem.depth, round_up(problem.depth, lanes)
        self._bank = problem.up, pitch
        cycles = 4 + 2 * pitch // lanes
        band = round_up(ceil_div(_TASK_CYCLES, cycles), TOGETHER)
        sizes = dict(length=problem.length, up=problem.up, down=problem.down, offset=problem.offset)
        sizes |= dict(
            depth=problem.depth, pitch=pitch, outputs=outputs, band=band, bands=ceil_div(outputs, band)
        )
        tasks = problem.result.size // outputs * sizes["bands"]
        constants = dict(dtype=dtype, lanes=lanes, together=TOGETHER)
        self._kernel = Kernel("upfirdn.upfirdn", constants, sizes, tasks, problem.result.size * cycles)
        self.workspace = problem.up * pitch * dtype.itemsize

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def _by_phase(self, h: HostArray) -> HostArray:
        """Row r holds h[r::up] backwards, with zeros after it up to whole vectors."""
        up, pitch = self._bank
        taps = np.zeros((self._depth, up), h.dtype)
        taps.ravel()[: h.size] = h
        bank = aligned_empty(up * pitch, h.dtype).reshape(up, pitch)
        bank[:, : self._depth], bank[:, self._depth :] = taps[::-1].T, 0
        return bank

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._by_phase(inputs[1]))


ALGORITHMS: Algorithms = {UpFirDn: [Algorithm("polyphase", UpFirDnPlan)]}
