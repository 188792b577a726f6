"""Private copies of large files, which take memory only while they are in use.

A model needs its file for as long as it lives, to be pickled or packed anew, but seldom reads the weights once they
are packed. Mapping the file itself won't do, as someone may overwrite it. So this maps a temporary file with no name.
"""

import contextlib
import mmap
import os
import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, BinaryIO

from nnops._base.operand import round_up

_MIN_BYTES = 2**24  # less isn't worth an open file
_ALIGNMENT = 64
_SPARE_ROOM = 4  # times the copy's size, so that it never fills a disk


class _Mapping(mmap.mmap):
    """Read-only, so dropping its pages loses nothing."""


def aligned_copies(file: BinaryIO, places: Sequence[tuple[int, int]]) -> Sequence[bytes | memoryview]:
    """The bytes from each start to its end: in a temporary file if they are many and there is room, else in memory."""
    if sum(end - start for start, end in places) >= _MIN_BYTES:
        with contextlib.suppress(OSError):
            if mapped := _mapped(file, places):
                return mapped
    copies = []
    for start, end in places:
        file.seek(start)
        copies.append(file.read(end - start))
    return copies


def _mapped(file: BinaryIO, places: Sequence[tuple[int, int]]) -> list[memoryview] | None:
    if sys.platform != "linux" or not hasattr(os, "O_TMPFILE"):  # Python may be built for an old C library
        return None
    *offsets, size = accumulate((round_up(end - start, _ALIGNMENT) for start, end in places), initial=0)
    folder = os.environ.get("TMPDIR") or "/var/tmp"  # /tmp is often in memory
    if (disk := os.statvfs(folder)).f_bavail * disk.f_frsize < _SPARE_ROOM * size:
        return None
    with open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600), "r+b", buffering=0) as copy:
        os.posix_fallocate(copy.fileno(), 0, size)
        for offset, (start, end) in zip(offsets, places, strict=True):
            copy.seek(offset)
            if end > start and os.sendfile(copy.fileno(), file.fileno(), start, end - start) < end - start:
                return None
        whole = memoryview(_Mapping(copy.fileno(), size, access=mmap.ACCESS_READ))
    return [
        whole[offset : offset + end - start] for offset, (start, end) in zip(offsets, places, strict=True)
    ]


def page_out(array: Any) -> None:
    """If the array lies in a temporary copy, free the memory of that whole copy. Pages return when they are read."""
    while array is not None and type(array) is not _Mapping:
        array = array.obj if type(array) is memoryview else getattr(array, "base", None)
    if array is not None:
        with contextlib.suppress(OSError):  # the process may have locked its memory
            array.madvise(mmap.MADV_DONTNEED)
