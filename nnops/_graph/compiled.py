"""`compile`, and the function that it returns."""

import functools
import inspect
import itertools
import os
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, overload

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.host import host_view, is_clean
from nnops._api.operands import as_array, is_host_array
from nnops._base import arguments
from nnops._base.errors import ValuesNeededError, require_known_format
from nnops._base.nesting import map_leaves
from nnops._base.operand import contiguous
from nnops._base.tensor import is_writable, may_overlap, new_placeholder
from nnops._graph.captures import Captures, UnreadAttributes, Variable
from nnops._graph.contents import is_opaque
from nnops._graph.signature import (
    Output,
    arranged,
    replacing_arrays,
    require_plain,
    trace_key,
    with_any_quant,
)
from nnops._graph.tracing import Tracer
from nnops._graph.value_keys import value_key
from nnops._interop.call import in_kind_of
from nnops._interop.lazy import call_lazily, is_lazy
from nnops._interop.pytorch import computes_with_torch
from nnops._interop.quantized import QuantizedArray, quant_of, values_of
from nnops._interop.signatures import Decorated
from nnops._lowering.graph import Graph
from nnops._lowering.replay import Replayer
from nnops._lowering.rewriting import optimise
from nnops._ops.layers import _Layer
from nnops._ops.staging import dense
from nnops._runtime.choice import tuning
from nnops._runtime.devices import CPU, chosen_device
from nnops._runtime.dispatch import require_data
from nnops._runtime.recording import is_compiling, recording, recording_to

P = ParamSpec("P")
R = TypeVar("R")
# Operators and layers. A ParamSpec would keep only the first of their overloads.
Overloaded = TypeVar("Overloaded", bound=Decorated | _Layer)

PICKLE_FORMAT = 1
MAX_TRACES = 32
_Key: TypeAlias = tuple[Hashable, ...]  # of a trace. It starts with `tuning.changes`.
_LIBRARIES = tuple(str(Path(path).parent) + os.sep for path in (Path(__file__).parent, np.__file__))


class Executable(NamedTuple):
    """One trace of a function, after lowering. It is plain data: planning, packing and compiling come later."""

    graph: Graph
    results: Any  # as the function nests them, with an `Output` in place of each array
    updates_in_place: bool
    written_inputs: set[int]
    uploads_host_arrays: bool


@dataclass(slots=True)
class _Program:
    """An `Executable` that is ready to run. It keeps no graph, which would keep the unpacked weights alive."""

    replayer: Replayer
    results: Any
    updates_in_place: bool
    written_inputs: set[int]
    uploads_host_arrays: bool
    numbers: list[Variable]  # that the function reads from outside, and that the trace has fixed
    last_use: int = 0


def _where_values_were_needed(error: ValuesNeededError) -> ValuesNeededError:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if not f.filename.startswith(_LIBRARIES)), frames[-1])
    return ValuesNeededError(
        f'compile: "{frame.filename}", line {frame.lineno}, in {frame.name}, needs the values of an array, which are '
        f"not known while the function is traced{f': {frame.line}' if frame.line else ''}\n"
        "Control flow and shapes can't depend on them. Use nn.where, or move that line out of the function."
    )


class CompiledFunction:
    """What `compile` returns. The original function is its ``__wrapped__``."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], max_traces: int = MAX_TRACES) -> None:
        if not callable(function):
            raise TypeError(f"compile takes a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._programs: dict[_Key, _Program] = {}
        self._max_traces, self._clock = max_traces, itertools.count(1)
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork could catch one locked
        # As a bound method, a partial or a callable object does.
        self._holds_values = not (is_opaque(function) and is_opaque(inspect.unwrap(function)))
        # If such attributes counted, a tally or a log on an object would make every call trace again.
        self._unread = UnreadAttributes()
        self._reported: set[str] = set()  # the variables that need no warning, or no further one

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self.__wrapped__(*args, **kwargs)
        if args and is_lazy(args[0]):
            return call_lazily(args[0], CompiledFunction.__call__, (self, *args), kwargs)
        given: list[Any] = []
        key = self._key(args, kwargs, given)
        program, trace = self._programs.get(key), recording.get()
        if program is None or not program.replayer.is_loaded:
            program = self._program(key, args, kwargs, will_run=trace is None)
        program.last_use = next(self._clock)
        for number in program.numbers:
            if number.has_changed():
                self._warn(
                    number.name,
                    f"was {number.value!r} when the function was traced, and has changed since. The function keeps "
                    "that value. Pass it as an argument instead.",
                )
        if trace is not None:
            trace.records += program.replayer.records
            return arranged(
                program.results, [new_placeholder(*pair) for pair in program.replayer.output_layouts]
            )

        arrays: list[Any] = [x if type(x) is Array else as_array(values_of(x)) for x in given]
        require_data(originals := [x._tensor for x in arrays])
        tensors = [dense(x._device, x._tensor) for x in arrays]
        if program.updates_in_place and not _are_as_traced(program, originals, tensors):
            if program.uploads_host_arrays:  # as NumPy arrays, they follow the others to their device
                arrays = [
                    x._tensor if is_host_array(values_of(y)) else x
                    for x, y in zip(arrays, given, strict=True)
                ]
            results = self._step_by_step(args, kwargs, arrays)
        else:
            results = arranged(program.results, program.replayer(tensors))
        for index in program.written_inputs:
            if isinstance(given[index], Array | QuantizedArray):
                continue
            if not is_clean(view := host_view(given[index])):
                view[...] = originals[index]  # the function wrote to a clean copy
        if not given or isinstance(given[0], Array | QuantizedArray):
            return results
        return map_leaves(
            lambda y: in_kind_of(given[0], y._tensor) if type(y) is Array and y._device is CPU else y, results
        )

    def _key(self, args: Any, kwargs: Any, given: list[Any]) -> _Key:
        ignored = self._unread
        return (
            tuning.changes,
            chosen_device(None),
            *[trace_key(x, given, ignored) for x in args],
            trace_key(kwargs, given, ignored) if kwargs else None,
            self._holds_values and value_key(self.__wrapped__, ignored),
        )

    def _warn(self, name: str, problem: str) -> None:
        """Once for each variable, from the line of the first caller outside nnops."""
        if name not in self._reported:
            self._reported.add(name)
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
            level = next((i for i, file in enumerate(files, 1) if not file.startswith(_LIBRARIES)), 1)
            warnings.warn(f"compile: `{name}` {problem}", UserWarning, stacklevel=level)

    def _step_by_step(self, args: Any, kwargs: Any, arrays: Sequence[Array]) -> Any:
        ours = iter(arrays)
        args, kwargs = replacing_arrays(lambda x: with_any_quant(next(ours), quant_of(x)), (args, kwargs))
        results = self.__wrapped__(*args, **kwargs)
        return replacing_arrays(lambda y: with_any_quant(as_array(values_of(y)).copy(), quant_of(y)), results)

    def _program(self, key: _Key, args: Any, kwargs: Any, will_run: bool) -> _Program:
        if not will_run:
            args, kwargs = replacing_arrays(_outside_the_trace, (args, kwargs))
        with self._locks.setdefault(os.getpid(), threading.RLock()), recording_to(None):
            # Any that are dropped live until the new one has loaded, and has found their packed weights.
            earlier = self._programs
            if (program := earlier.get(key)) is None:
                captures = Captures(self.__wrapped__, args, kwargs)
                self._unread.learn(self.__wrapped__, args, kwargs)
                key = self._key(args, kwargs, [])
                program = self._programs.get(key) or self._traced(args, kwargs, captures)
                self._keep(key, program)
            if will_run:
                program.replayer.load()
        return program

    def _keep(self, key: _Key, program: _Program) -> None:
        """The dictionary is replaced, not changed, as other threads read it without the lock."""
        program.last_use = next(self._clock)
        # After `tune` or a change of threads, no call has an older key again.
        programs = {old: kept for old, kept in self._programs.items() if old[0] == key[0]} | {key: program}
        is_full = len(programs) > self._max_traces
        if is_full:
            del programs[min(programs, key=lambda other: programs[other].last_use)]
        self._programs = programs
        if is_full:
            self._warn(
                getattr(self, "__qualname__", type(self.__wrapped__).__name__) + "()",
                f"keeps being traced anew, which is slow: it has had more than max_traces={self._max_traces} sets of "
                "shapes, dtypes and plain values. Pad its arrays to a few sizes, pass a number that changes as a 0-d "
                "array, or raise max_traces.",
            )

    def _traced(self, args: Any, kwargs: Any, captures: Captures) -> _Program:
        graph, results, updates_in_place, written_inputs, uploads = self._executable(args, kwargs)
        for name in captures.drawn_from():
            self._warn(
                name,
                "drew random numbers while the function was traced, and every call repeats them. Draw outside the "
                "function, and pass the array in.",
            )
        # A number that the function itself changes, such as a count of its calls, is a side effect.
        self._reported.update(number.name for number in captures.numbers if number.has_changed())
        numbers = [number for number in captures.numbers if number.name not in self._reported]
        return _Program(Replayer(graph), results, updates_in_place, written_inputs, uploads, numbers)

    def _executable(self, args: Any, kwargs: Any) -> Executable:
        tracer = Tracer()
        outputs: list[Array] = []

        def stand_in(value: Any) -> Any:
            x = as_array(values_of(value))
            tensor = tracer.add_input(x.device, contiguous(x.shape, x.dtype))
            if is_host_array(values_of(value)):
                tracer.mark_host_array(tensor)
            return with_any_quant(wrap(x.device, tensor), quant_of(value))

        def place(value: Any) -> Output:
            outputs.append(as_array(values_of(value)))
            return Output(len(outputs) - 1, outputs[-1].device, quant_of(value))

        args, kwargs = replacing_arrays(stand_in, (args, kwargs))
        try:
            with recording_to(tracer):
                results = self.__wrapped__(*args, **kwargs)
        except ValuesNeededError as error:
            raise _where_values_were_needed(error).with_traceback(error.__traceback__) from None
        results = replacing_arrays(place, results)
        map_leaves(require_plain, results)
        graph = tracer.finish([(y._device, y._tensor) for y in outputs])
        optimise(graph)
        return Executable(
            graph, results, tracer.updates_in_place, tracer.written_inputs, tracer.uploads_host_arrays
        )

    def __repr__(self) -> str:
        return f"nn.compile({self.__wrapped__!r})"

    def __getstate__(self) -> dict[str, Any]:
        function = self.__wrapped__
        if isinstance(function, types.FunctionType):
            module: object = sys.modules.get(function.__module__)
            path = function.__qualname__.split(".")
            if functools.reduce(lambda owner, name: getattr(owner, name, None), path, module) is self:
                # As a decorator we took its name, by which pickle finds it.
                function.__qualname__ += ".__wrapped__"
        return {"format": PICKLE_FORMAT, "function": function, "max_traces": self._max_traces}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("compiled function", state, PICKLE_FORMAT)
        CompiledFunction.__init__(self, state["function"], state.get("max_traces", MAX_TRACES))


def _outside_the_trace(x: Any) -> Any:
    """Only the running trace knows that a placeholder stands for a host array, so give the next one a real one."""
    if type(x) is Array and is_host_array(x):
        return np.broadcast_to(np.zeros((), x.dtype), x.shape)
    return x


def _are_as_traced(program: _Program, originals: Sequence[Any], tensors: Sequence[Any]) -> bool:
    """Whether the arguments are contiguous, and those that are written are writable and overlap no other."""
    return all(a is b for a, b in zip(originals, tensors, strict=True)) and all(
        is_writable(tensors[i])
        and not any(may_overlap(tensors[i], x) for x in (*tensors[:i], *tensors[i + 1 :]))
        for i in program.written_inputs
    )


@overload
def compile(function: Overloaded, /, *, max_traces: int = MAX_TRACES) -> Overloaded: ...  # type: ignore[overload-overlap]
@overload
def compile(function: Callable[P, R], /, *, max_traces: int = MAX_TRACES) -> Callable[P, R]: ...
@overload
def compile(*, max_traces: int = MAX_TRACES) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def compile(function: Any = ..., /, *, max_traces: int = MAX_TRACES) -> Any:
    """Return a faster version of a function that is made of nnops calls. It also works as a decorator.

    The function is traced once for each set of its arguments' shapes, dtypes and devices, and of the values of
    those that are no arrays, an object's attributes included. Its steps are then fused, and later calls replay
    them without running its Python. What it closes over is constant, with the value that it had during the trace.
    `explain` shows the fused steps.

    Parameters
    ----------
    max_traces : int
        How many traces to keep. Beyond that, the one that was used longest ago is dropped.

    Warns
    -----
    UserWarning
        Once each: if the function draws random numbers, if a global or closed-over number has changed since the
        trace, and if it needs more than `max_traces` traces.

    Raises
    ------
    UnsupportedError
        On the first call, if control flow or a shape depends on an argument's values. It names the line.

    Examples
    --------
    >>> w = np.ones((8, 3, 3, 8), np.float32)
    >>> block = nn.compile(lambda x: nn.relu(nn.conv2d(x, w, padding="same") + x))
    >>> [step.operator for step in nn.explain(block, nn.ArraySpec((1, 14, 14, 8))).steps]
    ['conv2d+add+relu']
    """
    max_traces = arguments.integer("max_traces", max_traces, minimum=1)
    if function is ...:  # as in @nn.compile(max_traces=8)
        return functools.partial(compile, max_traces=max_traces)
    if computes_with_torch(function):
        raise TypeError(
            "compile takes a function that is made of nnops calls. To run a PyTorch module, convert it: "
            "nn.from_torch(module, (example_input,))"
        )
    return CompiledFunction(function, max_traces)
