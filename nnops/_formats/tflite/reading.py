"""Reads a file: `parsing` makes plain data of it, and `building` translates that to the graph of operators."""

from collections.abc import Sequence
from pathlib import Path

from nnops._base.operand import Shape
from nnops._formats.network import Network
from nnops._formats.tflite.building import build
from nnops._formats.tflite.parsing import parse
from nnops._formats.tflite.subgraph import Signature, Subgraph, Tensor
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import Device


def _tensor_names(subgraph: Subgraph, indices: Sequence[int]) -> list[str]:
    names: dict[str, None] = {}
    for position, index in enumerate(indices):
        name = subgraph.tensors[index].name
        while not name or name in names:  # the format doesn't need names
            name += f"_{position}"
        names[name] = None
    return list(names)


def _spec(tensor: Tensor, shape: Shape, device: Device) -> ArraySpec:
    sizes = [None if axis in tensor.symbolic else size for axis, size in enumerate(shape)]
    return ArraySpec(sizes, tensor.dtype, device, quant=tensor.quant)


def _by_signature(subgraph: Subgraph, signature: Signature) -> tuple[Subgraph, list[str], list[str]]:
    """The subgraph with just the signature's outputs, and the names on both sides. The order stays the subgraph's."""
    inputs = {index: name for name, index in signature.inputs.items()}
    places = {index: position for position, index in enumerate(subgraph.outputs)}
    if (
        inputs.keys() != set(subgraph.inputs)
        or not signature.outputs
        or not places.keys() >= set(signature.outputs.values())
    ):
        raise ValueError(
            "the TFLite model is damaged: the signature doesn't name its subgraph's inputs and outputs"
        )
    outputs = sorted(signature.outputs, key=lambda name: places[signature.outputs[name]])
    chosen = subgraph._replace(outputs=tuple(signature.outputs[name] for name in outputs))
    return chosen, [inputs[index] for index in subgraph.inputs], outputs


def read(data: bytes, file: Path | None, device: Device, signature_name: str | None) -> Network:
    """The graph of a signature, or else the main one. Its weights stay views of `data`, and it names no other files."""
    subgraph, signature = parse(data, device, signature_name)
    names = None
    if signature is not None and signature_name is not None:
        subgraph, *names = _by_signature(subgraph, signature)
    graph, output_shapes = build(subgraph, device)
    own_names = [_tensor_names(subgraph, side) for side in (subgraph.inputs, subgraph.outputs)]
    (input_names, output_names), tensors = names or own_names, subgraph.tensors
    keys = dict(zip(subgraph.inputs, input_names, strict=True))
    others = [
        *zip(own_names[0], subgraph.inputs, strict=True),
        *(signature.inputs.items() if signature else ()),
    ]
    outputs = zip(output_names, subgraph.outputs, output_shapes, strict=True)
    return Network(
        {name: _spec(tensors[index], tensors[index].shape, device) for index, name in keys.items()},
        {name: _spec(tensors[index], shape, device) for name, index, shape in outputs},
        graph,
        lambda: data,
        aliases={name: keys[index] for name, index in others if index in keys and name not in input_names},
    )
