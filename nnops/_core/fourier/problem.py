"""The discrete Fourier transform along one axis. One over several axes is a sequence of these."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, widened
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, contiguous, require_countable
from nnops._base.tensor import HostArray
from nnops._core.indexing.problem import Routine

# A real signal's spectrum is symmetric, so only its first `length // 2 + 1` points are stored.
FROM_REAL, TO_REAL = ("rfft", "ihfft"), ("irfft", "hfft")


@frozen
class Fourier(Routine):
    """`name` and `norm` are those of `numpy.fft`. `x` is cut, or padded with zeros, to suit the `length`."""

    name: str
    x: Operand
    axis: int
    length: int
    norm: str
    overwrites: bool = False  # the result may replace `x`, which only the CPU can do

    @property
    def works_in_place(self) -> bool:
        return self.overwrites

    @property
    def is_inverse(self) -> bool:
        return self.name.startswith("i")

    @property
    def scale(self) -> float:
        if self.norm == "ortho":
            return float(self.length**-0.5)
        return 1 / self.length if self.is_inverse == (self.norm == "backward") else 1

    def parameters(self) -> dict[str, object]:
        return {"routine": self.name, "axis": self.axis, "length": self.length}

    def on_host(self, *arrays: HostArray) -> Any:
        x = arrays[0].astype(widened(self.x.dtype), copy=False)
        return getattr(np.fft, self.name)(x, self.length, self.axis, self.norm)


def fourier(
    operands: Sequence[Operand],
    name: str,
    axis: int,
    length: int,
    norm: str,
    dtype: DType,
    overwrites: bool = False,
) -> Fourier:
    """`dtype` is the complex one to compute in."""
    (x,) = operands
    shape = (*x.shape[:axis], length // 2 + 1 if name in FROM_REAL else length, *x.shape[axis + 1 :])
    require_countable(shape)
    result = contiguous(shape, np.finfo(dtype).dtype if name in TO_REAL else dtype)
    return Fourier(result, name, x, axis, length, norm, overwrites)
