"""A progress bar on the last line of stderr, for a terminal or a notebook. It leaves nothing behind."""

import _thread
import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Iterator

_BAR_WIDTH = 30
_REDRAW_SECONDS = 0.1
_PATIENCE_SECONDS = 2.0  # a shorter wait for compilation shows nothing
_PAUSE_SECONDS = 0.5  # compilations that are closer together than this look like one wait


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook's cell, and NNOPS_PROGRESS allows a bar."""
    if os.environ.get("NNOPS_PROGRESS", "").strip() == "0":
        return False
    try:
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


class Bar:
    """Any thread may draw it, until it is closed."""

    _width = 0  # of the line on screen, which an inner bar takes over from an outer one

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label, self.total, self.done = label, total, done
        self.is_open = is_watched()
        self._drawn_at, self._lock = -math.inf, threading.RLock()

    def __str__(self) -> str:
        filled = "#" * (_BAR_WIDTH * self.done // max(self.total, 1))
        return f"{self.label} [{filled:<{_BAR_WIDTH}}] {self.done}/{self.total}"

    def draw(self, note: str = "") -> None:
        with self._lock:
            if self.is_open and time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
                line = f"{self}{note}".ljust(Bar._width)
                self._drawn_at, Bar._width = time.monotonic(), len(line)
                _write(f"\r{line}")

    def close(self) -> None:
        with self._lock:
            if self.is_open and self._drawn_at > -math.inf:
                _write(f"\r{' ' * Bar._width}\r")
                Bar._width = 0
            self.is_open = False


def _write(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # a terminal that has gone must not stop the work
        print(text, end="", file=sys.stderr, flush=True)


class Compilation(Bar):
    """A wait for kernels. One that closely follows another carries on with its clock and its count."""

    _last = -math.inf, -math.inf, 0  # the start, the end and the kernels of the wait before

    def __init__(self) -> None:
        start, end, done = Compilation._last
        if time.monotonic() - end > _PAUSE_SECONDS:
            start, done = time.monotonic(), 0
        super().__init__("nnops: compiling kernels", done, done)
        self._start, self._has_work = start, False

    def expect(self, kernels: int) -> None:
        """Another thread does the drawing, as this one will be inside a compiler."""
        self.total += kernels
        if kernels and not self._has_work:
            self._has_work = True
            if self.is_open:
                with contextlib.suppress(RuntimeError):  # the system has no thread to spare
                    _thread.start_new_thread(self._keep_drawing, ())

    def _keep_drawing(self) -> None:
        while self.is_open:
            time.sleep(_REDRAW_SECONDS)  # so that a kernel from a driver's cache makes nothing flicker
            if (seconds := time.monotonic() - self._start) >= _PATIENCE_SECONDS:
                self.draw(f", {seconds:.0f} s")

    def close(self) -> None:
        super().close()
        if self._has_work:
            Compilation._last = self._start, time.monotonic(), self.done


@contextlib.contextmanager
def compiling(kernels: int = 0) -> Iterator[Compilation]:
    """A block that compiles so many kernels. If it doesn't know yet, it calls `expect` once it does."""
    with contextlib.closing(Compilation()) as wait:
        wait.expect(kernels)
        yield wait
        wait.done = wait.total
