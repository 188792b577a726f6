"""Regions of a graph that lie between dequantize and quantize nodes, and so can run on integers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._base.dtypes import float64
from nnops._core.quantization import Quantization
from nnops._graph.operators.graph import Graph, Node
from nnops._graph.operators.matching import Pattern, Rewrite, in_place_of, rewritten
from nnops._interop.quantized import QuantizedArray
from nnops._ops.requantization import quantized_add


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


_CONV = "conv:layer", ("dequantize:x",), ("dequantize:w",)

REGIONS: list[tuple[Pattern, Rewrite]] = [
    (("quantize", ("add", ("dequantize:left",), ("dequantize:right",))), _integer_sum),
    (("quantize", [(*_CONV, ("dequantize:bias",)), _CONV]), _integer_conv),
]


def join_quantized(graph: Graph) -> Graph:
    return rewritten(graph, REGIONS)
