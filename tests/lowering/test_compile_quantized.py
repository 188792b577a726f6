"""Compiled functions of quantized arrays give the very bits of their eager calls."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import any_values, assert_equal, normal, positive, put
from internals import checked_memory

import nnops as nn
from nnops._ops import quantized_addition
from nnops.cpu.convolution import dots
from nnops.cpu.runtime import target

X, INNER, SUM = nn.Quantization(0.02, -37), nn.Quantization(0.05, 5), nn.Quantization(0.06, -101)


def layer(filters, size, channels, out_quant, device, **options):
    w = any_values((filters, size, size, channels), "int8")
    quant = nn.Quantization((positive((filters,)) + 1) / (150 * size * channels**0.5), axis=0)
    return nn.Conv2d(
        nn.QuantizedArray(w, quant),
        normal((filters,)),
        padding="same",
        out_quant=out_quant,
        device=device,
        **options,
    )


def residual_network(channels, device):
    first, second = layer(channels, 1, channels, INNER, device), layer(channels, 1, channels, X, device)
    last = layer(8, 1, 2 * channels, INNER, device)

    def network(values):
        x = first(nn.QuantizedArray(values, X))
        total = nn.quantized_add(second(x), x, out_quant=SUM, activation="relu6")
        pooled = nn.max_pool2d(total, 2, stride=1, padding="same")
        return last(nn.quantized_concat([pooled, total], -1)).values

    return network


@pytest.mark.parametrize("dot", [None, dots.MIXED_BYTES], ids=["own", "vnni"])
def test_a_sum_joins_its_layer_and_inputs_are_stored_as_they_are_read(dot, monkeypatch):
    if dot:
        monkeypatch.setattr(dots, "byte_dot", lambda host: dot)
        monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
    for channels in (28, 30):  # a tile overhangs the residual, which is whole words or is not
        network, x = residual_network(channels, "cpu"), nn.asarray(any_values((2, 5, 7, channels), "int8"))
        expected, compiled = network(x), nn.compile(network)
        assert len(np.unique(expected)) > 50
        with checked_memory():
            assert_equal(compiled(x), expected)
        for _ in range(3):
            assert_equal(compiled(x), expected)
        steps = nn.explain(compiled, x).steps
        assert any(step.operator.endswith("+quantized_add") for step in steps) == (channels == 28)
        if dot:
            assert steps[-1].inputs[0].startswith("uint8")


def test_opencl_gives_the_same_bits(cl):
    x = any_values((2, 5, 7, 28), "int8")
    assert_equal(nn.compile(residual_network(28, cl))(*put(cl, x)), residual_network(28, "cpu")(x))


@pytest.mark.parametrize(
    "scales", [(0.02, 0.03, 0.04), (0.25, 0.75, 0.5), (1, 1e-7, 2), (14.9, 14.9, 1), (0.002, 0.003, 1)]
)
def test_every_sum_of_two_bytes_rounds_its_fixed_point_value_to_even(scales):
    a, b = np.arange(-128, 128).astype(np.int8)[:, None], np.arange(256).astype(np.uint8)
    quants = nn.Quantization(scales[0], 127), nn.Quantization(scales[1], 3, dtype=nn.uint8)
    out_quant = nn.Quantization(scales[2], -7)
    a_weight, b_weight, shift = map(int, quantized_addition._weights(*scales[:2], step=scales[2]))
    totals = (a.astype(np.int64) - 127) * a_weight + (b.astype(np.int64) - 3) * b_weight
    expected = np.vectorize(lambda total: round(Fraction(int(total), 2**shift)))(totals)
    y = nn.quantized_add(*map(nn.QuantizedArray, (a, b), quants), out_quant=out_quant)
    assert_equal(y.values, (expected - 7).clip(-128, 127))


def test_sums_in_one_word_give_the_same_results():
    rng, formulas = np.random.default_rng(0), []
    a, b = np.arange(-128, 128).astype(np.int8)[:, None], np.arange(-128, 128).astype(np.int8)
    for _ in range(12):
        quants = [nn.Quantization(rng.uniform(0.01, 0.1), rng.integers(-128, 128)) for _ in range(3)]
        a_weight, b_weight, shift = map(
            int, quantized_addition._weights(*(q.scale for q in quants[:2]), step=quants[2].scale)
        )
        totals = (a - float(quants[0].zero_point)) * a_weight + (b - float(quants[1].zero_point)) * b_weight
        y = nn.quantized_add(*map(nn.QuantizedArray, (a, b), quants), out_quant=quants[2])
        assert_equal(y.values, (np.rint(totals / 2**shift) + quants[2].zero_point).clip(-128, 127))
        formulas.append(quantized_addition.addition(*quants, None)[0])
    assert formulas.count(quantized_addition._short_sum) > 6


@pytest.mark.parametrize("lacks", ["", "avx512vbmi", "avx512", "avx"])
def test_a_quantized_activation_is_a_table(lacks, monkeypatch):
    def activate(values, scale):
        return nn.quantize(
            nn.hard_swish(nn.dequantize(nn.QuantizedArray(values, X))), nn.Quantization(scale)
        ).values

    host = target.host()
    features = host.features.replace(f"+{lacks}", f"-{lacks}") if lacks else host.features
    monkeypatch.setattr(target, "host", lambda: host._replace(features=features))
    monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
    x, compiled = any_values((40, 200), "int8"), nn.compile(activate)
    for view in x, x[:, :115], x[::-1, ::2], x.T:
        for scale in 0.02, 0.03:
            real = (view - np.float32(X.zero_point)) * np.float32(X.scale)
            real *= (real + 3).clip(0, 6) * np.float32(1 / 6)
            for _ in range(3):
                assert_equal(compiled(view, scale), np.rint(real / np.float32(scale)).clip(-128, 127))
    assert nn.explain(compiled, x, 0.02).algorithm == "table"


@pytest.mark.parametrize(
    ("filters", "size", "groups", "dtype"), [(80, 1, 1, nn.uint8), (19, 3, 1, nn.int8), (20, 3, 20, nn.int8)]
)
def test_a_layer_looks_its_own_results_up(filters, size, groups, dtype):
    first = layer(filters, size, 20 // groups, INNER, "cpu", groups=groups)
    second, quant = layer(8, 1, filters, X, "cpu"), nn.Quantization(0.03, 20, dtype=dtype)

    def network(values):
        y = first(nn.QuantizedArray(values, X))
        return second(nn.quantize(nn.hard_swish(nn.dequantize(y)), quant)).values

    x, compiled = nn.asarray(any_values((2, 5, 7, 20), "int8")), nn.compile(network)
    with checked_memory():
        assert_equal(compiled(x), expected := network(x))
    assert len(np.unique(expected)) > 50
    host, steps = target.host(), nn.explain(compiled, x).steps
    if not host.has_amx:
        assert len(steps) == (2 if host.has("avx512vbmi") and host.vector_bytes == 64 else 3)


def test_a_bias_that_is_added_in_integers_joins_its_layer():
    first = layer(28, 1, 20, INNER, "cpu")

    def network(values, bias):
        return nn.quantized_add(
            first(nn.QuantizedArray(values, X)), nn.QuantizedArray(bias, X), out_quant=SUM
        ).values

    x, bias = nn.asarray(any_values((2, 5, 7, 20), "int8")), nn.asarray(any_values((28,), "int8"))
    with checked_memory():
        assert_equal(nn.compile(network)(x, bias), network(x, bias))
    assert len(nn.explain(nn.compile(network), x, bias).steps) == 1
