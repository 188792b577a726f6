"""Image filters ported from SciPy."""

import pytest
from helpers import assert_equal, run, seq, small_integers

import nnops as nn

ndimage = pytest.importorskip("scipy.ndimage")

IMAGE = small_integers((9, 12))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("reflect", "symmetric"),
        ("mirror", "reflect"),
        ("nearest", "edge"),
        ("wrap", "wrap"),
        ("constant", "zeros"),
    ],
)
def test_border_modes(device, theirs, ours):
    y = run(nn.conv2d, device, IMAGE, seq(3, 5), padding="same", padding_mode=ours)
    assert_equal(y, ndimage.correlate(IMAGE, seq(3, 5), mode=theirs))


def test_correlate_with_an_even_kernel_is_same_lower(device):
    y = run(nn.conv2d, device, IMAGE, seq(2, 4), padding="same_lower")
    assert_equal(y, ndimage.correlate(IMAGE, seq(2, 4), mode="constant"))


def test_convolve_flips_the_kernel(device):
    y = run(nn.conv2d, device, IMAGE, seq(3, 5)[::-1, ::-1], padding="same")
    assert_equal(y, ndimage.convolve(IMAGE, seq(3, 5), mode="constant"))
