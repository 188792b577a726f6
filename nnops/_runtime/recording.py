"""Tracing: while a `Trace` is active, calls are planned and written down, and their results are placeholders."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from nnops._base.errors import current_operator
from nnops._base.tensor import Strided, Symbol, Tensor, View, is_placeholder
from nnops._runtime.devices import Device
from nnops._runtime.plan_cache import Step


class Record(NamedTuple):
    """A step that was traced instead of run. Only a routine on the host has more or fewer `outs` than one."""

    operator: str
    device: Device
    step: Step
    inputs: Sequence[Tensor]
    outs: Sequence[Strided | Any]  # placeholders, unless the call was given a real array as `out`
    rule: Callable[..., Any] | None = None
    options: Sequence[Any] = ()
    origins: Sequence[str] = ()  # the names of a model's nodes


class Trace:
    will_run = False  # if so, it also records transfers and checks, and it knows its constants' values

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._host_arrays: set[Symbol] = set()
        self.allocated: set[Symbol] = set()  # by `empty`, to be filled in parts as `concat` does
        self.uploads_host_arrays = False

    def mark_host_array(self, placeholder: Strided) -> None:
        """Note that a placeholder stands for a NumPy array, and so follows other operands to their device."""
        self._host_arrays.add(placeholder.buffer)

    def is_host_array(self, tensor: Tensor) -> bool:
        return is_placeholder(tensor) and tensor.buffer in self._host_arrays

    def inherit(self, inputs: Sequence[Tensor], outs: Sequence[Strided]) -> None:
        """What the CPU computes from host arrays and constants alone is a host array too."""
        variables = list(filter(is_placeholder, inputs))
        if variables and all(map(self.is_host_array, variables)):
            self._host_arrays.update(out.buffer for out in outs)

    def operator(self) -> str:
        """The name for a step that is made now."""
        return current_operator()

    def add(self, record: Record) -> None:
        self.records.append(record)

    def add_uninitialised(self, placeholder: Strided) -> None:
        """Note memory that no step has written."""

    def resolved(self, tensor: View) -> View:
        """A tensor with a placeholder's values if they are known, or else the argument."""
        return tensor


recording: ContextVar[Trace | None] = ContextVar("recording", default=None)


@contextlib.contextmanager
def recording_to(trace: Trace | None) -> Iterator[None]:
    outer = recording.get()
    try:
        recording.set(trace)  # inside, in case Ctrl-C comes right after
        yield
    finally:
        recording.set(outer)


def is_compiling() -> bool:
    trace = recording.get()
    return trace is not None and trace.will_run


def resolved(tensor: View) -> View:
    trace = recording.get()
    return tensor if trace is None else trace.resolved(tensor)
