"""Turns a file's bytes into a `Subgraph`, and trusts none of its sizes or indices."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from nnops._base.dtypes import DType, int8, int32
from nnops._base.errors import UnsupportedError
from nnops._base.operand import Shape, require_indexable
from nnops._base.tensor import HostArray
from nnops._core.quantization import Quantization, require_quantizes
from nnops._formats.tflite.control import CONTROL
from nnops._formats.tflite.options import CUSTOM, options_of
from nnops._formats.tflite.sparse import densified
from nnops._formats.tflite.subgraph import Allowance, Operator, Signature, Subgraph, Tensor
from nnops._formats.tflite.tables import has_newer_fields, name_of, text, vector
from nnops._runtime.devices import Device, default_dtype

_MAX_RANK = 32
_MAX_NESTING = 16  # of branches and loops
# The operators whose second input is weights.
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_DTYPES = {
    name.upper(): np.dtype(name)
    for name in ["bool", "complex64", "complex128", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}


class _NoSuchSignatureError(LookupError):
    pass


def parse(data: bytes, device: Device, name: str | None) -> tuple[Subgraph, Signature | None]:
    """The subgraph of the signature with that name, or else the main one, with its signature if it has any."""
    if data[4:8] != b"TFL3":
        raise ValueError('this is not a TFLite model: it lacks the identifier "TFL3"')
    try:
        return _Parser(data, device).graph(name)
    except _NoSuchSignatureError as error:
        raise ValueError(f"there is no signature {name!r}; the model has {error.args[0] or 'none'}") from None
    except ValueError as error:
        reason = str(error)
    except (struct.error, IndexError, OverflowError, TypeError):  # how flatbuffers says so
        reason = f"it points outside its {len(data):,} bytes"
    raise ValueError(f"the TFLite model is truncated or damaged: {reason}")


def _nibbles(packed: HostArray, count: int) -> HostArray:
    """4-bit integers, the lower half of each byte first."""
    signed = packed.view(int8)
    return np.stack([signed << 4 >> 4, signed >> 4], axis=1).ravel()[:count]


class _Parser:
    def __init__(self, data: bytes, device: Device) -> None:
        self.data, self.device, self.model = data, device, tflite.Model.GetRootAs(data)
        self.allowance = Allowance(2**24 + 256 * len(data))  # enough for weights that are 99% zeros
        self.unsupported: list[str] = []

    def graph(self, name: str | None) -> tuple[Subgraph, Signature | None]:
        model = self.model
        if model.Version() != 3:
            raise UnsupportedError(f"version {model.Version()} of the TFLite schema is not supported, only 3")
        if not model.SubgraphsLength():
            raise ValueError("it has no graph")
        text(model, 3)  # the description: like every buffer, it is read so that a cut in it shows
        self.buffers = [self.buffer(table) for table in self.tables(model, "Buffers")]
        self.operators = [self.operator_name(table) for table in self.tables(model, "OperatorCodes")]
        signatures = {text(table, 2): self.signature(table) for table in self.tables(model, "SignatureDefs")}
        if name is not None and name not in signatures:
            raise _NoSuchSignatureError(list(signatures))
        of_main = (signature for signature in signatures.values() if signature.subgraph == 0)
        chosen = next(of_main, None) if name is None else signatures[name]
        return self.subgraph(chosen.subgraph if chosen else 0), chosen

    def signature(self, table: Any) -> Signature:
        sides = [self.tables(table, side) for side in ("Inputs", "Outputs")]
        self.allowance.spend(2000 * sum(map(len, sides)))  # at most, with its name
        return Signature(
            table.SubgraphIndex(), *({text(x, 0): x.TensorIndex() for x in side} for side in sides)
        )

    def subgraph(self, number: int, depth: int = 0) -> Subgraph:
        if not 0 <= number < self.model.SubgraphsLength():
            raise ValueError(f"it refers to subgraph {number}, but has {self.model.SubgraphsLength()}")
        if depth > _MAX_NESTING:
            raise ValueError(f"its subgraphs form a cycle, or nest over {_MAX_NESTING} deep")
        main, tensors = self.model.Subgraphs(number), {}
        count = main.TensorsLength()
        self.allowance.spend(500 * (1 + count) if depth else 0)  # one subgraph may be named many times
        nodes = [self.node(table, count, depth) for table in self.tables(main, "Operators")]
        weights = {
            index for operator in nodes if operator.name in _WEIGHTED for index in operator.inputs[1:2]
        }
        for index, table in enumerate(self.tables(main, "Tensors")):
            try:
                tensors[index] = self.tensor(table, index in weights)
            except UnsupportedError as error:
                self.unsupported.append(str(error))
            except ValueError as error:
                raise ValueError(f"tensor {index}: {error}") from None
        inputs, outputs = (self.indices(main, field, count) for field in ("Inputs", "Outputs"))
        graph = Subgraph(tensors, nodes, inputs, outputs, self.unsupported)
        _require_order(graph, count)
        return graph

    def tables(self, parent: Any, field: str) -> Sequence[Any]:
        count = getattr(parent, f"{field}Length")()
        if 4 * count > len(self.data):
            raise ValueError(f"it declares {count:,} {field.lower()} in {len(self.data):,} bytes")
        return [getattr(parent, field)(index) for index in range(count)]

    def numbers(self, table: Any, field: str) -> tuple[Any, ...]:
        values = vector(table, field)
        self.allowance.spend(40 * values.size)  # as Python's objects
        return tuple(values.tolist())

    def indices(self, table: Any, field: str, count: int, lowest: int = 0) -> tuple[int, ...]:
        indices = self.numbers(table, field)
        for index in indices:
            if not lowest <= index < count:
                raise ValueError(f"it refers to tensor {index}, but has {count}")
        return indices

    def buffer(self, table: Any) -> HostArray:
        offset, size = table.Offset(), table.Size()
        if offset <= 1:
            return vector(table, "Data")
        if offset + size > len(self.data):  # large models keep their weights after the flatbuffer
            raise ValueError(
                f"{size:,} bytes of weights at offset {offset:,} lie outside its {len(self.data):,}"
            )
        return np.frombuffer(self.data, np.uint8, size, offset)

    def operator_name(self, table: Any) -> str:
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"custom operator {text(table, 1)!r}"
        return name_of(tflite.BuiltinOperator, code)

    def tensor(self, table: Any, is_weight: bool) -> Tensor:
        if table.ShapeLength() > _MAX_RANK:
            raise ValueError(f"it has {table.ShapeLength():,} axes, over the limit of {_MAX_RANK}")
        shape, signature = self.numbers(table, "Shape"), self.numbers(table, "ShapeSignature")
        if min(shape, default=0) < 0 or len(signature) not in (0, len(shape)):
            raise ValueError(f"it has shape {shape} and a signature of {len(signature)} axes")
        require_indexable(it=shape)
        if table.Buffer() >= max(len(self.buffers), 1):
            raise ValueError(f"its values are in entry {table.Buffer()} of a table of {len(self.buffers)}")
        stored = self.buffers[table.Buffer()] if table.Buffer() else np.zeros(0, np.uint8)
        kind = name_of(tflite.TensorType, table.Type())
        dtype = int8 if kind == "INT4" and stored.size else _DTYPES.get(kind)
        if dtype is None:
            raise UnsupportedError(f"tensors of type {kind}")
        if default_dtype(self.device, dtype) != dtype:
            raise UnsupportedError(f"tensors of type {kind}, which {self.device} lacks")
        if has_newer_fields(table):
            raise UnsupportedError("tensors with fields that the `tflite` package doesn't know")
        values = None
        if stored.size or table.Sparsity() or 0 in shape:
            values = self.values(stored, shape, dtype, kind == "INT4", table.Sparsity())
            values.flags.writeable = False
        symbolic = tuple(axis for axis, size in enumerate(signature) if size < 0)
        quant = self.quantization(table.Quantization(), shape, dtype, is_weight)
        self.allowance.spend(len(name := text(table, 3)))
        steps = self.steps(table.Quantization()) if dtype == int32 and values is None else None
        return Tensor(name, shape, symbolic, dtype, quant, values, table.IsVariable(), steps)

    def steps(self, table: Any) -> tuple[float, int] | None:
        scales = () if table is None else self.numbers(table, "Scale")
        if len(scales) != 1 or not 0 < scales[0] < math.inf:
            return None
        return scales[0], next(iter(self.numbers(table, "ZeroPoint")), 0)

    def values(
        self, stored: HostArray, shape: Shape, dtype: DType, is_packed: bool, sparsity: Any
    ) -> HostArray:
        count = math.prod(shape)
        if sparsity and is_packed:
            raise UnsupportedError("sparse tensors of type INT4")
        if sparsity:
            self.allowance.spend(count * dtype.itemsize + stored.size)
            return densified(
                stored[: stored.size - stored.size % dtype.itemsize].view(dtype), shape, sparsity
            )
        needed = (count + 1) // 2 if is_packed else count * dtype.itemsize
        if stored.size < needed:
            raise ValueError(f"shape {shape} takes {needed:,} bytes, but it has {stored.size:,}")
        if is_packed:
            self.allowance.spend(count)
            return _nibbles(stored[:needed], count).reshape(shape).copy()
        return stored[:needed].view(dtype).reshape(shape)

    def quantization(self, table: Any, shape: Shape, dtype: DType, is_weight: bool) -> Quantization | None:
        """A bias's parameters follow from its layer's, and a float's mean nothing."""
        if table is None or dtype.name not in ("int8", "uint8", "int16"):
            return None
        if table.DetailsType():
            raise UnsupportedError("custom or blockwise quantization")
        scales, zero_points = np.array(self.numbers(table, "Scale")), self.numbers(table, "ZeroPoint")
        # A lone scale of zero marks plain integers, except on a layer's weights, which are then all zero.
        if not scales.size or not (scales.any() or is_weight or scales.size > 1):
            return None
        scales[(scales >= 0) & (scales < 2**-126)] = 2**-126  # a channel whose weights are all zero
        axis = table.QuantizedDimension() if len(scales) > 1 else None
        quant = Quantization(scales, zero_points or 0, dtype=dtype, axis=axis)
        require_quantizes(quant, shape, dtype)
        return quant

    def node(self, table: Any, tensors: int, depth: int) -> Operator:
        if table.OpcodeIndex() >= len(self.operators):
            raise ValueError(
                f"it refers to operator code {table.OpcodeIndex()}, but has {len(self.operators)}"
            )
        operator = self.operators[table.OpcodeIndex()]
        inputs = tuple(
            None if index < 0 else index for index in self.indices(table, "Inputs", tensors, lowest=-1)
        )
        options = options_of(operator, table)
        numbers = options.items() if operator in CONTROL else ()
        subgraphs = {
            name: self.subgraph(n, depth + 1) for name, n in numbers if name.endswith("_subgraph_index")
        }
        return Operator(operator, inputs, self.indices(table, "Outputs", tensors), options, subgraphs)


def _require_order(graph: Subgraph, count: int) -> None:
    """Operators run in the file's order, so a cycle shows as a tensor that is read before it is written."""
    if not graph.outputs or len(set(graph.inputs)) < len(graph.inputs):
        raise ValueError("it has no outputs, or lists an input twice")
    written = set(graph.inputs)
    given = {index for index, tensor in graph.tensors.items() if tensor.values is not None or tensor.is_state}
    given |= set(range(count)) - graph.tensors.keys()  # refused anyway
    for operator in [*graph.operators, Operator("the caller", graph.outputs, (), {})]:
        # An unknown operator is refused by its name. It may have inputs for scratch memory, which nothing writes.
        is_unknown = operator.name.startswith("custom operator") and operator.name not in CUSTOM
        for index in () if is_unknown else operator.inputs:
            if index is not None and index not in written and index not in given:
                raise ValueError(
                    f"{operator.name} reads tensor {index} before anything writes it, so the graph is cyclic or "
                    "incomplete"
                )
        # A constant counts as written once it has been read.
        written.update(index for index in operator.inputs if index is not None)
        for index in operator.outputs:
            if index in written:
                raise ValueError(f"tensor {index} is written twice")
            written.add(index)
