"""Small valid models of both formats, for `mutations.py` to damage."""

import numpy as np
import tflite_writer as tf
from helpers import any_values, normal, positive
from onnx import helper, numpy_helper
from onnx_models import graph_of, model_of, node, one_node, value
from test_onnx_operators import IMAGE, NODES
from test_tflite_detection import detector
from test_tflite_files import axis, small_network, sparse
from tflite_cases import CASES, MATRIX, window

F = np.float32
BYTES, W, W8 = any_values(IMAGE.shape, "uint8"), normal((6, 4, 3, 3)), any_values((6, 4, 3, 3), "int8")
IN = (F(0.02), np.uint8(120))
OUT = (F(0.2), np.uint8(9))
FILTERS = (positive((6,)) / 99, np.zeros(6, np.int8))
WINDOW = dict(kernel_shape=[3, 3], strides=[1, 2], pads=[1, 0, 1, 1], dilations=[1, 1])


def onnx_nodes():
    for kind, constants, attributes in NODES:
        yield one_node(kind, IMAGE, *constants, **{k: v for k, v in attributes.items() if k != "peer"})
    for kind, constants, attributes in [
        ("Conv", [W, normal((6,))], dict(group=1, **WINDOW)),
        ("ConvTranspose", [normal((4, 2, 3, 3))], dict(output_padding=[0, 1], group=2, **WINDOW)),
        ("ConvTranspose", [normal((4, 2, 3, 3))], dict(output_shape=[14, 12], strides=[2, 2])),
        ("MaxPool", [], dict(outputs=2, ceil_mode=1, **WINDOW)),
        ("AveragePool", [], dict(count_include_pad=1, ceil_mode=1, **WINDOW | dict(dilations=[2, 1]))),
        ("LpPool", [], dict(p=3, **WINDOW)),
        ("GlobalAveragePool", [], {}),
        ("GlobalLpPool", [], dict(p=2)),
        ("MaxUnpool", [np.zeros(IMAGE.shape, np.int64)], dict(kernel_shape=[2, 2], strides=[2, 2])),
        ("BatchNormalization", list(positive((4, 4))), dict(epsilon=0.1)),
        ("InstanceNormalization", list(positive((2, 4))), {}),
        ("LpNormalization", [], dict(axis=1, p=1)),
        ("Resize", [None, F([1, 1, 2, 1.5])], dict(mode="linear")),
        ("Resize", [None, None, [3, 4]], dict(mode="cubic", antialias=1, axes=[2, 3])),
        ("Reshape", [[0, -1, 6]], dict(allowzero=0)),
        ("Transpose", [], dict(perm=[0, 2, 3, 1])),
        ("Concat", [IMAGE], dict(axis=1)),
        ("Split", [], dict(axis=1, num_outputs=2, outputs=2)),
        ("Expand", [[3, 1, 1, 1, 1]], {}),
        ("Tile", [[1, 2, 1, 2]], {}),
        ("DepthToSpace", [], dict(blocksize=2)),
        ("Trilu", [np.int64(1)], dict(upper=0)),
        ("Cast", [], dict(to=6)),
        ("CumSum", [np.int64(1)], dict(exclusive=1)),
        ("ArgMax", [], dict(axis=1, select_last_index=1)),
        ("GatherND", [[[0, 1], [1, 3]]], dict(batch_dims=0)),
        ("ScatterND", [[[0, 1, 2]], normal((1, 6))], dict(reduction="add")),
        ("ScatterElements", [[[[[1]]]], F([[[[2]]]])], dict(axis=2)),
        ("OneHot", [np.int64(3), F([0, 1])], dict(axis=1)),
        ("ReverseSequence", [[1, 2, 2, 1]], dict(batch_axis=1, time_axis=0)),
        ("Compress", [[True, False]], dict(axis=0)),
        ("Unique", [], dict(axis=1, outputs=4)),
        ("Attention", [IMAGE, IMAGE], dict(is_causal=1, opset=23)),
    ]:
        yield one_node(kind, IMAGE, *constants, **attributes)
    yield one_node("Gemm", [3, 4], normal((5, 4)), normal((5,)), transB=1, alpha=2.0)
    for kind, sizes in dict(Reshape=[1, 1], Expand=[1, 1], ReduceMax=[1], Pad=[1] * 4, TopK=[1]).items():
        outputs = ["y", "places"][: 1 + (kind == "TopK")]
        yield model_of(
            [node(kind, ["x", "sizes"], outputs)], {"x": [1, 1], "sizes": np.int64(sizes)}, outputs
        )
    yield one_node("Det", [2, 3, 3])
    yield one_node("EyeLike", [3, 4], k=1, dtype=1)
    yield one_node("DFT", [1, 8, 1], np.int64(8), axis=1, onesided=1)
    yield one_node("STFT", [1, 16, 1], np.int64(2), positive((4,)), np.int64(4))
    yield one_node("Col2Im", [1, 4, 9], [4, 4], [2, 2], strides=[1, 1])
    yield one_node("NonMaxSuppression", [1, 5, 4], normal((1, 2, 5)), [3], F([0.5]), F([0]))
    for kind, gates in dict(RNN=1, GRU=3, LSTM=4).items():
        weights = normal((1, 3 * gates, 5)), normal((1, 3 * gates, 3)), normal((1, 6 * gates))
        yield one_node(
            kind, [4, 2, 5], *weights, np.int32([4, 2]), normal((1, 2, 3)), hidden_size=3, outputs=2
        )
    yield one_node("QLinearConv", BYTES, *IN, W8, *FILTERS, *OUT, np.arange(6, dtype=np.int32), **WINDOW)
    yield one_node("QLinearMatMul", BYTES, *IN, any_values((6, 6), "int8"), *FILTERS, *OUT)
    yield one_node("ConvInteger", BYTES, W8, IN[1], np.int8(1))
    yield one_node("MatMulInteger", BYTES, any_values((6, 6), "int8"), IN[1], FILTERS[1])
    yield one_node("DequantizeLinear", BYTES, positive((2, 2, 7, 6)), block_size=2, axis=1, opset=21)
    yield one_node("QLinearAdd", BYTES, *IN, BYTES, *IN, *OUT, domain="com.microsoft")
    yield one_node("QGemm", BYTES[0, 0], *IN, any_values((6, 6), "int8"), *FILTERS, domain="com.microsoft")
    microsoft, cache, angles = dict(domain="com.microsoft"), normal((1, 1, 2, 4)), normal((9, 2))
    yield one_node("Attention", [1, 3, 4], normal((4, 12)), None, np.int32([2]), num_heads=2, **microsoft)
    yield one_node(
        "GroupQueryAttention", [1, 1, 16], None, None, cache, cache, np.int32([2]), np.int32(3), angles, angles,
        num_heads=2, kv_num_heads=1, do_rotary=1, outputs=3, **microsoft,
    )  # fmt: skip
    nibbles = any_values((3, 2, 8), "uint8")
    yield one_node("MatMulNBits", [1, 32], nibbles, normal((6,)), K=32, N=3, block_size=16, **microsoft)
    yield one_node("GatherBlockQuantized", nibbles[:, 0], [1], normal((3, 1)), block_size=16, **microsoft)
    yield one_node("LinearRegressor", [2, 2], coefficients=[1.0, 2.0], intercepts=[3.0], domain="ai.onnx.ml")
    yield one_node("Multinomial", [2, 3], sample_size=2)
    yield one_node("DeformConv", [1, 2, 3, 3], normal((2, 2, 2, 2)), normal((1, 8, 2, 2)))


def onnx_graphs():
    for batch in (2, "n"):
        nodes = [
            node("DequantizeLinear", ["x", "s", "z"], ["a"]),
            node("DequantizeLinear", ["w", "ws", "wz"], ["b"], axis=0),
            node("Conv", ["a", "b"], ["c"], **WINDOW),
            node("QuantizeLinear", ["c", "s", "z"], ["y"]),
        ]
        constants = dict(zip(["s", "z", "w", "ws", "wz"], [*IN, W8, *FILTERS], strict=True))
        yield (model := model_of(nodes, {"x": BYTES}, constants=constants))
        model.graph.input[0].CopyFrom(value("x", [batch, 4, 7, 6], np.uint8))
        nodes = [
            node("Conv", ["x", "w"], ["a"], **WINDOW),
            node("MaxPool", ["a"], ["b"], kernel_shape=[2, 2]),
            node("Shape", ["b"], ["batch"], end=1),
            node("Constant", [], ["rest"], value_ints=[-1]),
            node("Concat", ["batch", "rest"], ["flat"], axis=0),
            node("Reshape", ["b", "flat"], ["c"]),
            node("Softsign", ["c"], ["y"]),
        ]
        yield model_of(nodes, {"x": [batch, 4, 7, 6]}, constants={"w": W})
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        node("Sub", ["x", "mean"], ["centered"]),
        node("Pow", ["centered", "two"], ["square"]),
        node("ReduceMean", ["square"], ["variance"], axes=[-1]),
        node("Add", ["variance", "eps"], ["safe"]),
        node("Sqrt", ["safe"], ["deviation"]),
        node("Div", ["centered", "deviation"], ["unit"]),
        node("Mul", ["unit", "gain"], ["y"]),
    ]
    yield model_of(nodes, {"x": [2, 3]}, constants=dict(two=F(2), eps=F(0.1), gain=normal((3,))), opset=13)
    nodes = [
        node("Range", ["zero", "three", "one"], ["steps"]),
        node("ConstantOfShape", ["shape"], ["fill"], value=numpy_helper.from_array(F([2]))),
        node("Greater", ["x", "steps"], ["mask"]),
        node("Where", ["mask", "x", "fill"], ["y"]),
    ]
    yield model_of(nodes, {"x": [2, 3]}, constants=dict(zero=F(0), three=F(3), one=F(1), shape=[2, 1]))
    nodes = [
        node("SplitToSequence", ["x", "one"], ["rows"], axis=0),
        node("SequenceAt", ["rows", "one"], ["row"]),
        node("SequenceInsert", ["rows", "row", "one"], ["more"]),
        node("SequenceErase", ["more"], ["fewer"]),
        node("ConcatFromSequence", ["fewer"], ["y"], axis=1),
    ]
    yield model_of(nodes, {"x": [2, 3]}, constants={"one": np.int64(1)})
    steps = [node("Add", ["total", "x"], ["next"]), node("Neg", ["next"], ["row"])]
    results = [value("next", [3]), value("row", [3])]
    body = graph_of(
        steps, {"i": np.int64(0), "on": np.True_, "total": [3]}, [value("on", [], bool), *results]
    )
    loop = node("Loop", ["count", "flag", "x"], ["y", "rows"], body=body)
    yield model_of([loop], {"x": [3]}, ["y", "rows"], {"count": np.int64(3), "flag": np.True_})
    body = graph_of(steps, {"total": [3], "x": [3]}, results)
    scan = node("Scan", ["first", "xs"], ["y", "rows"], body=body, num_scan_inputs=1, scan_input_axes=[0])
    yield model_of([scan], {"first": [3], "xs": [4, 3]}, ["y", "rows"])
    branches = {
        f"{name}_branch": graph_of(
            [node(kind, ["x", "w"], [name])], {}, [value(name, [3])], {"w": normal((3,))}
        )
        for name, kind in (("then", "Add"), ("else", "Mul"))
    }
    yield model_of([node("If", ["flag"], ["y"], **branches)], {"x": [3], "flag": np.True_})
    yield model_of([node("If", ["flag"], ["y"], **branches)], {"x": [3]}, constants={"flag": np.True_})
    inner = node("Softmax", ["a"], ["b"])
    inner.attribute.append(helper.make_attribute_ref("axis", 2, ref_attr_name="along"))
    function = helper.make_function(
        "ours", "F", ["a"], ["b"], [inner], [helper.make_opsetid("", 19)], ["along"]
    )
    yield model_of([node("F", ["x"], ["y"], domain="ours", along=0)], {"x": [2, 3]}, functions=[function])


def onnx_samples():
    return [*onnx_nodes(), *onnx_graphs()]


def tflite_samples():
    models = [tf.one(case.operator, case.inputs, case.results(), case.options) for case in CASES]
    x, y = tf.given(any_values((2, 7, 6, 4), "int8"), 0.02, 3), tf.result(np.int8, 0.2, -5)
    w, bias = tf.stored(any_values((6, 3, 3, 4), "int8"), FILTERS[0]), [0] * 6
    models += [
        tf.one("CONV_2D", [x, w, bias], y, window("Conv2D")),
        tf.one("TRANSPOSE_CONV", [[2, 7, 6, 6], w, x, bias], y, window("TransposeConv")),
        tf.one("FULLY_CONNECTED", [x, tf.stored(any_values((6, 4), "int8"), 0.1), bias], y),
        tf.one("FULLY_CONNECTED", [MATRIX, tf.stored(any_values((6, 8), "int8"), FILTERS[0]), None]),
        tf.one("AVERAGE_POOL_2D", [x], y, window("Pool2D", filter_height=2, filter_width=2)),
        tf.one("RESIZE_BILINEAR", [x, [3, 4]], y),
        tf.one("GATHER", [x, [1, 0]], y),
        tf.one("GATHER_ND", [x, [[1, 0]]], y),
        tf.one("MEAN", [x, [1, 2]], y),
        tf.one("PAD", [x, [[0, 1]] * 4], y),
        *(tf.one(operator, [x, x], y) for operator in ("ADD", "MUL", "CONCATENATION")),
        *(tf.one(operator, [x], y) for operator in ("QUANTIZE", "LOGISTIC")),
        sparse(12, [4, 6], [0, 1, 2, 3], [0, 1], axis(2), axis(0, [0, 1, 2], [1, 0]), axis(2), axis(3)),
        detector(),
        *[small_network()] * 8,
    ]
    return [model.root for model in models]
