"""`load_model`, and the model that it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.host import is_foreign_array
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.collector import collector_paused
from nnops._base.errors import named, require_known_format
from nnops._base.forking import lazy_import
from nnops._base.options import Precision
from nnops._core.convolution.rules import PRECISIONS
from nnops._formats.inputs import as_input, in_order
from nnops._formats.network import Network
from nnops._formats.stored import stored_or_read
from nnops._graph.operators.executor import Executor
from nnops._interop.call import in_kind_of
from nnops._interop.lazy import call_lazily, is_lazy
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import Device, DeviceLike, chosen_device
from nnops._runtime.precision import model_precision
from nnops._runtime.recording import recording

PICKLE_FORMAT = 1
# Each is a file's extension, a reader in this package, the package that it needs, and the extra that has it.
_KINDS = ("onnx", "tflite")


class Model:
    """A network from a file, on one device. Make one with `load_model`.

    Call it with its inputs by position, by name, or in one dictionary. It moves them to its device, and answers
    in the kind of the first: NumPy arrays for a NumPy array, and arrays on its device for an `Array` or a list.
    Several outputs come as a tuple.
    """

    __slots__ = ("__weakref__", "_device", "_executor", "_kind", "_network", "_precision")
    _executor: Executor
    _device: Device
    _kind: str
    _network: Network
    _precision: Precision

    def __init__(self) -> None:
        raise TypeError("make a Model with nn.load_model")

    def _set_up(self, kind: str, network: Network, device: Device, precision: Precision) -> Model:
        self._kind, self._network, self._device, self._precision = kind, network, device, precision
        stored = network.executable  # unlike the graph, it depends on the precision
        self._executor = Executor(
            network.graph, device, stored and (lambda key, make: stored((key, precision), make))
        )
        return self

    @property
    def inputs(self) -> Mapping[str, ArraySpec]:
        """The spec of each input, by name and in order. An axis of any size is None in its shape."""
        return dict(self._network.inputs)

    @property
    def outputs(self) -> Mapping[str, ArraySpec]:
        """The spec of each output, by name and in order. An axis whose size can vary is None in its shape."""
        return dict(self._network.outputs)

    @property
    def device(self) -> Device:
        """Where the model runs."""
        return self._device

    def to_device(self, device: DeviceLike, /) -> Model:
        """Return a copy on `device`, or the model itself if it is there already."""
        if (target := Device(device)) is self._device:
            return self
        return read_model(self._kind, self._network.serialized, None, target, self._precision)

    @named
    def __call__(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> Any:
        specs = self._network.inputs
        values = in_order(specs, inputs, named_inputs)
        if is_lazy(first := values[0] if values else None):
            return call_lazily(first, Model.__call__, (self, *inputs), named_inputs)
        arrays = [as_input(name, specs[name], value) for name, value in zip(specs, values, strict=True)]
        token = model_precision.set(self._precision)
        try:
            with np.errstate(all="ignore"):  # NaN and infinity are results like any other, on every device
                results = self._executor(*arrays)
        finally:
            model_precision.reset(token)
        first = np.asarray(first) if isinstance(first, np.generic) else first
        if type(first) is not Array and is_foreign_array(first) and recording.get() is None:
            results = [in_kind_of(first, np.asarray(result)) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        def listed(specs: Mapping[str, ArraySpec]) -> str:
            return ", ".join(f"{name!r}: {spec.dtype} {spec.shape}" for name, spec in specs.items())

        return f"<Model on {self._device}: {{{listed(self.inputs)}}} -> {{{listed(self.outputs)}}}>"

    def __getstate__(self) -> dict[str, Any]:
        data = self._network.serialized()
        state = {"format": PICKLE_FORMAT, "kind": self._kind, "data": data, "device": self._device}
        return state if self._precision == "default" else state | {"precision": self._precision}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("model", state, PICKLE_FORMAT)
        kind, device, precision = state["kind"], state["device"], state.get("precision", "default")
        self._set_up(kind, reader(kind).read(state["data"], None, device), device, precision)


def reader(kind: str) -> Any:
    try:
        lazy_import(kind)
    except ImportError as error:
        raise ImportError(
            f'a .{kind} model takes the {kind} package ({error}). Install it: pip install "nnops[{kind}]"'
        ) from error
    return lazy_import(f"nnops._formats.{kind}.reading")


def read_model(
    kind: str, data: Callable[[], bytes], file: Path | None, device: Device, precision: Precision = "default"
) -> Model:
    """Other files that the model names lie beside `file`. With none, it may name no others."""

    def read() -> Network:
        device._backend.expect_model()
        # No name here holds the bytes, so that the reader can free them once it has parsed them.
        network: Network = reader(kind).read(data(), file, device)
        return network

    with collector_paused():
        network = read() if file is None else stored_or_read(file, device, read)
        return object.__new__(Model)._set_up(kind, network, device, precision)


@named
def load_model(
    path: str | os.PathLike[str], *, device: DeviceLike | None = None, precision: Precision = "default"
) -> Model:
    """Read a network from an ``.onnx`` or a ``.tflite`` file, which takes the extra of that name.

    Parameters
    ----------
    path : str or Path
        The file. Any external data must be in its folder or below, or, if it is a link, in that of its target.
    device : Device or str, optional
        Where the model runs. By default, the default device.
    precision : {"default", "strict", "fast"}
        How much accuracy its layers may trade for speed, as for `conv2d`.

    Raises
    ------
    UnsupportedError
        If nnops lacks some of the model's operators, attributes or dtypes. It lists them all.
    ValueError
        If the file is damaged, or is no model.
    """
    file, home = Path(path), chosen_device(device)
    precision = arguments.choice("precision", precision, PRECISIONS)
    kind = file.suffix.lower()[1:]
    if kind not in _KINDS:
        raise ValueError(f"a model's name must end in .onnx or .tflite, got {file.name!r}")
    if kind == "onnx" and (size := file.stat().st_size) >= 2**31:
        raise ValueError(
            f"the file has {size} bytes, and an ONNX model, without external data, is below 2 GiB"
        )
    return read_model(kind, file.read_bytes, file, home, precision)
