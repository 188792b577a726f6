"""conv2d: geometry, layouts and algorithms."""

import itertools

import numpy as np
import pytest
import reference
from helpers import assert_close, assert_equal, in_layout, normal, put, run, seq, small_integers
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import batch_shapes, geometries, layouts, padding_modes

import nnops as nn

WEIGHT_LAYOUTS = ["".join(letters) for letters in itertools.permutations("OHWI")]


@st.composite
def problems(draw):
    return {
        "geometry": draw(geometries()),
        "batch": draw(batch_shapes),
        "groups": draw(st.sampled_from([1, 1, 2, 3])),
        "inputs": draw(st.integers(1, 19)),
        "outputs": draw(st.integers(1, 35)),
        "biased": draw(st.booleans()),
        "layout": draw(layouts),
        "weight_layout": draw(st.none() | st.sampled_from(WEIGHT_LAYOUTS)),
        "padding_mode": draw(st.just("zeros") | padding_modes),
    }


def check(device, algorithm, geometry, batch, groups, inputs, outputs, biased, layout, weight_layout, **mode):
    x = small_integers((*batch, *geometry.size, groups * inputs))
    w = small_integers((groups * outputs, *geometry.kernel, inputs))
    bias = small_integers((groups * outputs,)) if biased else None
    order = weight_layout or {"NHWC": "OHWI", "NCHW": "OIHW"}[layout]
    y = run(
        nn.conv2d,
        device,
        in_layout(x, layout),
        np.einsum(f"OHWI->{order}", w).copy(),
        bias,
        groups=groups,
        layout=layout,
        weight_layout=weight_layout,
        algorithm=algorithm,
        precision="strict",
        **geometry.options,
        **mode,
    )
    exact = reference.conv2d(x, w, bias, groups=groups, **geometry.explicit, **mode)
    assert_equal(y, in_layout(exact, layout), np.float32)


@given(problem=problems())
def test_any_geometry_under_each_algorithm(engine, problem):
    check(*engine, **problem)


@settings(max_examples=50)
@given(problem=problems())
def test_any_geometry_under_auto(device, problem):
    check(device, "auto", **problem)


@settings(max_examples=30)
@given(geometry=geometries(), layout=layouts, padding_mode=padding_modes)
def test_a_2d_image_with_a_2d_kernel_gives_a_2d_result(device, geometry, layout, padding_mode):
    x, w = small_integers(geometry.size), small_integers(geometry.kernel, seed=1)
    y = run(nn.conv2d, device, x, w, layout=layout, padding_mode=padding_mode, **geometry.options)
    exact = reference.conv2d(x[..., None], w[None, ..., None], padding_mode=padding_mode, **geometry.explicit)
    assert_equal(y, exact[..., 0])


@pytest.mark.parametrize(
    ("image", "weights", "stride", "groups"),
    [
        pytest.param((1, 45, 45, 3), (64, 7, 7, 3), 2, 1, id="stem"),
        pytest.param((2, 14, 14, 64), (64, 3, 3, 64), 1, 1, id="3x3"),
        pytest.param((1, 28, 28, 48), (100, 1, 1, 48), 1, 1, id="1x1"),
        pytest.param((1, 15, 15, 64), (128, 1, 1, 64), 2, 1, id="shortcut"),
        pytest.param((1, 7, 7, 512), (72, 3, 3, 512), 1, 1, id="deep"),
        pytest.param((1, 14, 14, 128), (128, 3, 3, 4), 1, 32, id="grouped"),
        pytest.param((1, 150, 211, 3), (1, 5, 5, 3), 1, 1, id="one-output"),
    ],
)
def test_network_layers_stay_within_the_error_bound(engine, image, weights, stride, groups):
    device, algorithm = engine
    x, w, bias = normal(image), normal(weights), normal(weights[:1])
    options = {"stride": (stride, stride), "padding": ((weights[1] // 2,) * 2,) * 2, "groups": groups}
    y = run(nn.conv2d, device, x, w, bias, algorithm=algorithm, **options)
    assert_close(y, reference.conv2d(x, w, bias, **options), np.float32)


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ("valid", [4321]),
        ("same", [3210, 4321, 432, 43]),
        ("same_lower", [2100, 3210, 4321, 432]),
        ("causal", [1000, 2100, 3210, 4321]),
    ],
)
def test_named_paddings(device, padding, expected):
    """With these weights, the digits of an output spell its window backwards."""
    x, w = seq(1, 4), np.float32([[1, 10, 100, 1000]])
    assert_equal(run(nn.conv2d, device, x, w, padding=padding), [expected])
    assert_equal(run(nn.conv2d, device, x.T, w.T, padding=padding).T, [expected])


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 4)], ids=str)
def test_padding_wider_than_the_image_is_as_numpy_pad(engine, mode, size):
    device, algorithm = engine
    x, padding = seq(*size), ((7, 2), (3, 9))
    y = run(nn.conv2d, device, x, seq(1, 1), padding=padding, padding_mode=mode, algorithm=algorithm)
    assert_equal(y, np.pad(x, padding, mode))


def test_a_window_wholly_in_the_padding_gives_the_bias(engine):
    device, algorithm = engine
    bias = seq(3)
    y = run(nn.conv2d, device, seq(1, 1, 2), seq(3, 1, 1, 2), bias, padding=1, stride=2, algorithm=algorithm)
    assert_equal(y, np.broadcast_to(bias, (2, 2, 3)))


@pytest.mark.parametrize("batch", [(0,), (2, 0), (0, 3)], ids=str)
def test_empty_batches(engine, batch):
    device, algorithm = engine
    y = run(nn.conv2d, device, seq(*batch, 5, 6, 2), seq(4, 3, 3, 2), algorithm=algorithm)
    assert y.shape == (*batch, 3, 4, 4)


def test_no_filters_over_enough_channels_for_winograd(device):
    assert run(nn.conv2d, device, normal((1, 5, 5, 16)), normal((0, 3, 3, 16))).shape == (1, 3, 3, 0)


@pytest.mark.parametrize(
    ("layout", "synonyms"),
    [
        ("NHWC", ["nhwc", "NWC", "NDHWC", "channels_last", "Channels_Last"]),
        ("NCHW", ["nchw", "NCW", "NCDHW", "channels_first", "CHANNELS_FIRST"]),
    ],
)
def test_layout_synonyms(device, layout, synonyms):
    x, w = small_integers((2, 5, 6, 3)), small_integers((4, 2, 2, 3))
    for synonym in synonyms:
        y = run(nn.conv2d, device, in_layout(x, layout), in_layout(w, layout), layout=synonym)
        assert_equal(y, in_layout(reference.conv2d(x, w), layout))


def test_string_options_ignore_case(device):
    x, w = put(device, small_integers((2, 5, 6, 3)), small_integers((2, 2, 3, 4)))
    options = {
        "padding": "same_lower",
        "padding_mode": "reflect",
        "weight_layout": "hwio",
        "activation": "relu",
        "algorithm": "indirect",
        "precision": "strict",
    }
    shouted = {keyword: value.upper() for keyword, value in options.items()}
    assert_equal(nn.conv2d(x, w, **shouted), nn.conv2d(x, w, **options))


def test_a_call_sees_weights_changed_in_place(device):
    x, w, bias = small_integers((1, 6, 6, 4)), small_integers((5, 3, 3, 4)), small_integers((5,))
    dx, dw, dbias = put(device, x, w, bias)
    assert_equal(nn.conv2d(dx, dw, dbias), reference.conv2d(x, w, bias))
    dw[2, 1] = w[2, 1] = 7
    dbias[0] = bias[0] = 9
    assert_equal(nn.conv2d(dx, dw, dbias), reference.conv2d(x, w, bias))


def test_a_call_sees_weights_changed_through_a_numpy_alias():
    x, w = small_integers((1, 6, 6, 4)), small_integers((5, 3, 3, 4))
    shared = nn.asarray(w)
    for _ in range(3):
        assert_equal(nn.conv2d(x, shared), reference.conv2d(x, w))
        assert_equal(nn.conv2d(x, w), reference.conv2d(x, w))
        w[3, 1, 2, 0] += 1


def test_calls_that_differ_in_one_option_do_not_share_a_plan(device):
    """All of these have the same operands and the same output shape."""
    x, w = small_integers((1, 6, 6, 3)), small_integers((3, 3, 3, 3))
    base = {"padding": ((1, 1), (1, 1))}
    for change in [
        {},
        {"padding": ((2, 0), (1, 1))},
        {"padding": ((1, 1), (0, 2))},
        {"padding_mode": "wrap"},
        {"padding_mode": "edge"},
        {"padding": ((2, 2), (2, 2)), "dilation": (2, 2)},
        {},
    ]:
        assert_equal(run(nn.conv2d, device, x, w, **base | change), reference.conv2d(x, w, **base | change))
    y = run(nn.conv2d, device, x, w, weight_layout="IHWO", **base)
    assert_equal(y, reference.conv2d(x, w.swapaxes(0, 3), **base))
