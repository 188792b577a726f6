"""One good call of every public operator and layer, for tests that need no reference."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import any_values, normal, positive
from samples import SAMPLES

import nnops as nn

QUANT = nn.Quantization(0.05, 3)


class Call(NamedTuple):
    function: Callable
    arrays: tuple
    options: dict

    def __call__(self, *arrays, **options):
        """The results, as a list of NumPy arrays."""
        result = self.function(*arrays, **self.options | options)
        parts = result if isinstance(result, tuple) else [result]
        parts = [leaf for part in parts for leaf in (part if isinstance(part, tuple) else [part])]
        return [np.asarray(part.values if isinstance(part, nn.QuantizedArray) else part) for part in parts]


def _layer(kind):
    return lambda x, w, bias, **options: kind(w, bias, **options)(x)


def _quantized(values):
    return nn.QuantizedArray(values, QUANT)


def _calls():
    def call(name, *arrays, function=None, **options):
        return name, Call(function or getattr(nn, name), arrays, options)

    image, bias = SAMPLES["conv2d"].arrays[::2]
    steps = any_values(image.shape, np.int8)
    for name, sample in SAMPLES.items():
        yield call(name, *sample.arrays, **sample.options)
    for rank in (1, 2, 3):
        x, w = normal((2, *(4, 6, 8)[-rank:], 5)), normal((5, *[3] * rank, 5))
        for name, layer in ("conv", "Conv"), ("conv_transpose", "ConvTranspose"):
            yield call(f"{name}{rank}d", x, w, bias, padding=1)
            yield call(kind := f"{layer}{rank}d", x, w, bias, function=_layer(getattr(nn, kind)), padding=1)
        for kind in ("max", "avg", "l2"):
            yield call(f"{kind}_pool{rank}d", x, window=3, stride=1, padding=1)
            yield call(f"adaptive_{kind}_pool{rank}d", x, size=3)
            yield call(f"global_{kind}_pool", x)
    for layer, name in ("DepthwiseConv2d", "depthwise_conv2d"), ("Linear", "linear"):
        yield call(layer, *SAMPLES[name].arrays, function=_layer(getattr(nn, layer)), **SAMPLES[name].options)
    for name in "elu gelu hard_sigmoid hard_swish leaky_relu relu6 sigmoid silu softplus".split():  # noqa: SIM905
        yield call(name, image)
    yield call("affine", image, a=2.0, b=1.0)
    yield call("scaled_tanh", image, a=2.0, b=0.5)
    yield call("pad", image, pad_width=1, mode="reflect")
    yield call("depth_to_space", normal((2, 3, 4, 8)), block=2)
    yield call("quantize", image, quant=QUANT)
    yield call("dequantize", steps, function=lambda q: nn.dequantize(_quantized(q)))
    yield call(
        "quantized_add",
        steps,
        steps[::-1].copy(),
        function=lambda a, b, **options: nn.quantized_add(_quantized(a), _quantized(b), **options),
        out_quant=QUANT,
    )
    yield call(
        "quantized_concat",
        steps,
        steps[::-1].copy(),
        function=lambda *parts, **options: nn.quantized_concat(list(map(_quantized, parts)), **options),
        out_quant=nn.Quantization(0.1),
    )
    rows, indices = normal((6, 20)), np.array([[5], [0], [5], [2]])
    yield call("gather_nd", rows, indices)
    yield call("scatter_nd", rows, indices, normal((4, 20)), reduction="add")
    yield call("grid_sample", image, normal((len(image), 3, 5, 2)))
    yield call("top_k", rows, k=3)
    corners = positive((30, 2))
    yield call("non_max_suppression", np.hstack([corners, corners + 1]), normal((30,)), max_boxes=9)
    yield call("lstm", normal((4, 2, 5)), normal((12, 5)), normal((12, 3)), normal((12,)))


CALLS = dict(_calls())
each_operator = pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))


def public_operators():
    """The public names that `_ops` defines, but for those that ask about other calls."""
    asking = {"introspection", "explanation", "spec", "tuning"}
    for name in nn.__all__:
        thing = getattr(nn, name)
        code = getattr(inspect.unwrap(thing.__init__ if isinstance(thing, type) else thing), "__code__", None)
        if code and (path := Path(code.co_filename)).parent.name == "_ops" and path.stem not in asking:
            yield name
