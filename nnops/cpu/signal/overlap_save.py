"""The plan of a convolution in tiles. `overlap_save_kernel.py` has the algorithm and the layout of a tile."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, int64
from nnops._base.operand import Shape, ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.signal.overlap_save import LARGEST_SIDE, OverlapSave
from nnops.cpu.fourier.passes import digit_reversed, factors, lanes_of, roots, twiddles
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel

_SIDES = [2**bits for bits in range(4, LARGEST_SIDE.bit_length())]
_CACHED_BYTES = 2**18  # a tile of this size shares a core's cache with the filter's spectrum


class Tile(NamedTuple):
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


def _is_folded(problem: OverlapSave) -> bool:
    """Whether a tile's rows follow each other along one line."""
    return problem.image[0] == problem.taps[0] == 1


def _hops(problem: OverlapSave, tile: Tile) -> Shape:
    """The outputs of a tile, down and across."""
    extent = (1, math.prod(tile)) if _is_folded(problem) else tile
    return tuple(side - taps + 1 for side, taps in zip(extent, problem.taps, strict=True))


def _tiles(problem: OverlapSave) -> list[Tile]:
    return [
        tile
        for tile in itertools.starmap(Tile, itertools.product(_SIDES, _SIDES))
        if min(_hops(problem, tile)) > 0
    ]


def _tasks_per_image(problem: OverlapSave, tile: Tile) -> int:
    count = math.prod(map(ceil_div, problem.result.shape[1:], _hops(problem, tile)))
    return count if problem.result.dtype.kind == "c" else ceil_div(count, 2)


def _task_cycles(problem: OverlapSave, tile: Tile) -> int:
    real, points = np.finfo(problem.result.dtype).dtype, math.prod(tile)
    spills = (2 * points * real.itemsize // _CACHED_BYTES) >> 1
    per_vector = 50 + 5 * points.bit_length() + 20 * spills.bit_length()
    return points // lanes_of(real) * per_vector + 20 * sum(tile)


def _cycles(problem: OverlapSave, tile: Tile) -> int:
    """The filter's spectrum counts as one more task."""
    return (problem.result.shape[0] * _tasks_per_image(problem, tile) + 1) * _task_cycles(problem, tile)


@functools.lru_cache(maxsize=16)
def _tables(tile: Tile, real: DType, is_folded: bool) -> list[HostArray]:
    """For the columns and then the rows, the radices and their twiddles. Last, the twiddles between the two."""
    tables = []
    for side in tile:
        radices = factors(side) or []
        tables += [np.array([len(radices), *radices], int64), twiddles(radices).view(float).astype(real)]
    frequencies = np.argsort(digit_reversed(factors(tile.rows) or [])) if is_folded else np.arange(0)
    turns = roots(np.outer(frequencies, np.arange(tile.columns)), math.prod(tile))
    strips = turns.reshape(len(turns), tile.columns // lanes_of(real), lanes_of(real)).swapaxes(0, 1)
    tables.append(aligned_empty(2 * turns.size, real))
    tables[-1][:] = np.stack([strips.real, strips.imag], 2).ravel()
    return tables


class OverlapSavePlan(Plan):
    is_recordable = True

    def __init__(self, problem: OverlapSave, tile: Tile) -> None:
        real, (images, height, width) = np.finfo(problem.result.dtype).dtype, problem.result.shape
        self._key, lanes, hops = (tile, real, _is_folded(problem)), lanes_of(real), _hops(problem, tile)
        constants = dict(dtype=real, lanes=lanes, is_complex=problem.result.dtype.kind == "c")
        pairs = _tasks_per_image(problem, tile)
        scratch = 2 * ((tile.rows + 1) * tile.columns + tile.columns * lanes) * real.itemsize

        def kernel(is_spectrum: bool, source: Shape, before: Shape, tasks: int) -> Kernel:
            sizes = tile._asdict() | dict(is_spectrum=is_spectrum, is_folded=_is_folded(problem), pairs=pairs)
            sizes |= dict(height=source[0], width=source[1], top=before[0], left=before[1])
            sizes |= dict(
                taps_down=problem.taps[0], taps_across=problem.taps[1], hop_down=hops[0], hop_across=hops[1]
            )
            sizes |= dict(out_height=height, out_width=width, tiles_across=ceil_div(width, hops[1]))
            cost = tasks * _task_cycles(problem, tile)
            return Kernel("overlap_save.overlap_save", constants, sizes, tasks, cost, scratch)

        self._transform = kernel(True, problem.taps, (0, 0), 1)
        self._convolve = kernel(False, problem.image, problem.before, images * pairs)
        self._spectrum = 2 * math.prod(tile), real
        self.workspace = self._convolve.workspace + scratch

    def kernels(self) -> list[Kernel]:
        return [self._convolve]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        (x, w), spectrum, tables = inputs, aligned_empty(*self._spectrum), _tables(*self._key)
        self._transform(out, w, spectrum, *tables)
        self._convolve(out, x, spectrum, *tables)


ALGORITHMS: Algorithms = {
    OverlapSave: [Algorithm[OverlapSave]("overlap-save", OverlapSavePlan, configs=_tiles, cost=_cycles)]
}
