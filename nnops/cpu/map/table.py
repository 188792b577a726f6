"""A map from bytes to bytes, such as a quantized activation, as a look-up in a table of its 256 results."""

import functools
from collections.abc import Callable

import numpy as np

from nnops._base.operand import contiguous, memory_order
from nnops._base.tensor import HostArray
from nnops._core.backend import Plan
from nnops._core.map.effort import effort
from nnops._core.map.problem import Map
from nnops._core.walk import Stream, Walk
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.walk import WalkingKernel

_ENTRIES = 256
_EVERY_BYTE = bytes(range(_ENTRIES))
_MIN_EFFORT = 16  # a shorter formula is as fast as the look-up
_MIN_SIZE = 4 * _ENTRIES


def unless_worth_a_table(problem: Map) -> str | None:
    arrays = [x for x in problem.inputs if not x.immediate]
    if len(arrays) != 1 or arrays[0].dtype.kind not in "iu":
        return "it takes one array of integers"
    if arrays[0].dtype.itemsize > 1 or problem.result.dtype.itemsize > 1:
        return "it maps bytes to bytes"
    if problem.caller == "function" or (problem.caller == "operator" and problem.result.size < _MIN_SIZE):
        return "the table might not be used enough"
    return "the formula is too short" if effort(problem.expression) < _MIN_EFFORT else None


class TablePlan(Plan):
    """`plan_for` gives the plan that fills the table. Each set of immediates has a table of its own."""

    is_recordable = True

    def __init__(self, plan_for: Callable[[Map], Plan], problem: Map, config: None) -> None:
        (self._source,) = (position for position, x in enumerate(problem.inputs) if not x.immediate)
        x, y = problem.inputs[self._source], problem.result
        inputs = [term._replace(shape=(_ENTRIES,), strides=(0,)) for term in problem.inputs]
        inputs[self._source] = contiguous((_ENTRIES,), x.dtype)
        self._entries = Map(
            contiguous((_ENTRIES,), y.dtype), tuple(inputs), problem.expression, caller="function"
        )
        self._filling = plan_for(self._entries)
        self._table = functools.lru_cache(maxsize=64)(self._new_table)
        walk = Walk(y.shape, (Stream(y.strides), Stream(x.strides))).along(memory_order(y.strides))
        self._kernel = WalkingKernel("table.look_up", {}, walk.simplified())

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel, *self._filling.kernels()]

    def _new_table(self, *contents: bytes) -> HostArray:
        inputs = [
            np.frombuffer(bits, x.dtype) for bits, x in zip(contents, self._entries.inputs, strict=True)
        ]
        table = np.empty(_ENTRIES, self._entries.result.dtype)
        self._filling.run(table, *(x if x.size > 1 else x[0] for x in inputs))
        return table

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        bits = [_EVERY_BYTE if position == self._source else x.tobytes() for position, x in enumerate(inputs)]
        self._kernel(out, np.asarray(inputs[self._source]), self._table(*bits))
