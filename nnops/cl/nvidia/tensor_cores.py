"""Dense layers on NVIDIA's tensor cores: which tiles a device can run, and what serves if it can't."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nnops._base.dtypes import float16, float32, int32
from nnops._base.errors import DeviceError
from nnops._base.operand import MAX_ELEMENTS, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithm, LayersPlan, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.prologue import WithPrologue
from nnops._core.convolution.rules import linear
from nnops._core.convolution.winograd import MIN_CHANNELS
from nnops._core.map.problem import Map
from nnops.cl.convolution import gemm
from nnops.cl.driver.context import Context
from nnops.cl.map.plan import MapPlan
from nnops.cl.nvidia.choice import with_tiles
from nnops.cl.nvidia.folding import can_fold
from nnops.cl.nvidia.instructions import PROMISED_BYTES, has_instruction, splitting_pays, unit_bytes
from nnops.cl.nvidia.prologue import Prologue
from nnops.cl.nvidia.slices import (
    gathers_input,
    in_chunks,
    operand_dtype,
    packed_parts,
    slice_count,
    tile_count,
)
from nnops.cl.nvidia.tensor_costs import cost
from nnops.cl.nvidia.tensor_plan import TensorPlan
from nnops.cl.nvidia.tiles import SMALL_TILES, TILES, Tile

_MAX_SHARES, _MIN_SHARE = 16, 4  # tasks to a tile, and slices to each
_MAX_SUMS_BESIDE_PROLOGUE = 96


def _needs(tile: Tile) -> tuple[str, bool]:
    """What a driver might refuse: the kernel of an instruction, and more local memory than it has promised."""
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
        if dtype not in dtypes or problem.sum_dtype() != sums or not (problem.depth and problem.y.size):
            return []
        may_split = splitting_pays(self._context.capability) and problem.precision == "default"
        if splits and not (may_split and problem.group_channels >= MIN_CHANNELS):
            return []
        if not (tiles := [t for t in self._tiles if t.splits == splits and self._works.get(_needs(t), True)]):
            return []
        chunked, gathers = in_chunks(problem)[0], gathers_input(problem)
        tiles = [t for t in tiles if max(chunked.x.size, packed_parts(chunked, t).size) <= MAX_ELEMENTS]
        tiles = [tile for tile in tiles if not (tile.teams and gathers)]  # four warps would gather too slowly
        return tiles + [
            shared for tile in tiles if tile.teams <= 1 for shared in self._with_split_k(chunked, tile)
        ]

    def _with_split_k(self, problem: Convolution, tile: Tile) -> list[Tile]:
        """The tile with as many shares as give each compute unit one task, and two unless it is persistent."""
        most = min(slice_count(problem) // _MIN_SHARE, _MAX_SHARES)
        rounds = (1,) if tile.teams else (1, 2)
        counts = {
            min(each * self._context.compute_units // tile_count(problem, tile), most) for each in rounds
        }
        return [tile._replace(shares=count) for count in sorted(counts) if count > 1]

    def tiles_after_prologue(self, problem: WithPrologue) -> list[Tile]:
        """Those with registers to spare, if the layer reads the map's image where it lies."""
        if not (prologue := Prologue.of(problem)):
            return []
        if in_chunks(layer := prologue.layer)[2] is not None or can_fold(layer) or gathers_input(layer):
            return []
        return [tile for tile in self.tiles(layer) if tile.sums <= _MAX_SUMS_BESIDE_PROLOGUE]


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
        if self._cores.works(small := SMALL_TILES[self._tile.splits]):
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


class _PrologueIfItWorks(LayersPlan):
    """Where the driver refuses the tile, the map is a pass of its own."""

    def __init__(self, cores: TensorCores, context: Context, problem: WithPrologue, tile: Tile) -> None:
        prologue = Prologue.of(problem)
        assert prologue is not None
        self._cores, self._context, self._prologue, self._tile = cores, context, prologue, tile
        self.layers = [_TensorsIfTheyWork(cores, context, problem.layer, tile)]
        self._fused = TensorPlan(context, prologue.layer, tile, prologue)
        self.workspace = self._fused.workspace

    def run(self, out: Strided, /, *inputs: Any) -> None:
        prologue, problem = self._prologue, self._prologue.problem
        (packed, *operands), residual = (
            inputs[: 1 + len(problem.operands)],
            inputs[1 + len(problem.operands) :],
        )
        if self._cores.works(self._tile):
            self._fused.run_packed(
                out, operands[prologue.image], (*packed, *prologue.vectors(operands), *residual)
            )
            return
        x = self._context.empty(mapped := contiguous(problem.operands[0].shape, problem.layer.x.dtype))
        MapPlan(self._context, Map(mapped, problem.operands, problem.expression)).run(x, *operands)
        self.layers[0].run_packed(out, x.viewed(problem.layer.x, 0), (*packed, *residual))


def algorithms(context: Context) -> tuple[Algorithm[Convolution], Algorithm[WithPrologue]]:
    """For a layer, and for one with a prologue."""
    cores = TensorCores(context)
    return (
        with_tiles(
            context, "gemm", partial(_TensorsIfTheyWork, cores), lambda _, problem: cores.tiles(problem), cost
        ),
        with_tiles(
            context,
            "gemm",
            partial(_PrologueIfItWorks, cores),
            lambda _, problem: cores.tiles_after_prologue(problem),
            lambda _, problem, tile: cost(context, problem.layer, tile, has_prologue=True),
        ),
    )
