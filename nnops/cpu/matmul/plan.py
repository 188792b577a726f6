"""Stacked products on operands of any strides: each task packs the panels of `b` that it needs as it goes."""

from functools import partial

import numpy as np

from nnops._base.dtypes import DType, float16, float32, float64, int8, int32
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.matmul.problem import IntegerMatMul, MatMul
from nnops.cpu.convolution.amx_blocks import NEEDS_AMX, PANEL, parts_on_amx
from nnops.cpu.convolution.tiles import Tile, widest_tile
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for

SLICE_DEPTH = 256
# In rows. Their slice of `a`, which is read again for each panel, stays in the second-level cache.
_MAX_BAND = 256
_TASKS_PER_THREAD = 4
_MIN_AMX_SIDE = 32  # below this, splitting the operands takes as long as multiplying them in vectors
_MAX_STRIP = 512  # columns, whose sums stay in the second-level cache from slice to slice
_NARROW_HEAD = 32  # columns. Attention with such heads would leave half of a wider tile empty.


def _refusal(dtypes: tuple[DType, ...], problem: MatMul) -> str | None:
    fits = problem.result.dtype in dtypes and problem.depth
    return None if fits else "it takes another dtype, and some depth"


def _amx_refusal(problem: MatMul) -> str | None:
    if not parts_on_amx(problem.result.dtype, problem.precision):
        return NEEDS_AMX
    shortest = min(*problem.result.shape[-2:], problem.depth)
    return "the matrices are too small" if shortest < _MIN_AMX_SIDE else None


def _cost(problem: MatMul, tile: Tile) -> int:
    rows, columns = problem.result.shape[-2:]
    return int(problem.stack().matrices * (rows + 8) * (problem.depth + 8) * tile.cycles(columns))


def _blocks(
    problem: MatMul, height: int, width: int, cost: int, stages_left: bool
) -> tuple[dict[str, int], int]:
    """The sizes, for tasks that take a band of rows by a strip of columns in such tiles, and the number of tasks."""
    (rows, columns), stack = problem.result.shape[-2:], problem.stack()
    band = round_up(ceil_div(rows, ceil_div(rows, _MAX_BAND)), height)
    bands = ceil_div(rows, band)
    # Further tasks come from cutting the columns. That packs nothing twice, but may stage `a` again.
    strips = ceil_div(_TASKS_PER_THREAD * threads_for(cost), stack.matrices * bands)
    if stages_left:
        strips = max(ceil_div(strips, 2), ceil_div(columns, _MAX_STRIP))
    strip = round_up(ceil_div(columns, strips), width)
    sizes = problem.sizes() | dict(rank=len(stack.axes), band=band, bands=bands)
    sizes |= dict(strip=strip, strips=ceil_div(columns, strip))
    return sizes, stack.matrices * bands * sizes["strips"]


class _StackPlan(Plan):
    is_recordable = True

    def __init__(self, problem: MatMul, kernel: Kernel) -> None:
        self._kernel, self.workspace = kernel, kernel.workspace
        self._axes = np.array(problem.stack().axes, np.int64)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]


class MatMulPlan(_StackPlan):
    def __init__(self, problem: MatMul, config: None, uses_amx: bool = False) -> None:
        dtype = problem.result.dtype
        tile = widest_tile(dtype)
        cost, parts = _cost(problem, tile), parts_on_amx(dtype, problem.precision)
        height, width = (PANEL, PANEL) if uses_amx else (tile.pixels, tile.filters)
        sizes, tasks = _blocks(problem, height, width, cost, stages_left=uses_amx)
        constants = dict(
            dtype=dtype, rows=tile.pixels, vectors=tile.vectors, lanes=tile.lanes, amx_parts=parts
        )
        scratch = SLICE_DEPTH * (width + sizes["band"] * uses_amx) * dtype.itemsize
        super().__init__(
            problem,
            Kernel("matmul.stacked", constants, sizes | dict(uses_amx=uses_amx), tasks, cost, scratch),
        )

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs, self._axes)


class WideningPlan(_StackPlan):
    """For bytes and float16."""

    def __init__(self, problem: MatMul, config: None) -> None:
        dtype, tile = problem.result.dtype, widest_tile(float32)
        if tile.filters > _NARROW_HEAD:
            tile = Tile(tile.pixels * 2, tile.vectors // 2, tile.lanes)
        cost = _cost(problem, tile) // (2 if dtype == int32 else 1)
        sizes, tasks = _blocks(problem, tile.pixels, tile.filters, cost, stages_left=True)
        sizes |= dict(a_is_signed=problem.a.dtype == int8, b_is_signed=problem.b.dtype == int8)
        constants = dict(dtype=dtype, rows=tile.pixels, vectors=tile.vectors, lanes=tile.lanes)
        sums = sizes["band"] * sizes["strip"] if dtype == float16 else 0
        scratch = (SLICE_DEPTH * (tile.filters + sizes["band"]) + sums) * float32.itemsize
        super().__init__(problem, Kernel("widening.stacked", constants, sizes, tasks, cost, scratch))

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        # Without zero points, the last two are not read.
        self._kernel(self._axes, out, *inputs[:2], *inputs[-2:])


ALGORITHMS: Algorithms = {
    MatMul: [
        Algorithm("amx", partial(MatMulPlan, uses_amx=True), _amx_refusal),
        Algorithm("panels", MatMulPlan, partial(_refusal, (float32, float64))),
        Algorithm("widening", WideningPlan, partial(_refusal, (float16,))),
    ],
    IntegerMatMul: [Algorithm("widening", WideningPlan)],
}
