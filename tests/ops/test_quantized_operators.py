"""The operators other than convolutions, on quantized arrays."""

from functools import partial

import numpy as np
import operator_reference
import pytest
import reference
from helpers import any_values, assert_close, assert_equal, in_layout

import nnops as nn

SHAPE = (2, 8, 10, 12)
QUANTS = {
    "int8": nn.Quantization(0.11, -5),
    "uint8": nn.Quantization(0.3, 140, dtype=nn.uint8),
    "int16": nn.Quantization(0.0007, 30, dtype=nn.int16),
}


def quantized(device, quant, shape=SHAPE, layout="NHWC", seed=0):
    """Values over their whole range, and the real numbers that they stand for, channels last."""
    values = any_values(shape, quant.dtype, seed)
    array = nn.QuantizedArray(nn.asarray(in_layout(values, layout), device=device), quant)
    return array, (values.astype(np.float64) - quant.zero_point) * quant.scale


def assert_rounds(result, real, quant, slack=0.01):
    """`result` is `real`, rounded once and saturated."""
    limits = np.iinfo(quant.dtype)
    steps = np.clip(real / quant.scale + quant.zero_point, limits.min, limits.max)
    assert (result.quant, result.dtype, result.shape) == (quant, quant.dtype, real.shape)
    assert np.abs(np.asarray(result.values) - steps).max() <= 0.5 + slack


WINDOWS = dict(window=(3, 2), stride=(2, 1), padding=((1, 1), (0, 1)))
POOLS = {
    "max": (partial(nn.max_pool2d, **WINDOWS), partial(reference.max_pool2d, **WINDOWS)),
    "avg": (partial(nn.avg_pool2d, **WINDOWS), partial(reference.avg_pool2d, **WINDOWS)),
    "counted": tuple(partial(m.avg_pool2d, **WINDOWS, count_include_pad=True) for m in (nn, reference)),
    "l2": (partial(nn.l2_pool2d, **WINDOWS, average=True), partial(reference.sliding_pool, "rms", **WINDOWS)),
    "global": (
        partial(nn.global_avg_pool, keepdims=True),
        partial(reference.adaptive_pool, "mean", size=(1, 1)),
    ),
}
POOLINGS = [(name, "int8", "NHWC") for name in POOLS if name != "l2"] + [
    ("avg", "uint8", "NCHW"),
    ("l2", "int16", "NCHW"),
]


@pytest.mark.parametrize(("name", "dtype", "layout"), POOLINGS)
def test_pooling(device, name, dtype, layout):
    (function, exact), quant = POOLS[name], QUANTS[dtype]
    x, real = quantized(device, quant, layout=layout)
    real, other = in_layout(exact(real), layout), nn.Quantization(quant.scale * 0.7, 9, dtype=dtype)
    assert_rounds(function(x, layout=layout), real, quant)
    out = nn.QuantizedArray(nn.zeros(real.shape, dtype=dtype, device=device), other)
    assert function(x, layout=layout, out_quant=other, out=out) is out
    assert_rounds(out, real, other)
    assert nn.infer(function, x, layout=layout, out_quant=other) == nn.ArraySpec(
        real.shape, device=device, quant=other
    )


def test_an_average_rounds_ties_to_even(device):
    x = nn.QuantizedArray(
        nn.asarray(np.int8([3, 9, 15, -3]).repeat(6) * np.int8([1, 0, 0, 0, 0, 0] * 4), device=device),
        nn.Quantization(0.1),
    )
    assert_equal(nn.avg_pool1d(x.reshape(6 * 4, 1), 6).values[:, 0], [0, 2, 2, 0])


def test_a_sum_past_int32_is_exact(device):
    x = nn.QuantizedArray(nn.full((1, 70_000, 1), 32_000, dtype=nn.int16, device=device), QUANTS["int16"])
    assert_equal(nn.global_avg_pool(x).values, [[32_000]])


RESIZINGS = [
    ("nearest", "int8", "NHWC"),
    ("bilinear", "uint8", "NCHW"),
    ("bicubic", "int16", "NHWC"),
]


@pytest.mark.parametrize(("method", "dtype", "layout"), RESIZINGS)
def test_resizing(device, method, dtype, layout):
    x, real = quantized(device, QUANTS[dtype], layout=layout)
    exact = in_layout(operator_reference.resize_image(real, (13, 7), method=method), layout)
    assert_rounds(nn.resize_image(x, (13, 7), method=method, layout=layout), exact, x.quant, slack=0.15)


def test_the_devices_give_the_same_bits(cl):
    def results(device):
        for name, dtype, layout in POOLINGS:
            other = nn.Quantization(QUANTS[dtype].scale * 0.4, 9, dtype=dtype)
            yield POOLS[name][0](
                quantized(device, QUANTS[dtype], layout=layout)[0], layout=layout, out_quant=other
            )
        for method, dtype, layout in RESIZINGS:
            yield nn.resize_image(
                quantized(device, QUANTS[dtype], layout=layout)[0], 31, method=method, layout=layout
            )
        yield nn.quantized_add(
            *(quantized(device, QUANTS[d])[0] for d in ("int8", "uint8")), out_quant=QUANTS["int8"]
        )

    for here, there in zip(results("cpu"), results(cl), strict=True):
        assert_equal(here.values, there.values)


MOVES = [
    partial(nn.pad, pad_width=((0, 0), (1, 2), (3, 0), (0, 0))),
    partial(nn.pad, pad_width={1: 2}, mode="reflect"),
    partial(nn.space_to_batch_nd, block_shape=(3, 2), paddings=((1, 0), (0, 2))),
    partial(nn.batch_to_space_nd, block_shape=(1, 2), crops=((1, 0), (0, 2))),
    partial(nn.space_to_depth, block=2),
    partial(nn.depth_to_space, block=2),
    partial(nn.channel_shuffle, groups=3),
    lambda w: nn.reshape_depthwise_weights(w[0], c0=5),
]


@pytest.mark.parametrize("function", MOVES)
def test_moving_commutes_with_dequantizing(device, function):
    x, real = quantized(device, QUANTS["int8"])
    assert_rounds(function(x), function(real), x.quant, slack=-0.49)


def test_parameters_per_channel_stay_if_their_axis_does(device):
    quant = nn.Quantization(np.arange(1, 13) / 8, np.arange(-120, 120, 20), axis=-1)
    x = nn.QuantizedArray(nn.asarray(any_values(SHAPE, np.int8), device=device), quant)
    for function in MOVES[:4]:
        y = function(x)
        assert y.quant == quant
        assert_equal(nn.dequantize(y), function(nn.dequantize(x)))
    assert_equal(MOVES[0](x, constant_values=0.0).values, MOVES[0](x).values)


def by_channel(device, zero_points, shape=SHAPE, layout="NHWC"):
    quant = nn.Quantization(2.0 ** np.arange(-6, 6), zero_points, axis=3 if layout == "NHWC" else -3)
    return nn.QuantizedArray(nn.asarray(in_layout(any_values(shape, np.int8), layout), device=device), quant)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_parameters_follow_their_channels(device, layout):
    x = by_channel(device, np.arange(-120, 120, 20), layout=layout)
    shuffled = nn.channel_shuffle(x, 3, layout=layout)
    assert_equal(nn.dequantize(shuffled), nn.channel_shuffle(nn.dequantize(x), 3, layout=layout))
    for mode in ("DCR", "crd"):
        deep = nn.space_to_depth(x, 2, mode=mode, layout=layout)
        assert_equal(nn.dequantize(deep), nn.space_to_depth(nn.dequantize(x), 2, mode=mode, layout=layout))
        assert nn.depth_to_space(deep, 2, mode=mode, layout=layout).quant == x.quant


@pytest.mark.parametrize(("c0", "transpose"), [(1, False), (16, False), (16, True)])
def test_packing_weights_that_are_quantized_per_channel(device, c0, transpose):
    w = by_channel(device, np.arange(-120, 120, 20), (1, 3, 2, 12))
    pack = partial(nn.reshape_depthwise_weights, c0=c0, transpose=transpose)
    assert_equal(nn.dequantize(pack(w)), pack(nn.dequantize(w)))


@pytest.mark.parametrize("zero_points", [-5, np.arange(-120, 120, 20)], ids=["shared", "own"])
def test_resampling_keeps_parameters_per_channel(device, zero_points):
    x = by_channel(device, zero_points)
    real = np.asarray(nn.dequantize(x), np.float64)
    for function, exact in [
        POOLS["counted"],
        (nn.global_avg_pool, partial(np.mean, axis=(1, 2))),
        tuple(partial(m.resize_image, size=(16, 5), method="bicubic") for m in (nn, operator_reference)),
    ]:
        y = function(x)
        assert_rounds(y, exact(real), y.quant, slack=0.15)
        assert y.quant == nn.Quantization(x.quant.scale, zero_points, axis=y.ndim - 1)
        assert nn.infer(function, x) == nn.ArraySpec(y.shape, device=device, quant=y.quant)


def test_out_may_count_its_axis_from_either_end(device):
    x = by_channel(device, -5)
    for function in (partial(nn.avg_pool2d, window=2), partial(nn.pad, pad_width={1: 1})):
        y = function(x)
        out = nn.QuantizedArray(nn.zeros_like(y.values), nn.Quantization(y.quant.scale, -5, axis=-1))
        assert_equal(function(x, out=out).values, y.values)
    assert nn.avg_pool2d(x, 2, out_quant=out.quant).quant == out.quant
    wrong = nn.QuantizedArray(nn.zeros((12, 12), dtype=nn.int8, device=device), out.quant)
    with pytest.raises(nn.DTypeError, match=r"(?s)axis=-1.*axis=0"):
        nn.quantize(nn.dequantize(wrong), nn.Quantization(x.quant.scale, -5, axis=0), out=wrong)


def test_constant_values_are_real_numbers(device):
    x = nn.quantize(nn.ones(1, dtype=nn.float32, device=device), nn.Quantization(0.5, -5))
    assert_equal(nn.pad(x, 1, constant_values=(2.0, -np.inf)).values, [-1, -3, -128])


@pytest.mark.parametrize(
    ("activation", "low", "high"), [(None, None, None), ("relu", 0, None), ("relu6", 0, 6)]
)
@pytest.mark.parametrize("scale", [1e-9, 0.2, 1e9])
def test_add(device, activation, low, high, scale):
    a, real_a = quantized(device, QUANTS["int8"])
    b, real_b = quantized(device, QUANTS["uint8"], SHAPE[2:])
    exact, quant = np.clip(real_a + real_b, low, high), nn.Quantization(scale, 11)
    clear = np.abs(real_a + real_b) > 1e-6  # a sum that cancels exactly keeps no sign to saturate with
    y = nn.quantized_add(a, b, activation=activation, out_quant=quant).to_device("cpu")
    assert_rounds(y[clear], exact[clear], quant, slack=1e-4)
    assert_close(nn.quantized_add(a, b, activation=activation), exact, np.float32)


@pytest.mark.parametrize("large", [0.01, 1.0, 1e9])
def test_add_keeps_an_operand_of_a_far_smaller_scale(device, large):
    a, b = (
        nn.QuantizedArray(nn.asarray(np.int8(values), device=device), nn.Quantization(scale))
        for values, scale in (([0, 0, 0, 1, -1], large), ([1, 50, -100, -128, 127], 1e-6))
    )
    assert_equal(nn.quantized_add(a, b, out_quant=b.quant).values, [1, 50, -100, 127, -128])
    assert_close(nn.quantized_add(a, b)[:3], [1e-6, 50e-6, -100e-6], np.float32)


def test_add_rounds_ties_to_even(device):
    a = nn.QuantizedArray(nn.asarray(np.int8([1, 3, 5, -1, -3]), device=device), nn.Quantization(0.25))
    b = nn.QuantizedArray(nn.zeros(1, dtype=nn.uint8, device=device), nn.Quantization(0.1, dtype=nn.uint8))
    assert_equal(nn.quantized_add(a, b, out_quant=nn.Quantization(0.5)).values, [0, 2, 2, 0, -2])


@pytest.mark.parametrize("axis", [0, -1])
def test_concat(device, axis):
    arrays, reals = zip(*(quantized(device, quant) for quant in list(QUANTS.values())[::2]), strict=True)
    exact = np.concatenate(reals, axis)
    assert_rounds(
        nn.quantized_concat(arrays, axis, out_quant=QUANTS["int8"]), exact, QUANTS["int8"], slack=1e-4
    )
    assert_close(nn.quantized_concat(arrays, axis), exact, np.float32)
    assert_rounds(
        nn.quantized_concat(arrays[:1] * 2, axis), np.concatenate(reals[:1] * 2, axis), QUANTS["int8"]
    )
    assert nn.infer(nn.quantized_concat, arrays, axis) == nn.ArraySpec(exact.shape, device=device)


def test_concat_into_its_own_parts(device):
    x = nn.QuantizedArray(nn.asarray(np.int8([1, 2, 3]), device=device), QUANTS["int8"])
    assert nn.quantized_concat([x[1:], x[:1]], out=x) is x
    assert_equal(x.values, [2, 3, 1])


def test_refusals():
    (x, _), plain = quantized("cpu", QUANTS["int8"]), np.ones(SHAPE, np.float32)
    per_channel = nn.QuantizedArray(x.values, nn.Quantization(np.arange(1, 13), axis=3))
    weights = nn.QuantizedArray(x.values[:1], per_channel.quant)
    for error, words, call in [
        (nn.DTypeError, "b must be a QuantizedArray", lambda: nn.quantized_add(x, plain)),
        (nn.DTypeError, "gelu", lambda: nn.quantized_add(x, x, activation="gelu", out_quant=x.quant)),
        (nn.ShapeError, "broadcast", lambda: nn.quantized_add(x, x[:, :3])),
        (nn.ShapeError, "only along axis 0", lambda: nn.quantized_concat([x, x[:, :3]])),
        (ValueError, "at least one", lambda: nn.quantized_concat([])),
        (nn.DTypeError, "needs a quantized x", lambda: nn.avg_pool2d(plain, 2, out_quant=x.quant)),
        (nn.DTypeError, "not quantized", lambda: nn.pad(x, 0, out=plain)),
        (nn.UnsupportedError, "axis 3", lambda: nn.depth_to_space(per_channel, 2)),
        (nn.UnsupportedError, "axis 3", lambda: nn.space_to_depth(per_channel, 2, layout="NCHW")),
        (nn.UnsupportedError, "axis 3", lambda: nn.resize_image(per_channel, 2, layout="NCHW")),
        (nn.UnsupportedError, "axis 3", lambda: nn.global_max_pool(per_channel, layout="NCHW")),
        (nn.UnsupportedError, "both axes", lambda: nn.reshape_depthwise_weights(weights, 4)),
        (nn.UnsupportedError, "axis 3", lambda: nn.pad(per_channel, 1)),
        (nn.UnsupportedError, "axis 3", lambda: nn.space_to_batch_nd(per_channel, (2, 2), layout="NCHW")),
        (nn.UnsupportedError, "per tensor", lambda: nn.max_pool2d(per_channel, 2, out_quant=x.quant)),
        (nn.DTypeError, "dequantize", lambda: nn.layer_norm(x)),
    ]:
        with pytest.raises(error, match=words):
            call()
