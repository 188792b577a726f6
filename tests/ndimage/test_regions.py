"""Binary morphology, labels, distances and measurements agree with SciPy."""

import numpy as np
import pytest
from helpers import assert_equal, dtype_on, has_float64, put
from image_cases import SHAPES, assert_like_scipy, cases, footprint, image, window
from scipy import ndimage

import nnops as nn

LARGER = [*SHAPES, (40, 64), (33, 129), (300, 701), (20, 31, 97), (3, 4, 5, 6), (5000,)]


def blobs(rng, shape):
    """From specks to large objects, sparse or dense."""
    field = ndimage.gaussian_filter(rng.random(shape), rng.choice([0, 1, 4]))
    return field > np.quantile(field, rng.choice([0.05, 0.4, 0.55, 0.9]))


def symmetric(rng, ndim):
    half = rng.random((3,) * ndim) < rng.choice([0.2, 0.5, 1])
    return half | np.flip(half)


def test_erosions_and_dilations(device):
    for rng, shape, _ in cases(90):
        x, (sides, placing) = blobs(rng, shape), window(rng, shape, 12)
        options = dict(structure=footprint(rng, sides), **placing) if rng.random() < 0.7 else {}
        mask = blobs(rng, shape) if rng.random() < 0.5 else None
        name = "binary_" + rng.choice(["erosion", "dilation", "opening", "closing"])
        # With `brute_force`, since SciPy's other method writes out of bounds for some large structures.
        more = dict(iterations=rng.integers(1, 4), mask=mask, border_value=rng.integers(2), brute_force=True)
        assert_like_scipy(name, device, x, **options, **more)
        assert_like_scipy("binary_hit_or_miss", device, x, options.get("structure"), axes=options.get("axes"))


def test_propagation_and_holes(device):
    for rng, shape, _ in cases(45, LARGER):
        x, structure = blobs(rng, shape), symmetric(rng, len(shape))
        structure[(1,) * len(shape)] = True
        structure.flat[0] ^= x.size < 1000 and rng.random() < 0.3
        assert_like_scipy("binary_fill_holes", device, x, structure)
        assert_like_scipy("binary_fill_holes", device, x, axes=[-1])
        assert_like_scipy(
            "binary_propagation", device, rng.random(shape) < 0.01, structure, x, None, rng.integers(2)
        )
        assert_like_scipy("binary_erosion", device, x, structure, 0, blobs(rng, shape), brute_force=True)


def test_labels_and_their_boxes(device):
    for rng, shape, _ in cases(90, LARGER):
        x, structure = blobs(rng, shape), symmetric(rng, len(shape)) if rng.random() < 0.7 else None
        exact, count = ndimage.label(x, structure)
        labels, found = nn.ndimage.label(*put(device, x), structure)
        assert_equal(labels, exact, np.int32)
        assert found == count
        assert nn.ndimage.find_objects(labels, count + 1) == ndimage.find_objects(exact, count + 1)


def test_distances(device):
    for rng, shape, _ in cases(45, LARGER):
        x = blobs(rng, shape) if rng.random() < 0.4 else rng.random(shape) >= rng.integers(4) / np.prod(shape)
        exact = ndimage.distance_transform_edt(x, return_indices=True)
        distances, indices = nn.ndimage.distance_transform_edt(*put(device, x), return_indices=True)
        assert_equal(indices, exact[1], np.int32)
        tolerance, sampling = 1e-14 if has_float64(device) else 1e-6, rng.uniform(0.3, 3, len(shape))
        np.testing.assert_allclose(distances, exact[0], tolerance)
        distances = nn.ndimage.distance_transform_edt(*put(device, x), sampling)
        assert distances.dtype == dtype_on(device, np.float64)
        np.testing.assert_allclose(distances, ndimage.distance_transform_edt(x, sampling), tolerance)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "name",
    [
        "sum_labels",
        "mean",
        "standard_deviation",
        "minimum",
        "maximum",
        "median",
        "center_of_mass",
        "extrema",
        "histogram",
    ],
)
def test_measurements(device, name):
    for rng, shape, _ in cases(9, [(9, 70), (300, 701), (2, 3)]):
        x = rng.permutation(np.prod(shape)).reshape(shape) - 1000.25
        labels = ndimage.label(blobs(rng, shape))[0]
        x, count, bins = x.astype(np.float32), labels.max(), (-2000, 500, 7) * (name == "histogram")
        absent = [] if name in ("median", "histogram") else [count + 1]
        for index in (
            None,
            1,
            range(1, count + 1),
            [*absent, 1, 0, 1],
            [1, *absent * 2] + [10**6] * len(absent),
        ):
            exact = getattr(ndimage, name)(x, *bins, labels, index)
            result = getattr(nn.ndimage, name)(*put(device, x), *bins, *put(device, labels), index)
            if name not in ("extrema", "histogram"):
                result, exact = [result], [exact]
            for ours, theirs in zip(result, exact, strict=True):
                assert np.shape(ours) == np.shape(theirs)
                np.testing.assert_allclose(ours, theirs, 1e-5)


def test_sums_keep_each_regions_own_precision(device):
    x = np.float32([1e30, 1e30, 1e-30, -3e-30, np.inf, 1, np.inf, -np.inf, np.nan, 0, -1, -(2**-20)])
    labels = np.arange(12, dtype=np.int32) // 2
    result = nn.ndimage.sum_labels(*put(device, x, labels), range(6))
    np.testing.assert_allclose(result, ndimage.sum_labels(x, labels, range(6)), 1e-7)


def test_extremes_of_wide_integers_are_exact(device):
    x = image(np.random.default_rng(0), (50, 70), np.int64) % 2**34 - 2**62
    labels = np.arange(70, dtype=np.int32) // 9
    assert_equal(nn.ndimage.minimum(*put(device, x, labels), range(8)), ndimage.minimum(x, labels, range(8)))


def test_an_index_that_is_no_sequence_is_refused():
    with pytest.raises(TypeError, match="index must be a label or a sequence"):
        nn.ndimage.mean(np.ones(3), [1, 2, 2], {1, 2})
