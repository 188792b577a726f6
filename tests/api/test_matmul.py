"""Stacked products by our kernels: every remainder of a tile, and every way that operands may lie."""

import numpy as np
import pytest
from helpers import assert_close, assert_equal, positive, put, small_integers
from internals import checked_memory

import nnops as nn

FORMS = {
    "plain": lambda a, b: a @ b,
    "transposed": lambda a, b: a.mT.copy().mT @ b.mT.copy().mT,
    "broadcast": lambda a, b: a[:, None, :1] @ b[:1, :, None],
    "three stacking axes": lambda a, b: a[:, None] @ b[None],
    "reversed": lambda a, b: a[::-1, :, ::-1] @ b[:, ::-1],
    "every other column": lambda a, b: a @ b[..., ::2],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_stack_of_products(device, form):
    compiled = nn.compile(FORMS[form])
    for rows, depth, columns in [(16, 2, 3), (17, 5, 16), (23, 300, 33), (101, 7, 64), (270, 3, 70)]:
        a, b = small_integers((2, 3, rows, depth)), small_integers((2, 3, depth, columns))
        algorithms = [step.algorithm for step in nn.explain(compiled, *put(device, a, b)).steps]
        assert algorithms[-1] == ("panels" if device == "cpu" else "tiles")
        with checked_memory():
            assert_equal(compiled(*put(device, a, b)), FORMS[form](a, b))


def test_heads_are_read_where_they_lie(device):
    def scores(q, k):
        q, k = (x.reshape(2, 40, 4, 8).transpose(0, 2, 1, 3) for x in (q, k))
        return q @ k.mT

    q, k = small_integers((2, 40, 32)), small_integers((2, 40, 32), seed=1)
    k[0, 3, 0] = np.nan
    assert len(nn.explain(nn.compile(scores), *put(device, q, k)).steps) == 1
    assert_equal(nn.compile(scores)(*put(device, q, k)), scores(q, k))


def test_a_long_sum_stays_accurate(device):
    a, b = positive((2, 16, 40_000)), positive((2, 40_000, 2))
    assert_close(nn.compile(nn.matmul)(*put(device, a, b)), a.astype(float) @ b, np.float32, 2e-6)


def test_precision(device):
    a, b = positive((2, 20, 30)), positive((30, 10))
    for precision, bound in ("strict", 1e-6), ("default", 1e-5), ("fast", 1e-2):
        assert_close(
            nn.matmul(*put(device, a, b), precision=precision), a.astype(float) @ b, np.float32, bound
        )
    with pytest.raises(ValueError, match="matmul: precision must be one of"):
        nn.matmul(a, b, precision="low")


@pytest.mark.parametrize(("dtype", "algorithm"), [(np.float16, "widening"), (np.float64, "panels")])
@pytest.mark.parametrize("form", ["plain", "transposed", "reversed"])
def test_other_floats_are_read_where_they_lie(dtype, algorithm, form):
    compiled = nn.compile(FORMS[form])
    for rows, depth, columns in [(17, 5, 16), (5, 600, 33), (270, 3, 70), (13, 2, 1100)]:
        a, b = (small_integers((2, 3, *shape)).astype(dtype) for shape in ((rows, depth), (depth, columns)))
        assert nn.explain(compiled, a, b).steps[-1].algorithm == algorithm
        with checked_memory():
            assert_equal(compiled(a, b), FORMS[form](a.astype(float), b.astype(float)).astype(dtype), dtype)


def test_single_rows_that_share_a_matrix_are_one_product():
    a, b = small_integers((40, 1, 70)), small_integers((70, 90))
    assert_equal(nn.compile(nn.matmul)(a, b), a @ b)
    assert nn.explain(nn.compile(nn.matmul), a, b).algorithm == "gemm"


def test_float16_is_rounded_once():
    a, b = np.ones((2, 5, 600), np.float16), np.ones((2, 600, 5), np.float16)
    b[:, :300], b[:, 301:] = 1000, -1000  # the sum passes the largest float16 on its way
    assert_equal(nn.compile(nn.matmul)(a, b), np.full((2, 5, 5), 1001), np.float16)


@pytest.mark.parametrize(
    "shapes",
    [
        ((90, 70), (70,)),
        ((70,), (3, 70, 90)),
        ((400, 3, 3), (400, 3, 3)),
        ((4, 70), (70, 90)),
        ((5000,), (5000,)),
    ],
    ids=str,
)
def test_a_compiled_thin_product_runs_no_numpy(shapes):
    a, b = map(small_integers, shapes)
    compiled = nn.compile(nn.matmul)
    assert_equal(compiled(a, b), a @ b, np.float32)
    assert [step.algorithm for step in nn.explain(compiled, a, b).steps] in (["fused"], ["panels"])
