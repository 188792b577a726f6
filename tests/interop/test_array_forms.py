"""Arrays as people really hold them give the result of a clean one."""

import numpy as np
import pytest
import reference
from every_operator import CALLS, each_operator, public_operators
from helpers import any_values, assert_close, assert_equal, dtype_on, normal, poisoned, put, small_integers
from samples import SAMPLES, each_sample

import nnops as nn


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def unaligned(a):
    moved = np.empty(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    moved[...] = a
    return moved


def record_field(a):
    """Strides that are no multiple of the item size."""
    records = np.zeros(a.shape, [("value", a.dtype), ("flag", np.uint8)])
    records["value"] = a
    return records["value"]


FORMS = {
    "fortran": np.asfortranarray,
    "negative-strides": lambda a: np.flip(np.flip(a).copy()),
    "zero-strides": lambda a: np.broadcast_to(a[:1], a.shape),
    "every-other": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "read-only": read_only,
    "unaligned": unaligned,
    "record-field": record_field,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
}


def hand_over(device, arrays):
    """NumPy arrays go to an operator as they are, and reach another device through asarray."""
    return arrays if device == "cpu" else [nn.asarray(a, device=device) for a in arrays]


def assert_same_results(results, clean):
    for result, expected in zip(results, clean, strict=True):
        assert_close(result, expected, expected.dtype)


def test_the_table_holds_every_operator():
    assert set(CALLS) == set(public_operators())


@each_operator
def test_numpy_forms(device, call):
    for form in FORMS.values():
        arrays = list(map(form, call.arrays))
        clean = [np.array(a, a.dtype.newbyteorder("="), order="C") for a in arrays]
        expected = call(*hand_over(device, clean))  # first, as its plan must not be misapplied
        assert_same_results(call(*hand_over(device, arrays)), expected)


@each_operator
def test_memory_mapped_files(device, call, tmp_path):
    paths = [tmp_path / f"{index}.npy" for index in range(len(call.arrays))]
    for path, a in zip(paths, call.arrays, strict=True):
        np.save(path, a)
    mapped = [np.load(path, mmap_mode="r") for path in paths]
    assert_same_results(call(*hand_over(device, mapped)), call(*hand_over(device, call.arrays)))


def at_an_offset(x):
    return nn.reshape(poisoned((x.size + 2,), x.dtype, x.device)[1:-1], x.shape)


def cropped(x):
    return poisoned([size + 2 for size in x.shape], x.dtype, x.device)[(slice(1, -1),) * x.ndim]


def reversed_with_gaps(x):
    return poisoned([2 * size for size in x.shape], x.dtype, x.device)[(slice(None, None, -2),) * x.ndim]


def transposed(x):
    return nn.permute_dims(poisoned(x.shape[::-1], x.dtype, x.device), tuple(reversed(range(x.ndim))))


@each_sample
@pytest.mark.parametrize("make_view", [at_an_offset, cropped, reversed_with_gaps, transposed])
def test_views_on_the_device(device, sample, make_view):
    """What lies around each view is NaN, so a stray read shows even if it is multiplied by zero."""
    clean = put(device, *sample.arrays)
    sample.check(sample(*clean))
    views = [make_view(x) for x in clean]
    for view, x in zip(views, clean, strict=True):
        view[...] = x
    sample.check(sample(*views))


@each_sample
def test_the_answer_is_of_the_kind_of_the_first_argument(sample):
    x, *others = sample.arrays
    for first, rest, kind in [
        (x, others, np.ndarray),
        (x, put("cpu", *others), np.ndarray),
        (nn.asarray(x), others, nn.Array),
        (x.tolist(), others, nn.Array),
    ]:
        y = sample(first, *rest)
        assert type(y) is kind
        assert_close(np.asarray(y).astype(np.float32), sample.exact)


def test_lists_follow_the_other_operands(device):
    x, w = put(device, np.float64([[1, 2, 3], [4, 5, 6]]), np.float64([[1, -2]]))
    for y in (nn.conv2d(x, [[1.0, -2.0]]), nn.conv2d([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], w)):
        assert y.device == nn.Device(device)
        assert_equal(y, [[-3, -4], [-6, -7]], dtype_on(device, np.float64))
    assert_equal(nn.linear(x, [[1.0, 0.0, 1.0]], [0.5]), [[4.5], [10.5]], dtype_on(device, np.float64))


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_uint8_photo_with_numpy_default_weights(device, dtype):
    photo, sobel = any_values((20, 30, 3), np.uint8), np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], dtype)
    exact = reference.depthwise_conv2d(photo, np.dstack([sobel] * 3)[None])
    assert_equal(nn.conv2d(*hand_over(device, [photo[..., 0], sobel])), exact[..., 0], dtype)
    assert_equal(nn.depthwise_conv2d(*hand_over(device, [photo, np.dstack([sobel] * 3)])), exact, dtype)


def numpy_integers(value):
    return np.uint8(value) if isinstance(value, int) else tuple(numpy_integers(item) for item in value)


def lists(value):
    return np.array(value).tolist()


@pytest.mark.parametrize(
    "spell", [lists, numpy_integers, lambda value: np.array(value)[()]], ids=["lists", "scalars", "arrays"]
)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("conv2d", {"stride": (2, 1), "dilation": 2, "padding": ((1, 2), (200, 100)), "groups": 1}),
        ("depthwise_conv2d", {"stride": 2, "dilation": (1, 2), "padding": (1, 2)}),
        ("max_pool2d", {"window": (2, 3), "stride": 2, "padding": 1, "dilation": (2, 1)}),
        ("avg_pool2d", {"window": 3, "stride": (1, 2)}),
        ("space_to_batch_nd", {"block_shape": (2, 3), "paddings": ((1, 1), (0, 1))}),
        ("batch_to_space_nd", {"block_shape": (2, 2), "crops": ((1, 1), (0, 1))}),
        ("reshape_depthwise_weights", {"c0": 3}),
        ("softmax", {"axis": 0}),
    ],
)
def test_options_as_lists_and_numpy_integers(device, name, options, spell):
    sample = SAMPLES[name]
    operands = put(device, *sample.arrays)
    spelled = {keyword: spell(value) for keyword, value in options.items()}
    assert_equal(sample(*operands, **spelled), sample(*operands, **options))


@each_operator
def test_every_integer_option_takes_numpy_integers_and_lists(call):
    whole = {key: value for key, value in call.options.items() if type(value) in (int, tuple)}
    for spell in (lists, numpy_integers):
        spelled = {key: spell(value) for key, value in whole.items()}
        assert_same_results(call(*call.arrays, **spelled), call(*call.arrays))


def test_a_list_changed_between_calls_is_read_again(device):
    x, w = small_integers((1, 8, 8, 2)), small_integers((3, 2, 2, 2))
    operands, stride = put(device, x, w), [1, 1]
    for stride[1] in (1, 2, 3):
        assert_equal(nn.conv2d(*operands, stride=stride), reference.conv2d(x, w, stride=stride))


REFUSED = pytest.mark.parametrize(
    ("form", "cause"),
    [(lambda a: np.ma.masked_less(a, 0), "(?i)mask"), (lambda a: a.astype(object), "object")],
    ids=["masked", "object"],
)


@each_operator
@REFUSED
def test_operators_refuse_masked_and_object_arrays(call, form, cause):
    call(*call.arrays)
    for index, a in enumerate(call.arrays):
        with pytest.raises(nn.DTypeError, match=cause):
            call(*call.arrays[:index], form(a), *call.arrays[index + 1 :])


@REFUSED
def test_asarray_refuses_masked_and_object_arrays(device, form, cause):
    with pytest.raises(nn.DTypeError, match=cause):
        nn.asarray(form(normal((3, 4))), device=device)
