"""space_to_batch_nd and batch_to_space_nd."""

import math

import numpy as np
import pytest
import reference
from helpers import DTYPES, any_values, assert_equal, put, run, seq, small_integers
from hypothesis import given
from hypothesis import strategies as st
from strategies import layouts

import nnops as nn


@st.composite
def blockings(draw):
    """A channels-last shape of rank 3 to 6, a block, and the margins that make the block divide it."""
    rank = draw(st.integers(3, 6))
    block = draw(st.lists(st.integers(1, 3), min_size=1, max_size=rank - 2))
    sizes, margins = [], []
    for b in block:
        padded = b * draw(st.integers(1, 4))
        before = draw(st.integers(0, padded - 1))
        after = draw(st.integers(0, padded - 1 - before))
        sizes.append(padded - before - after)
        margins.append((before, after))
    trailing = [draw(st.integers(1, 3)) for _ in range(rank - 2 - len(block))]
    return (draw(st.integers(1, 3)), *sizes, *trailing, draw(st.integers(1, 5))), tuple(block), tuple(margins)


def stored(x, layout):
    """A channels-last array of any rank, in `layout`."""
    return x if layout == "NHWC" else np.moveaxis(x, -1, 1).copy()


@given(blocking=blockings(), layout=layouts)
def test_space_to_batch(device, blocking, layout):
    shape, block, paddings = blocking
    x = seq(*shape)
    y = run(
        nn.space_to_batch_nd, device, stored(x, layout), block_shape=block, paddings=paddings, layout=layout
    )
    assert_equal(y, stored(reference.space_to_batch_nd(x, block, paddings), layout), np.float32)


@given(blocking=blockings(), layout=layouts)
def test_batch_to_space(device, blocking, layout):
    shape, block, crops = blocking
    x = seq(*reference.space_to_batch_nd(np.zeros(shape), block, crops).shape)
    y = run(nn.batch_to_space_nd, device, stored(x, layout), block_shape=block, crops=crops, layout=layout)
    assert_equal(y, stored(reference.batch_to_space_nd(x, block, crops), layout), np.float32)


def test_each_element_goes_where_the_documented_formula_says(device):
    images, (bh, bw), (top, left) = 2, (2, 3), (1, 2)
    x = seq(images, 3, 4, 2)
    y = run(nn.space_to_batch_nd, device, x, block_shape=(bh, bw), paddings=((top, 0), (left, 0)))
    for n, row, column in np.ndindex(*x.shape[:3]):
        py, px = row + top, column + left
        assert_equal(y[((py % bh) * bw + px % bw) * images + n, py // bh, px // bw], x[n, row, column])
    assert np.count_nonzero(y) == x.size


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_there_and_back(device, dtype):
    x, block, margins = any_values((2, 5, 4, 3), dtype), (2, 3), ((1, 0), (1, 1))
    y = run(nn.space_to_batch_nd, device, x, block_shape=block, paddings=margins)
    assert_equal(y, reference.space_to_batch_nd(x, block, margins), dtype)
    assert_equal(run(nn.batch_to_space_nd, device, y, block_shape=block, crops=margins), x, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_special_floats_keep_their_bits(device, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.array([np.nan, -0.0, np.inf, -np.inf, tiny, -np.nan], dtype).reshape(1, 6, 1)
    y = run(nn.space_to_batch_nd, device, x, block_shape=(2,))
    assert y.tobytes() == reference.space_to_batch_nd(x, (2,)).tobytes()


@pytest.mark.parametrize("block", [(1, 1), (2, 3), (4, 6)], ids=str)
def test_empty_batch(device, block):
    y = run(nn.space_to_batch_nd, device, seq(0, 4, 6, 3), block_shape=block)
    assert y.shape == (0, 4 // block[0], 6 // block[1], 3)
    assert run(nn.batch_to_space_nd, device, y, block_shape=block).shape == (0, 4, 6, 3)


@pytest.mark.parametrize("function", [nn.space_to_batch_nd, nn.batch_to_space_nd])
def test_a_block_of_ones_gives_a_copy(device, function):
    (x,) = put(device, seq(2, 3, 4, 5))
    y = function(x, (1, 1))
    x[...] = 0
    assert_equal(y, seq(2, 3, 4, 5))


def test_a_large_image(device):
    x, block, margins = seq(2, 131, 97, 19), (4, 2), ((1, 0), (2, 1))
    y = run(nn.space_to_batch_nd, device, x, block_shape=block, paddings=margins)
    assert len(y) == 2 * math.prod(block)
    assert_equal(y, reference.space_to_batch_nd(x, block, margins))
    assert_equal(run(nn.batch_to_space_nd, device, y, block_shape=block, crops=margins), x)


def test_a_convolution_between_the_two_is_a_dilated_convolution(device):
    x, w = small_integers((2, 8, 9, 3)), small_integers((4, 3, 3, 3))
    dx, dw = put(device, x, w)
    padding = ((2, 2), (3, 3))
    y = nn.batch_to_space_nd(nn.conv2d(nn.space_to_batch_nd(dx, (2, 3), padding), dw), (2, 3))
    assert_equal(y, reference.conv2d(x, w, dilation=(2, 3), padding=padding))
