"""Indexing and assignment with every kind of key, against NumPy."""

import numpy as np
import pytest
from helpers import DTYPES, any_values, assert_equal, put, seq
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import nnops as nn


@st.composite
def shapes_and_keys(draw):
    """Integers, slices, new axes, an ellipsis, index arrays that broadcast, and at most one mask."""
    shape = draw(hnp.array_shapes(max_dims=4, max_side=5))
    index_shape = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=4))
    uses_mask = draw(st.booleans())
    key, axis, kinds = [], 0, ["integer", "slice", "new", "ellipsis", "array", "array"]
    while axis < len(shape):
        kind, size = draw(st.sampled_from(kinds)), shape[axis]
        used = {"new": 0, "ellipsis": draw(st.integers(0, len(shape) - axis))}.get(kind, 1)
        if kind == "array" and uses_mask:
            used, kinds = draw(st.integers(0, len(shape) - axis)), [k for k in kinds if k != "array"]
            key.append(draw(hnp.arrays(bool, shape[axis : axis + used])))
        elif kind == "array":
            own_shape = draw(st.sampled_from([index_shape, index_shape[1:], (1,) * len(index_shape)]))
            key.append(draw(hnp.arrays(np.int32, own_shape, elements=st.integers(-size, size - 1))))
        else:
            options = dict(integer=st.integers(-size, size - 1), slice=st.slices(size), new=st.none())
            key.append(draw(options.get(kind, st.just(...))))
            kinds = [k for k in kinds if k != kind or kind in ("integer", "slice")]
        axis += used
    return shape, tuple(key)


def on(device, key):
    return tuple(nn.asarray(item, device=device) if isinstance(item, np.ndarray) else item for item in key)


@settings(max_examples=400)
@given(case=shapes_and_keys(), reverse=st.booleans())
def test_any_key(device, case, reverse):
    shape, key = case
    a = seq(*shape)
    (x,) = put(device, a)
    if reverse:
        a, x = a[::-1], x[::-1]
    assert_equal(x[on(device, key)], a[key], np.float32)
    values = -seq(*np.shape(a[key]))
    a[key], x[on(device, key)] = values, *put(device, values)
    assert_equal(x, a)
    a[key] = x[on(device, key)] = 0.5
    assert_equal(x, a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_moves_whole(device, dtype):
    a = any_values((6, 3), dtype)
    (x,) = put(device, a)
    a[[0, 4]], x[[0, 4]] = a[[5, 1]], x[[5, 1]]
    assert_equal(x, a, dtype)


def test_the_last_of_many_writes_to_one_element_stays(device):
    indices = np.random.default_rng(0).integers(-5, 5, 100_000)
    a = np.zeros(5, np.float32)
    x, where, values = put(device, a, indices, seq(100_000))
    a[indices], x[where] = seq(100_000), values
    assert_equal(x, a)


def test_values_and_indices_may_overlap_the_target(device):
    a = np.random.default_rng(0).permutation(3000)
    (x,) = put(device, a)
    a[a.copy()], x[x] = a[::-1].copy(), x[::-1]
    assert_equal(x, a)


@pytest.mark.parametrize(
    "bad", [np.int64([0, 4]), np.int8([-5]), np.int64([2**32 + 1]), np.uint64([2**64 - 1])]
)
def test_an_index_out_of_range_raises_and_writes_nothing(device, bad):
    x, index = put(device, seq(3, 4), bad)
    message = f"index {bad[-1]} is out of range for axis 1, of size 4"
    for call in (
        lambda: x[0, index],
        lambda: x[:0, index],
        lambda: x.__setitem__((..., index), 0),
        lambda: nn.take(x, index, axis=1),
        lambda: nn.take_along_axis(x, index[None], axis=1),
        lambda: x[:, int(bad[-1])],
    ):
        with pytest.raises(IndexError, match=message):
            call()
    assert_equal(x, seq(3, 4))


@pytest.mark.parametrize("key", [[0.5], 1.0, "a", [True, False], ([0, 1], [0, 1, 2]), (0, 0, [0])], ids=str)
def test_a_malformed_key_raises_index_error(device, key):
    with pytest.raises(IndexError):
        put(device, seq(3, 4))[0][key]


def test_read_only_views_refuse_every_kind_of_write(device):
    (x,) = put(device, seq(3, 3))
    for view in (nn.broadcast_to(x[0], (1, 3))[0], nn.linalg.diagonal(x)):
        for key in (..., [0], view > 0):
            with pytest.raises(ValueError, match="read-only"):
                view[key] = 0
    assert_equal(x, seq(3, 3))
