"""Attention, against its definition in float64. A few compiled kernels serve all the shapes."""

import numpy as np
import pytest
from helpers import assert_close, assert_equal, has_float64, normal, poisoned, put, run
from internals import checked_memory
from operator_reference import attention as exact
from operator_reference import rms_norm

import nnops as nn

# Queries, keys, depth and the values' depth: one query and many, every remainder of a tile, several blocks and spans.
SIZES = [(1, 1, 1, 1), (1, 1100, 64, 64), (3, 37, 21, 70), (17, 5, 3, 2), (49, 49, 32, 32), (70, 201, 20, 13)]


def operands(queries, keys, depth, columns, heads=(2, 3), dtype=np.float32):
    shapes = (queries, depth), (keys, depth), (keys, columns)
    return [normal((*heads, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def attend(q, k, v, mask=None, **options):
    return nn.attention(q, k, v, mask=mask, **options)


def check(device, *arrays, **options):
    with checked_memory():
        result = run(attend, device, *arrays, **options)
    assert_close(result, exact(*arrays, **options), arrays[0].dtype)
    return result


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_masks_and_causality(device, sizes):
    arrays, (queries, keys) = operands(*sizes), sizes[:2]
    for causal in (False, True):
        check(device, *arrays, causal=causal, scale=0.3 if causal else None)
        for shape in (queries, keys), (2, 1, 1, keys), (3, queries, 1):
            check(device, *arrays, normal(shape), causal=causal)
            check(device, *arrays, normal(shape) > -0.5, causal=causal)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_dtypes(device, dtype):
    if dtype == np.float64 and not has_float64(device):
        pytest.skip("the device has no float64")
    for sizes in SIZES[1:3] if device == "cl" else SIZES:
        check(device, *operands(*sizes, dtype=dtype), normal(sizes[:2], dtype))


@pytest.mark.parametrize("queries", [1, 2, 40])
def test_shared_heads_and_broadcasting(device, queries):
    q, k, v = operands(queries, 30, 8, 8, heads=(2, 6))
    mask = normal((6, queries, 30))
    check(device, q, k[:, :2], v[:, :2], mask)
    check(device, q, k[:1, :3], v[0, 0], mask)
    check(device, q[0, :1], k, v[:, :1], mask)
    check(device, q[0, 0], k[0, 0], v[0, 0], mask[0])


@pytest.mark.parametrize("queries", [2, 40])
def test_views_are_read_and_written_where_they_lie(device, queries):
    def heads(x):
        return x.reshape(2, -1, 3, 8).transpose(0, 2, 1, 3)

    def joined(q, k, v):
        return nn.attention(heads(q), heads(k), heads(v)).transpose(0, 2, 1, 3).reshape(2, -1, 24)

    arrays = [normal((2, n, 24), seed=seed) for seed, n in enumerate((queries, 30, 30))]
    assert [step.operator for step in nn.explain(joined, *put(device, *arrays)).steps] == ["attention"]
    wanted = exact(*map(heads, arrays))
    assert_close(joined(*put(device, *arrays)), wanted.transpose(0, 2, 1, 3).reshape(2, -1, 24))
    for view in (lambda x: x[..., ::-1, ::-1], lambda x: x.mT.copy().mT):
        out = view(poisoned(wanted.shape, np.float32, device))
        nn.attention(*(view(heads(x)) for x in put(device, *arrays)), out=out)
        assert_close(view(out), wanted)


@pytest.mark.parametrize("sizes", [(3, 600, 8, 8), (40, 200, 8, 8)], ids=str)
def test_extreme_scores(device, sizes):
    (q, k, v), mask = operands(*sizes), np.zeros(sizes[:2], np.float32)
    mask[0], mask[1], mask[2, :-1] = -np.inf, np.finfo(np.float32).min, -np.inf
    result = check(device, q, k, v, mask)
    assert not result[:, :, 0].any()
    # Split products keep 22 bits of a value, so only plain ones pass it on exactly.
    np.testing.assert_allclose(result[:, :, 2], v[:, :, -1], rtol=2**-22, atol=2**-36)
    assert_equal(run(attend, device, q, k, v, mask, precision="strict")[:, :, 2], v[:, :, -1])
    assert np.isfinite(run(attend, device, q * 1e15, k * 1e15, v)).all()
    q[0, 0, 1, 0], mask[:] = np.nan, 0
    mask[2, 5] = np.inf
    check(device, q, k, v, mask)


def test_empty_axes(device):
    for sizes in (0, 3, 4, 5), (2, 0, 4, 5), (40, 0, 4, 5), (2, 3, 0, 5), (40, 3, 0, 5), (2, 3, 4, 0):
        check(device, *operands(*sizes))


def test_the_bits_do_not_depend_on_the_threads():
    before = nn.get_num_threads()
    try:
        for arrays in operands(300, 300, 16, 16, heads=(2,)), operands(1, 5000, 32, 32):
            results = [
                (nn.set_num_threads(n), nn.attention(*arrays, causal=len(arrays[0][0]) > 3))[1]
                for n in (1, 5)
            ]
            assert_equal(*results)
    finally:
        nn.set_num_threads(before)


def test_memory_is_linear_in_the_length(device):
    x = nn.ArraySpec((8, 100_000, 64), nn.float32, device)
    (step,) = nn.explain(nn.attention, x, x, x).steps
    assert step.workspace < 8 * 100_000 * 64 * 4 * 8


def test_dask_keeps_the_chunks_of_queries_that_are_treated_alike():
    da = pytest.importorskip("dask.array")
    q, k, v = operands(40, 30, 8, 8)
    lazy = da.from_array(q, (1, 1, 20, 4))
    for options, chunks in ({}, 2), (dict(causal=True), 1), (dict(mask=normal((40, 30))), 1):
        result = nn.attention(lazy, k[0], v[0], **options)
        assert result.numblocks == (2, 1, chunks, 1)
        assert_close(result.compute(scheduler="sync"), exact(q, k[0], v[0], **options))


@pytest.mark.parametrize("axis", [(2,), (1,), (1, 2)], ids=str)
def test_rms_norm(device, axis):
    x = normal((3, 21, 70)) + 2
    scale = normal(tuple(x.shape[a] for a in axis))
    assert_close(run(nn.rms_norm, device, x, scale, axis=axis), rms_norm(x, scale, axis=axis), np.float32)
    assert_close(run(nn.rms_norm, device, x, axis=axis, eps=2.0), rms_norm(x, axis=axis, eps=2), np.float32)


def test_dtypes_are_promoted():
    q = np.ones((2, 3), np.float32)
    assert nn.infer(nn.attention, q, q.astype(np.float16), q).dtype == np.float32
    assert nn.infer(nn.attention, *[q.astype(int)] * 3).dtype == np.float64


@pytest.mark.parametrize(
    ("shapes", "options", "error", "words"),
    [
        ([(4,), (3, 4), (3, 4)], {}, nn.ShapeError, "length, depth"),
        ([(2, 4), (3, 5), (3, 4)], {}, nn.ShapeError, "one depth"),
        ([(2, 4), (3, 4), (2, 4)], {}, nn.ShapeError, "one length"),
        ([(6, 2, 4), (4, 3, 4), (4, 3, 4)], {}, nn.ShapeError, "6 heads"),
        ([(2, 1, 2, 4), (3, 1, 3, 4), (3, 4)], {}, nn.ShapeError, "broadcast"),
        ([(2, 4), (3, 4), (3, 4)], dict(mask=np.ones((3, 2))), nn.ShapeError, "mask"),
        ([(2, 4), (3, 4), (3, 4)], dict(mask=np.ones((2, 3), int)), nn.DTypeError, "mask"),
        ([(2, 4), (3, 4), (3, 4)], dict(scale="a"), ValueError, "scale"),
        ([(2, 4), (3, 4), (3, 4)], dict(causal=2), ValueError, "causal"),
        ([(2, 4), (3, 4), (3, 4)], dict(precision="low"), ValueError, "precision"),
    ],
)
def test_bad_calls(shapes, options, error, words):
    with pytest.raises(error, match=f"attention: .*{words}"):
        nn.attention(*map(np.ones, shapes), **options)
