"""A stack of matrix products, on operands of any strides.

A product with one matrix on the right is `linear` instead: a `Convolution`, whose weights are packed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nnops._base.operand import Operand, Shape, broadcast_shapes, coalesce, contiguous
from nnops._core.backend import Problem


@dataclass(frozen=True)
class MatMul(Problem):
    """``result = a @ b``. All three have one dtype and the same leading axes."""

    a: Operand
    b: Operand

    @property
    def depth(self) -> int:
        return self.a.shape[-1]

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.depth

    def parameters(self) -> dict[str, object]:
        return {}

    def stack(self) -> tuple[Shape, list[Shape]]:
        """The leading axes, merged where they can be, and the strides of `a` and of `b` along them."""
        return coalesce(self.result.shape[:-2], [self.a.strides[:-2], self.b.strides[:-2]])


def stacked_product(operands: Sequence[Operand]) -> MatMul:
    a, b = operands
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = contiguous((*stack, a.shape[-2], b.shape[-1]), a.dtype)
    return MatMul(result, a.broadcast((*stack, *a.shape[-2:])), b.broadcast((*stack, *b.shape[-2:])))
