"""What else runs on tensor cores: split-K, quantized layers and attention. A stand-in serves where there are none."""

import numpy as np
import pytest
import reference
from helpers import any_values, assert_close, assert_equal, normal, put, small_integers
from internals import has_tensor_cores, tensor_cores, with_each_config
from operator_reference import attention as exact_attention
from reference_convolutions import quantized

import nnops as nn
from nnops.cl.nvidia import tensor_cores as module

PADDING = ((2, 1), (0, 3))


@pytest.fixture
def tiles(cl, monkeypatch):
    """Picks a pattern: `real` on a GPU that has them, and `few` for the stand-in, which is slow to compile."""
    is_real = has_tensor_cores(cl)
    if not is_real:
        monkeypatch.setattr(nn.Device(cl)._backend.context, "compute_units", 16)
    with tensor_cores(cl):
        yield lambda few, real="mma": real if is_real else few


@pytest.mark.parametrize(("dtype", "few"), [("float16", "64x64 by mma.*K"), ("float32", "64x32 by wgmma.*K")])
def test_split_k_is_exact_and_repeatable(cl, tiles, dtype, few):
    x, w, bias = (small_integers(shape, dtype) for shape in [(1, 7, 9, 136), (72, 3, 3, 136), (72,)])
    options = dict(padding=PADDING, only=tiles(few, "mma.*split-K"))
    results = dict(with_each_config(nn.conv2d, cl, x, w, bias, **options))
    assert results
    for y in results.values():
        assert_equal(y, reference.conv2d(x, w, bias, padding=PADDING).astype(dtype))
    x = normal(x.shape, dtype)
    first, second = (dict(with_each_config(nn.conv2d, cl, x, w, bias, **options)) for _ in range(2))
    for config, y in first.items():
        assert_equal(y, second[config])


def test_split_k_in_a_compiled_block_with_a_residual(cl, tiles, monkeypatch):
    monkeypatch.setattr(module, "TILES", [module.Tile("mma", 64, 64, 2, 2, 4)])
    monkeypatch.setattr(module, "_cost", lambda context, problem, tile: -tile.shares)
    backend = nn.Device(cl)._backend
    monkeypatch.setattr(backend, "algorithms", type(backend)(backend.context).algorithms)
    x, w = normal((1, 5, 6, 128), np.float16), normal((128, 3, 3, 128), np.float16) / 32
    block = nn.compile(lambda x: nn.relu(nn.conv2d(x, w, w[0, 0, 0], padding=1) + x))
    assert "split-K" in nn.explain(block, *put(cl, x)).tile
    for image in x, -x, 2 * x:
        expected = reference.conv2d(image, w, w[0, 0, 0], padding=((1, 1), (1, 1))) + image
        assert_close(block(*put(cl, image)), np.maximum(expected, 0), np.float16)


@pytest.mark.parametrize(
    ("dtype", "channels", "filters", "is_real"),
    [("int8", 150, 72, False), ("uint8", 3, 21, False), ("int8", 32, 36, True)],
)
def test_quantized_layers_are_exact(cl, tiles, dtype, channels, filters, is_real):
    x, w = any_values((2, 6, 7, channels), dtype), any_values((filters, 3, 3, channels), np.int8)
    x_quant = nn.Quantization(0.02, 37, dtype=dtype)
    w_quant = nn.Quantization(np.linspace(0.01, 0.02, filters), axis=0)

    def exact(*out_quant):
        operator = lambda x, w: reference.conv2d(x, w, padding=PADDING)  # noqa: E731
        return quantized(operator, x, x_quant, w, w_quant, normal((filters,)), *out_quant)

    out_quant = None if is_real else nn.Quantization(np.abs(exact()).max() / 200, 9, dtype=dtype)

    def layer(x, w, bias):
        operands = nn.QuantizedArray(x, x_quant), nn.QuantizedArray(w, w_quant), bias
        return nn.conv2d(*operands, padding=PADDING, out_quant=out_quant)

    results = dict(with_each_config(layer, cl, x, w, normal((filters,)), only=tiles("64x64 by mma")))
    assert results
    for y in results.values():
        assert_close(y, exact(), np.float32) if is_real else assert_equal(y, exact(out_quant), dtype)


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
