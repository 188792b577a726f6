"""A map from bytes to bytes, as a look-up in a table of its 256 results."""

import functools

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.operand import memory_order
from nnops._base.tensor import HostArray
from nnops._core.backend import Plan
from nnops._core.expression import Expr
from nnops._core.map.effort import effort
from nnops._core.map.problem import Map
from nnops._core.map.table import ENTRIES, MIN_EFFORT, every_byte, is_byte
from nnops._core.walk import Stream, Walk
from nnops.cpu.map.ufuncs import Evaluator
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.walk import WalkingKernel

_MIN_SIZE = 4 * ENTRIES


def unless_worth_a_table(problem: Map) -> str | None:
    arrays = [x for x in problem.inputs if not x.immediate]
    if len(arrays) != 1 or not is_byte(arrays[0].dtype) or problem.result.dtype.itemsize > 1:
        return "it maps one array of bytes to bytes"
    if problem.caller == "function" or (problem.caller == "operator" and problem.result.size < _MIN_SIZE):
        return "the table might not be used enough"
    return "the formula is too short" if effort(problem.expression) < MIN_EFFORT else None


@functools.lru_cache(maxsize=1024)
def _table(expression: Expr, *inputs: tuple[DType, bytes | None]) -> HostArray:
    """Each input is a dtype, and the bits of an immediate or None for the array."""
    values = [every_byte(dtype) if bits is None else np.frombuffer(bits, dtype)[0] for dtype, bits in inputs]
    Evaluator(expression, len(values)).fill(table := np.empty(ENTRIES, expression.dtype), *values)
    return table


class TablePlan(Plan):
    is_recordable = True

    def __init__(self, problem: Map, config: None) -> None:
        (self._source,) = (position for position, x in enumerate(problem.inputs) if not x.immediate)
        x, y, self._expression = problem.inputs[self._source], problem.result, problem.expression
        walk = Walk(y.shape, (Stream(y.strides), Stream(x.strides))).along(memory_order(y.strides))
        self._kernel = WalkingKernel("table.look_up", {}, walk.simplified())

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel]

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        known = ((x.dtype, None if at == self._source else x.tobytes()) for at, x in enumerate(inputs))
        self._kernel(out, np.asarray(inputs[self._source]), _table(self._expression, *known))
