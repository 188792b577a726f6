"""resize_image, pad, space_to_depth, depth_to_space and channel_shuffle."""

import numpy as np
import operator_reference as reference
import pytest
from helpers import any_values, assert_close, assert_equal, dtype_on, in_layout, normal, positive, run
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import batch_shapes, layouts

import nnops as nn

coordinates = st.sampled_from(["half_pixel", "align_corners", "asymmetric"])
channel_counts = st.sampled_from([1, 2, 3, 5, 16, 43])
images = {"batch": batch_shapes, "channels": channel_counts, "layout": layouts}
MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@settings(max_examples=40)
@given(data=st.data(), rank=st.integers(1, 3), coordinates=coordinates, **images)
def test_resize(device, method, data, rank, coordinates, batch, channels, layout):
    sizes = st.tuples(*[st.integers(1, [60, 21, 6][rank - 1])] * rank)
    x = positive((*batch, *data.draw(sizes), channels))
    scales = st.tuples(
        *[
            st.sampled_from([s for s in (0.25, 0.75, 1, 1.5, 2.125) if s * n >= 1])
            for n in x.shape[-1 - rank : -1]
        ]
    )
    options = data.draw(st.fixed_dictionaries({"size": sizes}) | st.fixed_dictionaries({"scale": scales}))
    options |= dict(method=method, coordinates=coordinates, cubic_a=data.draw(st.sampled_from([-0.75, -0.5])))
    options["rounding"] = data.draw(st.sampled_from([None, *reference.ROUNDINGS]))
    y = run(nn.resize_image, device, in_layout(x, layout, rank), layout=layout, **options)
    assert_close(y, in_layout(reference.resize_image(x, **options), layout, rank), np.float32)


@pytest.mark.parametrize(("dtype", "result"), [("float16", "float16"), ("uint8", "float64")])
def test_resize_other_dtypes(device, dtype, result):
    x = any_values((2, 9, 10, 3), dtype)
    assert_close(
        run(nn.resize_image, device, x, size=14),
        reference.resize_image(x, (14, 14)),
        dtype_on(device, result),
    )
    assert_equal(
        run(nn.resize_image, device, x, scale=2, method="nearest"), x.repeat(2, 1).repeat(2, 2), dtype
    )


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_an_output_on_an_input_ignores_its_neighbours(device, method, channels):
    x = normal((5, 11, channels))
    x[1, 1], x[3, 10] = np.inf, np.nan
    y = run(nn.resize_image, device, x, size=(9, 21), method=method, coordinates="align_corners")
    assert_equal(y[::2, ::2], x)
    assert np.isfinite(y[:, 7:14]).all()


def test_resize_an_empty_batch(device):
    assert run(nn.resize_image, device, normal((0, 3, 4, 2)), size=(5, 6)).shape == (0, 5, 6, 2)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=20)
@given(shape=st.lists(st.integers(1, 5), min_size=1, max_size=5), data=st.data())
def test_pad(device, mode, shape, data):
    margins = st.just((0, 0)) | st.tuples(*[st.integers(0, 24 // len(shape))] * 2)
    x, widths = normal(shape), data.draw(st.tuples(*[margins] * len(shape)))
    assert_equal(run(nn.pad, device, x, pad_width=widths, mode=mode), np.pad(x, widths, mode), np.float32)


@pytest.mark.parametrize(
    "widths", [0, 2, (1,), (1, 2), [(1, 2)], [(1,), (2,)], np.array([[0, 1], [30, 0]])], ids=str
)
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_forms_of_pad_width(device, mode, widths):
    x = normal((3, 20))
    assert_equal(run(nn.pad, device, x, pad_width=widths, mode=mode), np.pad(x, widths, mode))


def test_pad_width_by_axis(device):
    x = normal((3, 4, 5))
    assert_equal(run(nn.pad, device, x, pad_width={-1: 1, 0: (2, 0)}), np.pad(x, [(2, 0), (0, 0), (1, 1)]))


@pytest.mark.parametrize("values", [-1.5, np.nan, -np.inf, (1, 2), ((1, 2), (3, 4))], ids=str)
def test_constant_values(device, values):
    x, widths = normal((3, 4)), ((1, 2), (2, 0))
    y = run(nn.pad, device, x, pad_width=widths, constant_values=values)
    assert_equal(y, np.pad(x, widths, constant_values=values), np.float32)


@pytest.mark.parametrize("dtype", ["bool", "complex128"])
def test_pad_any_dtype(device, dtype):
    x = any_values((3, 4), dtype)
    assert_equal(run(nn.pad, device, x, pad_width=2, mode="wrap"), np.pad(x, 2, "wrap"), dtype)
    assert_equal(
        run(nn.pad, device, x, pad_width=2, constant_values=3), np.pad(x, 2, constant_values=3), dtype
    )


def test_pad_empty_and_zero_dimensional_arrays(device):
    assert_equal(run(nn.pad, device, normal((0, 2)), pad_width=1, constant_values=7), np.full((2, 4), 7))
    assert run(nn.pad, device, normal((0, 2)), pad_width=((0, 0), (1, 1)), mode="edge").shape == (0, 4)
    for mode in ("constant", "edge"):
        assert_equal(run(nn.pad, device, np.float32(3), pad_width=1, mode=mode), 3)


pairs = st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 5]))


@settings(max_examples=40)
@given(size=pairs, block=pairs, mode=st.sampled_from(["DCR", "CRD"]), **images)
def test_space_to_depth_and_back(device, size, block, mode, batch, channels, layout):
    x = normal((*batch, size[0] * block[0], 5 * size[1] * block[1], channels))
    deep, options = in_layout(reference.space_to_depth(x, block, mode), layout), dict(block=block, mode=mode)
    assert_equal(run(nn.space_to_depth, device, in_layout(x, layout), layout=layout, **options), deep)
    assert_equal(run(nn.depth_to_space, device, deep, layout=layout, **options), in_layout(x, layout))


@settings(max_examples=30)
@given(
    image=st.lists(st.integers(0, 4), max_size=3),
    groups=st.integers(1, 5),
    members=channel_counts,
    layout=layouts,
)
def test_channel_shuffle(device, image, groups, members, layout):
    x = normal((2, *image, groups * members))
    y = run(nn.channel_shuffle, device, in_layout(x, layout, len(image)), groups=groups, layout=layout)
    assert_equal(y, in_layout(reference.channel_shuffle(x, groups), layout, len(image)))
