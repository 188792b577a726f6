"""The AMX kernel: on the real instructions where the CPU has them, and elsewhere on a stand-in."""

import os
from functools import partial

import numpy as np
import pytest
import reference
from amx_stand_in import amx_everywhere
from helpers import any_values, assert_close, assert_equal, normal, positive, small_integers
from internals import checked_memory
from operator_reference import attention
from reference_convolutions import conv, conv_transpose, quantized

import nnops as nn
from nnops._api import linear_algebra
from nnops._runtime.choice import forget_plans
from nnops.cpu.convolution import amx, amx_blocks

SAME = ((1, 1), (1, 1))
# x, w, stride, padding, dilation
LAYERS = [
    ((1, 7, 7, 32), (32, 3, 3, 32), (1, 1), SAME, (1, 1)),
    ((3, 5, 4, 17), (33, 3, 3, 17), (1, 1), SAME, (1, 1)),
    ((2, 9, 13, 70), (5, 1, 1, 70), (1, 1), ((0, 0), (0, 0)), (1, 1)),
    ((1, 9, 12, 16), (40, 1, 1, 16), (2, 3), ((0, 1), (2, 0)), (1, 1)),
    ((2, 12, 11, 20), (64, 3, 4, 20), (2, 2), ((1, 0), (2, 3)), (1, 1)),
    ((1, 11, 14, 48), (16, 3, 2, 48), (2, 3), ((7, 5), (0, 4)), (4, 5)),
    ((1, 40, 150, 16), (8, 2, 3, 16), (1, 1), SAME, (1, 2)),
    ((40, 3, 3, 16), (8, 3, 3, 16), (1, 1), ((0, 0), (0, 0)), (1, 1)),
    ((2, 75, 24), (35, 5, 24), (2,), ((2, 2),), (1,)),
    ((2, 5, 6, 7, 16), (20, 3, 2, 3, 16), (2, 1, 1), ((1, 1), (0, 1), (1, 1)), (1, 2, 1)),
]


@pytest.fixture(autouse=True)
def _amx():
    with amx_everywhere():
        yield


def choices(function, *arrays, **options):
    return [f"{s.algorithm} {s.tile}" for s in nn.explain(function, *arrays, **options).steps]


def on_amx(function, *arrays, **options):
    assert choices(function, *arrays, **options)[0].startswith("amx")
    with checked_memory():
        return function(*arrays, **options)


def error(result, exact):
    scale = np.abs(exact).max()
    return np.linalg.norm((result - exact) / scale) / np.linalg.norm(exact / scale)


def layer_of(case):
    x_shape, w_shape, stride, padding, dilation = case
    window = dict(stride=stride, padding=padding, dilation=dilation)
    return getattr(nn, f"conv{len(stride)}d"), x_shape, w_shape, window


@pytest.mark.parametrize("case", LAYERS)
def test_floats(case):
    function, x_shape, w_shape, window = layer_of(case)
    x, w, bias = normal(x_shape), normal(w_shape, seed=1), normal(w_shape[:1])
    exact = conv(x, w, bias, **window)
    assert_close(on_amx(function, x, w, bias, **window), exact, np.float32, 4e-7)
    assert_close(on_amx(function, x, w, bias, precision="fast", **window), exact, np.float32, 5e-3)
    planes = [np.moveaxis(array, -1, 1).copy() for array in (x, w, exact.clip(0))]
    result = on_amx(function, *planes[:2], bias, layout="NCHW", activation="relu", **window)
    assert_close(result, planes[2], np.float32)


@pytest.mark.parametrize("case", LAYERS)
def test_bytes_give_the_exact_result(case):
    function, x_shape, w_shape, window = layer_of(case)
    dtype = np.uint8 if LAYERS.index(case) % 2 else np.int8
    x, w = any_values(x_shape, dtype), any_values(w_shape, np.int8)
    x_quant, w_quant = nn.Quantization(0.5, 11, dtype=dtype), nn.Quantization(0.25)
    bias, out_quant = np.arange(len(w), dtype=np.int32) * 99, nn.Quantization(300, -3)
    operands = nn.QuantizedArray(x, x_quant), nn.QuantizedArray(w, w_quant), bias
    exact = quantized(partial(conv, **window), x, x_quant, w, w_quant, bias, out_quant)
    assert_equal(on_amx(function, *operands, out_quant=out_quant, **window).values, exact)


@pytest.mark.parametrize("rows", [1, 16, 17, 33, 200])
def test_linear_keeps_a_row_whatever_comes_with_it(rows):
    x, w = normal((200, 100)), normal((70, 100), seed=1)
    assert choices(nn.linear, x[:rows], w) == ["amx bfloat16 x3"]
    result = on_amx(nn.linear, x[:rows], w)
    assert_close(result, reference.linear(x[:rows], w), np.float32)
    assert_equal(result, nn.linear(x, w)[:rows])


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_slices_of_the_depth_change_no_bit(dtype, threads, monkeypatch):
    x, w = (normal(shape) * 40 for shape in [(2, 9, 8, 300), (100, 2, 1, 300)])
    if dtype == np.int8:
        x, w = (nn.quantize(array, nn.Quantization(1.0)) for array in (x, w))
    whole, chosen, before = nn.conv2d(x, w), [], nn.get_num_threads()

    def one_block(layer, threads):
        chosen.append(amx_blocks.Blocks(layer, tuple(axis.out for axis in layer.axes)))
        return chosen[-1]

    monkeypatch.setattr(amx_blocks, "_PATCH_BYTES", 2**15 if dtype == np.int8 else 2**17)
    monkeypatch.setattr(amx, "best_blocks", one_block)
    try:
        forget_plans(nn.Device("cpu"))
        nn.set_num_threads(threads)
        assert_equal(on_amx(nn.conv2d, x, w), whole)
    finally:
        nn.set_num_threads(before)
    assert chosen[-1].slices > 2


def test_small_integers_stay_exact():
    x, w = small_integers((40, 64)), np.float32(np.arange(64 * 32).reshape(32, 64) * 7)
    assert_equal(on_amx(nn.linear, x, w), reference.linear(x, w))


def test_halves():
    x, w = normal((2, 6, 6, 20), np.float16), normal((9, 3, 3, 20), np.float16)
    assert_close(on_amx(nn.conv2d, x, w, precision="fast"), reference.conv2d(x, w), np.float16, 3e-4)


def test_a_transposed_layer():
    x, w = normal((1, 5, 6, 16)), normal((20, 4, 3, 16))
    window = dict(stride=(2, 2), padding=SAME, dilation=(1, 1), output_padding=(0, 0))
    assert_close(on_amx(nn.conv_transpose2d, x, w, **window), conv_transpose(x, w, **window), np.float32)


@pytest.mark.parametrize(("filters", "activation"), [(64, "relu"), (40, "sigmoid")])
def test_a_residual_and_an_input_that_is_a_slice(filters, activation):
    wide, w = normal((2, 6, 9, 80)), normal((filters, 3, 3, 24)) / 9
    block = nn.compile(lambda x, r: getattr(nn, activation)(nn.conv2d(x[..., 7:31], w, padding=1) + r * 2))
    residual = normal((2, 6, 9, filters))
    assert choices(block, wide, residual)[-1].startswith("amx")
    exact = reference.activate(reference.conv2d(wide[..., 7:31], w, padding=SAME) + residual * 2, activation)
    for _ in range(3):  # the last is replayed
        assert_close(block(wide, residual), exact, np.float32)


@pytest.mark.parametrize("precision", ["default", "fast"])
@pytest.mark.parametrize("pixels", [(1, 1), (2, 2)])
def test_nan_and_infinity_reach_what_plain_products_would(precision, pixels):
    x, w = normal((12, *pixels, 40)), normal((33, 1, 1, 40), seed=1)
    x[0, ..., 3], x[1, ..., 39], x[2, ..., 20], x[3, ..., :2], x[4, ..., 7] = (
        np.inf,
        -np.inf,
        np.nan,
        np.inf,
        0,
    )
    x[5:8, 0, 0, 1] = np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001]).view(np.float32)
    w[0, ..., 3], w[1, ..., 3], w[2, ..., 3], w[3, ..., 7], w[4, ..., 9] = 0, 1, -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        exact = reference.conv2d(x, w)
    bound = 5e-3 if precision == "fast" else None
    assert_close(on_amx(nn.conv2d, x, w, precision=precision), exact, bound=bound)


def test_the_largest_floats_stay_finite():
    x, w = normal((20, 32)), np.eye(32, dtype=np.float32)
    x[3, 5], x[4, 30] = np.finfo(np.float32).max, np.finfo(np.float32).min
    np.testing.assert_allclose(on_amx(nn.linear, x, w), x, 1e-4)
    np.testing.assert_allclose(on_amx(nn.linear, w, x), x.T, 1e-4)


@pytest.mark.parametrize(
    ("x_scale", "w_scale"),
    [(1e-36, 1), (1e-42, 1e30), (1e25, 1e-37), (1e-18, 1e-18), (1e-14, 1e-14), (1e-15, 1e36)],
)
def test_tiny_operands_keep_the_bound(x_scale, w_scale):
    x, w = np.float32(normal((50, 40), float) * x_scale), np.float32(positive((20, 40), float) * w_scale)
    x[:40] = 0
    assert error(on_amx(nn.linear, x, w), reference.linear(x, w)) < 1e-5


def test_the_threads_change_no_bit():
    x, w, before = normal((2, 14, 14, 48)), normal((96, 3, 3, 48)), nn.get_num_threads()
    results = []
    try:
        for threads in (1, 3, 16):
            nn.set_num_threads(threads)
            results.append(nn.conv2d(x, w, padding=1))
    finally:
        nn.set_num_threads(before)
    assert_close(results[0], reference.conv2d(x, w, padding=SAME))
    assert_equal(results[1:], [results[0]] * 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_use_it():
    x, w = normal((300, 128)), normal((256, 128))
    expected = nn.linear(x, w)
    if not (child := os.fork()):
        try:
            os._exit(int(not np.array_equal(nn.linear(x, w), expected)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def attend(q, k, v, mask, **options):
    return nn.attention(q, k, v, mask=mask, **options)


@pytest.mark.parametrize(
    "sizes", [(17, 1, 33, 33), (70, 201, 40, 75), (130, 130, 64, 33), (3, 50, 64, 64)], ids=str
)
@pytest.mark.parametrize("causal", [False, True])
def test_attention(sizes, causal):
    queries, keys, depth, columns = sizes
    shapes = (queries, depth), (keys, depth), (keys, columns), (queries, keys)
    arrays = [normal((2, *shape), seed=seed) for seed, shape in enumerate(shapes)]
    exact = attention(*arrays, causal=causal)
    for view in (np.asarray, lambda x: x.mT.copy().mT, lambda x: x.repeat(2, -1)[..., ::2]):
        assert_close(on_amx(attend, *map(view, arrays), causal=causal), exact, np.float32)
    assert_close(on_amx(attend, *arrays, causal=causal, precision="fast"), exact, np.float32, 5e-3)


def test_attention_on_unusual_numbers():
    q, k, v, mask = (normal((3, 40, 40), seed=seed) for seed in range(4))
    q[0, 1, 2], k[1, 2, 3], v[0, 39, 4], v[0, 5, 6], mask[0, 7] = np.nan, np.inf, np.inf, np.nan, -np.inf
    v[2] *= 1e-36
    with np.errstate(invalid="ignore"):
        result, strict = on_amx(attend, q, k, v, mask), attend(q, k, v, mask, precision="strict")
    assert_close(result[:2], np.float64(strict[:2]))
    assert error(result[2], attention(q[2], k[2], v[2], mask[2])) < 1e-5


@pytest.mark.parametrize("sizes", [(32, 32, 32), (70, 300, 45), (290, 33, 97)], ids=str)
def test_stacked_products(sizes, monkeypatch):
    monkeypatch.setattr(linear_algebra, "_WORTH_AMX", 0)
    a, b = normal((3, *sizes[:2])), normal((3, *sizes[1:]), seed=1)
    a[1] *= 1e-36
    a[2, 3, 4], b[2, -1, -1] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        exact = np.float64(a) @ b
    for view in (np.asarray, lambda x: x.mT.copy().mT):
        result = np.asarray(on_amx(nn.matmul, view(a), view(b), precision="default"))
        assert_close(result, exact, np.float32)
        assert error(result[1], exact[1]) < 1e-5


def test_what_it_leaves_to_others():
    x, w = normal((1, 9, 9, 32)), normal((32, 3, 3, 32))
    for found in (
        choices(nn.conv2d, x, w, precision="strict"),
        choices(nn.conv2d, x, w, algorithm="indirect"),
        choices(nn.conv2d, x[..., :3], w[..., :3], precision="fast"),
        choices(nn.conv2d, x, w[..., :16], groups=2),
        choices(nn.conv2d, np.float64(x), w),
        choices(nn.compile(lambda x: x @ w[:, 0, 0]), x),
    ):
        assert not any("amx" in choice for choice in found)
