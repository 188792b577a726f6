"""`load_model`, and the model that it returns."""

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnops._api.array import Array, ArrayLike
from nnops._api.creation import asarray
from nnops._api.host import host_view, is_foreign_array, is_pyopencl_array
from nnops._core.errors import DTypeError, ShapeError, ValuesNeededError, named
from nnops._formats.network import Network
from nnops._graph.compiled import compile
from nnops._interop.call import defer_if_lazy, in_kind_of
from nnops._interop.quantized import QuantizedArray
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import Device, DeviceLike, chosen_device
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

    __slots__ = ("__weakref__", "_compiled", "_device", "_kind", "_needs_values", "_network")
    _compiled: Callable[..., Any]
    _needs_values: bool  # a shape depends on them, so it runs step by step
    _device: Device
    _kind: str
    _network: Network

    def __init__(self) -> None:
        raise TypeError("make a Model with nn.load_model")

    def _read(self, kind: str, data: Callable[[], bytes], folder: Path | None, device: Device) -> None:
        # No name here holds the bytes, so that the reader can free them once it has parsed them.
        self._network = reader(kind).read(data(), folder, device)
        self._kind, self._device, self._needs_values = kind, device, False
        self._compiled = compile(partial(_forward, self._network, device))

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

    def to_device(self, device: DeviceLike, /) -> "Model":
        """Return a copy on `device`, or the model itself if it is there already."""
        target = Device(device)
        return (
            self if target is self._device else read_model(self._kind, self._network.serialized, None, target)
        )

    @named
    def __call__(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> Any:
        specs = self._network.inputs
        values = (
            inputs if _are_in_order(specs, inputs, named_inputs) else _in_order(specs, inputs, named_inputs)
        )
        defer_if_lazy(values[0] if values else None)
        arrays = [_as_input(name, specs[name], value) for name, value in zip(specs, values, strict=True)]
        with np.errstate(all="ignore"):  # NaN and infinity are results like any other, on every device
            results = self._run(*arrays)
        first = (
            np.asarray(values[0]) if values and isinstance(values[0], np.generic) else values and values[0]
        )
        if type(first) is not Array and is_foreign_array(first) and recording.get() is None:
            results = [in_kind_of(first, np.asarray(result)) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _run(self, *arrays: Array) -> Sequence[ArrayLike]:
        if not self._needs_values or recording.get() is not None:
            try:
                return self._compiled(*arrays)  # type: ignore[no-any-return]
            except ValuesNeededError:
                if recording.get() is not None:
                    raise
                self._needs_values = True
        # A result may be a weight or an input, so the caller gets a copy.
        return [y.copy() for y in _forward(self._network, self._device, *arrays)]

    def __repr__(self) -> str:
        def listed(specs: Mapping[str, ArraySpec]) -> str:
            return ", ".join(f"{name!r}: {spec.dtype} {spec.shape}" for name, spec in specs.items())

        return f"<Model on {self._device}: {{{listed(self.inputs)}}} -> {{{listed(self.outputs)}}}>"

    def __getstate__(self) -> dict[str, Any]:
        data = self._network.serialized()
        return {"format": PICKLE_FORMAT, "kind": self._kind, "data": data, "device": self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise ValueError(f"this model was pickled in format {state['format']}, by a newer nnops")
        self._read(state["kind"], lambda: state["data"], None, state["device"])


def reader(kind: str) -> Any:
    try:
        importlib.import_module(kind)
    except ImportError as error:
        raise ImportError(
            f'a .{kind} model takes the {kind} package ({error}). Install it: pip install "nnops[{kind}]"'
        ) from error
    return importlib.import_module(f"nnops._formats.{kind}")


def _are_in_order(specs: Mapping[str, ArraySpec], inputs: Sequence[Any], named: Mapping[str, Any]) -> bool:
    return len(inputs) == len(specs) and not named and not (inputs and isinstance(inputs[0], Mapping))


def _in_order(specs: Mapping[str, ArraySpec], inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    pairs = list(named.items())
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        pairs, inputs = [*inputs[0].items(), *pairs], ()
    if len(inputs) > len(specs):
        raise TypeError(f"the inputs are {list(specs)}, but {len(inputs)} were given")
    given = dict(zip(specs, inputs, strict=False))
    for name, value in pairs:
        if name not in specs:
            raise TypeError(f"there is no input {name!r}; the inputs are {list(specs)}")
        if name in given:
            raise TypeError(f"input {name!r} was given twice")
        given[name] = value
    if missing := [name for name in specs if name not in given]:
        raise TypeError(f"the inputs are {list(specs)}, but nothing was given for {missing}")
    return [given[name] for name in specs]


def _values(array: ArrayLike) -> ArrayLike:
    return array.values if isinstance(array, QuantizedArray) else array


def _forward(network: Network, device: Device, *arrays: Array) -> list[Array]:
    return [asarray(_values(y), device=device) for y in network.forward(*arrays)]


def _as_input(name: str, spec: ArraySpec, value: ArrayLike) -> Array:
    if isinstance(value, QuantizedArray) and value.quant != spec.quant:
        wanted = spec.quant or f"plain {spec.dtype}"
        raise DTypeError(f"input {name!r} must be {wanted}, but is quantized with {value.quant}")
    x = _values(value)
    if type(x) is not Array:
        x = asarray(x) if is_pyopencl_array(x) else host_view(x)
    if x.dtype != spec.dtype:
        _require_castable(name, spec, x)
    if x.shape != spec.shape and not spec._admits(x.shape):
        raise ShapeError(
            f"input {name!r} must have shape {spec.shape}, but has shape {x.shape}{_hint(spec, x)}"
        )
    if type(x) is Array and x._device is spec.device and x.dtype == spec.dtype:
        return x
    return asarray(x, dtype=spec.dtype, device=spec.device)


def _require_castable(name: str, spec: ArraySpec, x: ArrayLike) -> None:
    if x.dtype.kind in "iu" and spec.dtype.kind in "iu":
        if x.size and not np.can_cast(x.dtype, spec.dtype) and recording.get() is None:
            low, high, limits = int(x.min()), int(x.max()), np.iinfo(spec.dtype)
            if low < limits.min or high > limits.max:
                raise DTypeError(
                    f"input {name!r} must be {spec.dtype}, but its values run from {low} to {high}"
                )
    elif not np.can_cast(x.dtype, spec.dtype, "same_kind"):
        hint = "" if spec.quant is None else f". Pass nn.quantize(x, model.inputs[{name!r}].quant)."
        raise DTypeError(f"input {name!r} must be {spec.dtype}, but is {x.dtype}{hint}")


def _hint(spec: ArraySpec, x: ArrayLike) -> str:
    shape = x.shape
    if spec._admits((1, *shape)):
        return ". Add a batch axis with x[None]."
    for order in ((0, 3, 1, 2), (0, 2, 3, 1)) if len(shape) == 4 else ():
        if spec._admits(tuple(shape[axis] for axis in order)):
            return f". Are the channels on the wrong side? Pass x.transpose{order}."
    return ""


def read_model(kind: str, data: Callable[[], bytes], folder: Path | None, device: Device) -> Model:
    """Other files that the model names are in `folder`. With none, it may name no others."""
    model = object.__new__(Model)
    model._read(kind, data, folder, device)
    return model


@named
def load_model(path: str | os.PathLike[str], *, device: DeviceLike | None = None) -> Model:
    """Read a network from an ``.onnx`` or a ``.tflite`` file, which takes the extra of that name.

    Parameters
    ----------
    path : str or Path
        The file. Any external data must be in its folder, or below.
    device : Device or str, optional
        Where the model runs. By default, the default device.

    Raises
    ------
    UnsupportedError
        If nnops lacks some of the model's operators, attributes or dtypes. It lists them all.
    ValueError
        If the file is damaged, or is no model.
    """
    file, home = Path(path), chosen_device(device)
    kind = file.suffix.lower()[1:]
    if kind not in _KINDS:
        raise ValueError(f"a model's name must end in .onnx or .tflite, got {file.name!r}")
    if kind == "onnx" and (size := file.stat().st_size) >= 2**31:
        raise ValueError(
            f"the file has {size} bytes, and an ONNX model, without external data, is below 2 GiB"
        )
    return read_model(kind, file.read_bytes, file.parent, home)
