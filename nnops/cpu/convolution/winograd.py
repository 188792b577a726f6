"""Winograd convolution. It transforms tiles of the input, multiplies, and transforms back."""

import math
from functools import cached_property, partial

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution import winograd
from nnops._core.convolution.problem import Convolution
from nnops.cpu.convolution import indirect
from nnops.cpu.convolution.dots import PAIRS, dot_for
from nnops.cpu.convolution.indirect import IndirectPlan
from nnops.cpu.convolution.plan import ConvolutionPlan, depends_on_size, layout_cycles, with_cold_weights
from nnops.cpu.convolution.quantized import dense_operands, dense_tiles
from nnops.cpu.convolution.winograd_blocking import Config, Work, cycles_on_one_thread, schedule, tile_counts
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel, if_flagged


def _shapes(problem: Convolution) -> list[tuple[int, int]]:
    """F(2x2, 3x3) only adds and halves, and so is exact on integers."""
    return winograd.output_tiles(problem) if problem.quants is None else [(2, 2)]


def _costed_configs(problem: Convolution) -> list[tuple[float, Config, Work]]:
    """The best first. Small images waste much of a large tile, and use each of its many weights only a few times."""
    kernel, filters = (problem.rows.kernel, problem.columns.kernel), problem.group_filters
    tile, found = min(dense_tiles(problem), key=lambda tile: tile.cycles(filters)), []
    for outputs in _shapes(problem):
        work = Work.of(problem, config := Config(outputs, kernel, tile))
        if work.most_tiles():
            cost = with_cold_weights(problem, cycles_on_one_thread(work), work.weight_bytes)
            found.append((cost, config, work))
    return sorted(found)


def configs(problem: Convolution) -> list[Config]:
    return [config for _, config, _ in _costed_configs(problem)]


def cycles(problem: Convolution, config: Config) -> float:
    """Equal for every config, so that the first of `configs` is chosen. They share one compiled kernel."""
    costed, tile = _costed_configs(problem), config.tile
    if depends_on_size(problem):
        return indirect.cycles(problem, tile) * costed[0][0] / indirect.sized_cycles(problem, tile)
    on_large_images = min(work.tile_cycles / math.prod(each.outputs) for _, each, work in costed)
    return on_large_images + layout_cycles(problem)


def _transformed_pairs(panels: HostArray, count: int) -> HostArray:
    """The transform of int16 weights. Its matrix is doubled to make it whole, so the sums are four times too large."""
    matrix = np.int16(2 * np.array(winograd.transform(2, 3).weights))
    taps = panels.view(np.int16).reshape(count, 3, 3, -1)
    points = aligned_empty(taps.size // 9 * 16, np.int16)
    np.einsum(
        "bj,pajn->pabn", matrix, np.einsum("ai,pijn->pajn", matrix, taps), out=points.reshape(count, 4, 4, -1)
    )
    return points


class WinogradPlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, config: Config) -> None:
        dtype, tile, channels = problem.sum_dtype(), config.tile, problem.group_channels
        super().__init__(problem, 1, tile.filters, dense_operands(problem, tile, channels))
        self._problem, self._tile = problem, tile
        self.packing += str(config.outputs)
        shapes = tuple(_shapes(problem))
        shared = dict(shapes=shapes, kernel=config.kernel, vectors=tile.vectors, lanes=tile.lanes)
        work, panels = Work.of(problem, config), ceil_div(problem.group_filters, tile.filters)
        common = dict(
            shape=shapes.index(config.outputs), points=config.points, channels=channels, panels=panels
        )
        common["slices_kernel"] = problem.slices.kernel

        self._weights_size = size = panels * config.points * work.terms * tile.filters
        self._transform = Kernel(
            "winograd.transform_weights", shared | dict(dtype=dtype), common, panels, size // 2
        )

        _, block, is_phased = schedule(work)
        layout, (down, across) = work.layout(block, self.terms), tile_counts(problem, config)
        sizes = common | problem.window_sizes() | self.sizes | layout._asdict()
        sizes |= dict(pixel_step=self.stage_by_pixels(problem), words=channels // self.terms, block=block)
        sizes |= dict(tiles=work.tiles, tiles_down=down, tiles_across=across)
        sizes |= dict(tile_height=config.outputs[0], tile_width=config.outputs[1])
        sizes |= dict(group_panels=work.group_panels, groups=work.groups, is_phased=is_phased)
        constants = self.constants | shared
        constants |= dict(pixels=tile.pixels, is_narrow=channels < tile.lanes, is_3d=problem.is_3d)
        kernel = partial(
            Kernel, "winograd.winograd", constants, sizes, cost=int(work.tiles * work.tile_cycles)
        )
        memory = work.memory(layout, is_phased)
        if is_phased:
            barriers = work.tiles, work.tiles + work.points * work.groups
            self.kernel = kernel(barriers[1] + work.tiles * work.groups, barriers=barriers, shared=memory)
        else:
            self.kernel = kernel(ceil_div(work.tiles, block) * work.groups, scratch=memory)
        self.workspace += self.kernel.workspace
        self._zeros = self.padding(round_up(channels, tile.lanes))

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels(), *[self._transform] * (self._problem.quants is None)]

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        panels, bias = super().pack(*weights)
        if self._problem.quants is not None:
            return _transformed_pairs(panels, ceil_div(self._problem.filters, self._tile.filters)), bias
        transformed = aligned_empty(self._weights_size, panels.dtype)
        self._transform(transformed, panels)
        return transformed, bias, *weights

    @cached_property
    def _exact(self) -> IndirectPlan:
        return IndirectPlan(self._problem, self._tile)

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        met_non_finite = np.zeros(1, np.int64)
        self.kernel(*self.operands(out, x, packed), self._zeros, met_non_finite)

        def repair() -> None:  # the transforms have spread a NaN or an infinity over whole tiles
            _, weights, residual = self._problem.sorted_inputs((x, *packed[2:]))
            self._exact.run_packed(out, x, (*self._exact.pack(*map(np.asarray, weights)), *residual))

        if_flagged(met_non_finite, repair)


def _is_exact_in_pairs(problem: Convolution) -> bool:
    """Whether a quantized layer's direct form multiplies int16 pairs too, and four times its sums fit in int32."""
    if problem.quants is None or problem.is_3d or problem.groups > 1 or dot_for(problem) != PAIRS:
        return False
    channels = problem.group_channels
    is_plain = all((axis.kernel, axis.stride) == (3, 1) for axis in problem.axes)
    fills_vectors = channels % 2 == 0 and channels >= target.host().lanes(PAIRS.x)
    return is_plain and fills_vectors and problem.quants.largest_sum(problem.depth) < 2**29


def _refusal(problem: Convolution) -> str | None:
    if not _is_exact_in_pairs(problem) and (reason := winograd.refusal(problem)):
        return reason
    if not configs(problem):
        return f"{problem.group_channels} channels don't fit in a thread's scratch memory"
    return None


WINOGRAD = Algorithm[Convolution]("winograd", WinogradPlan, _refusal, configs, cycles)
