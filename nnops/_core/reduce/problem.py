"""The reduce primitive: combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nnops._base import arguments
from nnops._base.dtypes import SINGLE_PRECISION, DType, Scalar, extremes
from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous, memory_order
from nnops._core.backend import Problem
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.map.problem import operation_count
from nnops._core.walk import Stream, Walk, footprint


def identity_of(op: str, dtype: DType) -> Scalar:
    lowest, highest = extremes(dtype)
    return {"maximum": lowest, "minimum": highest, "multiply": 1, "logical_and": 1}.get(op, 0)


@frozen
class Reduce(Problem):
    """Combines the elements of `x` along `axes` with a binary operation, in the result's dtype.

    With a `term`, it combines that expression of `x` and the `others`, which all have one shape.
    """

    op: str
    x: Operand
    axes: Shape
    term: Expr | None = None
    others: tuple[Operand, ...] = ()
    is_in_graph: bool = False  # a step of a compiled function, which is worth compiling a kernel for

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.x, *self.others

    @property
    def terms(self) -> int:
        """How many terms each result combines."""
        return math.prod(self.x.shape[axis] for axis in self.axes)

    @property
    def expression(self) -> Expr:
        """What is combined or compared."""
        term = self.term or placeholder(0, self.x.dtype)
        return term if self.finds_position else term.astype(self.result.dtype)

    @property
    def flops(self) -> int:
        return self.x.size * (1 + operation_count(self.expression))

    def parameters(self) -> dict[str, object]:
        over = tuple(self.x.shape[axis] for axis in self.axes)
        return {"op": self.op, "over": over, **({"term": self.term} if self.term else {})}

    def without_float64(self) -> "Reduce":
        dtype = SINGLE_PRECISION.get(self.result.dtype, self.result.dtype)
        return replace(self, result=self.result._replace(dtype=dtype))

    @property
    def finds_position(self) -> bool:
        """Whether `op` is "argmax" or "argmin", which give a flat index into the reduced axes."""
        return self.op.startswith("arg")

    def combine(self, dtype: DType) -> Expr:
        return apply(self.op, placeholder(0, dtype), placeholder(1, dtype))

    @property
    def identity(self) -> Scalar:
        return identity_of(self.op, self.result.dtype)

    def walk(self) -> tuple[Walk, int]:
        """A walk over the kept axes in C order and then the reduced ones, and how many are kept: one at least.

        Its first stream is the result's position along the kept axes. Along the others it is the term's ordinal if the
        problem `finds_position`, and those are then in C order too. The operands' streams follow.
        """
        shape, rank = self.x.shape, self.x.ndim
        kept = [axis for axis in range(rank) if axis not in self.axes]
        largest = max(self.operands, key=lambda x: footprint(shape, Stream(x.strides)))
        order = range(rank) if self.finds_position else memory_order(largest.strides)
        whole = Walk(shape, tuple(Stream(x.strides) for x in self.operands))

        def numbered(axes: Sequence[int]) -> Walk:
            part = whole.along(axes).simplified()
            return Walk(part.shape, (Stream(contiguous(part.shape, self.x.dtype).strides), *part.streams))

        outer, inner = numbered(kept), numbered([axis for axis in order if axis in self.axes])
        streams = (Stream(a.steps + b.steps) for a, b in zip(outer.streams, inner.streams, strict=True))
        return Walk(outer.shape + inner.shape, tuple(streams)), len(outer.shape)


def reduced_shape(shape: Shape, axis: Any, keepdims: Any) -> Shape:
    axes, keep = arguments.axis_indices(axis, len(shape)), arguments.flag("keepdims", keepdims)
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keep or a not in axes)


def reduction(operands: Sequence[Operand], op: str, axis: Any, keepdims: Any, dtype: DType) -> Reduce:
    (x,) = operands
    axes = arguments.axis_indices(axis, x.ndim)
    if op in ("maximum", "minimum", "argmax", "argmin") and any(x.shape[a] == 0 for a in axes):
        raise ShapeError(f"an empty axis has no {op}: x has shape {x.shape}, reduced along {axes}")
    return Reduce(contiguous(reduced_shape(x.shape, axes, keepdims), dtype), op, x, axes)


def sum_of_terms(
    operands: Sequence[Operand], formula: Callable[..., Expr], axis: Any, keepdims: Any
) -> Reduce:
    """The operands have one shape."""
    term = formula(*(placeholder(position, x.dtype) for position, x in enumerate(operands)))
    return replace(
        reduction(operands[:1], "add", axis, keepdims, term.dtype), term=term, others=tuple(operands[1:])
    )
