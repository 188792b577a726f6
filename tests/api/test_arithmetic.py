"""Arithmetic and reductions on nn.Array."""

import operator

import numpy as np
import pytest
from helpers import (
    FLOATS,
    any_values,
    assert_close,
    assert_equal,
    dtype_on,
    normal,
    positive,
    put,
    seq,
    small_integers,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import nnops as nn

each_operator = pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
each_in_place = pytest.mark.parametrize(
    "op", [operator.iadd, operator.isub, operator.imul, operator.itruediv]
)
each_reduction = pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])


@each_operator
@settings(max_examples=30)
@given(shapes=npst.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=5))
def test_broadcasting(device, op, shapes):
    a, b = positive(shapes.input_shapes[0]), positive(shapes.input_shapes[1], seed=1)
    y = op(*put(device, a, b))
    assert isinstance(y, nn.Array)
    assert y.device == nn.Device(device)
    assert_close(y, op(a.astype(np.float64), b), np.float32)


@each_operator
def test_strided_operands(device, op):
    a = positive((9, 9))
    (x,) = put(device, a)
    assert_close(op(x[::-2, 1:6], nn.permute_dims(x, (1, 0))[4:, ::2]), op(a[::-2, 1:6], a.T[4:, ::2]))


@each_operator
def test_python_scalars_on_either_side_keep_the_dtype(device, op):
    a = positive((5, 7))
    (x,) = put(device, a)
    for scalar in (3, 0.1, 2.5):
        assert_close(op(x, scalar), op(a, scalar), np.float32)
        assert_close(op(scalar, x), op(scalar, a), np.float32)


@pytest.mark.parametrize(
    ("dtype", "scalar", "result"),
    [
        ("uint8", 200, "uint8"),
        ("int64", 2**53 + 1, "int64"),
        ("uint8", 0.5, "float64"),
        ("float16", 0.5, "float16"),
        ("float64", 0.1, "float64"),
        ("float32", np.float64(0.1), "float64"),
    ],
)
def test_scalars_promote_as_in_numpy(device, dtype, scalar, result):
    a = any_values((5, 7), dtype)
    assert_close(nn.asarray(a, device=device) * scalar, a * scalar, dtype_on(device, result))


@pytest.mark.parametrize(
    ("op", "left", "right"),
    [
        (operator.add, "int8", "int8"),
        (operator.sub, "uint8", "int8"),
        (operator.mul, "int64", "int32"),
        (operator.add, "float16", "float16"),
        (operator.mul, "float32", "float64"),
        (operator.sub, "uint8", "float32"),
        (operator.mul, "bool", "float32"),
        (operator.truediv, "int32", "int32"),
    ],
)
def test_arrays_promote_and_wrap_as_in_numpy(device, op, left, right):
    a, b = any_values((5, 7), left), any_values((5, 7), right, seed=1)
    assert_close(op(*put(device, a, b)), op(a, b), dtype_on(device, op(a, b).dtype))


def test_division_by_zero_follows_ieee(device):
    x, zero = put(device, np.float32([1, -1, 0]), np.float32([0]))
    with np.errstate(divide="ignore", invalid="ignore"):
        assert_equal(x / zero, [np.inf, -np.inf, np.nan])


def test_a_list_follows_the_other_operand(device):
    y = nn.asarray(seq(2, 3), device=device) - [1, 2, 3]
    assert y.device == nn.Device(device)
    assert_equal(y, [[0, 0, 0], [3, 3, 3]])


def test_numpy_operands_follow_and_arrays_on_the_cpu_do_not(cl):
    a = seq(3)
    assert_equal(nn.asarray(a) + a, 2 * a)
    assert_equal(a + nn.asarray(a), 2 * a)
    x = nn.asarray(a, device=cl)
    for total in (x + a, a + x):
        assert total.device == x.device
        assert_equal(total, 2 * a)
    for left, right in [(x, nn.asarray(a)), (nn.asarray(a), x)]:
        with pytest.raises(ValueError, match="cpu") as caught:
            left + right
        assert str(x.device) in str(caught.value)


@each_in_place
def test_in_place_writes_through_a_view(device, op):
    a, b = positive((6, 8)), positive((4,))
    x, y = put(device, a, b)
    view = x[1:, ::2]
    assert op(view, y) is view
    assert op(view, 2) is view
    op(op(a[1:, ::2], b), 2)
    assert_close(x, a, np.float32)


def test_in_place_with_an_overlapping_operand(device):
    a = small_integers((70, 70))
    (x,) = put(device, a)
    x += nn.permute_dims(x, (1, 0))
    x -= x[0]
    assert_equal(x, a + a.T - (a + a.T)[0])


def test_in_place_cannot_change_the_shape_or_the_kind(device):
    x, wider = put(device, seq(3, dtype=np.int32), seq(2, 3, dtype=np.int32))
    with pytest.raises(nn.ShapeError):
        x += wider
    with pytest.raises(nn.DTypeError):
        x *= 0.5
    with pytest.raises(nn.DTypeError):
        x /= 2
    assert_equal(x, [1, 2, 3], np.int32)


def test_shapes_that_do_not_broadcast(device):
    x, y = put(device, seq(2, 3), seq(4))
    with pytest.raises(nn.ShapeError, match=r"\(2, 3\).*\(4,\)"):
        x + y


@each_reduction
@settings(max_examples=40)
@given(shape=npst.array_shapes(min_dims=0, max_dims=4, max_side=6), keepdims=st.booleans(), data=st.data())
def test_reductions_over_any_axes(device, name, shape, keepdims, data):
    axes = st.none() | npst.valid_tuple_axes(len(shape))
    axis = data.draw(axes | st.integers(-len(shape), len(shape) - 1) if shape else axes)
    a = positive(shape)
    y = getattr(nn, name)(*put(device, a), axis=axis, keepdims=keepdims)
    assert isinstance(y, nn.Array)
    assert y.device == nn.Device(device)
    assert_close(y, getattr(np, name)(a.astype(np.float64), axis=axis, keepdims=keepdims), np.float32)


@each_reduction
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reductions_of_a_large_strided_view(device, name, axis):
    a = -positive((601, 1003))
    y = getattr(nn, name)(nn.asarray(a, device=device)[::-2, 1:], axis=axis)
    assert_close(y, getattr(np, name)(a[::-2, 1:].astype(np.float64), axis=axis), np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_mean_method_is_global_average_pooling(device, dtype):
    a = normal((2, 7, 7, 64), dtype)
    assert_close(nn.asarray(a, device=device).mean(axis=(1, 2)), a.mean((1, 2), np.float64), dtype)


def test_float16_is_summed_in_float32(device):
    assert_equal(nn.sum(nn.ones((6000, 2), dtype=nn.float16, device=device), axis=0), [6000] * 2, np.float16)


@pytest.mark.parametrize(
    ("name", "dtype", "result"),
    [
        ("sum", "int8", "int64"),
        ("sum", "uint8", "uint64"),
        ("sum", "bool", "int64"),
        ("mean", "uint8", "float64"),
        ("max", "int64", "int64"),
        ("min", "uint8", "uint8"),
    ],
)
def test_reductions_of_integers(device, name, dtype, result):
    a = any_values((5, 300), dtype)
    assert_close(
        getattr(nn, name)(*put(device, a), axis=1), getattr(np, name)(a, axis=1), dtype_on(device, result)
    )


@each_reduction
def test_reductions_keep_nan_and_infinity(device, name):
    a = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [1, 2, np.nan], [-np.inf] * 3, [np.inf] * 3, [4, 4, 4]])
    assert_close(getattr(nn, name)(*put(device, a), axis=1), getattr(np, name)(a, axis=1))


def test_reductions_of_nothing(device):
    (x,) = put(device, seq(0, 3))
    assert_equal(nn.sum(x, axis=0), [0, 0, 0], np.float32)
    for function in (nn.max, nn.min):
        assert function(x, axis=1).shape == (0,)
        with pytest.raises(ValueError, match=rf"^{function.__name__}: "):
            function(x, axis=0)


@each_reduction
@pytest.mark.parametrize("axis", [2, -3, (0, 0), (1, -1)], ids=str)
def test_bad_axes(device, name, axis):
    with pytest.raises(ValueError, match=rf"^{name}: .*ax[ie]s"):
        getattr(nn, name)(*put(device, seq(2, 3)), axis=axis)
