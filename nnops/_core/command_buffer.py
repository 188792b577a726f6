"""Tapes: the kernels that some plans start, with their arguments, to be started again without the plans."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

Action: TypeAlias = Callable[[], object]

# While this holds a list, kernels add themselves to it instead of running.
tape: ContextVar[list[Any] | None] = ContextVar("tape", default=None)


@contextlib.contextmanager
def taping() -> Iterator[list[Any]]:
    actions: list[Any] = []
    token = tape.set(actions)
    try:
        yield actions
    finally:
        tape.reset(token)


def in_turn(action: Action) -> None:
    """Do something that needs Python, after the kernels that have been started so far."""
    actions = tape.get()
    if actions is None:
        action()
    else:
        actions.append(action)
