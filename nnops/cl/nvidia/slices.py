"""A layer as the tensor-core kernels take it: its channels in whole chunks, and its depth in slices."""

from dataclasses import replace
from functools import lru_cache

from nnops._base.dtypes import DType, float16
from nnops._base.operand import Operand, ceil_div, contiguous
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy, padded
from nnops.cl.convolution.plan import has_runs, merged_images
from nnops.cl.nvidia.folding import can_fold, folded
from nnops.cl.nvidia.instructions import CHUNK_BYTES, ROW_BYTES
from nnops.cl.nvidia.tiles import Tile

# Fewer would not fill a tile, and more would waste products. Bytes take twice as many, to make loads as wide.
_MERGED_FILTERS = 32
_QUAD = 4  # filters that a repair takes to be of one group
_DEEP = 512  # terms


def operand_dtype(problem: Convolution) -> DType:
    """In which both operands are multiplied. A quantized layer's are words of four bytes."""
    return (
        problem.x.dtype
        if problem.quants or problem.x.dtype == problem.w.dtype == float16
        else problem.result.dtype
    )


def chunk_size(problem: Convolution) -> int:
    return CHUNK_BYTES // operand_dtype(problem).itemsize


def slice_count(problem: Convolution) -> int:
    return ceil_div(problem.depth * operand_dtype(problem).itemsize, ROW_BYTES)


def panel_count(problem: Convolution, tile: Tile) -> int:
    return problem.groups * ceil_div(problem.group_filters, tile.filters)


def tile_count(problem: Convolution, tile: Tile) -> int:
    return ceil_div(problem.pixels, tile.pixels) * panel_count(problem, tile)


def packed_parts(problem: Convolution, tile: Tile) -> Operand:
    """The packed weights."""
    rows = panel_count(problem, tile), slice_count(problem), 1 + tile.splits, tile.filters
    return contiguous((*rows, ROW_BYTES // operand_dtype(problem).itemsize), operand_dtype(problem))


def pairs_rests(problem: Convolution, tile: Tile) -> bool:
    """Whether the two small products of a split are one of bfloat16 pairs. See `stages.cl`.

    That leaves an error of 5e-7 instead of 1.5e-7, which is no more than so deep a sum in float32 has.
    """
    return tile.splits and tile.instruction == "wgmma" and problem.depth >= _DEEP


def _merged(problem: Convolution) -> Convolution:
    """Narrow groups side by side, as wider ones whose weights are zero between them, so that they fill a tile."""
    filters, channels, w = problem.group_filters, problem.group_channels, problem.w
    if problem.groups == 1 or not filters or filters % _QUAD or problem.x.dtype != operand_dtype(problem):
        return problem
    for count in range(_MERGED_FILTERS * (2 if problem.quants else 1) // filters, 1, -1):
        if problem.groups % count == 0 and count * channels % chunk_size(problem) == 0:
            wide = contiguous((*w.shape[:-1], count * channels), problem.x.dtype)
            return replace(problem, w=wide, groups=problem.groups // count)
    return problem


def gathers_input(problem: Convolution) -> bool:
    """Whether to fetch the input element by element. Padding a few channels to whole chunks would waste more."""
    is_narrow = _merged(problem).group_channels < chunk_size(problem)
    return is_narrow and problem.x.dtype == operand_dtype(problem) and not can_fold(problem)


@lru_cache(maxsize=4)  # the cost of every tile asks
def in_chunks(given: Convolution) -> tuple[Convolution, Copy, Copy | None]:
    """The problem with each group's channels in whole chunks, and the copies that make its w and x."""
    dtype, problem = operand_dtype(given), _merged(given)
    if can_fold(given):
        return *folded(given), None
    if gathers_input(given):
        return given, padded(given.w, dtype=dtype), None
    groups, channels = problem.groups, problem.group_channels
    spare = -channels % chunk_size(given)

    def widened(operand: Operand) -> Copy:
        return padded(operand, ((0, 0),) * (operand.ndim - 1) + ((0, spare),), dtype)

    x, images, stage, packing = problem.x, merged_images(problem), None, widened(given.w)
    if spare or x.dtype != dtype or images is None or not has_runs(images, chunk_size(given)):
        stage = widened(x.split(*x.shape[:-1], groups, channels))
        x = contiguous((*x.shape[:-1], groups * (channels + spare)), dtype)
    return replace(problem, x=x, w=packing.result if problem is given else problem.w), packing, stage


def reuses_input(chunked: Convolution) -> bool:
    """Whether windows overlap, and pixels are so narrow that one slice of a tile reads each of them several times."""
    overlaps = any(axis.kernel > axis.stride for axis in (chunked.rows, chunked.columns))
    return overlaps and chunked.x.shape[-1] * chunked.x.dtype.itemsize < ROW_BYTES


@lru_cache(maxsize=4)
def matrix_pitch(chunked: Convolution) -> int:
    """From one pixel to the next, if the input is a plain matrix of whole chunks with a row for each result. Else 0."""
    rows = (
        chunked.is_pointwise and chunked.groups == 1 and chunked.x.reshaped((chunked.pixels, chunked.depth))
    )
    if not rows or not has_runs(rows, chunk_size(chunked)):
        return 0
    pitch = rows.strides[0] if chunked.pixels > 1 else chunked.depth
    return pitch if 0 < pitch * rows.dtype.itemsize < 2**31 else 0
