"""The reduce primitive: combine the elements along some axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnops._base import arguments
from nnops._base.dtypes import SINGLE_PRECISION, DType, Scalar, extremes
from nnops._base.errors import ShapeError
from nnops._base.operand import Operand, Shape, contiguous, memory_order
from nnops._core.backend import Problem
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.walk import Stream, Walk


@dataclass(frozen=True)
class Reduce(Problem):
    """Combines the elements of `x` along `axes` with a binary operation, in the result's dtype."""

    op: str
    x: Operand
    axes: Shape

    @property
    def flops(self) -> int:
        return self.x.size

    def parameters(self) -> dict[str, object]:
        return {"op": self.op, "over": tuple(self.x.shape[axis] for axis in self.axes)}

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
        lowest, highest = extremes(self.result.dtype)
        return {"maximum": lowest, "minimum": highest, "multiply": 1, "logical_and": 1}.get(self.op, 0)

    def walks(self) -> tuple[Walk, Walk]:
        """The source, and any flat index: over the kept axes in C order, and over the reduced ones."""
        kept = [axis for axis in range(self.x.ndim) if axis not in self.axes]
        streams = [Stream(self.x.strides)]
        if self.finds_position:
            flat = contiguous(tuple(1 if a in kept else n for a, n in enumerate(self.x.shape)), self.x.dtype)
            streams.append(Stream(flat.broadcast(self.x.shape).strides))
        whole = Walk(self.x.shape, tuple(streams))
        reduced = [axis for axis in memory_order(self.x.strides) if axis in self.axes]
        return whole.along(kept).simplified(), whole.along(reduced).simplified()


def reduced_shape(shape: Shape, axis: Any, keepdims: Any) -> Shape:
    axes, keep = arguments.axis_indices(axis, len(shape)), arguments.flag("keepdims", keepdims)
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keep or a not in axes)


def reduction(operands: Sequence[Operand], op: str, axis: Any, keepdims: Any, dtype: DType) -> Reduce:
    (x,) = operands
    axes = arguments.axis_indices(axis, x.ndim)
    if op in ("maximum", "minimum", "argmax", "argmin") and any(x.shape[a] == 0 for a in axes):
        raise ShapeError(f"an empty axis has no {op}: x has shape {x.shape}, reduced along {axes}")
    return Reduce(contiguous(reduced_shape(x.shape, axes, keepdims), dtype), op, x, axes)
