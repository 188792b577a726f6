"""Runs NumPy's own loops on slices of an array, in several threads at once. Those loops release the GIL.

The CPU's native pool can't do this: it never takes the GIL, and has to be compiled first.
"""

import _thread
import contextlib
import contextvars
import itertools
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue
from typing import Generic, TypeAlias, TypeVar

from nnops._base.operand import Shape, ceil_div
from nnops._base.settings import threads

T = TypeVar("T")
Key: TypeAlias = tuple[slice, ...]


def cut(shape: Shape, axes: Sequence[int], size: int) -> list[Key]:
    """Boxes of about `size` elements. Each of `axes` is cut only if those before it can't make them small enough.

    They never depend on the number of threads, and so neither does a result.
    """
    slices, each = [[slice(0, n)] for n in shape], math.prod(shape)
    for axis in axes:
        if each > size:
            n = shape[axis]
            step = ceil_div(n, ceil_div(each, size))
            slices[axis], each = [slice(i, min(i + step, n)) for i in range(0, n, step)], each // n * step
            if step > 1:
                break
    return list(itertools.product(*slices))


def whole_lines(shape: Shape, axis: int, size: int) -> list[Key]:
    """`cut` along every axis but one. A key takes all of that axis, so it also fits an array where that is longer."""
    boxes = cut(shape, [other for other in range(len(shape)) if other != axis], size)
    return [(*box[:axis], slice(None), *box[axis + 1 :]) for box in boxes]


class _Job(Generic[T]):
    def __init__(self, work: Callable[[T], object], items: Iterable[T]) -> None:
        self.work: Callable[[T], object] | None = work
        self.items, self.errors = deque(items), list[BaseException]()

    def serve(self) -> None:
        while (work := self.work) is not None and not self.errors:
            try:
                item = self.items.popleft()
            except IndexError:
                return
            work(item)

    def assist(self, seat: threading.RLock, context: contextvars.Context) -> None:
        """A helper thread works only if it gets its `seat`, a lock.

        The caller takes every seat before it returns, so it waits for the helpers that have begun and no others.
        """
        if seat.acquire(blocking=False):
            try:
                context.run(self.serve)
            except BaseException as error:
                self.errors.append(error)
            seat.release()


class _Helpers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no threads, as a forked child must."""
        self.requests: SimpleQueue[tuple[Callable[..., None], object, object]] = SimpleQueue()
        self._count = 0

    def grow(self, count: int) -> int:
        with contextlib.suppress(RuntimeError):  # the system has no thread to spare
            while self._count < count:
                _thread.start_new_thread(self._serve, ())
                self._count += 1
        return min(count, self._count)

    def _serve(self) -> None:
        while True:
            assist, seat, context = self.requests.get()
            assist(seat, context)
            del assist, context  # which refer to the caller's data


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)


def for_each(
    work: Callable[[T], object], items: Iterable[T], meanwhile: Callable[[], object] | None = None
) -> None:
    """Call `work` on each item, in any order, under the caller's `numpy.errstate`.

    Ctrl-C is seen between two items. Once this returns or raises, no thread is still at work. The caller does
    `meanwhile` before it joins the other threads.
    """
    job = _Job(work, items)
    wanted = 0 if sys.is_finalizing() else min(threads.count, len(job.items) + bool(meanwhile)) - 1
    seats = [threading.RLock() for _ in range(_helpers.grow(wanted))]
    try:
        for seat in seats:
            _helpers.requests.put((job.assist, seat, contextvars.copy_context()))
        if meanwhile is not None:
            meanwhile()
        job.serve()
    finally:
        job.work = None
        while seats:
            try:
                seats[-1].acquire()
                seats.pop()
            except KeyboardInterrupt as error:
                job.errors.insert(0, error)
    if job.errors:
        raise job.errors.pop(0)
