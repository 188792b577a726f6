"""A product with block-quantized weights, which kernels read as they are stored.

A row of weights is a run of bytes. With 4 bits, a byte holds two neighbours, the first in its lower half. That is the
layout of ONNX Runtime's ``MatMulNBits``, so a model's weights need no copy.
"""

import math
from collections.abc import Sequence

from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, contiguous, require_indexable
from nnops._core.backend import Problem

MIN_BLOCK = 16  # kernels take blocks of any multiple of this many weights


@frozen
class BlockProduct(Problem):
    """``result = x @ ((w - zero_points) * scales).T``. The operands are contiguous, and the floats are float32.

    The inputs are x, w, the scales and the zero points. The last two are (columns, blocks), and the zero points may
    be left out if they are all `zero_point`.
    """

    w: Operand  # int8 or uint8, which tells whether the weights are signed
    zero_points: Operand | None
    zero_point: int
    bits: int
    block: int

    @property
    def rows(self) -> int:
        return math.prod(self.result.shape[:-1])

    @property
    def columns(self) -> int:
        return self.w.shape[0]

    @property
    def depth(self) -> int:
        return self.w.shape[1] * 8 // self.bits

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.depth

    def parameters(self) -> dict[str, object]:
        return dict(bits=self.bits, block=self.block)

    def sizes(self) -> dict[str, int]:
        sizes = dict(rows=self.rows, columns=self.columns, depth=self.depth, zero_point=self.zero_point)
        return sizes | dict(blocks=self.depth // self.block)


def block_product(operands: Sequence[Operand], bits: int, block: int, zero_point: int) -> BlockProduct:
    x, w, scales, *zero_points = operands
    columns, depth = w.shape[0], w.shape[1] * 8 // bits
    blocks = columns, depth // block
    if x.shape[-1:] != (depth,) or depth % block or any(t.shape != blocks for t in (scales, *zero_points)):
        raise ShapeError(
            f"x {x.shape} and the scales {scales.shape} don't fit {columns} by {depth} weights in blocks of {block}"
        )
    result = contiguous((*x.shape[:-1], columns), x.dtype)
    require_indexable(x=x.shape, w=(columns, depth), result=result.shape)
    return BlockProduct(result, w, zero_points[0] if zero_points else None, zero_point, bits, block)
