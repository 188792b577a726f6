"""Quantization, QuantizedArray, quantize and dequantize, and the fixed-point arithmetic of requantizing."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from helpers import DATA, any_values, assert_equal, normal, numbers_in, poisoned, put

import nnops as nn
from nnops._api.operands import mapped
from nnops._core.quantization import fixed_point, requantized

QUANTS = {
    "int8": nn.Quantization(0.013, -7),
    "uint8": nn.Quantization(0.021, 131, dtype=nn.uint8),
    "int16": nn.Quantization(6e-5, 300, dtype=nn.int16),
    "channels": nn.Quantization([0.01, 0.5, 0.03], [4, -128, 127], axis=-2),
}


def parameters(quant):
    shape = () if quant.axis is None else (-1, 1)
    return np.reshape(quant.scale, shape).astype(np.float32), np.reshape(quant.zero_point, shape)


@pytest.mark.parametrize("name", QUANTS)
def test_quantize_and_dequantize_follow_their_formulas(device, name):
    quant, x = QUANTS[name], 2 * normal((5, 3, 37))
    (scale, zero_point), limits = parameters(quant), np.iinfo(quant.dtype)
    exact = np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)
    q = nn.quantize(*put(device, x), quant)
    assert (q.quant, q.shape, q.dtype, q.device) == (quant, x.shape, quant.dtype, nn.Device(device))
    assert_equal(q.values, exact, quant.dtype)
    assert_equal(nn.dequantize(q), (exact - zero_point).astype(np.float32) * scale, np.float32)

    out = nn.QuantizedArray(poisoned(x.shape, quant.dtype, device), quant)
    assert nn.quantize(*put(device, x), quant, out=out) is out
    assert_equal(out.values, exact)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_ties_round_to_even_before_the_zero_point_and_nan_becomes_it(device, dtype):
    x = np.array([0.25, 0.75, -0.25, -0.75, np.nan, np.inf, -np.inf], dtype)
    assert nn.quantize(*put(device, x), nn.Quantization(0.5, 3)).values.tolist() == [3, 5, 3, 1, 3, 127, -128]


def test_empty_and_scalar_arrays(device):
    for shape in [(0, 3), ()]:
        q = nn.quantize(nn.ones(shape, dtype=nn.float32, device=device), nn.Quantization(0.25))
        assert_equal(nn.dequantize(q), np.ones(shape), np.float32)


@pytest.mark.parametrize("total_dtype", ["int32", "int64"])
def test_requantizing_rounds_the_exact_product_once(device, total_dtype):
    rng, bits = np.random.default_rng(0), np.iinfo(total_dtype).bits
    totals = any_values((4000,), total_dtype) >> rng.integers(bits // 64, bits, 4000).astype(total_dtype)
    ratios = 2.0 ** rng.uniform(-3, 19, 4000) / np.maximum(np.abs(totals.astype(float)), 1)
    halves = np.arange(1000) % (bits - 8)  # ties, and their neighbours
    totals[:1000] = ((2 * rng.integers(-20, 20, 1000) + 1) << halves) + rng.integers(-1, 2, 1000)
    ratios[:1000] = 0.5 ** (halves + 1)
    ratios[-3:] = 1e30, 1e-30, 1 - 2.0**-40
    multipliers, shifts = fixed_point(ratios)
    usual = (ratios > 2.0**-44) & (ratios < 2**17)
    np.testing.assert_allclose(np.ldexp(multipliers, -shifts)[usual], ratios[usual], rtol=2**-31)
    products = zip(totals.tolist(), multipliers.tolist(), shifts.tolist(), strict=True)
    exact = [min(max(round(Fraction(t * m, 2**s)) - 9, -32768), 32767) for t, m, s in products]
    assert_equal(
        mapped(requantized, *put(device, totals, multipliers, shifts), np.int16(-9)), exact, np.int16
    )


def test_specs_carry_their_quantization(device):
    quant = QUANTS["channels"]
    spec = nn.infer(nn.quantize, nn.ArraySpec((3, 4), device=device), quant)
    assert spec == nn.ArraySpec((3, 4), device=device, quant=quant) != nn.ArraySpec((3, 4), nn.int8, device)
    assert nn.infer(nn.dequantize, spec) == nn.ArraySpec((3, 4), nn.float32, device)
    assert nn.explain(nn.dequantize, spec).steps[0].operator == "dequantize"
    assert numbers_in(nn.validate(nn.quantize, nn.ArraySpec((5, 4), device=device), quant).reason) >= {3, 5}
    with pytest.raises(nn.DTypeError, match=r"float32.*int8"):
        nn.ArraySpec((3, 4), nn.float32, quant=quant)


def test_views_and_copies_keep_the_quantization(device):
    values = any_values((2, 6), "int8")
    q = nn.QuantizedArray(values, QUANTS["int8"]).to_device(device)
    for result, exact in [(q.reshape(3, 4), values.reshape(3, 4)), (q[1, ::2], values[1, ::2])]:
        assert (result.quant, result.device) == (q.quant, q.device)
        assert_equal(result.values, exact)
    with pytest.raises(nn.UnsupportedError, match="per tensor"):
        nn.QuantizedArray(values.reshape(3, 4), QUANTS["channels"]).reshape(-1)


def test_pickles_open(device):
    stored = pickle.loads((DATA / "quantized-1.pickle").read_bytes())
    for q in (stored, pickle.loads(pickle.dumps(stored.to_device(device)))):
        assert q.quant == nn.Quantization([0.5, 0.25], [128, 3], dtype=nn.uint8, axis=1)
        assert nn.dequantize(q).tolist() == [[1, -0.5]]
    assert q.device == nn.Device(device)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "scale must be from", lambda: nn.Quantization(0)),
        (ValueError, "scale must be from", lambda: nn.Quantization([1, np.nan], axis=0)),
        (ValueError, "-128 to 127, got 128", lambda: nn.Quantization(1, 128)),
        (ValueError, "an integer", lambda: nn.Quantization(1, 0.5)),
        (ValueError, "need an axis", lambda: nn.Quantization([1, 2])),
        (nn.ShapeError, "2 scales but 3", lambda: nn.Quantization([1, 2], [1, 2, 3], axis=0)),
        (nn.DTypeError, "int8, uint8 or int16", lambda: nn.Quantization(1, dtype=nn.int32)),
        (nn.DTypeError, "uint8.*int8", lambda: nn.QuantizedArray(np.ones(2, np.uint8), QUANTS["int8"])),
        (nn.DTypeError, "float64.*int8", lambda: nn.QuantizedArray([0.5], QUANTS["int8"])),
        (ValueError, "from -128 to 127, got 300", lambda: nn.QuantizedArray([300], QUANTS["int8"])),
        (ValueError, "must be a Quantization", lambda: nn.quantize([1.0], 0.5)),
        (nn.DTypeError, "must be a QuantizedArray", lambda: nn.dequantize(np.ones(2, np.int8))),
        (
            nn.DTypeError,
            "out is not quantized",
            lambda: nn.quantize([1.0], QUANTS["int8"], out=np.ones(1, "i1")),
        ),
    ],
)
def test_bad_arguments_are_named(error, words, call):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("function", [nn.exp, nn.asarray, np.asarray, nn.softmax, lambda q: nn.ones(2) + q])
def test_what_does_not_know_quantized_arrays_says_so(function):
    with pytest.raises(nn.DTypeError, match=r"nn\.dequantize"):
        function(nn.QuantizedArray([1, 2], QUANTS["int8"]))
