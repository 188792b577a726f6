"""Convolutions of quantized arrays. The reference is exact, so each device gives the same bits."""

import pickle
from functools import partial

import numpy as np
import pytest
import reference
from convolution_cases import NAMES, Case, random_case, with_each_algorithm
from helpers import (
    DATA,
    any_values,
    assert_close,
    assert_equal,
    in_layout,
    normal,
    poisoned,
    positive,
    put,
    small_integers,
)
from internals import checked_memory, pretending, without_plans
from reference_convolutions import quantized

import nnops as nn
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution import gemm
from nnops.cl.convolution.quantized import adapted
from nnops.cpu.convolution import dots

X = nn.Quantization(0.02, -37)
SAME = ((1, 1), (1, 1))


def on(device, values, quant):
    return nn.QuantizedArray(*put(device, values), quant)


def per_channel(count, dtype="int8", axis=0, is_symmetric=True):
    zero_points = 0 if is_symmetric else any_values((count,), dtype)
    return nn.Quantization(positive((count,)) / np.iinfo(dtype).max, zero_points, dtype=dtype, axis=axis)


def fitting(real, dtype="int8"):
    """A quantization that most of these real results fit, and some saturate."""
    scale = max(2.5 * np.sqrt(np.mean(np.square(real))), 1e-3) / 2 ** (np.iinfo(dtype).bits - 1)
    return nn.Quantization(scale, 131 if dtype == "uint8" else -5, dtype=dtype)


def check(function, device, x, w, bias, expected, out_quant, **options):
    """Call with and without `out=`."""
    call = partial(function, x, w, *put(device, bias), out_quant=out_quant, **options)
    out = nn.QuantizedArray(poisoned(expected.shape, out_quant.dtype, device), out_quant)
    assert call(out=out) is out
    for result in (out, call()):
        assert (result.quant, result.device) == (out_quant, nn.Device(device))
        assert_equal(result.values, expected, out_quant.dtype)


def check_case(device, case, x_quant, w_quant, bias, out_dtype):
    x, w = any_values(case.x_shape, x_quant.dtype), any_values(case.w_shape, w_quant.dtype)
    if w_quant.axis and case.options["groups"] > 1:  # these weights' O axis holds one group
        w_quant = per_channel(len(w) // case.options["groups"], w_quant.dtype, 1)
    each = (np.resize(values, len(w)) for values in (w_quant.scale, w_quant.zero_point))
    exact = partial(
        quantized, case.reference, x, x_quant, w, nn.Quantization(*each, dtype=w.dtype, axis=0), bias
    )
    out_quant, arrays = fitting(exact(), out_dtype), (case.images(x), case.weights(w))
    operands = map(partial(on, device), arrays, (x_quant, w_quant))
    check(case.function, device, *operands, bias, case.images(exact(out_quant)), out_quant, **case.options)


@pytest.mark.parametrize("name", NAMES)
def test_random_int8_layers_are_exact(device, name):
    for seed in range(24 if name == "conv2d" else 6):
        case = random_case(name, seed)
        count = case.w_shape[0]
        bias = [None, any_values((count,), "int16").astype(np.int32), normal((count,))][seed // 2 % 3]
        w_quant = per_channel(count, axis=case.w_axis, is_symmetric=seed % 5 < 3)
        check_case(device, case, X, w_quant if seed % 7 else nn.Quantization(0.01, 3), bias, "int8")


@pytest.mark.parametrize(("x_dtype", "w_dtype"), [("uint8", "uint8"), ("int16", "int8"), ("int16", "int16")])
def test_other_dtypes(device, x_dtype, w_dtype):
    for seed in (2, 4):  # dense and depthwise
        case, x_quant = random_case("conv2d", seed), nn.Quantization(0.02, 100, dtype=x_dtype)
        w_quant = per_channel(case.w_shape[0], w_dtype, is_symmetric=False)
        check_case(device, case, x_quant, w_quant, normal(case.w_shape[:1]), x_dtype)


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((2, 9, 11, 3), (21, 3, 3, 3), dict(padding=SAME)),
        ((2, 9, 11, 19), (19, 3, 3, 1), dict(padding=SAME, groups=19)),
        ((1, 5, 5, 2301), (21, 1, 1, 2301), {}),
    ],
)
def test_every_algorithm(device, x_shape, w_shape, options):
    x, w, bias = any_values(x_shape, "int8"), any_values(w_shape, "int8"), normal(w_shape[:1])
    w_quant = per_channel(len(w))
    exact = partial(quantized, partial(reference.conv2d, **options), x, X, w, w_quant, bias)
    operands, out_quant = (on(device, x, X), on(device, w, w_quant), *put(device, bias)), fitting(exact())
    for result in with_each_algorithm(nn.conv2d, *operands, out_quant=out_quant, **options):
        assert_equal(result, exact(out_quant))


@pytest.mark.parametrize(
    ("machine", "dtype", "layout"), [("avx2", "int8", "NHWC"), ("avx512", "uint8", "NCHW")]
)
def test_winograd_on_integers_is_exact(machine, dtype, layout):
    x_quant, w_quant = nn.Quantization(0.02, 101, dtype=dtype), per_channel(21, dtype, is_symmetric=False)
    layers = [(32, (1, 1), 1), (34, (2, 3), 1), (46, (5, 4), 2), (64, (9, 12), 3), (916, (3, 3), 1)]
    with pretending(machine):
        for channels, size, dilation in layers:
            x = any_values((2, *size, channels), dtype)
            w = any_values((21, 3, 3, channels), dtype)
            bias = normal((21,))
            x[0], w[:2] = np.iinfo(dtype).max, np.iinfo(dtype).min  # the largest sums
            options = dict(padding=((dilation, dilation + 1),) * 2, dilation=(dilation, dilation))
            exact = partial(quantized, partial(reference.conv2d, **options), x, x_quant, w, w_quant, bias)
            operands = on("cpu", in_layout(x, layout), x_quant), on("cpu", w, w_quant)
            options = dict(options, layout=layout, weight_layout="OHWI", algorithm="winograd")
            out_quant = fitting(exact(), "int16")
            check(
                nn.conv2d, "cpu", *operands, bias, in_layout(exact(out_quant), layout), out_quant, **options
            )
        assert_close(nn.conv2d(*operands, bias, **options), in_layout(exact(), layout), np.float32)
        for channels in (33, 2048):  # an odd one out, and sums that could overflow
            specs = (
                nn.ArraySpec((n, 3, 3, channels), dtype, quant=q) for n, q in ((1, x_quant), (21, w_quant))
            )
            assert not nn.validate(nn.conv2d, *specs, algorithm="winograd")


@pytest.mark.parametrize(("window", "channels"), [((3, 3), 192), ((5, 2), 68)], ids=str)
def test_depthwise_layers_by_dot_products(window, channels, monkeypatch):
    monkeypatch.setattr(dots, "byte_dot", lambda host, own=dots.byte_dot: own(host) or dots.MIXED_BYTES)
    monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
    w, w_quant, bias = any_values((channels, *window, 1), "int8"), per_channel(channels), normal((channels,))
    for dtype, size, stride, dilation, padding in [
        ("uint8", (4, 70), (1, 1), (1, 1), ((2, 1), (1, 1))),
        ("int8", (9, 67), (2, 2), (1, 1), ((0, 1), (0, 1))),
        ("uint8", (3, 2), (1, 3), (2, 4), ((5, 4), (90, 7))),
    ]:
        x, x_quant = any_values((2, *size, channels), dtype), nn.Quantization(0.02, 101, dtype=dtype)
        options = dict(stride=stride, dilation=dilation, padding=padding, groups=channels)
        exact = partial(quantized, partial(reference.conv2d, **options), x, x_quant, w, w_quant, bias)
        operands, out_quant = (on("cpu", x, x_quant), on("cpu", w, w_quant), bias), fitting(exact())
        expected = exact(out_quant)
        with checked_memory():
            assert_equal(nn.conv2d(*operands, out_quant=out_quant, **options).values, expected)
        assert "dot products" in nn.explain(nn.conv2d, *operands, out_quant=out_quant, **options).tile
    assert_close(nn.conv2d(*operands, **options), exact(), np.float32)


@pytest.mark.parametrize("machine", ["avx512", "portable"])
def test_other_vector_widths(machine):
    with pretending(machine):
        check_case("cpu", random_case("conv2d", 2), X, per_channel(3), normal((3,)), "int8")


@pytest.mark.parametrize("dot", [dots.MIXED_BYTES, dots.SIGNED_BYTES], ids=["vnni", "sdot"])
def test_the_byte_products_of_other_cpus(dot, monkeypatch):
    """A host that lacks the instruction spells it out, with the same packing."""
    monkeypatch.setattr(dots, "byte_dot", lambda host: dot)
    monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
    unsigned = nn.Quantization(0.02, 201, dtype=nn.uint8), nn.Quantization(0.01, 128, dtype=nn.uint8)
    for channels, (x_quant, w_quant) in [(5, (X, per_channel(8))), (10, unsigned), (12, (X, per_channel(8)))]:
        case = random_case("conv2d", 2)._replace(x_shape=(2, 15, 16, channels), w_shape=(8, 3, 2, channels))
        options = dict(padding=SAME)
        case = case._replace(
            options=dict(options, layout="NHWC"), reference=partial(reference.conv2d, **options)
        )
        check_case("cpu", case, x_quant, w_quant, None, "int8")


@pytest.mark.parametrize(("channels", "dtype"), [(3, "int8"), (32, "uint8")])
def test_the_byte_products_of_gpus(cl, channels, dtype, monkeypatch):
    """Likewise."""
    backend = nn.Device(cl)._backend
    in_words = adapted(backend.context, gemm.algorithm(backend.context), takes_words=True)
    monkeypatch.setattr(backend, "algorithms", {**backend.algorithms, Convolution: [in_words]})
    monkeypatch.setattr(nn.Device(cl), "_plans", type(nn.Device(cl)._plans)())
    options = dict(padding=SAME, groups=2)
    case = Case(
        "conv2d",
        (2, 7, 6, 2 * channels),
        (16, 3, 2, channels),
        dict(options, layout="NHWC"),
        partial(reference.conv2d, **options),
    )
    check_case(cl, case, nn.Quantization(0.02, 101, dtype=dtype), per_channel(16), normal((16,)), "int8")


@pytest.mark.parametrize(("size", "stride", "dtype"), [(3, 1, "int8"), (7, 2, "uint8")])
def test_strips_sum_bytes_exactly_as_floats(cl, size, stride, dtype):
    x, w = any_values((2, 9, 10, 12), dtype), any_values((12, size, size, 1), dtype)
    x[0], w[:2] = np.iinfo(dtype).max, np.iinfo(dtype).min  # the largest sums
    x_quant, w_quant = nn.Quantization(0.02, 3, dtype=dtype), per_channel(12, dtype, is_symmetric=False)
    options = dict(padding=SAME, stride=(stride, stride), groups=12)
    exact = partial(quantized, partial(reference.conv2d, **options), x, x_quant, w, w_quant, None)
    operands, out_quant = (on(cl, x, x_quant), on(cl, w, w_quant)), fitting(exact(), dtype)
    with without_plans(cl), pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.convolution.depthwise._tiles", lambda context, problem: [])
        assert "strips" in nn.explain(nn.conv2d, *operands, out_quant=out_quant, **options).tile
        check(nn.conv2d, cl, *operands, None, exact(out_quant), out_quant, **options)
        finest = nn.Quantization(1e-9, dtype=dtype)  # too fine for the kernel's shortcut
        check(nn.conv2d, cl, *operands, None, exact(finest), finest, **options)
        assert_close(nn.conv2d(*operands, **options), exact(), np.float32)


def test_depthwise_weights_have_their_channels_last(device):
    x, w, w_quant = any_values((6, 7, 5), "int8"), any_values((10, 3, 3, 1), "int8"), per_channel(10)
    exact = partial(quantized, partial(reference.conv2d, padding=SAME, groups=5), x, X, w, w_quant, None)
    out_quant = fitting(exact())
    qx = on(device, x, X)
    qw = on(device, w[..., 0].transpose(1, 2, 0), per_channel(10, axis=2))
    check(nn.depthwise_conv2d, device, qx, qw, None, exact(out_quant), out_quant, padding="same")
    assert_equal(nn.DepthwiseConv2d(qw, padding="same", out_quant=out_quant)(qx).values, exact(out_quant))


@pytest.mark.parametrize(
    ("activation", "bounds"),
    [
        (None, (-np.inf, np.inf)),
        ("relu", (0, np.inf)),
        ("relu6", (0, 6)),
        (nn.Activation("clip", min=-1.3, max=2.7), (-1.3, 2.7)),
    ],
)
def test_clamps_are_in_real_units(device, activation, bounds):
    x = any_values((3, 7, 50), "int8")
    w = any_values((16, 50), "int8")
    w_quant = per_channel(16)
    bias = normal((16,))
    exact = partial(quantized, reference.linear, x, X, w, w_quant, bias)
    operands = (on(device, x, X), on(device, w, w_quant))
    out_quant = fitting(exact())
    check(nn.linear, device, *operands, bias, exact(out_quant, bounds), out_quant, activation=activation)


@pytest.mark.parametrize("bias", [normal((16,)), any_values((16,), "int32")], ids=["real", "whole"])
def test_without_out_quant_the_result_is_float32(device, bias):
    x, w, w_quant = any_values((3, 7, 50), "int8"), any_values((16, 50), "int8"), per_channel(16)
    result = nn.linear(on(device, x, X), on(device, w, w_quant), *put(device, bias), activation="abs")
    assert_close(result, abs(quantized(reference.linear, x, X, w, w_quant, bias)), np.float32)


def dot(device, x, w, bias, scale, x_quant=nn.Quantization(1)):  # noqa: B008
    """One output, whose sum is multiplied by `scale`."""
    operands = (
        on(device, np.array(x, x_quant.dtype), x_quant),
        on(device, np.int8([w]), nn.Quantization(scale)),
    )
    return nn.linear(*operands, *put(device, bias), out_quant=nn.Quantization(1)).values.item()


def test_products_do_not_saturate(device):
    x = on(device, np.uint8([255, 255]), nn.Quantization(1, dtype=nn.uint8))
    assert nn.linear(x, on(device, np.int8([[127, 127]]), nn.Quantization(1))).item() == 64770


def test_results_are_rounded_once_and_half_to_even(device):
    assert dot(device, [100, 84], [79, 1], None, 1583594044 / 2**40) == 11
    assert [dot(device, [n], [1], None, 0.5) for n in (1, 3, -1, -3)] == [0, 2, 0, -2]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_every_sum_is_rounded_exactly(device, dtype):
    """The rows give each sum from -16,384 to 16,511."""
    x = np.stack(np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2), -1).reshape(-1, 2)
    w, bias = np.tile(np.int8([-128, 1]), (16, 1)), any_values((16,), "int16").astype(np.int32)
    scales = np.geomspace(1e-4, 0.43, 16)
    scales[-1], bias[0] = 2**-6, 2**30  # which have ties, and saturate
    x_quant, w_quant = nn.Quantization(1), nn.Quantization(scales, axis=0)
    out_quant = nn.Quantization(1, 7, dtype=dtype)
    expected = quantized(lambda x, w: x @ w.T, x, x_quant, w, w_quant, bias, out_quant)
    check(nn.linear, device, on(device, x, x_quant), on(device, w, w_quant), bias, expected, out_quant)


def test_sums_and_biases_beyond_32_bits(device):
    depth = 70_000
    assert dot(device, [127] * depth, [-128] * depth, None, 2**-25, nn.Quantization(1, -128)) == -68
    assert dot(device, [127], [127], np.int32([2**31 - 1]), 2**-25) == 64
    assert dot(device, [127], [127], np.float32([42.2]), 1e-30) == 42  # a dead filter
    assert dot(device, [127], [127], None, 1e30) == 127


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_dilation_equals_space_to_batch_and_back(device, dtype):
    x, w = put(device, normal((2, 11, 10, 6)), normal((8, 3, 3, 6)) / 4)
    options, values = {}, lambda y: y
    if dtype == "int8":
        x, w = nn.quantize(x, X), nn.quantize(w, per_channel(8))
        options, values = dict(out_quant=nn.Quantization(0.04, 9)), lambda y: y.values
    direct = nn.conv2d(x, w, dilation=(2, 3), padding="same", **options)
    phases = nn.conv2d(nn.space_to_batch_nd(x, (2, 3), ((2, 3), (3, 5))), w, **options)
    assert_close(values(nn.batch_to_space_nd(phases, (2, 3), ((0, 1), (0, 2)))), values(direct), dtype)


def test_a_layer_follows_its_inputs_quantization_and_survives_a_pickle(device):
    x, w, bias = any_values((6, 7, 10), "int8"), any_values((8, 3, 3, 10), "int8"), normal((8,))
    out_quant, options = nn.Quantization(0.1, 3), dict(padding=SAME, padding_mode="reflect")
    layer = nn.Conv2d(nn.QuantizedArray(w, per_channel(8)), bias, out_quant=out_quant, **options).to_device(
        device
    )
    for version in (layer, pickle.loads(pickle.dumps(layer))):
        for x_quant in [X, *(nn.Quantization(0.01 * n, n) for n in range(1, 6)), X]:
            expected = quantized(
                partial(reference.conv2d, **options), x, x_quant, w, per_channel(8), bias, out_quant
            )
            assert_equal(version(on(device, x, x_quant)).values, expected)
    spec = nn.ArraySpec(x.shape, device=device, quant=X)
    assert nn.infer(layer, spec) == nn.ArraySpec((6, 7, 8), device=device, quant=out_quant)
    assert nn.explain(layer, spec).steps[-1].parameters["out_quant"] == out_quant
    assert nn.validate(layer, nn.ArraySpec(x.shape, device=device)).reason.startswith(
        "Conv2d: w is quantized"
    )


def test_a_stored_layer_opens():
    layer = pickle.loads((DATA / "quantized-layer-1.pickle").read_bytes())
    result = layer(nn.QuantizedArray([4, 6], nn.Quantization(0.5, 2)))
    assert nn.dequantize(result).tolist() == [6, 0]


def test_what_cannot_be_done_says_why(device):
    x, w = on(device, np.ones((2, 2), np.int8), X), on(device, np.ones((2, 2), np.int8), per_channel(2))
    by_inputs = on(device, np.ones((2, 2), np.int8), per_channel(2, axis=1))
    for error, words, arrays, options in [
        (nn.DTypeError, "x is quantized, but w is not", (x, w.values), {}),
        (nn.DTypeError, "out_quant needs", (x.values, w.values), dict(out_quant=X)),
        (nn.DTypeError, "only a clamp", (x, w), dict(out_quant=X, activation="gelu")),
        (nn.DTypeError, "out has Quantization", (x, w), dict(out_quant=nn.Quantization(1), out=x)),
        (nn.DTypeError, "not taken here", (x, w, x[0]), {}),
        (ValueError, "must be a Quantization", (x, w), dict(out_quant=0.5)),
        (nn.UnsupportedError, "x must be quantized per tensor", (w, w), {}),
        (nn.UnsupportedError, "out_quant must be quantized per tensor", (x, w), dict(out_quant=w.quant)),
        (nn.UnsupportedError, "axis 1 is the I of OI", (x, by_inputs), {}),
    ]:
        with pytest.raises(error, match=f"^linear: .*{words}"):
            nn.linear(*arrays, **options)


@pytest.mark.parametrize("side", [1, 3])
def test_a_last_vector_that_is_not_full_writes_nothing_beyond_the_filters(side):
    quant = nn.Quantization(1.0)
    x, w = small_integers((1, 8, 8, 4), np.int8), small_integers((24, side, side, 4), np.int8)
    memory = np.full((65, 24), 113, np.int8)
    out = nn.QuantizedArray(memory[:64].reshape(1, 8, 8, 24), quant)
    nn.conv2d(
        nn.QuantizedArray(x, quant), nn.QuantizedArray(w, quant), padding="same", out_quant=quant, out=out
    )
    assert_equal(out.values, nn.clip(nn.conv2d(np.float32(x), np.float32(w), padding="same"), -128, 127))
    assert (memory[64] == 113).all()
