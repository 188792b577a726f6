"""Kernels that move neighbouring elements in one load or store. See `runs.cl`."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType
from nnops._base.tensor import Strided
from nnops.cl.driver.launch import Kernel

LOAD_BYTES = 16


def run_width(length: int, dtype: DType) -> int:
    """The elements of one load, if they divide a row of this length, and else 1."""
    width = LOAD_BYTES // dtype.itemsize
    return 1 if length % width else width


class ByAlignment:
    """A kernel for tensors that start at a multiple of `width`. Its twin for any others is made if they come.

    With a `count`, only so many of the first tensors matter.
    """

    def __init__(self, width: int, make: Callable[[bool], Kernel], count: int | None = None) -> None:
        self._width, self._make, self._count, self._aligned = width, make, count, make(True)
        self._unaligned: Kernel | None = None

    def __call__(self, *tensors: Strided, scalars: Sequence[Any] = ()) -> None:
        kernel = self._aligned
        for tensor in tensors[: self._count]:
            if tensor.offset % self._width:
                kernel = self._unaligned = self._unaligned or self._make(False)
        kernel(*tensors, scalars=scalars)
