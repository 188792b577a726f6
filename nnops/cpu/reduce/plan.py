"""Reductions along axes. A compiled function gets a kernel at once. An array function starts out in NumPy."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.interrupts import LARGE_CALL, SHORT_PASS, if_long
from nnops._base.operand import memory_order
from nnops._base.slices import Key, cut, for_each
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.reduce.problem import Reduce
from nnops.cpu.map.ufuncs import Evaluator
from nnops.cpu.reduce.fused import FusedPlan, has_kernel
from nnops.cpu.runtime.promotion import Promotion

_BLOCK = 128
_LONG_ROW = 4096  # results that NumPy should have in its inner loop


def _sum_in_blocks(x: HostArray, axis: int, dtype: DType) -> HostArray:
    """A sum that keeps its axis, and never adds more than a block's worth in a row."""
    leading = (slice(None),) * axis
    while x.shape[axis] > _BLOCK:
        blocks = x.shape[axis] // _BLOCK
        whole, rest = x[(*leading, slice(blocks * _BLOCK))], x[(*leading, slice(blocks * _BLOCK, None))]
        x = whole.reshape(*x.shape[:axis], blocks, _BLOCK, *x.shape[axis + 1 :]).sum(axis + 1, dtype)
        if rest.size:
            x[(*leading, slice(1))] += rest.sum(axis, dtype, keepdims=True)
    return np.asarray(x.sum(axis, dtype, keepdims=True))


def _terms_in_a_row(problem: Reduce) -> int:
    """How many of a result's terms lie together in memory, nearer than those of the next result."""
    walk, kept = problem.walk()
    steps = [abs(step) for step in walk.streams[1].steps]
    return walk.shape[-1] if steps[-1] < min(filter(None, steps[:kept]), default=math.inf) else 1


def _drifts(problem: Reduce) -> bool:
    """NumPy adds pairwise only along memory. Across it, a long float32 sum can be off by whole percents."""
    if problem.op != "add" or problem.result.dtype.char not in "fF" or problem.terms <= _BLOCK:
        return False
    return problem.terms > _BLOCK * _terms_in_a_row(problem)


def _reducer(problem: Reduce, keepdims: bool) -> Callable[[HostArray], Any]:
    axes, dtype = problem.axes, problem.result.dtype

    def in_blocks(x: HostArray) -> HostArray:
        for axis in sorted(axes, key=lambda axis: -x.shape[axis]):
            x = _sum_in_blocks(x, axis, dtype)
        return x if keepdims else x.squeeze(axes)

    if problem.finds_position:
        return partial(getattr(np, problem.op), axis=axes[0] if len(axes) == 1 else None, keepdims=keepdims)
    if _drifts(problem):
        return in_blocks
    return partial(getattr(np, problem.op).reduce, axis=axes, dtype=dtype, keepdims=keepdims)


def _terms(problem: Reduce) -> Callable[..., HostArray]:
    """The function from the operands to what is reduced."""
    if (term := problem.term) is None:
        return lambda x: x
    compute = Evaluator(term, len(problem.operands)).compute
    return lambda *inputs: np.asarray(compute(*inputs), term.dtype)


class _LargeReduction:
    """Reduces slices in all the threads, and then their totals, until the call has earned a kernel."""

    def __init__(self, problem: Reduce) -> None:
        self._problem, self._terms, self._reduce = problem, _terms(problem), _reducer(problem, keepdims=True)
        self._is_rounded = problem.op in ("add", "multiply") and problem.result.dtype.kind in "fc"
        # Whether a product overflows or underflows on the way depends on its order. NumPy's `any` and `all` stop early.
        self._keeps_order = self._is_rounded and problem.op == "multiply"
        self._promotion = None
        if has_kernel(problem) and not self._keeps_order and not problem.op.startswith("logical"):
            kind = problem.op, problem.expression
            self._promotion = Promotion(kind, partial(FusedPlan, problem), not self._is_rounded)

    @cached_property
    def _keys(self) -> tuple[list[Key], list[Key]]:
        """Boxes of results, and boxes of their terms. Those are in order if the problem finds a position."""
        problem = self._problem
        shape, order = problem.x.shape, memory_order(problem.x.strides)
        kept = [axis for axis in order if axis not in problem.axes]
        reduced = sorted(problem.axes) if problem.finds_position else [a for a in order if a in problem.axes]
        width = max(LARGE_CALL // problem.terms, _LONG_ROW // _terms_in_a_row(problem), 1)
        results = cut(tuple(n if axis in kept else 1 for axis, n in enumerate(shape)), kept, width)
        depth = max(LARGE_CALL * len(results) // problem.result.size, 1)
        depth = problem.terms if self._keeps_order else depth
        return results, cut(tuple(1 if axis in kept else n for axis, n in enumerate(shape)), reduced, depth)

    def _in_slices(self, *inputs: HostArray) -> HostArray:
        problem, (boxes, parts) = self._problem, self._keys
        shape, axes = problem.x.shape, problem.axes
        totals = np.empty((len(parts), *(box.stop for box in boxes[-1])), problem.result.dtype)
        extremes = np.empty(totals.shape, problem.expression.dtype) if problem.finds_position else totals
        merges_positions = problem.finds_position and len(parts) > 1

        def reduce(task: tuple[Key, tuple[int, Key]]) -> None:
            box, (number, part) = task
            key = tuple((part if axis in axes else box)[axis] for axis in range(len(shape)))
            terms = self._terms(*(x[key] for x in inputs))
            totals[number][box] = found = self._reduce(terms)
            if merges_positions:
                extremes[number][box] = (
                    np.take_along_axis(terms, found, *axes) if len(axes) == 1 else terms.flat[found]
                )
                order = sorted(axes)
                totals[number][box] += np.ravel_multi_index(
                    [part[a].start for a in order], [shape[a] for a in order]
                )

        for_each(reduce, itertools.product(boxes, enumerate(parts)))
        if merges_positions:
            totals = np.take_along_axis(totals, getattr(np, problem.op)(extremes, 0, keepdims=True), 0)
        elif len(parts) > 1 and problem.op == "add":
            totals = _sum_in_blocks(totals, 0, totals.dtype)
        elif len(parts) > 1:
            totals = getattr(np, problem.op).reduce(totals, 0, totals.dtype)
        return totals.reshape(problem.result.shape)

    def __call__(self, *inputs: HostArray) -> HostArray:
        problem = self._problem
        if self._promotion is None:
            return if_long(self._keeps_order and problem.terms > SHORT_PASS, self._in_slices)(*inputs)
        if (plan := self._promotion.plan()) is None:
            with self._promotion.in_numpy():
                return self._in_slices(*inputs)
        plan.run(out := np.empty(problem.result.shape, problem.result.dtype), *inputs)
        if self._is_rounded and not np.isfinite(out).all():  # NumPy may have an error to report
            np.copyto(out, self._in_slices(*inputs), where=~np.isfinite(out))
        return out


class NumpyPlan(Plan):
    def __init__(self, problem: Reduce, config: None) -> None:
        reduce, terms = _reducer(problem, problem.result.ndim == problem.x.ndim), _terms(problem)
        self._compute: Callable[..., HostArray] = lambda x: np.asarray(reduce(x))
        if problem.x.size >= LARGE_CALL:
            self._compute = _LargeReduction(problem)
        elif problem.term is not None:
            self._compute = lambda *inputs: np.asarray(reduce(terms(*inputs)))
        self.make = self._compute

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        out[...] = self._compute(*inputs)


def _unless_worth_a_kernel(problem: Reduce) -> str | None:
    if not has_kernel(problem):
        return "it takes real numbers only, and at least one"
    return None if problem.is_in_graph else "NumPy has nothing to compile"


ALGORITHMS: Algorithms = {
    Reduce: [Algorithm("fused", FusedPlan, _unless_worth_a_kernel), Algorithm("numpy", NumpyPlan)]
}
