"""Stacked products on operands of any strides: each task packs the panels of `b` that it needs as it goes."""

import numpy as np

from nnops._base.dtypes import float32
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.matmul.problem import MatMul
from nnops.cpu.convolution.tiles import widest_tile
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for

SLICE_DEPTH = 256
_MAX_BAND = (
    256  # rows. Their slice of `a`, which is read again for each panel, stays in the second-level cache.
)
_TASKS_PER_THREAD = 4


def _refusal(problem: MatMul) -> str | None:
    return None if problem.result.dtype == float32 and problem.depth else "it takes float32, and some depth"


class MatMulPlan(Plan):
    is_recordable = True

    def __init__(self, problem: MatMul, config: None) -> None:
        tile, (rows, columns), stack = widest_tile(float32), problem.result.shape[-2:], problem.stack()
        cost = int(stack.matrices * (rows + 8) * (problem.depth + 8) * tile.cycles(columns))
        band = round_up(ceil_div(rows, ceil_div(rows, _MAX_BAND)), tile.pixels)
        bands = ceil_div(rows, band)
        # Further tasks come from cutting the columns, as that packs nothing twice.
        strips = ceil_div(_TASKS_PER_THREAD * threads_for(cost), stack.matrices * bands)
        strip = round_up(ceil_div(columns, strips), tile.filters)
        sizes = problem.sizes() | dict(rank=len(stack.axes), band=band, bands=bands)
        sizes |= dict(strip=strip, strips=ceil_div(columns, strip))
        self._axes = np.array(stack.axes, np.int64)
        self._kernel = Kernel(
            "matmul.stacked",
            dict(dtype=float32, rows=tile.pixels, vectors=tile.vectors, lanes=tile.lanes),
            sizes,
            tasks=stack.matrices * bands * sizes["strips"],
            cost=cost,
            scratch=SLICE_DEPTH * tile.filters * float32.itemsize,
        )
        self.workspace = self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs, self._axes)


ALGORITHMS: Algorithms = {MatMul: [Algorithm("panels", MatMulPlan, _refusal)]}
