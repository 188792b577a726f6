"""Other processes that compile kernels, for a first model on an empty cache.

They import Numba while this process reads the model, and then run its front end side by side, which threads can't.
They only save time: whatever they don't deliver is compiled here, as it is without them.
"""

import atexit
import contextlib
import faulthandler
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from nnops._base.collector import collector_paused

_LIFETIME = 20  # seconds after its last request, when a process ends by itself
_REPLY = b"nnops replies\n"  # a line before each, since a site's hooks or Numba may print too
_idle: list[subprocess.Popen[bytes]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start(count: int, ahead: Sequence[object]) -> None:
    """One process begins with the requests in `ahead`, and leaves their answers in the disk cache."""
    # An application that embeds Python gives its own program as the executable.
    if _idle or not os.path.basename(sys.executable or "").lower().startswith("python"):
        return
    command = [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve()"]
    environment = os.environ | dict(PYTHONPATH=os.pathsep.join(map(str, sys.path)), OPENBLAS_NUM_THREADS="1")
    pipes: Any = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with contextlib.suppress(OSError):
        for _ in range(count):  # in sessions of their own, which Ctrl-C doesn't reach
            _idle.append(subprocess.Popen(command, env=environment, start_new_session=True, **pipes))
        for request in ahead:
            _send(_idle[0], request, is_awaited=False)


def _send(process: Any, request: object, is_awaited: bool) -> None:
    pickle.dump((request, is_awaited), process.stdin)
    process.stdin.flush()


def object_code(request: object) -> bytes | None:
    """None if no process can answer. `request` is a toolchain's digest, a recipe and a target."""
    try:
        process: Any = _idle.pop()
    except IndexError:
        return None
    with contextlib.suppress(OSError, EOFError, pickle.PickleError):
        if process.poll() is None:
            _send(process, request, is_awaited=True)
            while process.stdout.readline() not in (_REPLY, b""):
                pass
            code: bytes = pickle.load(process.stdout)
            _idle.append(process)
            return code
    _stop(process)
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), process:  # which closes its pipes, and waits
        process.kill()


@atexit.register
def _stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


def serve() -> None:
    """The other side. Any error ends it, and so does the end of its input."""
    with collector_paused():
        from nnops.cpu.codegen import build
        from nnops.cpu.runtime.compiler import store, toolchain_digest

        while True:
            faulthandler.dump_traceback_later(_LIFETIME, exit=True)
            (digest, recipe, target), is_awaited = pickle.load(sys.stdin.buffer)
            if digest != toolchain_digest():  # the import path has led to another version
                return
            code = build.object_code(recipe, target)
            if is_awaited:
                sys.stdout.buffer.write(b"\n" + _REPLY + pickle.dumps(code))
                sys.stdout.buffer.flush()
            else:
                store(recipe, target, code)
