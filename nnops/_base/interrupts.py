"""Python sees Ctrl-C only on its main thread, between native calls. So a long one is made on another thread."""

import _thread
import atexit
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# Numbers of elements, for which NumPy takes well under a second.
SHORT_MAP, SHORT_PASS, SHORT_SORT = 2**23, 2**25, 2**21
_NAME = "nnops"
_POLL_SECONDS = 0.05  # a signal does not always wake a thread that waits


def hears_ctrl_c() -> bool:
    return threading.current_thread() is threading.main_thread() and not sys.is_finalizing()


def _start(target: Callable[[], None]) -> None:
    """Runs on a bare thread, since Ctrl-C inside `Thread.start` can hang the new thread, or become a RuntimeError."""
    try:
        threading.Thread(target=target, name=_NAME, daemon=True).start()
    except RuntimeError:
        target()


def interruptibly(work: Callable[[], T], stop: Callable[[], None] | None = None) -> T:
    """``work()``. At Ctrl-C, `stop` makes it end early. Work without one is left to finish, so must change no array."""
    if not hears_ctrl_c():
        return work()
    # Bare locks, since Ctrl-C can leave an Event's own lock held. Whoever gets `claim` decides if the work begins.
    claim, running, context = threading.Lock(), threading.Lock(), contextvars.copy_context()
    outcome: dict[str, Any] = {}

    def attempt() -> None:
        if claim.acquire(blocking=False):
            try:
                outcome["result"] = context.run(work)
            except BaseException as error:
                outcome["error"] = error
            running.release()

    def wait() -> None:
        while not outcome:
            running.acquire(timeout=_POLL_SECONDS)

    running.acquire()
    try:
        try:
            _thread.start_new_thread(_start, (attempt,))
        except RuntimeError:  # the system has no thread to spare
            return work()
        wait()
    except BaseException:
        has_begun = not claim.acquire(blocking=False)
        while has_begun and stop is not None and not outcome:
            with contextlib.suppress(KeyboardInterrupt):
                stop()
                wait()
        raise
    if "error" in outcome:
        raise outcome.pop("error")
    result: T = outcome.pop("result")
    return result


@atexit.register
def _wait_for_what_was_left() -> None:
    """OpenBLAS hangs at exit if a thread is inside it. A script that Ctrl-C ends is killed before it gets that far."""
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for thread in threading.enumerate():
            if thread.name == _NAME and thread.is_alive():
                thread.join()


def if_long(is_long: bool, function: Callable[..., T]) -> Callable[..., T]:
    """A function that changes no array, made interruptible if that is worth starting a thread."""
    return (lambda *arguments: interruptibly(lambda: function(*arguments))) if is_long else function
