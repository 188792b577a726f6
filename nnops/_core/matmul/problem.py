"""A stack of matrix products, on operands of any strides.

A product with one matrix on the right is `linear` instead: a `Convolution`, whose weights are packed once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnops._base.dtypes import int32
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, broadcast_shapes, coalesce, contiguous
from nnops._base.options import Precision
from nnops._core.backend import Problem


class Stack(NamedTuple):
    """The leading axes of some stacks of matrices, merged where they can be."""

    matrices: int
    axes: list[Shape]  # fastest first. Each is its extent, and then each operand's stride.


def stack_of(*operands: Operand) -> Stack:
    extents, strides = coalesce(operands[0].shape[:-2], [x.strides[:-2] for x in operands])
    return Stack(math.prod(extents), list(zip(extents, *strides, strict=True))[::-1])


def strides_of(**operands: Operand) -> dict[str, int]:
    """Within a matrix: ``a_row`` and ``a_column`` for the operand ``a``."""
    axes = dict(row=-2, column=-1)
    return {
        f"{name}_{axis}": x.strides[index] for name, x in operands.items() for axis, index in axes.items()
    }


def in_stack(x: Operand, stack: Shape) -> Operand:
    """Broadcast along the leading axes alone."""
    strides = x.broadcast((*stack, *x.shape[-2:])).strides
    return Operand((*stack, *x.shape[-2:]), x.dtype, strides[:-2] + x.strides[-2:])


@frozen
class MatMul(Problem):
    """``result = a @ b``. All three have one dtype and the same leading axes."""

    a: Operand
    b: Operand
    precision: Precision = "strict"

    @property
    def depth(self) -> int:
        return self.a.shape[-1]

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.depth

    def parameters(self) -> dict[str, object]:
        return {}

    def stack(self) -> Stack:
        return stack_of(self.result, self.a, self.b)

    def sizes(self) -> dict[str, int]:
        """The sizes and strides of one product, as kernels name them."""
        rows, columns = self.result.shape[-2:]
        return dict(rows=rows, columns=columns, depth=self.depth) | strides_of(
            y=self.result, a=self.a, b=self.b
        )


def stacked_product(operands: Sequence[Operand], precision: Precision = "strict") -> MatMul:
    a, b = operands
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = contiguous((*stack, a.shape[-2], b.shape[-1]), a.dtype)
    return MatMul(result, in_stack(a, stack), in_stack(b, stack), precision)


@frozen
class UnpackedMatMul(MatMul):
    """With one matrix on the right. A backend takes it only if that is quicker than to pack it for one `linear`."""


def unpacked_product(operands: Sequence[Operand]) -> UnpackedMatMul:
    plain = stacked_product(operands)
    return UnpackedMatMul(plain.result, plain.a, plain.b)


@frozen
class IntegerMatMul(MatMul):
    """Of bytes, less their zero points, which are two more inputs of one element. A backend need not take it."""


def integer_product(operands: Sequence[Operand]) -> IntegerMatMul:
    plain = stacked_product(operands[:2])
    return IntegerMatMul(plain.result._replace(dtype=int32), plain.a, plain.b)
