"""The ONNX reader: `weights` takes the tensors out of a file, `building` makes steps, `rehearsal` tries them,
and `running` runs them.
"""

from pathlib import Path

from nnops._formats.network import Network
from nnops._formats.onnx.building import build
from nnops._formats.onnx.forward import Forward
from nnops._formats.onnx.messages import parsed
from nnops._formats.onnx.rehearsal import rehearse
from nnops._formats.onnx.weights import Weights
from nnops._runtime.devices import Device


def read(data: bytes, file: Path | None, device: Device) -> Network:
    # A parsed message keeps all its memory until it goes, so each copy of the weights is dropped in turn.
    model = parsed(data)
    del data
    weights = Weights(model, file)
    del model
    inputs, outputs, block = build(weights, device)
    rehearse(block)
    return Network(inputs, outputs, Forward(block, device), weights.serialized)
