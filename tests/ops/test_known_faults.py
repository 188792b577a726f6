"""Faults that users of other libraries have met, each with its right answer."""

import numpy as np
import pytest
from helpers import assert_close, assert_equal, numbers_in, put, run, seq

import nnops as nn

NAN, INF = np.nan, np.inf


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def row(values, dtype=np.float32):
    """One channels-first image of height 1."""
    return np.array(values, dtype).reshape(1, 1, 1, -1)


def conv(device, x, w, **options):
    return run(nn.conv2d, device, x, w, layout="NCHW", **options)


def test_even_kernel(device):
    y = conv(device, seq(1, 1, 4, 4), ones(1, 1, 2, 2))
    assert_equal(y, [[[[14, 18, 22], [30, 34, 38], [46, 50, 54]]]])


def test_same_with_dilation(device):
    y = conv(device, seq(1, 1, 1, 7), ones(1, 1, 1, 3), dilation=2, padding="same")
    assert_equal(y, row([4, 6, 9, 12, 15, 10, 12]))


def test_same_with_a_stride_above_the_kernel(device):
    assert_equal(conv(device, seq(1, 1, 1, 4), row([1]), stride=4, padding="same"), row([1]))


def test_an_oversized_kernel_is_not_hidden_by_the_stride(device):
    with pytest.raises(nn.ShapeError):
        conv(device, seq(1, 1, 4, 4), ones(1, 1, 3, 3), dilation=2, stride=2)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sizes_that_are_no_multiple_of_the_vector(device, dtype):
    y = conv(device, ones(1, 3, 28, 28, dtype=dtype), ones(5, 3, 14, 14, dtype=dtype), stride=14)
    assert_equal(y, np.full((1, 5, 2, 2), 588), dtype)


def test_groups_do_not_mix(device):
    y = conv(device, np.float32([0, 0, 0, 1]).reshape(1, 4, 1, 1), ones(16, 2, 1, 1), groups=2)
    assert_equal(y, np.repeat([0, 1], 8).reshape(1, 16, 1, 1))


def test_nan_does_not_spread_to_the_next_sample(device):
    x = ones(16, 1, 1, 12)
    x[5, ..., -4:] = NAN
    assert_equal(np.isnan(conv(device, x, ones(1, 1, 1, 3), padding="causal")), np.isnan(x))


def test_relu_keeps_nan(device):
    x, expected = row([NAN, -1, 2, INF, -INF]), row([NAN, 0, 2, INF, 0])
    assert_equal(run(nn.relu, device, x), expected)
    assert_equal(run(nn.depthwise_conv2d, device, x, row([1]), layout="NCHW", activation="relu"), expected)


def test_fused_relu_keeps_nan(engine):
    device, algorithm = engine
    y = conv(device, row([NAN, -1, 2, INF, -INF]), row([1]), activation="relu", algorithm=algorithm)
    assert_equal(y, row([NAN, 0, 2, INF, 0]))


@pytest.mark.parametrize(("step", "expected"), [(2, 78), (-2, 92)])
def test_strided_and_reversed_weights(device, step, expected):
    x, w = put(device, seq(1, 1, 2, 2), seq(1, 1, 4, 4))
    assert_equal(nn.conv2d(x, w[..., ::step, ::step], layout="NCHW"), row([expected]))


def test_empty_batch(device):
    assert conv(device, ones(0, 3, 3, 3), ones(3, 3, 3, 3)).shape == (0, 3, 1, 1)


def test_crops(device):
    y = run(nn.batch_to_space_nd, device, seq(4, 2, 2, 1), block_shape=(2, 2), crops=((0, 1), (0, 1)))
    assert_equal(y, np.reshape([[1, 5, 2], [9, 13, 10], [3, 7, 4]], (1, 3, 3, 1)))


@pytest.mark.parametrize(("size", "block", "missing"), [(5, 2, 1), (10, 7, 4)])
def test_an_indivisible_size_is_told_the_padding_that_would_do(device, size, block, missing):
    with pytest.raises(nn.ShapeError, match="padding") as caught:
        nn.space_to_batch_nd(*put(device, ones(1, size, 1)), (block,))
    assert {size, block, missing} <= numbers_in(caught.value)


def test_the_divisor_under_ceil_mode(device):
    options = {"window": (1, 7), "stride": (1, 3), "padding": (0, 3), "layout": "NCHW"}
    y = run(nn.avg_pool2d, device, ones(1, 1, 1, 9), ceil_mode=True, count_include_pad=True, **options)
    assert_close(y, row([4 / 7, 1, 6 / 7, 1 / 2], np.float64))


def test_the_start_value_of_max_pooling(device):
    y = run(nn.max_pool2d, device, row([NAN, NAN, 0, NAN, NAN, 0, -INF, -INF]), window=(1, 2), layout="NCHW")
    assert_equal(y, row([NAN, NAN, NAN, -INF]))


def test_half_precision_averages(device):
    x = np.full((1, 1, 128, 64), 0.5, np.float16)
    assert_equal(run(nn.avg_pool2d, device, x, window=(128, 64), layout="NCHW"), row([0.5]), np.float16)
    assert_equal(nn.mean(*put(device, x)), 0.5, np.float16)


def test_8_bit_products_do_not_saturate(engine):
    device, algorithm = engine
    x, w = np.uint8([255, 255]), np.int8([127, 127])
    for shape in [(1, 1, 1, 2), (1, 2, 1, 1)]:  # As two taps, and as two channels.
        y = conv(device, x.reshape(shape), w.reshape(shape), algorithm=algorithm)
        assert_equal(y, row([64770]), np.int32)


@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [("half_pixel", [5, 4, 2, 1]), ("align_corners", [5, 11 / 3, 7 / 3, 1]), ("asymmetric", [5, 3, 1, 1])],
)
def test_resize_coordinates(device, coordinates, expected):
    options = {"coordinates": coordinates, "layout": "NCHW"}
    assert_close(run(nn.resize_image, device, row([5, 1]), size=(1, 4), **options), row(expected, np.float64))
    assert_close(
        run(nn.resize_image, device, row([5, 1])[0], size=(4,), **options), row(expected, np.float64)[0]
    )


def test_pooling_faults_in_one_dimension(device):
    options = {"window": 7, "stride": 3, "padding": 3, "ceil_mode": True, "count_include_pad": True}
    assert_close(
        run(nn.avg_pool1d, device, ones(1, 1, 9), layout="NCW", **options), [[[4 / 7, 1, 6 / 7, 1 / 2]]]
    )
    x = row([NAN, NAN, 0, NAN, NAN, 0, -INF, -INF])[0]
    assert_equal(run(nn.max_pool1d, device, x, window=2, layout="NCW"), [[[NAN, NAN, NAN, -INF]]])


def test_quantized_padding(device):
    quant = nn.Quantization(0.5, -5)
    x = nn.QuantizedArray(*put(device, np.int8([10, 20, 30, 40]).reshape(1, 4, 1)), quant)
    y = nn.space_to_batch_nd(x, (2,), ((1, 1),))
    assert y.quant == quant
    assert_equal(y.values[..., 0], [[-5, 20, 40], [10, 30, -5]], np.int8)


def test_the_sign_of_a_zero_option_is_not_taken_from_an_earlier_call(device):
    x, w = nn.asarray(np.float32([[-1]]), device=device), np.float32([[1]])
    for zero in (0.0, -0.0):
        leaky = nn.linear(x, w, activation=nn.Activation("leaky_relu", alpha=zero))
        for y in (nn.leaky_relu(x, zero), leaky):
            assert np.signbit(np.asarray(y)) != np.signbit(zero)
        assert np.signbit(np.asarray(nn.pad(x, 1, constant_values=zero))[0, 0]) == np.signbit(zero)
