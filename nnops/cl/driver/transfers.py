"""Copies between the host and a device, through pinned memory."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from nnops._base.operand import round_up
from nnops._base.tensor import HostArray

_PIECE = 2**21  # the host copies one piece while the device takes the one before
_HALF = 8 * _PIECE
_MAX_PENDING = 1024
# `enqueue_copy` takes microseconds to find these.
_COPIES = {"upload": cl._cl._enqueue_write_buffer, "download": cl._cl._enqueue_read_buffer}


class Arrival:
    """A piece of a download that may still be on its way: its event, its place in the array, and in the ring."""

    def __init__(self, piece: tuple[Any, HostArray, HostArray] | None) -> None:
        self._piece = piece

    def collect(self) -> None:
        if self._piece is not None:
            event, target, pinned = self._piece
            event.wait()
            target[:] = pinned
            self._piece = None


class Transfers:
    """An upload returns once its bytes are in a pinned ring. It waits for the device only if that is full."""

    def __init__(self, queue: Any, note: Callable[[str, Any], None]) -> None:
        self._queue, self._note = queue, note
        self._half, self._used = 0, 0
        self._pending: tuple[list[Any], list[Any]] = ([], [])  # the copies that use each half of the ring
        self._arrivals: tuple[list[Arrival], list[Arrival]] = ([], [])

    @cached_property
    def _ring(self) -> HostArray:
        context, access = self._queue.context, cl.map_flags.READ | cl.map_flags.WRITE
        buffer = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, 2 * _HALF)
        own_queue = cl.CommandQueue(context)  # mapping waits, and should not wait for queued work
        return np.asarray(cl.enqueue_map_buffer(own_queue, buffer, access, 0, (2, _HALF), np.uint8)[0])

    def _pieces(self, array: HostArray) -> Iterator[tuple[int, HostArray, HostArray]]:
        """Each piece's start, its bytes in the array, and free space for them in the ring."""
        flat = array.reshape(-1).view(np.uint8)
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE]
            if self._used + piece.size > _HALF or len(self._pending[self._half]) == _MAX_PENDING:
                if self._pending[1 - self._half]:
                    self._pending[1 - self._half][-1].wait()
                for arrival in self._arrivals[1 - self._half]:
                    arrival.collect()
                self._half, self._used = 1 - self._half, 0
                self._pending[self._half].clear()
                self._arrivals[self._half].clear()
            pinned = self._ring[self._half, self._used : self._used + piece.size]
            self._used += round_up(piece.size, 256)
            yield start, piece, pinned

    def _enqueue(self, name: str, buffer: Any, pinned: HostArray, offset: int) -> Any:
        event = _COPIES[name](self._queue, buffer, pinned, offset, is_blocking=False)
        self._pending[self._half].append(event)
        self._note(name, event)
        return event

    def upload(self, buffer: Any, array: HostArray) -> None:
        for start, piece, pinned in self._pieces(np.ascontiguousarray(array)):
            pinned[:] = piece
            self._enqueue("upload", buffer, pinned, start)
            self._queue.flush()  # a download needs none, as waiting for it flushes

    def download(self, array: HostArray, buffer: Any, offset: int) -> Arrival:
        """Fills the array, but for its last piece."""
        arrival = Arrival(None)
        for start, piece, pinned in self._pieces(array):
            event = self._enqueue("download", buffer, pinned, offset + start)
            arrival.collect()
            self._arrivals[self._half].append(arrival := Arrival((event, piece, pinned)))
        return arrival
