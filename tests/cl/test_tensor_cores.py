"""What else runs on tensor cores: split-K and quantized layers. A stand-in serves where there are none."""

from types import SimpleNamespace

import numpy as np
import pytest
import reference
from helpers import any_values, assert_close, assert_equal, normal, put, small_integers
from internals import has_tensor_cores, tensor_cores, with_each_config
from reference_convolutions import quantized

import nnops as nn
from nnops._ops.introspection import trace
from nnops.cl.nvidia import tensor_cores as module
from nnops.cl.nvidia.folding import can_fold
from nnops.cl.nvidia.tensor_plan import TensorPlan

PADDING = ((2, 1), (0, 3))


@pytest.fixture
def patch(tiles):
    """For what the stand-in has patched too, and so must be restored before it."""
    with pytest.MonkeyPatch.context() as own:
        yield own


@pytest.fixture
def tiles(cl):
    """Picks a pattern: `real` on a GPU that has them, and `few` for the stand-in, which is slow to compile."""
    is_real = has_tensor_cores(cl)
    with tensor_cores(cl, compute_units=16):
        yield lambda few, real="mma": real if is_real else few


@pytest.mark.parametrize(("dtype", "few"), [("float16", "64x64 by mma.*K"), ("float32", "64x64 by wgmma.*K")])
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


def test_split_k_in_a_layer_and_in_a_compiled_block_with_a_residual(cl, patch):
    patch.setattr(module, "TILES", [module.Tile("mma", 64, 64, 2, 2, 4)])
    patch.setattr(module, "cost", lambda context, problem, tile: -tile.shares)
    backend = nn.Device(cl)._backend
    patch.setattr(backend, "algorithms", type(backend)(backend.context).algorithms)
    x, w = normal((1, 5, 6, 128), np.float16), normal((128, 3, 3, 128), np.float16) / 32
    block = nn.compile(lambda x: nn.relu(nn.conv2d(x, w, w[0, 0, 0], padding=1) + x))
    assert "split-K" in nn.explain(block, *put(cl, x)).tile
    layer = nn.Conv2d(w, w[0, 0, 0], padding=1, device=cl)
    for image in x, -x, 2 * x:
        expected = reference.conv2d(image, w, w[0, 0, 0], padding=((1, 1), (1, 1)))
        assert_close(layer(*put(cl, image)), expected, np.float16)
        assert_close(block(*put(cl, image)), np.maximum(expected + image, 0), np.float16)


@pytest.mark.parametrize(
    ("dtype", "channels", "filters", "is_real"),
    [
        ("int8", 150, 72, False),
        ("uint8", 3, 21, False),
        ("int8", 7, 16, False),
        ("uint8", 12, 8, False),
        ("int8", 32, 36, True),
    ],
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


@pytest.mark.parametrize(("groups", "channels", "filters"), [(12, 4, 4), (4, 6, 8)])
def test_narrow_groups_merge_and_keep_their_infinities_apart(cl, tiles, groups, channels, filters):
    x = small_integers((2, 5, 6, groups * channels), np.float16)
    w = np.abs(small_integers((groups * filters, 3, 3, channels), np.float16)) + 1
    x[1, 2, 3, channels + 1] = np.inf
    options = dict(padding=PADDING, groups=groups)
    results = dict(with_each_config(nn.conv2d, cl, x, w, only=tiles("128x32 by mma"), **options))
    assert results
    for y in results.values():
        assert_equal(y, reference.conv2d(x, w, **options).astype(np.float16))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("is_refused", [False, True])
def test_a_batch_norm_before_a_pointwise_layer_is_no_launch(cl, patch, dtype, is_refused):
    x, w = normal((3, 20, 21, 256), dtype), normal((136, 1, 1, 200), dtype) / 16
    scale, shift = normal((200,), dtype, 1), normal((200,), dtype, 2)
    x[1, 2, 3, 4 + 8] = np.inf * scale[4]
    if is_refused:
        patch.setattr(module.TensorCores, "works", lambda cores, tile: False)
    block = nn.compile(lambda x: nn.conv2d(nn.relu(x[..., 8:208] * scale + shift), w, algorithm="gemm"))
    (step,) = nn.explain(block, *put(cl, x)).steps
    assert "mma" in step.tile
    expected = reference.conv2d(np.maximum(x[..., 8:208] * scale + shift, 0), w)
    for _ in range(3):
        assert_close(block(*put(cl, x)), expected, dtype)


@pytest.mark.parametrize(
    ("channels", "window", "stride"), [(3, 3, 1), (3, 16, 16), (1, 7, 3), (2, 5, 2), (4, 4, 4)]
)
def test_first_layers_fold_their_pixels_at_any_stride(cl, tiles, channels, window, stride):
    x = small_integers((2, 35, 37, channels), np.float16)
    w = np.abs(small_integers((24, window, window, channels), np.float16)) + 1
    x[1, 9, 16, 0] = np.inf
    options = dict(padding=PADDING, stride=(stride, stride))
    (record,) = trace(nn.conv2d, put(cl, x, w), options)[1]
    assert can_fold(record.step.problem)
    results = dict(
        with_each_config(nn.conv2d, cl, x, w, only=tiles("64x64 by mma", "x(32|64) by"), **options)
    )
    assert results
    for y in results.values():
        assert_equal(y, reference.conv2d(x, w, **options).astype(np.float16))


@pytest.fixture
def one_tile(cl, patch):
    """Every dense layer in float16 takes it."""
    patch.setattr(module, "TILES", [module.Tile("mma", 64, 64, 2, 2, 4)])
    patch.setattr(module, "cost", lambda *_, **__: 0)
    backend = nn.Device(cl)._backend
    patch.setattr(backend, "algorithms", type(backend)(backend.context).algorithms)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("images", "filters"), [(0, 8), (2, 0)])
def test_an_empty_result(cl, tiles, dtype, images, filters):
    x, w = put(cl, np.ones((images, 5, 5, 16), dtype), np.ones((filters, 3, 3, 16), dtype))
    assert nn.conv2d(x, w).shape == (images, 3, 3, filters)
    assert nn.linear(x, w[:, 0, 0]).shape == (images, 5, 5, filters)


def test_a_layer_that_folds_only_some_inputs_keeps_its_weights_for_repairs(cl, one_tile):
    x, w = small_integers((2, 3, 9, 9, 4), np.float16), np.abs(small_integers((24, 4, 4, 4), np.float16)) + 1
    x[0, 0, 5, 5, 1] = np.inf
    layer, (whole,) = nn.Conv2d(w, device=cl), put(cl, x)
    expected = reference.conv2d(x[0], w).astype(np.float16)
    assert_equal(layer(whole[:, :2])[0], expected[:2])  # whose batch axes don't merge
    assert_equal(layer(whole[0]), expected)


@pytest.mark.parametrize(("channels", "launches"), [(4, 2), (8, 1)])
def test_a_folded_layer_takes_no_prologue(cl, one_tile, channels, launches):
    """Its chunks hold several pixels, so it would read past the ends of the vectors."""
    x, w = normal((3, 20, 21, channels), np.float16), normal((16, 1, 1, channels), np.float16)
    block = nn.compile(lambda x: nn.conv2d(nn.relu(x * w[0, 0, 0] + w[1, 0, 0]), w))
    assert len(nn.explain(block, *put(cl, x)).steps) == launches


@pytest.mark.parametrize(("driver", "has_map"), [("535.183.01", False), ("550.54", False), ("555.42", True)])
def test_old_drivers_get_no_tensor_map(cl, patch, driver, has_map):
    context, x = nn.Device(cl)._backend.context, np.ones((64, 64), np.float16)
    (record,) = trace(nn.linear, put(cl, x, x), {})[1]
    patch.setattr(context, "device", SimpleNamespace(driver_version=driver))
    plan = TensorPlan(context, record.step.problem, module.Tile("wgmma", 64, 64, 4, 1, 4, teams=1))
    assert ("#define IS_MATRIX 1" in plan._kernel.source()) == has_map
