"""Stacked products inside a compiled function: every remainder of a tile, and every way that operands may lie."""

import numpy as np
import pytest
from helpers import assert_equal, small_integers
from internals import checked_memory

import nnops as nn

FORMS = {
    "plain": (lambda a, b: a @ b, "panels"),
    "transposed": (lambda a, b: a @ b.mT.copy().mT, "panels"),
    "broadcast": (lambda a, b: a[:, :1] @ b[:1], "panels"),
    "reversed": (lambda a, b: a[::-1, :, ::-1] @ b[:, ::-1], "panels"),
    "every other column": (lambda a, b: a @ b[..., ::2], "indirect"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_stack_of_products(form):
    function, algorithm = FORMS[form]
    compiled = nn.compile(function)
    for rows, depth, columns in [(16, 2, 3), (17, 5, 16), (23, 64, 33), (101, 7, 64), (205, 3, 70)]:
        a, b = small_integers((2, 3, rows, depth)), small_integers((2, 3, depth, columns))
        assert algorithm in [step.algorithm for step in nn.explain(compiled, a, b).steps]
        with checked_memory():
            assert_equal(compiled(a, b), function(a, b))


def test_attention_reads_its_heads_where_they_lie():
    def scores(q, k):
        q, k = (x.reshape(2, 40, 4, 8).transpose(0, 2, 1, 3) for x in (q, k))
        return q @ k.mT

    q, k = small_integers((2, 40, 32)), small_integers((2, 40, 32), seed=1)
    k[0, 3, 0] = np.nan
    assert [step.algorithm for step in nn.explain(nn.compile(scores), q, k).steps] == ["panels"]
    assert_equal(nn.compile(scores)(q, k), scores(q, k))
