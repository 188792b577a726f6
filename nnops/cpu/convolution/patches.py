"""Convolution with few channels and many filters, such as a network's first layer.

A dot product is so short there that `indirect` would spend as long on its table as on the sums. Here a task pads a
patch of the input, in whichever layout it has, so that a tile's pixels lie a constant distance apart.
"""

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution, unless_plain_2d
from nnops._core.copy.problem import padded
from nnops.cpu.convolution.plan import CACHED_WEIGHTS, FETCH_RATE, TASK_COST, ConvolutionPlan, has_short_rows
from nnops.cpu.convolution.tiles import Tile, partial_store_cycles, product_tiles
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_MAX_CHANNELS = 16
_MAX_STRIDE = 4  # it is compiled in
_MAX_CHUNK = 448  # of a task's columns
_PATCH_BYTES, _MAX_PATCH_BYTES = 2**15, 2**19
_LARGE_IMAGE = 1024  # pixels: a smaller one is quick however it is done


def tiles(problem: Convolution) -> list[Tile]:
    """A pixel needs no register for its address, so a narrow tile can have many."""
    long = 14 if target.host().vector_registers == 32 else 12
    has_room = target.host().has_fused_multiply_add and not target.host().is_arm
    return [
        tile._replace(pixels=long) if has_room and tile.pixels == 8 else tile
        for tile in product_tiles(problem)
    ]


def cycles(problem: Convolution, tile: Tile) -> float:
    copying = problem.group_channels * problem.rows.stride * problem.columns.stride / tile.lanes
    storing = ceil_div(problem.filters, tile.filters) if problem.plane == 1 else problem.filters
    storing += partial_store_cycles(problem, tile)
    narrowness = (
        max(12 / problem.columns.out, 1) if problem.pixels >= _LARGE_IMAGE or has_short_rows(problem) else 1
    )
    weight_bytes = problem.w.size * problem.sum_dtype().itemsize  # every tile reads them all
    fetching = weight_bytes / FETCH_RATE / tile.pixels if weight_bytes > CACHED_WEIGHTS else 0
    return (problem.depth * tile.cycles(problem.filters) + copying + storing + fetching) * narrowness


def _patch_bytes(problem: Convolution, rows: int, columns: int) -> int:
    pixels = problem.rows.span(rows) * problem.columns.span(columns)
    return pixels * problem.group_channels * problem.sum_dtype().itemsize


class PatchesPlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        super().__init__(problem, 1, tile.filters)
        rows, columns, channels = problem.rows, problem.columns, problem.group_channels
        shape = problem.images, *problem.x.shape[-3:]
        x = problem.x.reshaped(shape)
        is_planar = x is not None and (x.strides[2] == 1 or problem.plane > 1) and x.strides[3] != 1
        if x is None or not (is_planar or x.reshaped((*shape[:2], shape[2] * channels)) is not None):
            self.stage_as(copy := padded(problem.x))
            x, is_planar = copy.result.split(*shape), False
        planes, pixel = (channels, 1) if is_planar else (1, channels)

        chunks = ceil_div(columns.out, _MAX_CHUNK)
        chunk = round_up(ceil_div(columns.out, chunks), tile.pixels)
        cost, strips = int(problem.pixels * cycles(problem, tile)), problem.images * chunks
        row_bytes = _patch_bytes(problem, 2, chunk) - _patch_bytes(problem, 1, chunk)
        most = min(_PATCH_BYTES // row_bytes, 4 * TASK_COST * strips * rows.out // max(cost, 1))
        band = even_band(rows.out, most, cost // strips)
        height, pitch = rows.span(band), round_up(columns.span(chunk) * pixel, tile.lanes)

        down, across, channel = np.ogrid[: rows.kernel, : columns.kernel, :channels]
        terms = down * rows.dilation * pitch + across * columns.dilation * pixel
        self._terms = (terms + channel * (height * pitch if is_planar else 1)).astype(np.int32).ravel()

        bands, chunks = ceil_div(rows.out, band), ceil_div(columns.out, chunk)
        sizes = problem.window_sizes() | self.sizes | dict(band=band, bands=bands, chunk=chunk, chunks=chunks)
        sizes |= dict(planes=planes, height=height, pitch=pitch, depth=problem.depth)
        sizes |= dict(x_image=x.strides[0], x_row=x.strides[1], x_plane=x.strides[3])
        sizes["prefetch_step"] = ceil_div(tile.pixels * min(tile.filters, problem.filters), problem.depth)
        sizes["x_element"] = x.strides[2 if pixel == 1 else 3]
        constants = self.constants | tile._asdict() | dict(pixel=pixel, stride=columns.stride)
        patch = planes * height * pitch * problem.sum_dtype().itemsize
        self.kernel = Kernel(
            "patches.patches", constants, sizes, problem.images * bands * chunks, cost, patch
        )
        self.resident = self._terms.nbytes
        self.workspace += self.kernel.workspace + self.resident

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels()]

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self.kernel(*self.operands(out, x, packed), self._terms)


def _refusal(problem: Convolution) -> str | None:
    if reason := unless_plain_2d(problem):
        return reason
    if problem.groups > 1 or problem.taps == 1 or not 0 < problem.group_channels <= _MAX_CHANNELS:
        return f"it needs a window over one group of at most {_MAX_CHANNELS} channels"
    if problem.columns.stride > _MAX_STRIDE or _patch_bytes(problem, 1, 2 * _MAX_CHUNK) > _MAX_PATCH_BYTES:
        return "the window is too large for a thread's scratch memory"
    return None


# To users it is a form of the indirect algorithm, whose table has an entry for each term.
PATCHES = Algorithm[Convolution]("indirect", PatchesPlan, _refusal, tiles, cycles)
