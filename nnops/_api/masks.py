"""Selecting by a mask on the host. A large one is counted in slices, and then threads fill the result's parts."""

import itertools
from collections.abc import Callable

import numpy as np

from nnops._base.dtypes import DType, int64
from nnops._base.interrupts import LARGE_CALL, SHORT_PASS, if_long
from nnops._base.slices import for_each
from nnops._base.tensor import HostArray

_SLICE = 2**17  # elements


def _compacted(mask: HostArray, rows: int, dtype: DType, fill: Callable[..., object]) -> HostArray:
    """Calls ``fill(part of the result, start of the slice, positions in the slice)`` for each slice of a flat mask."""
    starts = range(0, mask.size, _SLICE)
    ends = [0, *itertools.accumulate(int(np.count_nonzero(mask[i : i + _SLICE])) for i in starts)]
    result = np.empty((rows, ends[-1]), dtype)

    def fill_part(number: int) -> None:
        start = starts[number]
        fill(result[:, ends[number] : ends[number + 1]], start, mask[start : start + _SLICE].nonzero()[0])

    for_each(fill_part, range(len(starts)))
    return result


def selected(x: HostArray, mask: HostArray) -> HostArray:
    """``x[mask]``, for a mask of the same shape."""
    if x.size < LARGE_CALL or not (x.flags.c_contiguous and mask.flags.c_contiguous):
        return if_long(x.size > SHORT_PASS, x.__getitem__)(mask)
    flat = x.reshape(-1)

    def take(part: HostArray, start: int, positions: HostArray) -> None:
        flat[start:].take(positions, out=part[0], mode="wrap")  # the default mode would buffer the result

    return _compacted(mask.reshape(-1), 1, x.dtype, take).reshape(-1)


def nonzero_indices(x: HostArray) -> tuple[HostArray, ...]:
    if x.size < LARGE_CALL or not x.flags.c_contiguous:
        return if_long(x.size > SHORT_PASS, np.nonzero)(x)

    def unravel(part: HostArray, start: int, positions: HostArray) -> None:
        np.add(positions, start, out=part[-1])
        for axis in range(x.ndim - 1, 0, -1):
            np.floor_divide(part[axis], x.shape[axis], out=part[axis - 1])
            part[axis] -= np.multiply(part[axis - 1], x.shape[axis], out=positions)

    mask = x.reshape(-1) if x.dtype.kind == "b" else x.reshape(-1) != 0
    return tuple(_compacted(mask, x.ndim, int64, unravel))
