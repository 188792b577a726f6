"""A fused map: the whole expression in one pass over its operands."""

from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.kernels.functions import evaluate
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted,
    from_lanes,
    loop,
    pointers,
    stack,
    target,
    when,
)
from nnops.cpu.kernels.walk import Row, in_vectors, walking


def _load(source: Pointer, step: Value, lanes: int) -> Value:
    """The branches go the same way for a whole call, so they cost little, and one kernel fits every shape."""
    if not lanes:
        return source.load()
    result = Variable(source.load().broadcast(lanes))
    with when(step.equals(1)):
        result.value = source.load(lanes)
    with when((step < 0) | (step > 1)):
        result.value = from_lanes([source[step * lane] for lane in range(lanes)])
    return result.value


def _store(to: Pointer, step: Value, value: Value) -> None:
    with either(step.equals(1)) as (dense, strided):
        with dense:
            to.store(value)
        with strided:
            lanes = max(value.lanes, 1)
            spilled = stack(to.dtype, lanes)
            spilled.store(value)
            with loop(0, lanes) as lane:
                (to + lane * step).store(spilled[lane])


def fused(expression: Expr, dtypes: tuple[DType, ...]) -> Callable[..., None]:
    streams = 1 + len(dtypes)

    @emitted
    def visit_row(p: Any, buffers: Pointer, at: Pointer, length: Value) -> None:
        row = Row(buffers, streams)
        starts = [base + at[i] for i, base in enumerate(pointers(row.buffers, expression.dtype, *dtypes))]
        (to, to_step), *sources = [(start, row.steps[i]) for i, start in enumerate(starts)]

        def compute(index: Value, lanes: int) -> None:
            inputs = [_load(source + index * step, step, lanes) for source, step in sources]
            _store(to + index * to_step, to_step, evaluate(expression, *inputs))

        widest = max(node.dtype.itemsize for node in expression.nodes())
        in_vectors(constant(0), length, 2 * target().vector_bytes // widest, compute)

    return walking(streams, visit_row)
