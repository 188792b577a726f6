"""Every tile of every algorithm, with every remainder of pixels and filters."""

import numpy as np
import pytest
import reference
from helpers import assert_close, assert_equal, in_layout, normal, run, small_integers, traced_memory
from internals import VECTOR_SHAPES, pretending, with_each_config

import nnops as nn

PADDING = ((1, 0), (1, 1))


def check_each_config(device, algorithm, *, width, channels, filters, groups=1, layout="NHWC"):
    x = small_integers((1, 1, width, channels * groups))
    w, bias = small_integers((filters * groups, 2, 3, channels)), small_integers((filters * groups,))
    exact = np.maximum(reference.conv2d(x, w, bias, padding=PADDING, groups=groups), 0)
    options = dict(padding=PADDING, groups=groups, layout=layout, weight_layout="OHWI", activation="relu")
    results = dict(
        with_each_config(nn.conv2d, device, in_layout(x, layout), w, bias, algorithm=algorithm, **options)
    )
    assert results
    for config, result in results.items():
        np.testing.assert_array_equal(result, in_layout(exact, layout), err_msg=f"tile {config}")


def sweep_dense(device, algorithm, most_pixels, most_filters):
    for width in range(1, 2 * most_pixels + 2):
        check_each_config(device, algorithm, width=width, channels=4, filters=most_filters)
    for filters in range(1, 2 * most_filters + 2):
        check_each_config(device, algorithm, width=most_pixels + 1, channels=4, filters=filters)
    for channels in range(1, 19):
        for layout in ("NHWC", "NCHW"):
            check_each_config(
                device, algorithm, width=11, channels=channels, filters=5, groups=2, layout=layout
            )
            check_each_config(device, algorithm, width=11, channels=channels, filters=9, layout=layout)


def sweep_depthwise(device):
    for multiplier, layout in [(1, "NHWC"), (1, "NCHW"), (3, "NHWC")]:
        for width, groups in [*((n, 16) for n in range(1, 28)), *((15, n) for n in range(1, 35))]:
            check_each_config(
                device, "direct", width=width, channels=1, filters=multiplier, groups=groups, layout=layout
            )


@pytest.mark.parametrize("machine", VECTOR_SHAPES)
def test_cpu_tiles_at_each_vector_width(machine):
    with pretending(machine):
        sweep_dense("cpu", "indirect", 8, 64)
        for filters in (2, 4):  # narrow vectors
            check_each_config("cpu", "indirect", width=19, channels=4, filters=filters, groups=3)
        sweep_depthwise("cpu")


@pytest.mark.parametrize(("algorithm", "pixels", "filters"), [("indirect", 6, 16), ("gemm", 128, 128)])
def test_opencl_dense_tiles(cl, algorithm, pixels, filters):
    sweep_dense(cl, algorithm, pixels, filters)


def test_opencl_depthwise_tiles(cl):
    sweep_depthwise(cl)


@pytest.mark.parametrize("width", [1, 2, 3, 9])
@pytest.mark.parametrize("sides", [(0, 0), (0, 4), (4, 0), (1, 2), (2, 2), (7, 5)])
def test_windows_on_a_colour_image_may_overhang_either_end_or_both(width, sides):
    for kernel, stride in [(2, 1), (3, 1), (3, 2), (5, 3)]:
        if kernel <= width + sum(sides):
            x, w = small_integers((2, 3, width, 3)), small_integers((5, 2, kernel, 3))
            options = dict(padding=((1, 1), sides), stride=(1, stride))
            assert_equal(nn.conv2d(x, w, algorithm="indirect", **options), reference.conv2d(x, w, **options))


def test_every_float16_survives_a_cpu_without_conversion_instructions():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 1, 1)
    with pretending("portable"), np.errstate(all="ignore"):
        for factor in np.float16([1, 0.333, 1.5, 300]):
            exact = (halves.astype(np.float32) * np.float32(factor)).astype(np.float16)
            assert_equal(nn.conv2d(halves, np.full((1, 1, 1, 1), factor)), exact, np.float16)


def test_a_table_too_large_to_keep_is_refilled_by_bands(device):
    x, w = small_integers((2, 150, 170, 1)), small_integers((2, 9, 9, 1))
    options = dict(padding=8, dilation=2, algorithm="indirect")
    assert (
        nn.explain(nn.conv2d, nn.asarray(x, device=device), nn.asarray(w, device=device), **options).workspace
        < 2**20
    )
    exact = reference.conv2d(x, w, padding=((8, 8), (8, 8)), dilation=(2, 2))
    assert_equal(run(nn.conv2d, device, x, w, **options), exact)


def test_a_very_long_dot_product_stays_within_the_bound(device):
    x, w = normal((8, 2**20)), normal((8, 2**20), seed=1)
    assert_close(run(nn.linear, device, x, w), reference.linear(x, w), np.float32)


@pytest.mark.parametrize(
    ("shape", "weights", "options"),
    [
        ((1, 224, 224, 3), (64, 7, 7, 3), dict(stride=2)),
        ((1, 1024, 1024, 1), (1, 15, 15, 1), {}),
        ((1, 1, 10**6, 1), (1, 1, 127, 1), {}),
        ((1, 3, 512, 512), (2, 3, 9, 9), dict(layout="NCHW", dilation=2)),
        ((4, 64, 56, 56), (64, 64, 3, 3), dict(layout="NCHW")),
        ((1, 4000, 2, 3), (1, 1, 301, 3), {}),
    ],
)
@pytest.mark.parametrize("algorithm", ["auto", "indirect"])
def test_measured_workspace_is_what_explain_says_and_within_the_limit(shape, weights, options, algorithm):
    x, w = normal(shape), normal(weights)
    layer = nn.Conv2d(w, padding="same", algorithm=algorithm, **options)
    out = layer(x)
    nn.Device("cpu")._plans.clear()  # so that the table is built again, but not the packed weights
    with traced_memory() as used:
        layer(x, out=out)
        peak = used()[1]
    assert peak <= nn.explain(layer, x).workspace + 2**16
    assert peak < x.nbytes + out.nbytes + 2**20 * nn.get_num_threads()
