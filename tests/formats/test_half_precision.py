"""``load_model(dtype=nn.float16)``, and files that are float16 already."""

import pickle

import numpy as np
import pytest
import tflite_writer
from helpers import assert_close, normal
from onnx import TensorProto
from onnx.helper import make_node as node
from onnx_models import by_reference, model_of
from tflite_cases import X, fused, weights, window

import nnops as nn

F, H = np.float32, np.float16


def dtypes_of(model, operator, *inputs):
    steps = nn.explain(model, *(nn.asarray(x, device=model.device) for x in inputs)).steps
    return [step.result.partition("[")[0] for step in steps if operator in step.operator]


@pytest.mark.parametrize("batch", [2, None])
def test_a_network_runs_in_half_between_float32_ends(batch, device, tmp_path):
    nodes = [
        node("Conv", ["x", "w", "tinier"], ["a"], pads=[1] * 4),
        node("BatchNormalization", ["a", "tiny", "zeros", "zeros", "tinier"], ["b"], epsilon=0.0),
        node("Relu", ["b"], ["c"]),
        node("Add", ["c", "a"], ["d"]),
        node("GlobalAveragePool", ["d"], ["e"]),
        node("Flatten", ["e"], ["f"]),
        node("MatMul", ["f", "m"], ["g"]),
        node("Mul", ["g", "large"], ["y"]),
    ]
    constants = dict(w=normal((8, 8, 3, 3)), m=normal((8, 5)), zeros=np.zeros(8, F), large=F(1e6))
    constants |= dict(tiny=np.full(8, 1e-5, F), tinier=np.full(8, 1e-10, F))
    proto, x = model_of(nodes, {"x": [batch, 8, 6, 6]}, constants=constants), normal((2, 8, 6, 6))
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    (wanted,) = by_reference(proto, x=x)
    assert_close(nn.load_model(path, device=device)(x), wanted, F)  # its executable must not serve the next
    model = nn.load_model(path, device=device, dtype=nn.float16)
    for y in model(x), pickle.loads(pickle.dumps(model))(x):
        assert_close(y, wanted, F, bound=3e-3)
        assert np.linalg.norm(y - wanted) > 1e-5 * np.linalg.norm(wanted)
    assert model.inputs["x"].dtype == model.outputs["y"].dtype == F
    assert dtypes_of(model, "conv2d", x) == dtypes_of(model, "linear", x) == ["float16"]


def test_masks_squares_and_large_weights_stay_float32():
    nodes = [
        node("MatMul", ["x", "w"], ["q"]),
        node("Transpose", ["q"], ["k"], perm=[0, 2, 1]),
        node("MatMul", ["q", "k"], ["scores"]),
        node("Mul", ["hidden", "lowest"], ["mask"]),
        node("Add", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["shares"]),
        node("MatMul", ["shares", "q"], ["a"]),
        node("Mul", ["a", "a"], ["squares"]),
        node("Sqrt", ["squares"], ["sizes"]),
        node("MatMul", ["sizes", "large"], ["y"]),
    ]
    constants = dict(w=normal((8, 8)) * 200, lowest=np.finfo(F).min, large=normal((8, 3)) * 1e6)
    inputs = dict(x=normal((2, 5, 8)), hidden=F([[[0, 0, 0, 1, 1]], [[1] * 5]]))
    proto = model_of(nodes, inputs, constants=constants)
    model = nn.load_model(proto, dtype="float16")
    assert_close(model(inputs), *by_reference(proto, **inputs), F, bound=3e-3)
    assert dtypes_of(model, "attention", *inputs.values()) == ["float16"]
    assert dtypes_of(model, "linear", *inputs.values()) == ["float16", "float32"]


@pytest.mark.parametrize(
    ("kind", "inputs"), [("Mul", "aa"), ("Pow", "ap"), ("Exp", "a"), ("Mul", "ak")], ids=str
)
def test_a_layer_stays_float32_for_an_input_out_of_range(kind, inputs):
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node(kind, list(inputs), ["large"]),
        node("Relu", ["large"], ["b"]),
        node("MatMul", ["b", "m"], ["c"]),
        node("Log", ["c"], ["d"]),
        node("MatMul", ["d", "m"], ["y"]),
    ]
    x = abs(normal((3, 8)))
    w = abs(normal((8, 8))) * (3 if kind == "Exp" else 100)
    proto = model_of(nodes, {"x": x}, constants=dict(w=w, m=abs(normal((8, 8))), p=F(2), k=F(32768)))
    model = nn.load_model(proto, dtype="float16")
    assert_close(model(x), *by_reference(proto, x=x), F, bound=3e-3)
    assert dtypes_of(model, "linear", x)[-2:] == ["float32", "float16"]


def test_a_layer_with_a_large_bias_stays_float32():
    x, w, bias = normal((3, 8)), normal((8, 8)), normal((8,)) * 1e6
    proto = model_of([node("Gemm", ["x", "w", "bias"], ["y"])], {"x": x}, constants=dict(w=w, bias=bias))
    assert_close(nn.load_model(proto, dtype="float16")(x), x @ w + bias, F)


def test_a_table_is_rounded_only_on_the_way_to_a_layer():
    nodes = [node("Gather", ["angles", "x"], ["a"]), node("Sin", ["a"], ["y"])]
    angles, x = F(np.outer(np.arange(100), np.arange(20) * 1.37)), np.int64([3, 70])
    model = nn.load_model(model_of(nodes, {"x": x}, constants=dict(angles=angles)), dtype="float16")
    assert_close(model(x), np.sin(angles[x]), F)


def test_a_residual_after_a_norm_needs_no_casts():
    nodes = [
        node("LayerNormalization", ["x", "scale"], ["a"]),
        node("MatMul", ["a", "m"], ["b"]),
        node("Add", ["b", "a"], ["c"]),
        node("LayerNormalization", ["c", "scale"], ["d"]),
        node("MatMul", ["d", "m"], ["y"]),
    ]
    x = normal((5, 8)) * 1e6
    proto = model_of(nodes, {"x": x}, constants=dict(scale=normal((8,)), m=normal((8, 8))))
    model = nn.load_model(proto, dtype="float16")
    assert_close(model(x), by_reference(proto, x=x)[0], F, bound=3e-3)
    assert dtypes_of(model, "layer_norm", x) == ["float32", "float16"]


def test_a_tflite_model():
    network = tflite_writer.Model()
    y = network.add("CONV_2D", [X, weights(8, 3, 3, 8), weights(8)], None, window("Conv2D", dilation=(1, 1)))
    y = network.add("ADD", [y, y], None, fused("Add", tflite_writer.RELU))
    network.add("CONV_2D", [y, weights(8, 1, 1, 8), weights(8)], None, window("Conv2D", dilation=(1, 1)))
    model = nn.load_model(bytes(network), dtype=nn.float16)
    assert_close(model(X), nn.load_model(bytes(network))(X), F, bound=3e-3)
    assert dtypes_of(model, "conv2d", X) == ["float16"] * 2


def test_a_float16_file_runs_in_float32_on_the_cpu():
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("Div", ["a", "root"], ["b"]),
        node("Erf", ["b"], ["c"]),
        node("Add", ["c", "one"], ["d"]),
        node("Mul", ["a", "d"], ["e"]),
        node("Mul", ["e", "half"], ["f"]),
        node("Cast", ["counts"], ["g"], to=TensorProto.FLOAT16),
        node("Add", ["f", "g"], ["y"]),
    ]
    constants = dict(w=normal((40, 40), H) / 6, root=H(2**0.5), one=H(1), half=H(0.5))
    inputs = dict(x=normal((3, 40), H), counts=np.arange(40))
    proto = model_of(nodes, inputs, constants=constants)
    model = nn.load_model(proto)
    assert_close(model(inputs), *by_reference(proto, **inputs), H)
    (layer,) = (step for step in nn.explain(model, *inputs.values()).steps if "linear" in step.operator)
    assert "gelu" in layer.operator
    assert layer.result.startswith("float32")


def test_the_shape_of_attentions_scores_can_still_be_asked_for():
    nodes = [
        node("MatMul", ["x", "w"], ["q"]),
        node("Transpose", ["q"], ["k"], perm=[0, 2, 1]),
        node("MatMul", ["q", "w"], ["q2"]),
        node("MatMul", ["q2", "k"], ["scores"]),
        node("Shape", ["scores"], ["sizes"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "q"], ["a"]),
        node("MatMul", ["a", "w"], ["b"]),
    ]
    x = normal((2, 5, 8))
    proto = model_of(nodes, {"x": x}, ["b", "sizes"], dict(w=normal((8, 8)) / 4))
    for y, wanted in zip(nn.load_model(proto, dtype="float16")(x), by_reference(proto, x=x), strict=True):
        assert_close(y, wanted, bound=3e-3)
