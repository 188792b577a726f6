"""Convolution by Fourier transforms of overlapping tiles, each of which goes there and back within the cache."""

from collections.abc import Sequence

from nnops._base.arguments import Pairs
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous
from nnops._core.backend import Problem
from nnops._core.signal.correlation import result_shape

LARGEST_SIDE = 512  # of a tile


@frozen
class OverlapSave(Problem):
    """Each of a stack of images, between margins of zeros, is convolved with one filter. A line is an image of one row.

    The inputs are contiguous and of one dtype, and the filter `fits`. Only the CPU has it: elsewhere, passes over
    memory cost little enough that the transforms of `nn.fft` serve.
    """

    image: Shape
    taps: Shape
    before: Shape

    def parameters(self) -> dict[str, object]:
        return {"taps": self.taps}


def fits(taps: Shape) -> bool:
    """Whether a filter of one or two axes leaves half of the largest tile's side, or length, for outputs."""
    return 2 * max(taps) <= (LARGEST_SIDE**2 if len(taps) == 1 else LARGEST_SIDE)


def overlap_save(operands: Sequence[Operand], padding: Pairs) -> OverlapSave:
    x, w = operands
    result = contiguous((x.shape[0], *result_shape(x.shape[1:], w.shape, padding)), x.dtype)
    return OverlapSave(result, x.shape[1:], w.shape, tuple(before for before, _ in padding))
