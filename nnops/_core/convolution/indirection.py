"""The size of an indirection table.

The table is int32, of shape (tiles, taps, pixels of a tile), and says where in the input each tap of each
output pixel lies. With few channels it would outgrow the images themselves, so then it covers one band of
tiles at a time and is refilled for each.
"""

import math
from typing import NamedTuple

from nnops._base.operand import ceil_div
from nnops._core.convolution.problem import Convolution

_ALLOWANCE = 2**19  # bytes that a table may take beyond the size of the input and the output
_LARGEST_KEPT = 2**26
_BAND_BYTES = 2**19  # a band is read right after it is written, so it should stay in the cache


class TableSize(NamedTuple):
    tiles: int
    band: int  # the tiles that the table holds at once
    entries: int

    @property
    def is_whole(self) -> bool:
        return self.band >= self.tiles

    @property
    def nbytes(self) -> int:
        return 4 * self.entries


def table_size(problem: Convolution, tile_pixels: int, taps: int, other_workspace: int = 0) -> TableSize:
    tiles, tile_entries = ceil_div(problem.pixels, tile_pixels), taps * tile_pixels
    budget = min(problem.x.nbytes + problem.result.nbytes + _ALLOWANCE - other_workspace, _LARGEST_KEPT)
    band = tiles if 4 * tiles * tile_entries <= budget else max(1, _BAND_BYTES // (4 * tile_entries))
    return TableSize(tiles, band, band * tile_entries)


def outgrows_images(problem: Convolution, taps: int) -> bool:
    """Whether the table is over twice the images' size, and so is refilled in each call unless they are small."""
    inputs = problem.x.shape[-1] * math.prod(axis.stride for axis in problem.axes)
    image_bytes = inputs * problem.x.dtype.itemsize + problem.filters * problem.result.dtype.itemsize
    return 4 * taps > 2 * image_bytes
