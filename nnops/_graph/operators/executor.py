"""Runs a graph on inputs of any size.

Lowering a trace takes as long as many calls, and saves only part of each. So a shape runs node by node, on the same
packed weights, until it has shown that it will come back. A graph without open sizes is lowered at once. Where
only some inputs keep their shapes, the stretches of the graph that follow those are lowered.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from nnops._api.array import Array
from nnops._base.collector import collector_paused
from nnops._base.errors import BAD_PROBLEM, ValuesNeededError
from nnops._base.operand import Shape
from nnops._base.settings import threads
from nnops._base.tensor import Tensor
from nnops._graph.compiled import CompiledFunction, Executable
from nnops._graph.operators.blocks import join_blocks
from nnops._graph.operators.graph import Graph, Node, Value
from nnops._graph.operators.half import in_half_precision
from nnops._graph.operators.interpreter import Watcher, run_to_arrays
from nnops._graph.operators.layers import fuse_layers
from nnops._graph.operators.patterns import join_idioms
from nnops._graph.operators.quantized import join_quantized
from nnops._graph.operators.shapes import join_shape_arithmetic
from nnops._graph.operators.splitting import Split, split
from nnops._graph.operators.stretches import Function, form_of, with_stretches
from nnops._graph.signature import arranged
from nnops._ops.staging import dense
from nnops._runtime.arena import Arena, current_arena
from nnops._runtime.choice import tuning
from nnops._runtime.constants import Constant, memory_of, owner_of
from nnops._runtime.devices import CPU, Device, default_device
from nnops._runtime.dispatch import require_data
from nnops._runtime.recording import Trace, recording, recording_to

CALLS_IN_A_ROW = 3  # with one shape, the last of which lowers it
_CALLS_IN_ALL = 64  # the same, between calls with other shapes, while no lowered one has to make room
STEADY_CALLS = 3  # in a row in which the same inputs keep their shapes. The last two are watched.
_MAX_STEADY = 4  # graphs with lowered stretches
_MAX_COUNTED = 1024  # shapes
_MAX_LOWERED = 32

Shapes: TypeAlias = tuple[Shape, ...]
SteadyShapes: TypeAlias = tuple[Shape | None, ...]  # None for an input whose shape has just changed
# Gives the executable that is kept under a key, or else makes it and keeps it.
ExecutableCache: TypeAlias = Callable[[object, Callable[[], Executable]], Executable]


def _run(
    graph: Graph,
    device: Device,
    outer: dict[Value, Any],
    inputs: Sequence[Array],
    watch: Watcher | None = None,
) -> list[Any]:
    with default_device(device):
        return run_to_arrays(graph, outer, *inputs, watch=watch)


class _CompiledNodes(CompiledFunction):
    """Its callers see to it that every call has the same shapes, dtypes and devices, so a replay needs no key.

    Building one would add more than half to the time of a short replay, and a decoder has dozens for each token.
    """

    def __call__(self, /, *inputs: Array) -> Any:
        for key, program in self._programs.items():
            is_ready = (
                key[0] == tuning.changes and program.replayer.is_loaded and not program.updates_in_place
            )
            if is_ready and recording.get() is None:
                require_data([x._tensor for x in inputs])
                tensors = program.replayer([dense(x._device, x._tensor) for x in inputs])
                return [arranged(result, tensors) for result in program.results]
        return super().__call__(*inputs)

    @collector_paused()
    def _traced(self, *arguments: Any) -> Any:
        return super()._traced(*arguments)


class _CompiledGraph(_CompiledNodes):
    """With a `cache`, it is traced only if no earlier process has done that. `part` tells a model's graphs apart."""

    def __init__(
        self, graph: Graph, device: Device, cache: ExecutableCache | None = None, part: str = ""
    ) -> None:
        super().__init__(lambda *inputs: _run(graph, device, {}, inputs))
        self._cache, self._part, self._constants = cache, part, list[Constant]()

    def _executable(self, args: Any, kwargs: Any) -> Executable:
        make = partial(super()._executable, args, kwargs)
        if self._cache is None:
            return make()
        # The rewrites consult the backend, whose answers depend on the instruction set and the threads.
        executable = self._cache((self._part, [x.shape for x in args], CPU.description, threads.count), make)
        symbols = {
            symbol
            for node in executable.graph.nodes
            for layer in (node, *node.layers)
            for symbol in layer.reads
        }
        # While these live, a backend knows the weights by their address, and needn't hash them.
        self._constants = [Constant(CPU, symbol.values) for symbol in symbols if symbol.values is not None]
        return executable


def _for_the_caller(results: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
    """Copies of those results that are not memory of their own: weights, inputs, views and an arena's blocks."""
    taken = {id(owner_of(x._tensor)) for x in inputs}

    def is_its_own(y: Tensor) -> bool:
        if type(y) is not np.ndarray or not (y.flags.c_contiguous and y.flags.writeable) or memory_of(y):
            return False
        owner: Any = owner_of(y)
        is_free = id(owner) not in taken
        taken.add(id(owner))
        return is_free and owner.flags.owndata and owner.nbytes <= 2 * y.nbytes

    return [y if is_its_own(y._tensor) else y.copy() for y in results]


def _stepwise(graph: Graph, device: Device, *inputs: Array) -> list[Array]:
    return _for_the_caller(_run(graph, device, {}, inputs), inputs)


def _in_two_parts(head: Function, parts: Split, device: Device, *inputs: Array) -> list[Array]:
    cut = dict(zip(parts.head.outputs, head(*inputs), strict=True))
    return _for_the_caller(_run(parts.tail, device, cut, inputs), inputs)


class _SteadyInputs:
    """Runs the calls of a new shape, and notices when some inputs with open sizes keep theirs from call to call."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self._graph, self._device = graph, device
        self._is_open = [x.shape is None or None in x.shape for x in graph.inputs]
        self._stretched: dict[SteadyShapes, Graph] = {}
        # The last call's shapes, those of them that were steady, for how many calls, and what was seen of its values.
        self._latest: tuple[Shapes, SteadyShapes, int, dict[Value, Hashable]] = (), (), 0, {}

    def __call__(self, shapes: Shapes, inputs: Sequence[Array]) -> list[Any]:
        before, was_steady, in_a_row, earlier_forms = self._latest
        steady = tuple([a if a == b else None for a, b in zip(shapes, before, strict=False)])
        is_promising = None in steady and any(itertools.compress(steady, self._is_open))
        in_a_row = is_promising * (in_a_row + 1 if steady == was_steady else 1)
        forms: dict[Value, Hashable] = {}
        if steady in self._stretched or in_a_row < STEADY_CALLS - 1:
            self._latest = shapes, steady, in_a_row, forms
            return _run(self._stretched.get(steady, self._graph), self._device, {}, inputs)

        def watch(node: Node, values: dict[Value, Any]) -> None:
            forms.update((y, form_of(values[y])) for y in node.outputs if y in values)

        forms.update(zip(self._graph.inputs, map(form_of, inputs), strict=True))
        results = _run(self._graph, self._device, {}, inputs, watch)
        self._latest = shapes, steady, in_a_row, forms
        if earlier_forms:
            graph = with_stretches(self._graph, earlier_forms, forms, _CompiledNodes)
            self._stretched = dict([*self._stretched.items(), (steady, graph)][-_MAX_STEADY:])
        return results


class Executor:
    """Threads can share one. It takes no lock: a race can only miscount a call, or lower a shape twice."""

    def __init__(
        self, graph: Graph, device: Device, cache: ExecutableCache | None = None, in_half: bool = False
    ) -> None:
        self._has_open_sizes = any(x.shape is None or None in x.shape for x in graph.inputs)
        graph = join_quantized(join_idioms(join_blocks(graph)), device)
        # Without open sizes the lowering fuses the layers, and keeps no scaled copy of their weights.
        if self._has_open_sizes or in_half:
            graph = fuse_layers(graph)
        graph = in_half_precision(graph) if in_half else graph
        graph = join_shape_arithmetic(graph) if self._has_open_sizes else graph
        self._graph, self._device = graph, device
        # With open sizes, a process's first call needs no executable. One on OpenCL holds the device's buffers.
        self._cache = cache if device is CPU and not self._has_open_sizes else None
        self._lowered: dict[Shapes, Function] = {}
        self._new_shapes = _SteadyInputs(graph, device)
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
            return self._in_an_arena(shapes, inputs)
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

    def _in_an_arena(self, shapes: Shapes, inputs: Sequence[Array]) -> list[Array]:
        if not self._is_prepared:
            self._prepare(inputs)
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena()
        outer = current_arena.get()
        try:
            current_arena.set(arena)
            return _for_the_caller(self._new_shapes(shapes, inputs), inputs)
        finally:
            current_arena.set(outer)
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
        head = _CompiledGraph(parts.head, device, self._cache, "head")
        ways: list[Function] = [
            partial(_in_two_parts, head, parts, device),
            partial(_stepwise, self._graph, device),
        ]
        if not parts.is_certain:
            ways.insert(0, _CompiledGraph(self._graph, device, self._cache, "whole"))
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
