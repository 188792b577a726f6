"""Command buffers: the kernels that some plans start, with their arguments, to be started again without the plans."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

Action: TypeAlias = Callable[[], object]

# While this holds a list, kernels add themselves to it instead of running.
command_buffer: ContextVar[list[Any] | None] = ContextVar("command_buffer", default=None)


class LateBuffer:
    """Stands for a buffer that differs from one replay to the next. A kernel looks `buffer` up as it starts."""

    buffer: Any = None


def commands_of(work: Callable[[], None]) -> list[Any]:
    """Not a context manager, whose exit Ctrl-C could skip: no kernel would run after that."""
    outer, actions = command_buffer.get(), list[Any]()
    try:
        command_buffer.set(actions)
        work()
    finally:
        command_buffer.set(outer)
    return actions


def host_callback(action: Action) -> None:
    """Do something that needs Python, after the kernels that have been started so far."""
    actions = command_buffer.get()
    if actions is None:
        action()
    else:
        actions.append(action)
