"""The register tile of a matrix product, which the dense algorithms share."""

import functools
from typing import NamedTuple

from nnops._base.dtypes import DType
from nnops._base.operand import ceil_div, round_up
from nnops._core.convolution.problem import Convolution
from nnops.cpu.runtime import target

MOST_PIXELS = 8  # of a tile that has an address for each


class Tile(NamedTuple):
    """The outputs that are summed in registers: `pixels` by `vectors` * `lanes` filters."""

    pixels: int
    vectors: int
    lanes: int

    @property
    def filters(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, filters: int) -> float:
        """Per pixel and term of the dot product. A core does two multiply-adds and two loads in a cycle,
        but never keeps both busy at once.
        """
        loads_per_product = 1 / self.pixels + 1 / self.vectors
        slowdown = max(1 + loads_per_product / 8, 1.2 * loads_per_product)
        return round_up(filters, self.filters) / self.lanes * slowdown / 2

    def __str__(self) -> str:
        return f"{self.pixels}x{self.filters}"


def partial_store_cycles(problem: Convolution, tile: Tile) -> int:
    """Per pixel and group. Without AVX-512's masks, filters that don't fill a vector are stored by way of the stack."""
    is_partial = problem.plane == 1 and problem.group_filters % tile.lanes > 0
    return 10 if is_partial and not target.host().has("avx512bw") else 0


def widest_tile(dtype: DType) -> Tile:
    """The tile that fills the registers, beside a row of weights and one input."""
    host = target.host()
    pixels, vectors = (6, 4) if host.vector_registers == 32 else (6, 2)
    if host.is_arm:  # it multiplies by a lane, and so keeps each pixel's input in a register of its own
        pixels = 5
    if not host.has_fused_multiply_add:  # each product passes through one more register
        pixels, vectors = 4, 2
    return Tile(pixels, vectors, host.lanes(dtype))


def product_tiles(problem: Convolution) -> list[Tile]:
    """The tiles that fit in the registers."""
    may_be_narrow = problem.groups > 1 and problem.quants is None
    return list(_tiles(target.host(), problem.sum_dtype(), problem.group_filters, may_be_narrow))


@functools.lru_cache(maxsize=1024)  # each new size of input asks again, once for each algorithm
def _tiles(host: target.Target, dtype: DType, filters: int, may_be_narrow: bool) -> list[Tile]:
    pixels, vectors, lanes = widest_tile(dtype)
    shapes = (
        [(pixels, vectors), (8, 2), (8, 1)] if host.vector_registers == 32 else [(pixels, vectors), (8, 1)]
    )
    odd_shapes = [(6, 3), (4, 5)] if host.vector_registers == 32 else [(4, 3), (2, 5)]
    if not host.has_fused_multiply_add:
        odd_shapes = []
    needed = ceil_div(filters, lanes)
    shapes += [shape for shape in odd_shapes if needed % shape[1] == 0 and needed % shapes[0][1]]
    tiles = [Tile(pixels, vectors, lanes) for pixels, vectors in shapes]
    if may_be_narrow and filters in (lanes // 2, lanes // 4) and filters > 1:
        tiles.insert(0, Tile(8, 1, filters))  # a narrow vector, which is stored whole
    return tiles
