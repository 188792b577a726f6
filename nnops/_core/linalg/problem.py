"""Gaussian elimination on a stack of square matrices. A device that has no kernel for one leaves it to LAPACK."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from nnops._base.dtypes import DType
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, broadcast_shapes, contiguous
from nnops._core.backend import Problem

Goal: TypeAlias = Literal["solve", "inv", "det", "slogdet", "cholesky"]


@frozen
class Elimination(Problem):
    """Each goal is NumPy's function of that name, and raises `LinAlgError` where that does.

    The result of "slogdet" is the signs stacked on the logarithms.
    """

    goal: Goal
    a: Operand
    b: Operand | None  # the right-hand sides of "solve", as matrices. Both are broadcast to one stack.

    @property
    def batch(self) -> Shape:
        return self.a.shape[:-2]

    @property
    def order(self) -> int:
        return self.a.shape[-1]

    @property
    def right_columns(self) -> int:
        return self.result.shape[-1] if self.goal in ("solve", "inv") else 0

    @property
    def flops(self) -> int:
        return self.a.size * (2 * self.order // 3 + 2 * self.right_columns)

    def parameters(self) -> dict[str, object]:
        return {"routine": self.goal, "order": self.order}


def elimination(operands: Sequence[Operand], goal: Goal, dtype: DType) -> Elimination:
    batch = broadcast_shapes(*(x.shape[:-2] for x in operands))
    a, *b = (x.broadcast(batch + x.shape[-2:]) for x in operands)
    shape = {"det": batch, "slogdet": (2, *batch)}.get(goal, batch + operands[-1].shape[-2:])
    return Elimination(contiguous(shape, dtype), goal, a, b[0] if b else None)
