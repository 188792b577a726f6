"""Runs one node. A tensor's value is a NumPy array if it is known without the inputs' values, and else an `Array`.

A quantized tensor's value is its plain integers, since the graph has its parameters.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import nnops as nn
from nnops._core.errors import ValuesNeededError
from nnops._core.tensor import HostArray
from nnops._formats.tflite.graph import Allowance, Graph, Node, Tensor
from nnops._formats.tflite.registry import TRANSLATIONS, Takes
from nnops._runtime.devices import CPU
from nnops._runtime.recording import recording_to

_SHAPE_ARITHMETIC_BYTES = 1024
# Makes an operand of a tensor's value: its index, its value, and the form that the translation takes.
Placer = Callable[[int, Any, Takes], Any]


def operand(tensor: Tensor, value: Any, takes: Takes, device: nn.Device) -> Any:
    if tensor.quant is None or takes is Takes.INTEGERS:
        return nn.asarray(value, device=device)
    quantized = nn.QuantizedArray(nn.asarray(value), tensor.quant)
    return (nn.dequantize(quantized) if takes is Takes.REALS else quantized).to_device(device)


def _stored(result: Any, tensor: Tensor, takes: Takes) -> Any:
    """A translation's result, as the tensor holds it."""
    if isinstance(result, nn.QuantizedArray):
        result = result.values
    elif tensor.quant is not None and takes is not Takes.INTEGERS and result.dtype.kind == "f":
        result = nn.quantize(result, tensor.quant).values
    elif result.dtype in (nn.int64, nn.uint64) and tensor.dtype.kind in "iu":
        result = result.astype(tensor.dtype, copy=False)  # our indices and sums are the widest integers
    if result.dtype != tensor.dtype:
        raise nn.UnsupportedError(f"a result of {tensor.dtype} where its inputs give {result.dtype}")
    return result


def evaluate(graph: Graph, node: Node, values: Mapping[int, Any], place: Placer) -> list[Any]:
    translation, outputs = TRANSLATIONS[node.operator], [graph.tensors[index] for index in node.outputs]
    takes, parameters = translation.takes, list(translation.signature.parameters.values())
    if takes is Takes.QUANTIZED and outputs[0].quant is None:
        takes = Takes.REALS
    operands = []
    for position, index in enumerate(node.inputs):
        value = None if index is None else values[index]
        if index is None:
            parameter = next(p for p in parameters[position::-1] if p.kind is not p.KEYWORD_ONLY)
            if parameter.default is inspect.Parameter.empty and parameter.annotation != Any | None:
                raise ValueError(f"its input {position} is missing")
        elif position not in translation.known:
            value = place(index, value, takes)
        elif not isinstance(value, np.ndarray):
            value = np.asarray(value)
        operands.append(value)
    if takes is Takes.QUANTIZED:
        given = [x for x in operands if isinstance(x, nn.Array)]
        if any(x.dtype.kind == "f" or x.dtype.itemsize < 4 for x in given):  # all but a bias
            raise nn.UnsupportedError("a quantized result of inputs that are not quantized")
    keywords = translation.keywords(
        **node.options, out=outputs[0], out_quant=outputs[0].quant, out_count=len(outputs)
    )
    try:
        bias = translation.signature.bind(*operands, **keywords).arguments.get("bias")
    except TypeError as error:
        raise ValueError(f"its inputs or options are not those of the schema: {error}") from None
    if takes is Takes.REALS and isinstance(bias, nn.Array) and bias.dtype.kind != "f":
        raise nn.UnsupportedError(f"a bias of {bias.dtype} for a result of {outputs[0].dtype}")
    results = translation.function(*operands, **keywords)
    results = results if isinstance(results, tuple) else (results,)
    if len(results) != len(outputs):
        raise ValueError(f"it has {len(results)} results, but the model names {len(outputs)}")
    return [_stored(result, tensor, takes) for result, tensor in zip(results, outputs, strict=True)]


def read_only(array: Any) -> HostArray:
    """An array that nothing can change, which a tracer then needn't copy."""
    view = np.asarray(array)
    owner = view if view.base is None else view.copy()
    owner.flags.writeable = False
    return owner


def evaluate_on_host(
    graph: Graph, node: Node, values: Mapping[int, Any], allowance: Allowance
) -> Sequence[HostArray] | None:
    """The results of a node whose inputs are all known, unless they would be too large to keep."""
    if not all(index is None or isinstance(values.get(index), np.ndarray) for index in node.inputs):
        return None
    if node.operator == "DENSIFY" and len(node.inputs) == len(node.outputs) == 1:
        return [values[index] for index in node.inputs if index is not None] or None

    def results() -> list[Any]:
        return evaluate(
            graph, node, values, lambda i, value, takes: operand(graph.tensors[i], value, takes, CPU)
        )

    with recording_to(None), nn.default_device(CPU):
        try:
            size = sum(spec.size * spec.dtype.itemsize for spec in nn.infer(results))
        except ValuesNeededError:
            return None
        if size > _SHAPE_ARITHMETIC_BYTES:
            if not allowance.covers(size):
                return None
            allowance.spend(size)
        return [read_only(result) for result in results()]
