"""1x1 convolution and `linear`, as a matrix product on packed weights that is blocked for the caches."""

import math
from dataclasses import replace

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import packed_weights
from nnops.cpu.convolution.blocking import Blocking, Product, blocking
from nnops.cpu.convolution.plan import TASK_COST, OneKernelPlan, layer_traits, layout_cycles
from nnops.cpu.convolution.quantized import dense_operands, dense_tiles
from nnops.cpu.convolution.tiles import Tile
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_SLICE_BYTES = 2**16  # a panel of weights is cut along the depth into slices of this size, to stay cached
_BLOCK_BYTES = 2**17  # of input: it stays in the second-level cache while the panels pass by
_OUTPUT_BYTES = 2**14  # of a block's rows of output, so that shallow products write memory nearly in order
_FEW_PIXELS = 64
_MAX_BLOCK_FILTERS = 256
_MIN_SHARED_DEPTH = 48  # a shallower product would feel the branches of a shared kernel
_STREAMS = 8  # the panels that a task reads side by side, if it has few rows
STREAM_ROWS = 3
STREAM_RUN = 4  # terms of one panel, before the next has its turn


def cycles(problem: Convolution, tile: Tile) -> float:
    stores = ceil_div(problem.group_filters, tile.filters)
    return problem.depth * tile.cycles(problem.group_filters) + stores + layout_cycles(problem)


def _is_streamed(problem: Convolution) -> bool:
    return problem.pixels <= STREAM_ROWS and problem.depth >= _MIN_SHARED_DEPTH


def depth_slices(problem: Convolution, tile: Tile, terms: int = 1, word_bytes: int = 0) -> int:
    """A word holds `terms` weights of one filter. By default it is as large as a lane."""
    if _is_streamed(problem):
        return 2
    panel_row = tile.filters * word_bytes or tile.vectors * target.host().vector_bytes
    # Nothing hides the wait for a thread's first slice, which a few pixels would feel.
    slice_bytes = _SLICE_BYTES // 2 if problem.pixels <= _FEW_PIXELS else _SLICE_BYTES
    return max(1, ceil_div(ceil_div(problem.depth, terms) * panel_row, slice_bytes))


def _in_streams(product: Product) -> Blocking:
    panel_block = even_band(product.panels, _STREAMS, product.cost)
    return Blocking(product.pixels, 1, panel_block, ceil_div(product.panels, panel_block), by_panel=False)


class GemmPlan(OneKernelPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        operands = dense_operands(problem, tile, problem.depth)
        super().__init__(problem, 1, tile.filters, operands)
        itemsize, depth = target.host().vector_bytes // tile.lanes, ceil_div(problem.depth, self.terms)
        pixel_step, panels = self.stage_by_pixels(problem), ceil_div(problem.group_filters, tile.filters)
        # If the filters don't fill the last panel, it is moved back to overlap the one before, and needs no mask.
        last_panel = problem.filters - tile.filters
        self._pack_last = None
        if problem.quants is None and last_panel > 0 and problem.filters % tile.filters:
            last = problem.w._replace(shape=(tile.filters, *problem.w.shape[1:]))
            copy = packed_weights(last.split(1, *last.shape), tile.filters, problem.sum_dtype())
            source = copy.source._replace(start=last_panel * problem.w.strides[0])
            self._pack_last = CopyPlan(replace(copy, source=source, flushes=problem.flushes_weights))
            self.packing += " overlapping"
        self.may_overwrite_residual = self._pack_last is None
        if problem.filters >= tile.filters and problem.depth >= _MIN_SHARED_DEPTH:
            self.share_kernel(problem)
        word_bytes = itemsize if operands is None else operands.exact.word.itemsize
        slices = depth_slices(problem, tile, self.terms, word_bytes)
        slice_depth = depth - depth % STREAM_RUN if _is_streamed(problem) else max(1, ceil_div(depth, slices))

        most_pixels = min(_BLOCK_BYTES // (slice_depth * word_bytes), 16 * tile.pixels)
        if problem.w.size * itemsize <= _BLOCK_BYTES and problem.plane == 1:
            most_pixels = min(most_pixels, _OUTPUT_BYTES // (problem.group_filters * itemsize))
        panel_cycles = (depth + 8) * tile.vectors / 2
        most_pixels = round_up(max(most_pixels, 1), tile.pixels)
        most_panels = max(math.ceil(TASK_COST / (most_pixels * panel_cycles)), 4 * (slices > 1))
        product = Product(
            problem.pixels,
            panels,
            tile.pixels,
            panel_cycles,
            pixel_bytes=problem.depth * self.x_dtype.itemsize,
            panel_bytes=depth * tile.filters * word_bytes,
            result_bytes=tile.filters * problem.result.dtype.itemsize,
            most_pixels=most_pixels,
            most_panels=min(most_panels, _MAX_BLOCK_FILTERS // tile.filters),
            has_short_tiles=True,
        )
        cut, self.cost = (_in_streams if _is_streamed(problem) else blocking)(product), product.cost

        sizes = self.sizes | cut._asdict() | dict(is_streamed=_is_streamed(problem))
        sizes |= dict(
            depth=depth, slices=slices, slice_depth=slice_depth, pixel_step=pixel_step, panels=panels
        )
        sizes["last_panel"] = last_panel if self._pack_last else problem.filters
        partial_sums = (cut.block + tile.pixels) * cut.panel_block * tile.filters * itemsize * (slices > 1)
        constants = self.constants | tile._asdict()
        self.kernel = Kernel("gemm.gemm", constants, sizes, cut.tasks, product.cost, partial_sums)
        self.workspace += self.kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels(), *(self._pack_last.kernels() if self._pack_last else ())]

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        panels, bias = super().pack(*weights)
        if self._pack_last is not None:
            self._pack_last.run(panels[panels.size - self._pack_last.result.size :], weights[0])
        return panels, bias

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self.kernel(*self.operands(out, x, packed))


def _refusal(problem: Convolution) -> str | None:
    if problem.groups > 1 or not problem.is_pointwise:
        return "on the CPU it needs a 1x1 kernel, with no stride, padding or groups"
    return None


GEMM = Algorithm[Convolution]("gemm", GemmPlan, _refusal, dense_tiles, cycles, layer_traits)
