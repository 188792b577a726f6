"""The rest of the standard against array_api_strict: the same program runs on each, with seeded data."""

import array_api_strict as strict
import numpy as np
import pytest
from helpers import any_values, as_on, assert_equal, has_float64, put

import nnops as nn


class Data:
    """Seeded arrays of one library. The sizes cross the kernels' chunks, tiles and work-groups."""

    def __init__(self, xp, seed, device="cpu"):
        rng = np.random.default_rng(seed)
        m, n = map(int, rng.integers(33, 70, 2))
        square = rng.standard_normal((2, 5, 5))
        arrays = dict(
            x=rng.standard_normal((3, m, n)),
            y=rng.standard_normal((3, n, 9)),
            v=rng.standard_normal(n),
            long=rng.standard_normal(70_001),
            gaps=rng.choice([np.nan, 0.0, -0.0, 1.0, -np.inf, 2.5], (m, n)),
            ints=rng.integers(-9, 9, (m, n)),
            bytes=rng.integers(0, 256, (m, m), np.uint8),
            mask=rng.random((m, n)) < 0.3,
            z=any_values((2, 6, 6), np.complex128, seed),
            square=square,
            definite=square @ square.mT + np.eye(5),
            empty=np.zeros((0, 3)),
        )
        vars(self).update({name: xp.asarray(as_on(device, a)) for name, a in arrays.items()})


PROGRAMS = """
xp.arange(7), xp.arange(2, -9, -3), xp.arange(0.5, 40, 0.7), xp.arange(3, 1), xp.arange(9, 0, -2, dtype=xp.uint8)
xp.linspace(1, 2, 7), xp.linspace(0, 1j, 3, endpoint=False), xp.linspace(1, 5, 1), xp.linspace(0, 1, 0)
xp.eye(3), xp.eye(4, 6, k=2), xp.eye(5, 2, k=-1, dtype=xp.bool), xp.eye(2, k=7), xp.eye(0)
xp.full((2, 3), 1.5), xp.full_like(d.ints, 7), xp.ones_like(d.z), xp.zeros_like(d.mask), xp.zeros(())
xp.tril(d.x), xp.triu(d.x, k=3), xp.tril(d.gaps, k=-2), xp.triu(d.mask, k=-900)
*xp.meshgrid(d.v, d.v[:3], d.v[:2]), *xp.meshgrid(d.v, d.v[:3], indexing="ij")
*xp.broadcast_arrays(d.v, d.x), xp.broadcast_to(d.v, (2, 1, d.v.shape[0]))
xp.concat([d.x, d.x[:, :2, :]], axis=1), xp.concat([d.ints, d.bytes], axis=None), xp.stack([d.v, d.v], axis=-1)
xp.expand_dims(d.v, axis=(0, -1)), xp.squeeze(d.x[:1, :, :1], axis=(0, 2)), *xp.unstack(d.y, axis=2)
xp.flip(d.x), xp.flip(d.x, axis=1), xp.moveaxis(d.x, (0, 1), (2, 0)), xp.reshape(d.x.mT, (-1, 3)), d.ints.T + 1
xp.roll(d.x, 100), xp.roll(d.x, (1, -40), axis=(0, 2)), xp.roll(d.empty, 1, axis=0)
xp.tile(d.v, (2, 3)), xp.tile(d.y, (2,)), xp.repeat(d.y, 2, axis=1), xp.repeat(d.v, xp.abs(d.ints[0, :]))
xp.take(d.x, d.ints[0, :], axis=1), xp.take_along_axis(d.gaps, d.ints[:, :5], axis=1)
xp.sum(d.x), xp.sum(d.x, axis=(0, 2), keepdims=True), xp.sum(d.bytes, axis=0), xp.sum(d.long), xp.sum(d.empty, axis=0)
xp.prod(d.square, axis=1), xp.prod(d.z), xp.prod(d.ints, axis=1), xp.prod(d.empty)
xp.mean(d.x, axis=1), xp.mean(d.z), xp.var(d.x, axis=(0, 1), correction=1), xp.std(d.long), xp.std(d.x, axis=-1)
xp.max(d.x, axis=1), xp.min(d.gaps, axis=0), xp.max(d.bytes), xp.min(d.long)
xp.cumulative_sum(d.long), xp.cumulative_sum(d.x, axis=1, include_initial=True), xp.cumulative_sum(d.bytes, axis=0)
xp.cumulative_prod(d.ints, axis=1), xp.cumulative_prod(d.z, axis=-1, include_initial=True)
xp.all(d.mask), xp.any(d.mask, axis=1), xp.all(d.ints, axis=0, keepdims=True), xp.any(d.empty), xp.all(d.empty)
xp.diff(d.x, axis=1, n=2), xp.diff(d.v, prepend=d.v[:2], append=d.v), xp.diff(d.v[:2], n=5)
xp.argmax(d.long), xp.argmin(d.x.mT), xp.argmax(d.gaps, axis=1), xp.argmin(xp.flip(d.ints), axis=0, keepdims=True)
xp.count_nonzero(d.gaps), xp.count_nonzero(d.mask, axis=0), *xp.nonzero(d.x > 1), *xp.nonzero(d.empty)
xp.where(d.mask, d.ints, 3), xp.where(d.mask, d.x, d.v), xp.clip(d.gaps, -1.0, d.v**2), xp.clip(d.bytes, max=7)
xp.searchsorted(xp.sort(d.long), d.x), xp.searchsorted(d.ints[0, :], d.ints, side="right", sorter=xp.argsort(d.ints[0, :]))
xp.sort(d.long), xp.sort(d.x, axis=1, descending=True), xp.sort(d.gaps), xp.signbit(xp.sort(d.gaps)), xp.sort(d.empty)
xp.argsort(d.ints, axis=0), xp.argsort(d.ints, descending=True), xp.argsort(d.gaps), xp.argsort(d.v[:1])
*xp.unique_all(d.ints), *xp.unique_inverse(d.bytes), *xp.unique_counts(d.gaps), xp.sort(xp.unique_values(d.ints))
*xp.unique_all(d.z), *xp.unique_all(d.empty), xp.isin(d.ints, d.ints[0, :4]), xp.isin(d.bytes, 7)
d.x @ d.y, d.x @ d.y[0, ...], d.x[0, ...] @ d.y, d.v @ d.y, d.x @ d.v, d.v @ d.v, d.empty.T @ d.empty, d.empty @ d.empty.T
d.z @ d.z, d.bytes @ d.bytes, d.ints @ d.ints.T, xp.matrix_transpose(d.x)
xp.tensordot(d.x, d.y, axes=((0, 2), (0, 1))), xp.tensordot(d.v, d.v, axes=0), xp.vecdot(d.x, d.v), xp.vecdot(d.z, d.z, axis=-2)
xp.linalg.cholesky(d.definite, upper=True), xp.linalg.det(d.z), *xp.linalg.slogdet(d.square), xp.linalg.inv(d.square)
*xp.linalg.eigh(d.definite), xp.linalg.eigvalsh(d.definite), *xp.linalg.eig(d.z), xp.linalg.eigvals(d.definite)
*xp.linalg.qr(d.y), *xp.linalg.qr(d.y, mode="complete"), *xp.linalg.svd(d.y, full_matrices=False), xp.linalg.svdvals(d.z)
xp.linalg.solve(d.square, d.v[:5]), xp.linalg.solve(d.square, d.definite[0, ...]), xp.linalg.pinv(d.y), xp.linalg.pinv(d.z)
xp.linalg.matrix_rank(d.y), xp.linalg.matrix_rank(d.y, rtol=0.7), *(xp.linalg.matrix_power(d.square, n) for n in (0, 1, 5, -2))
xp.linalg.cross(d.x, d.x[:, :1, :1], axis=-3), xp.linalg.outer(d.v, d.v[:3]), xp.linalg.diagonal(d.x, offset=-2), xp.linalg.trace(d.ints, offset=1)
*(xp.linalg.vector_norm(d.x, axis=1, ord=p) for p in (0, 1, 2, 3, -1, xp.inf, -xp.inf)), xp.linalg.vector_norm(d.z, keepdims=True)
*(xp.linalg.matrix_norm(d.y, ord=p) for p in ("fro", "nuc", 1, 2, xp.inf, -1, -2, -xp.inf)),
xp.fft.fft(d.z, n=9, axis=1), xp.fft.ifft(d.z, norm="ortho"), xp.fft.rfft(d.x), xp.fft.irfft(d.z), xp.fft.hfft(d.z), xp.fft.ihfft(d.v)
xp.fft.fftn(d.z), xp.fft.ifftn(d.z, s=(3, -1), axes=(0, 2)), xp.fft.rfftn(d.y), xp.fft.irfftn(d.z, axes=(1, 0))
xp.fft.fftfreq(7, d=0.3), xp.fft.rfftfreq(8), xp.fft.fftshift(d.y), xp.fft.ifftshift(d.y, axes=(1,))
""".strip().splitlines()  # noqa: E501
DATA_DEPENDENT = ("unique", "nonzero(d.x", "xp.abs(d.ints")


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[:40])
def test_against_the_strict_library(device, program, seed):
    def evaluate(xp, data):
        return eval(f"[{program}]", {"xp": xp, "d": data})

    expected = evaluate(strict, Data(strict, seed, device))
    expected = [as_on(device, np.from_dlpack(strict.asarray(e, copy=True))) for e in expected]
    with nn.default_device(device):
        data = Data(nn, seed)
        results = evaluate(nn, data)
        if not any(word in program for word in DATA_DEPENDENT):
            assert nn.infer(evaluate, nn, data) == [nn.ArraySpec(e.shape, e.dtype) for e in expected]
    for index, (result, exact) in enumerate(zip(results, expected, strict=True)):
        assert (result.shape, result.dtype, result.device) == (exact.shape, exact.dtype, device), index
        if exact.dtype.kind in "biu":
            np.testing.assert_array_equal(result, exact, err_msg=f"result {index}")
        else:
            bound = 1e-10 if has_float64(device) else 1e-4
            scale = 1 if has_float64(device) else np.abs(exact[np.isfinite(exact)]).max(initial=1)
            np.testing.assert_allclose(
                result, exact, rtol=bound, atol=bound * scale, err_msg=f"result {index}"
            )


def test_the_namespace_has_all_of_the_standard():
    extras = ("flags", "Flags", "Device", "ModuleType", "__version__")
    for ours, theirs in ((nn, strict), (nn.linalg, strict.linalg), (nn.fft, strict.fft)):
        assert {name for name in theirs.__all__ if not name.endswith(extras)} <= set(ours.__all__)


def test_only_factorisations_go_through_the_host(cl):
    with nn.default_device(cl):
        data = Data(nn, 0)
        for program in PROGRAMS:
            if not any(word in program for word in DATA_DEPENDENT):
                steps = nn.explain(eval, f"[{program}]", {"xp": nn, "d": data}).steps
                on_host = {step.operator for step in steps if step.algorithm == "host"}
                assert on_host <= {*nn.linalg.__all__} - {
                    "matmul",
                    "vecdot",
                    "vector_norm",
                    "trace",
                }
        assert nn.explain(nn.linalg.svd, data.y).algorithm == "host"


def test_a_shape_that_depends_on_data_is_refused_without_running(device):
    for function in (nn.unique_values, nn.nonzero, lambda x: x[x > 0]):
        assert "values" in nn.validate(function, nn.ArraySpec((5,), device=device)).reason


def test_isin_inverts_and_mixes_dtypes(device):
    x, members = put(device, np.uint64([2**63, 2**63 - 1, 3]), np.int64([-1, 2**63 - 1]))
    assert nn.isin(x, members, invert=True).tolist() == [True, False, True]
    assert nn.isin(*put(device, [np.nan, -0.0], [np.nan, 0.0])).tolist() == [False, True]


def test_inspection(device):
    info = nn.__array_namespace_info__()
    doubles = device == "cpu" or "cl_khr_fp64" in nn.Device(device).queue.device.extensions
    assert info.default_device() == "cpu"
    assert nn.Device(device) in info.devices()
    assert info.default_dtypes(device=device)["real floating"] == (nn.float64 if doubles else nn.float32)
    assert list(info.dtypes(device=device, kind="complex floating")) == [
        "complex64",
        *["complex128"] * doubles,
    ]
    assert nn.finfo(nn.ones(1, dtype=nn.complex64, device=device)).eps == 2**-23
    assert nn.iinfo(nn.int8).min == -128
    assert nn.can_cast(nn.int8, nn.int16)
    assert not nn.isdtype(nn.int8, "unsigned integer")


@pytest.mark.parametrize("dtype", ["float16", "int16", "bool"])
def test_large_products_that_numpy_has_no_blas_for(device, dtype):
    a, b = (np.random.default_rng(seed).integers(0, 2, (2, 100, 100)).astype(dtype) for seed in (0, 1))
    x, y = put(device, a, b)
    for pick in (np.s_[0], np.s_[:]):
        assert_equal(x @ y[pick], a @ b[pick], dtype)
        algorithm = nn.explain(nn.matmul, x, y[pick]).algorithm
        assert algorithm in ("indirect", "gemm", "tiles", "widening", "tensor")


def test_float16_sorts_scans_and_reduces(device):
    a = np.random.default_rng(0).integers(-3, 4, 5000).astype(np.float16)
    (x,) = put(device, a)
    assert_equal(nn.sort(x), np.sort(a), np.float16)
    assert_equal(nn.cumulative_sum(x), np.cumsum(a, dtype=np.float32).astype(np.float16), np.float16)
    assert_equal(nn.argmax(x), np.argmax(a))
    assert_equal(nn.var(x), np.var(a.astype(np.float64)).astype(np.float16), np.float16)


@pytest.mark.parametrize("axis", [0, (0, 1), (0, 2)])
def test_a_long_float32_mean_across_memory_does_not_drift(device, axis):
    x = nn.full((100_003, 4, 3), 0.7, dtype=nn.float32, device=device)
    np.testing.assert_allclose(x.mean(axis), np.float32(0.7), rtol=1e-5)


def test_a_view_of_too_many_elements_is_refused_on_opencl(cl):
    with pytest.raises(nn.ShapeError, match=r"2\*\*31"):
        nn.broadcast_to(nn.ones((), device=cl), (2**34 + 8,)).sum()
