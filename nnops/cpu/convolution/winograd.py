"""Winograd convolution. A task transforms a block of tiles, multiplies, and transforms back, all in cache."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution import winograd
from nnops._core.convolution.problem import Convolution
from nnops.cpu.convolution.dots import PAIRS, dot_for
from nnops.cpu.convolution.indirect import IndirectPlan
from nnops.cpu.convolution.plan import ConvolutionPlan, layout_cycles
from nnops.cpu.convolution.quantized import dense_operands, dense_tiles
from nnops.cpu.convolution.tiles import Tile
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel, if_flagged

_SCRATCH_BYTES = 2**20 - 2**16  # for each thread
# Of a block's transformed input, unless that leaves too few tiles to share the weights.
_TRANSFORMED_BYTES = 2**18
_BLOCK_FILTERS = 32
_CACHED_WEIGHTS = 2**24  # bytes; more come from main memory


class Config(NamedTuple):
    outputs: tuple[int, int]
    kernel: tuple[int, int]
    tile: Tile

    @property
    def points(self) -> int:
        return math.prod(m + k - 1 for m, k in zip(self.outputs, self.kernel, strict=True))

    def __str__(self) -> str:
        return "F({}x{}, {}x{}), {}".format(*self.outputs, *self.kernel, self.tile)


def _shapes(problem: Convolution) -> list[tuple[int, int]]:
    """F(2x2, 3x3) only adds and halves, and so is exact on integers."""
    return winograd.output_tiles(problem) if problem.quants is None else [(2, 2)]


def _tile_counts(problem: Convolution, config: Config) -> tuple[int, int]:
    rows, columns = config.outputs
    return problem.rows.tile_count(rows), problem.columns.tile_count(columns)


def _rows(block: int, tile: Tile) -> int:
    """The rows of scratch that a block's register tiles touch. The smallest tile has two fewer than the largest."""
    return max(block, ceil_div(block, tile.pixels) * (tile.pixels - 2))


def _most_tiles(problem: Convolution, config: Config) -> int:
    """As many as a thread's scratch memory holds."""
    per_tile = config.points * (problem.group_channels + 32 + max(_BLOCK_FILTERS, config.tile.filters))
    rows = min(_SCRATCH_BYTES // (per_tile * problem.sum_dtype().itemsize) - 1, 4 * config.tile.pixels)
    return next((block for block in range(rows, 0, -1) if _rows(block, config.tile) <= rows), 0)


def _block(problem: Convolution, config: Config) -> int:
    tiles = problem.images * math.prod(_tile_counts(problem, config))
    tile_bytes = config.points * problem.group_channels * problem.sum_dtype().itemsize
    most = min(max(_TRANSFORMED_BYTES // tile_bytes, 3 * config.tile.pixels), _most_tiles(problem, config))
    return ceil_div(tiles, ceil_div(tiles, most)) if tiles else 1


def configs(problem: Convolution) -> list[Config]:
    kernel, filters = (problem.rows.kernel, problem.columns.kernel), problem.group_filters
    tile = min(dense_tiles(problem), key=lambda tile: tile.cycles(filters))
    found = [Config(outputs, kernel, tile) for outputs in _shapes(problem)]
    fitting = [config for config in found if _most_tiles(problem, config)]
    return sorted(fitting, key=lambda config: _sized_cycles(problem, config))


def _sized_cycles(problem: Convolution, config: Config) -> float:
    """Small images waste much of a large tile, and use each of its many weights only a few times."""
    tiles, block = problem.images * math.prod(_tile_counts(problem, config)), _block(problem, config)
    weight_bytes = (
        config.points * problem.group_channels * problem.group_filters * problem.sum_dtype().itemsize
    )
    fetching = weight_bytes / (12 if weight_bytes <= _CACHED_WEIGHTS else 5)
    arithmetic = max(block, config.tile.pixels - 2) * _tile_cycles(problem, config)
    return ceil_div(tiles, block) * max(arithmetic, fetching) + (0 if problem.keeps_weights else 2 * fetching)


def _tile_cycles(problem: Convolution, config: Config) -> float:
    channels, filters = problem.group_channels, problem.group_filters
    transforms = 5 * (channels + filters) / config.tile.lanes + 6
    return config.points * (channels * config.tile.cycles(filters) + transforms)


def cycles(problem: Convolution, config: Config) -> float:
    """Equal for every config, so that the first of `configs` is chosen. They share one compiled kernel."""
    per_pixel = min(_tile_cycles(problem, c) / math.prod(c.outputs) for c in configs(problem))
    return per_pixel + layout_cycles(problem)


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
        panels, block = ceil_div(problem.group_filters, tile.filters), _block(problem, config)
        down, across = _tile_counts(problem, config)
        common = dict(
            shape=shapes.index(config.outputs), points=config.points, channels=channels, panels=panels
        )

        self._weights_size = size = panels * config.points * channels * tile.filters
        self._transform = Kernel(
            "winograd.transform_weights", shared | dict(dtype=dtype), common, panels, size // 2
        )

        # Rows and planes are an odd number of cache lines apart, so that they spread over the cache's sets.
        line, tiles = 64 // dtype.itemsize, problem.images * down * across
        panel_block = min(panels, max(1, _BLOCK_FILTERS // tile.filters))
        rows, input_row = _rows(block, tile), (ceil_div(channels // self.terms, line) | 1) * line
        input_plane, sums_row = (rows | 1) * input_row, panel_block * tile.filters
        sums_plane = (ceil_div(rows * sums_row, line) | 1) * line
        panel_blocks = ceil_div(panels, panel_block)
        sizes = common | problem.window_sizes() | self.sizes
        sizes |= dict(
            pixel_step=self.stage_by_pixels(problem), tiles=tiles, tiles_down=down, tiles_across=across
        )
        sizes |= dict(
            words=channels // self.terms, block=block, panel_block=panel_block, panel_blocks=panel_blocks
        )
        sizes |= dict(tile_height=config.outputs[0], tile_width=config.outputs[1])
        sizes |= dict(input_row=input_row, input_plane=input_plane, sums_row=sums_row, sums_plane=sums_plane)
        self.kernel = Kernel(
            "winograd.winograd",
            self.constants | shared | dict(pixels=tile.pixels, is_narrow=channels < tile.lanes),
            sizes,
            ceil_div(tiles, block) * panel_blocks,
            int(tiles * _tile_cycles(problem, config)),
            config.points * (input_plane + sums_plane) * dtype.itemsize,
        )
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

        def repair() -> None:  # the transforms have spread it over whole tiles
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
