"""Host memory for the results of a model's layers, which is used again once no array views it.

A large block from `malloc` is fresh pages each time, and faulting those in takes as long as a light layer does.
"""

import weakref
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import HostArray
from nnops._runtime.devices import CPU

WORTH_KEEPING = 2**16  # bytes


class Arena:
    """For one thread at a time. It holds no more blocks than were ever in use together."""

    def __init__(self) -> None:
        # Each block, and the array that all views of it have for their base. The latest in use comes last.
        self._blocks: list[tuple[memoryview, Callable[[], object]]] = []

    def empty(self, layout: Operand) -> HostArray:
        nbytes, blocks = layout.nbytes, self._blocks
        free = [index for index, (_, lease) in enumerate(blocks) if lease() is None]
        fitting = [index for index in free if len(blocks[index][0]) >= nbytes]
        block = blocks.pop((fitting or free)[-1])[0] if free else None  # the latest is still in the cache
        if block is None or not fitting:
            # A quarter is spare, so that a growing input fits for a while.
            room = contiguous((nbytes + nbytes // 4,), np.dtype(np.uint8))
            block = np.asarray(CPU._backend.empty(room)).data
        lease = np.frombuffer(block, np.uint8)
        blocks.append((block, weakref.ref(lease)))
        strides = [stride * layout.dtype.itemsize for stride in layout.strides]
        return np.ndarray(layout.shape, layout.dtype, lease, 0, strides)


current_arena: ContextVar[Arena | None] = ContextVar("current_arena", default=None)
