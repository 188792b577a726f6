"""Implicit GEMM on NVIDIA's tensor cores, through inline PTX: a tile, and the plan that runs it."""

from dataclasses import replace
from typing import NamedTuple

from nnops._base.dtypes import DType, float16, float32
from nnops._base.errors import DeviceError
from nnops._base.operand import Operand, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy, padded
from nnops._core.expression import Expr, placeholder
from nnops.cl.convolution.plan import ConvolutionPlan, has_runs, merged_images
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor
from nnops.cl.nvidia.folding import Folding, can_fold, folded

CHUNK_BYTES = 16
_ROW_BYTES = 128
_SIGNAL_BYTES = 16


class Tile(NamedTuple):
    """A work-group's outputs, its warps, and its ring of stages. See `stages.cl` and `tensor.cl`."""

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

    @property
    def local_bytes(self) -> int:
        return self.stages * (self.stage_bytes + _SIGNAL_BYTES)

    def stages_used(self, slices: int) -> int:
        """A shallow layer takes less local memory, and so more groups run at once."""
        return slices if slices < self.stages - self.lag else self.stages

    def __str__(self) -> str:
        how = f"{self.instruction}{' in three products' * self.splits}"
        return f"{self.pixels}x{self.filters} by {how}, {self.items // 32} warps, {self.stages} stages"


def _chunk(dtype: DType) -> int:
    return CHUNK_BYTES // dtype.itemsize


def slice_count(problem: Convolution) -> int:
    return ceil_div(problem.depth * problem.result.dtype.itemsize, _ROW_BYTES)


def packed_parts(problem: Convolution, tile: Tile) -> Operand:
    """The packed weights."""
    panels, dtype = problem.groups * ceil_div(problem.group_filters, tile.filters), problem.result.dtype
    return contiguous(
        (panels, slice_count(problem), 1 + tile.splits, tile.filters, _ROW_BYTES // dtype.itemsize), dtype
    )


def gathers_input(problem: Convolution) -> bool:
    """Whether to fetch the input element by element. Padding a few channels to whole chunks would waste more."""
    chunk, channels = _chunk(problem.result.dtype), problem.group_channels
    return channels < chunk and problem.x.dtype == problem.result.dtype and not can_fold(problem)


def in_chunks(problem: Convolution) -> tuple[Convolution, Copy, Copy | None]:
    """The problem with each group's channels padded to whole chunks, and the copies that make its w and x."""
    dtype, groups, channels = problem.result.dtype, problem.groups, problem.group_channels
    if can_fold(problem):
        return *folded(problem), None
    if gathers_input(problem):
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
    epilogue = problem.epilogue
    if epilogue.residual_channels != problem.filters or not isinstance(epilogue.activation, Expr):
        return False
    pair = {placeholder(position, float32) for position in (0, 1 + epilogue.vectors)}
    users = [node for node in epilogue.activation.nodes() if pair.intersection(node.args)]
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


def _refuse_smaller_group(group: int) -> Kernel:
    raise DeviceError(f"the driver allows a tensor-core kernel only {group} work-items")


class TensorPlan(ConvolutionPlan):
    launch: Kernel

    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        given, folds = problem, can_fold(problem)
        problem, packing, stage = in_chunks(problem)
        super().__init__(context, problem, packing, stage)
        if folds:
            self._stage, self.workspace = Folding(context, given, problem.x), problem.x.nbytes
        dtype, self._repairs = problem.result.dtype, tile.splits or folds
        self.packing += repr((tile.filters, tile.splits))
        self.stores_runs(problem.group_filters, (_chunk(dtype), 4))
        slices, group_panels = slice_count(problem), ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels

        layout = {"TILE_FILTERS": tile.filters, "SPLITS": tile.splits, "X_IS_HALF": dtype == float16}
        self._parts = packed_parts(problem, tile)
        chunks = self._parts.nbytes // CHUNK_BYTES // (1 + tile.splits)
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
            "X_GATHERS": not self.loads_runs(_chunk(dtype), not gathers_input(problem)),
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
            regrouped=_refuse_smaller_group,
        )

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        (w, bias), parts = super().pack(*weights), self.context.empty(self._parts)
        self._pack_parts(parts, w)
        return w if self._repairs else parts, bias, parts  # only repairs read the plain weights
