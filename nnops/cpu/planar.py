"""Convolution with few channels, such as an image filter or a first layer: vectors lie along the width.

A task copies a patch of input into planes of its own: padded, and split by the phase of the column stride, so
that every term of a dot product is one contiguous load.
"""

from typing import NamedTuple

import numpy as np

from nnops._core.backend import Algorithm
from nnops._core.convolution import Convolution
from nnops._core.operand import ceil_div, round_up
from nnops._core.rearrange import padded
from nnops._core.tensor import HostArray
from nnops._core.window import Axis
from nnops.cpu import target
from nnops.cpu.convolution import ConvolutionPlan, output_sizes
from nnops.cpu.pool import Kernel

_FEW = 4
_PATCH_BYTES = 2**17
_MAX_PATCH_BYTES = 2**19
_MAX_CHUNK, _MAX_BAND = 512, 32


class Tile(NamedTuple):
    filters: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.filters} filters by {self.columns} columns"


def tiles(problem: Convolution) -> list[Tile]:
    lanes = target.host().lanes(problem.sum_dtype())
    return [Tile(filters, vectors, lanes) for filters, vectors in ((1, 8), (2, 4), (3, 3), (4, 2))]


def cycles(problem: Convolution, tile: Tile) -> float:
    blocks, x = ceil_div(problem.group_filters, tile.filters), problem.x
    term = max(0.53 * tile.filters * tile.vectors, 0.75 * tile.vectors + 0.5 * tile.filters)
    staging = problem.group_channels * problem.rows.stride * problem.columns.stride
    scattering = problem.group_filters * (
        1 if problem.y.shape[3] > 1 and problem.y.strides[3] == 1 else 1 / tile.lanes
    )
    is_dense = x.strides[-2] == problem.columns.stride == 1
    arithmetic = blocks * (problem.depth * term + 20) / tile.columns
    return problem.groups * (arithmetic + staging / (tile.lanes if is_dense else 1) + scattering)


def _span(axis: Axis, outputs: int) -> int:
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


def _patch_bytes(problem: Convolution, rows: int, columns: int) -> int:
    width = round_up(_span(problem.columns, columns), problem.columns.stride)
    return problem.group_channels * _span(problem.rows, rows) * width * problem.sum_dtype().itemsize


class PlanarPlan(ConvolutionPlan):
    def __init__(self, problem: Convolution, tile: Tile) -> None:
        dtype, rows, columns = problem.sum_dtype(), problem.rows, problem.columns
        super().__init__(problem, problem.panels(tile.filters, dtype), problem.groups, tile.filters)
        shape = (problem.images, *problem.x.shape[-3:])
        x = problem.x.reshaped(shape)
        if x is None:
            self.stage_as(copy := padded(problem.x))
            x = copy.result.split(*shape)

        band, chunk = min(rows.out, _MAX_BAND), round_up(min(columns.out, _MAX_CHUNK), tile.columns)
        while _patch_bytes(problem, band, chunk) > _PATCH_BYTES and (band > 1 or chunk > tile.columns):
            if chunk > tile.columns and chunk >= 8 * band:
                chunk = round_up(chunk // 2, tile.columns) if chunk > 2 * tile.columns else tile.columns
            else:
                band = max(1, band // 2)
        height, pitch = (
            _span(rows, band),
            round_up(ceil_div(_span(columns, chunk), columns.stride), tile.lanes),
        )
        row_step = columns.stride * pitch
        down, across, channel = np.ogrid[: rows.kernel, : columns.kernel, : problem.group_channels]
        shift, phase = np.divmod(across * columns.dilation, columns.stride)
        self._terms = (
            ((channel * height + down * rows.dilation) * row_step + phase * pitch + shift)
            .astype(np.int32)
            .ravel()
        )

        bands, chunks = ceil_div(rows.out, band), ceil_div(columns.out, chunk)
        sizes = problem.window_sizes() | output_sizes(problem)
        sizes |= dict(zip(("x_image", "x_row", "x_column", "x_channel"), x.strides, strict=True))
        sizes |= dict(
            band=band,
            bands=bands,
            chunk=chunk,
            chunks=chunks,
            height=height,
            pitch=pitch,
            depth=problem.depth,
        )
        sizes |= dict(
            groups=problem.groups, group_channels=problem.group_channels, group_filters=problem.group_filters
        )
        self._kernel = Kernel(
            "planar.planar",
            self.constants | tile._asdict(),
            sizes,
            problem.images * bands * chunks,
            int(problem.pixels * cycles(problem, tile)),
            problem.group_channels * height * row_step * dtype.itemsize,
        )
        self.resident = self._terms.nbytes
        self.workspace += self._kernel.workspace + self.resident

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        self._kernel(out, self.staged(x), *packed, self._terms)


def _refusal(problem: Convolution) -> str | None:
    if problem.group_channels > _FEW and (problem.y.shape[3] > _FEW or problem.taps == 1):
        return (
            f"it needs at most {_FEW} input channels per group, and this layer has {problem.group_channels}"
        )
    if problem.algorithm == "auto" and (problem.groups > 2 * _FEW or problem.taps == 1):
        return "such layers have narrow images, which would leave its vectors empty"
    if not problem.depth or _patch_bytes(problem, 1, 128) > _MAX_PATCH_BYTES:
        return "the window is too large for a thread's scratch memory"
    return None


PLANAR = Algorithm[Convolution]("direct", PlanarPlan, _refusal, tiles, cycles)
