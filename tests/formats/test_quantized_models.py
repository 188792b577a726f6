"""ONNX's quantized forms stay in integers, and give what their nodes give one by one."""

import numpy as np
import pytest
from helpers import any_values, assert_close, assert_equal, normal, positive
from internals import checked_memory
from onnx import TensorProto
from onnx_models import by_reference, load, model_of, node

import nnops as nn

F = np.float32


class Builder:
    """Each call adds a node, whose inputs are names or constants, and gives the names of its results."""

    def __init__(self):
        self.nodes, self.constants = [], {}

    def __call__(self, kind, *inputs, results=1, **attributes):
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(results)]
        self.nodes.append(node(kind, names, outputs, **attributes))
        return outputs if results > 1 else outputs[0]

    def _constant(self, values):
        self.constants[name := f"c{len(self.constants)}"] = values
        return name

    def rounded(self, x, scale, zero_point=-3):
        parameters = F(scale), np.int8(zero_point)
        return self("DequantizeLinear", self("QuantizeLinear", x, *parameters), *parameters)

    def weights(self, shape, axis):
        """Their scales are powers of two, so that the reference's float32 sums are exact."""
        scales = F(2.0 ** -(9 + np.arange(shape[axis]) % 2))
        return self("DequantizeLinear", any_values(shape, "int8"), scales, axis=axis)

    def model(self, x, *outputs):
        return model_of(self.nodes, {"x": x}, outputs, self.constants)


def operators_of(model, x):
    return [step.operator for step in nn.explain(model, x).steps]


def test_a_static_network_leaves_the_integers_only_at_its_ends(tmp_path):
    b, x = Builder(), normal((1, 8, 9, 9))
    image = b.rounded("x", 1 / 32)
    y = b.rounded(b("Relu", b("Conv", image, b.weights((8, 8, 1, 1), 0))), 1 / 64)
    y = b.rounded(b("Relu", b("Add", y, image)), 1 / 32, -100)
    y = b.rounded(b("MaxPool", y, kernel_shape=[2, 2]), 1 / 32, -100)
    left, right = b("Split", y, results=2, axis=1, num_outputs=2)
    y = b.rounded(b("Concat", right, left, axis=1), 1 / 32, -100)
    y = b.rounded(b("Resize", y, "", F([1, 1, 2, 2])), 1 / 32, -100)
    y = b.rounded(b("AveragePool", y, kernel_shape=[4, 4], strides=[4, 4]), 1 / 32, -100)
    pooled = b.rounded(b("Flatten", b.rounded(b("GlobalAveragePool", y), 1 / 64, -128)), 1 / 64, -128)
    proto = b.model(x, y, b.rounded(b("MatMul", pooled, b.weights((8, 12), 1)), 1 / 64))
    model = load(proto, tmp_path)
    for result, expected in zip(model(x), by_reference(proto, x=x), strict=True):
        assert_equal(result, expected)
        assert len(np.unique(expected)) > 8
    operators = "+".join(operators_of(model, x)).split("+")
    assert (operators.count("quantize"), operators.count("dequantize")) == (1, 2)


def test_a_layer_with_a_real_result_sums_integers(tmp_path):
    b, x = Builder(), normal((5, 40))
    product = b("MatMul", b.rounded("x", 0.03), b.weights((40, 12), 1))
    proto = b.model(x, b("Tanh", b("Add", product, normal((12,)))))
    model = load(proto, tmp_path)
    assert_close(model(x), *by_reference(proto, x=x))
    assert operators_of(model, x) == ["quantize", "linear+add+tanh"]


def dynamic_layer(b, kind, w, w_scale, w_zero_point, bias, **attributes):
    x, scale, zero_point = b("DynamicQuantizeLinear", "x", results=3)
    sums = b("Cast", b(kind, x, w, zero_point, w_zero_point, **attributes), to=TensorProto.FLOAT)
    return b("Add", bias, b("Mul", sums, b("Mul", scale, w_scale)))


def dynamic_product(x, w, w_scale, w_zero_point, bias):
    """ONNX's definition, in float32 step by step."""
    low, high = np.minimum(x.min(), F(0)), np.maximum(x.max(), F(0))
    scale = (high - low) / F(255) if high != low else F(1)
    zero_point = np.rint(-low / scale)
    values = (np.rint(x / scale) + zero_point).clip(0, 255) - zero_point
    return F(values.astype(np.int64) @ (w.astype(np.int64) - w_zero_point)) * (scale * w_scale) + bias


@pytest.mark.parametrize(
    ("w", "w_scale", "w_zero_point"),
    [
        (any_values((70, 32), "int8"), F(0.01), np.int8(0)),
        (any_values((70, 32), "uint8"), positive((32,)) / 50, any_values((32,), "uint8")),
    ],
    ids=["per tensor", "per column"],
)
def test_a_dynamic_product_is_one_step_with_the_same_bits(w, w_scale, w_zero_point, tmp_path):
    b, operands = Builder(), (w, w_scale, w_zero_point, normal((32,)))
    model = load(b.model(["rows", 70], dynamic_layer(b, "MatMulInteger", *operands)), tmp_path)
    x = normal((1200, 70))
    # The last shape comes back, and is lowered.
    for given in (x[:1], abs(x[:5]), -abs(x[:5:2]), 0 * x[:4], x[:9, ::-1], x, x + 1, x * 1e20, x - 9, x):
        assert_equal(model(given), dynamic_product(given, *operands))
    assert operators_of(model, x) == ["matmul_integer+add"]
    x[700, 3] = np.nan
    assert np.isnan(model(x)).all()


def test_dynamic_layers_share_a_plan_but_not_their_scales(tmp_path):
    b, w, bias = Builder(), any_values((70, 32), "int8"), normal((32,))
    layers = [(w, scale, np.int8(0), bias) for scale in (F(0.01), F(0.03), positive((32,)))]
    model = load(b.model(["rows", 70], *(dynamic_layer(b, "MatMulInteger", *x) for x in layers)), tmp_path)
    for x in normal((5, 70)), normal((9, 70)):
        for result, operands in zip(model(x), layers, strict=True):
            assert_equal(result, dynamic_product(x, *operands))
    before = len(plans := nn.Device("cpu")._plans)
    model(normal((11, 70)))
    assert len(plans) - before <= 1


def test_a_dynamic_product_takes_over_the_sum_with_a_residual(tmp_path):
    b, x = Builder(), normal((9, 70))
    operands = any_values((70, 70), "int8"), F(0.01), np.int8(0), normal((70,))
    model = load(b.model(x, b("Add", dynamic_layer(b, "MatMulInteger", *operands), "x")), tmp_path)
    with checked_memory():
        assert_equal(model(x), dynamic_product(x, *operands) + x)
    assert len(operators_of(model, x)) == 1


def test_a_dynamic_product_on_opencl(cl, tmp_path):
    b, operands = Builder(), (any_values((70, 32), "int8"), F(0.01), np.int8(0), normal((32,)))
    model = load(b.model(x := normal((5, 70)), dynamic_layer(b, "MatMulInteger", *operands)), tmp_path, cl)
    assert_close(model(x), dynamic_product(x, *operands), np.float32)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (1, 8)])
def test_a_dynamic_convolution_pads_with_its_zero_point(channels, groups, tmp_path):
    b, x = Builder(), normal((2, channels * groups, 7, 6)) + 1
    operands = any_values((8, channels, 3, 3), "int8"), F(0.01), np.int8(0), normal((1, 8, 1, 1))
    proto = b.model(x, dynamic_layer(b, "ConvInteger", *operands, pads=[1, 2, 0, 1], group=groups))
    model = load(proto, tmp_path)
    assert_close(model(x), *by_reference(proto, x=x))
    assert operators_of(model, x) == ["conv_integer+add"]


def test_max_pool_keeps_bytes(tmp_path):
    b, x = Builder(), any_values((1, 2, 5, 5), "int8")
    y = load(b.model(x, b("MaxPool", "x", kernel_shape=[2, 2], pads=[1, 1, 0, 0])), tmp_path)(x)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=-128)
    assert_equal(y, np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (2, 3)).max((4, 5)), np.int8)


def test_an_empty_input_has_the_range_of_zeros(tmp_path):
    b, x = Builder(), normal((0, 8))
    values, scale, zero_point = load(b.model(x, *b("DynamicQuantizeLinear", "x", results=3)), tmp_path)(x)
    assert (values.shape, values.dtype, float(scale), int(zero_point)) == ((0, 8), np.uint8, 1, 0)


def algorithms_of(model, *inputs):
    return [step.algorithm for step in nn.explain(model, *inputs).steps]


def real(b, x, scale, zero_point):
    return b("DequantizeLinear", x, F(scale), zero_point)


def test_a_run_of_elementwise_nodes_is_one_table(tmp_path, device):
    """GELU as ONNX Runtime's quantizer leaves it. The gate is a result too, and so ends a run of its own."""
    b, x = Builder(), np.resize(np.arange(256).astype(np.uint8), (5, 256))
    h = real(b, "x", 1 / 32, np.uint8(120))
    erf = b.rounded(b("Erf", b("Div", h, F(2**0.5))), 1 / 127)
    y = b.rounded(b("Mul", h, b.rounded(b("Add", erf, F([[1]])), 1 / 100, -128)), 0.0371, -110)
    gelu = b("QuantizeLinear", b("Mul", y, F(0.5)), F(0.0173), np.int8(-100))
    gate = b("QuantizeLinear", b("Sigmoid", real(b, gelu, 0.0173, np.int8(-100))), F(1 / 255), np.uint8(0))
    wider = b("QuantizeLinear", b("Add", h, F([[[1]]])), F(0.07), np.int8(0))
    proto = b.model(x, gelu, gate, wider)
    model = load(proto, tmp_path, device)
    for result, expected in zip(model(x), by_reference(proto, x=x), strict=True):
        assert_equal(result, expected)
        assert len(np.unique(expected)) > 50
    assert device != "cpu" or algorithms_of(model, x) == ["table"] * 3


def test_a_table_that_changes_nothing_is_no_step(tmp_path):
    b, x = Builder(), any_values((40, 40), "int8")
    h = real(b, "x", 0.01, np.int8(-128))
    y = b("QuantizeLinear", b("Where", b("IsNaN", h), F(0), h), F(0.01), np.int8(-128))
    model = load(b.model(x, b("Neg", y)), tmp_path)
    assert_equal(model(x), -x)
    assert len(algorithms_of(model, x)) == 1


def two_variables(b, folder, x, other, *outputs, device="cpu"):
    return load(model_of(b.nodes, dict(x=x, other=other), outputs, b.constants), folder, device)


@pytest.mark.parametrize("dtypes", [("int8", "uint8"), ("uint8", "int8")])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_products_of_two_variables_sum_exactly(dtypes, is_transposed, tmp_path):
    for rows, depth, columns in [(1, 1, 1), (13, 3, 33), (270, 32, 17), (25, 1031, 70)]:
        x, w = any_values((2, 1, rows, depth), dtypes[0]), any_values((3, depth, columns), dtypes[1])
        zeros = [np.dtype(dtype).type(np.iinfo(dtype).min + 2) for dtype in dtypes]
        given, b = [a.mT.copy() if is_transposed else a for a in (x, w)], Builder()
        left, right = "x", "other"
        if is_transposed:
            left, right = b("Transpose", left, perm=[0, 1, 3, 2]), b("Transpose", right, perm=[0, 2, 1])
        step = F(2 ** round(np.log2(depth) + 2))
        sums = b("MatMulInteger", left, right, *zeros)
        operator = b("QLinearMatMul", left, F(0.5), zeros[0], right, F(0.1), zeros[1], step, np.int8(-99))
        product = b("MatMul", real(b, left, 0.5, zeros[0]), real(b, right, 0.1, zeros[1]))
        spelled = b("QuantizeLinear", product, step, np.int8(-99))
        model = two_variables(b, tmp_path, *given, sums, operator, spelled)
        exact = (x.astype(int) - zeros[0]) @ (w.astype(int) - zeros[1])
        rounded = (np.rint(F(exact) * (F(0.05) / step)) - 99).clip(-128, 127)
        with checked_memory():
            for result, expected in zip(model(*given), (exact, rounded, rounded), strict=True):
                assert_equal(result, expected)
        assert algorithms_of(model, *given).count("widening") == 3


def test_a_product_too_deep_for_int32(tmp_path):
    b, x = Builder(), np.full((2, 1, 40_000), 255, np.uint8)
    product = b("MatMul", real(b, "x", 1, np.uint8(0)), real(b, "other", 1, np.uint8(0)))
    model = two_variables(b, tmp_path, x, x.mT, b("QuantizeLinear", product, F(255**2 * 400), np.uint8(0)))
    assert_equal(model(x, x.mT), np.full((2, 1, 1), 100))


def test_a_gate_multiplies_integers(tmp_path, device):
    b, x, gates = Builder(), any_values((1, 20, 5, 7), "int8"), any_values((1, 20, 1, 1), "uint8")
    product = b("Mul", real(b, "x", 1 / 16, np.int8(-9)), real(b, "other", 1 / 256, np.uint8(0)))
    y = b("QuantizeLinear", product, F(1 / 32), np.int8(4))
    model = two_variables(b, tmp_path, x, gates, y, device=device)
    assert_equal(model(x, gates), (np.rint((x + 9.0) * gates / 128) + 4).clip(-128, 127))
    assert [step.operator for step in nn.explain(model, x, gates).steps] == ["multiply"]


def test_static_layers_share_a_plan_but_not_their_parameters(tmp_path):
    b, results = Builder(), []
    for scale, zero_point in (1 / 32, -3), (1 / 16, 40), (1 / 64, -100), (2**-20, 7):
        x = b.rounded("x", max(scale, 1 / 64), -zero_point)
        results.append(b.rounded(b("MatMul", x, b.weights((70, 32), 1)), scale, zero_point))
    proto = b.model(["rows", 70], *results)
    model = load(proto, tmp_path)
    for x in normal((2, 70)), normal((9, 70)):
        for result, expected in zip(model(x), by_reference(proto, x=x), strict=True):
            assert_equal(result, expected)
    plans = nn.Device("cpu")._plans
    plans.clear()
    model(normal((11, 70)))
    # Quantizing, dequantizing, the layers, and the last one, whose results could overflow.
    assert len(plans) == 4


def test_a_layer_takes_over_a_quantized_bias_and_a_table(tmp_path):
    b, x = Builder(), normal((30, 40))
    y = b.rounded(b("MatMul", b.rounded("x", 1 / 32), b.weights((40, 24), 1)), 1 / 32)
    y = b.rounded(b("Add", real(b, any_values((24,), "int8"), 1 / 256, np.int8(0)), y), 1 / 32, 9)
    y = b.rounded(b("HardSwish", y), 1 / 37, -100)
    proto = b.model(x, b("Cast", b("QuantizeLinear", y, F(1 / 37), np.int8(-100)), to=TensorProto.INT32))
    model = load(proto, tmp_path)
    with checked_memory():
        assert_equal(model(x), *by_reference(proto, x=x))
    assert operators_of(model, x)[1].startswith("linear+quantized_add")


def test_a_qgemm_adds_its_bias_to_the_integer_sums(tmp_path):
    b, x, w = Builder(), any_values((9, 40), "uint8"), any_values((24, 40), "int8")
    scales, bias = F(2.0 ** -(9 + np.arange(24) % 2)), np.int32(normal((24,)) * 9000)
    operands = F(0.5), np.uint8(100), w, scales, np.zeros(24, np.int8), bias, F(0.5), np.uint8(120)
    proto = b.model(x, b("QGemm", "x", *operands, transB=1, domain="com.microsoft"))
    proto.opset_import.add(domain="com.microsoft", version=1)
    model = load(proto, tmp_path)
    assert_equal(model(x), (np.rint(((x - 100.0) @ w.T + bias) * scales) + 120).clip(0, 255), np.uint8)
    assert operators_of(model, x) == ["linear"]


def test_a_sum_of_very_different_scales_is_one_step(tmp_path, device):
    """As with a mask, or a bias, that was all zeros when it was calibrated."""
    b, x, mask = Builder(), any_values((9, 40), "int8"), np.int8(np.arange(40) % 3 - 1)
    total = b("Add", real(b, "x", 0.013, np.int8(5)), real(b, mask, 1, np.int8(0)))
    proto = b.model(x, b("QuantizeLinear", total, F(0.017), np.int8(-7)))
    model = load(proto, tmp_path, device)
    assert_equal(model(x), *by_reference(proto, x=x))
    assert operators_of(model, x) == ["quantized_add"]
