"""Pooling with long windows that overlap, on any backend: as a filter, whose cost hardly grows with its window."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from nnops._base.dtypes import extremes, float32, float64
from nnops._base.operand import contiguous
from nnops._base.tensor import Strided, View, operand_of, reshaped
from nnops._core.backend import Algorithm, Algorithms, Backend, Native, Plan, Problem
from nnops._core.expression import Expr
from nnops._core.filtering.problem import Combination, filtering
from nnops._core.filtering.window import Window
from nnops._core.map.problem import elementwise
from nnops._core.resample.pooling import Sliding, largest
from nnops._core.resample.problem import UNIT, Resample, summing

# The filter wins once so many windows along an axis hold each element, or twice as many if there are enough
# channels to fill the vectors of plain pooling.
_MIN_OVERLAP, _MANY_CHANNELS = 16, 4


def _refusal(problem: Resample) -> str | None:
    spans, dtype = [span for span in problem.spans if span != UNIT], problem.x_dtype
    overlap = _MIN_OVERLAP * (2 if problem.channels >= _MANY_CHANNELS else 1)
    if not any(isinstance(span, Sliding) and span.window >= overlap * span.stride for span in spans):
        return "its windows overlap too little"
    if not all(isinstance(s, Sliding) and s.dilation == 1 and (s.out - 1) * s.stride < s.size for s in spans):
        return "its windows are not those of a filter"
    is_mean = dtype in (float32, float64) and problem.formula == summing(dtype, dtype, 1, averages=True)
    is_plain = (is_mean or problem.formula == largest(dtype)) and not (problem.x_gap or problem.y_gap)
    return None if is_plain and problem.result.dtype == dtype else "it is no plain maximum or mean"


def _product(first: Expr, *others: Expr) -> Expr:
    return functools.reduce(operator.mul, others, first)


class RunningPoolPlan(Plan):
    """The filter has a window for every element. A map then picks some, and rescales means that leave padding out."""

    def __init__(self, backend: Backend, problem: Resample, config: None) -> None:
        def planned(part: Problem) -> Plan:
            usable = (a for a in backend.algorithms[type(part)] if a.refusal(part) is None)
            algorithm = min(usable, key=lambda a: a.cost(part, a.best_config(part)))
            return algorithm.plan(part, algorithm.best_config(part))

        dtype, is_mean = problem.x_dtype, problem.formula.op == "add"
        whole = contiguous((problem.images, *(span.size for span in problem.spans), problem.channels), dtype)
        self._backend, self._whole, self._scales = backend, whole, []
        windows, key = [], [slice(None)] * whole.ndim
        for axis, span in enumerate(problem.spans, 1):
            if isinstance(span, Sliding):
                on_axis = [int(other == axis) for other in range(whole.ndim)]
                shape, before = (span.window**i for i in on_axis), (span.padding[0] * i for i in on_axis)
                windows.append(Window(tuple(shape), tuple(before), "constant"))
                key[axis] = slice(0, span.out * span.stride, span.stride)
                if is_mean and ((divisors := span.taps().divisor) != span.window).any():
                    self._scales.append(
                        (span.window / divisors).astype(dtype).reshape([(-1) ** i for i in on_axis])
                    )
        op: Combination = "mean" if is_mean else "maximum"
        padding = 0 if is_mean else extremes(dtype)[0]
        self._key: tuple[Any, ...] = (*key, ...)
        self._plans = [planned(filtering([whole], op, tuple(windows), dtype, float(padding)))]
        if (picked := operand_of(Strided(None, whole)[self._key])) != whole or self._scales:
            self._plans.append(
                planned(elementwise([picked, *map(operand_of, self._scales)], _product, c_order=True))
            )
        self.is_recordable = all(plan.is_recordable for plan in self._plans)
        self.workspace = self._plans[0].workspace + whole.nbytes * (len(self._plans) > 1)

    @functools.cached_property
    def _uploaded_scales(self) -> list[View]:
        return list(map(self._backend.upload, self._scales))

    def kernels(self) -> Iterable[Any]:
        return [kernel for plan in self._plans for kernel in plan.kernels()]

    def run(self, out: Native, /, *inputs: Native) -> None:
        if len(self._plans) == 1:
            self._plans[0].run(out, *inputs)
            return
        self._plans[0].run(filtered := self._backend.empty(self._whole), *inputs)
        picked = filtered[self._key]
        self._plans[1].run(reshaped(out, picked.shape), picked, *self._uploaded_scales)


def with_running_pooling(backend: Backend, found: Algorithms) -> Algorithms:
    running = Algorithm("running", functools.partial(RunningPoolPlan, backend), _refusal, cost=lambda *_: -1)
    return {Resample: [*found[Resample], running]}
