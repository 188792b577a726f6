"""Winograd, GEMM, the sliding depthwise kernel and the planar one: every config, edge and vector width."""

import itertools

import numpy as np
import pytest
import reference
import reference_convolutions
from helpers import assert_close, assert_equal, in_layout, normal, run, run_python, small_integers
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import VECTOR_SHAPES, checked_memory, pretending, with_each_config

import nnops as nn
from nnops._ops.introspection import trace
from nnops.cpu.convolution.depthwise import DepthwisePlan
from nnops.cpu.convolution.indirect import IndirectPlan
from nnops.cpu.convolution.patches import PATCHES
from nnops.cpu.convolution.planar import PlanarPlan
from nnops.cpu.convolution.winograd import WinogradPlan
from nnops.cpu.runtime import pool, target


def check(algorithm, x, w, compare, layout="NHWC", only="", **geometry):
    bias = small_integers((len(w),))
    exact = in_layout(np.maximum(reference.conv2d(x, w, bias, **geometry), 0), layout)
    options = dict(layout=layout, weight_layout="OHWI", activation="relu", algorithm=algorithm, **geometry)
    results = dict(with_each_config(nn.conv2d, "cpu", in_layout(x, layout), w, bias, only=only, **options))
    for result in results.values():
        compare(result, exact)
    return list(results)


def assert_rounds_to(result, exact):
    """For small integers, which Winograd gets right but for its rounding."""
    np.testing.assert_allclose(result, exact, atol=2e-3, rtol=0)


sides = st.tuples(st.integers(0, 3), st.integers(0, 3))
layouts = st.sampled_from(["NHWC", "NCHW"])


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7), (3, 1), (5, 3)], ids=str)
@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(1, 3), st.integers(0, 14), st.integers(0, 14), st.integers(8, 41)),
    filters=st.sampled_from([16, 29, 32, 61, 80]),
    dilation=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(sides, sides),
    layout=layouts,
)
def test_winograd_on_any_geometry(kernel, size, filters, dilation, padding, layout):
    images, *extra, channels = size
    shape = [
        max(1, d * (k - 1) + 1 - sum(p)) + e
        for d, k, p, e in zip(dilation, kernel, padding, extra, strict=True)
    ]
    x, w = small_integers((images, *shape, channels)), small_integers((filters, *kernel, channels))
    check("winograd", x, w, assert_rounds_to, layout, dilation=dilation, padding=padding)


@settings(max_examples=40)
@given(
    size=st.tuples(
        st.integers(1, 2), st.integers(1, 5), st.integers(3, 11), st.integers(3, 11), st.integers(16, 20)
    ),
    slices=st.tuples(st.integers(2, 3), st.integers(1, 2), st.integers(1, 2)),
    extra=sides,
    channels_first=st.booleans(),
)
def test_winograd_in_three_dimensions(size, slices, extra, channels_first):
    (taps, stride, dilation), reach = slices, slices[2] * (slices[0] - 1)
    x, w = small_integers(size), small_integers((48, taps, 3, 3, size[-1]))
    padding = ((reach // 2 + extra[0], reach - reach // 2 + extra[1]), (1, 1), (0, 1))
    geometry = dict(stride=(stride, 1, 1), dilation=(dilation, 1, 1), padding=padding)
    layout = "NCDHW" if channels_first else "NDHWC"
    exact = reference_convolutions.conv(x, w, **geometry)
    if channels_first:
        x, exact = np.moveaxis(x, -1, 1).copy(), np.moveaxis(exact, -1, 1)
    options = dict(layout=layout, weight_layout="ODHWI", algorithm="winograd", **geometry)
    for _, result in with_each_config(nn.conv3d, "cpu", x, w, **options):
        assert_rounds_to(result, exact)


@pytest.mark.parametrize("size", [(2, 2, 18, 21), *((1, depth, 2, 3) for depth in (1, 3, 5, 7))])
def test_winograd_with_slices_narrower_than_a_vector_or_all_in_the_padding(size):
    """An odd number of tiles fills a block's last row, which the next point's first follows."""
    x, w = small_integers((*size, 5)), small_integers((48, 3, 3, 3, 5))
    geometry = dict(stride=(1, 1, 1), dilation=(1, 1, 1), padding=((1, 5), (1, 1), (0, 1)))
    exact = reference_convolutions.conv(x, w, **geometry)
    for _, result in with_each_config(nn.conv3d, "cpu", x, w, algorithm="winograd", **geometry):
        assert_rounds_to(result, exact)


@pytest.mark.parametrize(("side", "channels", "filters"), [(14, 256, 80), (7, 300, 128)])
def test_winograd_in_phases_gives_the_bits_of_whole_blocks(side, channels, filters, monkeypatch):
    x, w = normal((1, side, side, channels)), normal((filters, 3, 3, channels))
    (record,) = trace(nn.Conv2d(w, padding=1, algorithm="winograd"), [x], {})[1]
    results = {}
    for count in (1, 16):
        monkeypatch.setattr(pool.threads, "count", count)
        plan = WinogradPlan(record.step.problem, record.step.config)
        out = np.empty((*x.shape[:3], filters), "f4")
        with checked_memory():
            plan.run(out, x, w)
        results[plan.kernel.sizes["is_phased"]] = out
    assert_equal(results[True], results[False])
    assert_close(results[True], reference.conv2d(x, w, padding=((1, 1), (1, 1))))


@pytest.mark.parametrize("dilation", [1, 5, 9])
def test_indirect_across_its_slices_and_over_padding(dilation):
    x, w = small_integers((2, 7, 13, 530)), small_integers((32, 3, 3, 530))
    check("indirect", x, w, assert_equal, dilation=(dilation,) * 2, padding=((dilation, dilation),) * 2)


@pytest.mark.parametrize("machine", VECTOR_SHAPES)
def test_each_algorithm_at_each_vector_width(machine):
    same = dict(padding=((1, 1), (1, 1)))
    with pretending(machine):
        for width, layout in itertools.product(range(1, 30), ("NHWC", "NCHW")):
            x = small_integers((2, 5, width, 19))
            assert (
                len(check("winograd", x, small_integers((63, 3, 3, 19)), assert_rounds_to, layout, **same))
                == 2
            )
            check("gemm", x, small_integers((2 * width + 40, 1, 1, 19)), assert_equal, layout)
            found = check("direct", x, small_integers((19, 3, 3, 1)), assert_equal, layout, groups=19, **same)
            assert any("sliding" in config for config in found)


@pytest.mark.parametrize(("channels", "kernel"), [(1, 3), (16, 3), (512, 3), (2048, 3), (8192, 3), (1024, 5)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_winograd_keeps_the_error_bound(channels, kernel, dtype):
    x, w = normal((1, 10, 10, channels), dtype), normal((16, kernel, kernel, channels), dtype)
    if nn.validate(nn.conv2d, x, w, algorithm="winograd"):
        check("winograd", x, w, assert_close)
    else:
        assert channels >= 1024
    assert_close(nn.conv2d(x, w), reference.conv2d(x, w), dtype)


@pytest.mark.parametrize("machine", VECTOR_SHAPES)
@pytest.mark.parametrize("filters", [8, 16, 64])
def test_winograd_with_every_count_of_tiles(machine, filters):
    w = small_integers((filters, 3, 3, 16))
    with pretending(machine):
        for tiles in range(1, 36):
            check("winograd", small_integers((tiles, 4, 4, 16)), w, assert_rounds_to)


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (7, 7), (1, 7), (7, 3), (5, 7)], ids=str)
def test_the_error_bound_holds_when_windows_are_mostly_padding(kernel):
    for channels, side in itertools.product([16, 64, 128, 512, 1024, 2048], [1, 2, 3]):
        x, w = normal((8, side, side, channels)), normal((16, *kernel, channels))
        for margin in (lambda k: k // 2, lambda k: k - 1):
            check("auto", x, w, assert_close, padding=tuple((margin(k), margin(k)) for k in kernel))


@pytest.mark.parametrize("algorithm", ["auto", "winograd"])
@pytest.mark.parametrize("channels", [512, 1024, 1500, 8000])
def test_winograd_keeps_to_a_megabyte_a_thread(algorithm, channels):
    call = (
        nn.conv2d,
        nn.ArraySpec((14, 14, channels), nn.float64),
        nn.ArraySpec((64, 3, 3, channels), nn.float64),
    )
    status = nn.validate(*call, algorithm=algorithm)
    assert status or (algorithm == "winograd" and channels > 512)
    assert not status or nn.explain(*call, algorithm=algorithm).workspace < 2**20 * nn.get_num_threads()


def test_an_empty_slice_of_channels_first():
    y = nn.conv2d(np.ones((1, 4, 5, 7), "f4")[:, :0], np.ones((2, 0, 3, 3), "f4"), padding=1, layout="NCHW")
    assert_equal(y, np.zeros((1, 2, 5, 7)))


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dilation", [1, 2])
def test_under_winograd_a_non_finite_input_reaches_only_its_windows(poison, dilation):
    w = normal((16, 3, 3, 16))
    layer = nn.Conv2d(w, dilation=dilation, activation="relu", algorithm="winograd")
    for row, column in itertools.product(range(11), repeat=2):
        x = normal((1, 11, 11, 16))
        x[0, row, column, 5] = poison
        with np.errstate(invalid="ignore"):
            assert_close(layer(x), np.maximum(reference.conv2d(x, w, dilation=(dilation, dilation)), 0))


def test_an_overflow_inside_winograd_is_not_an_overflow_of_the_result():
    x, w = np.full((1, 6, 6, 16), 3e38, np.float32), np.full((16, 3, 3, 16), 2.0**-10, np.float32)
    assert_close(run(nn.conv2d, "cpu", x, w, algorithm="winograd"), reference.conv2d(x, w))


@pytest.mark.parametrize(
    ("x", "w", "options", "algorithm"),
    [
        ((56, 56, 64), (64, 3, 3, 64), {}, "winograd"),
        ((33, 33, 256), (256, 3, 3, 256), dict(dilation=2), "winograd"),
        ((24, 24, 960), (256, 3, 3, 960), dict(dilation=24, padding=24), "indirect"),
        ((1, 1, 256), (256, 3, 3, 256), dict(padding=1), "indirect"),
        ((56, 56, 128), (128, 3, 3, 4), dict(groups=32), "direct"),
        ((56, 56, 64), (64, 3, 3, 64), dict(precision="strict"), "indirect"),
        ((56, 56, 15), (64, 3, 3, 15), {}, "indirect"),
        ((56, 56, 64), (64, 3, 3, 64), dict(stride=2), "indirect"),
        ((14, 14, 1024), (256, 1, 1, 1024), {}, "gemm"),
        ((200, 200, 96), (3, 3, 3, 96), {}, "winograd"),
        ((2048, 2048), (5, 5), {}, "direct"),
        ((2048, 2048), (5, 5), dict(dilation=2), "direct"),
        ((512, 512, 64), (3, 3, 3, 64), dict(precision="strict"), "direct"),
    ],
)
def test_what_auto_picks_without_amx(x, w, options, algorithm, monkeypatch):
    monkeypatch.setattr(target.Target, "has_amx", False)
    monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
    assert nn.explain(nn.conv2d, nn.ArraySpec(x), nn.ArraySpec(w), **options).algorithm == algorithm


def test_planes_are_not_staged_for_short_rows_of_many_channels():
    """They would take twice as long. Whether Winograd or the indirect kernel is fastest depends on the vector width."""
    x, w = nn.ArraySpec((19, 19, 256)), nn.ArraySpec((1, 1, 7, 256))
    assert nn.explain(nn.conv2d, x, w, padding="same").algorithm != "direct"


def test_planes_are_not_staged_for_a_window_far_wider_than_the_image():
    x, w = nn.ArraySpec((28, 28, 8)), nn.ArraySpec((8, 5, 5, 4))
    (record,) = trace(nn.conv2d, (x, w), dict(dilation=18, padding=36, groups=2))[1]
    assert not isinstance(record.step.plan, PlanarPlan)


@pytest.mark.parametrize(("pixels", "depth"), [(1, 1), (7, 1025), (100, 4100), (333, 70)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_gemm_across_its_blocks_and_slices(pixels, depth, layout):
    check(
        "gemm",
        small_integers((2, 1, pixels, depth)),
        small_integers((277, 1, 1, depth)),
        assert_equal,
        layout,
    )


@pytest.mark.parametrize(("algorithm", "side"), [("gemm", 1), ("indirect", 2)])
@pytest.mark.parametrize("channels", [3, 7, 15, 17, 127, 128, 129, 300])
def test_float16_inputs_are_widened_in_runs_of_any_length(algorithm, side, channels):
    x, w = small_integers((2, 3, 7, channels), "f2"), small_integers((35, side, side, channels), "f2")
    check(algorithm, x, w, lambda result, exact: assert_equal(result, exact.astype("f2")), dilation=(2, 2))


@pytest.mark.parametrize(
    ("kernel", "stride"), [((3, 3), (2, 2)), ((5, 5), (1, 1)), ((7, 3), (1, 2)), ((1, 9), (1, 1))], ids=str
)
@settings(max_examples=40)
@given(
    size=st.tuples(st.integers(7, 12), st.integers(9, 40)),
    channels=st.integers(9, 40),
    padding=st.tuples(sides, sides),
    dilation=st.tuples(*[st.sampled_from([1, 1, 2, 3, 11])] * 2),
    layout=layouts,
)
def test_sliding_depthwise_on_any_geometry(kernel, stride, size, channels, padding, dilation, layout):
    x, w = small_integers((2, *size, channels)), small_integers((channels, *kernel, 1))
    padding = [
        [side + (d - 1) * k // 2 for side in p] for p, d, k in zip(padding, dilation, kernel, strict=True)
    ]
    geometry = dict(stride=stride, padding=padding, dilation=dilation, groups=channels)
    assert any("sliding" in config for config in check("direct", x, w, assert_equal, layout, **geometry))


@pytest.mark.parametrize(("channels", "multiplier"), [(11, 2), (3, 4), (12, 1)])
def test_sliding_depthwise_with_a_multiplier_or_few_channels(channels, multiplier):
    x, w = small_integers((2, 6, 25, channels)), small_integers((channels * multiplier, 3, 3, 1))
    found = check(
        "direct", x, w, assert_equal, padding=((1, 1), (1, 1)), groups=channels, only=r"^direct \d+x\d+x"
    )
    assert any("sliding" in config for config in found)


@pytest.mark.parametrize(("machine", "group"), [("avx2", 2), ("avx2", 8), ("avx512", 4)])
def test_narrow_groups_share_a_vector(machine, group):
    with pretending(machine):
        for channels, width, dilation in itertools.product([16, 16 + group, 48], [3, 16], [1, 2]):
            x, w = small_integers((2, 5, width, channels)), small_integers((channels, 3, 3, group))
            geometry = dict(padding=((2, 1), (1, 2)), dilation=(dilation,) * 2, groups=channels // group)
            check("direct", x, w, assert_equal, **geometry)
        x[..., 0] = np.nan
        y = nn.conv2d(x, w, groups=channels // group, algorithm="direct")
        assert np.isnan(y[..., :group]).all()
        assert not np.isnan(y[..., group:]).any()


@pytest.mark.parametrize("machine", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("group", "kernel", "stride", "dtype"),
    [(8, (3, 3), 2, "float32"), (4, (5, 5), 1, "float16"), (2, (3, 3, 3), 1, "float32")],
)
def test_narrow_groups_whose_pixels_crowd_the_cache_read_a_copy(machine, group, kernel, stride, dtype):
    axes, w = len(kernel), small_integers((1024, *kernel, group), dtype)
    convolve = nn.conv2d if axes == 2 else nn.conv3d
    with pretending(machine):
        for size, dilation in [((2, 3, 4), 1), ((3, 11, 24), 1), ((3, 9, 19), 2)]:
            x = small_integers((1, *size[-axes:], 1024), dtype)
            geometry = dict(stride=(stride,) * axes, dilation=(dilation,) * axes, groups=1024 // group)
            geometry["padding"] = ((kernel[0] // 2 * dilation, 3),) * axes
            exact = reference_convolutions.conv(x, w, **geometry)
            for _, result in with_each_config(convolve, "cpu", x, w, algorithm="direct", **geometry):
                assert_equal(result, exact)
            if dilation == 1 and size[-1] > 7:
                (record,) = trace(convolve, (x, w), dict(algorithm="direct", **geometry))[1]
                assert dict(record.step.plan.kernel.recipe.constants)["copies"]


@pytest.mark.parametrize("machine", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("x", "w", "options", "plan"),
    [
        ((200, 200, 3), (3, 3, 3, 1), dict(groups=3), PlanarPlan),
        ((7, 7, 960), (960, 7, 7, 8), dict(groups=120, dilation=18), DepthwisePlan),
        ((7, 7, 4), (512, 7, 7, 4), dict(dilation=6), IndirectPlan),
        ((32, 30, 3, 24), (24, 9, 9, 4), dict(groups=6, stride=4), IndirectPlan),
        ((14, 14, 24), (48, 5, 5, 4), dict(groups=6), IndirectPlan),
        ((28, 28, 8), (16, 7, 7, 4), dict(groups=2, stride=2), IndirectPlan),
        ((112, 112, 512), (1024, 3, 3, 2), dict(groups=256, stride=2), IndirectPlan),
    ],
)
def test_auto_avoids_empty_lanes_and_windows_of_padding(machine, x, w, options, plan):
    """The other kernels take at least twice as long."""
    with pretending(machine):
        (record,) = trace(nn.conv2d, (nn.ArraySpec(x), nn.ArraySpec(w)), dict(padding="same", **options))[1]
    assert isinstance(record.step.plan, plan)


@pytest.mark.parametrize("threads", [2, 16])
def test_a_small_image_in_planes_has_work_for_each_thread(threads, monkeypatch):
    x, w = normal((1, 48, 48, 4)), normal((64, 7, 7, 4))
    (record,) = trace(nn.conv2d, (x, w), dict(padding=3, algorithm="direct"))[1]
    results = []
    for count in (1, threads):
        monkeypatch.setattr(pool.threads, "count", count)
        plan = PlanarPlan(record.step.problem, record.step.config)
        results.append(np.empty((1, 48, 48, 64), "f4"))
        with checked_memory():
            plan.run(results[-1], x, w)
    assert plan.kernel.sizes["bands"] >= threads
    assert_equal(*results)


@settings(max_examples=150)
@given(
    size=st.tuples(st.integers(9, 70), st.sampled_from([9, 23, 64, 65, 130, 700])),
    kernel=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    counts=st.tuples(st.integers(1, 3), st.integers(2, 4), st.integers(1, 9)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 5)),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.tuples(sides, sides),
    layout=layouts,
)
def test_planar_on_any_geometry(size, kernel, counts, stride, dilation, padding, layout):
    groups, channels, filters = counts
    x = small_integers((1, *size, groups * channels))
    w = small_integers((groups * filters, *kernel, channels))
    check(
        "direct", x, w, assert_equal, layout, stride=stride, dilation=dilation, padding=padding, groups=groups
    )


@pytest.mark.parametrize(("layout", "stride", "filters"), [("NHWC", 1, 12), ("NCHW", 2, 45)])
@settings(max_examples=40)
@given(
    size=st.tuples(st.integers(1, 2), st.integers(7, 60), st.sampled_from([7, 13, 28, 29, 950])),
    kernel=st.tuples(st.integers(1, 4), st.integers(2, 4)),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.tuples(sides, st.tuples(st.sampled_from([0, 1, 40]), st.integers(0, 3))),
    row_stride=st.integers(1, 3),
)
def test_patches_on_any_geometry(layout, stride, filters, size, kernel, dilation, padding, row_stride):
    x, w = small_integers((*size, 3)), small_integers((filters, *kernel, 3))
    geometry = dict(stride=(row_stride, stride), dilation=dilation, padding=padding)
    exact = in_layout(reference.conv2d(x, w, **geometry), layout)
    options = dict(layout=layout, weight_layout="OHWI", algorithm="indirect", **geometry)
    (record,) = trace(nn.conv2d, [x := in_layout(x, layout), w], options)[1]
    problem, out = record.step.problem, np.full(exact.shape, np.nan, np.float32)
    with checked_memory():
        PATCHES.plan(problem, PATCHES.best_config(problem)).run(out, x, w)
    assert_equal(out, exact)


@pytest.mark.parametrize("view", [np.s_[..., 1:4], np.s_[:, ::2, ::-2, :3], np.s_[..., ::2]])
def test_a_first_layer_on_a_view(view):
    x, w = small_integers((2, 9, 41, 6))[view], small_integers((12, 3, 3, 3))
    assert_equal(nn.conv2d(x, w, algorithm="indirect"), reference.conv2d(x, w))


def test_a_first_layer_on_one_channel_does_not_run_as_a_depthwise_one():
    first, second = normal((56, 5, 5, 1)), normal((12, 1, 1, 56))
    network = nn.compile(lambda x: nn.conv2d(nn.conv2d(x, first, padding=2), second))
    steps = nn.explain(network, nn.ArraySpec((1, 180, 180, 1))).steps
    assert [step.algorithm for step in steps] == ["indirect", "gemm"]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_new_image_size_compiles_nothing(layout):
    source = """
        import sys
        import numpy as np, nnops as nn
        from nnops.cpu.runtime import compiler

        for channels, filters, size, stride, groups in [
            (3, 64, 7, 2, 1), (64, 64, 3, 1, 1), (512, 512, 3, 1, 1), (64, 32, 1, 1, 1), (32, 32, 3, 2, 1),
            (32, 32, 3, 1, 32), (1, 1, 5, 1, 1), (3, 3, 3, 1, 3),
        ]:
            w = np.ones((filters, size, size, channels // groups), "f4")
            options = dict(stride=stride, padding=size // 2, groups=groups, layout=sys.argv[1], weight_layout="OHWI")
            for convolve in (nn.Conv2d(w, **options), lambda x: nn.conv2d(x, w, **options)):
                loaded = []
                for batch, height, width in [(1, 7, 7), (1, 2, 3), (3, 14, 9), (1, 57, 130)]:
                    shape = (height, width, channels) if sys.argv[1] == "NHWC" else (channels, height, width)
                    convolve(np.ones((batch, *shape), "f4"))
                    loaded.append(len(compiler._loaded))
                assert len(set(loaded)) == 1, (channels, filters, size, loaded)
        print("done")
    """
    assert run_python(source, layout).strip() == "done"


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize(("depth", "filters"), [(48, 70), (51, 1100), (1001, 64)])
def test_a_few_rows_get_the_bits_that_they_get_among_many(depth, filters, is_quantized):
    x, w, bias = normal((20, depth)), normal((filters, depth)), normal((filters,))
    exact = x.astype(float) @ w.T + bias
    if is_quantized:
        x, w = (nn.quantize(a, nn.Quantization(0.04)) for a in (x, w))
        exact = np.float64(nn.dequantize(x)) @ np.float64(nn.dequantize(w)).T + bias
    assert_close(among_many := nn.linear(x, w, bias), exact, np.float32)
    for rows in range(1, 5):
        with checked_memory():
            assert_equal(nn.linear(x[:rows], w, bias), among_many[:rows])
