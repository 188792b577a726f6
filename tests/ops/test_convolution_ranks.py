"""Convolutions in one and three dimensions, and transposed ones."""

import pickle
from functools import partial

import numpy as np
import pytest
import reference_convolutions as exact
from convolution_cases import NAMES, random_case, with_each_algorithm
from helpers import any_values, assert_close, assert_equal, normal, numbers_in, put, run, seq, small_integers

import nnops as nn

each_operator = pytest.mark.parametrize("name", [name for name in NAMES if name != "conv2d"])


def plain(axes, **changes):
    return dict(stride=(1,) * axes, padding=((0, 0),) * axes, dilation=(1,) * axes) | changes


def operands(case):
    """The arguments of a call, and its exact result."""
    x, w, bias = (small_integers(shape) for shape in (case.x_shape, case.w_shape, case.w_shape[:1]))
    return (case.images(x), case.weights(w), bias), case.images(case.reference(x, w, bias))


@each_operator
def test_random_layers_are_exact(device, name):
    for seed in range(36):
        case = random_case(name, seed)
        arrays, expected = operands(case)
        assert_equal(
            run(case.function, device, *arrays, **case.options, precision="strict"), expected, np.float32
        )


@each_operator
def test_layer_objects_and_specs_agree_with_the_function(device, name):
    for seed in (2, 3, 9):
        case = random_case(name, seed)
        (x, *weights), expected = operands(case)
        layer = case.layer(*weights, device=device, **case.options, precision="strict")
        for version in (layer, layer, pickle.loads(pickle.dumps(layer))):
            assert_equal(version(*put(device, x)), expected, np.float32)
        specs = [nn.ArraySpec(a.shape, device=device) for a in (x, *weights)]
        result = nn.ArraySpec(expected.shape, device=device)
        assert nn.infer(case.function, *specs, **case.options) == nn.infer(layer, specs[0]) == result
        step = nn.explain(layer, specs[0]).steps[-1]
        assert (step.operator, step.parameters["window"]) == (case.layer.__name__, case.w_shape[1:-1])
        reason = nn.validate(
            case.function, *specs[:2], nn.ArraySpec(77, device=device), **case.options
        ).reason
        assert reason.startswith(f"{name}: bias")


@pytest.mark.parametrize(
    ("function", "x_shape", "w_shape", "options"),
    [
        (nn.conv1d, (2, 70, 16), (16, 3, 16), plain(1, padding=((1, 1),))),
        (nn.conv1d, (1, 3000, 19), (19, 3, 1), plain(1, padding=((2, 0),), groups=19)),
        (nn.conv3d, (2, 4, 5, 9, 19), (19, 3, 3, 3, 1), plain(3, padding=((1, 1),) * 3, groups=19)),
        (nn.conv3d, (2, 3, 6, 7, 16), (16, 1, 3, 3, 16), plain(3)),
        (nn.conv3d, (2, 3, 4, 5, 16), (16, 1, 1, 1, 16), plain(3)),
        (nn.conv_transpose2d, (2, 5, 6, 16), (16, 4, 4, 16), plain(2, stride=(2, 2), padding=((1, 1),) * 2)),
        (nn.conv_transpose2d, (2, 5, 6, 16), (8, 2, 2, 16), plain(2, stride=(2, 2))),
        (nn.conv_transpose2d, (2, 6, 7, 16), (16, 3, 3, 16), plain(2)),
    ],
)
def test_every_algorithm(device, function, x_shape, w_shape, options):
    x, w, bias = normal(x_shape), normal(w_shape), normal(w_shape[:1])
    if function is nn.conv_transpose2d:
        expected = exact.conv_transpose(x, w, bias, output_padding=(0, 0), **options)
    else:
        expected = exact.conv(x, w, bias, **options)
    for result in with_each_algorithm(function, *put(device, x, w, bias), **options):
        assert_close(result, expected, np.float32)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("name", ["conv3d", "conv_transpose2d"])
def test_other_dtypes_and_strided_operands(device, name, dtype):
    case = random_case(name, 3)
    x, w = any_values(case.x_shape, dtype), any_values(case.w_shape, dtype)
    views = (nn.flip(a) for a in put(device, np.flip(case.images(x)), np.flip(case.weights(w))))
    result = case.function(*views, **case.options)
    assert_close(result, case.images(case.reference(x, w)), "int32" if dtype == "int8" else dtype)


def test_known_faults_of_conv1d(device):
    ones = np.ones((1, 1, 3), np.float32)
    conv1d = partial(run, nn.conv1d, device, layout="NCW")
    assert conv1d(seq(1, 1, 7), ones, dilation=2, padding="same").tolist() == [[[4, 6, 9, 12, 15, 10, 12]]]
    assert conv1d(seq(1, 1, 4), ones[..., :1], stride=4, padding="same").tolist() == [[[1]]]
    x = np.ones((16, 1, 12), np.float32)
    x[5, 0, -4:] = np.nan
    assert_equal(np.isnan(conv1d(x, ones, padding="causal")), np.isnan(x))


def test_a_transposed_convolution_multiplies_no_inserted_zeros(device):
    """Such a product would turn an infinity into NaN."""
    x, w = np.ones((1, 4, 5, 2), np.float32), np.ones((3, 3, 3, 2), np.float32)
    x[0, 1, 2, 0] = np.inf
    options = plain(2, stride=(2, 4), output_padding=(1, 0))
    assert_equal(run(nn.conv_transpose2d, device, x, w, **options), exact.conv_transpose(x, w, **options))
    assert nn.explain(nn.conv_transpose2d, x, w, **options).flops == 2 * x.size * 27


def test_outputs_that_no_tap_reaches_are_the_activated_bias(device):
    arrays = seq(2, 1), np.ones((2, 1, 1), np.float32), np.float32([-1, 5])
    result = run(nn.conv_transpose1d, device, *arrays, stride=2, output_padding=1, activation="relu")
    assert result.tolist() == [[0, 6], [0, 5], [1, 7], [0, 5]]


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "shape"),
    [
        ((0, 4, 2), (3, 3, 2), (0, 9, 3)),
        ((4, 0), (3, 3, 0), (9, 3)),
        ((4, 2), (0, 3, 2), (9, 0)),
        ((0, 2), (3, 3, 2), (1, 3)),
    ],
)
def test_empty_operands_of_a_transposed_convolution(device, x_shape, w_shape, shape):
    result = run(nn.conv_transpose1d, device, normal(x_shape), normal(w_shape), seq(shape[-1]), stride=2)
    assert_equal(result, np.broadcast_to(seq(shape[-1]), shape))


def test_pytorchs_transposed_weights_serve_channels_last_too(device):
    case = random_case("conv_transpose2d", 3)
    x, w = small_integers(case.x_shape), small_integers(case.w_shape)
    theirs = case._replace(options=case.options | dict(layout="NCHW")).weights(w)
    options = case.options | dict(layout="NHWC", weight_layout="IOHW")
    assert_equal(run(nn.conv_transpose2d, device, x, theirs, **options), case.reference(x, w))


@pytest.mark.parametrize(
    ("function", "x_shape", "w_shape", "options", "error", "words", "numbers"),
    [
        (nn.conv1d, (1, 3, 50), (8, 5, 3), {}, nn.ShapeError, 'Pass layout="NCW"', {3, 50}),
        (nn.conv3d, (4, 4), (2, 2, 2), {}, nn.ShapeError, "D, H, W, C", {4}),
        (nn.conv3d, (4, 4, 4, 2), (8, 3, 3, 2), {}, nn.ShapeError, "ODHWI", {5}),
        (nn.conv_transpose1d, (4, 2), (8, 3, 2), dict(stride=2, output_padding=2), ValueError, "below", {2}),
        (nn.conv_transpose1d, (4, 2), (8, 3, 2), dict(padding=3), nn.ShapeError, "leaves nothing", {3, 6}),
        (nn.conv_transpose1d, (4, 2), (8, 3, 2), dict(padding_mode="edge"), ValueError, "'zeros'", set()),
        (nn.conv_transpose1d, (4, 2), (8, 3, 2), dict(stride=2**30), nn.ShapeError, "limit", {31}),
        (
            nn.conv_transpose1d,
            (5, 4),
            (5, 2, 3),
            dict(groups=2, layout="NCW"),
            nn.ShapeError,
            "input",
            {2, 5},
        ),
        (
            nn.conv3d,
            (4, 4, 4, 16),
            (8, 3, 3, 3, 16),
            dict(algorithm="winograd", stride=2),
            nn.UnsupportedError,
            "apply",
            set(),
        ),
    ],
)
def test_errors_name_the_rule_and_the_numbers(
    device, function, x_shape, w_shape, options, error, words, numbers
):
    with pytest.raises(error, match=f"^{function.__name__}: .*{words}") as caught:
        function(*put(device, normal(x_shape), normal(w_shape)), **options)
    assert numbers <= numbers_in(caught.value)
