"""Activations, fused into a convolution and as functions."""

import numpy as np
import pytest
import reference
from helpers import FLOATS, any_values, assert_close, assert_equal, normal, run, small_integers

import nnops as nn

FUNCTIONS = [
    ("relu", {}),
    ("relu6", {}),
    ("leaky_relu", {}),
    ("leaky_relu", {"alpha": 1.5}),
    ("elu", {}),
    ("elu", {"alpha": 0.3}),
    ("gelu", {}),
    ("silu", {}),
    ("sigmoid", {}),
    ("scaled_tanh", {"a": 1.7, "b": 0.6}),
    ("hard_swish", {}),
    ("hard_sigmoid", {}),
    ("softplus", {}),
    ("affine", {"a": -0.7, "b": 2}),
]
FUSED = [
    *FUNCTIONS,
    ("clip", {"min": -1, "max": 2.5}),
    ("clip", {"min": -1}),
    ("clip", {"max": 2.5}),
    ("tanh", {}),
    ("abs", {}),
    ("sqrt", {}),
    ("square", {}),
]

# The bends of every activation, and inputs at which a careless exp overflows.
RANGE = np.float32([*np.arange(-8, 8.1, 0.25), -1e4, -100, -30, -1e-6, 1e-6, 30, 100, 1e4, np.nan])


def each(activations):
    ids = ["-".join([name, *parameters]) for name, parameters in activations]
    return pytest.mark.parametrize(("name", "parameters"), activations, ids=ids)


def assert_each_close(actual, exact):
    """Element by element, since a few huge values would hide the others in a norm."""
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, exact, rtol=1e-5, atol=1e-6)


def exact_operands(dtype):
    """x, w and bias in fractions of a power of two, so that only the activation rounds."""
    shapes_and_divisors = [((2, 7, 8, 5), 4), ((19, 3, 3, 5), 4), ((19,), 2)]
    return [small_integers(shape, dtype) / divisor for shape, divisor in shapes_and_divisors]


@each(FUSED)
def test_fused_after_the_bias(device, name, parameters):
    activation = nn.Activation(name, **parameters) if parameters else name
    operands = exact_operands(np.float32)
    y = run(nn.conv2d, device, *operands, activation=activation, algorithm="indirect")
    assert_close(y, reference.activate(reference.conv2d(*operands), name, **parameters), np.float32)


@each(FUSED)
def test_fused_over_the_whole_range(device, name, parameters):
    activation = nn.Activation(name, **parameters)
    y = run(nn.conv2d, device, RANGE[None], np.float32([[1]]), activation=activation, algorithm="indirect")
    assert_each_close(y[0], reference.activate(RANGE, name, **parameters))


@each([("relu", {}), ("gelu", {}), ("scaled_tanh", {"a": 1.7, "b": 0.6})])
def test_fused_into_the_implicit_gemm(cl, name, parameters):
    operands = exact_operands(np.float32)
    y = run(nn.conv2d, cl, *operands, activation=nn.Activation(name, **parameters), algorithm="gemm")
    assert_close(y, reference.activate(reference.conv2d(*operands), name, **parameters), np.float32)


@pytest.mark.parametrize(
    ("dtype", "name", "parameters"),
    [("float16", "silu", {}), ("float64", "gelu", {}), ("float64", "elu", {"alpha": 0.3})],
)
def test_fused_in_other_float_dtypes(device, dtype, name, parameters):
    operands = exact_operands(dtype)
    y = run(nn.conv2d, device, *operands, activation=nn.Activation(name, **parameters))
    assert_close(y, reference.activate(reference.conv2d(*operands), name, **parameters), dtype)


def test_a_fused_activation_sees_the_float32_sum_of_float16_operands(device):
    x = np.float16([[300]])
    assert_equal(run(nn.conv2d, device, x, x, activation="sqrt"), x, np.float16)


@each([("relu", {}), ("relu6", {}), ("clip", {"min": -5000, "max": 2**24 + 1})])
def test_clamps_are_fused_exactly_on_integers(device, name, parameters):
    x, w = any_values((2, 7, 8, 5), np.int8), any_values((6, 3, 3, 5), np.int8)
    bias = np.int32([0, 3, -3, 2**24, 2**30 + 1, -(2**30)])
    y = run(nn.conv2d, device, x, w, bias, activation=nn.Activation(name, **parameters))
    assert_equal(y, reference.activate(reference.conv2d(x, w, bias), name, **parameters), np.int32)


@each(FUNCTIONS)
def test_functions(device, name, parameters):
    y = run(getattr(nn, name), device, RANGE, **parameters)
    assert_each_close(y, reference.activate(RANGE, name, **parameters))


@each([activation for activation in FUNCTIONS if activation[1]])
def test_functions_take_their_parameters_by_position(name, parameters):
    y = getattr(nn, name)(RANGE, *parameters.values())
    assert_each_close(y, reference.activate(RANGE, name, **parameters))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["relu", "gelu"])
def test_functions_keep_a_float_dtype(device, name, dtype):
    x = normal((5, 41), dtype)
    assert_close(run(getattr(nn, name), device, x), reference.activate(x, name), dtype)


@pytest.mark.parametrize(("name", "dtype"), [("relu", "int64"), ("relu6", "int8")])
def test_clamp_functions_keep_an_integer_dtype(device, name, dtype):
    x = any_values((5, 41), dtype)
    assert_equal(run(getattr(nn, name), device, x), reference.activate(x, name), dtype)


@pytest.mark.parametrize("name", ["sigmoid", "leaky_relu"])
def test_other_functions_promote_integers_to_a_float(device, name):
    x = small_integers((5, 41), np.int32)
    y = run(getattr(nn, name), device, x)
    assert y.dtype.kind == "f"
    assert_close(y, reference.activate(x, name))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (2, 1, 3, 1, 2, 3)], ids=str)
def test_functions_take_any_shape(device, shape):
    x = normal(shape)
    assert_equal(run(nn.relu, device, x), np.maximum(x, 0), np.float32)


@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu"])
def test_smooth_activations_are_within_a_few_roundings(name):
    """The CPU has short cuts for them. Far below zero, GELU's error counts against x and not against its result."""
    x = np.float32([*np.linspace(-87, 87, 20001), *np.linspace(-6, 6, 20001), 1e-30, 1e30, -1e30])
    y, exact = getattr(nn, name)(x), reference.activate(x, name)
    scale = np.maximum(abs(exact), abs(x) / 2) if name == "gelu" else abs(exact)
    assert np.all(abs(y - exact) <= 6e-7 * scale)
    assert y[-1] == 0
    assert getattr(nn, name)(np.float32([0, np.inf])).tolist() == (
        [0.5, 1] if name == "sigmoid" else [0, np.inf]
    )
