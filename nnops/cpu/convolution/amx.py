"""Dense layers on Intel's matrix unit, AMX: bytes exactly, and floats as sums of products of bfloat16 parts."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import float32, int8, int32
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.winograd import MIN_CHANNELS
from nnops.cpu.convolution.amx_blocks import (
    AXES,
    LANES,
    LINE,
    PANEL,
    ROWS,
    Layer,
    axes_of,
    best_blocks,
    margin,
    phases,
)
from nnops.cpu.convolution.dots import Dot
from nnops.cpu.convolution.plan import OneKernelPlan, depends_on_size, layout_cycles
from nnops.cpu.convolution.quantized import QuantizedOperands
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import threads_for

_MANY_WEIGHTS = 2**17
_MIN_OPERATIONS = 2**26  # a smaller layer waits for memory, and gains less than splitting its input costs
_MIN_BYTE_DEPTH = 256  # a shallower layer spends its time on requantizing, which other kernels do faster
_MAX_PATCH_BYTES = 2**22
_MAX_WIDENING = 3  # of an image's area, by the window's reach
_CHUNKS_AHEAD = 32  # how far staging prefetches the input
# In the cycles of the other algorithms' costs, as measured on a CPU whose cores are all busy: for a step of one
# position, by the number of parts; for its epilogue with one panel; and to stage one of its chunks.
_STEP_COST, _PANEL_COST, _CHUNK_COST = {1: 4, 2: 8.4, 3: 23.5}, 9, 25


class Config(NamedTuple):
    operands: str
    parts: int  # into which each is split

    def __str__(self) -> str:
        products = math.comb(self.parts + 1, 2)
        return f"{self.operands} x{products}" if products > 1 else self.operands


def _is_linear(problem: Convolution) -> bool:
    return all(axis.size == 1 for axis in problem.axes)


def _configs(problem: Convolution) -> list[Config]:
    """Two parts give each layer an error of 4e-6, where float32 has about 2e-7.

    A deep convolutional network multiplies the errors of its first layers a hundredfold. Those are its smallest, so
    small convolutions get a third part, which costs them little memory.
    """
    if problem.quants is not None:
        return [Config("int8", 1)]
    if problem.precision == "fast" and problem.result.dtype == float32:
        return [Config("bfloat16", 1)]
    is_enough = _is_linear(problem) or problem.w.size >= _MANY_WEIGHTS or problem.result.dtype != float32
    return [Config("bfloat16", 2 if is_enough else 3)]


def _layer(problem: Convolution, config: Config) -> Layer:
    chunks = ceil_div(problem.group_channels, LINE if problem.quants else 2 * LANES)
    return Layer(axes_of(problem), chunks, config.parts, ceil_div(problem.filters, PANEL))


def cycles(problem: Convolution, config: Config) -> float:
    layer = _layer(problem, config)
    products = layer.panels * (layer.steps * _STEP_COST[layer.parts] + _PANEL_COST)
    staging = float(layer.chunks * _CHUNK_COST)
    if depends_on_size(problem):  # the patches hold all the padding, and the tiles multiply it
        blocks = best_blocks(layer, 1)
        products *= blocks.count * blocks.tiles * ROWS / problem.pixels
        staging *= blocks.count * blocks.phases * blocks.positions / problem.pixels
    return products + staging + layout_cycles(problem)


class AmxPlan(OneKernelPlan):
    may_overwrite_residual = True

    def __init__(self, problem: Convolution, config: Config) -> None:
        channels, operands = problem.group_channels, None
        if problem.quants is not None:
            operands = QuantizedOperands(
                problem, 1, PANEL, LANES, Dot(problem.quants.x.dtype, int8), channels
            )
        super().__init__(problem, 1, PANEL, operands)
        self._layer = layer = _layer(problem, config)
        cost = int(best_blocks(layer, 1).cycles(1))
        self._blocks = blocks = best_blocks(layer, threads_for(cost))
        self._padding = self.padding(channels)
        self.packing += f" amx {config}"
        if problem.filters % PANEL == 0 or not problem.has_residual:
            self.share_kernel(problem)

        common = dict(channels=channels, chunks=layer.chunks, parts=layer.parts, panels=layer.panels)
        common["taps"] = layer.taps
        self._words = layer.panels * layer.panel_bytes // 4
        self._split = Kernel("bfloat.split_weights", {}, common, layer.panels, self._words)

        threads, table_words = threads_for(cost), 3 * math.prod(blocks.extents)
        panel_block, pixel_step = blocks.task_panels(threads), self.stage_by_pixels(problem)
        tasks = blocks.count * (panel_blocks := ceil_div(layer.panels, panel_block))
        sizes = self.sizes | common | self._geometry()
        sizes |= dict(
            pixel_step=pixel_step,
            input_pixels=problem.x.size // channels,
            input_ahead=ceil_div(_CHUNKS_AHEAD, blocks.slice_chunks) * layer.axes[-1].stride * pixel_step,
            panel_block=panel_block,
            panel_blocks=panel_blocks,
            tasks=tasks,
            threads=min(threads, tasks),
            table_words=table_words,
            longest_run=max(4, ceil_div(ROWS, blocks.slice_chunks * layer.taps)),
        )
        scratch = blocks.patch_bytes + panel_block * blocks.partial_bytes + 2 * 8 * table_words
        self.kernel = Kernel("amx.product", self.constants, sizes, tasks, cost, scratch)
        self.workspace += self.kernel.workspace

    def _geometry(self) -> dict[str, int]:
        blocks = self._blocks
        sizes = dict(
            phases=blocks.phases,
            positions=blocks.positions,
            plane_lines=blocks.plane,
            patch_bytes=blocks.patch_bytes,
            slice_chunks=blocks.slice_chunks,
            partial_bytes=blocks.partial_bytes,
        )
        for name, axis, extent, count, room in zip(
            AXES, self._layer.axes, blocks.extents, blocks.counts, blocks.sides, strict=True
        ):
            own = dict(size=axis.size, stride=axis.stride, before=axis.before, out=axis.out)
            own |= dict(extent=extent, blocks=count, room=room)
            sizes |= {f"{name}_{key}": value for key, value in own.items()}
        return sizes

    @cached_property
    def _offsets(self) -> HostArray:
        """For each step of a slice, its bytes from the start of the patch, and then each phase's remainders."""
        layer, blocks = self._layer, self._blocks
        lines = np.add.outer(
            np.arange(blocks.slice_chunks) * layer.parts * blocks.plane, [*blocks.tap_positions()]
        )
        remainders = [*itertools.product(*map(phases, layer.axes))]
        return np.concatenate([lines * LINE, remainders], axis=None, dtype=np.int64)

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels(), *[self._split] * (self._quantized is None)]

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        """Panels of (chunks, taps, parts, words of a chunk, filters), the bias, and the weights' gain."""
        (panels, bias), layer = super().pack(*weights), self._layer
        words, gain = aligned_empty(self._words, int32), np.ones(1, float32)
        if self._quantized is None:
            self._split(words, gain, panels)
            return words, bias, gain
        by_chunk = words.reshape(layer.panels, layer.chunks, layer.taps, LANES, PANEL)
        by_tap, by_chunk[:, -1] = panels.reshape(layer.panels, layer.taps, -1, PANEL), 0
        for chunk in range(layer.chunks):
            own = by_tap[:, :, chunk * LANES : (chunk + 1) * LANES]
            by_chunk[:, chunk, :, : own.shape[2]] = own
        return words, bias, gain

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self.kernel(*self.operands(out, x, packed), packed[2], self._padding, self._offsets)


def _refusal(problem: Convolution) -> str | None:
    if not target.host().has_amx:
        return "the CPU has no AMX, or may not use it"
    if problem.groups > 1 or problem.group_channels < MIN_CHANNELS or not problem.y.size:
        return f"it needs one group of {MIN_CHANNELS} input channels or more"
    if problem.quants is not None:
        if problem.quants.table or problem.epilogue.residual_gap < 0:
            return "it looks no results up in a table, and repeats no residual"
        if not problem.has_byte_products or problem.depth < _MIN_BYTE_DEPTH:
            return f"of integers it multiplies only bytes, {_MIN_BYTE_DEPTH} or more to a sum"
    elif problem.x.dtype.kind != "f" or problem.sum_dtype() != float32 or problem.precision == "strict":
        return 'its products are less exact than integers, float64 and precision="strict" need'
    # Any number of rows then shares one packed copy of the weights.
    is_large_matrix = problem.keeps_weights and _is_linear(problem) and problem.w.size >= _MANY_WEIGHTS
    if problem.flops < _MIN_OPERATIONS and not is_large_matrix:
        return "the layer is too small"
    if math.prod(1 + margin(axis) / axis.out for axis in problem.axes) > _MAX_WIDENING:
        return "most of the products would fall in the margins"
    layer = _layer(problem, *_configs(problem))
    if not problem.is_pointwise and best_blocks(layer, 1).patch_bytes > _MAX_PATCH_BYTES:
        return "the window doesn't fit in a thread's scratch memory"
    return None


AMX = Algorithm[Convolution]("amx", AmxPlan, _refusal, _configs, cycles)


def beats(problem: Convolution, other: Algorithm[Convolution]) -> bool:
    if _refusal(problem):
        return False
    return cycles(problem, *_configs(problem)) < other.cost(problem, other.best_config(problem))
