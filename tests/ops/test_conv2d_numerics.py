"""conv2d: dtypes, precision, NaN and infinity."""

import numpy as np
import pytest
import reference
from helpers import (
    FLOATS,
    any_values,
    assert_close,
    assert_equal,
    normal,
    positive,
    put,
    run,
    small_integers,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import geometries, padding_modes

import nnops as nn

IMAGE, WEIGHTS = (2, 9, 10, 7), (11, 3, 3, 7)
PADDING = ((1, 1), (1, 1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(engine, dtype):
    device, algorithm = engine
    x, w, bias = normal(IMAGE, dtype), normal(WEIGHTS, dtype), normal(WEIGHTS[:1], dtype)
    y = run(nn.conv2d, device, x, w, bias, padding=1, algorithm=algorithm)
    assert_close(y, reference.conv2d(x, w, bias, padding=PADDING), dtype)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "result"),
    [
        ("float16", "float32", "float32"),
        ("float64", "float32", "float64"),
        ("uint8", "float32", "float32"),
        ("int8", "float16", "float16"),
        ("float32", "int32", "float64"),
        ("bool", "float32", "float32"),
    ],
)
def test_a_float_operand_promotes_as_in_numpy(device, x_dtype, w_dtype, result):
    x, w = any_values(IMAGE, x_dtype), any_values(WEIGHTS, w_dtype)
    y = run(nn.conv2d, device, x, w, padding=1)
    assert_close(y, reference.conv2d(x, w, padding=PADDING), result)


@pytest.mark.parametrize("bias_dtype", ["float16", "float64", "int64"])
def test_the_bias_is_cast_and_does_not_promote(device, bias_dtype):
    x, w, bias = small_integers(IMAGE), small_integers(WEIGHTS), small_integers(WEIGHTS[:1], bias_dtype)
    assert_equal(run(nn.conv2d, device, x, w, bias), reference.conv2d(x, w, bias), np.float32)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "result"),
    [
        ("int8", "int8", "int32"),
        ("uint8", "uint8", "int32"),
        ("bool", "bool", "int32"),
        ("bool", "int8", "int32"),
        ("int8", "uint16", "int64"),
        ("int32", "int16", "int64"),
        ("uint64", "uint32", "int64"),
    ],
)
def test_integers_are_exact_over_their_whole_range(device, x_dtype, w_dtype, result):
    x, w = any_values(IMAGE, x_dtype), any_values(WEIGHTS, w_dtype)
    assert_equal(run(nn.conv2d, device, x, w, padding=1), reference.conv2d(x, w, padding=PADDING), result)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "result"), [("uint8", "int8", "int32"), ("int64", "int64", "int64")]
)
def test_integers_with_a_bias_under_each_algorithm(engine, x_dtype, w_dtype, result):
    """The sums are too large for a float of the same width, and those in int64 wrap."""
    device, algorithm = engine
    x = any_values(IMAGE, x_dtype)
    w = any_values(WEIGHTS, w_dtype)
    bias = any_values(WEIGHTS[:1], result) // 2
    y = run(nn.conv2d, device, x, w, bias, padding=1, algorithm=algorithm)
    assert_equal(y, reference.conv2d(x, w, bias, padding=PADDING), result)


def test_int32_sums_wrap(device):
    x = np.full((1, 1, 1, 40_001), 255, np.uint8)
    assert_equal(run(nn.conv2d, device, x, x), [[[[40_001 * 255 * 255 - 2**32]]]], np.int32)


def test_float16_is_summed_in_float32(engine):
    """A float16 sum of ones sticks at 2048, and these products overflow float16 before they cancel."""
    device, algorithm = engine
    ones = np.ones((1, 2, 2, 1500), np.float16)
    assert_equal(run(nn.conv2d, device, ones, ones, algorithm=algorithm), [[[[6000]]]], np.float16)
    x, w = np.float16([[[[300, 300, 1]]]]), np.float16([[[[300, -300, 5]]]])
    assert_equal(run(nn.conv2d, device, x, w, algorithm=algorithm), [[[[5]]]], np.float16)


def test_every_float16_value_survives_the_identity(engine):
    device, algorithm = engine
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    x = np.where(np.isnan(x), np.float16("nan"), x)  # NumPy warns when it compares signalling NaNs.
    assert_equal(run(nn.conv2d, device, x, np.ones((1, 1), np.float16), algorithm=algorithm), x, np.float16)


def test_float16_results_round_to_even_and_overflow_to_infinity(engine):
    device, algorithm = engine
    x = np.float16([[2048, 1], [2048, 3], [-2048, -3], [60000, 60000], [-60000, -60000]])
    y = run(nn.conv2d, device, x, np.ones((1, 2), np.float16), algorithm=algorithm)
    assert_equal(y[:, 0], [2048, 2052, -2052, np.inf, -np.inf], np.float16)


@pytest.mark.parametrize(("precision", "bound"), [("strict", 1e-5), ("default", 1e-5), ("fast", 5e-3)])
def test_each_precision_keeps_its_bound(device, precision, bound):
    x, w = normal((1, 16, 16, 64)), normal((32, 3, 3, 64))
    y, exact = run(nn.conv2d, device, x, w, precision=precision), reference.conv2d(x, w)
    assert y.dtype == np.float32
    assert np.linalg.norm(y - exact) <= bound * np.linalg.norm(exact)


@pytest.mark.parametrize(("channels", "precision"), [(32, "strict"), (15, "default")])
def test_a_huge_pixel_does_not_disturb_windows_that_miss_it(device, channels, precision):
    x, w = small_integers((12, 12, channels)), small_integers((32, 3, 3, channels))
    x[5, 5] = 1e30
    misses = np.ones((10, 10), bool)
    misses[3:6, 3:6] = False
    y = run(nn.conv2d, device, x, w, precision=precision)
    assert_equal(y[misses], reference.conv2d(x, w)[misses])


@settings(max_examples=40)
@given(
    geometry=geometries(),
    groups=st.integers(1, 3),
    inputs=st.integers(1, 9),
    padding_mode=padding_modes,
    faults=st.lists(
        st.tuples(st.integers(0, 10**6), st.sampled_from([np.nan, np.inf, -np.inf])), min_size=1, max_size=3
    ),
)
def test_nan_and_infinity_reach_exactly_their_windows(engine, geometry, groups, inputs, padding_mode, faults):
    """Some weights are zero, and zero times NaN or infinity is NaN."""
    device, algorithm = engine
    x = small_integers((2, *geometry.size, groups * inputs))
    w = small_integers((groups * 5, *geometry.kernel, inputs))
    for position, value in faults:
        x.flat[position % x.size] = value
    options = {"groups": groups, "padding_mode": padding_mode}
    y = run(nn.conv2d, device, x, w, algorithm=algorithm, **options, **geometry.options)
    assert_equal(y, reference.conv2d(x, w, **options, **geometry.explicit))


def test_nan_and_infinity_in_a_layer_wide_enough_for_any_algorithm(device):
    x, w = normal((2, 12, 12, 32)), positive((32, 3, 3, 32))
    x[0, 0, 0, 0], x[0, 6, 7, 31], x[1, 11, 11, 5] = np.nan, np.inf, -np.inf
    assert_close(run(nn.conv2d, device, x, w, padding=1), reference.conv2d(x, w, padding=PADDING))


def test_a_nan_weight_stays_in_its_output_channel(engine):
    device, algorithm = engine
    x, w = small_integers(IMAGE), small_integers(WEIGHTS)
    w[3, 0, 0, 0] = w[10, 2, 2, 6] = np.nan
    assert_equal(run(nn.conv2d, device, x, w, algorithm=algorithm), reference.conv2d(x, w))


def test_the_same_call_gives_the_same_bits(engine):
    device, algorithm = engine
    x, w = put(device, normal((1, 7, 7, 384)), normal((96, 3, 3, 384)))
    results = [nn.conv2d(x, w, padding=1, algorithm=algorithm) for _ in range(5)]
    assert len({np.asarray(y).tobytes() for y in results}) == 1


@pytest.mark.parametrize(("outlier", "gain"), [(-3.4e38, 0.05), (1e20, 1), (1e20, 1e-12)])
def test_an_outlier_spoils_only_its_own_windows_in_winograd(device, outlier, gain):
    x, w = normal((1, 14, 13, 32)), normal((8, 3, 3, 32)) * np.float32(gain)
    x[0, 0, 0, 3] = x[0, 6, 5, 31] = x[0, 13, 12, 0] = outlier
    y = run(nn.conv2d, device, x, w, padding=1, algorithm="winograd")
    exact = reference.conv2d(x, w, padding=((1, 1),) * 2)
    is_near = np.abs(exact).max(-1) > 1e6 * gain
    assert is_near.sum() == 4 + 9 + 4
    assert_close(y[is_near], exact[is_near])
    assert_close(y[~is_near], exact[~is_near])


@pytest.mark.parametrize(
    ("w_shape", "groups"), [((70, 1, 1, 16), 1), ((6, 3, 3, 16), 1), ((16, 3, 3, 1), 16)]
)
def test_a_cpu_flushes_denormal_weights_unless_it_is_strict(device, w_shape, groups):
    if device == "cl" and not nn.Device(device)._backend.context.is_cpu:
        pytest.skip("a GPU multiplies them at full speed")
    x, w = np.full((1, 5, 5, 16), 2.0**60, np.float32), np.ones(w_shape, np.float32)
    w[[1, -1]] = 2.0**-140
    exact = reference.conv2d(x, w, groups=groups)
    y = nn.Conv2d(w, groups=groups, device=device)(*put(device, x))
    assert_equal(y[..., [1, -1]], 0 * exact[..., [1, -1]])
    assert_close(y, exact)
    if device == "cpu" or nn.Device(device).queue.device.single_fp_config & 1:  # it has denormal numbers
        assert_equal(run(nn.conv2d, device, x, w, groups=groups, precision="strict"), exact)
