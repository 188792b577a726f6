"""A reduction of an expression over broadcast operands.

A task takes a tile of the results and one part of their terms. The lanes of a vector hold either neighbouring terms
of one result (`along`), or the same term of neighbouring results (`across`). Both combine a short run of terms in
registers, and then add that to a grand total, which for a sum of float32 is a float64.

Streams are the result's and then the operands'. The first buffer has their steps along a row of results, and along a
row of terms. The next two are the odometers' tables for the other axes of each kind.
"""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, extremes, float32, float64, int32, int64
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.reduce.problem import identity_of
from nnops.cpu.codegen.functions import convert, evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, masked, masked_vectors
from nnops.cpu.codegen.rows import Elements
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
    select,
    stack,
    when,
)
from nnops.cpu.codegen.walk import odometer
from nnops.cpu.map.rows import Access
from nnops.cpu.reduce.fused import MAX_CHUNK

_RUN = 2048  # terms along a row that are combined in registers

Total = list[Value]


class _Combining:
    """Sums, products and extremes. A total is one value."""

    def __init__(self, op: str, term: Expr) -> None:
        self._op, self._term = op, term
        self.dtypes = self.stored = [term.dtype]
        self.grand_dtypes = [float64] if (op, term.dtype) == ("add", float32) else self.dtypes

    def identity(self, dtypes: Sequence[DType], lanes: int) -> Total:
        return [constant(identity_of(self._op, dtypes[0]), dtypes[0], lanes)]

    def of_term(self, inputs: Sequence[Value], ordinal: Callable[[DType], Value]) -> Total:
        return [evaluate(self._term, *inputs)]

    def followed_by(self, a: Total, b: Total) -> Total:
        dtype = a[0].dtype
        return [
            evaluate(apply(self._op, placeholder(0, dtype), placeholder(1, dtype)), *a, convert(b[0], dtype))
        ]

    merged = followed_by


class _Finding:
    """The first extreme, or the first NaN. A total is a value and its ordinal."""

    def __init__(self, op: str, term: Expr, loads_ordinals: bool) -> None:
        self._is_max, self._term, self._loads_ordinals = op == "argmax", term, loads_ordinals
        self.dtypes = self.grand_dtypes = [term.dtype, int64 if term.dtype.itemsize == 8 else int32]
        self.stored = [term.dtype, int64]

    def identity(self, dtypes: Sequence[DType], lanes: int) -> Total:
        """If nothing beats it, all the terms are equal, and the first is the answer."""
        return [
            constant(extremes(dtypes[0])[not self._is_max], dtypes[0], lanes),
            constant(0, dtypes[1], lanes),
        ]

    def of_term(self, inputs: Sequence[Value], ordinal: Callable[[DType], Value]) -> Total:
        kind = self.dtypes[1]
        return [
            evaluate(self._term, *inputs),
            convert(inputs[-1], kind) if self._loads_ordinals else ordinal(kind),
        ]

    def _beats(self, a: Value, b: Value) -> Value:
        return ~(a <= b if self._is_max else a >= b) & b.equals(b)

    def followed_by(self, a: Total, b: Total) -> Total:
        wins = self._beats(b[0], a[0])
        return [select(wins, new, old) for old, new in zip(a, b, strict=True)]

    def merged(self, a: Total, b: Total) -> Total:
        """In either order."""
        wins = self._beats(b[0], a[0]) | ~self._beats(a[0], b[0]) & (b[1] < a[1])
        return [select(wins, new, old) for old, new in zip(a, b, strict=True)]


class _Running:
    """A total in registers."""

    def __init__(self, algebra: _Combining | _Finding, dtypes: Sequence[DType], lanes: int) -> None:
        self._algebra, self._parts = algebra, list(map(Variable, algebra.identity(dtypes, lanes)))

    @property
    def total(self) -> Total:
        return [part.value for part in self._parts]

    def add(self, later: Total, mask: Mask = None) -> None:
        for part, new in zip(self._parts, self._algebra.followed_by(self.total, later), strict=True):
            part.value = masked(mask, new, part.value)


class _Task:
    """What both kernels begin with: their buffers, and which results and terms this task has."""

    def __init__(
        self, task: Value, p: Any, buffers: Pointer, stored: Sequence[DType], dtypes: Sequence[DType]
    ) -> None:
        self.p, self.streams = p, 1 + len(dtypes)
        steps, self._kept, self._reduced = pointers(buffers, int64, int64, int64)
        self.kept_steps = [steps[stream] for stream in range(self.streams)]
        self.term_steps = [steps[self.streams + stream] for stream in range(self.streams)]
        self.outs = pointers(buffers + 3, *stored)
        self.sources = pointers(buffers + (3 + len(stored)), *dtypes)
        self._part, tile = task // p.tiles, task % p.tiles
        self._first_row, self._first_column = tile // p.chunks * p.band, tile % p.chunks * p.chunk
        self.columns = minimum(p.columns - self._first_column, p.chunk)
        self._first_term_row = self._part // p.term_chunks * p.term_band
        self.first_term = self._part % p.term_chunks * p.term_chunk
        self.end_term = minimum(self.first_term + p.term_chunk, p.terms)

    def result_rows(self) -> Any:
        """Each gives the streams' places at its start."""
        p, origin = self.p, [step * self._first_column for step in self.kept_steps]
        origin[0] += self._part * p.results
        return odometer(
            self._kept, p.rank, origin, self._first_row, minimum(p.rows - self._first_row, p.band)
        )

    def term_rows(self, at: Sequence[Value]) -> Any:
        """The same for one result's terms. Here the first stream is the ordinal."""
        p, first = self.p, self._first_term_row
        count = minimum(p.term_rows - first, p.term_band)
        return odometer(self._reduced, p.term_rank, [constant(0), *at[1:]], first, count)


def _algebra(op: str, term: Expr, loads_ordinals: bool) -> _Combining | _Finding:
    return _Finding(op, term, loads_ordinals) if op.startswith("arg") else _Combining(op, term)


def _halved(algebra: _Combining | _Finding, total: Total, lanes: int) -> Total:
    """Merge its halves until so many lanes are left."""
    while (half := total[0].lanes // 2) >= lanes:
        low, high = ([part.shuffle(range(start, start + half)) for part in total] for start in (0, half))
        total = algebra.merged(low, high)
    return total


def along(
    op: str,
    term: Expr,
    dtypes: tuple[DType, ...],
    accesses: tuple[Access, ...],
    lanes: int,
    wide: int,
    loads_ordinals: bool,
) -> Callable[..., None]:
    algebra = _algebra(op, term, loads_ordinals)

    def run_total(task: _Task, at: Sequence[Value], first: Value) -> Total:
        rows = [
            Elements(source + (place + first * step), step, access)
            for source, place, step, access in zip(
                task.sources, at[1:], task.term_steps[1:], accesses[1:], strict=True
            )
        ]
        running = {width: _Running(algebra, algebra.dtypes, width) for width in (lanes * wide, lanes)}

        def add(index: Value, width: int, mask: Mask) -> None:
            def ordinal(dtype: DType) -> Value:
                return convert(lane_numbers(width), dtype) + convert(at[0] + first + index, dtype)

            for row in rows if mask is None else ():
                row.prefetch(index, width)
            running[width].add(algebra.of_term([row.load(index, width, mask) for row in rows], ordinal), mask)

        masked_vectors(minimum(task.end_term - first, _RUN), lanes, add, wide)
        total = running[lanes].total
        if wide > 1:
            total = algebra.merged(_halved(algebra, running[lanes * wide].total, lanes), total)
        return [part.lane(0) for part in _halved(algebra, total, 1)]

    @emitted_kernel
    def kernel(number: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        task = _Task(number, p, buffers, algebra.stored, dtypes)
        with task.result_rows() as result:
            grand = _Running(algebra, algebra.grand_dtypes, 0)
            with task.term_rows(result) as at, loop(task.first_term, task.end_term, _RUN) as first:
                grand.add(run_total(task, at, first))
            for out, part in zip(task.outs, grand.total, strict=True):
                (out + result[0]).store(convert(part, out.dtype))

    return kernel


def across(
    op: str,
    term: Expr,
    dtypes: tuple[DType, ...],
    accesses: tuple[Access, ...],
    lanes: int,
    wide: int,
    loads_ordinals: bool,
) -> Callable[..., None]:
    """A run has `p.depth` terms. The grand totals lie on the stack, and aren't needed if there is only one run."""
    algebra = _algebra(op, term, loads_ordinals)

    def run_total(
        task: _Task, at: Sequence[Value], first: Value, column: Value, width: int, mask: Mask
    ) -> Total:
        running = _Running(algebra, algebra.dtypes, width)
        steps = list(zip(task.term_steps[1:], task.kept_steps[1:], accesses[1:], strict=True))
        with loop(first, minimum(first + task.p.depth, task.end_term)) as index:
            inputs = [
                Elements(source + (place + index * down), step, access).load(column, width, mask)
                for source, place, (down, step, access) in zip(task.sources, at[1:], steps, strict=True)
            ]
            running.add(algebra.of_term(inputs, lambda dtype: convert(at[0] + index, dtype).broadcast(width)))
        return running.total

    @emitted_kernel
    def kernel(number: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        task = _Task(number, p, buffers, algebra.stored, dtypes)
        grand = [stack(dtype, MAX_CHUNK + lanes) for dtype in algebra.grand_dtypes]
        has_one_run = p.term_rows.equals(1) & (p.term_chunk <= p.depth)

        def write(place: Value, column: Value, total: Total, mask: Mask) -> None:
            for out, part in zip(task.outs, total, strict=True):
                Elements(out + place, task.kept_steps[0], accesses[0]).store(
                    column, convert(part, out.dtype), mask
                )

        def keep(column: Value, total: Total) -> None:
            for slots, part in zip(grand, total, strict=True):
                (slots + column).store(part)

        def kept(column: Value, width: int) -> Total:
            return [(slots + column).load(width) for slots in grand]

        with task.result_rows() as result:
            with when(~has_one_run), loop(0, task.columns, lanes) as column:
                keep(column, algebra.identity(algebra.grand_dtypes, lanes))
            with task.term_rows(result) as at, loop(0, task.end_term - task.first_term, p.depth) as done:

                def add_run(column: Value, width: int, mask: Mask) -> None:
                    total = run_total(task, at, task.first_term + done, column, width, mask)
                    with either(has_one_run) as (only, several):
                        with only:
                            write(result[0], column, total, mask)
                        with several:
                            keep(column, algebra.followed_by(kept(column, width), total))

                masked_vectors(task.columns, lanes, add_run, wide)
            with when(~has_one_run):
                masked_vectors(task.columns, lanes, lambda i, n, mask: write(result[0], i, kept(i, n), mask))

    return kernel
