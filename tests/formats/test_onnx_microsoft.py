"""What ONNX Runtime's optimisers and quantizers write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from helpers import any_values, assert_close, heavy_peer, normal, positive
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from onnx_models import by_onnxruntime, model_of

import nnops as nn

F, I32, U8 = np.float32, np.int32, np.uint8
X, ROW, OTHER_ROW = normal((2, 5, 16)), normal((16,)), normal((16,), seed=1)
IMAGE, KERNEL = normal((1, 3, 6, 6)), normal((4, 3, 3, 3))
W, BYTES, SCALES = normal((16, 48)) / 4, any_values((16, 48), "int8") // 2, positive((48,)) / 200
IDS, KEPT = I32([[3, 1, 4, 1, 5], [9, 2, 6, 0, 0]]), I32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
TABLES = [normal((10, 16), seed=seed) for seed in range(3)]
K, V, PAST = normal((2, 7, 16)), normal((2, 7, 16), seed=1), normal((2, 2, 2, 3, 8))
ANGLES = np.outer(np.arange(20), positive((8,)))
COS, SIN = F(np.cos(ANGLES)), F(np.sin(ANGLES))
NIBBLES, BLOCK_SCALES, GROUPS = any_values((7, 3, 16), "uint8"), normal((21,)), I32(np.arange(96) % 3)
IN, OUT = [F(0.02), U8(120)], [F(0.05), U8(100)]


def microsoft(kind, inputs, outputs=1, domain="com.microsoft", opset=14, **attributes):
    """Its first input is the model's, and the rest are constants. `outputs` is their number, or their names."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    constants = {name: x for name, x in zip(names[1:], inputs[1:], strict=True) if name}
    nodes = [node(kind, names, results, domain=domain, **attributes)]
    model = model_of(nodes, {"x0": inputs[0]}, filter(None, results), constants, opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def check(proto, device="cpu", bound=1e-5, **inputs):
    model = nn.load_model(proto, device=device)
    results = model(inputs)
    for y, wanted in zip(
        results if isinstance(results, tuple) else [results], by_onnxruntime(proto, **inputs), strict=True
    ):
        if wanted.dtype.itemsize == 1:
            assert y.shape == wanted.shape
            assert abs(y.astype(int) - wanted).max() <= 1
        else:
            assert_close(y, wanted, wanted.dtype, bound)
    return model


def four_bits(name, values, code=TensorProto.INT4):
    return helper.make_tensor(name, code, values.shape, values.ravel().tolist())


def grouped(tokens, past, last_positions, total, *more, is_packed=False, shares_caches=False):
    """The inputs of a GroupQueryAttention with four heads of 16, and two of keys."""
    batch = len(last_positions)
    q, k, v = (normal((batch, tokens, size), seed=seed) for seed, size in enumerate((64, 32, 32)))
    caches = [normal((batch, 2, past, 16), seed=seed) if past else None for seed in range(2)]
    k, v = (x[:, :0] if shares_caches else x for x in (k, v))
    qkv = [np.concatenate([q, k, v], 2), None, None] if is_packed else [q, k, v]
    return [*qkv, *caches, I32(last_positions), I32(total), *more]


HEADS = dict(num_heads=4, kv_num_heads=2, outputs=3)
CASES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X, ROW], {}),
    ("QuickGelu", [X], {}),
    ("FusedMatMul", [X, K], dict(transB=1, alpha=0.3)),
    ("FusedMatMul", [normal((4, 2, 3)), normal((5, 2, 4))], dict(transA=1, transB=1, transBatchA=1, transBatchB=1)),
    ("FusedGemm", [X[0], W, W[0]], dict(activation="LeakyRelu", activation_alpha=0.2)),
    ("FusedConv", [IMAGE, KERNEL, ROW[:4]], dict(activation="Clip", activation_params=[-1.0, 2.0], strides=[2, 1])),
    ("FusedConv", [IMAGE, KERNEL, ROW[:4], normal((1, 4, 4, 4))], dict(activation="Relu")),
    ("FusedConv", [IMAGE, KERNEL], dict(activation="HardSwish")),
    ("LayerNormalization", [X, ROW, OTHER_ROW], dict(domain="")),
    ("SimplifiedLayerNormalization", [X, ROW], dict(domain="", epsilon=0.1)),
    ("SkipLayerNormalization", [X, X[:1] ** 2, ROW, OTHER_ROW, ROW], dict(outputs=["y", "", "", "sum"])),
    ("SkipSimplifiedLayerNormalization", [X, X**2, ROW], dict(outputs=["y", "", "", "sum"])),
    ("EmbedLayerNormalization", [IDS, KEPT, *TABLES, ROW, OTHER_ROW, KEPT], dict(outputs=3)),
    ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, ROW, ROW, None, IDS[:1]], dict(outputs=2)),
    ("Attention", [X, W, W[0], KEPT], dict(num_heads=2)),
    ("Attention", [X, W, W[0], I32([5, 3]), None, normal((1, 2, 5, 5))], dict(num_heads=2, scale=0.2)),
    ("Attention", [X, W, W[0], I32([5, 4, 1, 0])], dict(num_heads=2, qkv_hidden_sizes=[12, 12, 24])),
    ("Attention", [X, W, W[0], None, PAST], dict(num_heads=2, unidirectional=1, outputs=2)),
    ("MultiHeadAttention", [X, K, V, W[0], I32(normal((2, 5, 7)) > -1)], dict(num_heads=2)),
    ("MultiHeadAttention", [X, X, -X, None, None, None, *PAST], dict(num_heads=2, unidirectional=1, outputs=3)),
    ("MultiHeadAttention", [X[:, :1], K, V], dict(num_heads=2, unidirectional=1)),
    ("MultiHeadAttention", [X, *PAST], dict(num_heads=2)),
    ("GroupQueryAttention", grouped(5, 0, [4], 5), HEADS),
    ("GroupQueryAttention", grouped(1, 6, [6], 7, COS, SIN), HEADS | dict(do_rotary=1)),
    ("GroupQueryAttention", grouped(3, 6, [8], 9, COS, SIN, is_packed=True),
     HEADS | dict(do_rotary=1, rotary_interleaved=1)),
    ("GroupQueryAttention", grouped(1, 6, [6, 3], 7, COS, SIN), HEADS | dict(do_rotary=1)),
    ("GroupQueryAttention", grouped(1, 9, [4], 5), HEADS),
    ("GroupQueryAttention", grouped(6, 0, [5], 6), HEADS | dict(local_window_size=3)),
    ("GroupQueryAttention", grouped(4, 0, [3], 4, *[None] * 4, ROW[:4]), HEADS | dict(softcap=2.0)),
    ("GroupQueryAttention", grouped(3, 0, [2, 2], 3, COS, SIN, np.int64(IDS[:, :3])), HEADS | dict(do_rotary=1)),
    ("GroupQueryAttention", grouped(3, 6, [8], 9, COS, SIN, np.int64(IDS[:1, :3])), HEADS | dict(do_rotary=1)),
    ("GroupQueryAttention", grouped(1, 6, [5], 6, COS, SIN, shares_caches=True), HEADS | dict(do_rotary=1)),
    ("GroupQueryAttention", grouped(3, 6, [5], 6, shares_caches=True), HEADS | dict(local_window_size=4)),
    ("GroupQueryAttention", grouped(6, 6, [5], 6, shares_caches=True), HEADS),
    ("RotaryEmbedding", [X, np.int64([3]), COS[:, :4], SIN[:, :4]], {}),
    ("RotaryEmbedding", [X[:, None], np.int64(IDS), COS[:, :4], SIN[:, :4]],
     dict(interleaved=1, rotary_embedding_dim=8, num_heads=1)),
    ("QuantizeLinear", [X, *IN], {}),
    ("DequantizeLinear", [BYTES, SCALES, np.zeros(48, np.int8)], {}),
    ("DynamicQuantizeMatMul", [X, BYTES, SCALES, None, W[0]], {}),
    ("MatMulIntegerToFloat", [any_values((3, 16), "uint8"), BYTES, F(0.1), SCALES, U8(9), BYTES[0] // 8], {}),
    ("QAttention", [any_values(X.shape, "uint8"), BYTES, W[0], F(0.01), SCALES, KEPT, U8(128)], dict(num_heads=2)),
    ("QEmbedLayerNormalization", [IDS, KEPT, *any_values((3, 10, 16), "uint8"), *any_values((2, 16), "uint8"), KEPT,
     *SCALES[:5], *U8([1, 2, 3, 4, 5])], dict(outputs=2)),
    ("QLinearConv", [any_values((1, 6, 6, 3), "uint8"), *IN, np.int8(KERNEL * 9), F(0.01), np.int8(0), *OUT],
     dict(channels_last=1)),
    ("QLinearGlobalAveragePool", [any_values((1, 6, 6, 3), "uint8"), *IN, *OUT], dict(channels_last=1)),
    ("NhwcMaxPool", [any_values((1, 6, 6, 3), "uint8")], dict(kernel_shape=[2, 3])),
    ("MatMulNBits", [normal((2, 1, 90)), NIBBLES, BLOCK_SCALES], dict(K=90, N=7, block_size=32)),
    ("MatMulNBits", [normal((9, 96)), NIBBLES, BLOCK_SCALES, any_values((14,), "uint8"), None, ROW[:7]],
     dict(K=96, N=7, block_size=32)),
    ("MatMulNBits", [normal((1, 96)), NIBBLES, BLOCK_SCALES, BLOCK_SCALES + 8], dict(K=96, N=7, block_size=32)),
    ("MatMulNBits", [normal((1, 48)), NIBBLES, BLOCK_SCALES], dict(K=48, N=7, block_size=16, bits=8)),
    ("MatMulNBits", [normal((2, 96)), NIBBLES, BLOCK_SCALES, None, GROUPS], dict(K=96, N=7, block_size=32)),
    ("GatherBlockQuantized", [any_values((10, 24), "uint8"), IDS, normal((10, 3))], dict(block_size=16)),
    ("GatherBlockQuantized", [any_values((10, 24), "uint8"), IDS, normal((10, 3)), any_values((10, 2), "uint8")],
     dict(block_size=16)),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_operator(kind, inputs, attributes):
    check(microsoft(kind, inputs, **attributes), x0=inputs[0])


def test_the_attributes_that_onnx_runtime_fills_in_as_it_saves(tmp_path):
    onnxruntime = heavy_peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path := tmp_path / "saved.onnx"), 4
    for kind, (_, inputs, attributes) in {case[0]: case for case in CASES}.items():
        onnxruntime.InferenceSession(microsoft(kind, inputs, **attributes).SerializeToString(), options)
        check(onnx.load(path), x0=inputs[0])


@pytest.mark.parametrize(
    "kind", ["EmbedLayerNormalization", "Attention", "GroupQueryAttention", "MatMulNBits"]
)
def test_on_opencl(kind, cl):
    _, inputs, attributes = [case for case in CASES if case[0] == kind][1]
    check(microsoft(kind, inputs, **attributes), cl, x0=inputs[0])


def test_g_idx_also_picks_the_zero_points():
    """ONNX Runtime's CPU kernel differs here, so the reference is GPTQ's formula."""
    x, packed_zeros = normal((2, 96)), any_values((7, 2), "uint8")
    w, zeros = (F(np.stack([a & 15, a >> 4], -1).reshape(7, -1)) for a in (NIBBLES, packed_zeros))
    real = (w - zeros[:, GROUPS]) * BLOCK_SCALES.reshape(7, 3)[:, GROUPS]
    inputs = [x, NIBBLES, BLOCK_SCALES, packed_zeros, GROUPS, ROW[:7]]
    model = nn.load_model(microsoft("MatMulNBits", inputs, K=96, N=7, block_size=32))
    assert_close(model(x), x @ real.T + ROW[:7], F)


def test_a_quantized_lstm_is_within_the_rounding_of_its_inputs():
    w, r = any_values((2, 16, 20), "int8") // 2, any_values((2, 5, 20), "int8") // 2
    parameters = [SCALES[:40].reshape(2, 20), np.zeros((2, 20), np.int8), SCALES[:2], np.int8([0, 0])]
    inputs = [X, w, r, normal((2, 40)), None, None, None, None, *parameters]
    proto = microsoft("DynamicQuantizeLSTM", inputs, 3, hidden_size=5, direction="bidirectional")
    check(proto, bound=2e-2, x0=X)


@pytest.mark.parametrize(("code", "lowest", "bits"), [("INT4", -8, 4), ("UINT4", 0, 4), ("INT8", -100, 8)])
def test_weights_that_are_dequantized_in_blocks_stay_packed(code, lowest, bits):
    values, code = any_values((70, 9), "uint8") % 16 + I32(lowest), getattr(TensorProto, code)
    constants = dict(
        w=four_bits("w", values, code), zeros=four_bits("zeros", values[:3], code), scales=normal((3, 9))
    )
    nodes = [
        node("DequantizeLinear", ["w", "scales", "zeros"], ["real"], axis=0, block_size=32),
        node("MatMul", ["x", "real"], ["y"]),
    ]
    proto, x = model_of(nodes, {"x": [None, 70]}, constants=constants, opset=21), normal((2, 70))
    real = (values - np.repeat(values[:3], 32, 0)[:70]) * np.repeat(constants["scales"], 32, 0)[:70]
    model = nn.load_model(proto)
    assert_close(model(x), x @ real, F)
    assert [step.parameters["bits"] for step in nn.explain(model, x).steps if "block" in step.algorithm] == [
        bits
    ]


def test_what_is_refused_is_named_all_at_once():
    proto = microsoft("MatMulNBits", [X, NIBBLES, BLOCK_SCALES], K=16, N=7, block_size=32, bits=3)
    proto.graph.node.extend([
        node("Attention", ["y0", "x1"], ["a"], domain="com.microsoft", num_heads=2, do_rotary=1),
        node("SkipLayerNormalization", ["a", "a", "x2"], ["b", "mean"], domain="com.microsoft"),
        node("MoE", ["b"], ["c"], domain="com.microsoft"),
        node("SimplifiedLayerNormalization", ["c", "x2"], ["served"]),
    ])  # fmt: skip
    wanted = (
        r"MatMulNBits \(bits=3\), .*Attention \(do_rotary=1\), .*SkipLayerNormalization \(output 1\), .*MoE$"
    )
    with pytest.raises(nn.UnsupportedError, match=wanted):
        nn.load_model(proto)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("Attention", [X, W], {}, "num_heads"),
        ("Attention", [X, W], dict(num_heads=3), "3 heads"),
        ("SkipLayerNormalization", [X, None, ROW], {}, "lacks the input skip"),
        (
            "MatMulNBits",
            [normal((1, 96)), NIBBLES[:6], BLOCK_SCALES],
            dict(K=96, N=7, block_size=32),
            "shape",
        ),
        ("MatMulNBits", [normal((1, 95)), NIBBLES, BLOCK_SCALES], dict(K=96, N=7, block_size=32), "96"),
        ("GroupQueryAttention", grouped(1, 6, [9], 7), HEADS, r"lengths \[10\]"),
    ],
)
def test_a_bad_node_fails_at_load(kind, inputs, attributes, message):
    with pytest.raises(ValueError, match=f"{kind} node.*{message}"):
        nn.load_model(microsoft(kind, inputs, **attributes))


def test_the_manuals_recipes_for_quantizing_a_model(tmp_path):
    quantization = heavy_peer("onnxruntime.quantization")
    quantizers = heavy_peer("onnxruntime.quantization.matmul_nbits_quantizer")
    proto = model_of(
        [node("MatMul", ["x", "w"], ["y"])], {"x": [None, 64]}, constants={"w": normal((64, 48))}
    )
    onnx.save(onnx.shape_inference.infer_shapes(proto), path := tmp_path / "model.onnx")
    x = normal((3, 64))

    quantization.quantize_dynamic(path, tmp_path / "int8.onnx", per_channel=True, reduce_range=True)
    quantizer = quantizers.MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    for quantized, error in (onnx.load(tmp_path / "int8.onnx"), 0.03), (quantizer.model.model, 0.2):
        assert_close(check(quantized, x=x)(x), x @ normal((64, 48)), bound=error)
