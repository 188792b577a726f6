"""Weights with a scale for each block of values, and `linear` on them."""

import pickle

import numpy as np
import pytest
from helpers import DATA, assert_close, assert_equal, normal, positive, put, run

import nnops as nn


def blocked(shape, block=32, bits=4, dtype=np.int8, axis=1, has_zero_points=False, device="cpu"):
    """Quantized weights, and the real numbers that they stand for."""
    rng, lowest = np.random.default_rng(0), -(2 ** (bits - 1)) if dtype == np.int8 else 0
    blocks = tuple(-(-n // block) if a == axis else n for a, n in enumerate(shape))
    values, zeros = (rng.integers(lowest, lowest + 2**bits, size) for size in (shape, blocks))
    scale, zeros = positive(blocks), zeros if has_zero_points else lowest + 2 ** (bits - 1)
    quant = nn.Quantization(scale, zeros, dtype=dtype, axis=axis, block=block, bits=bits)
    own_block = np.arange(shape[axis]) // block
    real = (values - np.take(np.broadcast_to(zeros, blocks), own_block, axis)) * np.take(
        scale, own_block, axis
    )
    return nn.QuantizedArray(nn.asarray(values.astype(dtype), device=device), quant), real


def test_quantizing_and_back(device):
    w, real = blocked((5, 70), has_zero_points=True, device=device)
    assert_close(nn.dequantize(w), real, np.float32)
    assert_equal(nn.quantize(*put(device, real.astype(np.float32)), w.quant).values, w.values)
    assert_equal(
        nn.quantize(np.float32([-99, -3, 99, np.nan]), nn.Quantization(1, bits=4)).values, [-8, -3, 7, 0]
    )
    copy = pickle.loads(pickle.dumps(w))
    assert copy.quant == w.quant != nn.Quantization(w.quant.scale, w.quant.zero_point, axis=1, block=32)
    assert repr(copy.quant).endswith("axis=1, block=32, bits=4)")


def test_the_second_format_of_pickle_still_opens():
    w = pickle.loads((DATA / "quantized-2.pickle").read_bytes())
    assert w.quant == nn.Quantization([[0.5, 2]], [[1, -8]], axis=1, block=2, bits=4)
    assert nn.dequantize(w).tolist() == [[3, -4.5, 16]]
    with pytest.raises(ValueError, match="format 99, by a newer nnops"):
        w.quant.__setstate__(w.quant.__getstate__() | {"format": 99})


@pytest.mark.parametrize(
    "stored",
    [
        dict(),
        dict(block=16, dtype=np.uint8, has_zero_points=True),
        dict(block=96, bits=8, has_zero_points=True),
    ],
    ids=str,
)
def test_a_layer_reads_its_weights_packed(device, stored):
    (w, real), bias = blocked((67, 300), **stored, device=device), normal((67,))
    layer = nn.Linear(w, bias, activation="relu")
    for rows in (1, 70):
        x = normal((rows, 300))
        assert_close(run(layer, device, x), np.maximum(x @ real.T + bias, 0), np.float32)
        (step,) = (step for step in nn.explain(layer, *put(device, x)).steps if "block" in step.algorithm)
        assert step.parameters["bits"] == w.quant.bits
        assert ("dots" in step.algorithm) == (rows == 1)


def test_functions_compiled_functions_and_pickles(device):
    (w, real), x = blocked((9, 64), device=device), normal((2, 1, 64))
    compiled, layer = nn.compile(lambda x: nn.linear(x, w)), pickle.loads(pickle.dumps(nn.Linear(w)))
    for y in run(lambda x, **out: nn.linear(x, w, **out), device, x), compiled(*put(device, x)), layer(x):
        assert_close(y, x @ real.T, np.float32)
    assert [step.parameters["bits"] for step in nn.explain(compiled, *put(device, x)).steps] == [4]
    assert nn.infer(nn.linear, nn.ArraySpec((0, 64), device=device), w).shape == (0, 9)


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [("float16", {}), ("float64", {}), ("float32", dict(block=5)), ("float32", dict(axis=0))],
)
def test_other_dtypes_and_blocks(dtype, stored):
    (w, real), x = blocked((9, 64), **stored), normal((64,), dtype)
    assert_close(nn.linear(x, w), x @ real.T, dtype, bound=None if dtype == "float16" else 1e-5)


def test_bad_blocks():
    scale, (w, _), x = np.ones((9, 2)), blocked((9, 64)), normal((64,))
    for error, message, attempt in [
        (ValueError, "need an axis", lambda: nn.Quantization(scale, block=32)),
        (ValueError, "bits must be 4 or 8", lambda: nn.Quantization(scale, axis=1, block=32, bits=3)),
        (ValueError, "from -8 to 7", lambda: nn.Quantization(scale, 8, axis=1, block=32, bits=4)),
        (nn.ShapeError, "each block needs", lambda: nn.Quantization(scale, [0, 0], axis=1, block=32)),
        (nn.ShapeError, r"scales of shape \(9, 3\)", lambda: nn.quantize(normal((9, 65)), w.quant)),
        (ValueError, "4 bits hold", lambda: nn.QuantizedArray(np.full((9, 64), 8, np.int8), w.quant)),
        (nn.ShapeError, "expects", lambda: nn.linear(x[:60], w)),
        (nn.DTypeError, "take a float x", lambda: nn.linear(nn.quantize(x, nn.Quantization(1)), w)),
        (nn.UnsupportedError, "in blocks", lambda: nn.linear(w, nn.quantize(x[None], nn.Quantization(1)))),
        (nn.UnsupportedError, "in blocks", lambda: nn.Conv2d(w)),
        (nn.UnsupportedError, "in blocks", lambda: nn.conv2d(normal((20, 70)), w)),
        (nn.UnsupportedError, "in blocks", lambda: nn.max_pool2d(w, 2)),
        (nn.UnsupportedError, "in blocks", lambda: nn.pad(w, 1)),
        (nn.UnsupportedError, "in blocks", lambda: nn.quantized_concat([w, w])),
        (nn.UnsupportedError, "in blocks", lambda: w[0]),
    ]:
        with pytest.raises(error, match=message):
            attempt()
