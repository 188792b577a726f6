"""max_pool2d and avg_pool2d."""

import numpy as np
import pytest
import reference
from helpers import FLOATS, any_values, assert_close, assert_equal, in_layout, normal, positive, run, seq
from hypothesis import assume, given
from hypothesis import strategies as st
from strategies import batch_shapes, geometries, layouts

import nnops as nn

PADDING = ((1, 1), (1, 1))
IMAGE = (2, 9, 10, 7)

each_pooling = pytest.mark.parametrize(
    ("function", "exact"),
    [(nn.max_pool2d, reference.max_pool2d), (nn.avg_pool2d, reference.avg_pool2d)],
    ids=["max", "avg"],
)
images = {"batch": batch_shapes, "channels": st.integers(1, 19), "layout": layouts}


def every_window_holds_an_input(geometry, ceil_mode):
    options = (geometry.explicit[keyword] for keyword in ("stride", "padding", "dilation"))
    axes = zip(geometry.size, geometry.kernel, *options, strict=True)
    return all(inputs for axis in axes for inputs, _ in reference.pooling_windows(*axis, ceil_mode))


def without_dilation(options):
    return {keyword: value for keyword, value in options.items() if keyword != "dilation"}


@given(geometry=geometries(overhang=0), ceil_mode=st.booleans(), **images)
def test_max_pool_any_geometry(device, geometry, ceil_mode, batch, channels, layout):
    assume(every_window_holds_an_input(geometry, ceil_mode))
    x = -positive((*batch, *geometry.size, channels))  # Negative, so that padding read as zero would win.
    options = {"window": geometry.kernel, "ceil_mode": ceil_mode}
    y = run(nn.max_pool2d, device, in_layout(x, layout), layout=layout, **options, **geometry.options)
    assert_equal(y, in_layout(reference.max_pool2d(x, **options, **geometry.explicit), layout), np.float32)


@given(
    geometry=geometries(max_dilation=1, overhang=0), ceil_mode=st.booleans(), counted=st.booleans(), **images
)
def test_avg_pool_any_geometry(device, geometry, ceil_mode, counted, batch, channels, layout):
    x = positive((*batch, *geometry.size, channels))
    options = {"window": geometry.kernel, "ceil_mode": ceil_mode, "count_include_pad": counted}
    written, explicit = without_dilation(geometry.options), without_dilation(geometry.explicit)
    y = run(nn.avg_pool2d, device, in_layout(x, layout), layout=layout, **options, **written)
    assert_close(y, in_layout(reference.avg_pool2d(x, **options, **explicit), layout), np.float32)


@each_pooling
@pytest.mark.parametrize(("window", "pair"), [(2, (2, 2)), ((3, 2), (3, 2)), ((9, 10), (9, 10))], ids=str)
def test_stride_defaults_to_the_window(device, function, exact, window, pair):
    x = positive(IMAGE)
    assert_close(run(function, device, x, window=window), exact(x, pair, stride=pair), np.float32)


def test_padding_is_left_out_of_the_average_unless_counted(device):
    x, options = np.ones((2, 2, 1), np.float32), {"window": 2, "padding": 1}
    assert_close(run(nn.avg_pool2d, device, x, **options), x)
    assert_close(run(nn.avg_pool2d, device, x, count_include_pad=True, **options), x / 4)


def test_ceil_mode_adds_a_partial_window_but_none_that_starts_in_the_padding(device):
    x, options = seq(1, 5, 1), {"window": (1, 2), "ceil_mode": True}
    assert_equal(run(nn.max_pool2d, device, x, **options).ravel(), [2, 4, 5])
    assert_equal(run(nn.max_pool2d, device, x, padding=(0, 1), **options).ravel(), [1, 3, 5])


@each_pooling
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(device, function, exact, dtype):
    x = normal(IMAGE, dtype)
    y = run(function, device, x, window=3, stride=2, padding=1)
    assert_close(y, exact(x, (3, 3), stride=(2, 2), padding=PADDING), dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_max_pool_keeps_integers_exact(device, dtype):
    x = any_values(IMAGE, dtype)
    x[0, :2, :2] = np.iinfo(dtype).min
    y = run(nn.max_pool2d, device, x, window=3, stride=2, padding=1)
    assert_equal(y, reference.max_pool2d(x, (3, 3), stride=(2, 2), padding=PADDING), dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_avg_pool_promotes_integers_and_does_not_overflow(device, dtype):
    x = any_values(IMAGE, dtype)
    y = run(nn.avg_pool2d, device, x, window=3)
    assert y.dtype.kind == "f"
    assert_close(y, reference.avg_pool2d(x, (3, 3)))


@each_pooling
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nan_and_infinity_reach_exactly_their_windows(device, function, exact, dtype):
    x = normal(IMAGE, dtype)
    x[0, 0, 0, 0] = x[0, 4, 5, 6] = x[1, 8, 9, 3] = np.nan
    x[1, 3, 3, 1], x[1, 3, 4, 1] = np.inf, -np.inf
    x[1, :2, :2, 2] = -np.inf
    y = run(function, device, x, window=3, stride=1, padding=1)
    assert_close(y, exact(x, (3, 3), stride=(1, 1), padding=PADDING), dtype)


@each_pooling
def test_a_network_sized_image(device, function, exact):
    x = normal((2, 56, 57, 64))
    y = run(function, device, x, window=3, stride=2, padding=1)
    assert_close(y, exact(x, (3, 3), stride=(2, 2), padding=PADDING), np.float32)


@pytest.mark.parametrize("function", [nn.max_pool2d, nn.avg_pool2d])
def test_empty_batch(device, function):
    assert run(function, device, seq(0, 4, 6, 3), window=2).shape == (0, 2, 3, 3)


def test_in_ceil_mode_the_only_window_may_overhang(device):
    x = np.float32([[0, 1], [2, 3]])
    assert run(nn.max_pool2d, device, x, window=3, stride=2, ceil_mode=True).tolist() == [[3]]
    assert run(nn.avg_pool2d, device, x, window=3, stride=2, ceil_mode=True).tolist() == [[1.5]]
    with pytest.raises(ValueError, match="ceil_mode"):  # though the warm cache has seen True
        run(nn.max_pool2d, device, x, window=3, stride=2, ceil_mode=np.array(True))
