"""Hopper's persistent kernel, with each tile forced in turn. It has no stand-in, so only that GPU runs these."""

import numpy as np
import pytest
import reference
from helpers import any_values, assert_equal, put, small_integers
from internals import with_each_config, without_plans
from reference_convolutions import quantized

import nnops as nn
from nnops.cl.nvidia import tensor_cores
from nnops.cl.nvidia.tiles import TILES

PERSISTENT = [tile for tile in TILES if tile.teams]
WHOLE = [tile for tile in PERSISTENT if not tile.splits]
PADDING = ((2, 1), (0, 3))


@pytest.fixture
def tile(cl, request):
    """The only tile, on five compute units, so that each work-group has many tasks and they don't share out evenly."""
    backend = nn.Device(cl)._backend
    if backend.context.capability != (9, 0):
        pytest.skip("it needs an H100 or H200")
    with without_plans(cl) as context, pytest.MonkeyPatch.context() as patch:
        context.compute_units = 5
        patch.setattr(tensor_cores, "TILES", [request.param, *[WHOLE[0]] * request.param.splits])
        patch.setattr(tensor_cores, "cost", lambda *_, **__: 0)
        patch.setattr(backend, "algorithms", type(backend)(context).algorithms)
        yield request.param


def each(tiles):
    return pytest.mark.parametrize("tile", tiles, indirect=True, ids=str)


def dtype_of(tile):
    return np.float32 if tile.splits else np.float16


def results(function, cl, *arrays, **options):
    found = [y for _, y in with_each_config(function, cl, *arrays, only="persistent", **options)]
    assert found
    return found


@each(PERSISTENT)
def test_windows_with_every_remainder(cl, tile):
    for images, width, filters in [(1, 1, 8), (3, 37, 264), (7, 50, 136)]:
        shapes = (images, 9, width, 72), (filters, 3, 3, 72), (filters,)
        x, w, bias = (small_integers(shape, dtype_of(tile)) for shape in shapes)
        x[0, 3, 0, 5], w = np.inf, np.abs(w) + 1
        expected = reference.conv2d(x, w, bias, padding=PADDING).astype(x.dtype)
        for y in results(nn.conv2d, cl, x, w, bias, padding=PADDING):
            assert_equal(y, expected)


@each(PERSISTENT)
def test_narrow_pixels_in_overlapping_windows(cl, tile):
    shapes = (5, 21, 43, 24), (40, 3, 5, 24), (40,)
    x, w, bias = (small_integers(shape, dtype_of(tile)) for shape in shapes)
    for y in results(nn.conv2d, cl, x, w, bias, padding=PADDING):
        assert_equal(y, reference.conv2d(x, w, bias, padding=PADDING).astype(x.dtype))


@each(PERSISTENT)
def test_a_slice_of_a_matrix_reads_nothing_around_it(cl, tile):
    for rows, depth in [(1, 16), (63, 72), (1000, 200), (3001, 456)]:
        x, w = small_integers((rows, depth), dtype_of(tile)), small_integers((200, depth), dtype_of(tile))
        (framed,) = put(cl, np.pad(x, ((3, 300), (8, 64)), constant_values=np.nan))
        layer, inner = nn.Linear(w, device=cl), framed[3:-300, 8:-64]
        assert "persistent" in nn.explain(layer, inner).tile
        for view in inner, inner.copy(), inner[::-1]:
            y = np.asarray(layer(view))
            assert_equal(y[::-1] if view.strides[0] < 0 else y, (x.astype(float) @ w.T).astype(x.dtype))


@each(WHOLE)
def test_a_residual_in_a_replay(cl, tile):
    x, w = small_integers((2000, 136), np.float16), small_integers((136, 136), np.float16)
    block = nn.compile(lambda x: nn.relu(nn.linear(x, w, w[0]) + x))
    assert "persistent" in nn.explain(block, *put(cl, x)).tile
    for rows in x, -x, x[::-1].copy(), x:
        expected = np.maximum(rows.astype(float) @ w.T + w[0] + rows, 0)
        assert_equal(block(*put(cl, rows)), expected.astype(np.float16))


@each([tile for tile in PERSISTENT if tile.sums <= 96])
def test_a_prologue(cl, tile):
    shapes = (1500, 256), (72, 200), (2, 200)
    x, w, (scale, shift) = (small_integers(shape, dtype_of(tile)) for shape in shapes)
    block = nn.compile(lambda x: nn.linear(nn.relu(x[:, 8:208] * scale + shift), w))
    (step,) = nn.explain(block, *put(cl, x)).steps
    assert "persistent" in step.tile
    expected = np.maximum(x[:, 8:208].astype(float) * scale + shift, 0) @ w.T
    for _ in range(3):
        assert_equal(block(*put(cl, x)), expected.astype(x.dtype))


@each(WHOLE)
@pytest.mark.parametrize(("dtype", "window", "filters"), [("int8", 3, 144), ("uint8", 1, 72)])
@pytest.mark.parametrize("last_scale", [0.023, 1e-12], ids=["all with shortcuts", "one without"])
def test_quantized_layers_are_exact(cl, tile, dtype, window, filters, last_scale):
    x, w = any_values((3, 20, 31, 144), dtype), any_values((filters, window, window, 144), np.int8)
    scales = np.linspace(0.011, 0.023, filters)
    scales[-1] = last_scale
    x_quant, w_quant = nn.Quantization(0.021, 37, dtype=dtype), nn.Quantization(scales, axis=0)
    out_quant, padding = nn.Quantization(1.3 * window, 9, dtype=dtype), ((window // 2,) * 2,) * 2

    def layer(x, w):
        operands = nn.QuantizedArray(x, x_quant), nn.QuantizedArray(w, w_quant)
        return nn.conv2d(*operands, padding=padding, out_quant=out_quant)

    expected = quantized(
        lambda x, w: reference.conv2d(x, w, padding=padding), x, x_quant, w, w_quant, None, out_quant
    )
    for y in results(layer, cl, x, w):
        assert_equal(y, expected, dtype)


@each(WHOLE[:1])
def test_a_small_matrix_at_the_start_of_mapped_memory(cl, tile):
    """The copy engine asks for an address even where it only fills in zeros."""
    w = small_integers((8, 16), np.float16)
    layer, blocks = (
        nn.Linear(w, device=cl),
        [nn.ones((2**21, 16), dtype=nn.float16, device=cl) for _ in range(6)],
    )
    for block in blocks:
        assert_equal(layer(block[:3]), np.tile(w.sum(1), (3, 1)))
