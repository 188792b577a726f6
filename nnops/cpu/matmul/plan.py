"""Stacked products on operands of any strides: each task packs the panels of `b` that it needs as it goes."""

from functools import partial

import numpy as np

from nnops._base.dtypes import float32
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.matmul.problem import MatMul
from nnops.cpu.convolution.amx_blocks import NEEDS_AMX, PANEL, parts_on_amx
from nnops.cpu.convolution.tiles import widest_tile
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for

SLICE_DEPTH = 256
_MAX_BAND = (
    256  # rows. Their slice of `a`, which is read again for each panel, stays in the second-level cache.
)
_TASKS_PER_THREAD = 4
_MIN_AMX_SIDE = 32  # below this, splitting the operands takes as long as multiplying them in vectors
_MAX_AMX_STRIP = 512  # columns, whose sums stay in the second-level cache from slice to slice


def _refusal(problem: MatMul) -> str | None:
    return None if problem.result.dtype == float32 and problem.depth else "it takes float32, and some depth"


def _amx_refusal(problem: MatMul) -> str | None:
    if not parts_on_amx(problem.result.dtype, problem.precision):
        return NEEDS_AMX
    return (
        "the matrices are too small"
        if min(*problem.result.shape[-2:], problem.depth) < _MIN_AMX_SIDE
        else None
    )


class MatMulPlan(Plan):
    is_recordable = True

    def __init__(self, problem: MatMul, config: None, uses_amx: bool = False) -> None:
        tile, (rows, columns), stack = widest_tile(float32), problem.result.shape[-2:], problem.stack()
        cost = int(stack.matrices * (rows + 8) * (problem.depth + 8) * tile.cycles(columns))
        parts = parts_on_amx(float32, problem.precision)
        height, width = (PANEL, PANEL) if uses_amx else (tile.pixels, tile.filters)
        band = round_up(ceil_div(rows, ceil_div(rows, _MAX_BAND)), height)
        bands = ceil_div(rows, band)
        # Further tasks come from cutting the columns. That packs nothing twice, but on AMX splits `a` again.
        strips = ceil_div(_TASKS_PER_THREAD * threads_for(cost), stack.matrices * bands)
        if uses_amx:
            strips = max(ceil_div(strips, 2), ceil_div(columns, _MAX_AMX_STRIP))
        strip = round_up(ceil_div(columns, strips), width)
        sizes = problem.sizes() | dict(rank=len(stack.axes), band=band, bands=bands)
        sizes |= dict(strip=strip, strips=ceil_div(columns, strip), uses_amx=uses_amx)
        self._axes = np.array(stack.axes, np.int64)
        self._kernel = Kernel(
            "matmul.stacked",
            dict(dtype=float32, rows=tile.pixels, vectors=tile.vectors, lanes=tile.lanes, amx_parts=parts),
            sizes,
            tasks=stack.matrices * bands * sizes["strips"],
            cost=cost,
            scratch=SLICE_DEPTH * (width + band * uses_amx) * float32.itemsize,
        )
        self.workspace = self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs, self._axes)


ALGORITHMS: Algorithms = {
    MatMul: [
        Algorithm("amx", partial(MatMulPlan, uses_amx=True), _amx_refusal),
        Algorithm("panels", MatMulPlan, _refusal),
    ]
}
