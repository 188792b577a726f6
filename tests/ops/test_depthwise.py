"""depthwise_conv2d, and the packing of its weights."""

import numpy as np
import pytest
import reference
from helpers import (
    DTYPES,
    any_values,
    assert_close,
    assert_equal,
    in_layout,
    normal,
    run,
    seq,
    small_integers,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import batch_shapes, geometries, layouts, padding_modes

import nnops as nn

PADDING = ((1, 1), (1, 1))


def as_grouped(x, w, bias, **options):
    """Depthwise convolution, spelled as conv2d with one group per channel."""
    channels = x.shape[-1 if options["layout"] == "NHWC" else -3]
    return nn.conv2d(x, w, bias, groups=channels, weight_layout="IHWO", **options)


@pytest.mark.parametrize(
    ("function", "algorithm"),
    [
        (nn.depthwise_conv2d, "auto"),
        (nn.depthwise_conv2d, "direct"),
        (nn.depthwise_conv2d, "indirect"),
        (as_grouped, "direct"),
    ],
)
@settings(max_examples=50)
@given(
    geometry=geometries(),
    batch=batch_shapes,
    channels=st.integers(1, 37),
    multiplier=st.sampled_from([1, 1, 2, 3, 5]),
    biased=st.booleans(),
    layout=layouts,
    mode=st.just("zeros") | padding_modes,
)
def test_any_geometry(
    device, function, algorithm, geometry, batch, channels, multiplier, biased, layout, mode
):
    x = small_integers((*batch, *geometry.size, channels))
    w = small_integers((1, *geometry.kernel, channels * multiplier), seed=1)
    bias = small_integers((channels * multiplier,)) if biased else None
    options = {"layout": layout, "padding_mode": mode, "algorithm": algorithm, **geometry.options}
    y = run(function, device, in_layout(x, layout), w, bias, **options)
    exact = reference.depthwise_conv2d(x, w, bias, padding_mode=mode, **geometry.explicit)
    assert_equal(y, in_layout(exact, layout), np.float32)


def test_output_channel_o_reads_input_channel_o_over_m(device):
    y = run(nn.depthwise_conv2d, device, np.float32([[[1, 100]]]), seq(1, 1, 1, 6))
    assert_equal(y, [[[1, 2, 3, 400, 500, 600]]])


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("multiplier", [1, 3])
def test_weight_forms(device, layout, multiplier):
    x, w = small_integers((2, 6, 7, 5)), small_integers((1, 2, 3, 5 * multiplier))
    image, exact = in_layout(x, layout), in_layout(reference.depthwise_conv2d(x, w), layout)
    assert_equal(run(nn.depthwise_conv2d, device, image, w[0], layout=layout), exact)
    oihw = w.transpose(3, 0, 1, 2).copy()
    assert_equal(run(nn.depthwise_conv2d, device, image, oihw, layout=layout, weight_layout="OIHW"), exact)


def test_the_implicit_gemm_runs_a_depthwise_layer(cl):
    x, w = small_integers((2, 6, 7, 5)), small_integers((1, 3, 3, 10))
    assert_equal(run(nn.depthwise_conv2d, cl, x, w, algorithm="gemm"), reference.depthwise_conv2d(x, w))


@pytest.mark.parametrize(
    ("image", "kernel", "stride"),
    [((1, 56, 56, 32), 3, 1), ((2, 29, 29, 144), 3, 2), ((1, 14, 14, 240), 5, 1), ((1, 7, 7, 770), 7, 1)],
    ids=str,
)
def test_network_layers_stay_within_the_error_bound(device, image, kernel, stride):
    x, w, bias = normal(image), normal((1, kernel, kernel, image[-1])), normal(image[-1:])
    options = {"stride": (stride, stride), "padding": ((kernel // 2,) * 2,) * 2}
    y = run(nn.depthwise_conv2d, device, x, w, bias, **options)
    assert_close(y, reference.depthwise_conv2d(x, w, bias, **options), np.float32)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "result"),
    [
        ("float16", "float16", "float16"),
        ("float64", "float64", "float64"),
        ("uint8", "float32", "float32"),
        ("uint8", "int8", "int32"),
        ("int64", "int64", "int64"),
    ],
)
def test_dtypes(device, x_dtype, w_dtype, result):
    x, w = any_values((2, 8, 9, 19), x_dtype), any_values((1, 3, 3, 38), w_dtype)
    bias = small_integers((38,), result)
    y = run(nn.depthwise_conv2d, device, x, w, bias, padding=1, algorithm="direct")
    assert_close(y, reference.depthwise_conv2d(x, w, bias, padding=PADDING), result)


def test_float16_is_summed_in_float32(device):
    y = run(nn.depthwise_conv2d, device, np.ones((60, 50, 2), np.float16), np.ones((60, 50, 2), np.float16))
    assert_equal(y, [[[3000, 3000]]], np.float16)


@pytest.mark.parametrize("name", ["relu6", "hard_swish", "sigmoid"])
def test_fused_activations(device, name):
    x, w, bias = normal((2, 8, 9, 19)), normal((1, 3, 3, 19)), normal((19,))
    y = run(nn.depthwise_conv2d, device, x, w, bias, activation=name, algorithm="direct")
    assert_close(y, reference.activate(reference.depthwise_conv2d(x, w, bias), name), np.float32)


@pytest.mark.parametrize("multiplier", [1, 2])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_stay_in_their_channel_and_window(device, multiplier, value):
    x, w = small_integers((2, 8, 9, 5)), small_integers((1, 3, 3, 5 * multiplier))
    x[0, 0, 0, 0] = x[0, 4, 8, 4] = x[1, 7, 0, 2] = value
    y = run(nn.depthwise_conv2d, device, x, w, padding=1)
    assert_equal(y, reference.depthwise_conv2d(x, w, padding=PADDING))


def test_empty_batch(device):
    assert run(nn.depthwise_conv2d, device, seq(0, 5, 6, 2), seq(1, 3, 3, 4)).shape == (0, 3, 4, 4)


def test_packing_by_example(device):
    w = seq(1, 2, 3)
    assert_equal(run(nn.reshape_depthwise_weights, device, w), [[1, 2, 3, 0, 4, 5, 6, 0]])
    assert_equal(run(nn.reshape_depthwise_weights, device, w, c0=2), [[1, 2, 4, 5], [3, 0, 6, 0]])
    transposed = run(nn.reshape_depthwise_weights, device, w, c0=2, transpose=True)
    assert_equal(transposed, [[1, 4, 2, 5], [3, 6, 0, 0]])


@settings(max_examples=60)
@given(
    leading=st.sampled_from([(), (1,)]),
    shape=st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 35)),
    c0=st.integers(1, 17),
    transpose=st.booleans(),
)
def test_packing_any_shape(device, leading, shape, c0, transpose):
    w = seq(*leading, *shape)
    packed = run(nn.reshape_depthwise_weights, device, w, c0=c0, transpose=transpose)
    assert_equal(packed, reference.reshape_depthwise_weights(w, c0, transpose=transpose), np.float32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_packing_any_dtype(device, dtype):
    w = any_values((3, 2, 7), dtype)
    assert_equal(run(nn.reshape_depthwise_weights, device, w), reference.reshape_depthwise_weights(w), dtype)
