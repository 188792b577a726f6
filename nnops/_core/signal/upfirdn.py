"""Upsampling, a finite filter and downsampling in one step, which skips the inserted zeros and the dropped samples."""

from collections.abc import Sequence

from nnops._base.frozen import frozen
from nnops._base.operand import Operand, ceil_div, contiguous, require_countable
from nnops._core.backend import Problem


@frozen
class UpFirDn(Problem):
    """With ``at, phase = divmod(i * down + offset, up)``, output i is the sum of ``h[phase + j * up] * x[at - j]``.

    It works along the last axis, beyond whose ends x is zero. The inputs x and h are contiguous, and of one real dtype.
    """

    length: int  # of a line of x
    taps: int
    up: int
    down: int
    offset: int

    @property
    def depth(self) -> int:
        """The most terms of one output."""
        return ceil_div(self.taps, self.up)

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.depth

    def parameters(self) -> dict[str, object]:
        return {"taps": self.taps, "up": self.up, "down": self.down}


def upfirdn(operands: Sequence[Operand], up: int, down: int, offset: int, outputs: int) -> UpFirDn:
    x, h = operands
    require_countable(shape := (*x.shape[:-1], outputs))
    return UpFirDn(contiguous(shape, x.dtype), x.shape[-1], h.size, up, down, offset)
