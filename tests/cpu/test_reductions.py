"""The kernels of reductions, and NumPy's loops on slices, agree with NumPy on any axes and strides."""

import numpy as np
import pytest
from helpers import assert_equal, small_integers
from internals import checked_memory

import nnops as nn
from nnops._base.tensor import operand_of
from nnops._core.reduce.problem import reduction
from nnops.cpu.reduce import fused, plan

SHAPES = [(1,), (70_001,), (3, 5000), (5000, 3), (1100, 37), (9, 1100), (7, 9, 33), (2, 130, 3, 40)]


def cases(dtype, finds_position=False):
    """Whole numbers, so that every order of a sum is exact, and extremes tie."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        whole = small_integers(shape, dtype)
        for x in (whole, whole.T, whole[::-1], whole[..., ::2]):
            some = tuple(np.flatnonzero(rng.random(x.ndim) < 0.5).tolist())
            for axis in dict.fromkeys([None, 0, x.ndim - 1, x.ndim // 2, None if finds_position else some]):
                yield x, axis


def by_kernel(problem, x):
    with checked_memory():
        fused.FusedPlan(problem).run(out := np.full(problem.result.shape, 99, problem.result.dtype), x)
    return out


def in_slices(problem, x):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "LARGE_CALL", 2000)
        patch.setattr(plan, "_LONG_ROW", 16)
        return plan._LargeReduction(problem)._in_slices(x)


@pytest.mark.parametrize("way", [by_kernel, in_slices])
def test_sums(way):
    for x, axis in cases("float32"):
        assert_equal(way(reduction([operand_of(x)], "add", axis, False, x.dtype), x), x.sum(axis))


@pytest.mark.parametrize("way", [by_kernel, in_slices])
def test_the_first_extreme_or_nan_is_found(way):
    for number, (x, axis) in enumerate(cases("float32", finds_position=True)):
        if number % 3 == 0:
            x = np.where(np.random.default_rng(number).random(x.shape) < 2e-4, np.nan, x)
        x = np.full_like(x, -np.inf) if number % 7 == 0 else x
        assert_equal(
            way(reduction([operand_of(x)], "argmax", axis, False, np.dtype("i8")), x), x.argmax(axis)
        )


@pytest.mark.parametrize("way", [by_kernel, in_slices])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("maximum", "f2"),
        ("minimum", "u1"),
        ("add", "i1"),
        ("multiply", "i8"),
        ("logical_and", "f8"),
        ("argmin", "f8"),
    ],
)
def test_other_operations(way, op, dtype):
    x = small_integers((67, 70), dtype)
    x = x | 1 if op == "multiply" else np.where(np.eye(67, 70), np.nan, x) if op == "maximum" else x
    for axis in (0, 1):
        wanted = np.argmin(x, axis) if op == "argmin" else getattr(np, op).reduce(x, axis)
        assert_equal(way(reduction([operand_of(x)], op, axis, False, wanted.dtype), x), wanted)


@pytest.mark.parametrize("way", [by_kernel, in_slices])
@pytest.mark.parametrize("shape", [(2**20,), (2**15, 32)])
def test_a_long_sum_does_not_drift_and_has_the_same_bits_at_any_thread_count(way, shape, monkeypatch):
    x = np.full(shape, 0.1, np.float32)
    problem = reduction([operand_of(x)], "add", 0, False, x.dtype)
    np.testing.assert_allclose(way(problem, x), x.sum(0, np.float64), rtol=2e-6)
    x, results = np.random.default_rng(0).standard_normal(shape, np.float32), set()
    for count in (1, 2, 5):
        monkeypatch.setattr("nnops._base.settings.threads.count", count)
        results.add(
            (nn.compile(lambda x: x.sum(axis=0))(x) if way is by_kernel else way(problem, x)).tobytes()
        )
    assert len(results) == 1
