"""Runs a graph on inputs of any size.

Lowering a trace takes as long as many calls, and saves only part of each. So a shape runs node by node, on the same
packed weights, until it has shown that it will come back. A graph without open sizes is lowered at once.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

from nnops._api.array import Array
from nnops._base.collector import collector_paused
from nnops._base.errors import BAD_PROBLEM, ValuesNeededError
from nnops._base.operand import Shape
from nnops._base.settings import threads
from nnops._graph.compiled import CompiledFunction, Executable
from nnops._graph.operators.graph import Graph, Value
from nnops._graph.operators.interpreter import run_to_arrays
from nnops._graph.operators.layers import fuse_layers
from nnops._graph.operators.patterns import join_idioms
from nnops._graph.operators.shapes import join_shape_arithmetic
from nnops._graph.operators.splitting import Split, split
from nnops._runtime.arena import Arena, current_arena
from nnops._runtime.constants import Constant
from nnops._runtime.devices import CPU, Device, default_device
from nnops._runtime.recording import Trace, recording, recording_to

CALLS_IN_A_ROW = 3  # with one shape, the last of which lowers it
_CALLS_IN_ALL = 64  # the same, between calls with other shapes, while no lowered one has to make room
_MAX_COUNTED = 1024  # shapes
_MAX_LOWERED = 32

Shapes: TypeAlias = tuple[Shape, ...]
Function: TypeAlias = Callable[..., Sequence[Any]]
# Gives the executable that is kept under a key, or else makes it and keeps it.
ExecutableCache: TypeAlias = Callable[[object, Callable[[], Executable]], Executable]


def _run(graph: Graph, device: Device, outer: dict[Value, Any], inputs: Sequence[Array]) -> list[Any]:
    with default_device(device):
        return run_to_arrays(graph, outer, *inputs)


class _CompiledGraph(CompiledFunction):
    """With a `cache`, it is traced only if no earlier process has done that. `part` tells a model's graphs apart."""

    def __init__(
        self, graph: Graph, device: Device, cache: ExecutableCache | None = None, part: str = ""
    ) -> None:
        super().__init__(lambda *inputs: _run(graph, device, {}, inputs))
        self._cache, self._part, self._constants = cache, part, list[Constant]()

    @collector_paused()
    def _traced(self, *arguments: Any) -> Any:
        return super()._traced(*arguments)

    def _executable(self, args: Any, kwargs: Any) -> Executable:
        make = partial(super()._executable, args, kwargs)
        if self._cache is None:
            return make()
        # The rewrites consult the backend, whose answers depend on the instruction set and the threads.
        executable = self._cache((self._part, CPU.description, threads.count), make)
        symbols = {
            symbol
            for node in executable.graph.nodes
            for layer in (node, *node.layers)
            for symbol in layer.reads
        }
        # While these live, a backend knows the weights by their address, and needn't hash them.
        self._constants = [Constant(CPU, symbol.values) for symbol in symbols if symbol.values is not None]
        return executable


def _copies(results: Sequence[Array]) -> list[Array]:
    """A result may be a weight, an input or a view, so the caller gets a copy."""
    return [y.copy() for y in results]


def _stepwise(graph: Graph, device: Device, *inputs: Array) -> list[Array]:
    return _copies(_run(graph, device, {}, inputs))


def _in_two_parts(head: Function, parts: Split, device: Device, *inputs: Array) -> list[Array]:
    cut = dict(zip(parts.head.outputs, head(*inputs), strict=True))
    return _copies(_run(parts.tail, device, cut, inputs))


class Executor:
    """Threads can share one. It takes no lock: a race can only miscount a call, or lower a shape twice."""

    def __init__(self, graph: Graph, device: Device, cache: ExecutableCache | None = None) -> None:
        self._has_open_sizes = any(x.shape is None or None in x.shape for x in graph.inputs)
        graph = join_idioms(graph)
        # Without open sizes the lowering fuses the layers, and keeps no scaled copy of their weights.
        if self._has_open_sizes:
            graph = join_shape_arithmetic(fuse_layers(graph))
        self._graph, self._device = graph, device
        # With open sizes, a process's first call needs no executable. One on OpenCL holds the device's buffers.
        self._cache = cache if device is CPU and not self._has_open_sizes else None
        self._lowered: dict[Shapes, Function] = {}
        self._idle: list[Arena] = []
        self._is_prepared = False
        self._calls: dict[Shapes, int] = {}
        self._latest: tuple[Shapes | None, int] = None, 0  # the last call's shapes, and how often in a row

    @cached_property
    def _parts(self) -> Split:
        return split(self._graph)

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        shapes = tuple([x.shape for x in inputs])
        if recording.get() is not None:  # `explain` shows what a shape runs once it has come back
            whole: Function = _CompiledGraph(self._graph, self._device)
            return whole(*inputs)
        if (lowered := self._lowered.get(shapes)) is not None:
            self._latest = None, 0
            return lowered(*inputs)
        if self._has_open_sizes and not self._has_come_back(shapes):
            return self._in_an_arena(inputs)
        return self._lower(shapes, inputs)

    @collector_paused()
    def _prepare(self, inputs: Sequence[Array]) -> None:
        """Plan a call without running it, as far as that goes, so that its kernels compile side by side."""
        with contextlib.suppress(*BAD_PROBLEM), recording_to(trace := Trace()):  # the call itself will raise
            _run(self._graph, self._device, {}, inputs)
        self._device._backend.prepare(
            record.step.plan for record in trace.records if record.device is self._device
        )
        self._is_prepared = True

    def _in_an_arena(self, inputs: Sequence[Array]) -> list[Array]:
        if not self._is_prepared:
            self._prepare(inputs)
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena()
        token = current_arena.set(arena)
        try:
            return _stepwise(self._graph, self._device, *inputs)
        finally:
            current_arena.reset(token)
            self._idle.append(arena)

    def _has_come_back(self, shapes: Shapes) -> bool:
        latest, in_a_row = self._latest
        self._latest = shapes, (in_a_row := in_a_row + 1 if shapes == latest else 1)
        if len(self._calls) >= _MAX_COUNTED:
            self._calls = {}
        self._calls[shapes] = in_all = self._calls.get(shapes, 0) + 1
        return in_a_row >= CALLS_IN_A_ROW or (in_all >= _CALLS_IN_ALL and len(self._lowered) < _MAX_LOWERED)

    def _lower(self, shapes: Shapes, inputs: Sequence[Array]) -> Sequence[Array]:
        """Run the first way that needs no values while it is traced, and keep it for these shapes."""
        parts, device, self._idle = self._parts, self._device, []  # a lowered trace has buffers of its own
        ways: list[Function] = (
            [] if parts.is_certain else [_CompiledGraph(self._graph, device, self._cache, "whole")]
        )
        ways += [
            partial(_in_two_parts, _CompiledGraph(parts.head, device, self._cache, "head"), parts, device)
        ]
        ways += [partial(_stepwise, self._graph, device)]
        for way in ways:
            try:
                results = way(*inputs)
                break
            except ValuesNeededError:
                if way is ways[-1]:
                    raise
        self._calls.pop(shapes, None)
        self._lowered = dict([*self._lowered.items(), (shapes, way)][-_MAX_LOWERED:])
        return results
