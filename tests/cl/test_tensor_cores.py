"""What else runs on tensor cores: split-K and quantized layers. A stand-in serves where there are none."""

import numpy as np
import pytest
import reference
from helpers import any_values, assert_close, assert_equal, normal, put, small_integers
from internals import has_tensor_cores, tensor_cores, with_each_config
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
