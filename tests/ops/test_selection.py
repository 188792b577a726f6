"""gather_nd, scatter_nd, top_k and non_max_suppression."""

import numpy as np
import operator_reference as reference
import pytest
from helpers import any_values, assert_close, assert_equal, normal, positive, put, run, small_integers
from hypothesis import given, settings
from hypothesis import strategies as st

import nnops as nn

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4).map(tuple)
counts = st.lists(st.integers(0, 6), max_size=2).map(tuple)


def positions(shape, sizes):
    """Valid indices, half of them negative."""
    return np.random.default_rng([*shape, *sizes]).integers(np.negative(sizes), sizes, (*shape, len(sizes)))


@settings(max_examples=30)
@given(shape=shapes, count=counts, data=st.data())
def test_gather_nd(device, shape, count, data):
    batch = data.draw(st.integers(0, min(len(shape) - 1, 2)))
    x, depth = normal(shape), data.draw(st.integers(1, min(len(shape) - batch, 2)))
    indices = positions(shape[:batch] + count, shape[batch : batch + depth]).astype(np.int32)
    assert_equal(
        run(nn.gather_nd, device, x, indices, batch_dims=batch), reference.gather_nd(x, indices, batch)
    )


def test_gather_many_rows(device):
    x, indices = normal((50, 131)), positions((40, 30), (50,))
    assert_equal(run(nn.gather_nd, device, x, indices), reference.gather_nd(x, indices))
    indices[-1, -1] = -51
    with pytest.raises(IndexError, match="index -51 is out of range for axis 0, of size 50"):
        nn.gather_nd(*put(device, x, indices))


@pytest.mark.parametrize("reduction", [None, "add", "multiply", "max", "min"])
@settings(max_examples=12)
@given(shape=shapes, count=counts, depth=st.integers(1, 2), width=st.sampled_from([(), (141,)]))
def test_scatter_nd(device, reduction, shape, count, depth, width):
    x, indices = positive(shape + width), positions(count, shape[:depth])
    updates = positive(count + x.shape[indices.shape[-1] :], seed=1)
    y = run(nn.scatter_nd, device, x, indices, updates, reduction=reduction)
    assert_close(y, reference.scatter_nd(x, indices, updates, reduction), np.float32)


@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_a_histogram_by_scattering(device, dtype):
    indices = np.uint8(np.arange(9000) % 3 > 0)[:, None]
    y = run(nn.scatter_nd, device, np.zeros(3, dtype), indices, np.ones(9000, dtype), reduction="add")
    assert_equal(y, [3000, 6000, 0], dtype)


@pytest.mark.parametrize("count", [60, 140_000])
def test_updates_are_added_in_order(device, count):
    indices, updates = positions((count,), (count // 12,)), normal((count, 2))
    expected = normal((count // 12, 2), seed=1)
    y = run(nn.scatter_nd, device, expected.copy(), indices, updates, reduction="add")
    np.add.at(expected, indices[:, 0], updates)
    assert_equal(y, expected)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("columns", [slice(None), slice(8, 16), slice(1, 9), slice(0, 16, 2)], ids=str)
def test_whole_rows_move_wherever_they_start(device, dtype, columns):
    a, rows = any_values((5, 7, 24), dtype), positions((9,), (7,))[:, 0]
    x, index = put(device, a, rows)
    assert_equal(x[::-1, index, columns], a[::-1, rows, columns])
    a[:2, rows[:7], columns], x[:2, index[:7], columns] = a[3:, :, columns], x[3:, :, columns].copy()
    assert_equal(x, a)


def test_scatter_nd_in_place_from_its_own_elements(device):
    (x,) = put(device, np.float32([1, 2, 3]))
    assert_equal(nn.scatter_nd(x, [[1], [2]], x[:2], out=x), [1, 1, 2])


@pytest.mark.parametrize("count", [3, 70_000])
@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range(device, count, index):
    indices = np.zeros((count, 2), np.int64)
    indices[-1, 1] = index
    x, indices, updates = put(device, normal((9, 4)), indices, normal((count,)))
    for call in (
        lambda: nn.gather_nd(x, indices),
        lambda: nn.scatter_nd(x, indices, updates, reduction="add"),
    ):
        with pytest.raises(IndexError, match=f"_nd: index {index} is out of range for axis 1, of size 4"):
            call()


@pytest.mark.parametrize("count", [3, 9000])
@pytest.mark.parametrize(
    "bad", [np.int64([5, -(2**63)]), np.int8([-9, 127]), np.uint64([9, 2**64 - 1])], ids=str
)
def test_the_index_that_is_farthest_out_is_named(device, count, bad):
    indices = np.concatenate([np.zeros(count, bad.dtype), bad])[:, None]
    with pytest.raises(IndexError, match=f"index {bad[-1]} is out of range"):
        nn.gather_nd(*put(device, normal((4,)), indices))


def check_top_k(device, x, k, axis=-1, largest=True):
    values, indices = nn.top_k(*put(device, x), k, axis, largest=largest)
    exact = reference.top_k_indices(x, k, axis, largest)
    assert_equal(indices, exact, np.int64)
    assert_equal(values, np.take_along_axis(x, exact, axis), x.dtype)


@settings(max_examples=30)
@given(
    shape=st.lists(st.sampled_from([1, 3, 40, 300]), min_size=1, max_size=2),
    data=st.data(),
    largest=st.booleans(),
)
def test_top_k(device, shape, data, largest):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = data.draw(st.sampled_from([normal, small_integers]))(shape)
    check_top_k(device, x, data.draw(st.integers(0, shape[axis])), axis, largest)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [1, 70, 1024, 1025])
def test_top_k_of_a_long_row_with_ties_nan_and_both_zeros(device, k, largest):
    x = np.round(positive((20_011,)) * 100) * (-1 if largest else 1)
    x[[5, 9000, 9001, 15_000, 15_001, -2, -1]] = -0.0, np.nan, 0.0, -np.nan, -0.0, np.inf, -np.inf
    check_top_k(device, x.astype(np.float32), k, largest=largest)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16"])
def test_top_k_of_other_dtypes(device, dtype):
    for largest in (True, False):
        check_top_k(device, any_values((2, 300), dtype), 170, largest=largest)


def test_top_k_answers_in_kind_and_can_be_inferred(device):
    assert [type(part) for part in nn.top_k(normal((4,)), 2)] == [np.ndarray] * 2
    result = nn.infer(nn.top_k, nn.ArraySpec((9, 4), device=device), 3, 0)
    assert result == tuple(nn.ArraySpec((3, 4), dtype, device) for dtype in (nn.float32, nn.int64))
    assert "top_k" in str(nn.explain(nn.top_k, nn.ArraySpec((9, 4), device=device), 3))
    assert nn.top_k(*put(device, normal((0, 4))), 2).values.shape == (0, 2)


@settings(max_examples=30)
@given(
    count=st.sampled_from([0, 1, 9, 300, 700]),
    iou_threshold=st.sampled_from([0, 0.25, 0.5, 1]),
    score_threshold=st.sampled_from([None, 0, 9]),
    max_boxes=st.sampled_from([None, 0, 5, 270]),
    has_classes=st.booleans(),
    is_centered=st.booleans(),
)
def test_non_max_suppression(
    device, count, iou_threshold, score_threshold, max_boxes, has_classes, is_centered
):
    """Whole numbers give ties, flipped corners and boxes of no area, and leave nothing to rounding."""
    centers, sides = small_integers((count, 2)) * 3, small_integers((count, 2), seed=1) * 2
    corners, scores = np.hstack([centers - sides / 2, centers + sides / 2]), small_integers((count,))
    classes = small_integers((count,), np.int32, seed=2) if has_classes else None
    boxes, on_device, labels = put(
        device, np.hstack([centers, sides]) if is_centered else corners, scores, classes
    )
    options = dict(iou_threshold=iou_threshold, score_threshold=score_threshold, max_boxes=max_boxes)
    box_format = "center" if is_centered else "corners"
    kept = nn.non_max_suppression(boxes, on_device, classes=labels, box_format=box_format, **options)
    assert_equal(kept, reference.non_max_suppression(corners, scores, classes=classes, **options), np.int64)


def test_a_box_with_nan_overlaps_nothing(device):
    boxes = np.float32([[0, 0, 2, 2], [0, 0, np.nan, 2], [np.nan, 0, 2, 2], [0, 0, 2, 2]])
    assert_equal(nn.non_max_suppression(*put(device, boxes, np.float32([3, 4, 2, 1])), 0.1), [1, 0, 2])


def test_asking_about_non_max_suppression_is_refused(device):
    status = nn.validate(nn.non_max_suppression, *put(device, normal((5, 4)), normal((5,))))
    assert not status
    assert "depends on the values" in status.reason
