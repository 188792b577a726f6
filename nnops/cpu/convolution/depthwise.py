"""Depthwise convolution, and that of groups no wider than a vector: each lane is one channel."""

import functools
import math
from typing import NamedTuple

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution, unless_depthwise
from nnops._core.window import Axis
from nnops.cpu.convolution.plan import TASK_COST, ConvolutionPlan, has_short_rows, layer_traits, layout_cycles
from nnops.cpu.convolution.quantized import QuantizedOperands, float_sums
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band, threads_for

_MAX_SLIDING_SIDE, _MAX_SLIDING_TAPS = 31, 1024
_WEIGHTS_IN_REGISTERS = 7  # of one row of a window
_CACHED_BYTES = 2**20  # smaller images gain less from prefetching than its instructions cost
_CACHE_WAYS, _WAY_BYTES = 8, 4096  # of the first level
_MIN_LANES = 4
_PART_STEP = 32  # channels: threads that share a tile don't share cache lines


class Tile(NamedTuple):
    """One vector of channels for `rows` by `columns` outputs. If it `slides`, its outputs share their loads."""

    rows: int
    columns: int
    lanes: int
    slides: bool

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.lanes}{', sliding' if self.slides else ''}"


def _lanes(problem: Convolution) -> int:
    """A few channels are better served by short vectors than by a masked one."""
    lanes = target.host().lanes(float_sums(problem))
    if problem.quants is None and problem.filters >= _MIN_LANES:
        return min(lanes, 1 << problem.filters.bit_length() - 1)
    return lanes


def _gathers(problem: Convolution) -> bool:
    """Whether each lane has to load its own channel. Otherwise any channel multiplier is a shuffle of one load."""
    multiplier, lanes = problem.group_filters // problem.group_channels, _lanes(problem)
    is_whole = problem.filters >= lanes and (problem.quants is None or problem.filters % lanes == 0)
    return multiplier > 1 and (lanes % multiplier > 0 or not is_whole)


def _can_slide(problem: Convolution) -> bool:
    """Sliding compiles the window in, so it is kept to the windows that networks use."""
    axes = [axis for axis in problem.axes if (axis.kernel, axis.stride) != (1, 1)]
    return (
        not _gathers(problem)
        and problem.filters >= _lanes(problem)  # a partly empty vector always goes tap by tap
        and 1 < problem.taps <= _MAX_SLIDING_TAPS
        and all(3 <= axis.kernel <= _MAX_SLIDING_SIDE and axis.stride <= 2 for axis in axes)
        and (len(axes) == 1 or all(axis.kernel % 2 for axis in axes))
    )


def tiles(problem: Convolution) -> list[Tile]:
    host, width = target.host(), problem.columns.kernel
    lanes = _lanes(problem)
    found = [Tile(1, 7, lanes, False)]
    if not _can_slide(problem):
        return found
    if width > _WEIGHTS_IN_REGISTERS:
        return found + [Tile(1, 7, lanes, True)] * (problem.columns.stride == 1)
    shapes = ((1, 7), (2, 4), (2, 7)) if problem.rows.kernel > 1 else ((1, 7),)
    fitting = [
        (rows, columns) for rows, columns in shapes if rows * (columns + width) < host.vector_registers
    ]
    return found + [Tile(*shape, lanes, True) for shape in fitting]


def _spaced(axis: Axis, tile: Tile) -> Axis:
    """The axis with the spacing of a tile's outputs as its dilation. Only outputs a dilation apart share inputs."""
    return axis if tile.slides else axis._replace(dilation=1)


def _tile_counts(problem: Convolution, tile: Tile) -> tuple[int, int]:
    rows, columns = _spaced(problem.rows, tile), _spaced(problem.columns, tile)
    return rows.tile_count(tile.rows), columns.tile_count(tile.columns)


def _pixels_read(problem: Convolution, tile: Tile) -> int:
    """How many pixels of input a sliding tile reads."""
    rows, columns = problem.rows, problem.columns
    reach, span = (
        (tile.rows - 1) * rows.stride + rows.kernel,
        (tile.columns - 1) * columns.stride + columns.kernel,
    )
    return problem.slices.kernel * reach * span


def _rounds_need_a_copy(problem: Convolution, tile: Tile, pixel_step: int) -> bool:
    """Whether a tile's inputs would evict each other from the cache before a group's next round reads them.

    Pixels that are a multiple of a large power of two apart all fall in the same few sets. The copy must fit it too.
    """
    spacing = pixel_step * problem.x.dtype.itemsize * problem.columns.dilation
    sets = _WAY_BYTES // math.gcd(_WAY_BYTES, spacing)
    most_pixels = _CACHE_WAYS * _WAY_BYTES // (tile.lanes * problem.sum_dtype().itemsize)
    is_crowded = sets * _CACHE_WAYS < _pixels_read(problem, tile) <= most_pixels
    return tile.slides and problem.group_channels > 1 and is_crowded


def cycles(problem: Convolution, tile: Tile) -> float:
    rows, columns, outputs = problem.rows, problem.columns, tile.rows * tile.columns
    loads = outputs * problem.taps * (2 * tile.lanes if _gathers(problem) else 1.5)
    if tile.slides:
        loads = _pixels_read(problem, tile)
    loads += tile.rows * problem.taps  # of weights
    per_round = problem.taps / 2 + loads / outputs / 2
    if problem.group_channels > 1:  # the later rounds find their inputs in the cache
        per_round = 0.6 * per_round + 1 if tile.slides else 1.2 * per_round + 1.5
    per_vector = problem.group_channels * per_round + 2
    if problem.filters < tile.lanes and problem.quants is None:  # its loads are masked, and its stores copied
        per_vector *= 2
    if problem.is_dilated or problem.slices.kernel > 1 or has_short_rows(problem):
        down, across = _tile_counts(problem, tile)  # which may be mostly empty
        per_vector *= down * across * outputs / (rows.out * columns.out)
    if problem.is_dilated and not tile.slides:
        # Checking a tap doubles its cost. One on padding is skipped for very little, unless the layer is quantized.
        per_vector *= 0.1 + 1.9 * (1 if problem.quants else problem.share_inside)
    return ceil_div(problem.filters, tile.lanes) * per_vector + layout_cycles(problem)


def _channel_part(count: int, filters: int, threads: int) -> int:
    """The channels of one task. A small image has too few tiles, `count`, to share out whole."""

    def longest(part: int) -> int:
        return ceil_div(count * ceil_div(filters, part), threads) * (part + _PART_STEP)

    ways = range(1, 1 + (threads if count < 4 * threads else 1))
    return min((round_up(ceil_div(filters, parts), _PART_STEP) for parts in ways), key=longest)


@functools.lru_cache(maxsize=64)
def _rotated(taps: int, group: int, lanes: int) -> HostArray:
    """Where a block of (rounds, taps, lanes) finds its weights, in one of (taps, channels of a group, filters).

    Lane l always holds input channel l. In round r it adds to the sum that ends up r + 1 lanes on, within the group.
    """
    turn, tap, lane = np.ogrid[:group, :taps, :lanes]
    channel = lane % group
    places: HostArray = (tap * group + channel) * lanes + lane - channel + (channel + turn + 1) % group
    return places.ravel()


class DepthwisePlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        operands = problem.quants and QuantizedOperands(problem, 1, tile.lanes, tile.lanes)
        super().__init__(problem, 1, tile.lanes, operands)
        self._block_shape = problem.taps, problem.group_channels, tile.lanes
        filters, gathers = problem.filters, _gathers(problem)
        # If the channels don't fill the last vector, it is moved back to overlap the one before, and needs no mask.
        rest = 0 if gathers else filters % tile.lanes
        self._overlap = rest if filters > tile.lanes and problem.quants is None else 0

        down, across = _tile_counts(problem, tile)
        count = problem.images * problem.slices.out * down * across
        cost = int(problem.pixels * cycles(problem, tile))
        part = _channel_part(count, filters, threads_for(cost))
        parts = ceil_div(filters, part)
        band = 1 if parts > 1 else even_band(count, TASK_COST * count // cost, cost)
        sizes = problem.window_sizes() | self.sizes | dict(pixel_step=self.stage_by_pixels(problem))
        sizes |= dict(tiles=count, down=down, across=across, band=band, part=part, parts=parts)
        sizes["fetches_ahead"] = parts == 1 and problem.x.nbytes + problem.y.nbytes > _CACHED_BYTES
        sizes["multiplier"] = problem.group_filters
        window = tuple((axis.kernel, axis.stride) for axis in (problem.slices, problem.rows, problem.columns))
        constants = self.constants | dict(rows=tile.rows, columns=tile.columns, lanes=tile.lanes)
        constants |= dict(window=window if tile.slides else None, gathers=gathers)
        constants["repeats"] = 1 if gathers else problem.group_filters // problem.group_channels
        constants |= dict(has_tail=rest > self._overlap, group=problem.group_channels)
        constants["copies"] = _rounds_need_a_copy(problem, tile, sizes["pixel_step"])
        self.kernel = Kernel("depthwise.depthwise", constants, sizes, ceil_div(count, band) * parts, cost)
        self.zeros = self.padding(round_up(problem.x.shape[-1], tile.lanes))

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels()]

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        packed, bias = super().pack(*weights)
        taps, group, lanes = self._block_shape
        if self._overlap:
            before, last = packed.reshape(-1, taps * group, lanes)[-2:]
            last[:] = np.hstack([before[:, self._overlap :], last[:, : self._overlap]])
        if group > 1:
            blocks = packed.reshape(-1, taps * group * lanes)
            blocks[:] = blocks.take(_rotated(taps, group, lanes), axis=1)
        return packed, bias

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self.kernel(out, self.staged(x), *packed, self.zeros)


def _has_narrow_groups(problem: Convolution) -> bool:
    """Whether whole groups, each with as many filters as channels, fill a vector of floats."""
    group, dtype = problem.group_channels, problem.sum_dtype()
    if problem.groups == 1 or not 0 < group == problem.group_filters or dtype.kind != "f":
        return False
    lanes = target.host().lanes(dtype)
    return lanes % group == 0 and problem.filters >= lanes


def _refusal(problem: Convolution) -> str | None:
    if problem.has_residual:
        return "it adds no residual"
    return None if _has_narrow_groups(problem) else unless_depthwise(problem)


DEPTHWISE = Algorithm[Convolution]("direct", DepthwisePlan, _refusal, tiles, cycles, layer_traits)
