"""Small ONNX models for the tests, and ways to run them."""

import importlib.util

import numpy as np
from helpers import ROOT, heavy_peer
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from onnx.reference import ReferenceEvaluator

import nnops as nn

_spec = importlib.util.spec_from_file_location(
    "architectures", ROOT / "asv_bench" / "benchmarks" / "architectures.py"
)
architectures = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(architectures)


def value(name, shape=None, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def graph_of(nodes, inputs, outputs=("y",), constants=None):
    """`inputs` maps names to float32 shapes, or to arrays like them. A constant may be a TensorProto."""
    given = [value(n, x.shape, x.dtype) if hasattr(x, "dtype") else value(n, x) for n, x in inputs.items()]
    results = [helper.make_empty_tensor_value_info(y) if isinstance(y, str) else y for y in outputs]
    tensors = [
        x if hasattr(x, "dims") else numpy_helper.from_array(np.asarray(x), name)
        for name, x in (constants or {}).items()
    ]
    return helper.make_graph(nodes, "graph", given, results, tensors)


def model_of(nodes, inputs, outputs=("y",), constants=None, opset=19, functions=()):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ours", 1)]
    graph = graph_of(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def one_node(kind, x, *constants, outputs=1, opset=19, **attributes):
    """Its first input is the model's, and the others are constants, or None to leave one out."""
    names = ["" if c is None else f"c{index}" for index, c in enumerate(constants)]
    results = [f"y{index}" for index in range(outputs)]
    given = {name: c for name, c in zip(names, constants, strict=True) if name}
    return model_of([node(kind, ["x", *names], results, **attributes)], {"x": x}, results, given, opset)


def load(model, folder, device="cpu"):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return nn.load_model(path, device=device)


def by_onnxruntime(model, **inputs):
    onnxruntime = heavy_peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def by_reference(model, **inputs):
    return ReferenceEvaluator(model).run(None, inputs)
