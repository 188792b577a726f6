"""Work for the host on a device's tensors: transfers, NumPy functions and checks of values."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnops._base.dtypes import DType, bool_
from nnops._base.interrupts import if_long
from nnops._base.operand import Operand, Shape, contiguous, require_countable, require_indexable
from nnops._base.tensor import HostArray, Strided, Tensor, View, new_placeholder
from nnops._core.backend import Plan, Problem
from nnops._core.indexing.problem import HostCall
from nnops._runtime.devices import CPU, Device, default_dtype
from nnops._runtime.dispatch import assign, require_data
from nnops._runtime.plan_cache import Step
from nnops._runtime.profiling import listening, timed
from nnops._runtime.recording import Record, Trace, is_compiling, recording, resolved
from nnops._runtime.scope import scope

_LONG_INPUT, _LONG_RESULT = 2**19, 2**25  # elements: a factorisation of so many can take a second

T = TypeVar("T")
Verdict: TypeAlias = Callable[[], None]  # waits for the device, and raises if the values were bad
# Raises for bad values. If those can't harm the work after it, it may instead return a verdict that does so later.
Check: TypeAlias = Callable[[View], Verdict | None]
_pending_verdicts: ContextVar[list[Verdict] | None] = ContextVar("pending_verdicts", default=None)


class HostPlan(Plan):
    """`compute` takes the inputs, and gives a list of new tensors."""

    def __init__(self, device: Device, compute: Callable[..., Sequence[Tensor]]) -> None:
        self._device, self._compute = device, compute

    def run(self, out: Sequence[View], /, *inputs: Tensor) -> None:
        for target, value in zip(out, self._compute(*inputs), strict=True):
            if target.size:  # an empty one may have been given no memory
                assign(self._device, target, value)


def host_step(device: Device, problem: Problem, plan: Plan) -> Step:
    return Step(
        problem,
        "numpy" if device is CPU else "host",
        None,
        plan,
        partial(device._backend.empty, problem.result),
    )


def _recorded(
    trace: Trace,
    device: Device,
    name: str,
    compute: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    layouts: Sequence[Operand],
    is_pure: bool = True,
) -> list[View]:
    outs = [new_placeholder(device, layout) for layout in layouts]
    if device is CPU:
        trace.inherit(inputs, outs)
    problem = HostCall(layouts[0] if layouts else contiguous((), bool_), name, is_pure)
    step = host_step(device, problem, HostPlan(device, compute))
    trace.add(Record(trace.operator() or name, device, step, inputs, outs))
    return [*outs]


def download(device: Device, tensor: Tensor) -> Any:
    """A tensor's values as a NumPy array."""
    if type(tensor) is np.ndarray:
        return tensor
    if type(tensor) is Strided:
        require_data([tensor := resolved(tensor)])
    if device is CPU:
        return np.asarray(tensor)
    return timed(device, "download", device._backend.download, tensor)


def start_download(device: Device, tensor: View) -> Callable[[], HostArray]:
    """See `Backend.start_download`."""
    if listening.get():
        values = download(device, tensor)
        return lambda: values
    require_data([tensor := resolved(tensor)])
    return device._backend.start_download(tensor)


def transfer(tensor: Tensor, source: Device, target: Device) -> View:
    """A copy of a tensor on another device."""
    if target is not CPU:
        require_indexable(x=tensor.shape)
    trace = recording.get()
    if trace is None:
        array = download(source, tensor)
        return array if target is CPU else timed(target, "upload", target._backend.upload, array)
    layout = contiguous(tensor.shape, tensor.dtype)
    if not trace.will_run:
        return new_placeholder(target, layout)
    (out,) = _recorded(trace, target, "transfer", partial(_transferred, source, target), [tensor], [layout])
    return out


def _transferred(source: Device, target: Device, tensor: View) -> list[View]:
    return [transfer(tensor, source, target)]


def _labelled(label: str, function: Callable[..., T], *arguments: View) -> T:
    """Call a check, and start its error with `label`: the model's node that it is from, if there is one."""
    try:
        return function(*arguments)
    except (IndexError, ValueError) as error:
        if label and not ((running := scope.get()) and running.label):  # or else that node will say so
            error.args = (f"{label}: {error}",)
        raise


def _conclude(verdict: Verdict) -> None:
    if (pending := _pending_verdicts.get()) is None:
        verdict()
    else:
        pending.append(verdict)


def _checked(check: Check, label: str, tensor: View) -> list[View]:
    if verdict := _labelled(label, check, tensor):
        _conclude(partial(_labelled, label, verdict))
    return []


def with_checks_last(work: Callable[..., T], *arguments: Any) -> T:
    """Do work whose results nobody sees if it raises. Its checks wait for the device only once it is all queued."""
    outer, verdicts = _pending_verdicts.get(), list[Verdict]()
    try:
        _pending_verdicts.set(verdicts)  # inside, or Ctrl-C could leave all later checks pending for ever
        return work(*arguments)
    finally:
        _pending_verdicts.set(outer)
        for verdict in verdicts:  # theirs is the first error, even if later work has failed too
            verdict()


def _computed(
    device: Device, function: Callable[..., Any], layouts: Sequence[Operand], *tensors: Tensor
) -> list[View]:
    is_long = any(x.size >= _LONG_INPUT for x in tensors) or any(y.size >= _LONG_RESULT for y in layouts)
    values = if_long(is_long, function)(*(download(device, tensor) for tensor in tensors))
    arrays = zip(values if len(layouts) > 1 else [values], layouts, strict=True)
    return [transfer(np.asarray(value, layout.dtype), CPU, device) for value, layout in arrays]


def prefers_numpy(device: Device) -> bool:
    """Whether work that both NumPy and our kernels can do should go to NumPy.

    On the CPU, NumPy starts sooner and compiles nothing. But a compiled function can't fuse a NumPy routine with
    its neighbours or change its layout, so there our kernels are better.
    """
    return device is CPU and not is_compiling()


def call_on_host(
    device: Device,
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Shape, DType]],
    is_pure: bool = True,
) -> list[View]:
    """`results` gives the shape and dtype of each array that the function returns, for when it isn't called."""
    layouts = [contiguous(shape, default_dtype(device, dtype)) for shape, dtype in results]
    for layout in layouts:
        require_countable(layout.shape) if device is CPU else require_indexable(result=layout.shape)
    compute, trace = partial(_computed, device, function, layouts), recording.get()
    if trace is None:
        return compute(*inputs)
    return _recorded(trace, device, trace.operator(), compute, inputs, layouts, is_pure)


def check_values(device: Device, tensor: View, check: Check) -> None:
    """Call a function that raises for bad values: now or, in a compiled function, whenever there are values."""
    trace = recording.get()
    if trace is None:
        if verdict := check(tensor):
            _conclude(verdict)
    elif trace.will_run:
        label = node.label if (node := scope.get()) else ""
        _recorded(trace, device, "check", partial(_checked, check, label), [tensor], [])
