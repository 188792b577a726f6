"""Writes small TFLite models, and runs them in LiteRT and in nnops."""

import re
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from helpers import heavy_peer

import nnops as nn

schema, runtime = heavy_peer("ai_edge_litert.schema_py_generated"), heavy_peer("ai_edge_litert.interpreter")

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


def table(kind, **values):
    made = getattr(schema, f"{kind}T")()
    for name, value in values.items():
        name = re.sub("_(.)", lambda match: match[1].upper(), name)
        assert hasattr(made, name), name
        setattr(made, name, value)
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
        self.root.operatorCodes[-1].version += operator == "BROADCAST_TO"  # LiteRT has no first version
        node.inputs = [-1 if value is None else self._index(as_tensor(value), True) for value in inputs]
        node.outputs = [self._index(tensor, False) for tensor in outputs]
        kind = type(options).__name__[:-1]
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
            elif is_read and not entry.isVariable:
                self.graph.inputs.append(index)
            self.tensors.append(tensor)
            self.graph.tensors.append(entry)
        return self.tensors.index(tensor)

    def __bytes__(self):
        builder = _AligningBuilder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def load(self, folder, device="cpu"):
        return load(bytes(self), folder, device)


class _AligningBuilder(flatbuffers.Builder):
    def CreateNumpyVector(self, x):
        self.Prep(16, x.nbytes)
        return super().CreateNumpyVector(x)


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
