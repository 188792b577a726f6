"""Reads a file: `weights` takes the tensors out of it, `building` translates its nodes to the graph of
operators, and `rehearsal` tries them.
"""

from pathlib import Path

from nnops._formats.network import Network
from nnops._formats.onnx.building import build
from nnops._formats.onnx.messages import parsed
from nnops._formats.onnx.rehearsal import rehearse
from nnops._formats.onnx.weights import Weights
from nnops._runtime.devices import Device


def read(data: bytes, file: Path | None, device: Device, signature: str | None) -> Network:
    if signature is not None:
        raise ValueError(f"only a TFLite model has signatures, but this is ONNX and signature={signature!r}")
    # A parsed message keeps all its memory until it goes, so each copy of the weights is dropped in turn.
    model = parsed(data)
    del data
    weights = Weights(model, file)
    del model
    inputs, outputs, graph = build(weights, device)
    rehearse(graph)
    return Network(inputs, outputs, graph, weights.serialized, weights.has_other_files)
