"""A strided copy with a fill value."""

from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType
from nnops.cpu.kernels.vectors import Pointer, Value, constant, emitted, pointers, when
from nnops.cpu.kernels.walk import Row, along_row, copy_row, walking


def copy(source_dtype: DType, target_dtype: DType, guards: int) -> Callable[..., None]:
    @emitted
    def visit_row(p: Any, buffers: Pointer, at: Pointer, length: Value) -> None:
        row = Row(buffers, 2 + guards)
        to, source, fill = pointers(row.buffers, target_dtype, source_dtype, target_dtype)
        to, to_step = to + at[0], row.steps[0]
        low, high = row.guarded(at, length, guards)
        copy_row(to, to_step, source + at[1], row.steps[1], low, high)

        def write_fill(index: Value, lanes: int) -> None:
            (to + index * to_step).store(fill[0].broadcast(lanes))

        for start, stop in ((constant(0), low), (high, length)) if guards else ():
            with when((start < stop) & (p.fills > 0)):
                along_row(start, stop, to_step.equals(1), target_dtype.itemsize, write_fill)

    return walking(2 + guards, visit_row)
