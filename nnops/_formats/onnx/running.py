"""Running a graph's steps.

A value is an Array if it depends on the inputs' elements, and otherwise a NumPy array: constants and arithmetic on
shapes stay on the host, and out of any trace.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TypeProto

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.manipulation import broadcast_to
from nnops._base.errors import BAD_PROBLEM
from nnops._base.tensor import HostArray
from nnops._formats.dry_run import MISFITS, in_context
from nnops._formats.onnx.messages import dtype_of, shape_of
from nnops._formats.onnx.table import OPERATORS, Passing
from nnops._runtime.devices import CPU, chosen_device, default_device
from nnops._runtime.recording import recording_to


@dataclass(eq=False, slots=True)
class Slot:
    """A value of the graph."""

    type: TypeProto | None = None  # as far as it is known at load
    is_constant: bool = False
    value: HostArray | None = None  # of a constant. A large one is worked out on first use.
    placed: Array | None = None  # that value, on the model's device


@dataclass(eq=False, slots=True)
class Step:
    label: str
    function: partial[Any]  # with the attributes bound, except for graphs
    inputs: Sequence[Slot | None]
    passing: Sequence[Passing]
    outputs: Sequence[Slot]
    blocks: dict[str, "Block"]
    is_constant: bool

    def is_a(self, *names: str) -> bool:
        return any(self.function.func is OPERATORS[name].function for name in names)

    def reads(self) -> list[Slot]:
        captured = [slot for block in self.blocks.values() for slot in block.captured]
        return [slot for slot in (*self.inputs, *captured) if slot is not None]


class Block:
    """A graph: the model's, or the body of a branch or a loop."""

    def __init__(self, parameters: Sequence[Slot], steps: Sequence[Step], results: Sequence[Slot]) -> None:
        self.parameters, self.results = parameters, results
        self.steps: list[Step] = []
        self._last_uses: dict[Step, set[Slot]] = {}
        needed = set(results)
        for step in reversed(steps):
            if needed.intersection(step.outputs):
                self._last_uses[step] = {*step.reads(), *step.outputs} - needed
                needed.update(step.reads())
                self.steps.append(step)
        self.steps.reverse()
        self.captured = needed.difference(parameters, *(step.outputs for step in self.steps))

    def run(self, outer: dict[Slot, Any], /, *arguments: Any) -> list[Any]:
        values = outer | dict(zip(self.parameters, arguments, strict=True))
        for step in self.steps:
            if not step.is_constant or any(slot.value is None for slot in step.outputs):
                run_step(step, values)
            for slot in self._last_uses[step]:
                values.pop(slot, None)
        return [values.get(slot, slot.value) for slot in self.results]


class Graph(NamedTuple):
    """A graph attribute, as its operator gets it."""

    block: Block
    outer: dict[Slot, Any]

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.block.run(self.outer, *arguments)

    def empty_stacks(self, first: int) -> list[HostArray]:
        """What no iterations make of its results, from `first` on."""
        kinds = [slot.type or TypeProto() for slot in self.block.results[first:]]
        shapes = [(0, *(n or 0 for n in shape_of(kind) or ())) for kind in kinds]
        return [
            np.zeros(shape, dtype_of(kind.tensor_type.elem_type))
            for shape, kind in zip(shapes, kinds, strict=True)
        ]


def placed(value: HostArray | Array) -> Array:
    """On the default device. What a broadcast repeats is moved once."""
    if isinstance(value, Array) or 0 not in value.strides or not value.size or chosen_device(None) is CPU:
        return asarray(value)
    distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
    return broadcast_to(asarray(distinct), value.shape)


def on_device(slot: Slot | None, value: Any, passing: Passing) -> Any:
    if slot is None or passing in (Passing.KNOWN, Passing.AS_IT_IS) or type(value) is Array:
        return value
    if passing is Passing.TERM and not value.ndim:
        return value[()]
    if slot.placed is not None:
        return slot.placed
    with recording_to(None):
        array = placed(value)
    if slot.is_constant:
        slot.placed = array
    return array


def _on_host(step: Step, arguments: Sequence[Any]) -> tuple[Any, ...]:
    with recording_to(None), default_device(CPU):
        arrays = [
            value if value is None or passing is Passing.KNOWN else asarray(value)
            for value, passing in zip(arguments, step.passing, strict=True)
        ]
        return tuple(map(_frozen, several(step, step.function(*arrays))))


def _frozen(result: Any) -> Any:
    if isinstance(result, list):
        return [_frozen(item) for item in result]
    array = np.asarray(result._tensor if type(result) is Array else result)
    array.flags.writeable = False
    return array


def several(step: Step, results: Any) -> tuple[Any, ...]:
    given = results if isinstance(results, tuple) else (results,)
    if len(given) < len(step.outputs):
        raise ValueError(f"it has {len(step.outputs)} outputs, but gives {len(given)}")
    return given[: len(step.outputs)]


def results_of(step: Step, values: dict[Slot, Any]) -> tuple[Any, ...]:
    arguments = []
    for slot, passing in zip(step.inputs, step.passing, strict=True):
        value = slot and values.get(slot, slot.value)
        if isinstance(value, list) and passing is not Passing.AS_IT_IS:
            raise TypeError("an input is a sequence, but must be a tensor")
        arguments.append(np.asarray(value) if passing is Passing.KNOWN and slot else value)
    if not step.blocks and Passing.AS_IT_IS not in step.passing and Array not in map(type, arguments):
        return _on_host(step, arguments)
    graphs = {name: Graph(block, values) for name, block in step.blocks.items()}
    return several(step, step.function(*map(on_device, step.inputs, arguments, step.passing), **graphs))


def run_step(step: Step, values: dict[Slot, Any]) -> None:
    try:
        results = results_of(step, values)
    except (*MISFITS, *BAD_PROBLEM) as error:
        raise in_context(error, step.label) from None
    for slot, result in zip(step.outputs, results, strict=True):
        if step.is_constant:
            slot.value = result
        else:
            values[slot] = result
