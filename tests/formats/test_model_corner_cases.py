"""Operators of model files at the edges of their dtypes and parameters."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, assert_equal
from onnx import AttributeProto
from onnx_models import by_onnxruntime, model_of, node, one_node
from tflite_cases import window
from tflite_writer import Model, given, litert, one, result, stored

import nnops as nn

F, NONE = np.float32, np.zeros(0, np.int64)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]


def run(model, *inputs, device="cpu"):
    return nn.onnx.Backend.run_model(model, list(inputs), device)[0]


@pytest.mark.parametrize(
    ("dtype", "odd"), [("float16", np.int64(2049)), ("float16", F(2049)), ("float32", np.int32(2**24 + 1))]
)
def test_an_exponent_is_not_rounded_to_the_dtype_of_its_base(device, dtype, odd):
    x, y = np.array([-1, -1, -2, -0.0], dtype), np.array([odd, odd + 1, odd, -odd])
    assert_equal(run(one_node("Pow", x, odd), x, device=device), [-1, -1, -np.inf, 0], dtype)
    model = model_of([node("Pow", ["x", "e"], ["y"])], {"x": x, "e": y})
    assert_equal(run(model, x, y, device=device), [-1, 1, -np.inf, -np.inf], dtype)


def test_powers_of_64_bit_integers_are_exact():
    assert_equal(run(one_node("Pow", x := np.float64([-1]), np.int64(2**53 + 1)), x), [-1])
    assert_equal(run(one_node("Pow", x := np.int64([3]), np.uint64(39)), x), [3**39], np.int64)


RANGES = [F(numbers) for numbers in itertools.product([0, 0.1, -0.7], [0.3, 1, 2.2], [0.02, 0.1, 0.3])]


def test_a_tflite_range_is_counted_in_its_own_precision(device, tmp_path):
    model = one("RANGE", [given(F(0)) for _ in range(3)]).load(tmp_path, device)
    assert_close(model(F(0), F(1), F(0.02)), np.arange(50) / 50, F)
    assert_close(model(F(1), F(0), F(-0.02)), 1 - np.arange(50) / 50, F)
    with pytest.raises(ValueError, match="has no end"):
        one("RANGE", [stored(F(number)) for number in (0, 1, 0)]).load(tmp_path)


def test_ranges_are_as_long_as_in_each_formats_own_runtime(tmp_path):
    for numbers in (*RANGES, *(-numbers for numbers in RANGES)):
        network = one("RANGE", [stored(number) for number in numbers])
        assert_close(network.load(tmp_path)(), litert(bytes(network), [])[0])
        model = model_of(
            [node("Range", list("abc"), ["y"])], {}, constants=dict(zip("abc", numbers, strict=True))
        )
        assert_close(run(model), by_onnxruntime(model)[0])


def test_a_tflite_cast_of_floats_saturates(device, tmp_path):
    network, x = Model(), given(F([-5, 300, 3e9, -np.inf, np.nan, 2.9]))
    for dtype in (np.uint8, np.int32):
        network.add("CAST", [x], result(dtype))
    narrow, wide = network.load(tmp_path, device)(x.values)
    assert_equal(narrow, [0, 255, 255, 0, 255, 2], np.uint8)
    assert_equal(wide, [-5, 300, 2**31 - 1, -(2**31), 2**31 - 1, 2], np.int32)


@pytest.mark.parametrize("source", ["bool", *INTEGERS, "float16", "float32", "float64", "complex64"])
def test_every_tflite_cast_of_constants_agrees_with_litert(source, tmp_path):
    edges = [
        sign * 2.0**bits + step for sign in (1, -1) for bits in (7, 8, 15, 16, 31, 32, 63) for step in (-1, 0)
    ]
    with np.errstate(all="ignore"):
        x = np.array([0, -0.7, 2.9, -5, 300, 1e30, np.inf, -np.inf, np.nan, *edges]).astype(source)
    network, x = Model(), stored(x + 1j if source == "complex64" else x)
    for target in ("bool", *INTEGERS, "float16", "float32", "float64", "complex64"):
        network.add("CAST", [x], result(target))
    for ours, theirs in zip(network.load(tmp_path)(), litert(bytes(network), []), strict=True):
        assert_equal(ours, theirs, theirs.dtype)


@pytest.mark.parametrize(
    ("scales", "wanted"),
    [
        ((1, [1, 0], 1), [15, 0]),
        ((1, 0, 1), [0, 0]),
        ((0, [1, 1], 1), [0, 0]),
        ((1, [1, 0], 0), [127, 0]),
        ((1, [2.0**-140, 2.0**-139], 2.0**-140), [15, 70]),
        ((1, [-1, 0], 1), [-15, 0]),
    ],
)
def test_quantized_products_take_any_scale(device, scales, wanted):
    x, w, zero = np.int8(5), np.int8([3, 7]), np.int8(0)
    a, b, y = map(F, scales)
    for kind, x_shape, w_shape in [
        ("QLinearConv", (1,) * 4, (2, 1, 1, 1)),
        ("QLinearMatMul", (1, 1), (1, 2)),
    ]:
        image = x.reshape(x_shape)
        model = one_node(kind, image, a, zero, w.reshape(w_shape), b, np.zeros(b.shape, np.int8), y, zero)
        assert_equal(run(model, image, device=device).ravel(), wanted, np.int8)


def test_a_convolution_between_quantizing_nodes_takes_a_scale_of_zero(device):
    nodes = [
        node("DequantizeLinear", ["x", "one", "zero"], ["image"]),
        node("DequantizeLinear", ["w", "scales", "zeros"], ["weights"], axis=0),
        node("Conv", ["image", "weights"], ["sums"]),
        node("QuantizeLinear", ["sums", "one", "zero"], ["y"]),
    ]
    x, w = np.full((1, 1, 1, 1), 5, np.int8), np.int8([3, 7]).reshape(2, 1, 1, 1)
    constants = dict(w=w, one=F(1), zero=np.int8(0), scales=F([1, 0]), zeros=np.int8([0, 0]))
    assert_equal(run(model_of(nodes, {"x": x}, constants=constants), x, device=device).ravel(), [15, 0])


@pytest.mark.parametrize(("scale", "wanted"), [([1, 0], [15, 0]), ([0, 0], [0, 0]), (0, [0, 0])])
def test_tflite_weights_take_a_scale_of_zero(device, scale, wanted, tmp_path):
    x, w = np.full((1, 1, 1, 1), 5, np.int8), np.int8([3, 7]).reshape(2, 1, 1, 1)
    network = one(
        "CONV_2D", [given(x, 1.0), stored(w, scale), [0, 0]], result(np.int8, 1.0), window("Conv2D")
    )
    assert_equal(network.load(tmp_path, device)(x).ravel(), wanted, np.int8)
    network = one("FULLY_CONNECTED", [F([[5]]), stored(w.reshape(2, 1), scale), None])
    np.testing.assert_allclose(network.load(tmp_path, device)(F([[5]])), [wanted], atol=1e-30)


@pytest.mark.parametrize(
    ("kind", "constants", "attribute", "shape"),
    [
        ("Pad", [NONE, None, NONE], None, (1, 2, 1)),
        ("CenterCropPad", [NONE], "axes", (1, 2, 1)),
        ("Resize", [None, F([])], "axes", (1, 2, 1)),
        ("Slice", [NONE, NONE, NONE], None, (1, 2, 1)),
        ("Unsqueeze", [NONE], None, (1, 2, 1)),
        ("Transpose", [], "perm", (1, 2, 1)),
        ("Squeeze", [NONE], None, (2,)),
    ],
)
def test_empty_axes(device, kind, constants, attribute, shape):
    model = one_node(kind, x := F([[[1], [2]]]), *constants)
    if attribute:
        model.graph.node[0].attribute.add(name=attribute, type=AttributeProto.INTS)
    assert_equal(run(model, x, device=device), x.reshape(shape))


def test_empty_axes_in_tflite(tmp_path):
    for operator in ("SUM", "MEAN", "REDUCE_MAX", "REVERSE_V2"):
        assert_equal(one(operator, [x := F([[1, 2]]), []]).load(tmp_path)(x), x)
