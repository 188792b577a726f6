"""Runs of nodes that stand for one operator, which exporters spell out. One table serves every format."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._base.arguments import axis_indices
from nnops._base.dtypes import float32, float64, widened
from nnops._core.map.activations import Activation
from nnops._core.quantization import Quantization
from nnops._graph.operators.compositions import log_sum_exp, tanh_gelu
from nnops._graph.operators.graph import Graph, Node, Value
from nnops._graph.operators.matching import Pattern, Rewrite, in_place_of, rank, rewritten, scalar
from nnops._interop.quantized import QuantizedArray
from nnops._ops.activations import gelu, hard_swish, silu
from nnops._ops.normalization import layer_norm
from nnops._ops.requantization import quantized_add


def _product(a: Pattern, b: Pattern, c: Pattern) -> list[Pattern]:
    """Of three factors, grouped in any way."""
    return [("multiply", ("multiply", p, q), r) for p, q, r in ((a, b, c), (a, c, b), (b, c, a))]


def _over(x: Pattern, divisor: float) -> list[Pattern]:
    return [("divide", x, divisor), ("multiply", x, 1 / divisor)]


def _activation(
    name: Any, function: Callable[..., Any], node: Node, x: Value, **others: Any
) -> list[Node] | None:
    if x.dtype not in (float32, float64):
        return None
    return [in_place_of(node, name, function, [x], activation=Activation(name))]


def _tanh_gelu(node: Node, x: Value) -> list[Node] | None:
    return [in_place_of(node, "tanh_gelu", tanh_gelu, [x])] if x.dtype in (float32, float64) else None


def _reduced_log_sum_exp(x: Array, axes: Sequence[int] | None, keepdims: bool) -> Array:
    chosen = tuple(range(x.ndim)) if axes is None else axis_indices(axes, x.ndim)
    y = log_sum_exp(x.astype(widened(x.dtype), copy=False), chosen).astype(x.dtype, copy=False)
    return y if keepdims else y.squeeze(chosen)


def _log_sum_exp(node: Node, x: Value, total: Node) -> list[Node]:
    """Step by step, small terms are lost and large ones overflow. ONNX spells LogSoftmax out like this."""
    return [in_place_of(node, "log_sum_exp", partial(_reduced_log_sum_exp, **total.attributes), [x])]


def _normalized(x: Array, scale: Array | None = None, bias: Array | None = None, *, eps: float) -> Any:
    if all(terms is None or terms.shape == x.shape[-1:] for terms in (scale, bias)):
        return layer_norm(x, scale, bias, eps=eps)
    y = layer_norm(x, eps=eps) * scale
    return y if bias is None else y + bias


def _as_layer_norm(node: Node, inputs: Sequence[Value | None], eps: float) -> list[Node]:
    return [in_place_of(node, "layer_norm", partial(_normalized, eps=eps), inputs, eps=eps)]


def _layer_norm(
    node: Node, x: Value, eps: Value, mean: Node, variance: Node, mean_again: Node
) -> list[Node] | None:
    is_of_last_axis = all(
        step.attributes["keepdims"] and step.attributes["axes"] in ((-1,), (rank(x) - 1,))
        for step in (mean, variance, mean_again)
    )
    if is_of_last_axis and 0 <= scalar(eps) < math.inf and rank(eps) <= max(rank(x), 1):
        return _as_layer_norm(node, [x], scalar(eps))
    return None


def _affine_norm(node: Node, norm: Node, terms: Value) -> list[Node] | None:
    """A layer norm that has its input alone takes a scale, and then a bias."""
    if len(norm.inputs) == 1 + (node.kind == "add") and terms.is_constant and rank(terms) == 1:
        return _as_layer_norm(node, [*norm.inputs, terms], norm.attributes["eps"])
    return None


def _quantization(node: Node, axis: int | None = None) -> Quantization | None:
    """That of a quantize or dequantize node, if the integer kernels take it. It may vary only along `axis`."""
    scale, zero_point = np.ravel(node.attributes["scale"]), np.ravel(node.attributes["zero_point"])
    if zero_point.itemsize != 1 or zero_point.size not in (1, scale.size) or not scale.size:
        return None
    if not ((scale > 1e-20) & (scale < 1e20)).all():
        return None
    if scale.size == 1:
        return Quantization(scale.item(), zero_point.item(), dtype=zero_point.dtype)
    if axis is None or node.attributes["axis"] != axis:
        return None
    return Quantization(scale, zero_point, dtype=zero_point.dtype, axis=axis)


def _in_integers(
    function: Callable[..., Any], quants: Sequence[Any], a: Array, b: Array, *bias: Array
) -> Any:
    return function(
        QuantizedArray(a, quants[0]), QuantizedArray(b, quants[1]), *bias, out_quant=quants[2]
    ).values


def _integer_sum(node: Node, left: Node, right: Node) -> list[Node] | None:
    if None in (quants := [_quantization(step) for step in (left, right, node)]):
        return None
    function = partial(_in_integers, quantized_add, quants)
    return [in_place_of(node, "quantized_add", function, [left.inputs[0], right.inputs[0]])]


def _integer_conv(node: Node, layer: Node, x: Node, w: Node, bias: Node | None = None) -> list[Node] | None:
    """A convolution between a dequantize and a quantize needs no floats."""
    quants = [_quantization(x), _quantization(w, layer.attributes["filter_axis"]), _quantization(node)]
    if None in quants or layer.attributes["activation"] or len(layer.reads()) != 2 + (bias is not None):
        return None
    unit = np.multiply(np.ravel(x.attributes["scale"]), np.ravel(w.attributes["scale"]), dtype=float64)
    if (abs(np.log2(unit / np.ravel(node.attributes["scale"]))) > 100).any() or (
        bias and not _counts_in(bias, unit)
    ):
        return None
    inputs = [step.inputs[0] for step in (x, w, bias) if step]
    joined = in_place_of(node, "", partial(_in_integers, layer.attributes["apply"], quants), inputs)
    return [replace(joined, name=layer.name, label=layer.label, operator=layer.operator)]


def _counts_in(bias: Node, unit: Any) -> bool:
    """Whether a dequantize node takes int32 constants to those multiples of `unit`."""
    values, scale = bias.inputs[0], np.ravel(bias.attributes["scale"])
    if values is None or not values.is_constant or values.dtype != np.int32 or scale.size != unit.size:
        return False
    return not np.any(bias.attributes["zero_point"]) and np.allclose(scale, unit, rtol=1e-6, atol=0)


def _hard_swish(node: Node, x: Value, gate: Node) -> list[Node] | None:
    is_relu6 = gate.attributes["activation"] in (Activation("relu6"), Activation("clip", min=0, max=6))
    return _activation("hard_swish", hard_swish, node, x) if is_relu6 else None


_CUBE = [("power", "x", 3), ("multiply", "x", [("multiply", "x", "x"), ("square", "x")])]
_TANH_ARGUMENT = "multiply", ("add", "x", ("multiply", _CUBE, 0.044715)), math.sqrt(2 / math.pi)
_GATE = [(f"{kind}:gate", ("add", "x", 3)) for kind in ("clip", "relu6")]
_CENTERED, _CENTERED_AGAIN = (("subtract", "x", (f"mean:{name}", "x")) for name in ("mean", "mean_again"))
_SQUARES = [
    ("power", _CENTERED_AGAIN, 2),
    ("square", _CENTERED_AGAIN),
    ("multiply", _CENTERED_AGAIN, _CENTERED),
    ("squared_difference", "x", ("mean:mean_again", "x")),
]
_VARIANCE = "add", ("mean:variance", _SQUARES), "eps"
_CONV = "conv:layer", ("dequantize:x",), ("dequantize:w",)

IDIOMS: list[tuple[Pattern, Rewrite]] = [
    (_product("x", ("add", ("erf", _over("x", math.sqrt(2))), 1), 0.5), partial(_activation, "gelu", gelu)),
    (_product("x", ("add", ("tanh", _TANH_ARGUMENT), 1), 0.5), _tanh_gelu),
    (("multiply", "x", ("sigmoid", "x")), partial(_activation, "silu", silu)),
    (("multiply", "x", ("hard_sigmoid", "x")), partial(_activation, "hard_swish", hard_swish)),
    ([*_over(("multiply", "x", _GATE), 6), ("multiply", "x", _over(_GATE, 6))], _hard_swish),
    (("log", ("sum:total", ("exp", "x"))), _log_sum_exp),
    (
        [("divide", _CENTERED, ("sqrt", _VARIANCE)), ("multiply", _CENTERED, ("rsqrt", _VARIANCE))],
        _layer_norm,
    ),
    ([(kind, ("layer_norm:norm",), "terms") for kind in ("multiply", "add")], _affine_norm),
    (("quantize", ("add", ("dequantize:left",), ("dequantize:right",))), _integer_sum),
    (("quantize", [(*_CONV, ("dequantize:bias",)), _CONV]), _integer_conv),
]


def join_idioms(graph: Graph) -> Graph:
    return rewritten(graph, IDIOMS)
