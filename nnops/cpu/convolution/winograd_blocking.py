"""The sizes of Winograd's tasks, and what they should cost.

Usually a task takes a block of tiles through all three steps, in its thread's own memory. Every block reads all the
weights, though, and a small image has too few tiles to give each thread a good block. So the steps can also be three
phases on shared memory, in which the threads divide the weights between them.
"""

import functools
import math
from typing import NamedTuple

from nnops._base.operand import ceil_div
from nnops._core.convolution import winograd
from nnops._core.convolution.problem import Convolution
from nnops.cpu.convolution.plan import CACHED_WEIGHTS, COLD_RATE, FETCH_RATE, overlapped
from nnops.cpu.convolution.tiles import Tile
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.tasks import HAND_OFF, threads_for

_SCRATCH_BYTES = 2**20 - 2**16  # for each thread
# Of a block's transformed input, unless that leaves too few tiles to share the weights.
_TRANSFORMED_BYTES = 2**18
_GROUP_FILTERS = 32
_SHARING_RATE = 16  # bytes in a cycle, that one core writes and another reads


class Config(NamedTuple):
    outputs: tuple[int, int]
    kernel: tuple[int, int]
    tile: Tile

    @property
    def points(self) -> int:
        return math.prod(m + k - 1 for m, k in zip(self.outputs, self.kernel, strict=True))

    def __str__(self) -> str:
        return "F({}x{}, {}x{}), {}".format(*self.outputs, *self.kernel, self.tile)


def tile_counts(problem: Convolution, config: Config) -> tuple[int, int]:
    rows, columns = config.outputs
    return problem.rows.tile_count(rows), problem.columns.tile_count(columns)


class Layout(NamedTuple):
    """Of the transformed input and the sums, in elements.

    Rows and planes are an odd number of cache lines apart, so that they spread over the cache's sets.
    """

    input_row: int
    input_plane: int
    sums_row: int
    sums_plane: int


class Work(NamedTuple):
    """What a layer has to do with one config. The panels of filters come in groups."""

    tiles: int
    points: int
    terms: int
    filters: int
    tile: Tile
    itemsize: int
    share: float  # of the terms, that are not slices of padding

    @classmethod
    def of(cls, problem: Convolution, config: Config) -> "Work":
        tiles = problem.images * problem.slices.out * math.prod(tile_counts(problem, config))
        sizes = config.points, winograd.terms(problem), problem.group_filters
        return cls(tiles, *sizes, config.tile, problem.sum_dtype().itemsize, problem.slices.share_inside)

    @property
    def group_panels(self) -> int:
        return min(ceil_div(self.filters, self.tile.filters), max(1, _GROUP_FILTERS // self.tile.filters))

    @property
    def groups(self) -> int:
        return ceil_div(self.filters, self.group_panels * self.tile.filters)

    @property
    def input_cycles(self) -> float:
        """For one tile, as are `product_cycles` and `output_cycles`."""
        return self.points * (5 * self.terms / self.tile.lanes + 3)

    @property
    def product_cycles(self) -> float:
        return self.points * self.share * self.terms * self.tile.cycles(self.filters)

    @property
    def output_cycles(self) -> float:
        return self.points * (5 * self.filters / self.tile.lanes + 3)

    @property
    def tile_cycles(self) -> float:
        return self.input_cycles + self.product_cycles + self.output_cycles

    @property
    def weight_bytes(self) -> float:
        """The bytes of transformed weights that are read."""
        return self.share * self.points * self.terms * self.filters * self.itemsize

    def rows(self, block: int) -> int:
        """The rows that a block's register tiles touch. The shortest tile has two fewer than the tallest."""
        return max(block, ceil_div(block, self.tile.pixels) * (self.tile.pixels - 2))

    def layout(self, block: int, terms_per_word: int = 1) -> Layout:
        line, rows = CACHE_LINE // self.itemsize, self.rows(block)
        input_row = (ceil_div(self.terms // terms_per_word, line) | 1) * line
        sums_row = self.group_panels * self.tile.filters
        return Layout(
            input_row, (rows | 1) * input_row, sums_row, (ceil_div(rows * sums_row, line) | 1) * line
        )

    def memory(self, layout: Layout, is_phased: bool) -> int:
        """In bytes."""
        per_point = layout.input_plane + layout.sums_plane * (self.groups if is_phased else 1)
        return self.points * per_point * self.itemsize

    def most_tiles(self) -> int:
        """The most tiles in a block. It is zero if a thread's scratch memory can't hold one."""
        per_tile = self.points * (self.terms + 32 + max(_GROUP_FILTERS, self.tile.filters)) * self.itemsize
        rows = min(_SCRATCH_BYTES // per_tile - 1, 4 * self.tile.pixels)
        fitting = next((block for block in range(rows, 0, -1) if self.rows(block) <= rows), 0)
        cached = _TRANSFORMED_BYTES // (self.points * self.terms * self.itemsize)
        return min(fitting, max(cached, 3 * self.tile.pixels))

    def block_cycles(self, block: int) -> float:
        """The cycles of one block's products with all the weights, which are fetched meanwhile."""
        return overlapped(self.rows(block) * self.product_cycles, self.weight_bytes / FETCH_RATE)


class Schedule(NamedTuple):
    cycles: float  # of the busiest thread
    block: int
    is_phased: bool


def _in_blocks(work: Work, threads: int, down: int) -> Schedule:
    """With the threads in a grid, `down` of them along the tiles."""
    blocks = ceil_div(ceil_div(work.tiles, work.most_tiles()), down) * down
    block = ceil_div(work.tiles, blocks)
    run = ceil_div(ceil_div(work.tiles, block) * work.groups, threads)
    task = (work.block_cycles(block) + block * work.output_cycles) / work.groups
    cycles = run * task + ceil_div(run, work.groups) * block * work.input_cycles
    if threads > 1:  # unlike in phases, a thread may wait for all the weights, and for some more than once
        distinct, read = (tasks * work.weight_bytes / work.groups for tasks in (min(run, work.groups), run))
        cycles += distinct / COLD_RATE + (read - distinct) / FETCH_RATE * (distinct > CACHED_WEIGHTS)
    return Schedule(cycles, block, False)


def _in_phases(work: Work, threads: int) -> Schedule:
    def busiest(tasks: int, cycles: float) -> float:
        return ceil_div(tasks, threads) * cycles / tasks

    memory = work.memory(work.layout(work.tiles), is_phased=True)
    cycles = (
        busiest(work.tiles, work.tiles * work.input_cycles)
        + busiest(work.points * work.groups, work.block_cycles(work.tiles))
        + busiest(work.tiles * work.groups, work.tiles * work.output_cycles)
        + work.weight_bytes / threads / COLD_RATE
        + 2 * (memory / threads / _SHARING_RATE + HAND_OFF)
    )
    return Schedule(cycles if memory <= threads * _SCRATCH_BYTES else math.inf, work.tiles, True)


@functools.lru_cache(maxsize=1024)
def _best(work: Work, threads: int) -> Schedule:
    grids = {threads // across for across in range(1, min(threads, work.groups) + 1)}
    found = [_in_blocks(work, threads, down) for down in grids]
    return min(found + [_in_phases(work, threads)] * (threads > 1))


def schedule(work: Work) -> Schedule:
    return _best(work, threads_for(work.tiles * work.tile_cycles))


def cycles_on_one_thread(work: Work) -> float:
    """Configs differ in their rounding, so the choice between them must not depend on the threads."""
    return _best(work, 1).cycles if work.tiles and work.filters else 0
