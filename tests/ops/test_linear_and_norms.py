"""linear, batch_norm and softmax."""

import numpy as np
import pytest
import reference
from helpers import (
    FLOATS,
    any_values,
    assert_close,
    assert_equal,
    in_layout,
    normal,
    positive,
    run,
    seq,
    small_integers,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import nnops as nn


@settings(max_examples=60)
@given(
    batch=st.lists(st.integers(1, 7), max_size=3),
    inputs=st.integers(1, 70),
    outputs=st.integers(1, 70),
    biased=st.booleans(),
)
def test_linear_any_shape(device, batch, inputs, outputs, biased):
    x, w = small_integers((*batch, inputs)), small_integers((outputs, inputs), seed=1)
    bias = small_integers((outputs,), seed=2) if biased else None
    assert_equal(run(nn.linear, device, x, w, bias), reference.linear(x, w, bias), np.float32)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_classifier(device, dtype, rows):
    x, w, bias = normal((rows, 512), dtype), normal((1000, 512), dtype), normal((1000,), dtype)
    assert_close(run(nn.linear, device, x, w, bias), reference.linear(x, w, bias), dtype)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "result"),
    [("uint8", "int8", "int32"), ("int64", "int64", "int64"), ("float16", "float32", "float32")],
)
def test_linear_promotes_as_convolution_does(device, x_dtype, w_dtype, result):
    x, w = any_values((9, 40), x_dtype), any_values((21, 40), w_dtype)
    assert_close(run(nn.linear, device, x, w), reference.linear(x, w), result)


def test_linear_fuses_an_activation_after_the_bias(device):
    x, w, bias = normal((9, 40)), normal((21, 40)), normal((21,))
    y = run(nn.linear, device, x, w, bias, activation="gelu")
    assert_close(y, reference.activate(reference.linear(x, w, bias), "gelu"), np.float32)


def test_linear_keeps_nan_in_its_row(device):
    x, w = small_integers((9, 13)), small_integers((21, 13))
    x[4, 0] = np.nan
    assert_equal(run(nn.linear, device, x, w), reference.linear(x, w))


def test_linear_empty_batch(device):
    assert run(nn.linear, device, seq(0, 5), seq(3, 5)).shape == (0, 3)


def statistics(channels, dtype=np.float32):
    """mean, var, scale and bias."""
    shape = (channels,)
    return normal(shape, dtype), positive(shape, dtype), normal(shape, dtype, 1), normal(shape, dtype, 2)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("biased", [False, True])
def test_batch_norm(device, layout, scaled, biased):
    x = normal((6, 6, 6, 6))  # Every axis could pass for the channels.
    mean, var, scale, bias = statistics(6)
    parameters = mean, var, scale if scaled else None, bias if biased else None
    y = run(nn.batch_norm, device, in_layout(x, layout), *parameters, layout=layout)
    assert_close(y, in_layout(reference.batch_norm(x, *parameters), layout), np.float32)


@pytest.mark.parametrize("shape", [(40, 7), (3, 11, 7), (2, 3, 4, 5, 7), (0, 4, 4, 7)], ids=str)
def test_batch_norm_at_any_rank(device, shape):
    operands = normal(shape), *statistics(7)
    assert_close(run(nn.batch_norm, device, *operands), reference.batch_norm(*operands), np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
def test_batch_norm_floats(device, dtype):
    operands = normal((2, 5, 6, 7), dtype), *statistics(7, dtype)
    assert_close(run(nn.batch_norm, device, *operands), reference.batch_norm(*operands), dtype)


@pytest.mark.parametrize("options", [{}, {"eps": 0.25}], ids=["default", "given"])
def test_batch_norm_adds_eps_to_the_variance(device, options):
    operands = normal((40, 7)), normal((7,)), np.zeros(7, np.float32)
    assert_close(run(nn.batch_norm, device, *operands, **options), reference.batch_norm(*operands, **options))


def test_batch_norm_of_a_uint8_photo(device):
    operands = any_values((1, 8, 9, 3), np.uint8), np.float32([124, 116, 104]), np.float32([3410, 3263, 3292])
    y = run(nn.batch_norm, device, *operands)
    assert y.dtype.kind == "f"
    assert_close(y, reference.batch_norm(*operands))


@settings(max_examples=60)
@given(shape=st.lists(st.integers(1, 9), min_size=1, max_size=4), data=st.data())
def test_softmax_along_any_axis(device, shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = normal(shape) * 3
    assert_close(run(nn.softmax, device, x, axis=axis), reference.softmax(x, axis), np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 1000), (1, 5003)], ids=str)
def test_softmax_of_long_rows(device, shape, dtype):
    x = normal(shape, dtype)
    assert_close(run(nn.softmax, device, x), reference.softmax(x), dtype)


@pytest.mark.parametrize("offset", [-1e4, 1e4])
def test_softmax_does_not_overflow(device, offset):
    x = small_integers((4, 30))
    assert_close(run(nn.softmax, device, x + offset), reference.softmax(x), np.float32)


def test_softmax_masks_minus_infinity_and_keeps_nan_in_its_row(device):
    x = np.float32([[-np.inf, 1, 1], [0, np.nan, 2], [-np.inf, 5, -np.inf]])
    assert_close(run(nn.softmax, device, x), [[0, 0.5, 0.5], [np.nan] * 3, [0, 1, 0]])


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_softmax_promotes_integers(device, dtype):
    x = seq(4, 6, dtype=dtype)
    y = run(nn.softmax, device, x)
    assert y.dtype.kind == "f"
    assert_close(y, reference.softmax(x))


def test_softmax_empty_batch(device):
    assert run(nn.softmax, device, seq(0, 5)).shape == (0, 5)
