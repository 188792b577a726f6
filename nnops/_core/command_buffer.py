"""Command buffers: the kernels that some plans start, with their arguments, to be started again without the plans."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

Action: TypeAlias = Callable[[], object]

# While this holds a list, kernels add themselves to it instead of running.
command_buffer: ContextVar[list[Any] | None] = ContextVar("command_buffer", default=None)


class LateBuffer:
    """Stands for a buffer that differs from one replay to the next. A kernel looks `buffer` up as it starts."""

    buffer: Any = None


@contextlib.contextmanager
def recording_commands() -> Iterator[list[Any]]:
    actions: list[Any] = []
    token = command_buffer.set(actions)
    try:
        yield actions
    finally:
        command_buffer.reset(token)


def host_callback(action: Action) -> None:
    """Do something that needs Python, after the kernels that have been started so far."""
    actions = command_buffer.get()
    if actions is None:
        action()
    else:
        actions.append(action)
