"""Which steps of a compiled function on the CPU are left to NumPy."""

import numpy as np
from helpers import assert_equal, small_integers

import nnops as nn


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
