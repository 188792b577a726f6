"""Convolution with few channels, such as an image filter or a first layer: vectors lie along the width.

A task copies a patch of input into planes of its own: padded, and split by the phase of the column stride, so
that every term of a dot product is one contiguous load.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm
from nnops._core.convolution.problem import Convolution, unless_plain_2d
from nnops._core.copy.problem import padded
from nnops.cpu.convolution.depthwise import DEPTHWISE
from nnops.cpu.convolution.plan import ConvolutionPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_FEW = 4
_SHALLOW = 64  # up to so many channels, transposing a pointwise layer's images costs more than empty lanes do
_PATCH_BYTES = 2**17
_MAX_PATCH_BYTES = 2**19
_MAX_CHUNK, _MAX_BAND = 512, 48
_STRIDED_CYCLES = 3  # to copy an element of a row that has each in another cache line
_BEARABLE_CYCLES = 2**18  # a smaller loss is not worth another kernel
_ROW_CYCLES = 40  # to start on a row of a patch, and to pad it


class Tile(NamedTuple):
    """Several filters, or several rows of one filter, by `vectors` of columns."""

    filters: int
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}, {self.filters} filters"


def tiles(problem: Convolution) -> list[Tile]:
    host, rows = target.host(), problem.rows
    shapes = [(1, 1, 8), (2, 1, 4), (3, 1, 3), (4, 1, 2)]
    if host.has_fused_multiply_add:
        shapes.append((6, 1, 2))
    if rows.kernel > 1 and rows.stride == rows.dilation == 1:
        shapes.append((1, 3, 4 if host.has_fused_multiply_add else 3))
    return [Tile(*shape, host.lanes(problem.sum_dtype())) for shape in shapes]


def _arithmetic_cycles(problem: Convolution, tile: Tile) -> float:
    # Half of the loads straddle two cache lines, and part of each row's last tile is wasted.
    reloads = (problem.rows.kernel + tile.rows - 1) / problem.rows.kernel / tile.rows
    products = max(tile.filters * tile.vectors, 9 / tile.rows)  # fewer sums than this wait on each other
    term = max(0.58 * products, tile.vectors * reloads + tile.filters / 2)
    return ceil_div(problem.group_filters, tile.filters) * (problem.depth * term + 20) / tile.columns


def _narrowness_cycles(problem: Convolution) -> float:
    """What short rows cost: tiles overhang them, and a row is staged for each channel.

    It is the same for every tile, so that the image's size never asks for another of this algorithm's kernels. A
    first layer or an image filter keeps to one algorithm too, unless it would lose much by that.
    """
    if problem.is_pointwise or not (columns := problem.columns.out):
        return 0
    arithmetic, width = min((_arithmetic_cycles(problem, tile), tile.columns) for tile in tiles(problem))
    rows = problem.group_channels * problem.rows.stride * problem.columns.stride
    overhang = arithmetic * max(width - columns, 0) / columns
    is_slight = overhang * problem.groups * problem.pixels < _BEARABLE_CYCLES
    if problem.x.shape[-1] <= _FEW and not problem.is_dilated and is_slight:
        return 0
    return overhang + rows * _ROW_CYCLES / columns


def cycles(problem: Convolution, tile: Tile) -> float:
    arithmetic = _arithmetic_cycles(problem, tile) + _narrowness_cycles(problem)
    staging = problem.group_channels * problem.rows.stride * problem.columns.stride
    if problem.x.strides[-2] == problem.columns.stride == 1:
        staging = ceil_div(staging, tile.lanes)
    elif problem.x.shape[-1] * problem.x.dtype.itemsize > CACHE_LINE and problem.x.strides[-1] == 1:
        staging *= _STRIDED_CYCLES
    # A dilated window's patch may be far larger than its outputs.
    if problem.rows.dilation * problem.columns.dilation > 1:
        band, chunk = _task_size(problem, tile)
        inputs = band * problem.rows.stride * min(chunk, problem.columns.out) * problem.columns.stride
        staging *= ceil_div(problem.rows.span(band) * problem.columns.span(chunk), inputs)
    storing = problem.group_filters / (tile.lanes if problem.y.strides[2] == 1 else 1)
    if problem.groups > 1 and problem.y.strides[2] * problem.result.dtype.itemsize > CACHE_LINE:
        storing *= _STRIDED_CYCLES
    return problem.groups * (arithmetic + staging + storing)


def _as_one_row(problem: Convolution) -> Convolution:
    """A pointwise layer has no use for rows, and one long one fills the vectors better."""
    if not problem.is_pointwise:
        return problem
    length = problem.rows.size * problem.columns.size
    x, y = (a.reshaped((*a.shape[:-3], 1, length, a.shape[-1])) for a in (problem.x, problem.y))
    if x is None or y is None:
        return problem
    rows, columns = problem.rows._replace(size=1, out=1), problem.columns._replace(size=length, out=length)
    return replace(problem, x=x, y=y, rows=rows, columns=columns)


def _patch_bytes(problem: Convolution, rows: int, columns: int) -> int:
    width = round_up(problem.columns.span(columns), problem.columns.stride)
    return problem.group_channels * problem.rows.span(rows) * width * problem.sum_dtype().itemsize


def _task_size(problem: Convolution, tile: Tile) -> tuple[int, int]:
    """The rows and columns of one task's outputs, whose patch should fit the cache."""
    band = min(problem.rows.out, _MAX_BAND)
    chunk = round_up(min(problem.columns.out, _MAX_CHUNK), tile.columns)
    while _patch_bytes(problem, band, chunk) > _PATCH_BYTES and (band > 1 or chunk > tile.columns):
        if chunk > tile.columns and chunk >= 8 * band:
            chunk = round_up(chunk // 2, tile.columns) if chunk > 2 * tile.columns else tile.columns
        else:
            band = max(1, band // 2)
    return round_up(band, tile.rows), chunk


class PlanarPlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        problem = _as_one_row(problem)
        dtype, rows, columns = problem.sum_dtype(), problem.rows, problem.columns
        super().__init__(problem, problem.groups, tile.filters)
        shape = (problem.images, *problem.x.shape[-3:])
        x = problem.x.reshaped(shape)
        if x is None:
            self.stage_as(copy := padded(problem.x))
            x = copy.result.split(*shape)

        (most_rows, chunk), cost = _task_size(problem, tile), int(problem.pixels * cycles(problem, tile))
        chunks = ceil_div(columns.out, chunk)
        band = round_up(even_band(rows.out, most_rows, cost // (problem.images * chunks)), tile.rows)
        height = rows.span(band)
        pitch = round_up(ceil_div(columns.span(chunk), columns.stride), tile.lanes)
        pitch += 2 * tile.lanes * (pitch % 64 == 0)  # or its rows would crowd a few sets of the cache
        row_step = columns.stride * pitch
        down, across, channel = np.ogrid[: rows.kernel, : columns.kernel, : problem.group_channels]
        shift, phase = np.divmod(across * columns.dilation, columns.stride)
        terms = (channel * height + down * rows.dilation) * row_step + phase * pitch + shift
        self._terms = terms.astype(np.int32).ravel()

        bands = ceil_div(rows.out, band)
        sizes = problem.window_sizes() | self.sizes
        sizes |= dict(zip(("x_image", "x_row", "x_column", "x_channel"), x.strides, strict=True))
        sizes |= dict(band=band, bands=bands, chunk=chunk, chunks=chunks)
        sizes |= dict(height=height, pitch=pitch, depth=problem.depth)
        sizes |= dict(
            groups=problem.groups, group_channels=problem.group_channels, group_filters=problem.group_filters
        )
        self.kernel = Kernel(
            "planar.planar",
            self.constants | tile._asdict(),
            sizes,
            problem.images * bands * chunks,
            cost,
            problem.group_channels * height * row_step * dtype.itemsize,
        )
        self.resident = self._terms.nbytes
        self.workspace += self.kernel.workspace + self.resident

    def kernels(self) -> list[Kernel]:
        return [self.kernel, *super().kernels()]

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self.kernel(out, self.staged(x), *packed, self._terms)


def _refusal(problem: Convolution) -> str | None:
    if reason := unless_plain_2d(problem):
        return reason
    if problem.epilogue.operands > 1:
        return "its activation takes no further operands"
    has_planes = problem.is_pointwise and problem.plane > 1 and problem.groups == 1
    has_planes &= problem.group_channels <= _SHALLOW
    if problem.group_channels > _FEW and not has_planes and (problem.y.shape[3] > _FEW or problem.taps == 1):
        return (
            f"it needs at most {_FEW} input channels per group, and this layer has {problem.group_channels}"
        )
    suits_depthwise = problem.groups > 2 * _FEW and DEPTHWISE.refusal(problem) is None
    if problem.algorithm == "auto" and not has_planes and (suits_depthwise or problem.taps == 1):
        return "such layers have narrow images, which would leave its vectors empty"
    if not problem.depth or _patch_bytes(problem, 3, 128) > _MAX_PATCH_BYTES:
        return "the window is too large for a thread's scratch memory"
    return None


PLANAR = Algorithm[Convolution]("direct", PlanarPlan, _refusal, tiles, cycles)
