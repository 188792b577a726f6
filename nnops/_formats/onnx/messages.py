"""Parsing a file, and checked reading of the names, dtypes and shapes in its protobuf messages."""

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from nnops._base.dtypes import SUPPORTED, DType
from nnops._base.errors import UnsupportedError
from nnops._base.tensor import HostArray
from nnops._formats.onnx.narrow import NARROW, Narrow
from nnops._graph.operators.graph import Value

DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in SUPPORTED}
NARROW_CODES: dict[int, Narrow] = {getattr(TensorProto, name): narrow for name, narrow in NARROW.items()}
DTYPES |= {code: narrow.held_in for code, narrow in NARROW_CODES.items()}
_DTYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items() if code}


def text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a string isn't UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def require_dtype_code(what: str, code: int) -> None:
    if code not in _DTYPE_NAMES:
        raise ValueError(f"{what} has the dtype code {code}, which names no dtype in onnx {onnx.__version__}")


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        require_dtype_code("it", code)
        raise UnsupportedError(f"dtype {_DTYPE_NAMES[code]}")
    return DTYPES[code]


def shape_of(kind: TypeProto | None) -> tuple[int | None, ...] | None:
    """Some exporters write -1 for an axis of any size."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    axes = kind.tensor_type.shape.dim
    return tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None for axis in axes
    )


class Slot(Value):
    """A value with its type as ONNX writes it, from which ONNX infers the next ones."""

    __slots__ = ("type",)

    def __init__(self, kind: TypeProto | None = None, is_constant: bool = False) -> None:
        super().__init__(is_constant=is_constant)
        self.declare(kind)

    def declare(self, kind: TypeProto | None) -> None:
        self.type, self.shape = kind, shape_of(kind)
        self.dtype = None if kind is None else DTYPES.get(kind.tensor_type.elem_type)

    @property
    def code(self) -> int:
        """ONNX's code for its dtype, or 0 if that is not known."""
        return 0 if self.type is None else int(self.type.tensor_type.elem_type)

    def settle(self, data: HostArray) -> None:
        """Give it its values. A narrow dtype stays what it is."""
        is_narrow = self.code in NARROW_CODES and self.dtype == data.dtype
        code = self.code if is_narrow else onnx.helper.np_dtype_to_tensor_dtype(data.dtype)
        self.data = data
        self.declare(onnx.helper.make_tensor_type_proto(code, data.shape))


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
