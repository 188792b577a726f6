"""Implicit GEMM on NVIDIA's tensor cores, through inline PTX: the plan that runs a tile."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nnops._base.dtypes import float16, float32, uint32
from nnops._base.errors import DeviceError
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import Expr, placeholder
from nnops.cl.convolution.plan import ConvolutionPlan
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor
from nnops.cl.nvidia.folding import Folding, can_fold, own_terms
from nnops.cl.nvidia.instructions import CHUNK_BYTES, product_macros, wgmma
from nnops.cl.nvidia.prologue import Prologue
from nnops.cl.nvidia.slices import (
    chunk_size,
    gathers_input,
    in_chunks,
    matrix_pitch,
    operand_dtype,
    packed_parts,
    pairs_rests,
    panel_count,
    reuses_input,
    slice_count,
    tile_count,
)
from nnops.cl.nvidia.tensor_maps import LOW_BITS, has_tensor_maps, tensor_map
from nnops.cl.nvidia.tiles import UNIT_REGISTERS, WARPGROUP, Tile

_FETCHER_REGISTERS = 56
_REGISTERS_BESIDE_SUMS = 48


def _adds_residual_first(problem: Convolution) -> bool:
    """Whether the activation is a function of the sum of the convolution and a whole residual."""
    epilogue = problem.epilogue
    if epilogue.residual_channels != problem.filters or not isinstance(epilogue.activation, Expr):
        return False
    pair = {placeholder(position, float32) for position in (0, 1 + epilogue.vectors)}
    users = [node for node in epilogue.activation.nodes() if pair.intersection(node.args)]
    return all(node.op == "add" and set(node.args) == pair for node in users)


def _team_registers(tile: Tile) -> int:
    """What a persistent team's work-items can have if the fetching ones give up theirs, or 0 if they need no more."""
    at_start = UNIT_REGISTERS // tile.items // 8 * 8
    if not tile.teams or tile.sums + _REGISTERS_BESIDE_SUMS <= at_start:
        return 0
    return (at_start * tile.items - _FETCHER_REGISTERS * WARPGROUP) // (tile.items - WARPGROUP) // 8 * 8


def refuse_smaller_group(group: int) -> Kernel:
    raise DeviceError(f"the driver allows a tensor-core kernel only {group} work-items")


class TensorPlan(ConvolutionPlan):
    """With a `prologue`, its vectors come between what `pack` gave and the residual."""

    def __init__(
        self, context: Context, given: Convolution, tile: Tile, prologue: Prologue | None = None
    ) -> None:
        problem, packing, stage = in_chunks(given)
        super().__init__(context, problem, packing, stage)
        if folds := can_fold(given):
            self._stage, self.workspace = Folding(context, given, problem.x), problem.x.nbytes
        merged_groups, dtype = given.groups // problem.groups, operand_dtype(problem)
        self._tile, self._repairs = tile, tile.splits or ((folds or merged_groups > 1) and not problem.quants)
        self._parts = packed_parts(problem, tile)
        self._pitch = 0 if tile.teams and not has_tensor_maps(context) else matrix_pitch(problem)

        # A lane has a run of filters that makes one store of 16 bytes, if its warp has four such runs.
        run = CHUNK_BYTES // problem.result.dtype.itemsize
        run = min(run, 8) if tile.filters // tile.warps_across % (4 * run) else run
        self.stores_runs(problem.group_filters, (run, min(run, 8), 4))
        layout = {
            "TILE_FILTERS": tile.filters,
            "FILTER_RUN": run,
            "SPLITS": tile.splits,
            "PAIRS_RESTS": pairs_rests(problem, tile),
            "X_IS_HALF": dtype == float16,
        }
        self.packing += repr((*layout.values(), merged_groups, self._repairs))
        slices, own_channels = slice_count(problem), problem.group_channels // merged_groups
        shared: Sizes = {
            "group_panels": divisor(panel_count(problem, tile) // problem.groups),
            "own_filters": divisor(given.group_filters),
            "bias_start": self._parts.nbytes // CHUNK_BYTES,
        }
        chunks = self._parts.nbytes // CHUNK_BYTES // (1 + tile.splits)
        self._pack_parts = Kernel(
            context,
            "tensor_weights",
            headers=([], ["chunks", "stages"]),
            macros=layout,
            buffers=["parts", "w", "bias"],
            sizes={
                **shared,
                "chunks": chunks,
                "slices": divisor(slices),
                "taps": problem.taps,
                "group_filters": problem.group_filters,
                "group_channels": divisor(problem.group_channels),
                "own_channels": own_channels,
            },
            items=chunks,
        )

        tasks = tile_count(problem, tile) * tile.shares
        groups = min(tasks, context.compute_units) if tile.teams else tasks
        self._has_map = bool(tile.teams and self._pitch)
        self.launch = self._kernel = self.kernel(
            "persistent" if tile.teams else "tensor",
            {
                **layout,
                **self._tile_macros(),
                **(prologue.macros() if prologue else {}),
                "FOLDS": folds,
                "HAS_PROLOGUE": prologue is not None,
                "X_GATHERS": not self.loads_runs(chunk_size(problem), not gathers_input(given)),
            },
            {
                **shared,
                "tasks": tasks,
                "units": groups,
                "panels": divisor(panel_count(problem, tile)),
                "slices": slices,
                "shares": divisor(tile.shares),
                "x_pixel": self._pitch,
                "own_channels": divisor(own_channels),
                "own_terms": own_terms(given),
            },
            groups * tile.items,
            tile.items,
            headers=[
                *["repair"] * self._repairs,
                *("chunks", "stages", "ptx", "fragments", tile.instruction, "tile_inputs"),
                *["tile_prologue"] * bool(prologue),
                "tile_sums",
            ],
            buffers=[
                *("y", "x", "w", "parts"),
                *["map"] * self._has_map,
                *["partials", "arrivals"] * (tile.shares > 1),
                *(prologue.inputs.buffers if prologue else ()),
            ],
            regrouped=refuse_smaller_group,
        )
        if tile.shares > 1:
            self._partials = contiguous(
                (tile_count(problem, tile), tile.shares, tile.pixels, tile.filters), float32
            )
            self.workspace += self._partials.nbytes
        if tile.shares > 1 or self._has_map:
            self.launch = self._launch_with_own_buffers

    def _tile_macros(self) -> dict[str, object]:
        problem, tile, dtype = self.problem, self._tile, operand_dtype(self.problem)
        factors = problem.quants.x.dtype if problem.quants else dtype
        macros = {
            **product_macros(tile.instruction, factors),
            "TILE_PIXELS": tile.pixels,
            "WARPS_DOWN": tile.warps_down,
            "WARPS_ACROSS": tile.warps_across,
            "STAGES": tile.stages,
            "STAGES_USED": tile.stages_used(slice_count(problem)),
            "SPLIT_K": tile.shares > 1,
            "TEAMS": tile.teams,
            "TEAM_REGISTERS": _team_registers(tile),
            "FETCHER_REGISTERS": _FETCHER_REGISTERS,
            "LOW_BITS": LOW_BITS,
            "IS_MATRIX": self._pitch > 0,
            "X_IS_REUSED": reuses_input(problem),
            "REPAIRS": self._repairs,
            "W_IS_HALF": dtype == float16,
            "Y_BYTES": problem.result.dtype.itemsize,
            "STARTS_WITH_RESIDUAL": _adds_residual_first(problem),
        }
        if tile.instruction == "wgmma":
            macros["MULTIPLY(sums, a, b, adds)"] = wgmma(factors, tile.filters, tile.splits)
        if pairs_rests(problem, tile):
            macros["MULTIPLY_PAIRS(sums, a, b, adds)"] = wgmma(float16, tile.filters, True).replace(
                ".f16", ".bf16"
            )
        return macros

    @cached_property
    def _map(self) -> list[Strided]:
        """The tensor map, if the kernel takes one."""
        if not self._has_map:
            return []
        problem, itemsize = self.problem, self.problem.x.dtype.itemsize
        shape = problem.pixels, problem.depth * itemsize, self._pitch * itemsize
        return [tensor_map(self.context, self._tile.pixels, *shape)]

    @cached_property
    def _arrivals(self) -> Strided:
        return self.context.upload(np.zeros(self._partials.shape[0], np.uint32))

    def _launch_with_own_buffers(self, out: Strided, x: Strided, *packed: Strided) -> None:
        split_k = (self.context.empty(self._partials), self._arrivals) if self._tile.shares > 1 else ()
        self._kernel(out, x, *packed[:2], *self._map, *split_k, *packed[2:])

    def bound(
        self, packed: tuple[Strided, ...], allocate: Callable[[], Strided]
    ) -> Callable[[Strided], Strided]:
        general = super().bound(packed, allocate)
        if self.launch is self._kernel or self._stage is not None:
            return general
        split_k = (self._partials, self._arrivals) if self._tile.shares > 1 else ()
        return self._kernel.bound(self.problem.result, (*packed, *self._map, *split_k), general)

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        """The bias follows the packed weights in their buffer, as each further buffer makes a launch 5% slower."""
        w, bias = super().pack(*weights)
        # A bias that needed no copy may have any shape. Where the problem has none, it is zeros or a table of terms.
        bias_bytes = (self.problem.bias or bias).size * bias.dtype.itemsize
        words = ceil_div(self._parts.nbytes + bias_bytes, uint32.itemsize)
        parts = self.context.empty(contiguous((words,), uint32))
        self._pack_parts(parts, w, bias, scalars=[np.uint32(bias_bytes)])
        return w if self._repairs else parts, parts  # only repairs read the plain weights
