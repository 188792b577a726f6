"""The operands of a quantized convolution, as its kernels read them.

The weights lose their zero points when they are packed. The input keeps its own, which is also its padding, and
what that adds to each sum is taken off with the bias.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, float32, float64, int16, int32, int64
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import HostArray
from nnops._core.command_buffer import host_callback
from nnops._core.convolution.epilogue import Epilogue
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.requantization import RealTerms, bounds, filter_terms
from nnops._core.copy.problem import Copy, packed_weights, padded
from nnops.cpu.convolution.dots import PAIRS, Dot, dot_for, has_vnni
from nnops.cpu.convolution.tiles import Tile, product_tiles
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel

ROUNDER = 1.5 * 2**52  # adding it rounds a float64 to a whole number, which is left in the low bits
TERMS = 5  # numbers that the epilogue reads for each filter: see `_epilogue`


class Exact(NamedTuple):
    """How a kernel sums quantized products."""

    dtype: DType
    dot: Dot | None = None

    @property
    def word(self) -> DType:
        """Of the packed weights."""
        return self.dtype if self.dot is None else self.dot.word


def float_sums(problem: Convolution) -> DType:
    """Where no dot product applies, a multiply-add of floats is the fastest way to sum integers."""
    if problem.quants is None:
        return problem.sum_dtype()
    return float32 if problem.quants.largest_sum(problem.depth) <= 2**24 else float64


def dense_tiles(problem: Convolution) -> list[Tile]:
    host, dot, tiles = target.host(), dot_for(problem), product_tiles(problem)
    if problem.quants is None:
        return tiles
    if dot is None:
        return [tile._replace(lanes=host.lanes(float_sums(problem))) for tile in tiles]
    if dot.is_matrix:
        return [tile._replace(pixels=round_up(tile.pixels, 2)) for tile in tiles]
    temporaries = 1 + (dot == PAIRS and not has_vnni(host))  # a product that is added in a step of its own
    return [
        t
        for t in tiles
        if t.pixels * t.vectors + min(t.pixels, t.vectors) + temporaries <= host.vector_registers
    ]


def dense_operands(problem: Convolution, tile: Tile, run: int) -> "QuantizedOperands | None":
    if problem.quants is None:
        return None
    return QuantizedOperands(problem, problem.groups, tile.filters, tile.lanes, dot_for(problem), run)


class QuantizedOperands:
    """Packs panels of `width` filters for each of `groups`. A `dot` goes along runs of `run` adjacent inputs."""

    def __init__(
        self, problem: Convolution, groups: int, width: int, lanes: int, dot: Dot | None = None, run: int = 1
    ) -> None:
        assert problem.quants is not None
        self._problem, self._quants, self._width, self._lanes = problem, problem.quants, width, lanes
        self.exact = Exact(float_sums(problem)) if dot is None else Exact(int32, dot)
        self.epilogue = Epilogue() if self._quants.out else problem.epilogue  # a clamp goes into the terms
        self.terms, self.x_dtype = (1, problem.x.dtype) if dot is None else (dot.terms, dot.x)
        self.reads_in_place = self.x_dtype == problem.x.dtype and run % self.terms == 0
        # Between signed and unsigned bytes, flipping the top bit moves every value by 128.
        self._flip = 0
        if self.x_dtype != problem.x.dtype and self.x_dtype.itemsize == 1:
            self._flip = 128 if self.x_dtype.kind == "u" else -128
        self.zero_point = self._quants.x.zero_point + self._flip

        self._shape = groups, problem.filters // groups, problem.depth // max(run, 1), run
        words = contiguous((*self._shape[:2], self._shape[2] * ceil_div(run, self.terms)), self.exact.word)
        self._widen = CopyPlan(padded(problem.w, dtype=int32 if problem.w.dtype == int16 else int16))
        self._interleave = CopyPlan(packed_weights(words, width, words.dtype))
        self.packing = repr((self._shape, width, lanes, self.exact, problem.epilogue))

    def kernels(self) -> list[Kernel]:
        return [*self._widen.kernels(), *self._interleave.kernels()]

    def as_input(self, copy: Copy) -> Copy:
        """A run's last lane may read past it. Its weights there are zeros, but the memory has to exist."""
        return replace(
            copy, result=contiguous((copy.result.size + self.terms,), self.x_dtype), fill=self.zero_point
        )

    def flipped(self, staged: HostArray) -> HostArray:
        if self._flip:
            host_callback(lambda: np.bitwise_xor(staged, self._flip, out=staged))
        return staged

    def pack(self, w: HostArray, bias: HostArray | None = None) -> tuple[HostArray, HostArray]:
        """The panels, and the epilogue's terms in blocks of (terms, lanes)."""
        (groups, count, runs, run), dot = self._shape, self.exact.dot
        rows = self._widen(w).reshape(groups * count, runs * run)
        rows -= np.reshape(self._quants.w.zero_point, (-1, 1)).astype(rows.dtype)
        table = np.zeros((TERMS, groups, round_up(count, self._width)))
        for row, term in zip(table, self._epilogue(bias, self.zero_point * rows.sum(1, int64)), strict=False):
            row[:, :count] = np.broadcast_to(term, len(rows)).reshape(groups, count)
        words = np.zeros(
            (len(rows), runs, round_up(run, self.terms)), self.exact.dtype if dot is None else dot.w
        )
        words[..., :run] = rows.reshape(len(rows), runs, run)
        return self._interleave(words), table.reshape(TERMS, -1, self._lanes).swapaxes(0, 1).copy()

    def _epilogue(self, bias: HostArray | None, excess: HostArray) -> tuple[HostArray | float, ...]:
        terms, out = filter_terms(self._quants, len(excess), bias), self._quants.out
        if isinstance(terms, RealTerms):
            return terms.bias - excess, terms.scale, terms.real_bias
        assert out is not None
        low, high = (
            ROUNDER + (bound - out.zero_point) for bound in bounds(self._problem.epilogue.activation, out)
        )
        return terms.bias - excess, np.ldexp(terms.multiplier, -terms.shift), low, high, out.zero_point
