"""Running totals along the middle axis of a contiguous array of shape (outer, length, inner).

Each line is combined strictly in order, so the bits are NumPy's. The speed comes from working on several lines at once.
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
from nnops.cpu.codegen.vectors import Pointer, Value, Variable, emitted_kernel, loop, pointers


def along(combine: Expr, source: DType, together: int) -> Callable[..., None]:
    """A few lines take turns, which hides the latency of each one's chain. Past the last line, it repeats that one."""
    dtype = combine.dtype

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x = pointers(buffers, dtype, source)
        with loop(task * p.band, minimum((task + 1) * p.band, p.lines), together) as first:
            lines = [minimum(first + i, p.lines - 1) for i in range(together)]
            starts = [line // p.inner * p.length * p.inner + line % p.inner for line in lines]
            totals = [Variable(convert(x[start], dtype)) for start in starts]
            for start, total in zip(starts, totals, strict=True):
                (y + start).store(total.value)
            with loop(p.inner, p.length * p.inner, p.inner) as at:
                terms = [convert((x + start)[at], dtype) for start in starts]
                for start, total, term in zip(starts, totals, terms, strict=True):
                    total.value = evaluate(combine, total.value, term)
                    (y + start + at).store(total.value)

    return kernel


def across(combine: Expr, source: DType, lanes: int) -> Callable[..., None]:
    """A task takes a chunk of each row, and combines it with the results in the row before."""
    dtype = combine.dtype

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        first = task % p.chunks * p.chunk
        columns = minimum(p.inner - first, p.chunk)
        with loop(task // p.chunks * p.band, minimum((task // p.chunks + 1) * p.band, p.outer)) as plane:
            y, x = (
                array + (plane * p.length * p.inner + first) for array in pointers(buffers, dtype, source)
            )

            def begin(index: Value, width: int, mask: Mask) -> None:
                (y + index).store(convert((x + index).load(width, mask), dtype), mask)

            masked_vectors(columns, lanes, begin)
            with loop(p.inner, p.length * p.inner, p.inner) as row:

                def go_on(index: Value, width: int, mask: Mask) -> None:
                    before = (y + (row - p.inner) + index).load(width, mask)
                    term = (x + row + index).load(width, mask)
                    (y + row + index).store(evaluate(combine, before, convert(term, dtype)), mask)

                masked_vectors(columns, lanes, go_on)

    return kernel
