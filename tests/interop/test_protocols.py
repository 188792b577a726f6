"""NumPy's habits and protocols, DLPack, PyOpenCL, random numbers and pickles."""

import copy
import pickle
import warnings

import array_api_compat
import array_api_strict
import numpy as np
import pytest
from helpers import DATA, as_on, assert_close, assert_equal, dtype_on, normal, put, seq

import nnops as nn


def test_habits(device):
    a = seq(2, 3)
    (x,) = put(device, a)
    assert repr(x) == f"Array([[1., 2., 3.],\n       [4., 5., 6.]], dtype=float32, device='{x.device}')"
    assert (len(x), [row.tolist() for row in x], x[1, 2].item(), f"{x.mean():.2f}") == (
        2,
        a.tolist(),
        6,
        "3.50",
    )
    assert 5 in x
    for method in ("sum", "mean", "max", "min", "prod", "std", "var", "argmax", "argmin", "all", "any"):
        assert_close(getattr(x, method)(1), getattr(a, method)(1))
    for ours in (x.T, x.transpose(), x.transpose(1, 0), nn.transpose(x), x.reshape(2, 3, 1).squeeze().mT):
        assert_equal(ours, a.T)
    for duplicate in (x.copy(), copy.copy(x), copy.deepcopy(x), x.flatten(), pickle.loads(pickle.dumps(x))):
        assert duplicate.device == device
        duplicate += 1
        assert_equal(duplicate.reshape(2, 3), a + 1)
    assert_equal(nn.concatenate([x, x], 1), np.concatenate([a, a], 1))
    assert nn.allclose(x, x + 1e-6) is True
    assert nn.allclose(x, x + 1e-3) is False


def test_isclose_follows_numpy(device):
    a = np.array([0, 1e-9, 1, 1 + 5e-6, np.inf, -np.inf, np.nan])
    x, y = put(device, a[:, None], a)
    for equal_nan in (False, True):
        assert_equal(nn.isclose(x, y, equal_nan=equal_nan), np.isclose(a[:, None], a, equal_nan=equal_nan))


def test_the_namespace_is_found(device):
    x = nn.ones(1, device=device)
    assert array_api_compat.array_namespace(x) is x.__array_namespace__(api_version="2025.12") is nn
    with pytest.raises(ValueError, match="1999"):
        x.__array_namespace__(api_version="1999.12")


def test_operators_answer_other_array_api_libraries_in_kind():
    y = nn.conv2d(array_api_strict.ones((3, 3)), array_api_strict.ones((2, 2)))
    assert type(y) is type(array_api_strict.ones(1))
    assert_equal(np.from_dlpack(y), np.full((2, 2), 4))


# Calls of NumPy's functions that have a counterpart off the host. tests/numpy_names has the rest.
CALLS = dict(
    size="x, 1", result_type="x, 1j", can_cast="x, 'f4'", astype="x, 'f4'", full_like="x, 3", tril="x, 1",
    meshgrid="x[0], x[1], indexing='ij'", reshape="x, (-1, 2)", transpose="x, (1, 0)", moveaxis="x, 0, 1",
    expand_dims="x, 1", flip="x, 0", broadcast_to="x, (2, 4, 4)", broadcast_arrays="x, x[0]", concatenate="[x, x], 1",
    stack="[x, x], axis=2", roll="x, 1, 0", tile="x, 2", repeat="x, 2, 1", take="x, [1, 0], 1",
    take_along_axis="x, np.argsort(x), 1", clip="x, 0, 1", where="x > 0, x, 2", argmax="x, 1",
    searchsorted="np.sort(x[0]), x, 'right'", sort="x, 0", isin="x, x[0]", sum="x, 0, keepdims=True",
    mean="x, axis=1, dtype=None, out=None", var="x, 0, ddof=1", cumsum="x", cumprod="x, 1", cumulative_sum="x[0]",
    cumulative_prod="x, axis=0", diff="x, 2, 0", isclose="x, x.T", allclose="x, x, 1e-3", array_equal="x, x.T",
    dot="x, x[0]", tensordot="x, x, 1", nansum="gaps, 0", nanmean="gaps, 1", nanvar="gaps, 0, ddof=1", nanstd="gaps",
    nanmax="gaps, 1", nanmin="gaps, axis=0", empty_like="x[:0]", unique_values="x[0, :1]",
)  # fmt: skip


ON_X_ALONE = """
shape ndim iscomplexobj isrealobj copy zeros_like ones_like triu ravel matrix_transpose squeeze unstack real imag round
nonzero count_nonzero argmin argsort unique_counts unique_inverse unique_all prod std max amax min amin all any
"""


@pytest.mark.parametrize("name", [*CALLS, *ON_X_ALONE.split()])
def test_numpy_functions_stay_on_the_device(device, name):
    function = getattr(np, name)
    a = normal((4, 4), dtype_on(device, np.float64))
    arrays = dict(x=a, gaps=np.where(np.eye(4), np.nan, a))
    call = f"function({CALLS.get(name, 'x')})"
    expected = eval(call, dict(np=np, function=function, **arrays))
    result = eval(
        call, dict(np=np, function=function, **dict(zip(arrays, put(device, *arrays.values()), strict=True)))
    )
    for ours, theirs in (
        zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]
    ):
        if isinstance(theirs, np.ndarray | np.generic):
            assert (type(ours), ours.device) == (nn.Array, device)
            assert_close(ours, theirs, theirs.dtype)
        else:
            assert ours == theirs


def test_numpy_ufuncs_stay_on_the_device(device):
    a = normal((4, 4), dtype_on(device, np.float64))
    x, out = put(device, a, a)
    for call in (
        np.exp,
        np.add.reduce,
        lambda v: np.maximum(v, 0),
        lambda v: np.float64(2) * v,
        lambda v: np.matmul(v, v),
    ):
        assert call(x).device == device
        assert_close(call(x), call(a), a.dtype)
    assert np.add(x, 1, out=out) is out
    assert_equal(out, a + 1)


def test_a_numpy_array_is_scaled_in_place_by_a_norm_on_the_device(cl):
    """As SciPy's `least_squares` does."""
    step, (x,) = np.ones(2, np.float32), put(cl, np.float32([3, 4]))
    step *= np.linalg.norm(x)
    assert type(step) is np.ndarray
    assert_equal(step, [5, 5])
    with pytest.raises(ValueError, match="two devices"):
        step *= x


def test_numpy_serves_the_rest_on_the_host(cl):
    a = seq(3, 3)
    assert_equal(np.median(nn.asarray(a), axis=0), [4, 5, 6])
    held = np.ones((3, 3), np.float32)
    held += nn.asarray(a)
    assert type(held) is np.ndarray
    assert_equal(held, a + 1)
    x = nn.asarray(a, device=cl)
    for call in (
        np.sort_complex,
        lambda x: np.exp(x, order="F"),
        lambda x: np.pad(x, 1, "mean"),
    ):
        assert type(call(x)) is np.ndarray
        assert_equal(call(x), call(a))
    assert np.cbrt(x, out=x, order="F") is x
    assert_equal(x, np.cbrt(a))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.float64(2) < x,
        lambda x: np.sort(x, axis=None),
        lambda x: np.clip(x.astype("i1"), x.astype("i8") * 300, None),
        lambda x: np.clip(x, 1, 2, out=x),
        lambda x: np.nanstd(1 / (x - 1)),
        lambda x: np.isclose(x.astype("f2") / 10, 0.1),
        lambda x: divmod(x, 2)[1],
        lambda x: round(x.mean(), 1),
        lambda x: f"{x.sum()}",
        lambda x: x.astype("u8") * (2**64 - 1) < 2**64,
    ],
)
def test_numpy_idioms(device, call):
    assert_equal(call(*put(device, seq(2, 3))), call(seq(2, 3)))


def test_edges_of_creation_and_assignment(device):
    x = nn.arange(3.0, device=device)
    assert nn.asarray([x[0], x[1]]).device == nn.full(2, x[1]).device == device
    assert_equal(nn.arange(-2000, 2000, dtype=nn.float16, device=device), np.arange(-2000, 2000))
    assert nn.searchsorted(nn.asarray([0.7], dtype=nn.float32, device=device), 0.7).item() == 0
    z = x * 1j
    z.real += 1
    assert z.tolist() == [1, 1 + 1j, 1 + 2j]
    with pytest.raises(IndexError):
        x[[2**70]]
    items = [1, 2, 3, 4, 5]
    nn.random.default_rng(0).shuffle(items)
    assert items == np.random.default_rng(0).permutation([1, 2, 3, 4, 5]).tolist()


def test_dlpack_shares_memory_on_the_host():
    a = seq(2, 3)
    x = nn.from_dlpack(a.T)
    assert np.shares_memory(np.from_dlpack(x), a)
    assert not np.shares_memory(nn.from_dlpack(a, copy=True).__array__(), a)
    assert not np.shares_memory(np.from_dlpack(x, copy=True), a)


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(3)
    x = nn.from_dlpack(tensor)
    x[0] = 1
    torch.from_dlpack(x)[1] = 2
    assert tensor.tolist() == x.tolist() == [1, 2, 0]
    assert torch.from_dlpack(x[::-1]).tolist() == [0, 2, 1]
    with pytest.raises(BufferError):
        x[::-1].__dlpack__(copy=False)


def test_dlpack_from_opencl_is_a_copy_that_must_be_asked_for(cl):
    x = nn.from_dlpack(seq(2, 3), device=cl)
    assert x.__dlpack_device__()[0] == 4
    assert_equal(np.from_dlpack(x.T, device="cpu"), seq(2, 3).T)
    for keywords in ({}, dict(dl_device=(1, 0), copy=False)):
        with pytest.raises(BufferError):
            x.__dlpack__(**keywords)


def test_pyopencl_shares_buffers_both_ways(cl):
    import pyopencl
    import pyopencl.array

    x, queue = nn.asarray(seq(4, 3), device=cl), nn.Device(cl).queue
    theirs = nn.to_pyopencl(x[1:3])
    source = "__kernel void negate(__global float *x, int first) { x[first + get_global_id(0)] *= -1; }"
    with warnings.catch_warnings(action="ignore"):
        kernel = pyopencl.Program(queue.context, source).build().negate
    kernel(queue, (theirs.size,), None, theirs.base_data, np.int32(theirs.offset // 4))
    assert_equal(x, seq(4, 3) * [[1], [-1], [-1], [1]])

    made = pyopencl.array.to_device(queue, seq(4, 3))
    shared = nn.asarray(made[1:].T, copy=False)
    shared += 100
    assert_equal(made.get(), seq(4, 3) + np.array([[0], [100], [100], [100]]))

    other = pyopencl.Context([queue.device])  # on Intel's runtime, a queue does not keep its context alive
    elsewhere = pyopencl.array.to_device(pyopencl.CommandQueue(other), seq(3))
    assert_equal(nn.asarray(elsewhere), seq(3))
    with pytest.raises(ValueError, match="queue"):
        nn.asarray(elsewhere, copy=False)


def test_a_seed_gives_numpys_values(device):
    ours, theirs = nn.random.default_rng(7, device=device), np.random.default_rng(7)
    default = dtype_on(device, np.float64)
    assert_equal(ours.random((2, 3)), theirs.random((2, 3), default), default)
    for call in (
        lambda rng: rng.standard_normal(4, dtype=np.float32),
        lambda rng: rng.normal([1, 100], 2),
        lambda rng: rng.uniform(-1, 1, size=(2,)),
        lambda rng: rng.integers(5, size=9, endpoint=True),
        lambda rng: rng.permutation(8),
        lambda rng: rng.permutation(seq(4, 2)),
        lambda rng: rng.choice([3, 5, 7], 6, p=[0.5, 0.25, 0.25]),
    ):
        result, expected = call(ours), as_on(device, call(theirs))
        assert result.device == device
        assert_equal(result, expected, expected.dtype)
    x = nn.arange(9, device=device)
    ours.shuffle(x)
    assert_equal(x, theirs.permutation(9))
    assert float(ours.random(100_000, nn.float16).max()) < 1


def test_pickles_of_format_1_still_open(cl):
    stored = pickle.loads((DATA / "format-1.pickle").read_bytes())
    assert_equal(stored["array"], seq(2, 3).T, np.float32)
    assert_equal(stored["cl_array"], [1j, 2], np.complex64)
    assert (stored["array"].device, stored["cl_array"].device) == ("cpu", cl)
    assert_equal(stored["conv"](seq(2, 2, 1)), [[[-5]]])
    assert_equal(stored["depthwise"](nn.asarray(seq(1, 1, 2), device=cl)), [[[1, 4]]])
    assert_equal(stored["linear"](seq(2)), [5, 6])


@pytest.mark.parametrize("make", [lambda: nn.ones(2), lambda: nn.Linear(seq(2, 2))])
def test_a_pickle_from_the_future_is_refused(make):
    thing = make()
    with pytest.raises(ValueError, match="newer"):
        thing.__setstate__(thing.__getstate__() | {"format": 99})
