"""Maps. An operator or a compiled function gets a kernel at once. An array function starts out in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from nnops._base.interrupts import LARGE_CALL
from nnops._base.operand import Shape, memory_order
from nnops._base.slices import Key, cut, for_each
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.copy.problem import Copy
from nnops._core.expression import Expr
from nnops._core.map.effort import effort, is_exactly_rounded
from nnops._core.map.powers import with_known_exponents
from nnops._core.map.problem import Map, operation_count
from nnops._core.map.stencil import Stencil
from nnops._core.walk import Stream
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.map.fused import FusedPlan
from nnops.cpu.map.operations import (
    has_vector_form,
    is_cast_to_integer,
    is_real,
    may_report_errors,
    reports_integer_errors,
)
from nnops.cpu.map.table import TablePlan, unless_worth_a_table
from nnops.cpu.map.ufuncs import Evaluator
from nnops.cpu.runtime.promotion import Promotion

_ERF_PASSES = 60  # NumPy lacks it, and so follows a long formula
_MIN_SLICE = 2**16  # elements. With fewer, threads spend their time waiting for the GIL.


def passes_in_numpy(expression: Expr) -> int:
    """About how many additions take as long."""
    erfs = sum(node.op == "erf" for node in expression.nodes())
    return max(operation_count(expression), 1) + effort(expression) // 8 + _ERF_PASSES * erfs


class NumpyPlan(Plan):
    def __init__(self, problem: Map, config: None) -> None:
        root, result = problem.expression, problem.result
        operations, evaluator = operation_count(root), Evaluator(root, len(problem.inputs))
        self.workspace = max(operations - 1, 0) * result.nbytes
        self._fill: Callable[..., None] = evaluator.fill
        if result.size * passes_in_numpy(root) >= LARGE_CALL:
            is_power = root.op == "power" and len(problem.inputs) == 2 and problem.inputs[1].immediate
            self._fill = (
                _LargePower(problem, evaluator) if is_power else _LargeMap(problem, evaluator, root)
            ).fill
        elif operations and root.op != "cast" and result.ndim and _spans_result(problem):
            self.make = evaluator.compute
        if root.op == "input" and problem.inputs[0].immediate:
            self.make = partial(self._filled, result.shape)

    def _filled(self, shape: Shape, value: HostArray | np.generic) -> HostArray:
        if not any(value.tobytes()):  # zeros come from the system for free
            return np.zeros(shape, value.dtype)
        self.run(out := np.empty(shape, value.dtype), value)
        return out

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        self._fill(out, *inputs)


def _spans_result(problem: Map) -> bool:
    """Whether NumPy's own broadcasting gives the result's shape."""
    read = sum(node.op == "input" for node in problem.expression.nodes())
    return problem.is_natural and read == len(problem.inputs)


def _transposes(problem: Map) -> bool:
    """Whether it only copies, and the source and the result are contiguous along different axes."""
    if problem.expression.op != "input" or len(problem.inputs) > 1:
        return False
    shape, layouts = problem.result.shape, (problem.result, *problem.inputs)
    target, source = ({a for a, n in enumerate(shape) if n > 1 and x.strides[a] == 1} for x in layouts)
    return bool(target and source) and target != source


class _LargeMap:
    """Runs NumPy on slices in all the threads, until the call has earned a kernel that computes `expression`."""

    def __init__(self, problem: Map, evaluator: Evaluator, expression: Expr) -> None:
        root = problem.expression
        self._problem, self._evaluator = problem, evaluator
        self._promotion: Promotion[Plan] | None = None
        is_single = operation_count(root) <= 1
        self._casts = is_cast_to_integer(root) and len(problem.inputs) == 1
        self._watches = self._casts or (is_single and may_report_errors(root))
        # A kernel sees errors in a real float result, and in a cast. It would miss these.
        has_other_errors = not is_real(root) or (is_single and reports_integer_errors(root))
        if _transposes(problem):
            (x,), result = problem.inputs, problem.result
            copy = Copy(result, x.dtype, x.shape, Stream(result.strides), Stream(x.strides))
            self._promotion = Promotion(("transpose", x.dtype), partial(CopyPlan, copy), True)
        elif has_vector_form(expression) and (self._casts or not has_other_errors):
            make_plan = partial(FusedPlan, replace(problem, expression=expression), watches=self._watches)
            self._promotion = Promotion(expression, make_plan, is_exactly_rounded(root))

    @cached_property
    def _keys(self) -> list[Key]:
        result, size = self._problem.result, LARGE_CALL // passes_in_numpy(self._problem.expression)
        return cut(result.shape, memory_order(result.strides), max(size, _MIN_SLICE))

    def _in_slices(self, out: HostArray, inputs: Sequence[HostArray | np.generic]) -> None:
        whole: list[Any] = [
            np.broadcast_to(x, out.shape) if x.ndim and x.shape != out.shape else x for x in inputs
        ]
        for_each(
            lambda key: self._evaluator.fill(out[key], *[x[key] if x.ndim else x for x in whole]), self._keys
        )

    def fill(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        # To report an error, NumPy does the work again. That needs the inputs.
        if self._promotion is None or (self._watches and any(np.may_share_memory(out, x) for x in inputs)):
            self._in_slices(out, inputs)
        elif (plan := self._promotion.plan()) is None:
            with self._promotion.in_numpy():
                self._in_slices(out, inputs)
        elif self._watches and isinstance(plan, FusedPlan):
            plan.launch(out, inputs, flag := np.zeros(1, np.int64))
            heeded = {kind for kind, treatment in np.geterr().items() if treatment != "ignore"}
            if self._casts and flag[0]:  # only NumPy knows what it makes of such a number
                self._in_slices(out, inputs)
            elif "under" in heeded or (heeded and flag[0]):
                self._in_slices(np.empty_like(out), inputs)
        else:
            plan.run(out, *inputs)


class _LargePower:
    """``x ** exponent``. A plan serves every value of an immediate, but a kernel for a square needs no logarithm."""

    def __init__(self, problem: Map, evaluator: Evaluator) -> None:
        @cache
        def filler(expression: Expr) -> Callable[..., None]:
            is_large = problem.result.size * passes_in_numpy(expression) >= LARGE_CALL
            return _LargeMap(problem, evaluator, expression).fill if is_large else evaluator.fill

        self._filler = lru_cache(8)(
            lambda power: filler(with_known_exponents(problem.expression, {1: power}))
        )

    def fill(self, out: HostArray, x: HostArray | np.generic, exponent: np.generic) -> None:
        self._filler(exponent)(out, x, exponent)


def _unless_worth_a_kernel(problem: Map) -> str | None:
    expression = problem.expression
    if not has_vector_form(expression):
        return "it lacks one of the operations"
    is_chain = problem.caller == "operator" and (
        operation_count(expression) > 1 or passes_in_numpy(expression) > _ERF_PASSES
    )
    return None if problem.caller == "graph" or is_chain else "NumPy has nothing to compile"


ALGORITHMS: Algorithms = {
    Map: [
        Algorithm("table", TablePlan, unless_worth_a_table),
        Algorithm("fused", FusedPlan, _unless_worth_a_kernel),
        Algorithm("numpy", NumpyPlan),
    ],
    Stencil: [Algorithm("fused", FusedPlan)],
}
