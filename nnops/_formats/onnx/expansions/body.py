"""The nodes that stand for one node of another domain."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from nnops._formats.onnx.messages import Slot
from nnops._formats.onnx.table import F, Operator, operator

OPSET = 23  # of the standard nodes
EXPANSIONS: dict[str, Operator] = {}
expansion = partial(operator, table=EXPANSIONS)

Maybe: TypeAlias = Slot | None
Sizes: TypeAlias = Sequence[int | None] | None


def microsoft(*names: str, **options: Any) -> Callable[[F], F]:
    return expansion(*(f"com.microsoft.{name}" for name in names), **options)


def like(x: Slot, shape: Sizes) -> Slot:
    """A new slot, of the same dtype."""
    return Slot(onnx.helper.make_tensor_type_proto(x.code, shape) if x.code else None)


def constant(values: Any, dtype: Any = None) -> Slot:
    slot = Slot(is_constant=True)
    slot.settle(np.asarray(values, dtype))
    return slot


def number(value: float | Sequence[float], beside: Slot) -> Slot:
    return constant(value, np.float32 if beside.dtype is None else beside.dtype)


class Body(NamedTuple):
    """``body.Add(x, y)`` adds a standard node, and gives its result. An attribute that is None is left out."""

    standard: Callable[[onnx.NodeProto, list[Maybe], list[Slot], int], None]
    custom: Callable[[Callable[..., Any], Sequence[Maybe], Sequence[Slot], dict[str, Any]], None]
    memory: dict[Slot, Slot]  # of the graph that the nodes go into

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self._node, op_type)

    def _node(
        self, op_type: str, *inputs: Maybe, outputs: int = 1, opset: int = OPSET, **attributes: Any
    ) -> Any:
        names = [f"input {position}" if x else "" for position, x in enumerate(inputs)]
        given = {name: value for name, value in attributes.items() if value is not None}
        node = onnx.helper.make_node(op_type, names, [f"result {i}" for i in range(outputs)], **given)
        results = [Slot() for _ in range(outputs)]
        self.standard(node, list(inputs), results, opset)
        return results[0] if outputs == 1 else tuple(results)

    def call(
        self, function: Callable[..., Any], inputs: Sequence[Maybe], *results: Slot, **keywords: Any
    ) -> Any:
        """Add a node that is a function of nnops calls, as those of `operators` are, and fills the `results`."""
        self.custom(function, inputs, results, keywords)
        return results[0] if len(results) == 1 else results

    def shared(self, owner: Slot, make: Callable[[], Slot]) -> Slot:
        """``make()`` for the first expansion that asks with this `owner`, and the same slot for the later ones."""
        return self.memory.get(owner) or self.memory.setdefault(owner, make())

    def plus(self, x: Slot, *terms: Maybe) -> Slot:
        for term in filter(None, terms):
            x = self.Add(x, term)
        return x

    def reshaped(self, x: Slot, *shape: int) -> Slot:
        result: Slot = self.Reshape(x, constant(shape, np.int64))
        return result
