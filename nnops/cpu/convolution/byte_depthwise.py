"""Quantized depthwise layers on a CPU that multiplies four bytes in a lane: a column of the window at a time."""

from dataclasses import replace
from typing import NamedTuple

from nnops._base.dtypes import int32
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution, unless_depthwise
from nnops.cpu.convolution.dots import dot_for
from nnops.cpu.convolution.plan import TASK_COST, ConvolutionPlan, layer_traits
from nnops.cpu.convolution.quantized import QuantizedOperands
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

WORD_ROWS = 4  # of the input, whose bytes share a word
_MAX_SIDE = 8  # the window is compiled in
_MAX_REACH = 256  # columns of input under one window
_CHUNK = 64  # columns of input, whose words stay in the first-level cache


class Panel(NamedTuple):
    """The channels that are worked on together."""

    vectors: int
    lanes: int

    @property
    def channels(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.channels} channels, dot products"


def _refusal(problem: Convolution) -> str | None:
    if reason := unless_depthwise(problem):
        return reason
    dot, rows, columns = dot_for(problem), problem.rows, problem.columns
    if dot is None or dot.terms != WORD_ROWS or problem.has_residual:
        return "it takes bytes with symmetric weights, and adds no residual"
    if problem.is_3d or problem.plane > 1 or problem.group_filters > 1 or problem.filters % WORD_ROWS:
        return "it takes images with channels last, a multiple of four of them, and no multiplier"
    fits = 1 < rows.kernel <= _MAX_SIDE and columns.kernel <= _MAX_SIDE and columns.span(1) <= _MAX_REACH
    return None if fits else "the window is too flat or too large"


def _panels(problem: Convolution) -> list[Panel]:
    return [Panel(vectors, target.host().lanes(int32)) for vectors in (4, 3, 2, 1)]


def _cycles(problem: Convolution, panel: Panel) -> float:
    """The results of more vectors narrow to bytes together, and a panel that overhangs takes masks and a copy."""
    words, columns = ceil_div(problem.rows.kernel, WORD_ROWS), problem.columns
    per_vector = words * (columns.kernel / 2 + columns.stride) + 1 + 1 / panel.vectors
    overhangs = problem.filters % panel.channels > 0
    return ceil_div(problem.filters, panel.channels) * panel.vectors * per_vector + 4 * overhangs


class ByteDepthwisePlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, panel: Panel) -> None:
        rows, columns = problem.rows, problem.columns
        by_columns = replace(problem, w=problem.w.permuted((0, 2, 1, 3)))
        operands = QuantizedOperands(
            by_columns, 1, panel.channels, panel.lanes, dot_for(problem), rows.kernel
        )
        operands.reads_in_place = operands.x_dtype == problem.x.dtype
        super().__init__(problem, 1, panel.channels, operands)

        chunk = ceil_div(columns.out, ceil_div(columns.out * columns.stride, _CHUNK))
        panels, chunks = ceil_div(problem.filters, panel.channels), ceil_div(columns.out, chunk)
        pieces = problem.images * rows.out * chunks * panels
        cost = int(2 * problem.pixels * _cycles(problem, panel))
        band = even_band(pieces, TASK_COST * pieces // cost, cost)
        sizes = problem.window_sizes() | self.sizes | dict(pixel_step=self.stage_by_pixels(problem))
        sizes |= dict(pieces=pieces, band=band, panels=panels, chunk=chunk, chunks=chunks)
        constants = self.constants | panel._asdict() | dict(window=(rows.kernel, columns.kernel))
        constants["overhangs"] = problem.filters % panel.channels > 0
        words = columns.span(chunk) * ceil_div(rows.kernel, WORD_ROWS) * panel.channels
        self._kernel = Kernel(
            "byte_depthwise.by_columns",
            constants,
            sizes,
            ceil_div(pieces, band),
            cost,
            words * int32.itemsize,
        )
        self._padding = self.padding(panel.channels)
        self.workspace += self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel, *super().kernels()]

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self._kernel(out, self.staged(x), *packed, self._padding)


BYTE_DEPTHWISE = Algorithm[Convolution]("direct", ByteDepthwisePlan, _refusal, _panels, _cycles, layer_traits)
