"""Reads a file: `parsing` makes plain data of it, and `building` translates that to the graph of operators."""

from collections.abc import Sequence
from pathlib import Path

from nnops._base.operand import Shape
from nnops._formats.network import Network
from nnops._formats.tflite.building import build
from nnops._formats.tflite.parsing import parse
from nnops._formats.tflite.subgraph import Tensor
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import Device


def _specs(tensors: Sequence[Tensor], shapes: Sequence[Shape], device: Device) -> dict[str, ArraySpec]:
    specs = {}
    for position, (tensor, shape) in enumerate(zip(tensors, shapes, strict=True)):
        name = tensor.name
        while not name or name in specs:  # the format doesn't need names
            name += f"_{position}"
        sizes = [None if axis in tensor.symbolic else size for axis, size in enumerate(shape)]
        specs[name] = ArraySpec(sizes, tensor.dtype, device, quant=tensor.quant)
    return specs


def read(data: bytes, file: Path | None, device: Device) -> Network:
    """The model's main graph. Its weights stay views of `data`, and it names no other files."""
    subgraph = parse(data, device)
    graph, output_shapes = build(subgraph, device)
    inputs, outputs = (
        [subgraph.tensors[index] for index in side] for side in (subgraph.inputs, subgraph.outputs)
    )
    return Network(
        _specs(inputs, [tensor.shape for tensor in inputs], device),
        _specs(outputs, output_shapes, device),
        graph,
        lambda: data,
    )
