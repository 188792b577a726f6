"""A graph as a function of its inputs."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import nnops as nn
from nnops._base.errors import ValuesNeededError
from nnops._base.operand import Shape
from nnops._formats.dry_run import MISFITS, DryRun, in_context, reason_for, try_made_up_values
from nnops._formats.tflite import arithmetic, detection, layers, movement, recurrent, selection  # noqa: F401 (they register)
from nnops._formats.tflite.evaluation import (
    evaluate,
    evaluate_on_host,
    operand,
    read_only,
    require_well_formed,
)
from nnops._formats.tflite.graph import Allowance, Graph, Node, Tensor
from nnops._formats.tflite.registry import TRANSLATIONS, Takes
from nnops._ops.spec import stand_in
from nnops._runtime.devices import CPU
from nnops._runtime.recording import recording, recording_to


class Program:
    """Making one tries every node on stand-ins, and so finds all that is unsupported before any input is seen."""

    def __init__(self, graph: Graph, device: nn.Device, file_size: int) -> None:
        self._graph, self._device = graph, device
        self._constants: dict[int, Any] = {}
        for index, tensor in graph.tensors.items():
            if index not in graph.inputs and (tensor.values is not None or tensor.is_state):
                zeros = np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)
                self._constants[index] = zeros if tensor.values is None else tensor.values
        self._placed: dict[tuple[int, Takes], Any] = {}
        stored = sum(tensor.values.nbytes for tensor in graph.tensors.values() if tensor.values is not None)
        self._host_bytes = 2**24 + 8 * min(stored, 64 * file_size)  # room to dequantize every weight
        self._nodes: list[Node] = []  # those that are left once constants are folded
        self._needing_values: list[int] = []  # the positions of those that can't be traced
        with nn.default_device(device), np.errstate(all="ignore"), recording_to(DryRun()):
            self.output_shapes = self._rehearse()
        # A model with such nodes, as a detector has at its end, still compiles what comes before them.
        self._head = nn.compile(self._run_head) if self._needing_values else None
        last_reader = {index: step for step, node in enumerate(self._nodes) for index in node.inputs}
        self._spent = [
            {i for i in node.inputs if i is not None and last_reader[i] == step and i not in graph.outputs}
            for step, node in enumerate(self._nodes)
        ]
        self._constants = {i: x for i, x in self._constants.items() if i in last_reader or i in graph.outputs}

    def __call__(self, *inputs: nn.Array) -> list[Any]:
        values = self._constants | dict(zip(self._graph.inputs, inputs, strict=True))
        start = 0
        if self._head is not None and recording.get() is None:
            with contextlib.suppress(ValuesNeededError):  # stand-ins of the wrong size can hide such a node
                values, start = self._constants | self._head(*inputs), self._needing_values[0]
        self._run(slice(start, None), values)
        return [values[index] for index in self._graph.outputs]

    def _run_head(self, *inputs: nn.Array) -> dict[int, nn.Array]:
        values = self._constants | dict(zip(self._graph.inputs, inputs, strict=True))
        self._run(slice(self._needing_values[0]), values)
        return {i: nn.asarray(x, device=self._device) for i, x in values.items() if i not in self._constants}

    def _run(self, steps: slice, values: dict[int, Any]) -> None:
        allowance = Allowance(self._host_bytes)
        with nn.default_device(self._device):
            for node, spent in zip(self._nodes[steps], self._spent[steps], strict=True):
                try:
                    results = evaluate_on_host(self._graph, node, values, allowance)
                    results = results or evaluate(self._graph, node, values, self._place)
                except MISFITS as error:  # an open size, or a value, that doesn't fit
                    raise in_context(error, f"in a {node.operator}") from None
                values.update(zip(node.outputs, results, strict=True))
                for index in spent:
                    del values[index]

    def _place(self, index: int, value: Any, takes: Takes) -> Any:
        tensor = self._graph.tensors[index]
        if not isinstance(value, np.ndarray):
            return operand(tensor, value, takes, self._device)
        key = index, takes if tensor.quant else Takes.INTEGERS
        if key in self._placed:
            return self._placed[key]
        with recording_to(None):
            if tensor.quant and takes is Takes.REALS:
                value, takes = read_only(operand(tensor, value, takes, CPU)), Takes.INTEGERS
            placed = operand(tensor, value, takes, self._device)
        return self._placed.setdefault(key, placed) if index in self._constants else placed

    def _stand_in(self, tensor: Tensor) -> Any:
        return stand_in(nn.ArraySpec(tensor.shape, tensor.dtype, self._device))

    def _rehearse(self) -> list[tuple[int, ...]]:
        graph, refused = self._graph, list(self._graph.unsupported)
        inputs = {i: self._stand_in(graph.tensors[i]) for i in graph.inputs if i in graph.tensors}
        # The sizes that stand for symbolic ones are just 1, and needn't fit, unless only the batch is symbolic.
        shapes_are_real = all(graph.tensors[i].symbolic in ((), (0,)) for i in inputs)
        values, allowance = self._constants | inputs, Allowance(self._host_bytes)
        for step, node in enumerate(graph.nodes):
            translation, results, shapes = TRANSLATIONS.get(node.operator), None, list[Shape]()
            reasons = [node.operator] if translation is None else translation.refused_options(node)
            is_well_formed = False
            try:
                if not reasons and all(
                    i is None or i in graph.tensors for i in (*node.inputs, *node.outputs)
                ):
                    require_well_formed(graph, node)
                    is_well_formed = True
                    results = self._try(node, values, allowance)
            except ValuesNeededError:
                self._needing_values.append(len(self._nodes))
                shapes_are_real = False
                if translation and translation.shapes:
                    shapes += translation.shapes(**node.options)
            except nn.UnsupportedError as error:
                reasons = [f"{node.operator} with {error}"]
            except MISFITS as error:
                is_certain = shapes_are_real or not is_well_formed or isinstance(error, nn.DTypeError)
                if is_certain and not refused:
                    raise ValueError(
                        f"the model's operator {step}, {node.operator}, is invalid: {reason_for(error)}"
                    ) from None
            refused += reasons
            if results is None:
                values.update(self._declared_results(node, shapes))
            else:
                values.update(zip(node.outputs, results, strict=True))
            for index in node.outputs:
                self._constants.pop(index, None)
            is_constant = all(index is None or index in self._constants for index in node.inputs)
            if results and is_constant and isinstance(results[0], np.ndarray):
                self._constants.update(zip(node.outputs, results, strict=True))
            else:
                self._nodes.append(node)
        if refused:
            raise nn.UnsupportedError(
                f"nnops can't run this model, which uses: {'; '.join(sorted(set(refused)))}"
            )
        return [values[index].shape for index in graph.outputs]

    def _declared_results(self, node: Node, shapes: Sequence[Shape]) -> dict[int, Any]:
        """Stand-ins for those of a node that can't be tried. `shapes`, if any, replace the file's."""
        tensors, known = self._graph.tensors, dict(zip(node.outputs, shapes, strict=False))
        return {
            i: self._stand_in(tensors[i]._replace(shape=known.get(i, tensors[i].shape)))
            for i in node.outputs
            if i in tensors
        }

    def _try(self, node: Node, values: dict[int, Any], allowance: Allowance) -> Sequence[Any]:
        def place(index: int, value: Any, takes: Takes) -> Any:
            tensor = self._graph.tensors[index]
            if self._device is CPU and isinstance(value, np.ndarray):  # so that constant indices are checked
                return operand(tensor, value, takes, CPU)
            return operand(tensor, self._stand_in(tensor._replace(shape=value.shape)), takes, self._device)

        known = (node.inputs[i] for i in TRANSLATIONS[node.operator].known if i < len(node.inputs))
        unknown = {i: values[i] for i in known if i is not None and not isinstance(values[i], np.ndarray)}
        if not unknown:
            results = evaluate_on_host(self._graph, node, values, allowance)
            return results or evaluate(self._graph, node, values, place)

        def attempt(made_up: Callable[[Any], Any]) -> None:
            evaluate(self._graph, node, ChainMap({i: made_up(x) for i, x in unknown.items()}, values), place)

        try_made_up_values(attempt)
        raise ValuesNeededError
