"""The values of a model's tensors, in its file and beside it."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from nnops._base.errors import UnsupportedError
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._formats.onnx.checks import quoted, require_sane
from nnops._formats.onnx.messages import DTYPES, NARROW_CODES, dtype_of, require_dtype_code, text
from nnops._graph.operators.graph import SMALL

_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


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
    array = array.astype(DTYPES[tensor.data_type]) if tensor.data_type in NARROW_CODES else array
    array = array.copy() if array.flags.writeable and array.base is not None else array
    array.flags.writeable = False  # with no writable base, so that a trace needn't copy it
    return array


def _data_file(model_file: Path | None, location: str, what: str) -> Path:
    """A model that is a link has two folders: its own and its target's, where Hugging Face's cache keeps the data."""
    where = f"{what} is stored in {quoted(location)}"
    if model_file is None:
        raise ValueError(f"{where}, but the model has no folder. Load it with its external data.")
    try:
        folders = model_file.parent.resolve(), model_file.resolve().parent
        paths = [(folder / location).resolve() for folder in folders]
        path = next(filter(Path.exists, paths), paths[0])
        is_inside, is_file = any(map(path.is_relative_to, folders)), path.is_file()
    except (OSError, RuntimeError, ValueError) as error:  # a loop of links, a null byte, too long a name
        raise ValueError(f"{where}, which is not a usable path") from error
    if not is_inside or PureWindowsPath(location).anchor:
        raise ValueError(f"{where}, which is absolute or leads outside the model's folder")
    if not is_file:
        raise ValueError(f"{where}, but the model's folder has no such file")
    return path


class Weights:
    """A model's large tensors as read-only arrays, and the rest of its file, in which they are numbered."""

    def __init__(self, model: ModelProto, model_file: Path | None) -> None:
        self._arrays: list[HostArray] = []
        self._ranges: dict[tuple[Path, int, int], bytes] = {}
        self._unread: dict[Path, int] = {}
        for tensor in _tensors(model):
            if tensor.data_type not in DTYPES:
                require_dtype_code(f"tensor {quoted(tensor.name)}", tensor.data_type)
                continue  # it is refused if it is used
            require_sane(f"tensor {quoted(tensor.name)}", tensor.dims)
            is_external = tensor.data_location == TensorProto.EXTERNAL
            if is_external or math.prod(tensor.dims) > SMALL:
                self._arrays.append(self._external(tensor, model_file) if is_external else _inline(tensor))
                for field in (*_DATA_FIELDS, "external_data"):
                    tensor.ClearField(field)
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key="number", value=str(len(self._arrays) - 1))
        self._rest, self.has_other_files = model.SerializeToString(), bool(self._ranges)

    def _external(self, tensor: TensorProto, model_file: Path | None) -> HostArray:
        what, dtype = f"tensor {quoted(tensor.name)}", DTYPES[tensor.data_type]
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        path, needed = _data_file(model_file, entries.get("location", ""), what), math.prod(tensor.dims)
        narrow = NARROW_CODES.get(tensor.data_type)
        needed = ceil_div(needed * narrow.bits, 8) if narrow else needed * dtype.itemsize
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
        if narrow:
            return _inline(
                TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=self._ranges[key])
            )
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
                stored = self.array(tensor).astype(
                    onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), copy=False
                )
                tensor.raw_data = onnx.numpy_helper.from_array(stored).raw_data
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        try:
            return bytes(model.SerializeToString())
        except (EncodeError, ValueError) as error:
            raise UnsupportedError(
                "an ONNX model of over 2 GB can't be copied: load its file again"
            ) from error
