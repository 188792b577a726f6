"""Implicit GEMM on NVIDIA's tensor cores, through inline PTX: a tile, and the plan that runs it."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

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
from nnops.cl.nvidia.instructions import CHUNK_BYTES, ROW_BYTES, product_macros, wgmma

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
    shares: int = 1  # work-groups that share out the depth

    @property
    def items(self) -> int:
        return 32 * self.warps_down * self.warps_across

    @property
    def stage_bytes(self) -> int:
        return (self.pixels + self.filters * (1 + self.splits)) * ROW_BYTES

    @property
    def local_bytes(self) -> int:
        return self.stages * (self.stage_bytes + _SIGNAL_BYTES)

    def stages_used(self, slices: int) -> int:
        """A shallow layer takes less local memory, and so more groups run at once."""
        return slices if slices < self.stages - self.lag else self.stages

    def __str__(self) -> str:
        how = f"{self.instruction}{' in three products' * self.splits}"
        split_k = f", split-K {self.shares}" * (self.shares > 1)
        return (
            f"{self.pixels}x{self.filters} by {how}, {self.items // 32} warps, {self.stages} stages{split_k}"
        )


def operand_dtype(problem: Convolution) -> DType:
    """In which both operands are multiplied. A quantized layer's are words of four bytes."""
    return problem.x.dtype if problem.quants else problem.result.dtype


def tile_count(problem: Convolution, tile: Tile) -> int:
    return (
        ceil_div(problem.pixels, tile.pixels) * problem.groups * ceil_div(problem.group_filters, tile.filters)
    )


def _chunk(dtype: DType) -> int:
    return CHUNK_BYTES // dtype.itemsize


def slice_count(problem: Convolution) -> int:
    return ceil_div(problem.depth * operand_dtype(problem).itemsize, ROW_BYTES)


def packed_parts(problem: Convolution, tile: Tile) -> Operand:
    """The packed weights."""
    panels, dtype = problem.groups * ceil_div(problem.group_filters, tile.filters), operand_dtype(problem)
    return contiguous(
        (panels, slice_count(problem), 1 + tile.splits, tile.filters, ROW_BYTES // dtype.itemsize), dtype
    )


def gathers_input(problem: Convolution) -> bool:
    """Whether to fetch the input element by element. Padding a few channels to whole chunks would waste more."""
    chunk, channels = _chunk(operand_dtype(problem)), problem.group_channels
    return channels < chunk and problem.x.dtype == operand_dtype(problem) and not can_fold(problem)


@lru_cache(maxsize=4)  # the cost of every tile asks
def in_chunks(problem: Convolution) -> tuple[Convolution, Copy, Copy | None]:
    """The problem with each group's channels padded to whole chunks, and the copies that make its w and x."""
    dtype, groups, channels = operand_dtype(problem), problem.groups, problem.group_channels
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


def refuse_smaller_group(group: int) -> Kernel:
    raise DeviceError(f"the driver allows a tensor-core kernel only {group} work-items")


class TensorPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        given, folds = problem, can_fold(problem)
        problem, packing, stage = in_chunks(problem)
        super().__init__(context, problem, packing, stage)
        if folds:
            self._stage, self.workspace = Folding(context, given, problem.x), problem.x.nbytes
        dtype, self._repairs = operand_dtype(problem), tile.splits or folds
        filter_run = 8 if problem.result.dtype.itemsize < 4 else 4
        self.packing += repr((tile.filters, tile.splits))
        self.stores_runs(problem.group_filters, (filter_run, 4))
        slices, group_panels = slice_count(problem), ceil_div(problem.group_filters, tile.filters)
        panels = problem.groups * group_panels

        layout = dict(
            TILE_FILTERS=tile.filters, FILTER_RUN=filter_run, SPLITS=tile.splits, X_IS_HALF=dtype == float16
        )
        self._parts = packed_parts(problem, tile)
        chunks = self._parts.nbytes // CHUNK_BYTES // (1 + tile.splits)
        sizes: Sizes = {"chunks": chunks, "slices": divisor(slices), "group_panels": divisor(group_panels)}
        sizes = {**sizes, "group_filters": problem.group_filters, "depth": problem.depth}
        self._pack_parts = Kernel(
            context,
            "tensor_weights",
            headers=([], ["chunks", "stages"]),
            macros=layout,
            buffers=["parts", "w"],
            sizes=sizes,
            items=chunks,
        )

        factors = problem.quants.x.dtype if problem.quants else dtype
        macros = {
            **layout,
            **product_macros(tile.instruction, factors),
            "SPLIT_K": tile.shares > 1,
            "TILE_PIXELS": tile.pixels,
            "WARPS_DOWN": tile.warps_down,
            "WARPS_ACROSS": tile.warps_across,
            "STAGES": tile.stages,
            "STAGES_USED": tile.stages_used(slices),
            "LAG": tile.lag,
            "FOLDS": folds,
            "STARTS_WITH_RESIDUAL": _adds_residual_first(problem),
            "X_GATHERS": not self.loads_runs(_chunk(dtype), not gathers_input(problem)),
            "MULTIPLY(sums, a, b, adds)": wgmma(factors, tile.filters, tile.splits)
            if tile.instruction == "wgmma"
            else "",
        }
        self.launch = self._kernel = self.kernel(
            "tensor",
            macros,
            {
                "panels": divisor(panels),
                "group_panels": divisor(group_panels),
                "slices": slices,
                "shares": divisor(tile.shares),
                # How much of a folded row of the window belongs to the layer.
                "own_terms": given.columns.kernel * (_chunk(dtype) // given.columns.stride),
            },
            tile_count(problem, tile) * tile.shares * tile.items,
            tile.items,
            headers=[*["repair"] * self._repairs, "chunks", "stages", "ptx", "fragments", tile.instruction],
            buffers=["y", "x", "w", "bias", "parts", *["partials", "arrivals"] * (tile.shares > 1)],
            regrouped=refuse_smaller_group,
        )
        if tile.shares > 1:
            self._partials = contiguous(
                (tile_count(problem, tile), tile.shares, tile.pixels, tile.filters), float32
            )
            self.workspace += self._partials.nbytes
            self.launch = self._launch_shares

    @cached_property
    def _arrivals(self) -> Strided:
        return self.context.upload(np.zeros(self._partials.shape[0], np.uint32))

    def _launch_shares(self, out: Strided, x: Strided, *packed: Strided) -> None:
        self._kernel(out, x, *packed[:3], self.context.empty(self._partials), self._arrivals, *packed[3:])

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        (w, bias), parts = super().pack(*weights), self.context.empty(self._parts)
        self._pack_parts(parts, w)
        return w if self._repairs else parts, bias, parts  # only repairs read the plain weights
