"""Scans. Outside compiled functions, large ones move from NumPy to a kernel once that pays, with the same bits."""

import math
from functools import partial

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.interrupts import LARGE_CALL
from nnops._base.operand import Shape, ceil_div, round_up
from nnops._base.slices import Key, cut, for_each, whole_lines
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Plan
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.indexing.problem import Scan
from nnops.cpu.map.rows import lanes_for
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.promotion import Promotion
from nnops.cpu.runtime.tasks import even_band

_TOGETHER = 4
_TASK = 2**15  # elements
_FEW_LINES, _MANY_LINES = 16, 1024
_PIECE = 2**14 + 80  # of a long line. Pieces a power of two apart would compete for the same cache sets.
_WIDE, _MAX_CHUNK = 32, 2048  # columns


def _combination(problem: Scan) -> Expr | None:
    """Of a total and the next term, if a kernel can make it."""
    dtype = problem.result.dtype
    combine = apply(problem.op, placeholder(0, dtype), placeholder(1, dtype))
    fits = dtype.kind != "c" and np.can_cast(problem.x.dtype, dtype) and combine.dtype == dtype
    return combine if fits else None


class _KernelPlan(Plan):
    is_recordable = True

    def __init__(self, combine: Expr, source: DType, shape: Shape) -> None:
        (outer, length, inner), cost = shape, math.prod(shape)
        constants, sizes = dict(combine=combine, source=source), dict(length=length, inner=inner)
        if inner < _WIDE:
            lines = outer * inner
            band = round_up(even_band(lines, _TASK // length, cost), _TOGETHER)
            sizes |= dict(lines=lines, band=band)
            self._kernel = Kernel(
                "scan.along", {**constants, "together": _TOGETHER}, sizes, ceil_div(lines, band), cost
            )
            return
        chunk = round_up(
            even_band(inner, _MAX_CHUNK, cost) if outer < _FEW_LINES else min(inner, _MAX_CHUNK), _WIDE
        )
        band, chunks = max(_TASK // (chunk * length), 1), ceil_div(inner, chunk)
        sizes |= dict(outer=outer, band=band, chunk=chunk, chunks=chunks)
        tasks = ceil_div(outer, band) * chunks
        self._kernel = Kernel("scan.across", {**constants, "lanes": lanes_for(combine)}, sizes, tasks, cost)

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, *inputs)


class _Lines:
    """Scans contiguous arrays of one shape along the second of their three axes."""

    def __init__(self, problem: Scan, shape: Shape) -> None:
        self._ufunc, self._promotion, source = getattr(np, problem.op), None, problem.x.dtype
        if (combine := _combination(problem)) is not None:
            kind = "scan", combine, source, shape[2] < _WIDE
            self._promotion = Promotion(kind, partial(_KernelPlan, combine, source, shape), True)

    def _in_slices(self, out: HostArray, x: HostArray) -> None:
        """NumPy is slow across rows, and lets other threads run only if it has one long line, or hundreds of them."""
        outer, length, inner = x.shape
        if inner >= _MANY_LINES // 4:
            for_each(lambda key: self._row_by_row(out[key], x[key]), whole_lines(x.shape, 1, _PIECE * length))
        elif length >= _PIECE:
            lines = [np.s_[plane, :, column] for plane, column in np.ndindex(outer, inner)]
            for_each(lambda line: self._ufunc.accumulate(x[line], 0, out.dtype, out[line]), lines)
        else:
            keys = whole_lines(x.shape, 1, max(LARGE_CALL, _MANY_LINES * length))
            for_each(lambda key: self._ufunc.accumulate(x[key], 1, out.dtype, out[key]), keys)

    def _row_by_row(self, out: HostArray, x: HostArray) -> None:
        out[:, 0] = x[:, 0]
        for before, row, total in zip(
            out.swapaxes(0, 1), x.swapaxes(0, 1)[1:], out.swapaxes(0, 1)[1:], strict=False
        ):
            self._ufunc(before, row, out=total, dtype=out.dtype, casting="unsafe")

    def __call__(self, out: HostArray, x: HostArray) -> None:
        if self._promotion is None:
            self._in_slices(out, x)
        elif self._promotion.run(self._in_slices, out, x) and _may_have_failed(out[:, -1]):
            self._in_slices(out, x)  # so that NumPy reports the error


def _may_have_failed(totals: HostArray) -> bool:
    return totals.dtype.kind == "f" and (np.geterr()["under"] != "ignore" or not np.isfinite(totals).all())


def _three_axes(problem: Scan) -> Shape:
    shape, axis = problem.x.shape, problem.axis
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _has_long_lines(problem: Scan) -> bool:
    outer, length, inner = _three_axes(problem)
    return outer * inner < _FEW_LINES and length > 4 * _PIECE


class LargePlan(Plan):
    """A few long lines are cut into pieces. Each is scanned by itself, and then gets the total of those before it.

    That total is exactly the result before the piece, so sums of positive numbers never decrease.
    """

    def __init__(self, problem: Scan, config: None) -> None:
        self._shape = _, length, inner = _three_axes(problem)
        self._ufunc, self._pieces = getattr(np, problem.op), (length - 1) // _PIECE * _has_long_lines(problem)
        self._lines = _Lines(problem, (self._pieces, _PIECE, inner) if self._pieces else self._shape)

    def _in_pieces(self, out: HostArray, x: HostArray) -> None:
        end = self._pieces * _PIECE
        pieces, rest = out[:end].reshape(self._pieces, _PIECE, -1), out[end:]
        self._lines(pieces, x[:end].reshape(pieces.shape))
        self._ufunc.accumulate(x[end:], 0, out.dtype, rest)
        totals, later = self._ufunc.accumulate(pieces[:, -1:], 0, out.dtype), pieces[1:]

        def carry(key: Key) -> None:
            self._ufunc(totals[key[0]], later[key], out=later[key])

        for_each(carry, cut(later.shape, [0], LARGE_CALL))
        self._ufunc(totals[-1], rest, out=rest)

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out, x = out.reshape(self._shape), np.ascontiguousarray(inputs[0]).reshape(self._shape)
        if not self._pieces:
            self._lines(out, x)
            return
        for plane in range(len(x)):
            self._in_pieces(out[plane], x[plane])


def _refusal(problem: Scan) -> str | None:
    if problem.x.size < LARGE_CALL:
        return "one call of NumPy is as fast"
    is_ordered = problem.op == "multiply" and problem.result.dtype.kind in "fc"
    return (
        "whether a product overflows depends on its order"
        if is_ordered and _has_long_lines(problem)
        else None
    )


def _unless_a_step(problem: Scan) -> str | None:
    fits = problem.x.is_contiguous and _combination(problem) is not None and not _has_long_lines(problem)
    return None if problem.is_in_graph and fits else "it takes a compiled function's contiguous real numbers"


def _step_plan(problem: Scan, config: None) -> Plan:
    combine = _combination(problem)
    assert combine is not None
    return _KernelPlan(combine, problem.x.dtype, _three_axes(problem))


LINES = Algorithm[Scan]("lines", _step_plan, _unless_a_step)
SCAN = Algorithm[Scan]("threads", LargePlan, _refusal)
