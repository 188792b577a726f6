"""Runs CPU kernels on copies of their buffers that touch a page which can be neither read nor written."""

import contextlib
import ctypes
import functools
import mmap

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from nnops.cpu.runtime import pool

HAS_MPROTECT = hasattr(mmap, "PROT_READ")
PAGE = mmap.PAGESIZE


@functools.lru_cache(64)
def _between_guards(slot, pages):
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * PAGE), np.uint8)
    for guard in (memory, memory[-PAGE:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), PAGE, 0) == 0
    return memory[PAGE:-PAGE]


def _against_a_guard(slot, span, at_end):
    memory = _between_guards(slot, -(-span.size // PAGE))
    copy = memory[(memory.size - span.size) * at_end :][: span.size]
    copy[:] = span
    return copy


def _bytes_of(array):
    """Everything from its lowest element to its highest, and where in that it starts."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    return np.frombuffer((ctypes.c_uint8 * (high - low)).from_address(low), np.uint8), array.ctypes.data - low


@contextlib.contextmanager
def guarded():
    """Each launch runs twice, with every buffer against each guard in turn. A stray access kills the process."""
    if not HAS_MPROTECT:
        yield
        return
    launch = pool._pool.launch

    def launch_twice(*arguments):
        *numbers, arrays = arguments
        spans = list(map(_bytes_of, arrays))
        for at_end in (False, True):
            copies = [_against_a_guard(slot, span, at_end) for slot, (span, _) in enumerate(spans)]
            launch(*numbers, tuple(copy[start:] for copy, (_, start) in zip(copies, spans, strict=True)))
        changes = [copy != span for copy, (span, _) in zip(copies, spans, strict=True)]  # buffers may overlap
        for copy, (span, _), changed in zip(copies, spans, changes, strict=True):
            np.copyto(span, copy, where=changed)

    def one_by_one(launches, scratch):  # a compiled function would make them all in one native call
        def run():
            for each in launches:
                if each.callback is None:
                    launch_twice(pool._pool.address, *each[:4], (*each.arrays, scratch))
                elif each.arrays[0][0]:
                    each.callback()

        return run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool._pool, "launch", launch_twice)
        patch.setattr(pool, "_in_one_call", one_by_one)
        yield
