"""Attention and stacked products on tensor cores. A stand-in serves where there are none."""

import sys

import numpy as np
import pytest
from helpers import assert_close, assert_equal, normal, put, small_integers
from internals import has_tensor_cores, tensor_cores, with_each_config
from operator_reference import attention as exact_attention

import nnops as nn
from nnops.cl.driver import launch
from nnops.cl.nvidia.panels import PanelPlan

DTYPES = pytest.mark.parametrize("dtype", ["float16", "float32"])


@pytest.fixture
def tiles(cl):
    """A pattern for every tile of a GPU that has them, and for one of the stand-in, which is slow to compile."""
    is_real = has_tensor_cores(cl)
    with tensor_cores(cl, compute_units=16):
        yield "mma" if is_real else "64x.. by mma"


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    """A kernel that doesn't build must not pass by way of the portable one."""
    plans, fall_back = [], PanelPlan._fall_back
    monkeypatch.setattr(
        PanelPlan, "_fall_back", lambda plan: plans.append(sys.exception()) or fall_back(plan)
    )
    yield plans
    assert not plans, plans[0].__notes__


@pytest.fixture(params=["float16", "float32"])
def cheap_dtype(request, cl):
    """The stand-in takes several times as long to compile for float32."""
    if request.param == "float32" and not has_tensor_cores(cl):
        pytest.skip("needs tensor cores")
    return request.param


def attend(q, k, v, mask=None, **options):
    return nn.attention(q, k, v, mask=mask, **options)


def heads(dtype, *shapes):
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def each_result(cl, tiles, *arrays, **options):
    results = dict(with_each_config(attend, cl, *arrays, only=tiles, **options))
    if not results and arrays[0].dtype == np.float32 and has_tensor_cores(cl):
        pytest.skip("this card's tensor cores don't take float32")
    assert results
    return results.values()


def check_attention(cl, tiles, *arrays, bound=None, precision="default", **options):
    """Split products must be as good as float32's own, which is far within the documented bound."""
    dtype, exact = arrays[0].dtype, exact_attention(*arrays, **options)
    for y in each_result(cl, tiles, *arrays, precision=precision, **options):
        assert_close(y, exact, dtype, bound or (2e-6 if dtype == np.float32 else None))


@pytest.mark.parametrize(
    ("dtype", "depth", "columns"), [("float16", 24, 40), ("float16", 136, 72), ("float32", 24, 24)]
)
def test_attention(cl, tiles, dtype, depth, columns):
    for queries, keys in (1, 1), (17, 65), (131, 300):
        arrays = heads(dtype, (4, queries, depth), (2, keys, depth), (2, keys, columns))
        check_attention(cl, tiles, *arrays)
        check_attention(cl, tiles, *arrays, causal=True, scale=0.3)


@pytest.mark.parametrize("depth", [7, 16, 32, 48, 64, 80, 96, 128, 256])
@DTYPES
def test_each_depth_on_a_gpu(cl, dtype, depth):
    """Each has its own layout of registers, and NVIDIA's assembler has been seen to get one wrong."""
    if not has_tensor_cores(cl) or (dtype, depth) == ("float32", 256):
        pytest.skip("needs tensor cores that take it")
    check_attention(cl, "mma", *heads(dtype, *[(2, 261, depth)] * 3))


def test_fast_attention_on_a_gpu(cl):
    if not has_tensor_cores(cl):
        pytest.skip("needs tensor cores")
    q, k, v = heads("float32", *[(2, 261, 64)] * 3)
    check_attention(cl, "mma", q * 1e9, k / 1e9, v / 1e20, precision="fast", bound=1e-3)
    q[..., 3], k[:, :100, 3] = -1e-6, 1e6
    check_attention(cl, "mma", q, k, v, precision="fast", bound=1e-3)


def test_strict_attention_and_weak_tensor_cores_keep_plain_products(cl, tiles):
    arrays = put(cl, *heads("float32", *[(2, 70, 24)] * 3))
    assert "mma" not in nn.explain(nn.attention, *arrays, precision="strict").tile
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn.Device(cl)._backend.context, "capability", (8, 6))
        assert "mma" not in nn.explain(nn.attention, *arrays, scale=0.37).tile
        assert "mma" in nn.explain(nn.attention, *arrays, scale=0.37, precision="fast").tile


def test_attention_with_masks_and_extreme_scores(cl, cheap_dtype, tiles):
    q, k, v = heads(cheap_dtype, (2, 40, 24), (2, 70, 24), (2, 70, 24))
    mask = normal((40, 70))
    mask[0], mask[1], mask[2, :-1], mask[3, 5] = -np.inf, np.finfo("f4").min, -np.inf, np.inf
    q[0, 4, 0] = np.nan
    check_attention(cl, tiles, q, k, v, mask)
    check_attention(cl, tiles, *(small_integers(x.shape, cheap_dtype) * 4096 for x in (q, k)), v, scale=0.25)


def test_attention_with_boolean_masks(cl, tiles):
    q, k, v = heads("float16", (2, 40, 24), (2, 71, 24), (2, 71, 24))
    check_attention(cl, tiles, q, k, v, normal((2, 1, 71)) > 0, causal=True, scale=-0.2)
    if has_tensor_cores(cl):
        check_attention(cl, tiles, *(x.astype("f4") for x in (q, k, v)), normal((2, 40, 1)) > 0)


@pytest.mark.parametrize("rise", [0.02, 0.2, 3, -0.2])
@DTYPES
def test_attention_whose_scores_rise_from_block_to_block(cl, tiles, dtype, rise):
    q, k, v = heads(dtype, (2, 20, 24), (2, 400, 24), (2, 400, 24))
    q[..., 0], k[..., 0] = 4, np.arange(400) * rise
    check_attention(
        cl, tiles, q, k, v, scale=0.25, bound=None if dtype == "float16" else 1e-6 + 1e-4 * abs(rise)
    )


@pytest.mark.parametrize(
    "sizes",
    [(1e30, 1e-30, 1), (1e-30, 1e30, 1e30), (1e-20, 1e-20, 1e-36), (0, 1, 1e-6), (1, 1, 0), (1e3, 1e-3, 1e5)],
)
def test_float32_attention_at_any_magnitude(cl, tiles, sizes):
    arrays = heads("float32", (2, 20, 24), (2, 200, 24), (2, 200, 24))
    check_attention(cl, tiles, *(x * np.float32(size) for x, size in zip(arrays, sizes, strict=True)))


@pytest.mark.parametrize("outlier", ["key", "value", "query", "feature", "growing", "shrinking", "infinity"])
def test_float32_attention_keeps_each_row_accurate_beside_outliers(cl, tiles, outlier):
    q, k, v = heads("float32", *[(1, 200, 24)] * 3)
    if outlier == "key":
        k[:, 190] *= 1e20
    elif outlier == "value":
        v[:, 100] *= 1e20
    elif outlier == "query":
        q[:, 50] *= 1e15
    elif outlier == "feature":
        q[..., 3] *= 1e12
        k[..., 3] /= 1e12
    elif outlier == "infinity":
        v[:, 0, 5], v[:, 0, 6] = np.inf, np.nan
    else:
        v *= np.logspace(-12, 12, 200, dtype="f4")[:: 1 if outlier == "growing" else -1, None]
    exact = exact_attention(q, k, v, causal=True)
    for y in each_result(cl, tiles, q, k, v, causal=True):
        for row, exact_row in zip(y[0], exact[0], strict=True):
            assert_close(row, exact_row, np.float32)


@DTYPES
def test_attention_shares_out_the_keys_of_a_few_queries(cl, tiles, dtype):
    q, k, v = heads(dtype, (6, 1, 24), (2, 1100, 24), (2, 1100, 24))
    mask = normal((6, 1, 1100))
    mask[0], mask[1, :, :700], mask[2, :, 900], mask[3, :, 1000] = -np.inf, -np.inf, np.nan, 30
    assert nn.explain(attend, *put(cl, q, k, v, mask)).workspace
    check_attention(cl, tiles, q, k, v, mask)


def test_long_attention_takes_fewer_spans_than_would_pass_the_largest_array(cl, tiles, monkeypatch):
    monkeypatch.setattr("nnops.cl.nvidia.attention_plan.MAX_SPAN", 64)
    monkeypatch.setattr("nnops.cl.attention.spans.MAX_ELEMENTS", most := 3 * 200 * (24 + 2))
    arrays = *heads("float32", (1, 200, 24), (1, 500, 24), (1, 500, 24)), normal((200, 500))
    assert 0 < nn.explain(attend, *put(cl, *arrays)).workspace <= 4 * most
    check_attention(cl, tiles, *arrays)


@DTYPES
def test_causal_attention_in_spans(cl, tiles, monkeypatch, dtype):
    """The first queries see no key of the later spans."""
    monkeypatch.setattr("nnops.cl.nvidia.attention_plan._MIN_SPAN", 64)
    (q, k, v), mask = heads(dtype, *[(1, 200, 24)] * 3), normal((200, 200))
    check_attention(cl, tiles, q, k, v, mask, causal=True)
    exact = exact_attention(q, k, v, mask, causal=True)
    v[:, 128:] = np.nan  # which other work-groups leave behind in local memory
    for y in each_result(cl, tiles, q, k, v, mask, causal=True):
        assert_close(y[:, :128], exact[:, :128], dtype)


def test_attention_on_views_that_are_not_in_whole_pieces(cl, cheap_dtype, tiles):
    x = normal((3, 40, 64), cheap_dtype)
    (whole,) = put(cl, x)
    views = [lambda x, start=start: x[..., start : start + 24] for start in (8, 3)]
    for view in *views, lambda x: x[..., :21], lambda x: x[:, ::-1, 50:4:-2], lambda x: x[:, :19].mT:
        assert "mma" in nn.explain(nn.attention, *[view(whole)] * 3).tile or cheap_dtype == "float32"
        assert_close(nn.attention(*[view(whole)] * 3), exact_attention(*[view(x)] * 3), cheap_dtype)


@pytest.mark.parametrize(
    ("orders", "sizes"),
    [
        *[(orders, (136, 200, 72)) for orders in ("nn", "tt", "nt", "tn")],
        ("nn", (67, 133, 75)),
        ("tt", (67, 133, 75)),
    ],
)
def test_stacked_products_read_either_order_in_place(cl, tiles, orders, sizes):
    rows, depth, columns = sizes
    factors = small_integers((2, 1, rows, depth), "float16"), small_integers((3, depth, columns), "float16")
    stored = [x.mT.copy() if order == "t" else x for x, order in zip(factors, orders, strict=True)]

    def product(*operands):
        return nn.matmul(*(x.mT if order == "t" else x for x, order in zip(operands, orders, strict=True)))

    results = dict(with_each_config(product, cl, *stored, only=tiles))
    assert results
    for y in results.values():
        assert_equal(y, np.matmul(*factors))


def test_one_product_of_variables_copies_neither(cl, tiles):
    a, b = small_integers((48, 48), "float16"), small_integers((48, 40), "float16")
    x, y = put(cl, a, b)
    for view in lambda x: x.T, lambda x: x[:, 8:].T, lambda x: x[:, 3:43].T, lambda x: x[::-2]:
        with nn.profile() as profile:
            product = view(x) @ y
        assert [event.kernel for event in profile.events] == ["tensor_product"]
        assert_equal(product, view(a) @ b)
    assert "tensor_product" not in str(nn.explain(nn.compile(lambda x: x @ y), x))


def test_a_driver_that_refuses_leaves_the_portable_kernels(cl, tiles, monkeypatch, fallbacks):
    read = launch._read
    monkeypatch.setattr(launch, "_read", lambda name: "#error refused" if name == "panels" else read(name))
    a = small_integers((2, 33, 24), "float16")
    (x,) = put(cl, a)
    assert_equal(x @ x.mT, a @ a.mT)
    assert_equal(x[0] @ x[1].T, a[0] @ a[1].T)
    assert_close(nn.attention(x, x, x), exact_attention(a, a, a), np.float16)
    assert len(fallbacks) == 3
    fallbacks.clear()
