"""Aligned arrays, and the scratch memory that kernels borrow."""

import ctypes
from typing import Any

import numpy as np

from nnops._base.tensor import HostArray

CACHE_LINE = 64
WORTH_ALIGNING = 2**15  # bytes; for less, finding the address costs more than it saves
_MAX_SPARE = 4
_spare: list[HostArray] = []


def aligned_empty(shape: Any, dtype: Any, nbytes: int | None = None) -> HostArray:
    """An array that starts on a cache line, so that no vector straddles two. A flat one needs no `nbytes`."""
    raw = np.empty((shape * np.dtype(dtype).itemsize if nbytes is None else nbytes) + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % CACHE_LINE)


def borrow(nbytes: int) -> HostArray:
    """Scratch memory. Fresh pages cost more than a small layer, so it is kept between calls."""
    try:
        scratch = _spare.pop()
    except IndexError:
        return aligned_empty(nbytes, np.uint8)
    return scratch if scratch.nbytes >= nbytes else aligned_empty(nbytes, np.uint8)


def give_back(scratch: HostArray) -> None:
    if len(_spare) < _MAX_SPARE:
        _spare.append(scratch)
