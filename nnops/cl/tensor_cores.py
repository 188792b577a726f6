"""Implicit GEMM on NVIDIA's tensor cores, through inline PTX."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nnops._core.backend import Algorithm, WeightedPlan
from nnops._core.convolution import Convolution, linear
from nnops._core.dtypes import DType, float16, float32
from nnops._core.errors import DeviceError
from nnops._core.expression import Expr, placeholder
from nnops._core.operand import MAX_ELEMENTS, Operand, ceil_div, contiguous
from nnops._core.rearrange import Copy, padded
from nnops._core.tensor import Strided
from nnops._core.winograd import MIN_CHANNELS
from nnops.cl import costs, gemm
from nnops.cl.context import Context
from nnops.cl.convolution import ConvolutionPlan, has_runs, merged_images
from nnops.cl.folding import Folding, can_fold, folded
from nnops.cl.launch import Kernel, Sizes, divisor

_CHUNK_BYTES = 16
_ROW_BYTES = 128
_UNIT_BYTES = 228 * 1024  # of local memory in one of Hopper's compute units


class Tile(NamedTuple):
    """A work-group's outputs, its warps, and its ring of stages. See `kernels/stages.cl` and `tensor.cl`."""

    instruction: str
    pixels: int
    filters: int
    warps_down: int
    warps_across: int
    stages: int
    lag: int = 0
    splits: bool = False

    @property
    def items(self) -> int:
        return 32 * self.warps_down * self.warps_across

    @property
    def stage_bytes(self) -> int:
        return (self.pixels + self.filters * (1 + self.splits)) * _ROW_BYTES

    def stages_used(self, slices: int) -> int:
        """A shallow layer takes less local memory, and so more groups run at once."""
        return slices if slices < self.stages - self.lag else self.stages

    def __str__(self) -> str:
        how = f"{self.instruction}{' in three products' * self.splits}"
        return f"{self.pixels}x{self.filters} by {how}, {self.items // 32} warps, {self.stages} stages"


TILES = (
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


def _chunk(dtype: DType) -> int:
    return _CHUNK_BYTES // dtype.itemsize


def _slices(problem: Convolution) -> int:
    return ceil_div(problem.depth * problem.result.dtype.itemsize, _ROW_BYTES)


def _parts(problem: Convolution, tile: Tile) -> Operand:
    """The packed weights."""
    panels, dtype = problem.groups * ceil_div(problem.group_filters, tile.filters), problem.result.dtype
    return contiguous(
        (panels, _slices(problem), 1 + tile.splits, tile.filters, _ROW_BYTES // dtype.itemsize), dtype
    )


def _gathers(problem: Convolution) -> bool:
    """Whether to fetch the input element by element. Padding a few channels to whole chunks would waste more."""
    chunk, channels = _chunk(problem.result.dtype), problem.group_channels
    return channels < chunk and problem.x.dtype == problem.result.dtype and not can_fold(problem)


def _in_chunks(problem: Convolution) -> tuple[Convolution, Copy, Copy | None]:
    """The problem with each group's channels padded to whole chunks, and the copies that make its w and x."""
    dtype, groups, channels = problem.result.dtype, problem.groups, problem.group_channels
    if can_fold(problem):
        return *folded(problem), None
    if _gathers(problem):
        return problem, padded(problem.w, dtype=dtype), None
    spare = -channels % _chunk(dtype)

    def widened(operand: Operand) -> Copy:
        return padded(operand, ((0, 0),) * (operand.ndim - 1) + ((0, spare),), dtype)

    x, images, stage, packing = problem.x, merged_images(problem), None, widened(problem.w)
    if spare or x.dtype != dtype or images is None or not has_runs(images, _chunk(dtype)):
        stage = widened(x.split(*x.shape[:-1], groups, channels))
        x = contiguous((*x.shape[:-1], groups * (channels + spare)), dtype)
    return replace(problem, x=x, w=packing.result), packing, stage


def _adds_residual_first(problem: Convolution) -> bool:
    """Whether the activation is a function of the sum of the convolution and a whole residual."""
    if problem.residual_channels != problem.filters or not isinstance(problem.activation, Expr):
        return False
    pair = {placeholder(position, float32) for position in (0, 1 + problem.vectors)}
    users = [node for node in problem.activation.nodes() if pair.intersection(node.args)]
    return all(node.op == "add" and set(node.args) == pair for node in users)


def _wgmma(tile: Tile, dtype: DType) -> str:
    """The body of the macro ``MULTIPLY(sums, a, b, adds)``."""
    sums = [f'"+f"(sums[{i // 4}][{i % 4}])' for i in range(tile.filters // 2)]
    a = [f'"r"((a)[{i}])' for i in range(4)] if tile.splits else ['"l"(a)']
    names = [f"%{i}" for i in range(len(sums) + len(a) + 2)]
    totals, inputs = ", ".join(names[: len(sums)]), ", ".join(names[len(sums) : -2])
    kind, flags = ("k16.f32.f16.f16", "1, 1, 0, 0") if dtype == float16 else ("k8.f32.tf32.tf32", "1, 1")
    operands = f"{{{totals}}}, {f'{{{inputs}}}' if tile.splits else inputs}, {names[-2]}, adding, {flags}"
    text = f"{{ .reg .pred adding; setp.ne.b32 adding, {names[-1]}, 0; "
    text += f"wgmma.mma_async.sync.aligned.m64n{tile.filters}{kind} {operands}; }}"
    return f'asm volatile(HOPPER("{text}") : {", ".join(sums)} : {", ".join(a)}, "l"(b), "r"((int)(adds)))'


class TensorPlan(ConvolutionPlan):
    launch: Kernel

    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        given, folds = problem, can_fold(problem)
        problem, packing, stage = _in_chunks(problem)
        super().__init__(context, problem, packing, stage)
        if folds:
            self._stage, self.workspace = Folding(context, given, problem.x), problem.x.nbytes
        dtype, self._repairs = problem.result.dtype, tile.splits or folds
        self.packing += repr((tile.filters, tile.splits))
        self.stores_runs(problem.group_filters, (_chunk(dtype), 4))
        slices, group_panels = _slices(problem), ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels

        layout = {"TILE_FILTERS": tile.filters, "SPLITS": tile.splits, "X_IS_HALF": dtype == float16}
        self._parts = _parts(problem, tile)
        chunks = self._parts.nbytes // _CHUNK_BYTES // (1 + tile.splits)
        sizes: Sizes = {"chunks": chunks, "slices": divisor(slices), "group_panels": divisor(group_panels)}
        sizes = {**sizes, "group_filters": problem.group_filters, "depth": problem.depth}
        self._pack_parts = Kernel(
            context,
            "tensor_weights",
            headers=([], ["stages"]),
            macros=layout,
            buffers=["parts", "w"],
            sizes=sizes,
            items=chunks,
        )

        macros = {
            **layout,
            "TILE_PIXELS": tile.pixels,
            "WARPS_DOWN": tile.warps_down,
            "WARPS_ACROSS": tile.warps_across,
            "STAGES": tile.stages,
            "STAGES_USED": tile.stages_used(slices),
            "LAG": tile.lag,
            "FOLDS": folds,
            "STARTS_WITH_RESIDUAL": _adds_residual_first(problem),
            "X_GATHERS": not self.loads_runs(_chunk(dtype), not _gathers(problem)),
            "MULTIPLY(sums, a, b, adds)": _wgmma(tile, dtype) if tile.instruction == "wgmma" else "",
        }
        self.launch = self.kernel(
            "tensor",
            macros,
            {
                "panels": divisor(panels),
                "group_panels": divisor(group_panels),
                "slices": slices,
                # How much of a folded row of the window belongs to the layer.
                "own_terms": given.columns.kernel * (_chunk(dtype) // given.columns.stride),
            },
            ceil_div(problem.pixels, tile.pixels) * panels * tile.items,
            tile.items,
            headers=["repair", "stages", "ptx", tile.instruction],
            buffers=["y", "x", "w", "bias", "parts"],
        )

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        (w, bias), parts = super().pack(*weights), self.context.empty(self._parts)
        self._pack_parts(parts, w)
        return w if self._repairs else parts, bias, parts  # only repairs read the plain weights


class TensorCores:
    """Which tiles a device can run. Planning compiles nothing, so an instruction is trusted until it is first used."""

    def __init__(self, context: Context) -> None:
        self._context, capability = context, context.capability
        self.instructions = {"wgmma": capability == (9, 0), "mma": capability >= (8, 0)}
        self._tried: set[str] = set()

    def works(self, instruction: str) -> bool:
        """Builds and queues the tile that takes the most local memory, which is more than the driver admits to."""
        if instruction not in self._tried:
            tiles = (tile for tile in TILES if tile.instruction == instruction and not tile.splits)
            tile, matrix = max(tiles, key=lambda t: t.stages * t.stage_bytes), contiguous((64, 512), float16)
            problem, context = linear([matrix, matrix], None), self._context
            try:
                TensorPlan(context, problem, tile).run(
                    *[context.upload(np.zeros(a.shape, a.dtype)) for a in (problem.result, matrix, matrix)]
                )
            except DeviceError:
                self.instructions[instruction] = False
            self._tried.add(instruction)
        return self.instructions[instruction]

    def tiles(self, problem: Convolution) -> list[Tile]:
        dtype = problem.result.dtype
        splits = dtype == float32 and problem.precision != "fast"
        if dtype not in (float16, float32) or problem.sum_dtype() != float32 or not problem.depth:
            return []
        # Other GPUs' tensor cores are not three times as fast as their float32 units.
        may_split = self._context.capability in ((8, 0), (9, 0)) and problem.precision == "default"
        if splits and not (may_split and problem.group_channels >= MIN_CHANNELS):
            return []
        tiles = [tile for tile in TILES if tile.splits == splits and self.instructions[tile.instruction]]
        chunked = _in_chunks(problem)[0] if tiles else problem
        return [tile for tile in tiles if max(chunked.x.size, _parts(chunked, tile).size) <= MAX_ELEMENTS]


class _TensorsIfTheyWork(WeightedPlan):
    may_overwrite_residual = True

    def __init__(self, cores: TensorCores, context: Context, problem: Convolution, tile: Tile) -> None:
        self._cores, self._context, self._problem, self._tile = cores, context, problem, tile
        self._tensors = TensorPlan(context, problem, tile)
        self.workspace, self.packing = self._tensors.workspace, self._tensors.packing + tile.instruction

    @cached_property
    def _plan(self) -> WeightedPlan:
        if self._cores.works(self._tile.instruction):
            return self._tensors
        return gemm.GemmPlan(self._context, self._problem, gemm.best_tile(self._context, self._problem))

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        return self._plan.pack(*weights)

    def run_packed(self, out: Strided, x: Strided, packed: tuple[Strided, ...]) -> None:
        self._plan.run_packed(out, x, packed)

    def bound(
        self, packed: tuple[Strided, ...], allocate: Callable[[], Strided]
    ) -> Callable[[Strided], Strided]:
        return self._plan.bound(packed, allocate)


def _cost(context: Context, problem: Convolution, tile: Tile) -> float:
    chunked, _, stage = _in_chunks(problem)
    slices, gathers, itemsize = _slices(chunked), _gathers(problem), problem.result.dtype.itemsize
    outputs, parts = tile.pixels * tile.filters, 1 + tile.splits
    panels = problem.groups * ceil_div(problem.group_filters, tile.filters)
    products = outputs * (1 + 2 * tile.splits) / (27.6 if tile.instruction == "wgmma" else 16)
    wastes_sectors = problem.groups > 1 and problem.group_channels * itemsize == _CHUNK_BYTES
    per_slice = products + tile.pixels * (2 + 18 / itemsize * gathers + 4 * wastes_sectors)
    by_memory = _UNIT_BYTES / (tile.stages_used(slices) * tile.stage_bytes + 2048)
    at_once = min(by_memory, costs.REGISTERS / (outputs * parts + tile.items * (96 if gathers else 56)))
    busy = slices * per_slice + outputs / 20
    latency = slices * (0.43 * per_slice + {2: 830, 6: 390}.get(tile.stages, 420)) + 4200
    is_staged = stage is not None or can_fold(problem)
    copies = costs.LAUNCH + costs.traffic(context, 2 * chunked.x.nbytes) if is_staged else 0
    copies += costs.packing(context, problem, _parts(chunked, tile).nbytes)
    return copies + costs.duration(
        context, problem, ceil_div(problem.pixels, tile.pixels) * panels, at_once, busy, latency
    )


def algorithm(context: Context) -> Algorithm[Convolution]:
    cores = TensorCores(context)
    return context.algorithm(
        "gemm",
        partial(_TensorsIfTheyWork, cores),
        refusal=lambda _, problem: None if cores.tiles(problem) else "no tensor cores suit it",
        configs=lambda _, problem: cores.tiles(problem),
        cost=_cost,
    )
