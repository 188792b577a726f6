"""Correlations, blurs and derivatives agree with SciPy: to the bit for integers and for most of float64."""

import numpy as np
import pytest
from helpers import assert_equal, normal, put
from image_cases import assert_like_scipy, cases, image, window

import nnops as nn

TOLERANCES = {"uint8": 0, "float32": 1e-5, "float64": 0}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_weights_of_any_shape(device, dtype):
    for rng, shape, boundary in cases(45):
        x, (sides, placing) = image(rng, shape, dtype), window(rng, shape, 30)
        weights = rng.choice(
            [rng.normal(size=sides), rng.integers(-2, 3, sides), np.full(sides, 1 / np.prod(sides))]
        )
        name = rng.choice(["correlate", "convolve"])
        assert_like_scipy(name, device, x, weights, **boundary, **placing, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_weights_along_an_axis(device, dtype):
    for rng, shape, boundary in cases(45):
        weights = rng.normal(size=(size := rng.integers(1, 30)))
        weights += rng.integers(-1, 2) * weights[::-1]
        options = dict(
            axis=rng.integers(len(shape)), origin=rng.integers(-(size // 2), (size + 1) // 2), **boundary
        )
        name = rng.choice(["correlate1d", "convolve1d"])
        assert_like_scipy(
            name, device, image(rng, shape, dtype), weights, **options, tolerance=TOLERANCES[dtype]
        )


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_gaussians(device, dtype):
    for rng, shape, boundary in cases(27):
        x, sigma = image(rng, shape, dtype), rng.choice([0, 0.6, 2, 7], len(shape))
        assert_like_scipy("gaussian_filter", device, x, sigma, **boundary, tolerance=TOLERANCES[dtype])
        options = dict(**boundary, tolerance=TOLERANCES[dtype] or 1e-13)
        assert_like_scipy("gaussian_filter1d", device, x, 1.5, 0, rng.integers(4), radius=5, **options)
        assert_like_scipy("gaussian_laplace", device, x, 1.2, **options)
        assert_like_scipy("gaussian_gradient_magnitude", device, x, sigma + 1, **options)


@pytest.mark.parametrize(
    ("dtype", "output"), [("uint8", "uint8"), ("uint8", "int16"), ("float32", "float32")]
)
def test_edges(device, dtype, output):
    for rng, shape, boundary in cases(18):
        x, options = image(rng, shape, dtype), dict(output=output, tolerance=1e-5, **boundary)
        assert_like_scipy(rng.choice(["sobel", "prewitt"]), device, x, rng.integers(len(shape)), **options)
        assert_like_scipy("laplace", device, x, **options)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_uniform(device, dtype):
    for rng, shape, boundary in cases(45):
        sides, placing = window(rng, shape, rng.choice([10, 400]))
        x = image(rng, shape, dtype)
        assert_like_scipy("uniform_filter", device, x, sides, **boundary, **placing, tolerance=1e-5)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "constant"])
def test_images_of_many_tiles(device, mode):
    rng = np.random.default_rng(0)
    for shape in [(300, 701), (100_003,), (41, 53, 67), (170, 201, 3), (60, 333), (900, 5)]:
        x, sigma = image(rng, shape, "uint8"), [2, 3, 0][: len(shape)]
        assert_like_scipy("gaussian_filter", device, x, sigma, mode=mode)
        assert_like_scipy("uniform_filter", device, x, rng.choice([18, 57]), mode=mode, cval=7)
        assert_like_scipy("maximum_filter", device, x, [41, 26, 2][: len(shape)], mode=mode, cval=254)


def test_a_huge_value_or_nan_spoils_only_the_means_that_hold_it(device):
    x = np.ones(200, np.float32)
    x[50], x[120] = 1e30, np.nan
    result = np.asarray(nn.ndimage.uniform_filter1d(*put(device, x), 21))
    assert_equal(np.flatnonzero(result != 1), np.r_[40:61, 110:131])


def test_complex_images_and_weights(device):
    x, weights = normal((6, 7)) + 1j * normal((6, 7), seed=1), normal((2, 3)) + 1j * normal((2, 3), seed=1)
    for name in ("correlate", "convolve"):
        assert_like_scipy(name, device, x, weights, mode="constant", cval=1 - 2j, tolerance=1e-5)
        assert_like_scipy(name, device, x.real, weights, tolerance=1e-5)
    assert_like_scipy("gaussian_filter", device, x, 1, tolerance=1e-5)
