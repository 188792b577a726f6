"""`grid_sample`, by hand and against PyTorch."""

import itertools

import numpy as np
import pytest
from helpers import assert_equal, heavy_peer, normal, run

import nnops as nn


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 5, 20, 20, 0]),
        (dict(padding_mode="border"), [10, 10, 20, 40, 40]),
        (dict(padding_mode="reflection"), [20, 10, 20, 40, 20]),
        (dict(align_corners=True), [0, 10, 20, 40, 0]),
        (dict(method="nearest"), [0, 10, 20, 40, 0]),
    ],
)
def test_a_row_of_three(device, options, expected):
    x = np.array([10, 20, 40], np.float32).reshape(1, 1, 3, 1)
    grid = np.array([[-2, 0], [-1, 0], [0, 0], [1, 0], [2, 0]], np.float32).reshape(1, 1, 5, 2)
    assert_equal(run(nn.grid_sample, device, x, grid, **options).ravel(), expected)


@pytest.mark.parametrize(
    ("method", "spatial"),
    [("bilinear", (9, 13)), ("nearest", (9, 13)), ("bicubic", (9, 13)), ("bilinear", (1, 4, 5))],
)
def test_against_pytorch(device, method, spatial):
    torch = heavy_peer("torch")
    grid = 1.5 * normal((2, *(3, 7, 19)[-len(spatial) :], len(spatial)))
    grid[0] = np.round(grid[0] * 4) / 4  # ties
    modes = itertools.product(["zeros", "border", "reflection"], [False, True], [3, 37])
    for padding_mode, align_corners, channels in modes:
        x = normal((2, *spatial, channels))
        options = dict(padding_mode=padding_mode, align_corners=align_corners)
        tensors = torch.tensor(np.moveaxis(x, -1, 1)), torch.tensor(grid)
        expected = np.moveaxis(torch.nn.functional.grid_sample(*tensors, method, **options).numpy(), 1, -1)
        for layout, axis in ("NHWC", -1), ("NCHW", 1):
            result = run(
                nn.grid_sample,
                device,
                np.moveaxis(x, -1, axis).copy(),
                grid,
                method=method,
                layout=layout,
                **options,
            )
            np.testing.assert_allclose(result, np.moveaxis(expected, -1, axis), atol=3e-5)


def test_bad_grids():
    x = normal((2, 4, 5, 3))
    for shape in (1, 4, 5, 2), (2, 4, 5, 3), (2, 20, 2):
        with pytest.raises(nn.ShapeError, match="doesn't fit"):
            nn.grid_sample(x, normal(shape))
    with pytest.raises(nn.DTypeError, match="real floats"):
        nn.grid_sample(x, np.zeros((2, 1, 1, 2), int))
