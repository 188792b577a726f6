"""Large scans, sorts, masks, powers and Fourier transforms, in NumPy's loops on all the threads and in kernels."""

import numpy as np
import pytest
from helpers import assert_equal
from internals import checked_memory

import nnops as nn
from nnops._base.tensor import operand_of
from nnops._core.fourier.problem import fourier
from nnops.cpu.fourier.plan import kernel_plan
from nnops.cpu.runtime.promotion import Promotion

RNG = np.random.default_rng(0)


@pytest.fixture(params=["numpy", "kernel"])
def way(request, monkeypatch):
    monkeypatch.setattr(Promotion, "plan", lambda self: self._plan if request.param == "kernel" else None)
    with checked_memory():
        yield


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((301, 1001), 0),
        ((3, 301, 300), 1),
        ((301, 1001), 1),
        ((33, 2700, 3), 1),
        ((50, 70, 77), 1),
        ((300_001,), 0),
        ((2, 70_001, 3), 1),
    ],
)
def test_scans(way, shape, axis):
    small = RNG.integers(-3, 4, shape, np.int8)
    for x in (small.astype(np.float32), small[::-1]):
        assert_equal(nn.cumsum(nn.asarray(x), axis), np.cumsum(x, axis))


def test_scans_keep_numpys_bits_order_and_errors(way):
    x = RNG.random((301, 1001), np.float32)
    assert_equal(nn.cumsum(nn.asarray(x), 1), np.cumsum(x, 1))
    assert (np.diff(np.asarray(nn.cumsum(nn.asarray(x**30)))) >= 0).all()
    with pytest.warns(RuntimeWarning, match="overflow"):
        nn.cumsum(nn.asarray(x * 1e38), 1)


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int64", "uint64", "complex64", "bool"]
)
@pytest.mark.parametrize(("shape", "axis"), [((140_001,), 0), ((150, 501), 1), ((150, 501), 0)])
def test_sorts_are_stable(dtype, shape, axis):
    x = RNG.integers(-50, 50, shape).astype(dtype)
    if x.dtype.kind == "f":
        x *= 1 + RNG.integers(0, 4, shape) * np.finfo(dtype).eps  # which differ in the last bits alone
        x.flat[RNG.integers(0, x.size, 600)] = [-0.0, np.nan, -np.nan, np.inf, -np.inf, 0] * 100
    elif x.itemsize == 8 and x.dtype.kind in "iu":
        x.flat[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    expected, result = np.sort(x, axis, kind="stable"), np.asarray(nn.sort(nn.asarray(x), axis=axis))
    np.testing.assert_array_equal(result, expected)
    assert result[result == 0].tobytes() == expected[expected == 0].tobytes()
    assert_equal(nn.argsort(nn.asarray(x), axis=axis), np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_masks(share):
    x = RNG.random((70, 61, 71))
    assert_equal(nn.asarray(x)[x < share], x[x < share])
    for values in (x < share, x * (x < share)):
        np.testing.assert_array_equal(nn.nonzero(nn.asarray(values)), np.nonzero(values))


def test_reductions_with_one_term_to_a_result(way):
    x = RNG.random((5, 209_715, 1), np.float32)
    assert_equal(nn.sum(nn.asarray(x), axis=2), x[..., 0])
    assert_equal(nn.max(nn.asarray(x), axis=()), x)


def test_medians_of_complex_numbers():
    x = RNG.integers(-9, 9, (600, 500)) + 1j * RNG.integers(-9, 9, (600, 500))
    x[5, 7] = np.nan
    np.testing.assert_array_equal(nn.median(nn.asarray(x), 1), np.median(x, 1))


def test_transposes(way):
    x = RNG.random((3, 301, 299), np.float32)
    for view in (x.T, x[:, ::-1].mT, np.broadcast_to(x[0, 0, :, None], (299, 1001))):
        assert_equal(nn.asarray(view).copy(), view)
    nn.asarray(out := np.zeros((3, 299, 310), np.float32))[..., 4:-5] = x.mT
    assert_equal(out, np.pad(x.mT, [(0, 0), (0, 0), (4, 5)]))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_whole_quotients_are_exact(dtype):
    limits = np.iinfo(dtype)
    near = [sign * 2**k + step for k in range(65) for sign in (1, -1) for step in (-1, 0, 1, 3)]
    x = np.array([n for n in near if limits.min <= n <= limits.max], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_equal(
            nn.compile(lambda x: (x[:, None] // x, x[:, None] % x))(x), np.divmod(x[:, None], x)
        )


@pytest.mark.parametrize("dtype", ["int32", "uint8", "uint64"])
def test_casts_to_integers(way, dtype):
    x = RNG.random((301, 1001), np.float32) * 255
    assert_equal(nn.asarray(x).astype(dtype), x.astype(dtype))
    x[-1, -1] = np.nan
    with pytest.warns(RuntimeWarning, match="invalid value encountered in cast"):
        assert_equal(nn.asarray(x).astype(dtype)[:-1], x[:-1].astype(dtype))


def test_powers_and_variances(way):
    x = RNG.random((301, 1001)) + 0.5
    for exponent in (2, -1.5, 0.3, 2):
        np.testing.assert_allclose(nn.asarray(x) ** exponent, x**exponent, 1e-15)
    with pytest.warns(RuntimeWarning, match="overflow"):
        nn.asarray(x * 1e200) ** 2
    np.testing.assert_allclose(nn.var(nn.asarray(x), 0), x.var(0), 1e-13)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_fourier_kernels(name, dtype):
    cases = [((19, n), 1, n) for n in (1, 2, 3, 16, 30, 77, 208, 1000, 17, 2 * 101, 1999)]
    cases += [
        ((40, 21), 0, 40),
        ((3, 45, 2), 1, 45),
        ((2, 50, 35), 1, 64),
        ((17, 50), 1, 12),
        ((17, 1), 1, 6),
    ]
    cases += [((1, 40_000), 1, 40_000), ((1200, 2), 0, 3**7), ((1, 37 * 59), 1, 37 * 59)]
    for number, (shape, axis, length) in enumerate(cases):
        x = RNG.standard_normal(shape, dtype)
        x = x if name in ("rfft", "ihfft") or number % 4 == 3 else x + 1j * RNG.standard_normal(shape, dtype)
        norm = ("backward", "ortho", "forward")[number % 3]
        problem = fourier([operand_of(x)], name, axis, length, norm, np.result_type(dtype, 1j))
        with checked_memory():
            kernel_plan(problem).run(out := np.full(problem.result.shape, np.nan, problem.result.dtype), x)
        exact = getattr(np.fft, name)(x.astype(np.result_type(x, float)), length, axis, norm)
        assert np.linalg.norm(out - exact) <= 4 * np.finfo(dtype).eps * np.linalg.norm(exact), (shape, length)


@pytest.mark.parametrize("shape", [(2100, 2 * 127), (20_000, 28)])
def test_transforms_over_several_axes(way, shape):
    x = RNG.standard_normal(shape)
    spectrum = nn.fft.rfft2(nn.asarray(x))
    np.testing.assert_allclose(spectrum, np.fft.rfft2(x), atol=1e-11)
    np.testing.assert_allclose(nn.fft.irfft2(spectrum), x, atol=1e-14)
    np.testing.assert_allclose(nn.fft.ifftn(nn.fft.fftn(spectrum, axes=(1, 0))), spectrum, atol=1e-11)
