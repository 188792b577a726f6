"""Extremes, ranks and grey morphology give exactly SciPy's results."""

import numpy as np
import pytest
from helpers import assert_equal, put
from image_cases import assert_like_scipy, cases, footprint, image, window
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import nnops as nn

GREY = "grey_erosion grey_dilation grey_opening grey_closing white_tophat black_tophat morphological_gradient"


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_extremes_of_boxes(device, dtype):
    for rng, shape, boundary in cases(45):
        sides, placing = window(rng, shape, rng.choice([10, 400]))
        name = rng.choice(["minimum_filter", "maximum_filter"])
        assert_like_scipy(name, device, image(rng, shape, dtype), sides, **boundary, **placing)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_grey_morphology(device, dtype):
    for rng, shape, boundary in cases(72):
        sides, placing = window(rng, shape, 60)
        options = dict(footprint=footprint(rng, sides), **boundary, **placing)
        if rng.random() < 0.3 and len(sides) == len(shape):
            options["structure"] = rng.integers(0, 5, sides)
        name = rng.choice([*GREY.split(), "morphological_laplace"])
        assert_like_scipy(name, device, image(rng, shape, dtype), **options)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_ranks(device, dtype):
    for rng, shape, boundary in cases(45):
        sides, placing = window(rng, shape, rng.choice([9, 30, 80]))
        mask = footprint(rng, sides) if len(shape) > 1 and rng.random() < 0.5 else np.ones(sides, bool)
        x, options = image(rng, shape, dtype), dict(footprint=mask, **boundary)
        if len(shape) > 1:  # SciPy's code for vectors mistakes a window that is larger than the input
            options |= placing
        elif sides[0] > shape[0]:
            continue
        if mask.sum() > 4:
            assert_like_scipy("median_filter", device, x, **options)
            assert_like_scipy("rank_filter", device, x, rng.integers(1, mask.sum() - 1), **options)
            assert_like_scipy("percentile_filter", device, x, -30, **options)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_large_windows_and_images(device, dtype):
    rng = np.random.default_rng(0)
    disk = np.hypot(*np.ogrid[-9:10, -9:10]) <= 9
    assert_like_scipy("grey_opening", device, image(rng, (300, 701), dtype), footprint=disk)
    for shape, size in [
        ((300, 701), 3),
        ((9, 50, 60), 3),
        ((20_003,), 301),
        ((40, 90), 33),
        ((30, 40, 3), (33, 33, 1)),
    ]:
        assert_like_scipy("median_filter", device, image(rng, shape, dtype), size, mode="nearest")


@pytest.mark.parametrize("size", [5, 41, 1101])
def test_nan_spreads_in_extremes_and_sorts_last_in_ranks(device, size):
    x = np.random.default_rng(0).normal(size=1500).astype(np.float32)
    x[[3, 700, 701, 702]], x[5], x[9] = -np.nan, np.inf, -np.inf
    windows = sliding_window_view(np.pad(x, size // 2, "symmetric"), size)
    assert_equal(nn.ndimage.minimum_filter(*put(device, x), size), windows.min(1))
    assert_equal(nn.ndimage.rank_filter(*put(device, x), -2, size), np.sort(windows)[:, -2])


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 2)])
def test_a_box_along_axes_in_descending_order(shape):
    x, placing = np.random.default_rng(0).integers(0, 256, shape, np.uint8), dict(axes=(1, 0), origin=(0, 1))
    for rank in (0, 1, -1):
        expected = ndimage.rank_filter(x, rank, (3, 5), **placing)
        assert_equal(nn.ndimage.rank_filter(x, rank, (3, 5), **placing), expected)
    for name, mask in ("binary_erosion", x > 20), ("binary_dilation", x < 20):
        expected = getattr(ndimage, name)(mask, np.ones((3, 5)), **placing)
        assert_equal(getattr(nn.ndimage, name)(mask, np.ones((3, 5)), **placing), expected)
