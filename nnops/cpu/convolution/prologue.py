"""Runs a map or a regrouping, and the pointwise layer after it, block by block, so that the data stay in the cache."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nnops._base.dtypes import float32, float64
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, LayersPlan, Plan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.prologue import AfterPrologue, WithPrologue, WithRegrouping
from nnops._core.convolution.regrouping import Regrouping
from nnops.cpu.convolution.gemm import GEMM, GemmPlan
from nnops.cpu.convolution.plan import TASK_COST
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_KEPT_BYTES = 2**19  # of a whole input, that a thread keeps while the panels of weights pass by
_MAX_KEPT_BLOCKS = 63  # each has a bit in one word
_MAX_PIXEL_BYTES = 2**14  # beyond this, a block of pixels would not stay in the cache
_MIN_RUN = 4  # channels, on average: shorter runs would leave most of a vector empty


class _BlockedPlan(LayersPlan):
    """The kernel `name` makes the layer's input from so many `operands`, as the `table` describes them."""

    def __init__(
        self,
        layer: Convolution,
        name: str,
        constants: dict[str, Any],
        own: dict[str, int],
        table: HostArray,
        operands: int,
    ) -> None:
        (*pixels, channels), dtype = layer.x.shape, layer.x.dtype
        self._table, self._operands = table, operands
        # Pixels lie an odd number of cache lines apart, so that they spread over the cache's sets.
        pixel_bytes = (ceil_div(channels * dtype.itemsize, CACHE_LINE) | 1) * CACHE_LINE
        mapped = contiguous((*pixels, pixel_bytes // dtype.itemsize), dtype)._replace(shape=layer.x.shape)
        layer = replace(layer, x=mapped)
        self._product = product = GemmPlan(layer, GEMM.best_config(layer))
        self.layers = [product]

        # The product's sizes come first, so that its kernel can take these for its own.
        sizes = dict(product.kernel.sizes)
        partial_sums, block, blocks = sizes.pop("scratch_bytes"), sizes["block"], sizes["blocks"]
        fits = blocks <= _MAX_KEPT_BLOCKS and layer.pixels * pixel_bytes <= _KEPT_BYTES
        sizes["by_panel"] = keeps_all = fits and sizes["by_panel"] and sizes["panel_blocks"] > 1
        sizes |= own | dict(mapped_at=partial_sums + CACHE_LINE, channels=channels, operands=operands)
        scratch = partial_sums + (layer.pixels if keeps_all else block) * pixel_bytes
        tasks, cost = blocks * sizes["panel_blocks"], product.cost + layer.x.size // 4
        self._kernel = Kernel(name, constants, sizes, tasks, cost, scratch)
        self.workspace = self._kernel.workspace

    @cached_property
    def _callee(self) -> HostArray:
        return np.array([self._product.kernel.address], np.int64)

    def kernels(self) -> list[Kernel]:
        return [self._kernel, *self._product.kernels()]

    def run(self, out: HostArray, /, *inputs: Any) -> None:
        packed, operands, residual = inputs[0], inputs[1 : 1 + self._operands], inputs[1 + self._operands :]
        self._kernel(
            out, self._callee, *packed, *(residual or [out]), self._table, *map(np.asarray, operands)
        )


def _mapping_plan(problem: WithPrologue, config: None) -> Plan:
    operands = problem.operands
    constants = dict(
        expression=problem.expression,
        operands=tuple((x.dtype, x.strides[1] != 0, x.strides[2] != 0) for x in operands),
    )
    sizes = dict(image_pixels=operands[0].shape[1])
    steps = np.array([x.strides[:2] for x in operands], np.int64)
    return _BlockedPlan(problem.layer, "prologue.mapped_product", constants, sizes, steps, len(operands))


def _runs(problem: Regrouping) -> tuple[dict[str, int], HostArray]:
    """A kernel's sizes, and its table of each run's length and step."""
    table = np.array([(run.shape[1], run.strides[0]) for run in problem.runs], np.int64)
    return dict(runs=len(table), picks_rows=problem.picks_rows), table


def _regrouping_plan(problem: WithRegrouping, config: None) -> Plan:
    (sizes, table), constants = _runs(problem.regrouping), dict(dtype=problem.layer.x.dtype)
    operands = len(problem.regrouping.runs) + problem.regrouping.picks_rows
    return _BlockedPlan(problem.layer, "prologue.regrouped_product", constants, sizes, table, operands)


class RegroupingPlan(Plan):
    """A pass of its own, for the layers that take no prologue."""

    is_recordable = True

    def __init__(self, problem: Regrouping, config: None) -> None:
        (pixels, channels), (sizes, self._table) = problem.result.shape, _runs(problem)
        cost = problem.result.size // 4
        block = even_band(pixels, 4 * TASK_COST // channels, cost)
        sizes |= dict(pixels=pixels, block=block, pixel_step=channels)
        self._kernel = Kernel(
            "prologue.regroup", dict(dtype=problem.result.dtype), sizes, ceil_div(pixels, block), cost
        )

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, self._table, *inputs)


def _regrouping_refusal(problem: Regrouping) -> str | None:
    if problem.result.dtype not in (float32, float64):
        return "it takes float32 and float64"
    return "the runs are too short" if problem.result.shape[1] < _MIN_RUN * len(problem.runs) else None


def _refusal(problem: AfterPrologue) -> str | None:
    layer = problem.layer
    if layer.quants or layer.x.dtype not in (float32, float64):
        return "it takes float32 and float64"
    if layer.group_channels * layer.x.dtype.itemsize > _MAX_PIXEL_BYTES:
        return "the layer has too many channels"
    return GEMM.refusal(layer)


ALGORITHMS: Algorithms = {
    WithPrologue: [Algorithm("gemm", _mapping_plan, _refusal)],
    WithRegrouping: [Algorithm("gemm", _regrouping_plan, _refusal)],
    Regrouping: [Algorithm("runs", RegroupingPlan, _regrouping_refusal)],
}
