"""`nn.special` against SciPy, within the errors that docs/numerics.md states."""

import numpy as np
import pytest
from helpers import put

import nnops as nn

special = pytest.importorskip("scipy.special")

RNG = np.random.default_rng(0)
EDGES = [0.0, -0.0, 0.25, 0.5, 1, -1, 2, -2, 5, 8, -8, 1e10, np.inf, -np.inf, np.nan]
SIGNS, TINY = RNG.choice([-1, 1], 500), 10 ** RNG.uniform(-30, 0, 500)
POINTS = np.r_[
    EDGES, RNG.uniform(-1, 1, 2000), RNG.uniform(-30, 30, 4000), SIGNS * TINY, 1 - TINY**0.5, 1 / TINY**0.1
]
# Relative errors in epsilons. Near the zeros of j0, j1 and gammaln of a negative number, they are absolute.
BOUNDS = dict(erf=4, erfc=6, erfinv=4, gammaln=8, expit=4, logit=4, i0=8, j0=4, j1=4)


def exact(name, x):
    """SciPy's own erfc, gammaln and Bessel functions are less accurate than that."""
    x = x.astype(float)
    if name == "gammaln":
        mpmath, result, near_zeros = pytest.importorskip("mpmath"), special.gammaln(x), abs(x - 1.5) < 1
        result[near_zeros] = [float(mpmath.loggamma(point)) for point in x[near_zeros]]
        return result
    if name == "erfc":
        high = np.trunc(np.clip(x, -30, 30) * 1024) / 1024
        return np.where(
            (x > 0) & (x < 30),
            special.erfcx(x) * np.exp((high - x) * (high + x)) * np.exp(-(high**2)),
            special.erfc(x),
        )
    return (
        np.where(np.isinf(x), np.nan, special.jv(int(name[1]), x))
        if name in ("j0", "j1")
        else getattr(special, name)(x)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BOUNDS)
def test_accuracy_and_special_cases(device, name, dtype):
    x, function, limits = POINTS.astype(dtype), getattr(nn.special, name), np.finfo(dtype)
    with np.errstate(all="ignore"):
        expected = exact(name, x)
        is_finite = np.isfinite(expected.astype(dtype))
    floor = 1 if name in ("j0", "j1") else 4 * (x < 0) if name == "gammaln" else 0
    scale = np.maximum(abs(expected), floor + float(limits.tiny / limits.eps))[is_finite]
    for call in (function, nn.compile(function))[: 2 if device == "cpu" else 1]:
        result = np.asarray(call(*put(device, x)))
        assert result.dtype == dtype
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(result[~is_finite], expected[~is_finite].astype(dtype))
        errors = abs(result[is_finite] - expected[is_finite]) / scale / limits.eps
        assert errors.max() <= BOUNDS[name], x[is_finite][errors.argmax()]


def test_kinds_dtypes_and_refusals():
    assert type(nn.special.erf(np.arange(3))) is np.ndarray
    assert nn.special.gammaln(nn.arange(1, 3)).tolist() == [0, 0]
    assert nn.special.j0(np.float16([0])).dtype == np.float64
    assert nn.special.xlogy(np.float32([1]), 2).dtype == np.float32
    assert nn.special.expit(np.zeros(2), out := np.empty(2)) is out
    assert out.tolist() == [0.5, 0.5]
    with pytest.raises(nn.DTypeError, match="erfc: x must be real"):
        nn.special.erfc(np.array([1j]))


def test_xlogy(device):
    x, y = np.float32([[0], [2], [np.nan]]), np.float32([0, 0.3, -1, np.inf, np.nan])
    np.testing.assert_allclose(nn.special.xlogy(*put(device, x, y)), special.xlogy(x, y), 1e-6)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
def test_logsumexp(device, axis):
    a, b = RNG.normal(0, 300, (6, 5)), RNG.integers(-1, 3, 5).astype(float)
    odd = np.array([[0, -40, -np.inf], [-np.inf] * 3, [np.inf, 1, np.inf], [np.nan, 1, 2], [3, 3, 3]])
    for arrays, options in [
        ((a,), {"keepdims": True}),
        ((odd,), {}),
        ((a, b), {}),
        ((a, b), {"return_sign": True}),
    ]:
        x, *weights = put(device, *arrays)
        result = nn.special.logsumexp(x, axis, *weights, **options)
        np.testing.assert_allclose(result, special.logsumexp(arrays[0], axis, *arrays[1:], **options), 1e-14)


def test_logsumexp_of_nothing_of_one_and_of_many():
    assert nn.special.logsumexp(np.zeros((2, 0)), axis=1).tolist() == [-np.inf] * 2
    assert nn.special.logsumexp(3).tolist() == 3
    x = RNG.standard_normal((600, 500))
    np.testing.assert_allclose(nn.special.logsumexp(x, 1), special.logsumexp(x, 1), 1e-14)


def test_they_fuse(device):
    def likelihood(k, rate):
        return nn.sum(nn.special.xlogy(k, rate) - rate - nn.special.gammaln(k + 1))

    k, rate = RNG.poisson(5, (2, 1000)).astype(np.float32) + np.float32([[0], [1]])
    compiled, arrays = nn.compile(likelihood), put(device, k, rate)
    assert len(nn.explain(compiled, *arrays).steps) == 1
    np.testing.assert_allclose(
        compiled(*arrays), (special.xlogy(k, rate) - rate - special.gammaln(k + 1)).sum(), 1e-5
    )
