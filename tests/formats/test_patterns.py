"""One table of patterns serves both formats. Each case is spelled out once, and written as a file of each."""

import math
import pickle

import numpy as np
import pytest
import tflite_writer as tflite
from helpers import assert_close, normal
from onnx_models import load, model_of, node

import nnops as nn

X, ROW = normal((5, 16)) * 3, normal((16,), seed=1)
# Each step's function in NumPy, and its operators in ONNX and in TFLite.
STEPS = dict(
    add=(np.add, "Add", "ADD"),
    divide=(np.divide, "Div", "DIV"),
    erf=(np.vectorize(math.erf), "Erf", None),
    mean=(lambda x, axes: x.mean(tuple(axes), keepdims=True), "ReduceMean", "MEAN"),
    multiply=(np.multiply, "Mul", "MUL"),
    power=(np.power, "Pow", "POW"),
    relu6=(lambda x: x.clip(0, 6), "Clip", "RELU6"),
    sigmoid=(lambda x: 1 / (1 + np.exp(-x)), "Sigmoid", "LOGISTIC"),
    sqrt=(np.sqrt, "Sqrt", "SQRT"),
    subtract=(np.subtract, "Sub", "SUB"),
    tanh=(np.tanh, "Tanh", "TANH"),
)


def gelu(s, x, half=0.5):
    return s("multiply", s("multiply", s("add", 1, s("erf", s("divide", x, math.sqrt(2)))), x), half)


def tanh_gelu(s, x):
    inner = s("multiply", s("add", x, s("multiply", s("power", x, 3), 0.044715)), math.sqrt(2 / math.pi))
    return s("multiply", s("multiply", x, 0.5), s("add", s("tanh", inner), 1))


def hard_swish(s, x, shift=3):
    return s("multiply", s("multiply", x, s("relu6", s("add", x, shift))), 1 / 6)


def layer_norm(s, x, axis=1):
    centered = s("subtract", x, s("mean", x, [axis]))
    deviation = s("sqrt", s("add", s("mean", s("multiply", centered, centered), [axis]), 0.1))
    return s("add", s("multiply", ROW, s("divide", centered, deviation)), ROW)


CASES = {
    "gelu": gelu,
    "tanh_gelu": tanh_gelu,
    "silu": lambda s, x: s("multiply", s("sigmoid", x), x),
    "hard_swish": hard_swish,
    "layer_norm": layer_norm,
    "not gelu": lambda s, x: gelu(s, x, 0.501),
    "not silu": lambda s, x: s("multiply", s("sigmoid", x), s("tanh", x)),
    "not hard_swish": lambda s, x: hard_swish(s, x, 2),
    "not layer_norm": lambda s, x: layer_norm(s, x, 0),
}


def as_onnx(case, folder):
    nodes, constants = [], {}

    def name_of(x):
        if isinstance(x, str):
            return x
        constants[name := f"c{len(constants)}"] = np.int64(x) if isinstance(x, list) else np.float32(x)
        return name

    def step(kind, *inputs):
        inputs += (0, 6) * (kind == "relu6")
        nodes.append(node(STEPS[kind][1], list(map(name_of, inputs)), [name := f"v{len(nodes)}"]))
        return name

    result = case(step, "x")
    return load(model_of(nodes, {"x": X}, [result], constants), folder)


def as_tflite(case, folder):
    model = tflite.Model()

    def step(kind, *inputs):
        if STEPS[kind][2] is None:
            pytest.skip("TFLite has no such operator")
        given = [x if isinstance(x, tflite.Tensor | list) else tflite.stored(np.float32(x)) for x in inputs]
        options = tflite.options("Reducer", keep_dims=True) if kind == "mean" else None
        return model.add(STEPS[kind][2], given, None, options)

    case(step, tflite.given(X))
    return model.load(folder)


@pytest.mark.parametrize("write", [as_onnx, as_tflite])
@pytest.mark.parametrize("name", CASES)
def test_a_pattern_and_its_near_miss(name, write, tmp_path):
    model = write(CASES[name], tmp_path)
    assert_close(model(X), CASES[name](lambda kind, *x: STEPS[kind][0](*x), X.astype(float)), np.float32)
    operators = [step.operator for step in nn.explain(model, X).steps]
    assert name[4:] not in "+".join(operators) if name.startswith("not") else operators == [name]


def test_a_quantized_region_of_tflite_stays_in_integers(tmp_path):
    model, values = tflite.Model(), np.int8([[-100, 3, 50, 127]])
    reals = [model.add("DEQUANTIZE", [tflite.given(values, scale, 2)]) for scale in (0.1, 0.3)]
    model.add("QUANTIZE", [model.add("ADD", reals)], tflite.result(np.int8, 0.5, -1))
    loaded = model.load(tmp_path)
    assert loaded(values, values).tolist() == [[-83, 0, 37, 99]]
    assert [step.operator for step in nn.explain(loaded, values, values).steps] == ["quantized_add"]


def test_a_layer_of_tflite_with_an_open_batch_takes_over_what_follows(tmp_path):
    model, w = tflite.Model(), normal((16, 16)) / 8
    x = tflite.given(X[:1], shapeSignature=[-1, 16])
    y = model.add("FULLY_CONNECTED", [x, tflite.stored(w), None], None, tflite.options("FullyConnected"))
    model.add("RELU6", [model.add("ADD", [model.add("MUL", [y, tflite.stored(ROW)]), tflite.stored(ROW)])])
    with nn.profile() as profile:
        assert_close(model.load(tmp_path)(X), (X.astype(float) @ w.T * ROW + ROW).clip(0, 6), np.float32)
    # The graph pickles, so it can be cached.
    assert len(pickle.loads(pickle.dumps(model.load(tmp_path)._network.graph)).nodes) == 4
    assert "linear+multiply+add+relu6" in str(profile)
