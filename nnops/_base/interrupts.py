"""Keeps Ctrl-C working during long native calls.

Python handles signals only on its main thread, and only between native calls. So a long call runs on another thread
while the main one waits.
"""

import _thread
import atexit
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# Up to so many elements, NumPy takes well under a second for an elementwise function, a simple pass and a sort.
SHORT_MAP, SHORT_PASS, SHORT_SORT = 2**23, 2**25, 2**21
LARGE_CALL = 2**18  # from so many elements on, even the simplest pass is cut into slices, which threads share
_NAME = "nnops"
_POLL_SECONDS = 0.05  # a signal does not always wake a thread that waits


def hears_ctrl_c() -> bool:
    return threading.current_thread() is threading.main_thread() and not sys.is_finalizing()


def _start(target: Callable[[], None]) -> None:
    """Start a daemon thread. This runs on a low-level `_thread`, where no KeyboardInterrupt can arrive.

    On the main thread, Ctrl-C inside `Thread.start` can hang the new thread, or turn into a RuntimeError.
    """
    try:
        threading.Thread(target=target, name=_NAME, daemon=True).start()
    except RuntimeError:
        target()


def interruptibly(work: Callable[[], T], stop: Callable[[], None] | None = None) -> T:
    """Return ``work()``, but raise KeyboardInterrupt promptly at Ctrl-C.

    If `stop` is given, it is called to end the work early, and the work is waited for. Otherwise the work goes on in
    the background, so it must not write to any array that the caller can see.
    """
    if not hears_ctrl_c():
        return work()
    # Plain locks, since Ctrl-C can leave an Event's internal lock held. The worker and an interrupted main thread race
    # for `claim`: if the main thread gets it, the work never begins.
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
    """At exit, wait for interrupted work, because OpenBLAS hangs if it shuts down with a thread inside it.

    A script that Ctrl-C ends needn't wait: the signal kills the process before OpenBLAS shuts down.
    """
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for thread in threading.enumerate():
            if thread.name == _NAME and thread.is_alive():
                thread.join()


def if_long(is_long: bool, function: Callable[..., T]) -> Callable[..., T]:
    """`function`, made interruptible if the work is long enough to be worth a thread. It must write no array."""
    return (lambda *arguments: interruptibly(lambda: function(*arguments))) if is_long else function
