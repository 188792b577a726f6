"""Runs a depthwise layer and its pointwise neighbours band by band, so that their results stay in the cache."""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.settings import threads
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, LayersPlan
from nnops._core.channels import pixel_step
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.separable import Separable
from nnops.cpu.convolution import amx
from nnops.cpu.convolution.depthwise import DEPTHWISE, DepthwisePlan
from nnops.cpu.convolution.gemm import GEMM, GemmPlan, depth_slices
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool import Kernel

_BAND_BYTES = 3 * 2**17  # of the intermediate results, which share the second-level cache with the weights
_MAX_BAND_BYTES = 2**22
_MIN_BYTES = 2**17  # of the intermediate results as a whole: less than this is as fast layer by layer
_BANDS_PER_THREAD = 4  # to share them out evenly
_MIN_ROWS = 2  # of a band. Many threads get fewer bands each, rather than shorter ones.


def _row_bytes(layer: Convolution | None) -> int:
    return 0 if layer is None else math.prod(layer.y.shape[2:]) * layer.y.dtype.itemsize


def _all_rows(problem: Separable) -> int:
    return problem.depthwise.images * problem.depthwise.rows.out


def _band_bytes(problem: Separable, rows: int) -> tuple[int, int]:
    """The bytes of a band's expanded rows, and of its filtered ones."""
    read = problem.depthwise.rows.span(rows)
    return round_up(read * _row_bytes(problem.expand), CACHE_LINE), rows * _row_bytes(problem.depthwise)


def _band_rows(problem: Separable, step: int) -> int:
    """A multiple of `step`. Neighbouring bands each expand the rows between them, so tall ones waste less."""
    images, height = problem.depthwise.images, problem.depthwise.rows.out
    share = _all_rows(problem) // (_BANDS_PER_THREAD * threads.count)
    is_scarce = share < _MIN_ROWS
    most = ceil_div(_all_rows(problem), threads.count) if is_scarce else share
    heights = range(step, min(most, height) + step, step)
    fitting = [step, *itertools.takewhile(lambda n: sum(_band_bytes(problem, n)) <= _BAND_BYTES, heights)]
    if is_scarce:
        return min(fitting, key=lambda n: ceil_div(images * ceil_div(height, n), threads.count) * (n + 1))
    return fitting[-1]


class BandedPlan(LayersPlan):
    def __init__(self, problem: Separable, config: None) -> None:
        depthwise, project, first = problem.depthwise, problem.project, problem.layers[0]
        tile = DEPTHWISE.best_config(depthwise)
        self._depthwise = DepthwisePlan(depthwise, tile)
        self._products = [
            GemmPlan(layer, GEMM.best_config(layer)) for layer in (problem.expand, project) if layer
        ]
        self.layers = *self._products[:-1], self._depthwise, self._products[-1]

        step = tile.rows * depthwise.rows.dilation if tile.rows > 1 else 1  # the rows of interleaved tiles
        rows = _band_rows(problem, step)
        bands, (expanded, filtered) = ceil_div(depthwise.rows.out, rows), _band_bytes(problem, rows)
        sizes = depthwise.window_sizes() | dict(
            expands=problem.expand is not None,
            rows=rows,
            bands=bands,
            reach=depthwise.rows.span(1),
            strips=rows // tile.rows,
            down=self._depthwise.kernel.sizes["down"],
            expanded_bytes=expanded,
            x_row=first.x.shape[-2] * (pixel_step(first.x) or 0) * first.x.dtype.itemsize,
            expanded_row=_row_bytes(problem.expand),
            filtered_row=_row_bytes(depthwise),
            y_row=_row_bytes(project) // project.filters * project.y_pixel,
            residual_row=_row_bytes(project) // project.filters * project.epilogue.residual_pixel,
        )
        tasks, cost = depthwise.images * bands, problem.flops // 16
        self._kernel = Kernel("separable.in_bands", {}, sizes, tasks, cost, expanded + filtered)
        self.workspace = self._kernel.workspace

    @cached_property
    def _stages(self) -> tuple[HostArray, list[HostArray]]:
        """A row for each of the three kernels that this one calls, and each one's sizes."""
        expand, project = (self._products[i].kernel for i in (0, -1))
        kernels, filtering = (expand, self._depthwise.kernel, project), self._depthwise.kernel.sizes
        whole_rows = dict(band=filtering["across"], part=filtering["filters"], parts=1)
        sizes = [
            expand.sizes | dict(by_panel=0),
            filtering | whole_rows | dict(fetches_ahead=len(self._products) == 1),
            project.sizes | dict(by_panel=0),
        ]
        stages = [
            (
                kernel.address,
                len(own),
                list(own).index("pixels"),
                own.get("block", 0),
                own.get("panel_blocks", 0),
            )
            for kernel, own in zip(kernels, sizes, strict=True)
        ]
        return np.array(stages, np.int64), [np.array(list(own.values()), np.int64) for own in sizes]

    def kernels(self) -> list[Kernel]:
        return [self._kernel, *(kernel for layer in self.layers for kernel in layer.kernels())]

    def run(self, out: HostArray, /, *inputs: Any) -> None:
        (stages, sizes), count = self._stages, len(self.layers)
        packed, (x, *residual) = (inputs[0], *inputs[count - 2 : count]), inputs[count:]
        by_stage = [array for own, weights in zip(sizes, packed, strict=True) for array in (own, *weights)]
        self._kernel(out, x, *(residual or [out]), stages, self._depthwise.zeros, *by_stage)


def _refusal(problem: Separable) -> str | None:
    products = [layer for layer in problem.layers if layer is not problem.depthwise]
    # Other kernels are faster for a layer that makes many filters of a channel, such as the first on a grey image.
    multiplies = problem.depthwise.group_filters > 2 * problem.depthwise.group_channels
    if multiplies or DEPTHWISE.refusal(problem.depthwise) or any(map(GEMM.refusal, products)):
        return "it takes a depthwise layer between pointwise ones"
    if any(
        layer.quants or layer.y.ndim != 4 or layer.plane > 1 or not pixel_step(layer.x)
        for layer in problem.layers
    ):
        return "it takes images of floats, with channels last"
    # Whether layers are joined depends on the threads, so it must not change how they round.
    if any(amx.beats(layer, GEMM) for layer in products):
        return "a pointwise layer is faster on AMX"
    if any(depth_slices(layer, GEMM.best_config(layer)) > 1 for layer in products):
        return "it has no memory for partial sums"
    least_bytes = sum(_band_bytes(problem, 2 * problem.depthwise.rows.dilation))
    least_rows = max(_MIN_ROWS * _BANDS_PER_THREAD * min(threads.count, 2), 1.5 * threads.count)
    if least_bytes > _MAX_BAND_BYTES or _all_rows(problem) < least_rows:
        return "the rows are too long or too few"
    if sum(layer.result.nbytes for layer in problem.layers[:-1]) < _MIN_BYTES:
        return "the layers' results fit in the cache anyway"
    return None


BANDED = Algorithm[Separable]("bands", BandedPlan, _refusal)
