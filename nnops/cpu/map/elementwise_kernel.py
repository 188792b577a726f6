"""A fused map: the whole expression in one pass over its operands."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
from nnops.cpu.codegen.vectors import Pointer, Value, loop, pointers, select, stack, target, when
from nnops.cpu.codegen.walk import Row, walking

_PIECE = 1024
_WIDE = 4  # vectors at a time, which hides the latency of long chains and of memory


def fused(expression: Expr, dtypes: tuple[DType, ...], immediates: tuple[bool, ...]) -> Callable[..., None]:
    """An operand whose elements aren't adjacent passes through the stack, so the inner loop has no branches."""
    streams = 1 + len(dtypes)
    lanes = target().vector_bytes // max(node.dtype.itemsize for node in expression.nodes())

    def reader(source: Pointer, step: Value, length: Value) -> Callable[[Value, int, Mask], Value]:
        spare = stack(source.dtype, _PIECE)
        with when(step.equals(0)):
            spare.store(source.load().broadcast(_WIDE * lanes))
        with when((step < 0) | (step > 1)), loop(0, length, unroll=4) as index:
            (spare + index).store(source[index * step])
        start, moves = spare.unless(step.equals(1), source), select(step.equals(0), 0, -1)
        return lambda index, width, mask: (start + (index & moves)).load(width, mask)

    def repeated(value: Value) -> Callable[[Value, int, Mask], Value]:
        return lambda index, width, mask: value.broadcast(width)

    def visit_row(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row = Row(buffers, streams)
        bases, steps = (
            pointers(row.buffers, expression.dtype, *dtypes),
            [row.steps[i] for i in range(streams)],
        )
        with loop(0, length, _PIECE) as first:
            to, *sources = (base + (at[i] + first * steps[i]) for i, base in enumerate(bases))
            count, spare = minimum(length - first, _PIECE), stack(to.dtype, _PIECE)
            inputs = [
                repeated(source.load()) if is_immediate else reader(source, step, count)
                for source, step, is_immediate in zip(sources, steps[1:], immediates, strict=True)
            ]
            results = spare.unless(steps[0].equals(1), to)

            def compute(index: Value, width: int, mask: Mask) -> None:
                (results + index).store(
                    evaluate(expression, *(read(index, width, mask) for read in inputs)), mask
                )

            masked_vectors(count, lanes, compute, _WIDE)
            with when(steps[0].compare("!=", 1)), loop(0, count, unroll=4) as index:
                (to + index * steps[0]).store(spare[index])

    return walking(streams, visit_row)
