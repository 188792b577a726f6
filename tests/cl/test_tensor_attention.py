"""Attention on tensor cores. A stand-in serves where there are none."""

import numpy as np
import pytest
from helpers import assert_close, normal, put, small_integers
from internals import has_tensor_cores, tensor_cores, with_each_config
from operator_reference import attention as exact_attention

import nnops as nn


@pytest.fixture
def tiles(cl, monkeypatch):
    """Picks a pattern: `real` on a GPU that has them, and `few` for the stand-in, which is slow to compile."""
    is_real = has_tensor_cores(cl)
    if not is_real:
        monkeypatch.setattr(nn.Device(cl)._backend.context, "compute_units", 16)
    with tensor_cores(cl):
        yield lambda few, real="mma": real if is_real else few


def attend(q, k, v, mask=None, **options):
    return nn.attention(q, k, v, mask=mask, **options)


def check_attention(cl, only, *arrays, **options):
    results = dict(with_each_config(attend, cl, *arrays, only=only, **options))
    assert results
    for y in results.values():
        assert_close(y, exact_attention(*arrays, **options), np.float16)


@pytest.mark.parametrize(("depth", "columns"), [(24, 40), (136, 72)])
def test_attention(cl, tiles, depth, columns):
    only = tiles("64x64 by mma")
    for queries, keys in (1, 1), (17, 65), (131, 300):
        shapes = (4, queries, depth), (2, keys, depth), (2, keys, columns)
        arrays = [normal(shape, np.float16, seed) for seed, shape in enumerate(shapes)]
        check_attention(cl, only, *arrays)
        check_attention(cl, only, *arrays, causal=True, scale=0.3)


def test_attention_with_masks_and_extreme_scores(cl, tiles):
    q, k, v = (normal((2, n, 24), np.float16, seed) for seed, n in enumerate((40, 70, 70)))
    mask = normal((40, 70))
    mask[0], mask[1], mask[2, :-1], mask[3, 5], q[0, 4, 0] = (
        -np.inf,
        np.finfo("f4").min,
        -np.inf,
        np.inf,
        np.nan,
    )
    only = tiles("64x64 by mma")
    check_attention(cl, only, q, k, v, mask)
    check_attention(cl, only, q, k, v, normal((2, 1, 70)) > 0, causal=True, scale=-0.2)
    check_attention(cl, only, *(small_integers(x.shape, np.float16) * 4000 for x in (q, k)), v)


def test_attention_shares_out_the_keys_of_a_few_queries(cl, tiles):
    only, shapes = tiles("64x64 by mma"), [(6, 1, 24), (2, 1100, 24), (2, 1100, 24)]
    q, k, v = (normal(shape, np.float16, seed) for seed, shape in enumerate(shapes))
    mask = normal((6, 1, 1100))
    mask[0], mask[1, :, :700], mask[2, :, 900], mask[3, :, 1000] = -np.inf, -np.inf, np.nan, 30
    assert nn.explain(attend, *put(cl, q, k, v, mask)).workspace
    check_attention(cl, only, q, k, v, mask)


def test_causal_attention_in_spans(cl, tiles, monkeypatch):
    """The first queries see no key of the later spans."""
    monkeypatch.setattr("nnops.cl.nvidia.attention_plan._MIN_SPAN", 64)
    arrays = [normal((1, 200, 24), np.float16, seed) for seed in range(3)]
    check_attention(cl, tiles("64x64 by mma"), *arrays, normal((200, 200)), causal=True)


def test_attention_on_views_that_start_inside_a_chunk(cl, tiles):
    x = normal((3, 40, 32), np.float16)
    (whole,) = put(cl, x)
    for start in 8, 3:
        view = whole[..., start : start + 24]
        assert "mma" in nn.explain(nn.attention, view, view, view).tile
        assert_close(
            nn.attention(view, view, view), exact_attention(*[x[..., start : start + 24]] * 3), np.float16
        )
