"""Sliding an array of taps over a stack of volumes, for OpenCL. On the CPU, the kernels of `conv2d` do this well.

A `Filter` is the general case: any boundary, dtype and set of taps, each read from global memory. Here the taps are a
dense box of floats and the boundary is zeros, so a tile in local memory serves them all. The result may also
be larger or smaller than the input.
"""

from collections.abc import Sequence

from nnops._base.arguments import Pairs
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous
from nnops._core.backend import Problem


@frozen
class Correlation(Problem):
    """x is a contiguous stack of volumes, beyond which lie zeros. The taps have three axes, and its real dtype."""

    volume: Shape
    taps: Operand
    before: Shape

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.taps.size

    def parameters(self) -> dict[str, object]:
        return {"taps": self.taps.shape}


def result_shape(x: Shape, taps: Shape, padding: Pairs) -> Shape:
    return tuple(n + before + after - k + 1 for n, k, (before, after) in zip(x, taps, padding, strict=True))


def correlation(operands: Sequence[Operand], padding: Pairs) -> Correlation:
    x, w = operands
    result = contiguous((x.shape[0], *result_shape(x.shape[1:], w.shape, padding)), x.dtype)
    return Correlation(result, x.shape[1:], w, tuple(before for before, _ in padding))
