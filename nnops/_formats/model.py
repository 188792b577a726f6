"""`load_model`, and the model that it returns."""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from nnops._api.array import ArrayLike
from nnops._api.creation import asarray
from nnops._formats.network import Network
from nnops._runtime.devices import Device, DeviceLike, chosen_device


class Model:
    """What `load_model` returns."""

    def __init__(self, network: Network, device: Device) -> None:
        self.inputs, self.outputs, self.device = network.inputs, network.outputs, device
        self._run = network.forward

    def __call__(self, *arrays: ArrayLike) -> Any:
        results = self._run(*(asarray(array, device=self.device) for array in arrays))
        results = [np.asarray(y) for y in results] if isinstance(arrays[0], np.ndarray) else results
        return results[0] if len(results) == 1 else tuple(results)


def load_model(path: str | os.PathLike[str], *, device: DeviceLike | None = None) -> Model:
    """Read an ``.onnx`` or a ``.tflite`` file."""
    file, home = Path(path), chosen_device(device)
    reader = importlib.import_module(f"nnops._formats.{file.suffix.lower()[1:]}")
    return Model(reader.read(file.read_bytes(), file.parent, home), home)
