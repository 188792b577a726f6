"""Runs a map and the pointwise layer after it block by block, so that the map's result stays in the cache."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nnops._base.dtypes import float32, float64
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms
from nnops._core.convolution.prologue import ProloguePlan, WithPrologue
from nnops.cpu.convolution.gemm import GEMM, GemmPlan
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool import Kernel

_KEPT_BYTES = 2**19  # of a whole input, that a thread keeps while the panels of weights pass by
_MAX_KEPT_BLOCKS = 63  # each has a bit in one word
_MAX_PIXEL_BYTES = 2**14  # beyond this, a block of pixels would not stay in the cache


class BlockedPlan(ProloguePlan):
    def __init__(self, problem: WithPrologue, config: None) -> None:
        layer, dtype = problem.layer, problem.expression.dtype
        *pixels, channels = layer.x.shape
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
        sizes |= dict(mapped_at=partial_sums + CACHE_LINE, image_pixels=problem.operands[0].shape[1])
        self._steps = np.array([operand.strides[:2] for operand in problem.operands], np.int64)
        constants = dict(
            expression=problem.expression,
            operands=tuple((x.dtype, x.strides[1] != 0, x.strides[2] != 0) for x in problem.operands),
        )
        scratch = partial_sums + (layer.pixels if keeps_all else block) * pixel_bytes
        tasks, cost = blocks * sizes["panel_blocks"], product.cost + layer.x.size // 4
        self._kernel = Kernel(
            "prologue.mapped_product", constants, sizes | {"channels": channels}, tasks, cost, scratch
        )
        self.workspace = self._kernel.workspace

    @cached_property
    def _callee(self) -> HostArray:
        return np.array([self._product.kernel.address], np.int64)

    def kernels(self) -> list[Kernel]:
        return [self._kernel, *self._product.kernels()]

    def run(self, out: HostArray, /, *inputs: Any) -> None:
        packed, operands, residual = (
            inputs[0],
            inputs[1 : 1 + len(self._steps)],
            inputs[1 + len(self._steps) :],
        )
        self._kernel(
            out, self._callee, *packed, *(residual or [out]), self._steps, *map(np.asarray, operands)
        )


def _refusal(problem: WithPrologue) -> str | None:
    layer = problem.layer
    if layer.quants or layer.x.dtype not in (float32, float64):
        return "it takes float32 and float64"
    if layer.group_channels * layer.x.dtype.itemsize > _MAX_PIXEL_BYTES:
        return "the layer has too many channels"
    return GEMM.refusal(layer)


ALGORITHMS: Algorithms = {WithPrologue: [Algorithm("gemm", BlockedPlan, _refusal)]}
