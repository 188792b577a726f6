"""Products with block-quantized weights: row by row for a few rows, and by unpacked panels for more."""

import math
from typing import NamedTuple

from nnops._base.dtypes import DType, float32
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.matmul.blocks import BlockProduct
from nnops.cpu.convolution.tiles import widest_tile
from nnops.cpu.matmul.plan import SLICE_DEPTH
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

DOTS = 4  # the columns that are summed together, and so share their loads of x
_TASK_WEIGHTS = 2**16
_MAX_BAND = 384  # rows, for which a panel is unpacked once
# Cycles for one vector of weights: in a dot product with one row, and to unpack it into a panel.
_DOT_CYCLES, _UNPACK_CYCLES = 2, 4


class Format(NamedTuple):
    """How the weights are stored. It is compiled in."""

    bits: int
    block: int
    is_signed: bool
    zero_points: DType | None


class _BlocksPlan(Plan):
    is_recordable = True
    _kernel: Kernel

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs[:3], inputs[-1])  # without zero points, the scales stand in


def _format(problem: BlockProduct) -> Format:
    zero_points = problem.zero_points and problem.zero_points.dtype
    return Format(problem.bits, problem.block, problem.w.dtype.kind == "i", zero_points)


def _vectors(problem: BlockProduct) -> float:
    return problem.columns * problem.depth / target.host().lanes(float32)


def _dots_cycles(problem: BlockProduct, config: None = None) -> float:
    return _vectors(problem) * problem.rows * _DOT_CYCLES


def _panels_cycles(problem: BlockProduct, config: None = None) -> float:
    rows = round_up(problem.rows, widest_tile(float32).pixels)
    return _vectors(problem) * (_UNPACK_CYCLES * ceil_div(rows, _MAX_BAND) + rows / 2)


class DotsPlan(_BlocksPlan):
    def __init__(self, problem: BlockProduct, config: None) -> None:
        cost, groups = int(_dots_cycles(problem)), ceil_div(problem.columns, DOTS)
        strip = DOTS * even_band(groups, _TASK_WEIGHTS // (DOTS * problem.depth), cost)
        lanes = math.gcd(target.host().lanes(float32), problem.block * problem.bits // 8)
        constants, sizes = dict(stored=_format(problem), lanes=lanes), problem.sizes() | dict(strip=strip)
        self._kernel = Kernel("blocks.dots", constants, sizes, ceil_div(problem.columns, strip), cost)


class PanelsPlan(_BlocksPlan):
    def __init__(self, problem: BlockProduct, config: None) -> None:
        tile, cost = widest_tile(float32), int(_panels_cycles(problem))
        band = round_up(ceil_div(problem.rows, ceil_div(problem.rows, _MAX_BAND)), tile.pixels)
        strips = ceil_div(problem.columns, tile.filters)
        self._kernel = Kernel(
            "blocks.panels",
            dict(stored=_format(problem), rows=tile.pixels, vectors=tile.vectors, lanes=tile.lanes),
            problem.sizes() | dict(band=band, strips=strips),
            tasks=ceil_div(problem.rows, band) * strips,
            cost=cost,
            # The panel, and what it is unpacked from.
            scratch=2 * SLICE_DEPTH * tile.filters * float32.itemsize,
        )
        self.workspace = self._kernel.workspace


ALGORITHMS: Algorithms = {
    BlockProduct: [
        Algorithm("block_dots", DotsPlan, cost=_dots_cycles),
        Algorithm("block_panels", PanelsPlan, cost=_panels_cycles),
    ]
}
