"""A model's graph as a function.

One that needs its data's values, as a detector does for its last few nodes, can't be traced whole. What comes
before those nodes is then compiled on its own.
"""

from collections.abc import Sequence
from typing import Any

from nnops._api.array import Array
from nnops._formats.onnx.running import Block, Slot, Step, on_device, placed
from nnops._formats.onnx.table import Passing
from nnops._graph.compiled import compile
from nnops._runtime.devices import Device, default_device
from nnops._runtime.recording import recording


def _needs_values(step: Step, data: set[Slot]) -> bool:
    known = (
        slot for slot, passing in zip(step.inputs, step.passing, strict=True) if passing is Passing.KNOWN
    )
    return (
        bool(step.blocks) or step.is_a("NonMaxSuppression", "NonZero", "Unique") or not data.isdisjoint(known)
    )


def _traceable(block: Block) -> set[Slot]:
    """The values that depend on the inputs' elements, and that a trace can reach."""
    data, beyond = set(block.parameters), set[Slot]()
    for step in block.steps:
        if _needs_values(step, data) or not beyond.isdisjoint(step.reads()):
            beyond.update(step.outputs)
        elif not step.is_a("Shape", "Size") and not data.isdisjoint(step.reads()):
            data.update(step.outputs)
    return data


def _arrays(block: Block, outer: dict[Slot, Any], /, *inputs: Array) -> list[Any]:
    return [
        list(map(placed, value)) if isinstance(value, list) else on_device(slot, value, Passing.ARRAY)
        for slot, value in zip(block.results, block.run(outer, *inputs), strict=True)
    ]


class Forward:
    def __init__(self, block: Block, device: Device) -> None:
        self._whole, self._device, traceable = block, device, _traceable(block)
        last_steps = [step for step in block.steps if traceable.isdisjoint(step.outputs)]
        self._tail = Block(block.parameters, last_steps, block.results)
        self._cut = list(self._tail.captured & traceable)
        head = Block(block.parameters, block.steps, self._cut)
        self._head = compile(lambda *inputs: _arrays(head, {}, *inputs))

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        with default_device(self._device):
            if recording.get() is not None:
                return _arrays(self._whole, {}, *inputs)
            return _arrays(self._tail, dict(zip(self._cut, self._head(*inputs), strict=True)), *inputs)
