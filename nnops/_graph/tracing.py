"""Builds a graph from the steps that a function takes. Steps on constants alone are run at once."""

import inspect
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.errors import current_operator
from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import (
    Strided,
    Symbol,
    Tensor,
    View,
    is_placeholder,
    new_placeholder,
    operand_of,
    rebased,
    spanned,
)
from nnops._core.convolution.problem import Convolution
from nnops._core.indexing.problem import HostCall
from nnops._core.map.problem import Map, elementwise, identity
from nnops._lowering.graph import (
    Graph,
    Node,
    WorthAKernel,
    copying,
    flat_layout,
    is_known,
    is_pure,
    is_whole,
    mapping,
)
from nnops._runtime.constants import memory_of
from nnops._runtime.devices import CPU, Device
from nnops._runtime.dispatch import require_data, run
from nnops._runtime.recording import Record, Trace, recording_to
from nnops._runtime.scope import node_names, scope


def _whole(symbol: Symbol) -> Strided:
    return Strided(symbol, symbol.layout)


def _on(symbol: Symbol, view: Strided) -> Strided:
    return Strided(symbol, operand_of(view), view.offset, view.writeable)


def _copy_of(device: Device, memory: View) -> View:
    with recording_to(None):
        return run(device, elementwise, (identity,), (memory,))


def _bytes(memory: View | None) -> bytes:
    return np.asarray(memory).tobytes()


def _never_changes(array: object) -> bool:
    """A model's weights lie in `bytes`. Other read-only arrays may have writable views."""
    while isinstance(array, np.ndarray | memoryview):
        # An unpickled array is writable, though it lies in `bytes`.
        if isinstance(array, np.ndarray) and array.flags.writeable:
            return False
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return type(array) is bytes


class Tracer(Trace):
    """The function's placeholders only name memory. Each overwriting of all of it starts a new symbol in the graph."""

    will_run = True

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph([])
        self.updates_in_place = False  # if so, it matters which of the function's arrays are views
        self.written_inputs: set[int] = set()
        self._caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        self._current: dict[Symbol, Symbol] = {}
        self._input_names: list[Symbol] = []
        self._uninitialised: set[Symbol] = set()  # names
        self._blank: set[Symbol] = set()
        self._private: set[Symbol] = set()  # constants that nothing else refers to, and so may change
        self._snapshots: dict[Hashable, tuple[Tensor, Symbol]] = {}

    def operator(self) -> str:
        return node.operator if (node := scope.get()) else current_operator(self._caller)

    def add_input(self, device: Device, layout: Operand) -> Strided:
        tensor = new_placeholder(device, layout)
        self._current[tensor.buffer] = symbol = Symbol(device, layout)
        self._input_names.append(tensor.buffer)
        self.graph.inputs.append(symbol)
        return tensor

    def add_uninitialised(self, placeholder: Strided) -> None:
        self._uninitialised.add(placeholder.buffer)
        self._blank.add(self._renewed(placeholder.buffer))

    def resolved(self, tensor: View) -> View:
        if not is_placeholder(tensor):
            return tensor
        symbol = self._current.get(tensor.buffer)
        if symbol is None or symbol.values is None:
            return tensor
        self._private.discard(symbol)
        return rebased(Strided(None, operand_of(tensor), tensor.offset, writeable=False), symbol.values)

    def add(self, record: Record) -> None:
        if not all(map(is_placeholder, record.outs)):
            raise ValueError(
                "this writes to an array that is a constant of the compiled function. Pass it as an argument, or "
                "make it inside the function with nn.zeros or nn.asarray(x, copy=True)."
            )
        problem, inputs = record.step.problem, [self._view(record.device, x) for x in record.inputs]
        reads_out = problem.works_in_place and type(problem) is not Map
        is_partial = reads_out or not all(map(is_whole, record.outs))
        for name in (out.buffer for out in record.outs):
            self.updates_in_place |= name in self._current and name not in self._uninitialised
            self.written_inputs.update(i for i, own in enumerate(self._input_names) if own is name)
        targets = [
            self._current[out.buffer] if is_partial else self._renewed(out.buffer) for out in record.outs
        ]
        if targets and not any(out.size for out in record.outs):
            return
        can_hold_values = not is_partial or targets[0].values is not None or targets[0] in self._blank
        if can_hold_values and is_pure(problem) and all(map(is_known, inputs)):
            return self._fold(record, inputs)
        self._private.difference_update(x.buffer for x in inputs if type(x) is Strided)
        if is_partial and (constant := targets[0]).values is not None:
            targets[0] = self._renewed(record.outs[0].buffer)
            self.graph.nodes.append(copying(_whole(constant), _whole(targets[0])))
            inputs = [self._view(record.device, x) for x in record.inputs]
        self._blank.difference_update(targets)
        self.graph.nodes.append(_node(record, inputs, list(map(_on, targets, record.outs))))

    def finish(self, outputs: Sequence[tuple[Device, Tensor]]) -> Graph:
        """An output that is a constant or an input is copied, so that each call's results are its own."""
        self._caller = None  # it refers back to us, and the cycle would keep the constants alive
        for device, tensor in outputs:
            view = self._view(device, tensor)
            if is_known(view) or view.buffer in self.graph.inputs:
                source, view = view, new_placeholder(device, contiguous(view.shape, view.dtype))
                if view.size:
                    self.graph.nodes.append(copying(source, view))
            self.graph.outputs.append(view)
        for name, given in zip(self._input_names, self.graph.inputs, strict=True):
            if self._current[name] is not given and given.layout.size:
                self.graph.nodes.append(copying(_whole(self._current[name]), _whole(given)))
        return self.graph

    def _renewed(self, name: Symbol) -> Symbol:
        self._current[name] = symbol = Symbol(name.device, name.layout)
        if not name.layout.size:
            symbol.values = name.device._backend.empty(flat_layout(name))
        return symbol

    def _view(self, device: Device, tensor: Tensor) -> Strided | Any:
        """An operand, as the graph has it now."""
        if isinstance(tensor, np.generic):
            return tensor
        if not is_placeholder(tensor):
            return self._constant(CPU if type(tensor) is np.ndarray else device, tensor)
        if tensor.buffer not in self._current:  # it has escaped from another trace
            require_data([tensor])
        return _on(self._current[tensor.buffer], tensor)

    def _constant(self, device: Device, tensor: View) -> Strided:
        """Its values as they are now. NumPy can change them behind our back, even during the trace."""
        memory, offset = spanned(tensor)
        start = (id(memory.buffer), memory.offset) if type(memory) is Strided else memory.ctypes.data
        seen = self._snapshots.get(key := (start, memory.shape, memory.dtype))
        is_fixed = memory_of(tensor) is not None or (device is CPU and _never_changes(tensor))
        may_change = device is CPU and not is_fixed
        if seen is None or (may_change and _bytes(memory) != _bytes(seen[1].values)):
            values = memory if is_fixed else _copy_of(device, memory)
            seen = self._snapshots[key] = memory, Symbol(device, operand_of(memory), values)
        return Strided(seen[1], operand_of(tensor), offset)

    def _fold(self, record: Record, inputs: Sequence[Tensor]) -> None:
        outs = []
        for out in record.outs:
            symbol = self._current[out.buffer]
            if (values := symbol.values) is None:
                values = record.device._backend.empty(flat_layout(symbol))
            elif symbol not in self._private:
                values, symbol = _copy_of(record.device, values), self._renewed(out.buffer)
            symbol.values = values
            self._private.add(symbol)
            self._blank.discard(symbol)
            outs.append(rebased(out, values))
        tensors = [rebased(x, x.buffer.values) if type(x) is Strided else x for x in inputs]
        with recording_to(None):
            record.step.plan.run(outs if type(record.step.problem) is HostCall else outs[0], *tensors)


def _node(record: Record, inputs: list[Strided | Any], outs: list[Strided]) -> Node:
    problem = record.step.problem
    name = record.operator or (problem.expression.op if type(problem) is Map else "Array")
    node = Node(
        name.replace("input", "copy"), record.device, problem, inputs, outs, record.rule, record.options
    )
    node.origins = node_names()
    if type(problem) is Map:
        operands = zip(inputs, problem.inputs, strict=True)
        views = [
            x.viewed(form, x.offset) if type(x) is Strided else form.dtype.type(x) for x, form in operands
        ]
        return mapping(node, problem.expression, views, outs[0])
    if isinstance(problem, Convolution):
        inputs[0] = inputs[0].viewed(problem.x, inputs[0].offset)
        node.problem = replace(problem, keeps_weights=all(map(is_known, inputs[1:])))
    elif isinstance(problem, WorthAKernel):
        node.problem = replace(problem, is_in_graph=True)
    elif type(problem) is HostCall:
        node.plan = record.step.plan
    return node
