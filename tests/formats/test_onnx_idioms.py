"""Operators that a file spells out in several nodes, and those of ONNX Runtime's quantizer."""

import numpy as np
import pytest
from helpers import any_values, assert_close, normal, positive
from onnx import helper
from onnx_models import by_onnxruntime, by_reference, load, model_of, node, one_node

import nnops as nn

F, U = np.float32, np.uint8
X, W = any_values((2, 4, 7, 6), U), any_values((6, 4, 3, 3), "int8") // 2  # 7 bits, lest the peer saturate
IN, OTHER, OUT = (F(0.02), U(120)), (X[:1, ::-1].copy(), F(0.03), U(99)), (F(0.025), U(110))
SCALES, BIAS = (positive((6,)) + 1) / 3000, np.int32(range(-3000, 3000, 1000))


def operators_of(model, x):
    return {step.operator for step in nn.explain(model, nn.asarray(x)).steps}


def assert_within_a_step(y, wanted):
    assert (y.shape, y.dtype) == (wanted.shape, wanted.dtype)
    assert abs(y.astype(float) - wanted).max() <= (1e-5 if y.dtype == F else 1)
    assert len(np.unique(y)) > 2


def test_the_log_of_a_sum_of_exponentials_does_not_overflow():
    nodes = [node("Exp", ["x"], ["e"]), node("ReduceSum", ["e", "axes"], ["s"]), node("Log", ["s"], ["y"])]
    y, sums = nn.onnx.Backend.run_model(
        model_of(nodes, {"x": [2, 2]}, ["y", "s"], {"axes": [1]}), [F([[200, 200], [0, 1]])]
    )
    assert_close(y, [[200 + np.log(2)], [np.log(1 + np.e)]])
    assert_close(sums, [[np.inf], [1 + np.e]])


@pytest.mark.parametrize(
    ("axis", "power", "is_joined"), [(-1, 2, True), (3, 2, True), (2, 2, False), (-1, 4, False)]
)
def test_a_layer_norm_from_before_opset_17(axis, power, is_joined, tmp_path):
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[axis]),
        node("Sub", ["x", "mean"], ["centered"]),
        node("Pow", ["centered", "power"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], axes=[axis]),
        node("Add", ["variance", "eps"], ["sum"]),
        node("Sqrt", ["sum"], ["deviation"]),
        node("Div", ["centered", "deviation"], ["plain"]),
        node("Mul", ["plain", "scale"], ["scaled"]),
        node("Add", ["scaled", "bias"], ["y"]),
    ]
    x, constants = normal(X.shape), dict(power=F(power), eps=F(0.1), scale=normal((6,)), bias=positive((6,)))
    proto = model_of(nodes, {"x": x}, constants=constants, opset=11)
    assert_close((model := load(proto, tmp_path))(x), *by_reference(proto, x=x))
    assert (operators_of(model, x) == {"layer_norm"}) == is_joined


@pytest.mark.parametrize("bias_unit", [1, 3])
def test_layers_between_dequantizing_and_quantizing_stay_in_integers(bias_unit, tmp_path):
    nodes = [
        node("DequantizeLinear", ["x", "in", "in0"], ["real"]),
        node("DequantizeLinear", ["w", "scales", "zeros"], ["kernel"], axis=0),
        node("DequantizeLinear", ["b", "units"], ["bias"], axis=0),
        node("Conv", ["real", "kernel", "bias"], ["c"], strides=[2, 1]),
        node("QuantizeLinear", ["c", "out", "out0"], ["y"]),
        node("DequantizeLinear", ["other", "out", "out0"], ["term"]),
        node("Add", ["real", "term"], ["sum"]),
        node("QuantizeLinear", ["sum", "out", "out0"], ["z"]),
    ]
    constants = dict(zip(["in", "in0", "out", "out0"], IN + OUT, strict=True), w=W, b=BIAS, other=OTHER[0])
    constants |= dict(scales=SCALES, zeros=np.zeros(6, np.int8), units=SCALES * IN[0] * bias_unit)
    proto = model_of(nodes, {"x": X}, ["y", "z"], constants)
    model = load(proto, tmp_path)
    for y, wanted in zip(model(X), by_reference(proto, x=X), strict=True):
        assert_within_a_step(y, wanted)
    assert (operators_of(model, X) == {"conv2d", "quantized_add"}) == (bias_unit == 1)


MATRIX, ZEROS = W.reshape(6, -1)[:, :6].copy(), np.zeros(6, np.int8)
QUANTIZED = [
    ("QLinearAdd", X, [*IN, *OTHER, *OUT], {}),
    ("QLinearAdd", X, [*IN, *OTHER, F(0.04)], {}),
    ("QLinearMul", X, [*IN, *OTHER, *OUT], {}),
    ("QLinearSigmoid", X, [*IN, F(1 / 256), U(0)], {}),
    ("QLinearLeakyRelu", X, [*IN, *OUT], dict(alpha=0.2)),
    ("QLinearAveragePool", X, [*IN, *OUT], dict(kernel_shape=[2, 3], pads=[1, 0, 1, 1], channels_last=0)),
    ("QLinearGlobalAveragePool", X, [*IN, *OUT], {}),
    ("QLinearSoftmax", X, [*IN, F(1 / 256), U(0)], dict(axis=1, opset=13)),
    ("QLinearSoftmax", X, [*IN, F(1 / 256), U(0)], dict(axis=2, opset=11)),
    ("QLinearConcat", np.asarray(OUT[0]), [OUT[1], X, *IN, *OTHER], dict(axis=0)),
    ("QLinearWhere", X > 99, [X, *IN, *OTHER, *OUT], {}),
    ("QGemm", X[0, 0], [*IN, MATRIX, SCALES * 5, ZEROS, BIAS, *OUT], dict(transB=1, alpha=0.5)),
    ("QGemm", X[0, 0], [*IN, MATRIX, SCALES, ZEROS, BIAS], {}),
]


def by_microsoft(kind, x, constants, attributes):
    model = one_node(kind, x, *constants, domain="com.microsoft")
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("case", QUANTIZED, ids=[case[0] for case in QUANTIZED])
def test_an_operator_of_onnxruntimes_quantizer(case, tmp_path):
    proto, x = by_microsoft(*case), case[1]
    assert_within_a_step(load(proto, tmp_path)(x), *by_onnxruntime(proto, x=x))


def test_softmaxes_keep_small_values_in_few_kernels(device, tmp_path):
    x = F([[0, -20, -21], [5, 5, -np.inf], [1, 2, 3]])
    exact = x - np.logaddexp.reduce(x.astype(float), axis=1, keepdims=True)
    np.testing.assert_allclose(load(one_node("LogSoftmax", x), tmp_path)(x), exact, rtol=1e-5)
    model = load(one_node("Softmax", halves := x.astype(np.float16)), tmp_path, device)
    assert_close(model(halves), np.exp(exact), np.float16)
    assert len(nn.explain(model, nn.asarray(halves, device=device)).steps) == 1


def test_a_spelled_out_atan2_is_zero_at_the_origin(device, tmp_path):
    steps = [
        ("Div", "v x", "slope"), ("Atan", "slope", "turn"), ("Greater", "v zero", "above"), ("Less", "x zero", "left"),
        ("Add", "turn pi", "up"), ("Sub", "turn pi", "down"), ("Where", "above up down", "opposite"),
        ("Where", "left opposite turn", "y"),
    ]  # fmt: skip
    v, x = (axis.ravel() for axis in np.meshgrid(F([0, -2, 3]), F([0, -1, 4])))
    nodes = [node(kind, inputs.split(), [output]) for kind, inputs, output in steps]
    proto = model_of(nodes, dict(v=v, x=x), constants=dict(zero=F(0), pi=F(np.pi)))
    wanted = np.where((v == 0) & (x < 0), -np.pi, np.arctan2(v, x))  # as the nodes have it
    assert_close(load(proto, tmp_path, device)(v, x), wanted, F)
