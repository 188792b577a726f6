"""The node of a model that is running, whose names its steps carry into `explain`, `profile` and errors."""

from contextvars import ContextVar
from typing import Protocol


class Named(Protocol):
    name: str  # in the model's file
    label: str  # for errors
    operator: str


scope: ContextVar[Named | None] = ContextVar("scope", default=None)


def node_names() -> tuple[str, ...]:
    """That of the running node, if there is one. Control characters are escaped, lest a file drive the terminal."""
    node = scope.get()
    return () if node is None else (node.name if node.name.isprintable() else repr(node.name),)
