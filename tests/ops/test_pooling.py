"""Max, average and L2 pooling: sliding, adaptive and global."""

import numpy as np
import pytest
import reference
from helpers import FLOATS, any_values, assert_close, assert_equal, in_layout, normal, positive, run, seq
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from internals import checked_memory, pretending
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


KINDS = {"max": ("max", {}), "mean": ("avg", {}), "rms": ("l2", {"average": True})}
each_kind = pytest.mark.parametrize("kind", ["max", "mean", "rms"])
channel_counts = st.sampled_from([1, 2, 3, 5, 16, 43, 70])


@st.composite
def sliding_axes(draw, longest):
    """(size, window, stride, padding, dilation)"""
    window, stride, dilation = (draw(st.integers(1, most)) for most in (longest, 4, 2))
    reach = reference.span(window, dilation)
    padding = draw(st.tuples(st.integers(0, reach - 1), st.integers(0, reach - 1)))
    return (
        max(dilation, reach - sum(padding)) + draw(st.integers(0, 2 * longest)),
        window,
        stride,
        padding,
        dilation,
    )


@each_kind
@settings(max_examples=30)
@given(data=st.data(), rank=st.integers(1, 3), flags=st.tuples(st.booleans(), st.booleans()), **images)
def test_any_rank(device, kind, data, rank, flags, batch, channels, layout):
    axes = data.draw(st.lists(sliding_axes([40, 5, 3][rank - 1]), min_size=rank, max_size=rank))
    size, window, stride, padding, dilation = zip(*axes, strict=True)
    options = dict(window=window, stride=stride, padding=padding, dilation=dilation, ceil_mode=flags[0])
    options |= {} if kind == "max" else {"count_include_pad": flags[1]}
    (name, extra), x = KINDS[kind], -positive((*batch, *size, channels))
    y = run(
        getattr(nn, f"{name}_pool{rank}d"),
        device,
        in_layout(x, layout, rank),
        layout=layout,
        **options,
        **extra,
    )
    assert_close(y, in_layout(reference.sliding_pool(kind, x, **options), layout, rank), np.float32)


@each_kind
@settings(max_examples=15)
@given(data=st.data(), rank=st.integers(1, 3), batch=batch_shapes, channels=channel_counts, layout=layouts)
def test_adaptive(device, kind, data, rank, batch, channels, layout):
    sizes, size = (
        data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in ([200, 20, 7][rank - 1], 6)
    )
    (name, extra), x = KINDS[kind], -positive((*batch, *sizes, channels))
    function = getattr(nn, f"adaptive_{name}_pool{rank}d")
    y = run(function, device, in_layout(x, layout, rank), size=size, layout=layout, **extra)
    assert_close(y, in_layout(reference.adaptive_pool(kind, x, size), layout, rank), np.float32)


@each_kind
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("shape", [(2, 77, 70), (5, 7, 7, 9), (1, 4, 5, 6, 1), (0, 3, 3, 2)], ids=str)
def test_global(device, kind, layout, shape):
    (name, extra), x, rank = KINDS[kind], -positive(shape), len(shape) - 2
    function, exact = getattr(nn, f"global_{name}_pool"), reference.adaptive_pool(kind, x, (1,) * rank)
    x = in_layout(x, layout, rank)
    assert_close(
        run(function, device, x, layout=layout, **extra), exact.reshape(shape[0], shape[-1]), np.float32
    )
    assert_close(
        run(function, device, x, layout=layout, keepdims=True, **extra), in_layout(exact, layout, rank)
    )


def test_l2_pooling_sums_by_default(device):
    for rank, x in enumerate([positive((1, *[2] * rank, 8)) for rank in (1, 2, 3)], 1):
        exact = reference.adaptive_pool("norm", x, (1,) * rank)
        assert_close(run(getattr(nn, f"l2_pool{rank}d"), device, x, window=2), exact)
        assert_close(run(getattr(nn, f"adaptive_l2_pool{rank}d"), device, x, size=1), exact)
        assert_close(run(nn.global_l2_pool, device, x, keepdims=True), exact)


@pytest.mark.parametrize("shape", [(1, 1_000_000, 1), (1, 700, 700, 5)], ids=str)
def test_a_long_average_does_not_drift(device, shape):
    y = nn.global_avg_pool(nn.full(shape, 0.1, dtype=nn.float32, device=device))
    assert_close(y, np.full((1, shape[-1]), 0.1), np.float32)


def test_max_pool_of_booleans(device):
    x = any_values(IMAGE, bool)
    assert_equal(run(nn.max_pool2d, device, x, window=(1, 2)), reference.max_pool2d(x, (1, 2)), bool)


@pytest.mark.parametrize("vectors", ["avx512", "portable"])
def test_other_instruction_sets_stay_inside_their_scratch_memory(vectors):
    x, options = positive((2, 9, 37, 3), np.float16), dict(window=(2, 5), padding=PADDING, dilation=(1, 3))
    with pretending(vectors), checked_memory():
        assert_close(run(nn.avg_pool2d, "cpu", x, **options), reference.avg_pool2d(x, **options), np.float16)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_large_windows_give_the_same_on_both_devices(cl, dtype):
    """OpenCL takes these an axis at a time."""
    x = (30 * normal((2, 13, 37, 41, 3))).astype(dtype)
    planar = dict(window=(15, 21), stride=(1, 2), padding=((7, 3), (10, 10)))
    calls = [
        (nn.max_pool2d, dict(planar, dilation=(2, 1))),
        (nn.avg_pool2d, dict(planar, count_include_pad=False)),
        (nn.avg_pool2d, dict(planar, count_include_pad=True, ceil_mode=True)),
        (nn.l2_pool2d, planar),
        (nn.avg_pool3d, dict(window=(9, 11, 11), stride=1, padding=4)),
    ]
    for function, options in calls[: 2 if dtype != "float32" else None]:
        values = (
            x
            if function is nn.max_pool2d or dtype != "int8"
            else nn.quantize(x / np.float32(8), nn.Quantization(0.25, 3))
        )
        there = (
            values.to_device(cl) if isinstance(values, nn.QuantizedArray) else nn.asarray(values, device=cl)
        )
        y, exact = (
            getattr(a, "values", a) for a in (function(there, **options), function(values, **options))
        )
        assert_close(y, exact)
