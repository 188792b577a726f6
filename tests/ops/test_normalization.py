"""layer_norm, group_norm, instance_norm, l2_normalize, local_response_norm, log_softmax and prelu."""

import numpy as np
import operator_reference as reference
import pytest
from helpers import assert_close, assert_equal, dtype_on, in_layout, normal, positive, put, run
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import softmax
from strategies import layouts

import nnops as nn

sizes = st.sampled_from([1, 2, 3, 7, 8, 19, 45])
shapes = st.lists(sizes, min_size=1, max_size=3).map(tuple)
images = st.lists(st.integers(1, 9), max_size=3).map(tuple)
ALONG_AXES = {
    nn.layer_norm: reference.layer_norm,
    nn.l2_normalize: reference.l2_normalize,
    nn.softmax: softmax,
    nn.log_softmax: reference.log_softmax,
}
each_method = pytest.mark.parametrize("function", ALONG_AXES, ids=lambda function: function.__name__)


def neighbouring_axes(data, shape):
    first = data.draw(st.integers(0, len(shape) - 1))
    return tuple(range(first, data.draw(st.integers(first + 1, len(shape)))))


def some_of(data, *arrays):
    return [array if data.draw(st.booleans()) else None for array in arrays]


def group_norm(x, scale, bias, *, groups, **options):
    return nn.group_norm(x, groups, scale, bias, **options)


@each_method
@settings(max_examples=30)
@given(shape=shapes, data=st.data())
def test_along_any_axes(device, function, shape, data):
    axis, x = neighbouring_axes(data, shape), normal(shape) * 2
    within = [shape[a] for a in axis]
    affine = some_of(data, positive(within), normal(within, seed=1)) if function is nn.layer_norm else []
    assert_close(
        run(function, device, x, *affine, axis=axis), ALONG_AXES[function](x, *affine, axis=axis), np.float32
    )


@settings(max_examples=50)
@given(
    batch=st.integers(1, 3),
    image=images,
    groups=sizes,
    members=st.integers(1, 11),
    layout=layouts,
    data=st.data(),
)
def test_group_norm(device, batch, image, groups, members, layout, data):
    channels, rank = groups * members, len(image)
    x, affine = normal((batch, *image, channels)), some_of(data, positive((channels,)), normal((channels,)))
    y = run(group_norm, device, in_layout(x, layout, rank), *affine, groups=groups, eps=0.01, layout=layout)
    assert_close(
        y, in_layout(reference.group_norm(x, *affine, groups=groups, eps=0.01), layout, rank), np.float32
    )


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("shape", [(1, 190, 200, 3), (2, 30, 41, 70)], ids=str)
def test_instance_norm_of_large_images(device, layout, shape):
    x, scale, bias = normal(shape) + normal(shape[1:2])[:, None, None], normal(shape[3:]), positive(shape[3:])
    y = run(nn.instance_norm, device, in_layout(x, layout), scale, bias, layout=layout)
    assert_close(y, in_layout(reference.instance_norm(x, scale, bias), layout), np.float32)


@pytest.mark.parametrize(("channels", "dtype"), [(30, "float32"), (36, "float32"), (72, "float16")])
def test_group_norm_of_a_large_image(device, channels, dtype):
    x, scale = normal((2, 61, 60, channels), dtype) + normal((61, 1, 1), dtype), normal((channels,), dtype)
    y = run(group_norm, device, x, scale, None, groups=3)
    assert_close(y, reference.group_norm(x, scale, groups=3), dtype)


@each_method
@pytest.mark.parametrize("shape", [(700_001,), (40_003, 2)], ids=str)
def test_a_long_set_stays_accurate(device, function, shape):
    x = np.sort(positive(shape), axis=0)  # so that its parts differ
    assert_close(run(function, device, x, axis=0), ALONG_AXES[function](x, axis=(0,)), np.float32)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_mean_costs_no_accuracy(device, axis):
    x = normal((300, 300)) + np.float32(1e5)
    assert_close(run(nn.layer_norm, device, x, axis=axis), reference.layer_norm(x, axis=(axis,)), np.float32)
    assert_equal(run(nn.layer_norm, device, np.full_like(x, 1000.1), axis=axis), np.zeros_like(x))


@pytest.mark.parametrize("length", [96, 196, 197, 1000])
def test_rows_of_halves(device, length):
    """Their mean is large, and in one row a single element differs from it."""
    x, scale, bias = (normal(shape, np.float16) for shape in [(37, length), (length,), (length + 1,)])
    x += np.float16(1000)
    x[5], x[5, 9] = 1000, 1000.5
    y = np.asarray(run(nn.layer_norm, device, x, scale, bias[1:], eps=0))
    exact = reference.layer_norm(x, scale, bias[1:], axis=(1,), eps=0)
    assert_close(y, exact, np.float16)
    assert_close(y[5], exact[5], np.float16)
    x[3, 2:] = -np.inf
    assert_close(run(nn.softmax, device, x), softmax(x, axis=(1,)), np.float16)


def test_rows_that_start_anywhere(device):
    values, scale = normal((1 + 9 * 64,)), positive((65,))
    x, weights = put(device, values, scale)
    exact = reference.layer_norm(values[1:].reshape(9, 64), scale[1:], axis=(1,))
    assert_close(nn.layer_norm(x[1:].reshape(9, 64), weights[1:]), exact, np.float32)


@each_method
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_infinity_stay_in_their_set(device, function, axis):
    x = normal((41, 43))
    x[0, 0], x[5, 42], x[40, 7], x[9, 9], x[11, 11] = np.nan, np.nan, np.nan, np.inf, -np.inf
    x[20, :], x[:, 21] = -np.inf, -np.inf
    x = np.ascontiguousarray(np.delete(x, 21 if axis else 20, axis))
    assert_close(run(function, device, x, axis=axis), ALONG_AXES[function](x, axis=(axis,)), np.float32)


def test_a_long_row_that_is_mostly_masked(device):
    x = np.full(600_000, -np.inf, np.float32)
    x[[123_456, -1]] = 1e30
    assert_equal(run(nn.softmax, device, x), (x > 0) / 2)


@pytest.mark.parametrize(("dtype", "axis"), [("float16", 0), ("uint8", 1)])
def test_other_dtypes(device, dtype, axis):
    x, scale = (positive((37, 37)) * 100).astype(dtype), positive((37,), dtype_on(device, np.float64))
    y = run(nn.layer_norm, device, x, scale, axis=axis)
    assert_close(y, reference.layer_norm(x, scale, axis=(axis,)), scale.dtype if dtype == "uint8" else dtype)


def test_l2_normalize_leaves_zeros_alone(device):
    assert_equal(run(nn.l2_normalize, device, np.float32([[0, 0], [0, -2]])), [[0, 0], [0, -1]])


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)], ids=str)
def test_empty(device, shape):
    for function in (*ALONG_AXES, nn.instance_norm, lambda x, **out: nn.local_response_norm(x, 3, **out)):
        assert run(function, device, normal(shape)).shape == shape


@settings(max_examples=20)
@given(
    image=images, channels=sizes, size=st.integers(1, 9), beta=st.sampled_from([0.5, 0.75, 2]), layout=layouts
)
def test_local_response_norm(device, image, channels, size, beta, layout):
    x, options = normal((2, *image, channels)), dict(size=size, alpha=0.7, beta=beta, bias=1e-3)
    y = run(nn.local_response_norm, device, in_layout(x, layout, len(image)), layout=layout, **options)
    assert_close(y, in_layout(reference.local_response_norm(x, **options), layout, len(image)), np.float32)


@settings(max_examples=30)
@given(image=images, channels=sizes, layout=layouts)
def test_prelu_per_channel(device, image, channels, layout):
    x, alpha = normal((2, *image, channels)), normal((channels,))
    y = run(nn.prelu, device, in_layout(x, layout, len(image)), alpha, layout=layout)
    assert_close(y, in_layout(reference.prelu(x, alpha), layout, len(image)), np.float32)


@pytest.mark.parametrize("channels", [3, 20])
def test_prelu_of_many_short_rows(device, channels):
    x, alpha = normal((2, 30, 35, channels)), normal((channels,))
    assert_close(run(nn.prelu, device, x, alpha), reference.prelu(x, alpha), np.float32)


@pytest.mark.parametrize("shape", [(), (1,), (3, 1), (1, 3, 4)], ids=str)
def test_prelu_broadcasts_other_shapes_and_keeps_nan(device, shape):
    x, alpha = normal((2, 3, 4)), normal(shape)
    x[0, 0, 0] = np.nan
    assert_close(run(nn.prelu, device, x, alpha), reference.prelu(x, alpha), np.float32)


def test_a_list_does_not_widen_the_result(device):
    (x,) = put(device, normal((3, 2)))
    assert (
        nn.infer(nn.prelu, x, [0.5, 0.25]).dtype == nn.infer(nn.layer_norm, x, [1.0, 2.0]).dtype == np.float32
    )


def test_a_response_to_the_power_zero_changes_nothing(device):
    x = np.float32([0, 0, 1])
    assert_close(run(nn.local_response_norm, device, x, size=1, beta=0, bias=0), x)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("corners", [[0], [0, -1]])
def test_dark_corners_cost_a_bright_group_no_accuracy(device, layout, corners):
    x = normal((1, 4, 300 * 300)) + np.float32(1e5)
    x[:, :, corners] = 0
    sets = x.astype(np.float64).reshape(2, -1)
    exact = ((sets - sets.mean(1, keepdims=True)) / sets.std(1, keepdims=True)).reshape(x.shape)
    x, exact = (np.moveaxis(a, 1, -1).copy() if layout == "NHWC" else a for a in (x, exact))
    y = run(nn.group_norm, device, x, groups=2, eps=0, layout=layout)
    assert_close(y, exact, np.float32, bound=2e-6)


@pytest.mark.parametrize("place", [0, 1, 16, -1])
def test_an_outlier_costs_the_variance_no_accuracy(device, place):
    x = normal((40_003, 2))
    x[place] = 1e4
    assert_close(run(nn.layer_norm, device, x, axis=0), reference.layer_norm(x, axis=(0,)), np.float32)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_norm_has_the_same_bits_wherever_its_operands_start(cl, dtype, monkeypatch):
    monkeypatch.setattr("nnops.cl.normalize.plan._CPU_RUN", 8)  # as wide as a GPU's loads
    x, scale, bias = normal((3, 72), dtype), normal((72,), seed=1), normal((72,), seed=2)
    aligned = nn.layer_norm(*put(cl, x, scale, bias))
    centred = x - x.mean(1, float, keepdims=True)
    assert_close(aligned, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * scale + bias, dtype)
    shifted = (put(cl, np.append(a.flat[0], a))[0][1:].reshape(a.shape) for a in (x, scale, bias))
    assert_equal(nn.layer_norm(*shifted), np.asarray(aligned))
