"""Which steps of a compiled function on the CPU are left to NumPy."""

import numpy as np
import pytest
from helpers import assert_equal, normal, small_integers

import nnops as nn
from nnops._base.settings import threads


def algorithms(function, *arguments):
    return {step.algorithm for step in nn.explain(nn.compile(function), *arguments).steps}


def test_small_steps_beside_large_ones_are_kernels():
    def function(x, xp=nn):
        return xp.tril(x) * xp.cumulative_sum(x.max(1) > 0).max() + xp.cumulative_sum(x, axis=0)

    x = small_integers((40, 50))
    assert_equal(nn.compile(function)(x), function(x, np))
    assert algorithms(function, x) == {"fused", "lines"}


def test_a_function_of_small_arrays_compiles_no_single_operation():
    assert algorithms(lambda x: nn.cumulative_sum(-x), small_integers((200,))) == {"numpy"}


def test_threads_share_a_large_search():
    ordered, values = np.arange(-9, 9, dtype=np.float32)[::2], small_integers((300, 150)).T
    assert_equal(nn.searchsorted(ordered, values, side="right"), np.searchsorted(ordered, values, "right"))
    assert algorithms(nn.searchsorted, ordered, values) == {"threads"}


@pytest.mark.parametrize(("size", "bins"), [(300, 7), (100_003, 5000), (0, 300)])
def test_counting(size, bins, monkeypatch):
    places, weights = (
        np.random.default_rng(0).integers(bins, size=2 * size)[::-2],
        normal((size,), np.float64),
    )

    def function(places, weights, xp=nn):
        return xp.bincount(places, minlength=bins), xp.bincount(places, weights, bins)

    results = []
    for count in 1, 5:
        monkeypatch.setattr(threads, "count", count)
        results.append(nn.compile(function)(places, weights))
    counts, sums = function(places, weights, np)
    assert_equal(results[0][0], counts)
    np.testing.assert_allclose(results[0][1], sums, atol=1e-12)
    np.testing.assert_equal(*results)
    assert not size or "parts" in algorithms(function, places, weights)


def test_a_histogram_leaves_out_what_is_beyond_its_range():
    x = small_integers((50, 60))
    assert_equal(nn.compile(lambda x: nn.histogram(x, 3, (-1, 2))[0])(x), np.histogram(x, 3, (-1, 2))[0])


@pytest.mark.parametrize("dtype", ["bool", "float32", "complex128"])
@pytest.mark.parametrize(
    "key",
    [
        lambda i, j: i,
        lambda i, j: np.s_[::-2, i],
        lambda i, j: np.s_[..., j],
        lambda i, j: (i[:, None], j),
        lambda i, j: np.s_[i, 1:, i],
    ],
    ids=["rows", "reversed", "last", "outer", "apart"],
)
def test_the_last_value_assigned_to_an_element_stays(key, dtype, monkeypatch):
    monkeypatch.setattr(threads, "count", 5)
    monkeypatch.setattr("nnops.cpu.indexing.scattering._CACHED_BYTES", 0)

    def assign(x, i, j, values):
        x[key(i, j)] = values

    x, compiled = np.zeros((20, 30, 70), dtype), nn.compile(assign)
    for seed in range(3):
        i, j = (np.random.default_rng(seed).integers(-20, 20, n) for n in (90, 60))
        values = normal(x[key(i, j)].shape, seed=seed).clip(0).astype(dtype)
        expected = x.copy()
        assign(expected, i, j, np.ascontiguousarray(values))
        compiled(x, i, j, values)
        assert_equal(x, expected)
    assert "in order" in algorithms(assign, x, i, j, values)
    with pytest.raises(IndexError):
        compiled(x, i + 99, j + 99, values)
    assert_equal(x, expected)


def test_values_and_indices_may_come_from_the_array_that_is_assigned_to():
    def function(x):
        y = x + 0
        y[y[::-1]] = y
        x[y] = x[::-1].copy()
        return y

    ours, theirs = (np.random.default_rng(0).permutation(999) for _ in range(2))
    compiled = nn.compile(function)
    for _ in range(3):
        assert_equal(compiled(ours), function(theirs))
        assert_equal(ours, theirs)
