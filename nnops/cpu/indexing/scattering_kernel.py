"""Scattering rows."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import evaluate
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    emitted_kernel,
    loop,
    pointers,
    target,
    when,
)
from nnops.cpu.codegen.walk import in_vectors


def accumulate(combine: Expr) -> Callable[..., None]:
    """A task applies the updates of its own band of rows, so each row's stay in order."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        x, updates, places = pointers(buffers, combine.dtype, combine.dtype, int64)
        with loop(0, p.updates) as row, when((places[row] - task * p.band).below(p.band)):
            to, source = x + places[row] * p.width, updates + row * p.width

            def update(column: Value, lanes: int) -> None:
                (to + column).store(
                    evaluate(combine, (to + column).load(lanes), (source + column).load(lanes))
                )

            in_vectors(constant(0), p.width, target().lanes(combine.dtype), update)

    return kernel
