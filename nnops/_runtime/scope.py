"""The node of a model that is running, whose names its steps carry into `explain`, `profile` and errors."""

from contextvars import ContextVar
from typing import Protocol


class Named(Protocol):
    name: str  # in the model's file
    label: str  # for errors
    operator: str


scope: ContextVar[Named | None] = ContextVar("scope", default=None)


def node_names() -> tuple[str, ...]:
    """The running node's name, if any. Control characters are escaped, so that a file can't drive the terminal."""
    node = scope.get()
    return () if node is None else (node.name if node.name.isprintable() else repr(node.name),)
