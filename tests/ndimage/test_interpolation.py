"""Spline interpolation, against SciPy's."""

import numpy as np
import pytest
from helpers import any_values, assert_equal, has_float64, normal, put
from scipy import ndimage

import nnops as nn

MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "grid-mirror", "wrap", "grid-wrap"]


def check(name, device, x, *args, steps=0, **options):
    """`steps` is by how much an integer may differ. SciPy always works in float64."""
    expected = getattr(ndimage, name)(x, *args, **options)
    result = getattr(nn.ndimage, name)(*put(device, x), *args, **options)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = (
            (40 if has_float64(device) else 400) * np.finfo(expected.dtype).eps * max(np.abs(x).max(), 2)
        )
        np.testing.assert_allclose(
            result, expected, 0, tolerance * (1 + 9 * (name == "spline_filter")), err_msg=str(options)
        )
    else:
        difference = np.asarray(result).astype(np.int64) - expected
        assert np.abs(difference).max() <= max(steps, not has_float64(device)), options


@pytest.mark.parametrize("order", range(6))
def test_points_anywhere_in_every_mode(device, order):
    rng, x = np.random.default_rng(order), normal((23, 41))
    # Far outside, then on the ties and the ends, and then well inside, where the kernel takes a short cut.
    parts = (
        rng.uniform(-130, 130, (2, 300)),
        rng.integers(-200, 200, (2, 1500)) / 2,
        rng.uniform(4, 18, (2, 101)),
    )
    for mode in MODES:
        points = np.hstack(parts, dtype=np.float32)
        check("map_coordinates", device, x, points, order=order, mode=mode, cval=1.5)
        for size in 1, 2, 3:
            check(
                "map_coordinates", device, x[:size], points, order=order, mode=mode, cval=1.5, prefilter=False
            )


@pytest.mark.parametrize("order", [0, 1, 3])
def test_transforms_of_bytes(device, order):
    x, options = any_values((37, 52), np.uint8), dict(order=order, steps=int(order > 1))
    for mode in "constant", "reflect", "grid-constant":
        check("rotate", device, x, 31.7, mode=mode, cval=300, **options)
        check("affine_transform", device, x, [[0.5, 0.1], [-0.3, 1]], (2, 3), (30, 61), mode=mode, **options)
        check("shift", device, x, (2.5, -0.1), mode=mode, cval=7.5, **options)
        check("zoom", device, x, (2, 0.7), mode="mirror", grid_mode=mode == "reflect", **options)
    for angle in -90, 180, 270, 720:
        assert_equal(nn.ndimage.rotate(*put(device, x), angle, order=order), np.rot90(x, angle // 90))


@pytest.mark.parametrize("order", [1, 3])
def test_volumes_and_axes_that_are_carried_along(device, order):
    x = normal((19, 20, 21))
    for axes in (0, 1), (2, 1), (0, -1):
        check("rotate", device, x, -100, axes, reshape=axes[0] == 0, order=order, mode="nearest")
    check("rotate", device, x[..., :3], 12, order=order)
    matrix = np.eye(4) + np.vstack([normal((3, 4)) / 9, np.zeros(4)])
    check("affine_transform", device, x.T, matrix, order=order, mode="grid-wrap")
    for mode in MODES:
        check("shift", device, x, (0.3, 0, -2.6), order=order, mode=mode, cval=-1)
        check("zoom", device, x, (0.5, 2, 1.5), order=order, mode=mode.replace("constant", "wrap"))


@pytest.mark.parametrize("dtype", ["float64", "complex64", "float16", "int16", "bool"])
def test_other_dtypes(device, dtype):
    x = (
        (normal((70,), "complex64") * 99).astype(dtype)
        if dtype == "complex64"
        else (normal((70,)) * 99).astype(dtype)
    )
    if dtype == "float16":  # which SciPy refuses
        expected = ndimage.shift(x.astype(np.float32), 0.25, order=1).astype(dtype)
        assert_equal(nn.ndimage.shift(*put(device, x), 0.25, order=1), expected)
    else:
        check("shift", device, x, 0.25, order=1 if dtype == "bool" else 3, mode="mirror")


def test_the_nearest_label_keeps_all_its_bits(device):
    labels = np.array([2**62 + 1, -(2**62) - 3])
    assert nn.ndimage.shift(*put(device, labels), 1, order=0, cval=-1.5).tolist() == [-2, 2**62 + 1]


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_the_prefilter(order):
    x = normal((30, 45), np.float64)
    for mode in MODES:
        check("spline_filter", "cpu", x, order, mode=mode)
        # On so short an axis SciPy's own coefficients are off with "reflect", but the spline must meet the elements.
        at_knots = nn.ndimage.map_coordinates(x[:2, :3], np.indices((2, 3), float), order=order, mode=mode)
        np.testing.assert_allclose(at_knots, x[:2, :3], atol=1e-12)
    check("spline_filter1d", "cpu", x, order, 0)


def test_a_zoom_ends_on_the_last_element():
    for size in range(2, 60):
        assert nn.ndimage.zoom(np.ones(size), 3, order=1)[-1] == 1


def test_places_that_are_not_finite_give_the_fill_value(device):
    x, points = put(device, normal((23, 41)), np.array([[np.nan, np.inf, 3], [0, 0, -np.inf]], np.float32))
    assert nn.ndimage.map_coordinates(x, points, order=1, mode="reflect", cval=5).tolist() == [5] * 3


@pytest.mark.parametrize("step", [None, -2])
def test_an_axis_of_one_element_has_an_outside(device, step):
    (x,) = put(device, normal((2, 41)))
    row, points = x[1][None] if step is None else x[::step], np.array([[-3, -0.5, 0, 2], [5] * 4], np.float32)
    expected = ndimage.map_coordinates(np.asarray(row), points, order=1, mode="grid-constant", cval=5)
    result = nn.ndimage.map_coordinates(row, points, order=1, mode="grid-constant", cval=5)
    np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize("cval", [-9999, np.inf])
def test_what_is_outside_is_exactly_the_fill_value(device, cval):
    x = normal((23, 41))
    for args in ([1, 1], [-5.5, 3.3]), ([-1.5, 0.5], [30, -3]), ([1, 1], [50, 0.3]):
        result = nn.ndimage.affine_transform(*put(device, x), *args, cval=cval)
        assert_equal(np.asarray(result) == cval, ndimage.affine_transform(x, *args, cval=cval) == cval)


def test_outputs_mappings_and_compiled_functions():
    x, out = normal((23, 41)), np.empty((5, 6), np.float32)
    expected = ndimage.affine_transform(x, [2, 3], 0.5, (5, 6), order=1)
    assert nn.ndimage.affine_transform(x, [2, 3], 0.5, output=out, order=1) is out
    mapped = nn.ndimage.geometric_transform(
        x, lambda i, b: (2 * i[0] + b, 3 * i[1] + b), (5, 6), order=1, extra_arguments=[0.5]
    )
    for result in out, mapped:
        np.testing.assert_allclose(result, expected, atol=1e-6)
    turned = nn.compile(lambda x: nn.ndimage.rotate(x, 20))
    for image in x, -x, 2 * x:
        assert_equal(turned(image), nn.ndimage.rotate(image, 20))
    assert nn.ndimage.zoom(x, (0, 1)).shape == (0, 41)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.ndimage.shift(x, 1, order=6), "order not supported"),
        (lambda x: nn.ndimage.shift(x, (1, 2, 3)), "input rank, 2"),
        (lambda x: nn.ndimage.zoom(x, -1), "not negative"),
        (lambda x: nn.ndimage.zoom(x, 2, output=x), "output has shape"),
        (lambda x: nn.ndimage.rotate(x, 5, (1, 1)), "repeated"),
        (lambda x: nn.ndimage.rotate(x, np.nan), "finite angle"),
        (lambda x: nn.ndimage.map_coordinates(x, np.zeros((3, 4))), "start with an axis of 2"),
        (lambda x: nn.ndimage.map_coordinates(x[:0], np.zeros((2, 4))), "nothing to interpolate"),
        (lambda x: nn.ndimage.affine_transform(x, np.ones((3, 3))), "homogeneous"),
        (lambda x: nn.ndimage.affine_transform(x, np.ones((3, 2))), "doesn't take"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal((4, 5)))
