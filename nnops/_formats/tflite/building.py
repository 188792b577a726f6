"""Translates a subgraph to the graph of operators.

Each node is tried on stand-ins as it is made, which finds all that is unsupported before any input is seen.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import nnops as nn
from nnops._base.errors import ValuesNeededError
from nnops._base.operand import Shape
from nnops._formats.dry_run import DryRun, try_made_up_values
from nnops._formats.tflite.control import CONTROL, require_fitting_subgraphs
from nnops._formats.tflite.evaluation import Evaluation, dequantized, require_well_formed
from nnops._formats.tflite.kinds import describe, quantizing
from nnops._formats.tflite.registry import TRANSLATIONS, Takes
from nnops._formats.tflite.subgraph import Operator, Subgraph, Tensor
from nnops._graph.operators.graph import SMALL, Graph, Node, Passing, Value
from nnops._graph.operators.interpreter import MISFITS, fold, on_host, reason_for
from nnops._ops.spec import stand_in
from nnops._runtime.devices import CPU
from nnops._runtime.recording import recording_to


def _value_of(tensor: Tensor, is_input: bool) -> Value:
    """The file's shape of a tensor that a node makes is not trusted."""
    if is_input:
        sizes = tuple(None if axis in tensor.symbolic else n for axis, n in enumerate(tensor.shape))
        return Value(tensor.dtype, sizes, tensor.quant)
    if tensor.values is None and not tensor.is_state:
        return Value(tensor.dtype, None, tensor.quant)
    zero = np.ravel(tensor.quant.zero_point if tensor.quant else 0)[0].astype(tensor.dtype)
    data = np.broadcast_to(zero, tensor.shape) if tensor.values is None else tensor.values
    return Value(tensor.dtype, tensor.shape, tensor.quant, is_constant=True, data=data)


def _invalid(position: int, operator: Operator, error: Exception) -> ValueError:
    return ValueError(f"the model's operator {position}, {operator.name}, is invalid: {reason_for(error)}")


class _Builder:
    def __init__(self, subgraph: Subgraph, device: nn.Device, is_inner: bool = False) -> None:
        self._subgraph, self._device, tensors = subgraph, device, subgraph.tensors
        self.values = {
            index: _value_of(tensor, index in subgraph.inputs) for index, tensor in tensors.items()
        }
        self.nodes: list[Node] = []
        self.refused = list(subgraph.unsupported)
        inputs = [index for index in subgraph.inputs if index in tensors]
        # What is known of each value: a NumPy array, or a stand-in.
        self.facts: dict[Value, Any] = {x: x.data for x in self.values.values() if x.is_constant}
        self.facts |= {self.values[i]: self._stand_in(tensors[i].shape, tensors[i].dtype) for i in inputs}
        # The sizes that stand for symbolic ones are just 1, and needn't fit, unless only the batch is symbolic.
        self._shapes_are_real = not is_inner and all(tensors[i].symbolic in ((), (0,)) for i in inputs)
        for x in (self.values[i] for i in inputs if is_inner):  # a caller may pass any sizes
            x.shape = (None,) * len(x.shape or ())
        self._reals: dict[Value, Value] = {}

    def _stand_in(self, shape: Shape, dtype: Any) -> Any:
        return stand_in(nn.ArraySpec(shape, dtype, self._device))

    def graph(self) -> Graph | None:
        """None if anything is `refused`."""
        for position, operator in enumerate(self._subgraph.operators):
            (self._add_control if operator.name in CONTROL else self._add)(position, operator)
        if self.refused:
            return None
        inputs, outputs = (
            [self.values[i] for i in side] for side in (self._subgraph.inputs, self._subgraph.outputs)
        )
        return Graph(inputs, self.nodes, outputs)

    def _add_control(self, position: int, operator: Operator) -> None:
        graphs: dict[str, Any] = {}
        for name, subgraph in operator.subgraphs.items():
            graphs[name] = (inner := _Builder(subgraph, self._device, is_inner=True)).graph()
            self.refused = list(dict.fromkeys(self.refused + inner.refused))
        self._shapes_are_real = False
        self._leave_open(operator)
        if self.refused:
            return
        try:
            require_fitting_subgraphs(self._subgraph, operator)
        except ValueError as error:
            raise _invalid(position, operator, error) from None
        inputs, outputs = (
            [self.values[i or 0] for i in side] for side in (operator.inputs, operator.outputs)
        )
        name, function = self._subgraph.tensors[operator.outputs[0]].name[:120], CONTROL[operator.name]
        label, passing = f"{operator.name} node {name!r}", [Passing.AS_IT_IS] * len(inputs)
        self.nodes.append(
            Node(name, label, operator.name.lower(), function, inputs, passing, outputs, graphs=graphs)
        )

    def _leave_open(self, operator: Operator, shapes: Sequence[Shape] = ()) -> None:
        """For results that could not be tried. Later nodes are tried on `shapes`, or else on the file's."""
        known, tensors = dict(zip(operator.outputs, shapes, strict=False)), self._subgraph.tensors
        for i in filter(tensors.__contains__, operator.outputs):
            self.values[i] = value = Value(tensors[i].dtype, None, tensors[i].quant)
            self.facts[value] = self._stand_in(known.get(i, tensors[i].shape), value.dtype)

    def _add(self, position: int, operator: Operator) -> None:
        translation, tensors = TRANSLATIONS.get(operator.name), self._subgraph.tensors
        reasons = [operator.name] if translation is None else translation.refused_options(operator)
        node, results, shapes = None, None, list[Shape]()
        try:
            if not reasons and all(i is None or i in tensors for i in (*operator.inputs, *operator.outputs)):
                require_well_formed(self._subgraph, operator)
                results = self._try(node := self._node(operator))
        except ValuesNeededError:
            self._shapes_are_real = False
            if node is not None:
                node.needs_values = True
            if translation and translation.shapes:
                shapes += translation.shapes(**operator.options)
        except nn.UnsupportedError as error:
            reasons = [f"{operator.name} with {error}"]
        except MISFITS as error:
            is_certain = self._shapes_are_real or node is None or isinstance(error, nn.DTypeError)
            if is_certain and not self.refused:
                raise _invalid(position, operator, error) from None
        self.refused += reasons
        if node is not None:
            self.nodes.append(node)
            describe(node, operator.name, operator.options)
        if node is not None and results is not None:
            self._learn(node, results)
            return
        self._leave_open(operator, shapes)
        if node is not None:
            node.outputs = [self.values[i] for i in operator.outputs]

    def _node(self, operator: Operator) -> Node:
        function, tensors = Evaluation(self._subgraph, operator), self._subgraph.tensors
        name = tensors[operator.outputs[0]].name[:120]
        label = f"{operator.name} node {name!r}"
        inputs = [None if index is None else self.values[index] for index in operator.inputs]
        for position, (x, quant) in enumerate(zip(inputs, function.quants, strict=True)):
            if x and quant and x.is_constant and function.takes is Takes.REALS:
                inputs[position], function.quants[position] = self._real(x, quant, name, label), None
        known = TRANSLATIONS[operator.name].known
        passing = [Passing.KNOWN if position in known else Passing.ARRAY for position in range(len(inputs))]
        self.values |= {i: Value(tensors[i].dtype, None, tensors[i].quant) for i in operator.outputs}
        return Node(name, label, "", function, inputs, passing, [self.values[i] for i in operator.outputs])

    def _real(self, x: Value, quant: nn.Quantization, name: str, label: str) -> Value:
        """A constant is dequantized by a node of its own, and so only once."""
        if x not in self._reals:
            self._reals[x] = y = Value(nn.float32)
            function, kind = partial(dequantized, quant), "dequantize"
            self.nodes.append(
                Node(name, label, kind, function, [x], [Passing.ARRAY], [y], kind, quantizing(quant))
            )
            self._learn(self.nodes[-1], [self._stand_in(self.facts[x].shape, nn.float32)])
        return self._reals[x]

    def _learn(self, node: Node, results: Sequence[Any]) -> None:
        is_constant = all(x.is_constant for x in node.reads())
        for value, result in zip(node.outputs, results, strict=True):
            value.shape = result.shape if is_constant else (None,) * result.ndim
            self.facts[value] = result
        if is_constant:
            fold(node)
            self.facts.update((value, value.data) for value in node.outputs if value.data is not None)

    def _try(self, node: Node) -> Sequence[Any]:
        facts = [x and self.facts[x] for x in node.inputs]
        needed = (position for position, passing in enumerate(node.passing) if passing is Passing.KNOWN)
        if unknown := [position for position in needed if isinstance(facts[position], nn.Array)]:

            def attempt(made_up: Callable[[Any], Any]) -> None:
                self._call(node, [made_up(x) if i in unknown else x for i, x in enumerate(facts)])

            try_made_up_values(attempt)
            raise ValuesNeededError
        results = self._call(node, facts)
        is_shape_arithmetic = nn.Array not in map(type, facts) and not all(
            x.is_constant for x in node.reads()
        )
        if is_shape_arithmetic and all(math.prod(y.shape) <= SMALL for y in results):
            return on_host(node, facts)
        return results

    def _call(self, node: Node, facts: Sequence[Any]) -> Sequence[Any]:
        def argument(fact: Any, passing: Passing) -> Any:
            if passing is Passing.KNOWN or not isinstance(fact, np.ndarray):
                return fact
            if self._device is CPU:  # so that constant indices are checked
                return nn.asarray(fact)
            return self._stand_in(fact.shape, fact.dtype)

        return node.function(*map(argument, facts, node.passing))  # type: ignore[no-any-return]


def build(subgraph: Subgraph, device: nn.Device) -> tuple[Graph, list[Shape]]:
    """The graph, and the shapes of its outputs for the sizes that the file gives its inputs."""
    with nn.default_device(device), np.errstate(all="ignore"), recording_to(DryRun()):
        graph = (builder := _Builder(subgraph, device)).graph()
    if graph is None:
        listed = "; ".join(sorted(set(builder.refused)))
        raise nn.UnsupportedError(f"nnops can't run this model, which uses: {listed}")
    return graph, [builder.facts[value].shape for value in graph.outputs]
