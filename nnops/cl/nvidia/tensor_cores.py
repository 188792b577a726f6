"""The choice among the tiles of NVIDIA's tensor cores: which a device can run, and what each costs."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from nnops._base.dtypes import float16, float32, int32
from nnops._base.errors import DeviceError
from nnops._base.operand import MAX_ELEMENTS, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithm, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.rules import linear
from nnops._core.convolution.winograd import MIN_CHANNELS
from nnops.cl.convolution import costs, gemm
from nnops.cl.driver.context import Context
from nnops.cl.nvidia.folding import can_fold
from nnops.cl.nvidia.instructions import CHUNK_BYTES, PROMISED_BYTES, has_instruction, unit_bytes
from nnops.cl.nvidia.tensor_plan import (
    TensorPlan,
    Tile,
    gathers_input,
    in_chunks,
    operand_dtype,
    packed_parts,
    slice_count,
    tile_count,
)

# A smaller layer takes little more than its launch anyway. Tensor cores round towards zero, and through the many
# small layers of a mobile network that bias would add up.
_WORTH_SPLITTING = 2**26  # operations
_MAX_SHARES, _MIN_SHARE = 16, 4  # work-groups to a tile, and slices to each

# For a driver that keeps to what it has promised: without and with split products.
_SMALL_TILES = Tile("mma", 96, 64, 2, 2, 2), Tile("mma", 64, 32, 4, 1, 2, splits=True)
TILES = (
    *_SMALL_TILES,
    Tile("mma", 128, 128, 2, 4, 3),
    Tile("mma", 128, 64, 2, 2, 3),
    Tile("mma", 64, 64, 2, 2, 4),
    Tile("mma", 128, 32, 4, 1, 3),
    Tile("mma", 128, 64, 4, 2, 3, splits=True),
    Tile("wgmma", 128, 256, 8, 1, 4, lag=1),
    Tile("wgmma", 128, 128, 8, 1, 3),
    Tile("wgmma", 128, 128, 4, 1, 3),
    Tile("wgmma", 128, 64, 8, 1, 3),
    Tile("wgmma", 128, 64, 4, 1, 3),
    Tile("wgmma", 64, 160, 4, 1, 3),
    Tile("wgmma", 64, 128, 4, 1, 3),
    Tile("wgmma", 64, 128, 4, 1, 6, lag=1),
    Tile("wgmma", 64, 96, 4, 1, 3),
    Tile("wgmma", 64, 64, 4, 1, 3),
    Tile("wgmma", 128, 32, 4, 1, 3),
    Tile("wgmma", 64, 128, 4, 1, 2, splits=True),
    Tile("wgmma", 64, 96, 4, 1, 3, splits=True),
    Tile("wgmma", 64, 64, 4, 1, 3, splits=True),
    Tile("wgmma", 64, 32, 4, 1, 4, splits=True),
)


def _needs(tile: Tile) -> tuple[str, bool]:
    """What a driver might refuse: the instruction, and more local memory than it has promised."""
    return tile.instruction, tile.local_bytes > PROMISED_BYTES


class TensorCores:
    """Which tiles a device can run. Planning compiles nothing, so a tile is trusted until its like is first used."""

    def __init__(self, context: Context) -> None:
        self._context, capability = context, context.capability
        self._tiles = [
            tile
            for tile in TILES
            if has_instruction(capability, tile.instruction) and tile.local_bytes < unit_bytes(capability)
        ]
        self._works: dict[tuple[str, bool], bool] = {}

    def works(self, tile: Tile) -> bool:
        """Builds and queues the largest of the tiles that have the same needs."""
        if (needs := _needs(tile)) not in self._works:
            alike = (other for other in self._tiles if _needs(other) == needs and not other.splits)
            largest, matrix = max(alike, key=lambda other: other.local_bytes), contiguous((64, 512), float16)
            problem, context = linear([matrix, matrix], None), self._context
            try:
                TensorPlan(context, problem, largest).run(
                    *[context.upload(np.zeros(a.shape, a.dtype)) for a in (problem.result, matrix, matrix)]
                )
                self._works[needs] = True
            except DeviceError:
                self._works[needs] = False
        return self._works[needs]

    def tiles(self, problem: Convolution) -> list[Tile]:
        dtype = operand_dtype(problem)
        splits = dtype == float32 and problem.precision != "fast"
        sums, dtypes = (int32, [int32]) if problem.quants else (float32, [float16, float32])
        if dtype not in dtypes or problem.sum_dtype() != sums or not problem.depth:
            return []
        # Other GPUs' tensor cores are not three times as fast as their float32 units.
        may_split = self._context.capability in ((8, 0), (9, 0)) and problem.precision == "default"
        if splits and not (may_split and problem.group_channels >= MIN_CHANNELS):
            return []
        tiles = [t for t in self._tiles if t.splits == splits and self._works.get(_needs(t), True)]
        chunked = in_chunks(problem)[0] if tiles else problem
        tiles = [t for t in tiles if max(chunked.x.size, packed_parts(chunked, t).size) <= MAX_ELEMENTS]
        return tiles + [shared for tile in tiles for shared in self._with_split_k(chunked, tile)]

    def _with_split_k(self, problem: Convolution, tile: Tile) -> list[Tile]:
        """The tile with as many shares as give each compute unit one work-group, and two."""
        most = min(slice_count(problem) // max(tile.stages, _MIN_SHARE), _MAX_SHARES)
        counts = {
            min(each * self._context.compute_units // tile_count(problem, tile), most) for each in (1, 2)
        }
        return [tile._replace(shares=count) for count in sorted(counts) if count > 1]


class _TensorsIfTheyWork(WeightedPlan):
    may_overwrite_residual = True

    def __init__(self, cores: TensorCores, context: Context, problem: Convolution, tile: Tile) -> None:
        self._cores, self._context, self._problem, self._tile = cores, context, problem, tile
        self._tensors = TensorPlan(context, problem, tile)
        self.workspace, self.packing = self._tensors.workspace, self._tensors.packing + repr(_needs(tile))

    @cached_property
    def _plan(self) -> WeightedPlan:
        """Each fallback packs the weights in a way that `packing` alone decides."""
        if self._cores.works(self._tile):
            return self._tensors
        if self._cores.works(small := _SMALL_TILES[self._tile.splits]):
            return TensorPlan(self._context, self._problem, small)
        tile = gemm.algorithm(self._context).best_config(self._problem)
        return gemm.GemmPlan(self._context, self._problem, tile)

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        return self._plan.pack(*weights)

    def run_packed(self, out: Strided, x: Strided, packed: tuple[Strided, ...]) -> None:
        self._plan.run_packed(out, x, packed)

    def bound(
        self, packed: tuple[Strided, ...], allocate: Callable[[], Strided]
    ) -> Callable[[Strided], Strided]:
        return self._plan.bound(packed, allocate)


def _cost(context: Context, problem: Convolution, tile: Tile) -> float:
    if tile.splits and problem.flops < _WORTH_SPLITTING:
        return math.inf
    chunked, _, stage = in_chunks(problem)
    slices, gathers, itemsize = slice_count(chunked), gathers_input(problem), operand_dtype(problem).itemsize
    outputs, parts = tile.pixels * tile.filters, 1 + tile.splits
    products = outputs * (1 + 2 * tile.splits) / (27.6 if tile.instruction == "wgmma" else 16)
    wastes_sectors = problem.groups > 1 and problem.group_channels * itemsize == CHUNK_BYTES
    per_slice = products + tile.pixels * (2 + 18 / itemsize * gathers + 4 * wastes_sectors)
    by_memory = unit_bytes(context.capability) / (tile.stages_used(slices) * tile.stage_bytes + 2048)
    at_once = min(
        by_memory, context.unit_registers / (outputs * parts + tile.items * (96 if gathers else 56))
    )
    slices = ceil_div(slices, tile.shares)
    busy = slices * per_slice + outputs / 20
    latency = slices * (0.43 * per_slice + {2: 830, 6: 390}.get(tile.stages, 420)) + 4200
    is_staged = stage is not None or can_fold(problem)
    copies = context.rates.launch_cycles + costs.traffic(context, 2 * chunked.x.nbytes) if is_staged else 0
    copies += costs.packing(context, problem, packed_parts(chunked, tile).nbytes)
    groups = tile_count(problem, tile) * tile.shares
    gathering = (tile.shares > 1) * (
        3000 + outputs * (tile.shares / 80 + 0.4 * groups / context.compute_units)
    )
    return copies + gathering + costs.duration(context, problem, groups, at_once, busy, latency)


def algorithm(context: Context) -> Algorithm[Convolution]:
    cores = TensorCores(context)
    return context.algorithm(
        "gemm",
        partial(_TensorsIfTheyWork, cores),
        refusal=lambda _, problem: None if cores.tiles(problem) else "no tensor cores suit it",
        configs=lambda _, problem: cores.tiles(problem),
        cost=_cost,
    )
