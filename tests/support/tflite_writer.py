"""Writes small TFLite models, and runs them in LiteRT and in nnops."""

import re
import sys
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite as schema
from helpers import heavy_peer

import nnops as nn

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)


@dataclass(eq=False)
class Tensor:
    """An input of the model, which is given `values`; or with `stored`, a constant."""

    values: np.ndarray
    stored: bool = False
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    fields: dict = field(default_factory=dict)  # more of the schema's


def given(values, *quant, **fields):
    return Tensor(np.asarray(values), False, *quant, fields=fields)


def stored(values, *quant, **fields):
    return Tensor(np.asarray(values), True, *quant, fields=fields)


def result(dtype=np.float32, *quant, shape=(), **fields):
    """Both runtimes work out its shape."""
    return given(np.broadcast_to(np.zeros((), dtype), shape), *quant, **fields)


def state(*shape):
    return given(np.zeros(shape, np.float32), isVariable=True)


# The dtypes of the schema's vectors of numbers that are not int32: by field, or by the kind of table.
VECTORS = dict(
    boundaries="f4",
    scale="f4",
    zeroPoint="i8",
    data="u1",
    customOptions="u1",
    Uint8Vector="u1",
    Uint16Vector="u2",
)


class Table:
    """One of the schema's tables. Its attributes are the fields that are set."""

    __slots__ = ("__dict__", "kind")

    def adder(self, name):
        if name == "newerField":  # than any schema's
            return lambda builder, value: builder.PrependInt32Slot(40, value, 0)
        module = sys.modules[getattr(schema, self.kind).__module__]
        return getattr(module, f"{self.kind}Add{name[0].upper()}{name[1:]}")

    def pack(self, builder):
        fields = {name: self._packed(builder, name, x) for name, x in vars(self).items() if x is not None}
        builder.StartObject(41)
        for name, value in fields.items():
            self.adder(name)(builder, value)
        return builder.EndObject()

    def _packed(self, builder, name, value):
        if isinstance(value, Table):
            return value.pack(builder)
        if isinstance(value, str):
            return builder.CreateString(value)
        if not isinstance(value, list | tuple | np.ndarray):
            return value
        if len(value) and isinstance(value[0], Table):
            offsets = [item.pack(builder) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        numbers = np.array(value, VECTORS.get(name, VECTORS.get(self.kind, "i4")))
        builder.Prep(16, numbers.nbytes)
        return builder.CreateNumpyVector(numbers)


def table(kind, **values):
    made = Table()
    made.kind = kind
    for name, value in values.items():
        setattr(made, re.sub("_(.)", lambda match: match[1].upper(), name), value)
    return made


def options(kind, **values):
    return table(f"{kind}Options", **values)


class Model:
    """Add operators in order. Tensors that nothing writes are its inputs, and those that nothing reads its outputs."""

    def __init__(self):
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.root = table(
            "Model", version=3, subgraphs=[self.graph], buffers=[table("Buffer")], operatorCodes=[]
        )
        self.tensors = []

    @property
    def inputs(self):
        return [self.tensors[index].values for index in self.graph.inputs]

    def add(self, operator, inputs, outputs=None, options=None):
        """An input is a Tensor; None; a float array, for an input of the model; or else an int32 constant."""
        outputs = [outputs or result()] if not isinstance(outputs, list) else outputs
        code = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        node = table("Operator", opcodeIndex=len(self.root.operatorCodes))
        self.root.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=operator)
        )
        self.root.operatorCodes[-1].version = 1 + (operator == "BROADCAST_TO")  # LiteRT has no first version
        node.inputs = [-1 if value is None else self._index(as_tensor(value), True) for value in inputs]
        node.outputs = [self._index(tensor, False) for tensor in outputs]
        kind = getattr(options, "kind", "")
        if isinstance(options, bytes):
            node.customOptions = list(options)
        elif hasattr(schema.BuiltinOptions, kind):
            node.builtinOptionsType, node.builtinOptions = getattr(schema.BuiltinOptions, kind), options
        self.graph.operators.append(node)
        self.graph.outputs = [
            index for index in self.graph.outputs if index not in node.inputs
        ] + node.outputs
        return outputs[0]

    def _index(self, tensor, is_read):
        if tensor not in self.tensors:
            values, index = tensor.values, len(self.tensors)
            kind = getattr(schema.TensorType, values.dtype.name.upper())
            entry = table(
                "Tensor", **dict(name=f"t{index}", shape=list(values.shape), type=kind) | tensor.fields
            )
            if tensor.scale is not None:
                scale, zero_point = np.broadcast_arrays(np.ravel(tensor.scale), np.ravel(tensor.zero_point))
                entry.quantization = table(
                    "QuantizationParameters",
                    scale=scale.tolist(),
                    zeroPoint=zero_point.tolist(),
                    quantizedDimension=tensor.axis,
                )
            if tensor.stored:
                entry.buffer = len(self.root.buffers)
                self.root.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
            elif is_read and not tensor.fields.get("isVariable"):
                self.graph.inputs.append(index)
            self.tensors.append(tensor)
            self.graph.tensors.append(entry)
        return self.tensors.index(tensor)

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.pack(builder), b"TFL3")
        return bytes(builder.Output())

    def load(self, folder, device="cpu"):
        return load(bytes(self), folder, device)


def as_tensor(value):
    if isinstance(value, Tensor):
        return value
    return given(value) if isinstance(value, np.ndarray) else stored(np.array(value, np.int32))


def one(*operator):
    model = Model()
    model.add(*operator)
    return model


def load(data, folder, device="cpu"):
    (folder / "model.tflite").write_bytes(data)
    return nn.load_model(folder / "model.tflite", device=device)


def litert(data, inputs, xnnpack=False):
    runtime = heavy_peer("ai_edge_litert.interpreter")
    kernels = getattr(runtime.OpResolverType, "AUTO" if xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    interpreter = runtime.Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        if tuple(details["shape"]) != values.shape:
            interpreter.resize_tensor_input(details["index"], values.shape, strict=True)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_matches(ours, theirs, bound=1e-5, steps=0):
    """Floats are within a relative norm, and integers within so many steps."""
    for actual, wanted in zip(as_list(ours), theirs, strict=True):
        actual = np.asarray(actual)
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "fc":
            actual, wanted = actual.astype(np.complex128), wanted.astype(np.complex128)
            assert np.linalg.norm(actual - wanted) <= bound * np.linalg.norm(wanted)
        else:
            assert np.abs(actual.astype(np.int64) - wanted).max(initial=0) <= steps


def check(model, folder, device="cpu", xnnpack=False, **tolerance):
    theirs = litert(bytes(model), model.inputs, xnnpack)
    assert_matches(model.load(folder, device)(*model.inputs), theirs, **tolerance)
    return theirs
