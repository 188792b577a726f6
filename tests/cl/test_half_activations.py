"""The cheaper forms that activations take on OpenCL when their result is rounded to float16."""

import numpy as np
import pytest
import reference
from helpers import put

import nnops as nn
from nnops._core.expression import apply, placeholder
from nnops._graph.operators.compositions import tanh_gelu
from nnops.cl.codegen import language

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


def assert_nearly_rounded(y, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float16)
        is_finite = np.isfinite(rounded)
        assert y.dtype == np.float16
        np.testing.assert_array_equal(y[~is_finite], rounded[~is_finite])
        last_place = 2.0 ** np.floor(np.log2(np.maximum(abs(exact), 2.0**-14)) - 10)
        assert np.max((abs(y - exact) / last_place)[is_finite]) < 0.51


@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu", "hard_swish"])
def test_an_epilogue_is_right_at_every_half_and_between_them(cl, name):
    x, w = np.repeat(HALVES, 4).reshape(1, 256, 256, 4), np.float16([1, 1.001, 0.7, 300])
    y = nn.depthwise_conv2d(*put(cl, x, w.reshape(1, 1, 1, 4)), activation=name)
    with np.errstate(all="ignore"):
        assert_nearly_rounded(np.asarray(y), reference.activate(x.astype(float) * w, name))


def test_the_tanh_form_of_gelu_is_right_at_every_half(cl):
    with np.errstate(all="ignore"):
        x = HALVES.astype(float)
        exact = x / 2 * (np.tanh((x + 0.044715 * x**3) * np.sqrt(2 / np.pi)) + 1)
    assert_nearly_rounded(np.asarray(tanh_gelu(*put(cl, HALVES))), exact)


def test_only_an_activation_of_one_value_that_ends_as_a_half_is_cut_short():
    x, other = (placeholder(i, nn.float32) for i in range(2))

    def is_cut_short(numerator, stored):
        formula = numerator / (apply("exp", -x) + 1)
        return "quick_" in language.function("f", formula, [nn.float32] * 2, stored)

    assert is_cut_short(x, nn.float16)
    assert not is_cut_short(x, nn.float32)
    assert not is_cut_short(other, nn.float16)


@pytest.mark.parametrize(
    ("after", "x"),
    [
        (lambda y: nn.log(abs(y) + 1e-30), [-12, -9, -7, -3]),
        (lambda y: (y - 0.34573) * 1e6, [0.5]),
    ],
)
def test_a_float32_activation_keeps_its_accuracy_if_later_steps_magnify_its_error(cl, after, x):
    def function(x):
        return after(nn.gelu(x)).astype(np.float16)

    (x,) = put(cl, np.float32(x))
    np.testing.assert_allclose(np.asarray(nn.compile(function)(x)), np.asarray(function(x)), atol=0.07)
