"""nn.Array: creation, devices, transfers and views."""

import gc
import re

import numpy as np
import pytest
from helpers import DTYPES, any_values, as_on, assert_equal, dtype_on, put, seq
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from samples import SAMPLES

import nnops as nn

shapes = npst.array_shapes(min_dims=0, max_dims=4, max_side=5)


def indices(shape):
    return npst.basic_indices(shape, allow_newaxis=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_to_a_device_and_back(device, dtype):
    a = any_values((3, 5), dtype)
    x = nn.asarray(a, device=device)
    assert isinstance(x, nn.Array)
    assert (x.shape, x.ndim, x.size) == ((3, 5), 2, 15)
    assert isinstance(x.dtype, np.dtype)
    assert x.dtype == getattr(nn, dtype) == np.dtype(dtype)
    assert_equal(x, a, dtype)
    assert_equal(x[::-1, 1::2], a[::-1, 1::2], dtype)


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (True, "bool"),
        (3, "int64"),
        (2.5, "float64"),
        (1j, "complex128"),
        ([[1, 2], [3, 4]], "int64"),
        ((1, 2.5), "float64"),
        ([], "float64"),
        (np.float16(2), "float16"),
    ],
    ids=str,
)
def test_asarray_of_python_values(device, value, result):
    assert_equal(nn.asarray(value, device=device), value, dtype_on(device, result))


def test_asarray_converts_the_dtype(device):
    a = any_values((4, 5), np.uint8)
    assert_equal(nn.asarray(a, dtype=nn.float32, device=device), a, np.float32)
    converted = nn.asarray(*put(device, a), dtype=nn.float16)
    assert converted.device == nn.Device(device)
    assert_equal(converted, a, np.float16)


@pytest.mark.parametrize("part", [np.s_[...], np.s_[::-1, 1::2]], ids=["whole", "strided"])
def test_cpu_arrays_share_memory_with_numpy(part):
    a = seq(4, 6)[part]
    x = nn.asarray(a)
    assert x.device == nn.Device("cpu")
    assert np.shares_memory(np.asarray(x), a)
    a[0, 0] = -1
    x[1, 1] = -2
    assert (float(x[0, 0]), a[1, 1]) == (-1, -2)


def test_a_read_only_numpy_array_cannot_be_written_through_nnops():
    a = seq(4)
    a.flags.writeable = False
    x = nn.asarray(a)
    with pytest.raises(ValueError, match=r"read-only|writ"):
        x[0] = 9
    with pytest.raises(ValueError, match=r"read-only|writ"):
        x += 1
    assert_equal(a, seq(4))


def test_asarray_of_an_array_shares_unless_asked_to_copy(device):
    (x,) = put(device, seq(4))
    alias, copy = nn.asarray(x), nn.asarray(x, copy=True)
    x[0] = 9
    assert alias.device == copy.device == x.device
    assert_equal(alias, [9, 2, 3, 4])
    assert_equal(copy, [1, 2, 3, 4])


def test_asarray_with_copy_false_refuses_to_convert():
    with pytest.raises(ValueError, match="copy"):
        nn.asarray(seq(4), dtype=nn.float64, copy=False)


def test_transfers_copy_at_once_in_both_directions(cl):
    a = seq(300, 400)
    x = nn.asarray(a, device=cl)
    a[...] = 0
    fetched = np.asarray(x)
    x[...] = -1
    assert_equal(fetched, seq(300, 400))


@pytest.mark.parametrize("part", [np.s_[...], np.s_[1:], np.s_[::-1, 1::2], np.s_[2, 3], np.s_[:0]], ids=str)
def test_to_device(cl, part):
    a = seq(4, 6)
    for source, target in [("cpu", cl), (cl, "cpu"), (cl, cl), ("cpu", "cpu")]:
        x = nn.asarray(a, device=source)[part]
        for moved in (x.to_device(target), x.to_device(nn.Device(target)), nn.asarray(x, device=target)):
            assert moved.device == nn.Device(target)
            assert_equal(moved, a[part], np.float32)


def test_device_names(cl):
    cpu, best = nn.Device("cpu"), nn.Device(cl)
    assert str(cpu) == "cpu"
    assert re.fullmatch(r"cl:\d+", str(best))
    assert len({cpu, best, nn.Device(str(best)), nn.zeros((1,), device=cl).device}) == 2
    assert {cpu, best} <= set(nn.devices())


def test_a_device_that_does_not_exist():
    with pytest.raises(nn.DeviceError):
        nn.zeros((1,), device="cl:99")
    with pytest.raises(ValueError, match="abacus"):
        nn.zeros((1,), device="abacus")


def test_synchronize_leaves_results_readable(device):
    y = nn.ones((50, 50), dtype=nn.float32, device=device) * 3
    nn.synchronize(device)
    nn.synchronize()
    assert_equal(y, np.full((50, 50), 3))


def test_default_device_applies_to_creation_and_nests(cl):
    with nn.default_device(cl):
        made = [nn.zeros((2,)), nn.ones((2,)), nn.empty((2,)), nn.full((2,), 3), nn.asarray([1, 2])]
        assert {x.device for x in made} == {nn.Device(cl)}
        assert nn.zeros((2,), device="cpu").device == nn.Device("cpu")
        with nn.default_device("cpu"):
            assert nn.zeros((2,)).device == nn.Device("cpu")
        assert nn.zeros((2,)).device == nn.Device(cl)
    assert nn.zeros((2,)).device == nn.Device("cpu")


def test_default_device_does_not_move_operations(cl):
    (x,) = put("cpu", seq(3))
    with nn.default_device(cl):
        assert (x + 1).device == nn.relu(x).device == nn.Device("cpu")
        assert type(nn.relu(seq(3))) is np.ndarray


def test_default_device_is_restored_after_an_exception(cl):
    with pytest.raises(KeyError), nn.default_device(cl):
        raise KeyError
    assert nn.zeros((2,)).device == nn.Device("cpu")


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d", "linear", "batch_norm"])
def test_operands_on_two_devices_are_refused(cl, name):
    sample = SAMPLES[name]
    for index, a in enumerate(sample.arrays):
        operands = put(cl, *sample.arrays)
        operands[index] = nn.asarray(a)
        with pytest.raises(ValueError, match=rf"^{name}: .*cpu") as caught:
            sample(*operands)
        assert str(nn.Device(cl)) in str(caught.value)
        assert re.search("to_device|device=", str(caught.value))


@pytest.mark.parametrize("shape", [(), 5, (2, 3), [3, 1, 2], (2, 0)], ids=str)
def test_creation_shapes(device, shape):
    options = {"dtype": nn.float32, "device": device}
    assert_equal(nn.zeros(shape, **options), np.zeros(shape), np.float32)
    assert_equal(nn.ones(shape, **options), np.ones(shape), np.float32)
    assert_equal(nn.full(shape, -2.5, **options), np.full(shape, -2.5), np.float32)
    x = nn.empty(shape, **options)
    assert (x.shape, x.dtype, x.device) == (np.empty(shape).shape, np.float32, nn.Device(device))


@pytest.mark.parametrize("dtype", DTYPES)
def test_creation_dtypes(device, dtype):
    """The ones come first, so that the zeros may be given their memory."""
    assert_equal(nn.ones((3, 7), dtype=getattr(nn, dtype), device=device), np.ones((3, 7)), dtype)
    assert_equal(nn.zeros((3, 7), dtype=getattr(nn, dtype), device=device), np.zeros((3, 7)), dtype)


def test_creation_default_dtypes(device):
    assert {make((2,), device=device).dtype for make in (nn.zeros, nn.ones, nn.empty)} == {
        dtype_on(device, "float64")
    }
    for value, dtype in [(True, "bool"), (2**62 + 1, "int64"), (0.1, "float64"), (1 - 2j, "complex128")]:
        expected = as_on(device, np.array([value, value], dtype))
        assert_equal(nn.full((2,), value, device=device), expected, expected.dtype)


def test_a_negative_size_is_refused(device):
    with pytest.raises(ValueError, match="-3"):
        nn.zeros((2, -3), device=device)


@given(shape=shapes, data=st.data())
def test_basic_indexing_twice_over(device, shape, data):
    a = seq(*shape)
    (x,) = put(device, a)
    for _ in range(2):
        index = data.draw(indices(a.shape))
        a, x = np.asarray(a[index]), x[index]
        assert isinstance(x, nn.Array)
        assert x.device == nn.Device(device)
        assert_equal(x, a, np.float32)


@settings(max_examples=60)
@given(shape=shapes, data=st.data())
def test_assigning_a_broadcast_array(device, shape, data):
    a, index = seq(*shape), data.draw(indices(shape))
    target = a[index].shape
    kept = target[data.draw(st.integers(0, len(target))) :]
    value = np.asarray(-seq(*(data.draw(st.sampled_from([size, 1])) for size in kept)))
    x, source = put(device, a, value)
    x[index], a[index] = source, value
    assert_equal(x, a)


@settings(max_examples=60)
@given(shape=shapes, data=st.data())
def test_writing_to_a_view_writes_to_its_base(device, shape, data):
    a, index = seq(*shape), data.draw(indices(shape))
    (x,) = put(device, a)
    view = x[index]
    view[...] = a[index] = -7
    assert_equal(x, a)


@pytest.mark.parametrize(
    ("target", "source"), [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[::-1])], ids=str
)
def test_assignment_between_overlapping_views(device, target, source):
    a = seq(5000)
    (x,) = put(device, a)
    x[target], a[target] = x[source], a[source].copy()
    assert_equal(x, a)


def test_assignment_takes_lists_and_keeps_the_dtype(device):
    x, row = put(device, seq(2, 3), np.int8([-1, -2, -3]))
    x[0], x[1] = [7, 8, 9], row
    assert_equal(x, [[7, 8, 9], [-1, -2, -3]], np.float32)


def test_assignment_of_the_wrong_shape_changes_nothing(device):
    x, value = put(device, seq(2, 3), seq(2))
    with pytest.raises(nn.ShapeError):
        x[0] = value
    assert_equal(x, seq(2, 3))


@pytest.mark.parametrize("index", [2, -3, (0, 3), (0, 0, 0), (..., ...), 0.5], ids=str)
def test_bad_indices(device, index):
    (x,) = put(device, seq(2, 3))
    with pytest.raises(IndexError):
        x[index]


def test_a_view_keeps_its_memory_alive(device):
    view = (nn.asarray(seq(64, 64), device=device) * 2)[10:20]
    gc.collect()
    others = [nn.zeros((64, 64), dtype=nn.float32, device=device) for _ in range(4)]
    assert_equal(view, seq(64, 64)[10:20] * 2)
    assert_equal(others[0], np.zeros((64, 64)))


@settings(max_examples=60)
@given(shape=shapes, data=st.data())
def test_reshape_of_any_view(device, shape, data):
    index = data.draw(indices(shape))
    a, x = np.asarray(seq(*shape)[index]), nn.asarray(seq(*shape), device=device)[index]
    axes = tuple(data.draw(st.permutations(range(a.ndim))))
    a, x = a.transpose(axes), nn.permute_dims(x, axes)
    assert_equal(x, a)
    for target in [(-1,), (1, *a.shape, 1), tuple(data.draw(st.permutations(a.shape)))]:
        assert_equal(nn.reshape(x, target), a.reshape(target), np.float32)


def test_transposes_and_reshapes_are_views(device):
    (x,) = put(device, seq(4, 6))
    views = [nn.permute_dims(x, (1, 0)), x.T, nn.reshape(x, (2, -1)), nn.reshape(x[::2], (2, 2, 3))]
    x[0, 0] = -1
    assert [float(view[(0,) * view.ndim]) for view in views] == [-1] * 4


def test_reshape_copies_when_asked_and_refuses_when_forbidden(device):
    (x,) = put(device, seq(4, 6))
    copy = nn.reshape(x, (24,), copy=True)
    x[0, 0] = -1
    assert_equal(copy, seq(24))
    with pytest.raises(ValueError, match="copy"):
        nn.reshape(nn.permute_dims(x, (1, 0)), (24,), copy=False)


@pytest.mark.parametrize("shape", [(5, 5), (7, -1), (-1, -1), (0, -1)], ids=str)
def test_impossible_reshapes(device, shape):
    with pytest.raises(nn.ShapeError, match=r"^reshape: "):
        nn.reshape(*put(device, seq(4, 6)), shape)


@pytest.mark.parametrize("axes", [(0,), (0, 0), (0, 2)], ids=str)
def test_impossible_permutations(device, axes):
    with pytest.raises(ValueError, match=r"^permute_dims: "):
        nn.permute_dims(*put(device, seq(4, 6)), axes)


def test_the_standard_functions_answer_numpy_input_with_an_array():
    a = seq(2, 3)
    for y in (nn.reshape(a, (6,)), nn.permute_dims(a, (1, 0)), nn.mean(a), nn.sum(a), nn.max(a), nn.min(a)):
        assert isinstance(y, nn.Array)


def test_python_scalars(device):
    (x,) = put(device, np.float32([0, 2.5]))
    assert (float(x[1]), int(x[1]), bool(x[1]), bool(x[0])) == (2.5, 2, True, False)
