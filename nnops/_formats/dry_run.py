"""The trace under which a reader tries a model's nodes at load, so that a bad one is refused there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.errors import UnsupportedError, ValuesNeededError
from nnops._base.operand import require_indexable
from nnops._base.tensor import HostArray, Symbol, Tensor, is_placeholder, rebased
from nnops._core.indexing.problem import HostCall
from nnops._graph.operators.interpreter import MISFITS
from nnops._runtime.devices import CPU
from nnops._runtime.recording import Record, Trace, recording, recording_to

OTHER_NUMBER = 61  # a made-up size or value for a second try, where the first had 1
_MAX_HOST_WORK = 2**14  # elements


class DryRun(Trace):
    """Runs no kernel, and gives up after `steps` steps.

    Indices that follow from constants are checked. To that end it works out small arrays of integers, with NumPy.
    """

    will_run = True  # so that checks of values are recorded

    def __init__(self, steps: float = math.inf) -> None:
        super().__init__()
        self._steps = steps
        self._values: dict[Symbol, HostArray | None] = {}

    def operator(self) -> str:
        return ""

    def add(self, record: Record) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise ValuesNeededError("it takes too many steps to try at load")
        for out in record.outs:
            require_indexable(**{"a result": out.shape})
        if not self._is_cheap(record):
            self._values.update((out.buffer, None) for out in record.outs)
            return
        for symbol in (out.buffer for out in record.outs):
            self._values.setdefault(symbol, np.zeros(symbol.layout.size, symbol.layout.dtype))
        outs, inputs = (list(map(self._known, tensors)) for tensors in (record.outs, record.inputs))
        with recording_to(None):
            record.step.plan.run(outs if type(record.step.problem) is HostCall else outs[0], *inputs)

    def _is_cheap(self, record: Record) -> bool:
        return (
            record.device is CPU
            and record.step.algorithm == "numpy"
            and all(y.dtype.kind in "biu" and y.buffer.layout.size <= _MAX_HOST_WORK for y in record.outs)
            and all(self._values.get(y.buffer, y) is not None for y in record.outs)
            and all(x.size <= _MAX_HOST_WORK and self._known(x) is not None for x in record.inputs)
        )

    def _known(self, tensor: Tensor) -> Tensor | None:
        """None for a placeholder whose values are not known."""
        if not is_placeholder(tensor):
            return tensor
        values = self._values.get(tensor.buffer)
        return None if values is None else rebased(tensor, values)


def try_made_up_values(attempt: Callable[[Callable[[Any], HostArray]], object]) -> None:
    """For a node whose sizes or axes come from the data. Raises an error that no such values could avoid.

    `attempt` tries the node, with a function that makes values for a stand-in. An error that the values cause
    quotes them, so one whose message is the same for two different values has another cause.
    """

    def failure(fill: int) -> Exception | None:
        def made_up(like: Any) -> HostArray:
            before_host_work(*like.shape)
            return np.full(like.shape, fill, like.dtype)

        try:
            with recording_to(DryRun()):
                attempt(made_up)
        except (UnsupportedError, *MISFITS) as error:
            return None if isinstance(error, ValuesNeededError) else error
        return None

    if (error := failure(1)) and str(failure(OTHER_NUMBER)) == str(error) and failure(0):
        raise error


def before_host_work(*sizes: int) -> None:
    """Call it before NumPy or Python builds a table of this shape. A large one is left to the first call."""
    require_indexable(**{"a table": sizes})
    if type(recording.get()) is DryRun and max((math.prod(sizes), *sizes)) > _MAX_HOST_WORK:
        raise ValuesNeededError("it takes too large a table to try at load")
