"""Runs one node. A tensor's value is a NumPy array if it is known without the inputs' values, and else an `Array`.

A quantized tensor's value is its plain integers, since the graph has its parameters.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import nnops as nn
from nnops._base.errors import ValuesNeededError
from nnops._base.tensor import HostArray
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


def _all_stored(results: Sequence[Any], outputs: Sequence[Tensor], takes: Takes) -> list[Any]:
    if len(results) != len(outputs):
        raise ValueError(f"it has {len(results)} results, but the model names {len(outputs)}")
    return [_stored(result, tensor, takes) for result, tensor in zip(results, outputs, strict=True)]


def _keywords(graph: Graph, node: Node) -> dict[str, Any]:
    out = graph.tensors[node.outputs[0]]
    facts = dict(out=out, out_quant=out.quant, out_count=len(node.outputs))
    return TRANSLATIONS[node.operator].keywords(**node.options | facts)


def require_well_formed(graph: Graph, node: Node) -> None:
    """Check what holds whatever the inputs' sizes and values."""
    translation = TRANSLATIONS[node.operator]
    if not node.outputs:
        raise ValueError("it has no outputs")
    try:
        translation.signature.bind(*node.inputs, **_keywords(graph, node))
    except TypeError as error:
        raise ValueError(f"its inputs or options are not those of the schema: {error}") from None
    parameters = list(translation.signature.parameters.values())
    for position in (position for position, index in enumerate(node.inputs) if index is None):
        parameter = next(p for p in parameters[position::-1] if p.kind is not p.KEYWORD_ONLY)
        if parameter.default is inspect.Parameter.empty and parameter.annotation != Any | None:
            raise ValueError(f"its input {position} is missing")
    if translation.dtypes:
        first = graph.tensors[node.inputs[0] or 0].dtype
        results = [nn.zeros((), dtype=first if dtype is None else dtype) for dtype in translation.dtypes]
        _all_stored(results, [graph.tensors[index] for index in node.outputs], translation.takes)


def evaluate(graph: Graph, node: Node, values: Mapping[int, Any], place: Placer) -> list[Any]:
    translation, outputs = TRANSLATIONS[node.operator], [graph.tensors[index] for index in node.outputs]
    takes = translation.takes
    if takes is Takes.QUANTIZED and outputs[0].quant is None:
        takes = Takes.REALS
    operands: list[Any] = []
    for position, index in enumerate(node.inputs):
        if index is None:
            operands.append(None)
        elif position in translation.known:
            operands.append(np.asarray(values[index]))
        else:
            operands.append(place(index, values[index], takes))
    if takes is Takes.QUANTIZED:
        given = [x for x in operands if isinstance(x, nn.Array)]
        if any(x.dtype.kind == "f" or x.dtype.itemsize < 4 for x in given):  # all but a bias
            raise nn.UnsupportedError("a quantized result of inputs that are not quantized")
    bias = dict(zip(translation.signature.parameters, operands, strict=False)).get("bias")
    if takes is Takes.REALS and isinstance(bias, nn.Array) and bias.dtype.kind != "f":
        raise nn.UnsupportedError(f"a bias of {bias.dtype} for a result of {outputs[0].dtype}")
    results = translation.function(*operands, **_keywords(graph, node))
    return _all_stored(results if isinstance(results, tuple) else (results,), outputs, takes)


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
