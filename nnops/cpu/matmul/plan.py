"""Stacked products, as attention has them: each task packs the panels of `b` that it needs as it goes."""

import math

from nnops._base.dtypes import float32
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.matmul.problem import MatMul
from nnops.cpu.convolution.tiles import widest_tile
from nnops.cpu.runtime.pool import Kernel

_MAX_DEPTH = 4096  # a panel of the whole depth then still fits the second-level cache
_BLOCK_ELEMENTS = 2**16  # of `a`, which a task reads again for each panel
_MIN_BLOCK_ROWS = 96  # so that packing takes a small part of a task's time
_ENOUGH_TASKS = 16


def _refusal(problem: MatMul) -> str | None:
    a, b = problem.a, problem.b
    if problem.result.dtype != float32 or not 1 < problem.depth <= _MAX_DEPTH:
        return f"it takes float32, and a depth from 2 to {_MAX_DEPTH}"
    if a.strides[-1] != 1 or 1 not in b.strides[-2:] or len(problem.stack()[0]) > 2:
        return "it takes contiguous rows on the left, contiguous rows or columns on the right, and two stacking axes"
    return None


class MatMulPlan(Plan):
    is_recordable = True

    def __init__(self, problem: MatMul, config: None) -> None:
        tile, (rows, columns), depth = widest_tile(float32), problem.result.shape[-2:], problem.depth
        stack, strides = problem.stack()
        (a_outer, a_inner), (b_outer, b_inner) = ((0, 0, *steps)[-2:] for steps in strides)
        matrices = math.prod(stack)
        most = max(_MIN_BLOCK_ROWS, min(_BLOCK_ELEMENTS // depth, rows * matrices // _ENOUGH_TASKS))
        block = round_up(ceil_div(rows, ceil_div(rows, most)), tile.pixels)
        sizes = dict(rows=rows, columns=columns, depth=depth, block=block, blocks=ceil_div(rows, block))
        sizes |= dict(
            inner=(1, *stack)[-1], a_outer=a_outer, a_inner=a_inner, b_outer=b_outer, b_inner=b_inner
        )
        sizes |= dict(
            a_row=problem.a.strides[-2], b_row=problem.b.strides[-2], b_column=problem.b.strides[-1]
        )
        self._kernel = Kernel(
            "matmul.stacked",
            dict(dtype=float32, rows=tile.pixels, vectors=tile.vectors, lanes=tile.lanes),
            sizes,
            tasks=matrices * sizes["blocks"],
            cost=int(matrices * rows * depth * tile.cycles(columns)),
            scratch=depth * tile.filters * float32.itemsize,
        )
        self.workspace = self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs)


ALGORITHMS: Algorithms = {MatMul: [Algorithm("panels", MatMulPlan, _refusal)]}
