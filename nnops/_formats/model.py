"""`load_model`, and the model that it returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.host import is_foreign_array
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.collector import collector_paused
from nnops._base.dtypes import as_dtype, float16, float32
from nnops._base.errors import DTypeError, named, require_known_format
from nnops._base.forking import lazy_import
from nnops._base.options import Precision
from nnops._core.convolution.rules import PRECISIONS
from nnops._formats.draws import Draws, model_draws
from nnops._formats.inputs import as_input, in_order
from nnops._formats.network import Network
from nnops._formats.sources import ModelSource, Source, source_of
from nnops._formats.stored import stored_or_read
from nnops._graph.operators.branches import switched
from nnops._graph.operators.executor import Executor
from nnops._graph.operators.graph import Graph
from nnops._graph.operators.stretches import Function
from nnops._graph.operators.widening import in_single_precision
from nnops._interop.call import in_kind_of
from nnops._interop.lazy import call_lazily, is_lazy
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import CPU, Device, DeviceLike, chosen_device
from nnops._runtime.precision import model_precision
from nnops._runtime.recording import recording

PICKLE_FORMAT = 2


class Options(NamedTuple):
    """The keywords of `load_model`, as plain values. A pickle holds those that are not the default."""

    precision: Precision = "default"
    dtype: str | None = None
    signature: str | None = None
    seed: int | None = None


def checked_options(
    precision: Precision, dtype: DTypeLike | None, signature: str | None = None, seed: int | None = None
) -> Options:
    if (stored := float32 if dtype is None else as_dtype(dtype)) not in (float16, float32):
        raise DTypeError(f"dtype must be float16, or float32 to leave the model as it is, got {stored}")
    if not isinstance(signature, str | None):
        raise TypeError(f"signature must be a name, got {signature!r}")
    return Options(
        arguments.choice("precision", precision, PRECISIONS),
        "float16" if stored == float16 else None,
        signature,
        None if seed is None else arguments.integer("seed", seed, minimum=0),
    )


class Model:
    """A network from a file, on one device. Make one with `load_model`.

    Call it with its inputs by position, by name, or in one dictionary. It moves them to its device, and answers
    in the kind of the first: NumPy arrays for a NumPy array, and arrays on its device for an `Array` or a list.
    Several outputs come as a tuple.
    """

    __slots__ = ("__weakref__", "_device", "_draws", "_executor", "_kind", "_network", "_options")
    _executor: Function
    _device: Device
    _draws: Draws
    _kind: str
    _network: Network
    _options: Options

    def __init__(self) -> None:
        raise TypeError("make a Model with nn.load_model")

    def _set_up(self, kind: str, network: Network, device: Device, options: Options) -> Model:
        self._kind, self._network, self._device, self._options = kind, network, device, options
        self._draws = Draws(options.seed)

        def executor_of(graph: Graph, side: str) -> Executor:
            stored, variant = network.executable, (options.precision, options.dtype, side)
            cache = stored and (lambda key, make: stored((key, *variant), make))
            return Executor(graph, device, cache, in_half=options.dtype is not None)

        is_widened = device is CPU and options.dtype is None
        self._executor = switched(
            in_single_precision(network.graph) if is_widened else network.graph, executor_of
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
        return read_model(Source(self._kind, self._network.serialized), target, self._options)

    @named
    def __call__(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> Any:
        specs = self._network.inputs
        values = in_order(specs, self._network.aliases, inputs, named_inputs)
        if is_lazy(first := values[0] if values else None):
            return call_lazily(first, Model.__call__, (self, *inputs), named_inputs)
        any_batch = self._kind == "tflite"  # as LiteRT's resizing allows
        arrays = [
            as_input(name, specs[name], value, any_batch) for name, value in zip(specs, values, strict=True)
        ]
        outer_precision, token = model_precision.get(), model_draws.set(self._draws)
        try:
            model_precision.set(self._options.precision)  # in here, or Ctrl-C could leave it for later calls
            with np.errstate(all="ignore"):  # NaN and infinity are results like any other, on every device
                results = self._executor(*arrays)
        finally:
            model_precision.set(outer_precision)
            model_draws.reset(token)
        first = np.asarray(first) if isinstance(first, np.generic) else first
        if type(first) is not Array and is_foreign_array(first) and recording.get() is None:
            results = [in_kind_of(first, np.asarray(result)) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        def listed(specs: Mapping[str, ArraySpec]) -> str:
            return ", ".join(f"{name!r}: {spec.dtype} {spec.shape}" for name, spec in specs.items())

        return f"<Model on {self._device}: {{{listed(self.inputs)}}} -> {{{listed(self.outputs)}}}>"

    def __getstate__(self) -> dict[str, Any]:
        chosen = self._options._asdict().items()
        options = {name: value for name, value in chosen if value != Options._field_defaults[name]}
        # Format 1 knows only the precision, and an older nnops would drop the other options without a word.
        version = PICKLE_FORMAT if options.keys() - {"precision"} else 1
        return (
            dict(format=version, kind=self._kind, data=self._network.serialized(), device=self._device)
            | options
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("model", state, PICKLE_FORMAT)
        kind, device = state["kind"], state["device"]
        options = Options(**{name: state[name] for name in Options._fields if name in state})
        self._set_up(kind, reader(kind).read(state["data"], None, device, options.signature), device, options)


def missing_package(kind: str, error: ImportError) -> ImportError:
    return ImportError(
        f'a .{kind} model takes the {kind} package ({error}). Install it: pip install "nnops[{kind}]"'
    )


def reader(kind: str) -> Any:
    try:
        lazy_import(kind)
    except ImportError as error:
        raise missing_package(kind, error) from error
    return lazy_import(f"nnops._formats.{kind}.reading")


def read_model(source: Source, device: Device, options: Options) -> Model:
    kind, data, file = source

    def read() -> Network:
        device._backend.expect_model()
        # No name here holds the bytes, so that the reader can free them once it has parsed them.
        network: Network = reader(kind).read(data(), file, device, options.signature)
        return network

    with collector_paused():
        network = read() if file is None else stored_or_read(file, device, options.signature, read)
        return object.__new__(Model)._set_up(kind, network, device, options)


@named
def load_model(
    path: ModelSource,
    *,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision = "default",
    signature: str | None = None,
    seed: int | None = None,
) -> Model:
    """Read an ONNX or a TFLite network, which takes the extra of that name.

    Parameters
    ----------
    path : str, Path, bytes, binary file or onnx.ModelProto
        The model. Unless a name ends in ``.onnx`` or ``.tflite``, the content tells the format. External data needs
        a path, and must be in the file's folder or below, or, if that is a link, in the folder of its target.
    device : Device or str, optional
        Where the model runs. By default, the default device.
    dtype : {float16, float32}, optional
        With float16, float32 weights and activations are stored in half precision. Inputs and outputs keep the
        file's dtypes, and what would overflow or lose accuracy stays float32.
    precision : {"default", "strict", "fast"}
        How much accuracy its layers may trade for speed, as for `conv2d`.
    signature : str, optional
        Picks one of a TFLite file's signatures, whose names `inputs` and `outputs` then have. By default the model
        is the file's main graph.
    seed : int, optional
        Fixes the draws of its random operators. Each call still draws new numbers.

    Raises
    ------
    UnsupportedError
        If nnops lacks some of the model's operators, attributes or dtypes. It lists them all.
    ValueError
        If the file is damaged, or is no model.
    """
    home, options = chosen_device(device), checked_options(precision, dtype, signature, seed)
    return read_model(source_of(path), home, options)
