"""The map primitive: one scalar expression over broadcast operands."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Literal, TypeAlias

import numpy as np

from nnops._base.dtypes import SINGLE_PRECISION, DType
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, broadcast_shapes, contiguous, memory_order
from nnops._core.backend import Problem
from nnops._core.expression import Expr, apply, placeholder

Formula: TypeAlias = str | Callable[..., Expr]  # an operation's name, or a function of the inputs


@functools.lru_cache(maxsize=256)
def operation_count(expression: Expr) -> int:
    return sum(bool(node.args) and node.op != "cast" for node in expression.nodes())


@frozen
class Map(Problem):
    inputs: tuple[Operand, ...]  # broadcast to the result's shape
    expression: Expr
    is_natural: bool = False  # the result has the shape of the inputs broadcast, in any memory order
    # Who asked, which decides whether a kernel is worth compiling: an array function, an operator or a compiled step.
    caller: Literal["function", "operator", "graph"] = "operator"

    @property
    def flops(self) -> int:
        return self.result.size * operation_count(self.expression)

    def parameters(self) -> dict[str, object]:
        return {"expression": self.expression}

    def into(self, out: Operand) -> "Map":
        return replace(self, result=out)

    @property
    def works_in_place(self) -> bool:
        return True

    def without_float64(self) -> "Map":
        def narrow(operand: Operand) -> Operand:
            return operand._replace(dtype=SINGLE_PRECISION.get(operand.dtype, operand.dtype))

        return Map(
            narrow(self.result), tuple(map(narrow, self.inputs)), self.expression.in_single_precision()
        )


def identity(x: Expr) -> Expr:
    return x


def _applied(formula: Formula, *dtypes: DType) -> Expr:
    terms = [placeholder(position, dtype) for position, dtype in enumerate(dtypes)]
    return apply(formula, *terms) if isinstance(formula, str) else formula(*terms)


_remembered = functools.lru_cache(maxsize=256)(_applied)  # for the next shape


def elementwise(
    operands: Sequence[Operand],
    formula: Formula,
    dtype: DType | None = None,
    shape: Shape | None = None,
    c_order: bool = False,
) -> Map:
    """The rule of a map. `dtype` casts the result and `shape` broadcasts it."""
    is_natural = shape is None and not c_order
    if shape is None:
        shape = broadcast_shapes(*(operand.shape for operand in operands))
    inputs = tuple(operand.broadcast(shape) for operand in operands)
    is_fixed = isinstance(formula, str | FunctionType)  # any other callable may hold something that changes
    expression = (_remembered if is_fixed else _applied)(formula, *[operand.dtype for operand in inputs])
    if dtype is not None:
        expression = expression.astype(dtype)
    result = contiguous(shape, expression.dtype, None if c_order else _shared_order(inputs))
    return Map(result, inputs, expression, is_natural)


def in_c_order(operands: Sequence[Operand], formula: Formula, dtype: DType | None = None) -> Map:
    """The rule of a map whose result is contiguous, however its inputs lie."""
    return elementwise(operands, formula, dtype, c_order=True)


def array_function(operands: Sequence[Operand], formula: Formula, dtype: DType | None = None) -> Map:
    """The rule of a map in one of the array API's functions."""
    return replace(elementwise(operands, formula, dtype), caller="function")


def require_storable(shape: Shape, dtype: DType, target_shape: Shape, target_dtype: DType) -> None:
    """Check that the result of an in-place operator can replace its left operand."""
    if shape != target_shape:
        raise ShapeError(f"the result has shape {shape}, so it can't be stored in shape {target_shape}")
    if not np.can_cast(dtype, target_dtype, "same_kind"):
        raise DTypeError(f"the result has dtype {dtype}, so it can't be stored in place as {target_dtype}")


def in_place(operands: Sequence[Operand], formula: Formula) -> Map:
    """The rule of ``x += y`` and its kin, whose result keeps the shape and dtype of `x`."""
    x, natural = operands[0], elementwise(operands, formula).result
    require_storable(natural.shape, natural.dtype, x.shape, x.dtype)
    return elementwise(operands, formula, x.dtype)


def _shared_order(inputs: Sequence[Operand]) -> list[int] | None:
    """Lay the result out like the full-sized inputs, so that mapping a transpose transposes nothing.

    As in NumPy, C order wins if they disagree.
    """
    full = [x for x in inputs if all(stride or n == 1 for n, stride in zip(x.shape, x.strides, strict=True))]
    orders = {tuple(axis for axis in memory_order(x.strides) if x.shape[axis] > 1) for x in full}
    return memory_order(full[0].strides) if len(orders) == 1 and not full[0].is_contiguous else None
