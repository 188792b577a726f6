"""Depthwise convolution: each lane of a vector is one output channel."""

from typing import NamedTuple

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution, unless_depthwise
from nnops.cpu.convolution.plan import TASK_COST, ConvolutionPlan, layout_cycles
from nnops.cpu.convolution.quantized import QuantizedOperands, float_sums
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel

_MIN_CHUNK = 16  # in tiles


class Tile(NamedTuple):
    """One vector of channels for `rows` by `columns` outputs. If it `slides`, its outputs share their loads."""

    rows: int
    columns: int
    lanes: int
    slides: bool

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.lanes}{', sliding' if self.slides else ''}"


def tiles(problem: Convolution) -> list[Tile]:
    host, axes = target.host(), problem.axes
    lanes = host.lanes(float_sums(problem))
    found = [Tile(1, 7, lanes, False)]
    # Sliding compiles the window in, so it is kept to the windows that networks use.
    if problem.group_filters == 1 and all(
        a.kernel in (3, 5, 7) and a.stride <= 2 and a.dilation == 1 for a in axes
    ):
        for rows, columns in ((1, 7), (2, 4), (2, 7)):
            if rows * (columns + problem.columns.kernel) + 1 <= host.vector_registers:
                found.append(Tile(rows, columns, lanes, True))
    return found


def cycles(problem: Convolution, tile: Tile) -> float:
    rows, columns, outputs = problem.rows, problem.columns, tile.rows * tile.columns
    loads = outputs * problem.taps
    if tile.slides:
        loads = (
            problem.slices.kernel
            * ((tile.rows - 1) * rows.stride + rows.kernel)
            * ((tile.columns - 1) * columns.stride + columns.kernel)
        )
    loads += tile.rows * problem.taps  # of weights
    gathering = tile.lanes if problem.group_filters > 1 else 1
    per_vector = problem.taps / 2 + gathering * loads / outputs / 2 + 2
    return ceil_div(problem.filters, tile.lanes) * per_vector + layout_cycles(problem)


class DepthwisePlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        operands = problem.quants and QuantizedOperands(problem, 1, tile.lanes, tile.lanes)
        super().__init__(problem, 1, tile.lanes, operands)
        # A strip is a row of tiles or, if that is long, a chunk of one.
        tile_cost = tile.rows * tile.columns * cycles(problem, tile)
        chunks = ceil_div(problem.columns.out, tile.columns * max(_MIN_CHUNK, int(4 * TASK_COST / tile_cost)))
        chunk = round_up(ceil_div(problem.columns.out, chunks), tile.columns)
        chunks, down = ceil_div(problem.columns.out, chunk), ceil_div(problem.rows.out, tile.rows)
        strip_cost = int(chunk // tile.columns * tile_cost)
        band = ceil_div(TASK_COST // 2, strip_cost)
        count = problem.images * problem.slices.out * down * chunks
        sizes = problem.window_sizes() | self.sizes | dict(pixel_step=self.stage_by_pixels(problem))
        sizes |= dict(
            strips=count, down=down, chunk=chunk, chunks=chunks, band=band, multiplier=problem.group_filters
        )
        window = tuple((axis.kernel, axis.stride) for axis in (problem.slices, problem.rows, problem.columns))
        constants = self.constants | dict(rows=tile.rows, columns=tile.columns, lanes=tile.lanes)
        constants |= dict(window=window if tile.slides else None, has_multiplier=problem.group_filters > 1)
        constants["has_tail"] = problem.group_filters == 1 and problem.filters % tile.lanes > 0
        self.kernel = Kernel(
            "depthwise.depthwise", constants, sizes, ceil_div(count, band), count * strip_cost
        )
        self.zeros = self.padding(round_up(problem.groups, tile.lanes))

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels()]

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self.kernel(out, self.staged(x), *packed, self.zeros)


def _refusal(problem: Convolution) -> str | None:
    return "it adds no residual" if problem.has_residual else unless_depthwise(problem)


DEPTHWISE = Algorithm[Convolution]("direct", DepthwisePlan, _refusal, tiles, cycles)
