"""The plan that runs a reduction as a kernel. See `reduction_kernel.py`.

If there are too few results to share out, their terms are cut into parts, and a second launch reduces the parts'
totals. The cut depends on the shapes alone, so the bits are the same at any thread count.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import float16, float32, int64
from nnops._base.operand import MAX_ELEMENTS, ceil_div, contiguous, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Plan
from nnops._core.map.effort import effort
from nnops._core.reduce.problem import Reduce
from nnops._core.walk import Walk
from nnops.cpu.map.fused import repacked
from nnops.cpu.map.operations import has_vector_form
from nnops.cpu.map.rows import access_of, cycles_along, lanes_for, vectors_at_a_time
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band
from nnops.cpu.runtime.walk import axes_table

MAX_CHUNK = 1024  # results whose grand totals a task keeps on the stack
_TASK_CYCLES, _ENOUGH_TASKS = 20_000, 64
_MIN_PART = 64  # terms, so that the second launch is a small share of the work
# A longer part would not stay in the cache for the next row of results, and its float64 sum would drift.
_MAX_PART_ALONG, _MAX_PART_ACROSS = 2**16, 2**10
_FOLD_CYCLES, _RUN_CYCLES = 40, 3  # to combine a vector's lanes, and to go on to the next term across a row
_SCATTER_CYCLES = 4  # to store a result far from the last, in a cache line that other threads write too
_NEAR_BYTES = 1024
_NEAR_DEPTH, _FAR_DEPTH = 64, 8  # of a run across a row. Distant terms are each a stream to prefetch.


class _Cut(NamedTuple):
    """Rows by columns, in tiles of a band by a chunk."""

    rows: int
    columns: int
    band: int
    chunk: int

    @property
    def chunks(self) -> int:
        return ceil_div(self.columns, self.chunk)

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows, self.band) * self.chunks


def _evenly(length: int, most: int, multiple: int) -> int:
    return min(length, round_up(ceil_div(length, ceil_div(length, most)), multiple))


def _term_cut(rows: int, columns: int, parts: int, most: int, multiple: int) -> _Cut:
    """A part is whole rows or a piece of one, so the parts are in the order of their terms."""
    size = min(max(ceil_div(rows * columns, parts), _MIN_PART), most)
    return _Cut(rows, columns, max(size // columns, 1), _evenly(columns, size, multiple))


def _lane_axis(problem: Reduce, walk: Walk, kept: int) -> int:
    """The first `kept` axes of the walk are the results'. An ordinal has to grow along the lanes."""
    operands = Walk(walk.shape, walk.streams[1:])
    dtypes, terms, rank = [x.dtype for x in problem.operands], math.prod(walk.shape[kept:]), len(walk.shape)

    def cycles(axis: int) -> float:
        row_cycles = _RUN_CYCLES + _FOLD_CYCLES / terms if axis < kept else _FOLD_CYCLES
        scattering = _SCATTER_CYCLES * (axis < kept and walk.streams[0].steps[axis] != 1) / terms
        return cycles_along(operands, axis, problem.expression, dtypes, row_cycles) + scattering

    reduced = [rank - 1] if problem.finds_position else range(kept, rank)
    choices: list[int] = [*(axis for axis in range(kept) if walk.shape[axis] > 1), *reduced]
    return min(reversed(choices), key=cycles)


class FusedPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Reduce, config: None = None, loads_ordinals: bool = False) -> None:
        term, dtypes = problem.expression, tuple(x.dtype for x in problem.operands)
        if problem.finds_position and term.dtype == float16:
            term = term.astype(float32)
        walk, kept = problem.walk()
        axis = _lane_axis(problem, walk, kept)
        walk, self._copies = repacked(walk, axis, dict(enumerate(dtypes, 1)))
        is_across = axis < kept
        kept_axes = [other for other in range(kept) if other != axis]
        *term_axes, term_axis = sorted(range(kept, len(walk.shape)), key=lambda other: other == axis)

        accesses = (access_of(walk.steps(axis)[0] if is_across else 1), *map(access_of, walk.steps(axis)[1:]))
        lanes, wide = lanes_for(term), vectors_at_a_time(term, accesses)
        while is_across and wide > 1 and lanes * wide > walk.shape[axis]:
            wide //= 2
        cost = math.ceil(math.prod(walk.shape) * (0.25 + (effort(term) + len(dtypes)) / lanes / 2))

        rows, columns = math.prod(walk.shape[a] for a in kept_axes), walk.shape[axis] if is_across else 1
        results = _Cut(rows, columns, 1, _evenly(columns, MAX_CHUNK, 64))
        parts = max(1, min(_ENOUGH_TASKS, cost // _TASK_CYCLES) // results.tiles)
        limits = (_MAX_PART_ACROSS, 8) if is_across else (_MAX_PART_ALONG, 64)
        terms = _term_cut(math.prod(walk.shape[a] for a in term_axes), walk.shape[term_axis], parts, *limits)
        row_cycles = ceil_div(cost, results.tiles * terms.tiles)
        results = results._replace(band=even_band(rows, max(1, _TASK_CYCLES // row_cycles), cost))

        reach = max(
            abs(step) * dtype.itemsize for step, dtype in zip(walk.steps(term_axis)[1:], dtypes, strict=True)
        )
        is_near = reach <= _NEAR_BYTES or terms.columns <= 4 * _FAR_DEPTH
        sizes = dict(
            **results._asdict(), chunks=results.chunks, tiles=results.tiles, rank=len(kept_axes),
            term_rows=terms.rows, terms=terms.columns, term_band=terms.band, term_chunk=terms.chunk,
            term_chunks=terms.chunks, term_rank=len(term_axes), depth=_NEAR_DEPTH if is_near else _FAR_DEPTH,
            results=problem.result.size,
        )  # fmt: skip
        constants = dict(op=problem.op, term=term, dtypes=dtypes, accesses=accesses, lanes=lanes, wide=wide)
        name, tasks = "reduction.across" if is_across else "reduction.along", results.tiles * terms.tiles
        self._kernel = Kernel(name, {**constants, "loads_ordinals": loads_ordinals}, sizes, tasks, cost)
        steps = np.array([walk.steps(axis), walk.steps(term_axis)], np.int64)
        self._tables = steps, axes_table(walk, kept_axes), axes_table(walk, term_axes)

        # What the kernel stores. Without a second pass, the last of them is the result itself.
        stored = (term.dtype, int64) if problem.finds_position else (term.dtype,)
        self._totals = [contiguous((terms.tiles, problem.result.size), dtype) for dtype in stored]
        self._second_pass = None
        if terms.tiles > 1:
            merging = Reduce(problem.result, problem.op, self._totals[0], (0,))
            self._second_pass = FusedPlan(
                replace(merging, others=tuple(self._totals[1:])), None, problem.finds_position
            )
        else:
            self._totals.pop()
        self.workspace = sum(
            x.nbytes for x in (*self._totals, *(copy.layout for copy in self._copies.values()))
        )

    def kernels(self) -> list[Kernel]:
        helpers = [self._second_pass, *(copy.plan for copy in self._copies.values())]
        return [self._kernel, *(kernel for plan in helpers if plan for kernel in plan.kernels())]

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        arrays = list(map(np.asarray, inputs))
        for stream, copy in self._copies.items():
            arrays[stream - 1] = copy(arrays[stream - 1])
        totals = [aligned_empty(layout.size, layout.dtype) for layout in self._totals]
        if self._second_pass is None:
            self._kernel(*self._tables, *totals, out, *arrays)
        else:
            self._kernel(*self._tables, *totals, *arrays)
            self._second_pass.run(out, *totals)


def has_kernel(problem: Reduce) -> bool:
    term = problem.expression
    return 0 < problem.terms <= MAX_ELEMENTS and term.dtype.kind != "c" and has_vector_form(term)
