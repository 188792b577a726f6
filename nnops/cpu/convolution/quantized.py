"""The operands of a quantized convolution, as its kernels read them.

The weights lose their zero points when they are packed. The input keeps its own, which is also its padding, and
what that adds to each sum is taken off with the bias.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, float32, float64, int16, int32, int64
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import HostArray
from nnops._core.command_buffer import host_callback
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.requantization import SAFE_RATIO, RealTerms, filter_terms, integer_epilogue
from nnops._core.copy.problem import Copy, packed_weights, padded
from nnops.cpu.convolution.dots import PAIRS, Dot, dot_for, has_vnni
from nnops.cpu.convolution.tiles import Tile, product_tiles
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel

EXPONENT_WORD = 0x43300000  # the high word of the float64 2**52, whose low word then counts in ones
_SATURATING = 2**17  # steps


class Exact(NamedTuple):
    """How a kernel sums quantized products."""

    dtype: DType
    dot: Dot | None = None

    @property
    def word(self) -> DType:
        """Of the packed weights."""
        return self.dtype if self.dot is None else self.dot.word


class Rescale(NamedTuple):
    """What is compiled into the epilogue, beside its formula."""

    saturates_to: DType | None  # None for a float32 result
    may_overflow: bool  # whether a result could pass 32 bits before it saturates
    is_dynamic: bool
    residual: DType | None
    is_masked: bool  # whether a tile can overhang the residual
    looks_up: DType | None = None  # the dtype of the bytes that index a table, which follows the terms


def half_lanes(lanes: int) -> list[list[int]]:
    """Which lanes of a vector of int32 widen into each of two vectors of float64.

    No lane leaves its group of four, so the shuffle stays within 128 bits.
    """
    return [[lane for lane in range(lanes) if lane % 4 // 2 == half] for half in (0, 1)]


def float_sums(problem: Convolution) -> DType:
    """Where no dot product applies, a multiply-add of floats is the fastest way to sum integers."""
    if problem.quants is None:
        return problem.sum_dtype()
    return float32 if problem.quants.largest_sum(problem.depth) <= 2**24 else float64


def unless_table_fits(problem: Convolution) -> str | None:
    """With narrower shuffles, a tile's short rows would make the look-up slower than a pass of its own."""
    if problem.quants is None or problem.quants.table is None:
        return None
    fits = target.host().has("avx512vbmi") and target.host().vector_bytes == 64
    return None if fits else "it looks results up only with AVX-512 VBMI"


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
        out, self._largest_sum = self._quants.out, self._quants.largest_sum(problem.depth)
        self.epilogue = problem.epilogue if out is None else integer_epilogue(problem.epilogue, out)
        self.rescale = Rescale(
            None if out is None else out.dtype,
            out is not None
            and (self.exact.dtype == float64 or self._quants.most_steps(problem.depth) > 2**31 * SAFE_RATIO),
            self._quants.is_dynamic,
            self._quants.residual,
            problem.has_residual and problem.group_filters % width > 0,
            None if self._quants.table is None else self._quants.table.dtype,
        )
        self.terms, self.x_dtype = (1, problem.x.dtype) if dot is None else (dot.terms, dot.x)
        self.reads_in_place = self.x_dtype == problem.x.dtype and run % self.terms == 0
        # Between signed and unsigned bytes, flipping the top bit moves every value by 128.
        self._flip = 0
        if self.x_dtype != problem.x.dtype and self.x_dtype.itemsize == 1:
            self._flip = 128 if self.x_dtype.kind == "u" else -128
        self.zero_point = self._quants.x.zero_point + self._flip

        self._shape = groups, problem.filters // groups, problem.depth // max(run, 1), run
        self.packing = repr((self._shape, width, lanes, self.exact))
        self.sizes = dict(
            bias_row=groups * round_up(self._shape[1], width), y_zero_point=out.zero_point if out else 0
        )

    @cached_property
    def _widen(self) -> CopyPlan:
        w = self._problem.w
        return CopyPlan(padded(w, dtype=int32 if w.dtype == int16 else int16))

    @cached_property
    def _interleave(self) -> CopyPlan:
        groups, count, runs, run = self._shape
        words = contiguous((groups, count, runs * ceil_div(run, self.terms)), self.exact.word)
        return CopyPlan(packed_weights(words, self._width, words.dtype))

    def kernels(self) -> list[Kernel]:
        return [*self._widen.kernels(), *self._interleave.kernels()]

    def as_input(self, copy: Copy) -> Copy:
        """The copy, with spare memory at its end: a run's last word may reach past it, where the weights are zeros."""
        return replace(
            copy, result=contiguous((copy.result.size + self.terms,), self.x_dtype), fill=self.zero_point
        )

    def flipped(self, staged: HostArray) -> HostArray:
        if self._flip:
            host_callback(lambda: np.bitwise_xor(staged, self._flip, out=staged))
        return staged

    def pack(self, w: HostArray, bias: HostArray | None = None) -> tuple[HostArray, HostArray]:
        """The panels, and the epilogue's table, with a row for each term."""
        (groups, count, runs, run), dot = self._shape, self.exact.dot
        rows = self._widen(w).reshape(groups * count, runs * run)
        rows -= np.reshape(self._quants.w.zero_point, (-1, 1)).astype(rows.dtype)
        words = np.zeros(
            (len(rows), runs, round_up(run, self.terms)), self.exact.dtype if dot is None else dot.w
        )
        words[..., :run] = rows.reshape(len(rows), runs, run)
        return self._interleave(words), self._table(bias, rows.sum(1, int64))

    def _table(self, bias: HostArray | None, weight_sums: HostArray) -> HostArray:
        terms = self._terms(bias, weight_sums)
        entries = np.frombuffer(self._quants.table.entries if self._quants.table else b"", terms[-1].dtype)
        size, (groups, count) = len(terms) * self.sizes["bias_row"], self._shape[:2]
        whole = aligned_empty(size + entries.size, entries.dtype)
        table, whole[:size], whole[size:] = whole[:size], 0, entries
        table.reshape(len(terms), groups, -1)[..., :count] = np.reshape(terms, (len(terms), groups, count))
        if self._quants.out is not None and self.exact.dtype != float64:
            vectors = table.reshape(-1, self._lanes)
            vectors[:] = vectors[:, np.ravel(half_lanes(self._lanes))]
        return whole

    def _terms(self, bias: HostArray | None, weight_sums: HostArray) -> Sequence[HostArray]:
        terms, excess = filter_terms(self._quants, len(weight_sums), bias), self.zero_point * weight_sums
        if isinstance(terms, RealTerms):
            if self._quants.is_dynamic:  # each call works the input's parameters into the first two
                return weight_sums.astype(int32).view(float32), *(row.astype(float32) for row in terms[1:])
            return terms.bias - excess, terms.scale, terms.real_bias
        whole, ratio = terms.bias, np.ldexp(terms.multiplier, -terms.shift)
        # A filter whose bias saturates it, whatever the sum, gets terms that do so without overflowing.
        saturates = (abs(whole) - self._largest_sum) * ratio > _SATURATING
        saturates &= not self.rescale.may_overflow
        whole = np.where(saturates, np.sign(whole) * 2**52, whole)
        ratio = np.where(saturates, 2.0**-34, ratio)
        return whole - excess - (0 if self.exact.dtype == float64 else 2**52 + 2**31), ratio
