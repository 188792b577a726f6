"""Attributes and opsets that ONNX's suite leaves out, on seeded data, against ONNX Runtime."""

import itertools
import random
import re

import numpy as np
import pytest
from helpers import ROOT, any_values, assert_close, assert_equal, normal, positive
from onnx import helper
from onnx_models import by_onnxruntime, by_reference, graph_of, model_of, node, one_node, value

import nnops as nn
from nnops._formats.onnx.building import EXPANSIONS, OPERATORS

AUTO_PADS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
IMAGE = normal((2, 4, 7, 6))


def agrees(model, device="cpu", peer=by_onnxruntime, **inputs):
    results = nn.onnx.Backend.run_model(model, inputs, device)
    for result, wanted in zip(results, peer(model, **inputs), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), model.graph.node
        np.testing.assert_allclose(result, wanted, rtol=2e-5, atol=2e-5, err_msg=str(model.graph.node))


def check(kind, x, *constants, device="cpu", peer=by_onnxruntime, **attributes):
    agrees(one_node(kind, x, *constants, **attributes), device, peer, x=x)


def draws(count):
    return map(random.Random, range(count))


def window(draw, rank, smallest=1):
    kernel = [draw.randint(smallest, 3) for _ in range(rank)]
    attributes = dict(kernel_shape=kernel, auto_pad=draw.choice(AUTO_PADS))
    # ONNX Runtime departs from the standard where "same" meets a dilation, or a stride above the kernel.
    is_same = "SAME" in attributes["auto_pad"]
    attributes["strides"] = [draw.randint(1, k if is_same else 3) for k in kernel]
    attributes["dilations"] = [1 if is_same else draw.randint(1, 2) for _ in kernel]
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [draw.randrange(k) for k in kernel * 2]
    return attributes


def image(draw, rank):
    return normal((2, 4, *(draw.randint(6, 9) for _ in range(rank))))


def test_convolutions(device):
    for draw in draws(25):
        attributes, group = window(draw, rank := draw.randint(1, 2)), draw.choice([1, 2])
        w, bias = normal((6, 4 // group, *attributes["kernel_shape"])), draw.choice([None, normal((6,))])
        check("Conv", image(draw, rank), w, bias, device=device, group=group, **attributes)


def test_transposed_convolutions():
    for draw in draws(25):
        attributes, group = window(draw, rank := draw.randint(1, 2)), draw.choice([1, 2])
        x, w = image(draw, rank), normal((4, 3, *attributes["kernel_shape"]))
        if attributes["auto_pad"] == "NOTSET":
            attributes["output_padding"] = [draw.randrange(stride) for stride in attributes["strides"]]
            if draw.random() < 0.5:
                del attributes["pads"]
                attributes["output_shape"] = [
                    (n - 1) * s for n, s in zip(x.shape[2:], attributes["strides"], strict=True)
                ]
        check("ConvTranspose", x, w, normal((3 * group,)), group=group, **attributes)


def test_pooling(device):
    for draw in draws(40):
        attributes = window(draw, rank := draw.randint(1, 3)) | dict(
            ceil_mode=draw.randint(0, 1), device=device
        )
        x, counts_padding = image(draw, rank), draw.randint(0, 1)
        check("MaxPool", x, outputs=draw.randint(1, 2), storage_order=draw.randint(0, 1), **attributes)
        check("LpPool", x, p=draw.randint(1, 3), **attributes)
        if counts_padding and attributes["ceil_mode"]:  # the dilated kind is in the suite
            del attributes["dilations"]
        check("AveragePool", x, count_include_pad=counts_padding, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(mode):
    coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for draw in draws(60):
        attributes = dict(mode=mode, coordinate_transformation_mode=draw.choice(coordinates))
        if mode == "nearest":
            attributes["nearest_mode"] = draw.choice(
                ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
            )
        else:
            attributes |= dict(antialias=draw.randint(0, 1), cubic_coeff_a=draw.choice([-0.5, -0.75]))
            attributes["exclude_outside"] = draw.randint(0, 1)
        scales = sizes = None
        if draw.random() < 0.5:
            scales = np.float32([draw.choice([0.25, 0.5, 1, 1.5, 2, 2.25]) for _ in range(2)])
        else:
            sizes = [draw.choice([1, 2, 4, 8, 16]) for _ in range(2)]
        axes = draw.choice([[2, 3], [3, 2], [1, 2], [0, 3]])
        peer = by_reference
        if attributes["coordinate_transformation_mode"] == "half_pixel_symmetric":
            # Both peers misround its whole positions: the reference always, and ONNX Runtime for the nearest.
            if mode == "nearest":
                continue
            axes, peer, attributes["exclude_outside"] = [2, 3], by_onnxruntime, attributes["antialias"]
        check("Resize", normal((4, 4, 7, 6)), None, scales, sizes, axes=axes, peer=peer, **attributes)


@pytest.mark.parametrize("scale", [2, 1.5, 0.7, 1 / 3, 0.6, 1.1])
def test_scales_that_float32_rounds_resize_as_in_onnxruntime(scale):
    x, scales = normal((1, 2, 10, 9)), np.float32([1, 1, scale, scale])
    for mode in ("nearest", "linear"):
        check("Resize", x, scales, mode=mode, opset=10)
        check(
            "Resize",
            x,
            None,
            scales,
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        if scale > 1:
            check("Upsample", x, scales, mode=mode, opset=9)
            check("Upsample", x, scales=scales.tolist(), mode=mode, opset=7)


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(kind, gates):
    for draw in draws(12):
        attributes = dict(hidden_size=3, direction=draw.choice(["forward", "reverse", "bidirectional"]))
        sides = 1 + (attributes["direction"] == "bidirectional")
        state = normal((sides, 2, 3))
        optional = [normal((sides, 6 * gates)), np.int32([4, 2]), state] + [-state, normal((sides, 9))] * (
            gates == 4
        )
        if draw.random() < 0.4:
            names = ["HardSigmoid", "Softsign", "Tanh"][: {1: 1, 3: 2, 4: 3}[gates]] * sides
            attributes |= dict(
                activations=names, activation_alpha=[0.3] * sides, activation_beta=[0.4] * sides
            )
        if draw.random() < 0.3:
            attributes["clip"] = 0.7
        if gates > 1 and draw.random() < 0.4:
            attributes["input_forget" if gates == 4 else "linear_before_reset"] = 1
        weights = [normal((sides, 3 * gates, n)) / 2 for n in (5, 3)] + [
            draw.choice([None, x]) for x in optional
        ]
        check(kind, normal((4, 2, 5)), *weights, outputs=2 + (gates == 4), **attributes)


F = np.float32
NODES = [
    ("Softmax", [], dict(opset=11)),
    ("Softmax", [], dict(opset=9, axis=2)),
    ("LogSoftmax", [], dict(opset=11, axis=-2)),
    ("Hardmax", [], dict(opset=11, axis=2)),
    ("Clip", [], dict(opset=9, min=-0.5, max=0.25)),
    ("Clip", [], dict(opset=9, max=0.25)),
    ("Clip", [None, F(0.5)], dict(opset=11)),
    ("Pad", [], dict(opset=9, pads=[0, 1, 2, 0, 1, 0, 0, 3], value=1.5)),
    ("Pad", [], dict(opset=10, pads=[0, 0, 2, 1, 0, 0, 1, 3], mode="reflect")),
    ("Pad", [[0, -1, 2, -2, 0, 1, -3, -1], F(2)], dict(opset=11)),
    ("Pad", [[-2, 2, 1, -1], None, [-1, 2]], dict(mode="edge")),
    ("Unsqueeze", [], dict(opset=11, axes=[-1, 1])),
    ("Flatten", [], dict(opset=9, axis=4)),
    ("Slice", [], dict(opset=9, starts=[1, -100], ends=[2**62, -1], axes=[3, 2])),
    ("Slice", [[-100, 2**63 - 1], [-200, -(2**63)], [2, -1], [-1, -2]], {}),
    ("Split", [], dict(opset=11, axis=-2, split=[3, 0, 4], outputs=3)),
    ("Split", [], dict(opset=9, axis=1, outputs=2)),
    ("TopK", [], dict(opset=9, k=2, axis=2, outputs=2)),
    ("ReduceSum", [], dict(opset=11, axes=[0, -1], keepdims=0)),
    ("ReduceMean", [], dict(opset=13, axes=[2, 3])),
    ("ReduceL2", [], dict(opset=9)),
    ("ReduceLogSumExp", [], dict(opset=13, axes=[1])),
    ("Dropout", [], dict(opset=9, ratio=0.3)),
    ("Dropout", [F(0.3), False], {}),
    ("LRN", [], dict(size=4, alpha=0.5, peer=by_reference)),
    ("PRelu", [normal((4, 1, 1))], dict(opset=9)),
    ("PRelu", [normal((6,))], {}),
    ("PRelu", [F([0.2])], {}),
    ("HardSigmoid", [], dict(alpha=1 / 6)),
    ("Shrink", [], dict(opset=9, bias=0.2)),
    ("Softsign", [], dict(opset=9)),
    ("ThresholdedRelu", [], dict(opset=10, alpha=0.3)),
    ("Celu", [], dict(opset=12, alpha=0.5)),
    ("MeanVarianceNormalization", [], dict(opset=9, axes=[2, 3])),
    ("LayerNormalization", [normal((6,)), normal((7, 1))], dict(axis=2, peer=by_reference)),
    ("GroupNormalization", [normal((2,)), positive((2,))], dict(opset=18, num_groups=2)),
    ("Pow", [F(2)], {}),
    ("Mod", [F(-0.3)], dict(fmod=1)),
    ("Gather", [np.int64(-1)], dict(axis=2)),
    ("GatherElements", [np.int32([[[[-1, 0]]]])], dict(axis=1)),
    ("MatMul", [normal((6, 3))], {}),
    ("MatMul", [normal((6,))], {}),
    ("Einsum", [normal((7, 5)), normal((1, 4, 5, 6))], dict(equation="...hw, hk, ...kw -> k...")),
    ("Einsum", [normal((4, 4))], dict(equation="nchw,cc")),
    ("QuantizeLinear", [positive((7,)) / 50, any_values((7,), "int8")], dict(axis=-2)),
    ("DynamicQuantizeLinear", [], dict(outputs=3)),
    ("GridSample", [normal((2, 3, 3, 2)) * 2], dict(mode="bicubic", padding_mode="reflection", opset=16)),
    ("RoiAlign", [F([[0, 1, 9, 5], [-3, 2, 2, 2]]), [1, 0]], dict(opset=10, output_height=2, output_width=3)),
]


@pytest.mark.parametrize(("kind", "constants", "attributes"), NODES, ids=[case[0] for case in NODES])
def test_node(kind, constants, attributes):
    check(kind, IMAGE, *constants, **attributes)


def test_batch_norm_takes_a_vector_as_one_channel():
    check("BatchNormalization", normal((5,)), *F([[2], [3], [0.5], [4]]))


def test_integers_divide_towards_zero_and_keep_their_dtype():
    x = np.int32([[7, -7, 6], [-6, 0, -1]])
    for kind, other in itertools.product(["Div", "Mod", "Max"], [np.int32(-2), np.int32([2, -3, 4])]):
        check(kind, x, other)
    for kind in ("ReduceMean", "ReduceSum", "ReduceL2", "ReduceProd", "CumSum"):
        check(kind, x, [1])
    check("Relu", x)
    check("Squeeze", x[None, :, None], opset=9, axes=[2])
    check("Squeeze", x[None, :, None])


def test_quantized_products_with_constant_parameters(device):
    x, w = any_values((2, 4, 7, 6), "uint8"), any_values((6, 4, 3, 3), "int8")
    inputs = F(0.02), np.uint8(120), w, positive((6,)) / 100, np.zeros(6, np.int8), F(0.2), np.uint8(9)
    matrix = w.reshape(6, -1)[:, :6].copy()
    for model in (
        one_node(
            "QLinearConv", x, *inputs, np.int32(range(-300, 300, 100)), auto_pad="SAME_LOWER", strides=[2, 1]
        ),
        one_node("QLinearMatMul", x, *inputs[:2], matrix, *inputs[3:]),
    ):
        (y,), (wanted,) = nn.onnx.Backend.run_model(model, [x], device), by_reference(model, x=x)
        assert abs(y.astype(int) - wanted).max() <= 1 < len(np.unique(y)) / 20
    check("MatMulInteger", x, matrix, np.uint8(3), any_values((6,), "int8"), device=device, peer=by_reference)


def test_shapes_are_worked_out_on_the_host_for_each_size(device):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["batch"]),
        node("Concat", ["batch", "rest"], ["flat"], axis=0),
        node("Reshape", ["x", "flat"], ["rows"]),
        node("ConstantOfShape", ["shape"], ["zeros"]),
        node("Neg", ["rows"], ["y"]),
    ]
    model = model_of(nodes[::-1], {"x": ["n", 2, "w"]}, ["y", "zeros"], {"first": [0], "rest": [-1]})
    prepared = nn.onnx.Backend.prepare(model, device)
    for shape in ((1, 2, 3), (4, 2, 5), (1, 2, 3)):
        y, zeros = prepared.run(x := normal(shape))
        assert_equal(y, -x.reshape(len(x), -1))
        assert_equal(zeros, np.zeros(shape), np.float32)


def test_branches_and_loops_read_values_from_outside(device):
    body = graph_of(
        [
            node("Add", ["total", "half"], ["next"]),
            node("ReduceMax", ["next"], ["most"], keepdims=0),
            node("Less", ["most", "limit"], ["goes_on"]),
        ],
        {"i": np.int64(0), "condition": np.True_, "total": [3]},
        [value("goes_on", [], bool), value("next", [3]), value("most", [])],
    )
    branches = {
        f"{name}_branch": graph_of([node(op, ["sum"], [name])], {}, [value(name, [3])])
        for name, op in (("then", "Neg"), ("else", "Abs"))
    }
    nodes = [
        node("Mul", ["x", "factor"], ["half"]),
        node("Loop", ["count", "", "x"], ["fixed", "unused"], body=body),
        node("Loop", ["count", "flag", "x"], ["sum", "history"], body=body),
        node("If", ["flag"], ["y"], **branches),
    ]
    constants = {"factor": F(0.5), "limit": F(9), "count": np.int64(6)}
    model = model_of(nodes, {"x": [3], "flag": np.True_}, ["y", "history"], constants)
    for x, flag in itertools.product([F([1, 2, 3]), F([-1, -2, -3])], [True, False]):
        agrees(model, device, x=x, flag=np.array(flag))


def test_a_models_own_functions_take_attributes_and_defaults():
    leaky = node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="slope"))
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ours", 1)]
    default = [helper.make_attribute("slope", 0.5)]
    inner = helper.make_function("ours", "Leaky", ["a"], ["b"], [leaky], opsets, attribute_protos=default)
    calls = [
        node("Leaky", ["a"], ["b"], domain="ours"),
        node("Leaky", ["b"], ["c"], domain="ours", slope=0.25),
    ]
    outer = helper.make_function("ours", "Twice", ["a"], ["c"], calls, opsets)
    model = model_of([node("Twice", ["x"], ["y"], domain="ours")], {"x": [2]}, functions=[inner, outer])
    assert_equal(nn.onnx.Backend.run_model(model, [F([-8, 3])])["y"], [-1, 3])


def test_an_index_out_of_range_raises_on_every_call(device):
    model = model_of(
        [node("Gather", ["table", "x"], ["y"])], {"x": np.int64([0])}, constants={"table": normal((3, 2))}
    )
    prepared = nn.onnx.Backend.prepare(model, device)
    assert_equal(prepared.run([[-1]])[0], normal((3, 2))[2:])
    with pytest.raises(IndexError, match="3"):
        prepared.run([[3]])


def test_the_manual_lists_every_operator():
    page = (ROOT / "docs" / "models.md").read_text()
    assert {name.rpartition(".")[2] for name in OPERATORS | EXPANSIONS} <= set(re.findall(r"\w+", page))


def test_a_deformable_convolution(device):
    x, shifts = normal((2, 4, 7, 6)), 2 * normal((2, 2 * 6 * 2, 4, 5))
    options = dict(group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2])
    model = one_node(
        "DeformConv", x, normal((6, 2, 3, 2)), shifts, normal((6,)), normal((2, 12, 4, 5)), **options
    )
    assert_close(nn.load_model(model, device=device)(x), *by_onnxruntime(model, x=x), np.float32)
