"""nnops behind ONNX's standard backend interface. It takes the ``onnx`` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnops._base.errors import DeviceError, UnsupportedError
from nnops._base.nesting import map_leaves
from nnops._formats.model import Options, missing_package, read_model
from nnops._formats.sources import source_of
from nnops._runtime.devices import Device

try:
    import onnx.backend.base
except ImportError as error:
    raise missing_package("onnx", error) from error

from nnops._formats.onnx.messages import NARROW_CODES

__all__ = ["Backend"]

# A model takes and gives these dtypes, which ONNX has from `ml_dtypes`, in wider ones.
_WIDER = {onnx.helper.tensor_dtype_to_np_dtype(code): narrow.held_in for code, narrow in NARROW_CODES.items()}


def _widened(x: Any) -> Any:
    return x.astype(_WIDER[x.dtype]) if isinstance(x, np.ndarray | np.generic) and x.dtype in _WIDER else x


# Pickles name this class and the next, so both stay in this module.
class _Prepared(onnx.backend.base.BackendRep):  # type: ignore[misc]
    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        self._model = read_model(source_of(model), Device(device), Options())
        self._places = {name: index for index, name in enumerate(self._model.outputs)}
        codes = (item.type.tensor_type.elem_type for item in model.graph.output)
        self._dtypes = [
            onnx.helper.tensor_dtype_to_np_dtype(code) if code in NARROW_CODES else None for code in codes
        ]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dictionary or one array."""
        inputs = map_leaves(_widened, inputs)
        results = self._model(*inputs) if isinstance(inputs, list | tuple) else self._model(inputs)
        results = results if isinstance(results, tuple) else [results]
        dtypes = getattr(self, "_dtypes", [None] * len(results))  # an older pickle has none
        outputs = _Outputs(np.asarray(np.asarray(y), dtype) for y, dtype in zip(results, dtypes, strict=True))
        outputs.places = self._places
        return outputs


class _Outputs(tuple[Any, ...]):
    """Also indexed by name. ONNX's own named tuple would put a model's names into generated source."""

    places: Mapping[str, int]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.places[key] if isinstance(key, str) else key)


class Backend(onnx.backend.base.Backend):  # type: ignore[misc]
    """Runs ONNX models and nodes on NumPy arrays. A device is ``"CPU"``, ``"CL"`` or ``"CL:N"``, in either case.

    Examples
    --------
    >>> from onnx.helper import make_node
    >>> nn.onnx.Backend.run_node(make_node("Neg", ["x"], ["y"]), [np.array([1.0, -2.0])])["y"]
    array([-1.,  2.])
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has the device."""
        try:
            Device(device)
        except (ValueError, DeviceError):
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether nnops has all the model's operators, attributes and dtypes on the device."""
        try:
            return cls.supports_device(device) and bool(cls.prepare(model, device))
        except UnsupportedError:
            return False

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> onnx.backend.base.BackendRep:
        """Load a model, or raise what `load_model` would. The result's ``run(inputs)`` returns a tuple."""
        return _Prepared(model, device)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on a list or a dictionary, in the opset `opset_version`, by default the newest."""
        helper = onnx.helper
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", int(kwargs.get("opset_version", onnx.defs.onnx_opset_version())))
        model = helper.make_model(helper.make_graph([node], "node", given, results), opset_imports=[opset])
        return _Prepared(model, device).run(arrays)
