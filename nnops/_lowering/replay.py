"""Runs a graph. Its steps go into a command buffer, and then cost no Python."""

import itertools
import os
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from nnops._base.operand import contiguous
from nnops._base.settings import threads
from nnops._base.tensor import Strided, Symbol, Tensor, View, is_placeholder, rebased
from nnops._core.command_buffer import Action, LateBuffer, host_callback
from nnops._lowering.buffers import shared_buffers
from nnops._lowering.graph import Graph, flat_layout
from nnops._lowering.program import Instruction, instruction, overwritable, record_of, step_of
from nnops._runtime.devices import CPU
from nnops._runtime.host import with_checks_last
from nnops._runtime.profiling import listening, timed

_MAX_STAGED_BYTES = 2**15


def _written(graph: Graph) -> set[Symbol]:
    return {symbol for node in graph.nodes for symbol in node.writes}


def _worth_staging(graph: Graph) -> list[Symbol]:
    """Small inputs and outputs on the CPU. Copying one is cheaper than the Python of the steps that would touch it."""
    if any(node.device is not CPU for node in graph.nodes):
        return []
    written = _written(graph)
    ends = {*(x for x in graph.inputs if x not in written), *(y.buffer for y in graph.outputs)}
    return [x for x in ends if x.device is CPU and 0 < x.layout.nbytes <= _MAX_STAGED_BYTES]


def _filled(operands: Sequence[Tensor], memory: dict[Symbol, View]) -> list[Tensor]:
    return [rebased(x, memory[x.buffer]) if is_placeholder(x) and x.buffer in memory else x for x in operands]


def _recorded(instructions: Iterable[Instruction]) -> list[Instruction | Action]:
    """Command buffers, between the instructions that still have placeholders."""

    def start_each(steps: Sequence[Instruction]) -> None:
        for step in steps:
            action = partial(step.run, *step.operands)
            action() if step.is_recordable else host_callback(action)

    script: list[Instruction | Action] = []
    for device, run in itertools.groupby(
        instructions, lambda step: None if any(map(is_placeholder, step.operands)) else step.device
    ):
        steps = list(run)
        script += steps if device is None else device._backend.recorded(partial(start_each, steps))
    return script


class _Workplace:
    """The buffers for one call at a time, and the instructions on them."""

    def __init__(
        self, instructions: Sequence[Instruction], buffers: Sequence[Sequence[Symbol]], ends: Iterable[Symbol]
    ) -> None:
        self.setting = threads.count, os.getpid()  # which a command buffer depends on
        memory: dict[Symbol, View] = {}
        for symbols in buffers:
            largest = max(symbols, key=lambda symbol: symbol.layout.nbytes)
            memory |= dict.fromkeys(symbols, largest.device._backend.empty(flat_layout(largest)))
        self.memory = memory
        self._instructions = [step._replace(operands=_filled(step.operands, memory)) for step in instructions]
        self._is_warm = False
        self._late = {symbol: LateBuffer() for symbol in ends if symbol.device._backend.binds_late}

    def run(self, memory: dict[Symbol, View]) -> None:
        """`memory` holds the call's inputs and outputs."""
        if self._is_warm and not listening.get():
            self._replay(memory)
            return
        for step in self._instructions:
            operands = _filled(step.operands, memory)
            timed(
                step.device, step.algorithm, step.run, *operands, operator=step.operator, origins=step.origins
            )
        self._is_warm = True

    def _replay(self, memory: dict[Symbol, Any]) -> None:
        has_offsets = False  # which a recorded launch would have had to know
        for symbol, late in self._late.items():
            late.buffer = memory[symbol].buffer
            has_offsets = has_offsets or memory[symbol].offset
        for entry in self._script_for_offsets if has_offsets else self._script:
            if type(entry) is Instruction:
                entry.run(*_filled(entry.operands, memory))
            else:
                entry()  # type: ignore[operator]
        for late in self._late.values():
            late.buffer = None

    @cached_property
    def _script(self) -> list[Instruction | Action]:
        ends: dict[Symbol, View] = {x: Strided(late, flat_layout(x)) for x, late in self._late.items()}
        return _recorded(
            step._replace(operands=_filled(step.operands, ends)) if step.is_recordable else step
            for step in self._instructions
        )

    @cached_property
    def _script_for_offsets(self) -> list[Instruction | Action]:
        return _recorded(self._instructions)


class Replayer:
    """Threads can share one: each call borrows a workplace."""

    def __init__(self, graph: Graph) -> None:
        self._planned = [(node, step_of(node)) for node in graph.nodes]
        self.records = [record_of(*pair) for pair in self._planned]
        donations = {node: view.buffer for node, step in self._planned if (view := overwritable(node, step))}
        staged = set(_worth_staging(graph))
        self._staged_inputs = staged.intersection(graph.inputs)
        self._staged_outputs = staged.intersection(y.buffer for y in graph.outputs)
        self._buffers = [*shared_buffers(graph, donations), *([symbol] for symbol in staged)]
        self._inputs, self._outputs = graph.inputs, graph.outputs
        self.output_layouts = [(y.buffer.device, contiguous(y.shape, y.dtype)) for y in graph.outputs]
        self._allocators = {
            view.buffer: view.buffer.device._backend.allocator(flat_layout(view.buffer))
            for view in graph.outputs
            if view.buffer not in staged
        }
        has_checks = any(not node.outs and node.device is not CPU for node in graph.nodes)
        self._checks_last = has_checks and {*graph.inputs}.isdisjoint(_written(graph))
        self._instructions: list[Instruction] = []
        self._idle: list[_Workplace] = []

    @property
    def is_loaded(self) -> bool:
        return not self._planned

    def load(self) -> None:
        """Compile the kernels, pack the weights, and let go of the originals one by one."""
        for device in dict.fromkeys(node.device for node, _ in self._planned):
            device._backend.prepare(step.plan for node, step in self._planned if node.device is device)
        while self._planned:
            # Unlike appending, this can be repeated if Ctrl-C comes before the next line.
            self._instructions[len(self.records) - len(self._planned) :] = [instruction(*self._planned[0])]
            del self._planned[0]

    def __call__(self, inputs: Sequence[View]) -> list[View]:
        """The inputs are contiguous."""
        memory = dict(zip(self._inputs, inputs, strict=True))
        for symbol, allocate in self._allocators.items():
            memory[symbol] = allocate()
        try:
            workplace = self._idle.pop()
        except IndexError:
            workplace = None
        if workplace is None or workplace.setting != (threads.count, os.getpid()):
            workplace = _Workplace(self._instructions, self._buffers, memory)
        kept: dict[Symbol, Any] = workplace.memory
        for symbol in self._staged_inputs:
            kept[symbol][:] = memory[symbol].ravel()  # type: ignore[union-attr]
        with_checks_last(workplace.run, memory) if self._checks_last else workplace.run(memory)
        for symbol in self._staged_outputs:
            memory[symbol] = kept[symbol].copy()
        self._idle.append(workplace)
        return [rebased(view, memory[view.buffer]) for view in self._outputs]
