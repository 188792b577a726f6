"""Stacks of small matrices, which OpenCL factorises itself, against LAPACK in float64."""

import numpy as np
import pytest
from helpers import any_values, assert_equal, normal, put
from internals import without_plans

import nnops as nn

BOUNDS = {"float32": 3e-7, "complex64": 3e-7, "float64": 1e-11}


def check(name, *arrays, bound=None, **options):
    values = [np.asarray(x) for x in arrays]
    exact = getattr(np.linalg, name)(*(x.astype(np.result_type(x, np.float64)) for x in values), **options)
    result = getattr(nn.linalg, name)(*arrays, **options)
    usual = getattr(nn.linalg, name)(*values, **options)
    for ours, expected, on_cpu in (
        zip(result, exact, usual, strict=True) if name == "slogdet" else [(result, exact, usual)]
    ):
        assert (ours.shape, ours.dtype) == (on_cpu.shape, on_cpu.dtype)
        error = np.linalg.norm(np.ravel(np.asarray(ours) - expected)) / np.linalg.norm(np.ravel(expected))
        assert error <= (bound or BOUNDS[arrays[0].dtype.name]), (name, arrays[0].shape)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_each_goal_at_each_size(cl, dtype):
    for order in [1, 2, 3, 8, 17, 33] + [64, 65] * (dtype == "float32"):
        values = any_values((70 if order < 9 else 3, order, order), dtype) / np.float32(order**0.5)
        a, gram = put(cl, values, values @ values.conj().mT + np.eye(order, dtype=dtype))
        for name in ("inv", "det", "slogdet"):
            check(name, a)
        for columns in (1, 37):
            check("solve", a, *put(cl, any_values((order, columns), dtype)))
        check("cholesky", nn.tril(gram)), check("cholesky", nn.triu(gram), upper=True)


def test_views_broadcasts_and_vectors(cl):
    a, b = put(cl, normal((4, 1, 6, 6)), normal((3, 5, 4), seed=1))
    check("solve", a[::-1, :, 1:, ::-1][..., :5].mT, b[:, :, ::2])
    check("solve", a[..., :4, :4], b[1, 2]), check("inv", a[2, 0]), check("det", a[2, 0])
    assert {step.algorithm for step in nn.explain(nn.linalg.inv, a).steps} == {"elimination"}
    assert nn.linalg.inv(a[:0]).shape == (0, 1, 6, 6)
    assert_equal(nn.linalg.det(a[..., :0, :0]), np.ones((4, 1)))


def test_a_failure_raises_and_leaves_no_trace(cl):
    stack = np.tile(np.eye(3, dtype=np.float32), (200, 1, 1))
    (good,) = put(cl, stack)
    stack[150] = [[1, 2, 3], [0.1, 0.7, 0.3], [1, 2, 3]]
    (bad,) = put(cl, stack)
    inverse = nn.compile(lambda a: nn.linalg.inv(a * 1) * 1)
    for function in [nn.linalg.inv, nn.linalg.cholesky, lambda a: nn.linalg.solve(a, good), *[inverse] * 3]:
        with pytest.raises(np.linalg.LinAlgError, match=r"Singular|not positive definite"):
            function(bad)
        assert_equal(function(good), good)
    assert_equal(nn.linalg.det(bad)[149:151], [1, 0])
    assert [float(part[150]) for part in nn.linalg.slogdet(bad)] == [0, -np.inf]


def test_nan_stays_in_its_matrix_and_is_no_failure(cl):
    stack = np.tile(np.eye(3, dtype=np.float32), (3, 1, 1))
    stack[1, 1, 0], stack[1, 0, 0] = np.nan, 0
    for name in ("inv", "det"):
        result = np.asarray(getattr(nn.linalg, name)(*put(cl, stack)))
        assert_equal(np.isnan(result).reshape(3, -1).any(1), [False, True, False])


def test_a_determinant_does_not_overflow_on_the_way(cl):
    (a,) = put(cl, np.diag([1e300, 1e300, -1e-300, 1e-300]))
    assert float(nn.linalg.det(a)) == pytest.approx(-1, rel=1e-14)
    assert float(nn.linalg.slogdet(a[:2, :2]).logabsdet) == pytest.approx(600 * np.log(10), rel=1e-14)


def test_without_float64(cl):
    with without_plans(cl) as context:
        context.has_float64 = False
        (a,) = put(cl, normal((5, 9, 9)) + 4 * np.eye(9, dtype=np.float32))
        check("inv", a, bound=1e-5), check("slogdet", a, bound=1e-5)
