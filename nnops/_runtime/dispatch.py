"""The one path of every call: rule -> problem -> algorithm and config -> plan -> run.

A rule takes the operands' metadata and the user's options, and either raises or returns a problem. Once a call
has been planned, repeating it costs one dictionary look-up.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.errors import DTypeError, ShapeError, ValuesNeededError
from nnops._base.interrupts import LARGE_CALL
from nnops._base.operand import Operand, Shape, require_indexable
from nnops._base.tensor import (
    HostArray,
    Strided,
    Symbol,
    Tensor,
    View,
    is_placeholder,
    is_writable,
    may_overlap,
    new_placeholder,
    operand_of,
    same_elements,
)
from nnops._core.backend import Plan, Problem, WeightedPlan
from nnops._core.fingerprint import fingerprint
from nnops._core.map.problem import elementwise, identity
from nnops._runtime.choice import choose
from nnops._runtime.devices import CPU, Device
from nnops._runtime.plan_cache import Step
from nnops._runtime.profiling import listening, timed
from nnops._runtime.recording import Record, recording

Rule: TypeAlias = Callable[..., Problem]

_MAX_BOUND_CALLS = 8  # of a layer; making one takes as long as a hundred calls, so none is ever replaced


class _NoWork(Plan):
    def run(self, out: Tensor, /, *inputs: Tensor) -> None:
        """An empty result has no elements to write."""


NO_WORK = _NoWork()


def _require_writable(out: Tensor) -> None:
    if not is_writable(out):
        raise ValueError("the array to be written is read-only")


def check_out(out: Tensor, shape: Shape, dtype: DType) -> None:
    if out.shape != shape:
        raise ShapeError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype:
        raise DTypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    _require_writable(out)


def _make_step(
    device: Device, rule: Rule, options: Sequence[Any], inputs: Sequence[Tensor], out: View | None
) -> Step:
    problem = rule([operand_of(tensor) for tensor in inputs], *options)
    if device is not CPU:
        require_indexable(
            result=problem.result.shape, **{f"operand {i}": x.shape for i, x in enumerate(inputs, 1)}
        )
        if not device._backend.has_float64:
            problem = problem.without_float64()
    direct = None
    if out is not None:
        check_out(out, problem.result.shape, problem.result.dtype)
        direct = problem.into(operand_of(out))
    return planned(device, direct or problem)._replace(writes_out=direct is not None)


def planned(device: Device, problem: Problem) -> Step:
    algorithm, config = choose(device, problem)
    plan = algorithm.plan(problem, config) if problem.result.size else NO_WORK
    return Step(problem, algorithm.name, config, plan, device._backend.allocator(problem.result))


def find_step(
    device: Device, rule: Rule, options: Sequence[Any], inputs: Sequence[Tensor], out: View | None = None
) -> Step:
    """Validate and plan a call, without running it."""
    key: list[Any] = [rule, fingerprint(options), out is None or (out.shape, out.strides, out.dtype)]
    for tensor in inputs:  # only with no axes can it be an immediate. A placeholder shares an array's plans.
        key += tensor.shape or type(tensor), tensor.strides, tensor.dtype
    step = device._plans.get(frozen := tuple(key))
    return step or device._plans.keep(frozen, _make_step(device, rule, options, inputs, out))


def require_data(tensors: Sequence[Tensor | None]) -> None:
    for tensor in tensors:
        if type(tensor) is Strided and type(tensor.buffer) is Symbol:
            raise ValuesNeededError(
                "this needs the values of an array that has none: an ArraySpec's stand-in, or an array that was "
                "made during compile, infer, validate or explain"
            )


def run(
    device: Device, rule: Rule, options: Sequence[Any], inputs: Sequence[Tensor], out: View | None = None
) -> View:
    """Make a call, and return its result: `out`, if that is given."""
    step = find_step(device, rule, options, inputs, out)
    if out is not None:
        _require_writable(out)  # the plan's key doesn't hold this
        if not step.writes_out or _clobbers(step.problem, out, inputs):
            return assign(device, out, run(device, rule, options, inputs))
    trace = recording.get()
    if trace is not None:
        if out is None:
            out = new_placeholder(device, step.problem.result)
            trace.inherit(inputs, (out,))
        elif is_placeholder(out) and out.buffer in trace.allocated:
            trace.inherit(inputs, (out,))
        trace.add(Record(trace.operator(), device, step, inputs, (out,), rule, options))
        return out
    require_data(inputs if out is None else (*inputs, out))
    if listening.get():
        return timed(device, step.algorithm, run, device, rule, options, inputs, out)
    if out is None:
        if step.plan.make is not None:
            return step.plan.make(*inputs)
        out = step.allocate()
    step.plan.run(out, *inputs)
    return out


def _broadcast_size(a: HostArray, b: HostArray) -> int:
    """A quick upper bound on the size of the two arrays broadcast together."""
    if a.shape[-b.ndim :] == b.shape:
        return a.size
    return math.prod(map(max, itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)))


def run_binary(device: Device, op: str, a: Tensor, b: Tensor) -> View:
    """`run` for one operation on two arrays. On the host its plan is a ufunc, which serves every shape."""
    if type(a) is type(b) is np.ndarray and a.ndim and recording.get() is None and not listening.get():
        if a.size * b.size >= LARGE_CALL and _broadcast_size(a, b) >= LARGE_CALL:
            return run(device, elementwise, (op,), (a, b))
        step = device._plans.get(key := (op, a.dtype, b.dtype))
        if step is None or step.plan.make is None:
            step = device._plans.keep(key, find_step(device, elementwise, (op,), (a, b)))
        try:
            if step.plan.make is not None:
                return step.plan.make(a, b)
        except ValueError:
            pass  # the rule says it in our words
    return run(device, elementwise, (op,), (a, b))


def _clobbers(problem: Problem, out: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether writing `out` could change an input before it has been read."""
    in_place = problem.works_in_place
    return any(not (in_place and same_elements(out, x)) and may_overlap(out, x) for x in inputs)


def assign(device: Device, target: View, source: Tensor) -> View:
    """Broadcast and cast `source` into `target`."""
    if same_elements(target, source) and is_writable(target):
        return target
    return run(device, elementwise, (identity, target.dtype, target.shape), (source,), target)


def allocate(device: Device, layout: Operand) -> View:
    if device is not CPU:
        require_indexable(result=layout.shape)
    trace = recording.get()
    if trace is None:
        return device._backend.empty(layout)
    trace.add_uninitialised(tensor := new_placeholder(device, layout))
    trace.allocated.add(tensor.buffer)
    return tensor


class BoundWeights:
    """A rule with its options and weights fixed. The weights are packed on the first call, and kept."""

    def __init__(self, device: Device, rule: Rule, options: Sequence[Any], weights: Sequence[Tensor]) -> None:
        self._device, self._rule, self._options, self._weights = device, rule, options, weights
        self._packed: dict[str, tuple[Tensor, ...]] = {}
        self._calls: dict[Plan, Callable[[View], View]] = {}
        self._key = object()  # cheaper to hash than the options, and doesn't keep the weights alive

    def __call__(self, x: View, out: View | None = None) -> View:
        step = self._device._plans.get(key := (self._key, x.shape, x.strides, x.dtype))
        call = self._calls.get(step.plan) if step and out is None else None
        if (
            call
            and recording.get() is None
            and not listening.get()
            and (type(x) is not Strided or type(x.buffer) is not Symbol)
        ):
            return call(x)
        device, inputs = self._device, (x, *self._weights)
        step = step or device._plans.keep(key, find_step(device, self._rule, self._options, inputs))
        plan, problem = step.plan, step.problem
        if recording.get() is not None or not isinstance(plan, WeightedPlan):
            return run(device, self._rule, self._options, inputs, out)
        if out is not None:
            check_out(out, problem.result.shape, problem.result.dtype)
            if problem.into(operand_of(out)) is None or may_overlap(out, x):
                return assign(device, out, self(x))
        require_data((*inputs, out))
        if listening.get():
            return timed(device, step.algorithm, self, x, out)
        if plan.packing not in self._packed:
            self._packed[plan.packing] = plan.pack(*self._weights)
        packed = self._packed[plan.packing]
        if out is None and len(self._calls) < _MAX_BOUND_CALLS:
            self._calls[plan] = plan.bound(packed, step.allocate)
            return self._calls[plan](x)
        out = step.allocate() if out is None else out
        plan.run_packed(out, x, packed)
        return out
