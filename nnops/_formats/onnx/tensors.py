"""Parsing a file, and the tensors in it and beside it."""

import itertools
import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from nnops._core.arguments import MAX_RANK
from nnops._core.dtypes import SUPPORTED, DType
from nnops._core.errors import ShapeError, UnsupportedError
from nnops._core.operand import require_indexable
from nnops._core.tensor import HostArray

SMALL = 1024  # elements: enough for any shape, or list of axes or sizes
DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in SUPPORTED}
_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")
_brief = reprlib.Repr()
_brief.maxstring = 120
quoted = _brief.repr  # for a message: a name may be of any length, and hold control characters


def text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a string isn't UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"dtype {name}")
    return DTYPES[code]


def shape_of(kind: TypeProto | None) -> tuple[int | None, ...] | None:
    """Some exporters write -1 for an axis of any size."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    axes = kind.tensor_type.shape.dim
    return tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None for axis in axes
    )


def require_sane(what: str, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{what} has {len(shape)} axes, over the limit of {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ShapeError(f"{what} has the negative shape {tuple(shape)}")
    require_indexable(**{what: tuple(shape)})


def parsed(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        raise ValueError("the file is not an ONNX model, or is truncated or damaged") from error
    if not data:
        raise ValueError("the file is empty, so it is not an ONNX model")
    if not model.graph.output or not model.opset_import:
        lacking = "an opset" if model.graph.output else "a graph with outputs"
        raise ValueError(f"the file is not an ONNX model, or is truncated: it lacks {lacking}")
    return model


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _tensors_in(nodes: Iterable[NodeProto], defaults: Iterable[AttributeProto] = ()) -> Iterator[TensorProto]:
    for attribute in itertools.chain(defaults, *(node.attribute for node in nodes)):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from attribute.g.initializer
            yield from _tensors_in(attribute.g.node)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    yield from _tensors_in(model.graph.node)
    for function in model.functions:
        yield from _tensors_in(function.node, function.attribute_proto)


def _inline(tensor: TensorProto) -> HostArray:
    what, shape = f"tensor {quoted(tensor.name)}", tuple(tensor.dims)
    require_sane(what, shape)
    try:
        array: HostArray = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{what} declares shape {shape}, but doesn't hold that much data") from error
    array = array.copy() if array.flags.writeable and array.base is not None else array
    array.flags.writeable = False  # with no writable base, so that a trace needn't copy it
    return array


def _file_inside(folder: Path | None, location: str, what: str) -> Path:
    where = f"{what} is stored in {quoted(location)}"
    if folder is None:
        raise ValueError(f"{where}, but the model has no folder. Load it with its external data.")
    try:
        path = (folder / location).resolve()
        is_inside, is_file = path.is_relative_to(folder.resolve()), path.is_file()
    except (OSError, RuntimeError, ValueError) as error:  # a loop of links, a null byte, too long a name
        raise ValueError(f"{where}, which is not a usable path") from error
    if not is_inside or PureWindowsPath(location).anchor:
        raise ValueError(f"{where}, which is absolute or leads outside the model's folder")
    if not is_file:
        raise ValueError(f"{where}, but the model's folder has no such file")
    return path


class Weights:
    """A model's large tensors as read-only arrays, and the rest of its file, in which they are numbered."""

    def __init__(self, model: ModelProto, folder: Path | None) -> None:
        self._arrays: list[HostArray] = []
        self._ranges: dict[tuple[Path, int, int], bytes] = {}
        self._unread: dict[Path, int] = {}
        for tensor in _tensors(model):
            if tensor.data_type not in DTYPES:
                continue  # it is refused if it is used
            require_sane(f"tensor {quoted(tensor.name)}", tensor.dims)
            is_external = tensor.data_location == TensorProto.EXTERNAL
            if is_external or math.prod(tensor.dims) > SMALL:
                self._arrays.append(self._external(tensor, folder) if is_external else _inline(tensor))
                for field in (*_DATA_FIELDS, "external_data"):
                    tensor.ClearField(field)
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key="number", value=str(len(self._arrays) - 1))
        self._rest = model.SerializeToString()

    def _external(self, tensor: TensorProto, folder: Path | None) -> HostArray:
        what, dtype = f"tensor {quoted(tensor.name)}", DTYPES[tensor.data_type]
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        path, needed = _file_inside(folder, entries.get("location", ""), what), math.prod(tensor.dims)
        needed *= dtype.itemsize
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or needed)
        except ValueError:
            raise ValueError(f"the offset and length of {what} must be whole numbers") from None
        size = path.stat().st_size
        if length != needed or not 0 <= offset <= size - length:
            raise ValueError(
                f"{what} needs {needed} bytes, and asks for {length} at offset {offset} of "
                f"{quoted(path.name)}, which has {size}"
            )
        if (key := (path, offset, length)) not in self._ranges:  # tied weights share a range
            self._unread[path] = self._unread.get(path, 2 * size) - length
            if self._unread[path] < 0:
                raise ValueError(f"the tensors in {quoted(path.name)} overlap, and are far larger than it is")
            with path.open("rb") as file:
                file.seek(offset)
                self._ranges[key] = file.read(length)
        return np.frombuffer(self._ranges[key], dtype).reshape(tuple(tensor.dims))

    def model(self) -> ModelProto:
        return ModelProto.FromString(self._rest)

    def array(self, tensor: TensorProto) -> HostArray:
        """The values of one of the tensors in `model`."""
        dtype_of(tensor.data_type)
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._arrays[int(tensor.external_data[0].value)]
        return _inline(tensor)

    def serialized(self) -> bytes:
        model = self.model()
        for tensor in _tensors(model):
            if tensor.data_type in DTYPES and tensor.data_location == TensorProto.EXTERNAL:
                tensor.raw_data = self.array(tensor).tobytes()
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        try:
            return bytes(model.SerializeToString())
        except (EncodeError, ValueError) as error:
            raise UnsupportedError(
                "an ONNX model of over 2 GB can't be copied: load its file again"
            ) from error
