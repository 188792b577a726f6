"""Host arrays follow an array to its device, and NumPy's ways to write reach it there."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import xarray
from every_operator import CALLS
from helpers import assert_close, assert_equal, put, seq
from onnx_models import load, model_of, node

import nnops as nn

A, B = seq(3, 3) + 9 * np.eye(3, dtype=np.float32), seq(3, 3).T
MASK, ORDER = B > 4, np.array([2, 0, 1])

FUNCTIONS = {
    "subtract": (nn.subtract, A, B),
    "operator": (lambda a, b: a - b, A, B),
    "comparison": (lambda a, b: a < b, A, B),
    "product": (lambda a, b: a @ b, A, B),
    "no axes": (nn.subtract, A, np.array(2, np.float32)),
    "swapped bytes": (nn.subtract, A, B.astype(">f4")),
    "where": (nn.where, MASK, A, B),
    "clip": (nn.clip, A, B, B + 2),
    "isclose": (nn.isclose, A, B),
    "concat": (lambda *parts: nn.concat(parts), A, B),
    "stack": (lambda *parts: nn.stack(parts), A, B),
    "take": (nn.take, A, ORDER),
    "take_along_axis": (nn.take_along_axis, A, ORDER[None]),
    "repeat": (lambda x, counts: nn.repeat(x, counts, axis=0), A, ORDER),
    "diff": (lambda x, first, last: nn.diff(x, prepend=first, append=last), A, B, A),
    "searchsorted": (
        lambda x, y, order: nn.searchsorted(x, y, sorter=order),
        A[0],
        B[0],
        np.array([1, 2, 0]),
    ),
    "isin": (nn.isin, A, B),
    "meshgrid": (lambda *vectors: nn.meshgrid(*vectors)[0], A[0], B[0]),
    "tensordot": (nn.tensordot, A, B),
    "vecdot": (nn.vecdot, A, B),
    "solve": (nn.linalg.solve, A, B),
    "cross": (nn.linalg.cross, A, B),
    "outer": (nn.linalg.outer, A[0], B[0]),
    "pinv": (lambda x, rtol: nn.linalg.pinv(x, rtol=rtol), A, np.array(0.01, np.float32)),
    "matrix_rank": (lambda x, rtol: nn.linalg.matrix_rank(x, rtol=rtol), B, np.array(0.01, np.float32)),
    "numpy.maximum": (np.maximum, A, B),
    "numpy.where": (np.where, MASK, A, B),
    "numpy.concatenate": (lambda *parts: np.concatenate(parts), A, B),
    "numpy.dot": (np.dot, A, B),
}


def one_on(device, arrays):
    """The arrays, with each in turn on `device` and the rest NumPy's."""
    for index, a in enumerate(arrays):
        yield [*arrays[:index], nn.asarray(a, device=device), *arrays[index + 1 :]]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_host_arrays_follow_an_operand_in_any_position(cl, name):
    function, *arrays = FUNCTIONS[name]
    for operands in one_on(cl, arrays):
        result = function(*operands)
        assert result.device == cl
        assert_close(result, function(*arrays), function(*arrays).dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_our_arrays_on_two_devices_are_refused(cl, name):
    function, first, *others = FUNCTIONS[name]
    with pytest.raises(ValueError, match="two devices"):
        function(nn.asarray(first), *put(cl, *others))


# A QuantizedArray always holds an Array.
@pytest.mark.parametrize(
    "name", [n for n, call in CALLS.items() if call.arrays[1:] and n.islower() and "quantized" not in n]
)
def test_every_operator_is_planned_on_the_device_of_its_one_array(cl, name):
    function, arrays, options = CALLS[name]
    for operands in one_on(cl, arrays):
        if name == "non_max_suppression":  # its shape depends on values
            assert function(*operands, **options).device == cl
        else:
            assert nn.infer(function, *operands, **options) == nn.infer(
                function, *put(cl, *arrays), **options
            )


def test_weights_and_a_layers_input_follow(cl):
    w = array_api_strict.asarray(B.copy())
    for result in (
        nn.linear(*put(cl, A), w),
        nn.linear(A, *put(cl, B)),
        nn.Linear(B, device=cl)(A),
        nn.Linear(w, nn.zeros(3, dtype=nn.float32, device=cl))(array_api_strict.asarray(A)),
        nn.linear(A, B, out=nn.empty((3, 3), dtype=nn.float32, device=cl)),
    ):
        assert (type(result), result.device) == (nn.Array, cl)
        assert_equal(result, A @ B.T)


def test_indices_masks_and_assigned_values_follow(cl):
    (x,), expected = put(cl, A), A.copy()
    for key in (ORDER, MASK, (ORDER, ORDER), (slice(None), MASK[1]), np.array(1)):
        assert x[key].device == cl
        assert_equal(x[key], expected[key])
        x[key] = expected[key] = -expected[key]
        x += B
        expected += B
        assert_equal(x, expected)
    assert_equal(x - np.median(x, axis=0), expected - np.median(expected, axis=0))


def test_an_out_on_the_wrong_device_is_refused(cl):
    (x,), host = put(cl, A), np.zeros_like(A)
    for out in (host, nn.asarray(host)):
        with pytest.raises(ValueError, match="two devices"):
            nn.relu(x, out=out)
        with pytest.raises(ValueError, match="two devices"):
            nn.Linear(x)(A, out=out)
        with pytest.raises(ValueError, match="two devices"):
            np.add(x, A, out=out)
    assert not host.any()


def test_float64_is_narrowed_for_a_device_without_it(cl, monkeypatch):
    (x,) = put(cl, A)
    monkeypatch.setattr(x.device._backend, "has_float64", False)
    assert_equal(x - B.astype(np.float64), A - B, np.float32)


def test_host_arrays_follow_in_a_compiled_function(cl):
    def function(x, w):
        return nn.linear(x, (2 * w).T) - nn.relu(A)

    compiled, (x,) = nn.compile(function), put(cl, A)
    for w in (B, B + 1, -B):
        assert compiled(x, w).device == cl
        assert_equal(compiled(x, w), A @ (2 * w) - A)
    assert nn.infer(compiled, x, B) == nn.infer(function, x, B) == nn.ArraySpec((3, 3), device=cl)
    assert_equal(nn.compile(lambda host: np.concatenate([host[:1], host[1:]]) - x)(B), B - A)
    assert_equal(nn.compile(lambda host: host - x)(da.from_array(B, 2)).compute(), B - A)
    with pytest.raises(ValueError, match="two devices"):
        compiled(x, nn.asarray(B))


def test_a_compiled_update_in_place_takes_a_strided_host_array(cl):
    def update(x, y):
        x -= y

    (x,), host = put(cl, A), B.copy()
    nn.compile(update)(x, B)
    assert_equal(x, A - B)
    with pytest.raises(ValueError, match="two devices"):
        nn.compile(update)(host, x)
    assert_equal(host, B)


def test_a_model_takes_arrays_from_both_sides(cl, tmp_path):
    model = load(model_of([node("Sub", ["a", "b"], ["y"])], dict(a=A, b=B)), tmp_path, cl)
    assert_equal(model(*put(cl, A), B), A - B)
    assert_equal(nn.compile(lambda a, b: model(a, b) - b)(*put(cl, A), B), A - 2 * B)


def test_the_default_device_of_the_process(cl):
    nn.set_default_device(cl)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert nn.zeros(1).device == pool.submit(nn.zeros, 1).result().device == cl
        with nn.default_device("cpu"):
            assert nn.zeros(1).device == "cpu"
        with pytest.raises(ValueError, match="gpu"):
            nn.set_default_device("gpu")
        assert nn.asarray([1]).device == cl
    finally:
        nn.set_default_device("cpu")
    assert nn.zeros(1).device == "cpu"


def test_a_wrapper_keeps_its_device(device):
    (x,) = put(device, A)
    labelled = xarray.DataArray(x, dims=("a", "b"), coords={"a": [0, 1, 2]})
    assert nn.asarray(labelled, copy=False) is x
    assert nn.asarray(labelled, device="cpu").device == "cpu"
    for wrapper in (labelled.sel(a=[1, 2]), da.from_array(x, 2, asarray=False)[1:]):
        assert nn.asarray(wrapper).device == device
        assert_equal(nn.asarray(wrapper), A[1:])


def test_dask_mixes_host_chunks_with_ours(cl):
    lazy = da.from_array(*put(cl, A), 2, asarray=False)
    assert_close(lazy.mean(axis=0).compute(), A.mean(axis=0))
    for y in (
        nn.linear(lazy, B),
        nn.linear(da.from_array(A, 2), *put(cl, B)),
        nn.Linear(B, device=cl)(da.from_array(A, 2)),
    ):
        assert y._meta.device == y.compute().device == cl
        assert_equal(y.compute(), A @ B.T)


WRITES = [
    "np.copyto(x, 2.5, where=MASK)",
    "np.copyto(x[1:], x[:-1])",
    "np.copyto(dst=x.T[::-2], src=-x[0], where=x[1] > 5)",
    "np.copyto(x[1, 1, ...], -0.0)",
    "np.put(x, [0, 7], [-1, -2])",
    "np.putmask(x, x > 5, B)",
    "np.place(x, MASK, [1, 2])",
    "np.put_along_axis(x, ORDER[:, None], 0, 1)",
    "np.fill_diagonal(x, 0)",
    "np.add.at(x, ([0, 0, 1], [1, 1, 2]), 1)",
    "np.negative.at(x, [0])",
    "np.add(x, 1, out=x, where=MASK)",
    "np.add(A, B, out=x)",
    "np.modf(x[0] / 4, out=(x[1], x[2]))",
    "np.add.accumulate(B, out=x)",
    "np.add.reduce(x[1:], out=x[0])",
    "np.multiply.outer(x[0], B[0], out=x)",
    "np.sum(x[1:], axis=0, where=MASK[1:], out=x[0])",
    "np.cumsum(x, 0, None, x)",
    "np.dot(x, B, x)",
    "np.take(B, ORDER, axis=0, out=x)",
    "np.einsum('ij,jk', A, B, out=x)",
    "np.flipud(x)[0].fill(0)",
    "np.einsum('ii->i', x).fill(0)",
    "np.einsum('ij->ji', x)[0].fill(0)",
    "np.split(x, 3, 1)[1].fill(0)",
    "np.rot90(x)[0].fill(0) or np.atleast_3d(x)[0].fill(1) or np.ravel(x)[4:5].fill(2)",
    "np.nan_to_num(x, copy=False)",
    "np.copyto(x, np.nan) or np.nan_to_num(x, False, nan=3)",
]


@pytest.mark.parametrize("write", WRITES)
def test_numpy_writes_in_place(device, write):
    (x,), expected = put(device, A), A.copy()
    returned, returned_by_numpy = eval(write, globals(), dict(x=x)), eval(write, globals(), dict(x=expected))
    assert np.asarray(x).tobytes() == expected.tobytes()
    assert (returned is x) == (returned_by_numpy is expected)


def test_no_write_by_numpy_is_lost_or_half_done(cl):
    (x,) = put(cl, A)
    with pytest.raises(ValueError, match="read-only"):
        np.einsum("ij->ji", x, order="A")[0] = 0  # a view of a copy, as only NumPy has that keyword
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(nn.broadcast_to(x, (2, 3, 3)), 0)
    with pytest.raises(IndexError):
        np.put(x, [0, 99], 0)
    assert_equal(x, A)


def is_flagged_as_copied(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )(capsule, b"dltensor_versioned")
    # The flags come after the version, a context and a deleter.
    flags = ctypes.c_uint64.from_address(pointer + 8 + 2 * ctypes.sizeof(ctypes.c_void_p))
    return bool(flags.value & 2)


@pytest.mark.parametrize(("step", "copy"), [(1, None), (1, True), (-1, None)])
def test_dlpack_says_whether_it_copied(device, step, copy):
    (x,) = put(device, A)
    capsule = x[::step].__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=copy)
    assert is_flagged_as_copied(capsule) == (device != "cpu" or step < 0 or copy is True)
    exported = np.from_dlpack(x[::step], device="cpu", copy=copy)
    assert min(exported.strides) > 0
    assert_equal(exported, A[::step])


@pytest.mark.parametrize(
    "name",
    ["all", "any", "argmax", "argmin", "argsort", "count_nonzero", "max", "min", "prod", "repeat",
     "squeeze", "sum", "take"]
)  # fmt: skip
def test_an_array_with_no_axes_takes_an_axis_where_numpy_does(device, name):
    a, more = np.array(3, np.float32), dict(repeat=[2], take=[[0, 0]]).get(name, [])
    for axis in (0, -1):
        expected = getattr(np, name)(a, *more, axis=axis)
        assert_equal(getattr(nn, name)(*put(device, a), *more, axis=axis), expected, expected.dtype)
    with pytest.raises(IndexError, match="axis 1"):
        getattr(nn, name)(*put(device, a), *more, axis=1)


def test_numpy_makes_arrays_like_ours(device):
    (x,) = put(device, A)
    assert np.asarray(x, like=x) is x
    for make in (lambda like: np.arange(3, like=like), lambda like: np.array(B, "i4", like=like)):
        assert make(x).device == device
        assert_equal(make(x), make(A), make(A).dtype)
    assert type(np.zeros(2, "U1", like=x)) is np.ndarray


def test_reflected_divmod(device):
    assert_equal(nn.stack(divmod(20, *put(device, B))), divmod(20, B))


@pytest.mark.parametrize(
    "call",
    [
        lambda lazy, x: lazy.argmax(axis=0),
        lambda lazy, x: da.pad(lazy, 1),
        lambda lazy, x: da.tensordot(lazy, lazy, 1),
        lambda lazy, x: lazy - x,
    ],
    ids=["argmax", "pad", "tensordot", "subtract"],
)
def test_dasks_own_functions_take_our_chunks(device, call):
    da.register_chunk_type(nn.Array)
    (x,) = put(device, A)
    assert_equal(
        call(da.from_array(x, 2, asarray=False), x).compute(), call(da.from_array(A, 2), A).compute()
    )
