"""out=, for every operator: strided, overlapping an input, and wrong."""

import numpy as np
import pytest
import reference
from helpers import (
    assert_equal,
    assert_untouched,
    has_float64,
    in_layout,
    numbers_in,
    poison,
    poisoned,
    put,
    small_integers,
)
from samples import each_sample

import nnops as nn


@each_sample
@pytest.mark.parametrize(
    "part",
    [np.s_[1], np.s_[1, ::-1], np.s_[1, ..., ::-1]],
    ids=["offset", "first-axis-reversed", "last-axis-reversed"],
)
def test_out_between_two_neighbours(device, sample, part):
    whole = poisoned((3, *sample.exact.shape), np.float32, device)
    out = whole[part]
    assert sample(*put(device, *sample.arrays), out=out) is out
    sample.check(np.asarray(whole)[part])
    assert_untouched(np.asarray(whole)[::2])


@each_sample
@pytest.mark.parametrize("step", [1, 2])
def test_out_is_some_channels_of_a_wider_array(device, sample, step):
    *leading, channels = sample.exact.shape
    whole = poisoned((*leading, step * channels + 3), np.float32, device)
    part = np.s_[1 : 1 + step * channels : step]
    sample(*put(device, *sample.arrays), out=whole[..., part])
    sample.check(np.asarray(whole)[..., part])
    assert_untouched(np.delete(np.asarray(whole), part, axis=-1))


@each_sample
def test_out_is_transposed(device, sample):
    whole = poisoned(sample.exact.shape[::-1], np.float32, device)
    sample(*put(device, *sample.arrays), out=nn.permute_dims(whole, tuple(reversed(range(whole.ndim)))))
    sample.check(np.asarray(whole).T)


@each_sample
@pytest.mark.parametrize("shift", [0, 3, -3])
def test_out_overlaps_the_input(device, sample, shift):
    x, *others = put(device, *sample.arrays)
    sample(x, *others, out=poisoned(sample.exact.shape, np.float32, device))  # A warm call must notice too.
    memory = poisoned((x.size + 6,), np.float32, device)
    inside = nn.reshape(memory[3 : 3 + x.size], x.shape)
    inside[...] = x
    out = nn.reshape(memory[3 + shift : 3 + shift + x.size], sample.exact.shape)
    assert sample(inside, *others, out=out) is out
    sample.check(out)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_convolution_in_place(engine, layout):
    device, algorithm = engine
    x, w = small_integers((2, 30, 31, 24)), small_integers((24, 3, 3, 24))
    dx, dw = put(device, in_layout(x, layout), in_layout(w, layout))
    assert nn.conv2d(dx, dw, padding=1, layout=layout, algorithm=algorithm, out=dx) is dx
    assert_equal(dx, in_layout(reference.conv2d(x, w, padding=((1, 1), (1, 1))), layout))


def test_out_overlaps_the_weights_or_the_bias(device):
    x, w, bias = small_integers((40, 40)), small_integers((40, 40), seed=1), small_integers((40, 40), seed=2)
    dx, dw, dbias = put(device, x, w, bias)
    assert_equal(nn.linear(dx, dw, dbias[0], out=dbias), reference.linear(x, w, bias[0]))
    assert_equal(nn.linear(dx, dw, out=dw), reference.linear(x, w))


@each_sample
@pytest.mark.parametrize("order", ["C", "F"])
def test_out_is_a_numpy_array(sample, order):
    out = poison(sample.exact.shape, np.float32).copy(order)
    assert sample(*sample.arrays, out=out) is out
    sample.check(out)


@each_sample
def test_out_is_another_numpy_view_of_the_input(sample):
    x = sample.arrays[0].copy()
    out = x.reshape(sample.exact.shape)[::-1]
    sample(x, *sample.arrays[1:], out=out)
    sample.check(out)


@each_sample
def test_out_of_the_wrong_shape_or_dtype_is_refused_untouched(device, sample):
    operands, shape = put(device, *sample.arrays), sample.exact.shape
    sample(*operands, out=poisoned(shape, np.float32, device))
    for wrong_shape in [(*shape[:-1], 77), (77, *shape)]:
        out = poisoned(wrong_shape, np.float32, device)
        with pytest.raises(nn.ShapeError, match=rf"^{sample.name}: .*\bout\b") as caught:
            sample(*operands, out=out)
        assert {77, *shape} <= numbers_in(caught.value)
        assert_untouched(out)
    for wrong_dtype in ["float64" if has_float64(device) else "float16", "int32"]:
        out = poisoned(shape, wrong_dtype, device)
        with pytest.raises(nn.DTypeError, match=rf"^{sample.name}: .*{wrong_dtype}") as caught:
            sample(*operands, out=out)
        assert "float32" in str(caught.value)
        assert_untouched(out)


@each_sample
def test_a_read_only_out_is_refused_untouched(sample):
    out = poison(sample.exact.shape, np.float32)
    sample(*sample.arrays, out=out.copy())
    out.flags.writeable = False
    for form in (out, nn.asarray(out)):
        with pytest.raises(ValueError, match=r"read-only|writ"):
            sample(*sample.arrays, out=form)
    assert_untouched(out)


@each_sample
def test_out_on_another_device_is_refused_untouched(cl, sample):
    for here, there in [("cpu", cl), (cl, "cpu")]:
        out = poisoned(sample.exact.shape, np.float32, there)
        with pytest.raises(ValueError, match="cpu") as caught:
            sample(*put(here, *sample.arrays), out=out)
        assert str(nn.Device(cl)) in str(caught.value)
        assert_untouched(out)


def test_an_out_that_gives_only_copies_of_itself_is_refused():
    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return np.zeros(3)

    with pytest.raises(nn.DTypeError, match="copies"):
        nn.relu(np.ones(3), out=Lazy())
