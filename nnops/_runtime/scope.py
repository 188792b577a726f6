"""The node of a model that is running, whose names its steps carry into `explain` and `profile`."""

from contextvars import ContextVar
from typing import Protocol


class Named(Protocol):
    name: str  # in the model's file
    operator: str


scope: ContextVar[Named | None] = ContextVar("scope", default=None)
