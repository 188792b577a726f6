"""Regions of a graph that lie between dequantize and quantize nodes, and so can run on integers.

A layer that takes integers and gives float32 is of the kind "real_layer". It then takes over the bias and the
activation that follow it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._base.dtypes import float32, int8, uint8
from nnops._core.convolution.quantized import DynamicallyQuantized
from nnops._core.convolution.requantization import DYNAMIC, Quants
from nnops._core.map.activations import TABLE, Activation
from nnops._core.quantization import Quantization
from nnops._graph.operators.compositions import unchanged
from nnops._graph.operators.graph import Graph, Node, Value
from nnops._graph.operators.matching import ACTIVATIONS, Pattern, Rewrite, in_place_of, rank, rewritten
from nnops._interop.quantized import QuantizedArray, with_quant
from nnops._ops.convolution import linear
from nnops._ops.requantization import quantized_add
from nnops._runtime.devices import Device


def _parameters(scale: Any, zero_point: Any, axis: int | None) -> Quantization | None:
    """If the integer kernels take them. Several need an `axis`."""
    scale, zero_point = np.ravel(scale), np.ravel(zero_point)
    count = max(scale.size, zero_point.size)
    if zero_point.itemsize != 1 or not {scale.size, zero_point.size} <= {1, count}:
        return None
    if not ((scale > 1e-20) & (scale < 1e20)).all() or (count > 1 and axis is None):
        return None
    return Quantization(scale, zero_point, dtype=zero_point.dtype, axis=axis if count > 1 else None)


def _quantization(node: Node, axis: int | None = None) -> Quantization | None:
    """That of a quantize or dequantize node. It may vary only along `axis`."""
    is_along = axis is not None and node.attributes["axis"] in (axis, axis - rank(node.outputs[0]))
    return _parameters(node.attributes["scale"], node.attributes["zero_point"], axis if is_along else None)


def _retyped(value: Value, dtype: Any) -> Value:
    return Value(dtype, value.shape)


def _moving_integers(graph: Graph) -> Graph:
    """Nodes that only move elements move the integers: a dequantize goes after them, and a quantize before a concat."""
    makers, nodes = dict[Value | None, Node](), list[Node]()
    for node in graph.nodes:
        source, new = makers.get(node.inputs[0]) if node.inputs and not node.is_constant else None, [node]
        if source and source.kind == "dequantize" and node.attributes.get("only_moves"):
            if quant := _quantization(source):
                moved = [_retyped(y, quant.dtype) for y in node.outputs]
                new = [replace(node, inputs=[source.inputs[0], *node.inputs[1:]], outputs=moved)]
                new += map(partial(_applied, source), moved, node.outputs)
        elif source and node.kind == "quantize" and source.attributes.get("only_joins"):
            is_quantized = all(x in makers and makers[x].kind == "dequantize" for x in source.inputs)
            if is_quantized and (quant := _quantization(node)):
                parts = [_retyped(x, quant.dtype) for x in source.reads()]
                new = [*map(partial(_applied, node), source.reads(), parts)]
                new.append(replace(source, inputs=parts, outputs=node.outputs))
        nodes += new
        makers |= {y: made for made in new for y in made.outputs}
    return Graph(graph.inputs, nodes, graph.outputs)


def _applied(node: Node, x: Value, y: Value) -> Node:
    """A quantize or dequantize node, between other values."""
    return replace(node, inputs=[x, *node.inputs[1:]], outputs=[y], is_constant=False)


def _round_trip(node: Node, x: Node) -> list[Node] | None:
    quant = _quantization(x)
    return (
        [in_place_of(node, "", unchanged, x.inputs[:1])] if quant and quant == _quantization(node) else None
    )


def _in_integers(
    function: Callable[..., Any], quants: Sequence[Any], a: Array, b: Array, *bias: Array, **more: Any
) -> Any:
    """`quants` are those of both operands, and of the result or None."""
    first = with_quant(a, DYNAMIC) if quants[0] is DYNAMIC else QuantizedArray(a, quants[0])
    rows = (row if row.ndim == 1 else row.reshape(-1) for row in bias)
    y = function(first, QuantizedArray(b, quants[1]), *rows, out_quant=quants[2], **more)
    return y if quants[2] is None else y.values


def _by_columns(quants: Sequence[Any], x: Array, w: Array, *bias: Array, **more: Any) -> Any:
    return _in_integers(linear, quants, x, w.T, *bias, **more)


def _layer_function(
    layer: Node, x: Quantization, w: Quantization, out: Quantization | None, activation: Activation | None
) -> Callable[..., Any]:
    if layer.attributes["filter_axis"] != 1:
        return partial(_in_integers, layer.attributes["apply"], (x, w, out), activation=activation)
    by_rows = w if w.axis is None else Quantization(w.scale, w.zero_point, dtype=w.dtype, axis=0)
    return partial(_by_columns, (x, by_rows, out), activation=activation)


def _activation_of(node: Node | None) -> Activation | None:
    return node.attributes.get("activation") if node else None


def _integer_sum(node: Node, left: Node, right: Node, clamp: Node | None = None) -> list[Node] | None:
    if None in (quants := [_quantization(step) for step in (left, right, node)]):
        return None
    function = partial(_in_integers, quantized_add, quants, activation=_activation_of(clamp))
    return [in_place_of(node, "quantized_add", function, [left.inputs[0], right.inputs[0]])]


def _integer_pooling(node: Node, pool: Node, x: Node) -> list[Node] | None:
    if None in (quants := [_quantization(x), _quantization(node)]):
        return None
    joined = in_place_of(node, "", partial(pool.attributes["apply"], quants=quants), x.inputs[:1])
    return [_named_after(pool, joined)]


def _named_after(original: Node, node: Node) -> Node:
    return replace(node, name=original.name, label=original.label, operator=original.operator)


def _counts_in(bias: Node, unit: Any) -> bool:
    """Whether a dequantize node takes int32 constants to those multiples of `unit`."""
    values, scale = bias.inputs[0], np.ravel(bias.attributes["scale"])
    if values is None or not values.is_constant or values.dtype != np.int32 or scale.size != unit.size:
        return False
    return not np.any(bias.attributes["zero_point"]) and bool((abs(scale - unit) <= 1e-6 * unit).all())


def _layer_quants(layer: Node, x: Node, w: Node) -> tuple[Quantization, Quantization] | None:
    """A product of two variables would have to pack one of them on every call."""
    image, weights = _quantization(x), _quantization(w, layer.attributes["filter_axis"])
    return (image, weights) if image and weights and (layer.kind == "conv" or w.is_constant) else None


def _integer_layer(
    node: Node, layer: Node, x: Node, w: Node, bias: Node | None = None, clamp: Node | None = None
) -> list[Node] | None:
    """A layer between a dequantize and a quantize needs no floats."""
    quants, out = _layer_quants(layer, x, w), _quantization(node)
    if (
        not quants
        or not out
        or len(layer.reads()) != 2 + (bias is not None)
        or (clamp and _activation_of(layer))
    ):
        return None
    unit = np.ravel(quants[0].scale * quants[1].scale)
    if (abs(np.log2(unit / out.scale)) > 100).any() or (bias and not _counts_in(bias, unit)):
        return None
    function = _layer_function(layer, *quants, out, _activation_of(clamp or layer))
    inputs = [step.inputs[0] for step in (x, w, bias) if step]
    return [_named_after(layer, in_place_of(node, "", function, inputs))]


def _as_real_layer(
    node: Node, layer: Node, x: Quantization, w: Quantization, *inputs: Value | None
) -> list[Node]:
    function = _layer_function(layer, x, w, None, _activation_of(layer))
    return [_named_after(layer, in_place_of(node, "real_layer", function, inputs, **layer.attributes))]


def _real_layer(node: Node, layer: Node, x: Node, w: Node) -> list[Node] | None:
    """A layer whose result stays float32 can still sum integers."""
    quants = _layer_quants(layer, x, w)
    return (
        _as_real_layer(node, layer, *quants, x.inputs[0], w.inputs[0], *layer.reads()[2:]) if quants else None
    )


def _dynamic_layer(
    quantizers: Mapping[Value, Node],
    node: Node,
    layer: Node,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
) -> list[Node] | None:
    """A product of integers, converted and scaled, whose input was quantized by its own range."""
    quantizer, (x_zero_point, w_zero_point) = quantizers.get(x), (*layer.inputs[2:], None, None)[:2]
    if (
        not quantizer
        or list(quantizer.outputs) != [x, x_scale, x_zero_point]
        or node.outputs[0].dtype != float32
    ):
        return None
    zero_point = np.zeros((), w.dtype) if w_zero_point is None else w_zero_point.data
    shape: Any = w.shape
    if zero_point is None or w_scale.data is None or not w.is_constant or w.dtype not in (int8, uint8):
        return None
    axis = layer.attributes["filter_axis"]
    # A row of scales spreads along the result's last axis.
    scales = [(), (1,), *[(shape[axis],)] * (layer.attributes["channel_axis"] == -1)]
    if w_scale.shape not in scales or zero_point.shape not in ((), (1,), (shape[axis],)) or 0 in shape:
        return None
    quant, real = _parameters(w_scale.data, zero_point, axis), quantizer.reads()[0]
    if not quant or real.dtype != float32:
        return None
    fits = Quants(DYNAMIC, quant, None).largest_sum(np.prod(shape) // shape[axis]) < 2**31
    return _as_real_layer(node, layer, DYNAMIC, quant, real, w) if fits else None


def _followed_by(node: Node, layer: Node, *bias: Value) -> list[Node]:
    attributes = {**layer.attributes, "activation": _activation_of(node)}
    function = partial(layer.function, activation=_activation_of(node))
    merged = in_place_of(node, layer.kind, function, [*layer.inputs, *bias], **attributes)
    names = dict(name=f"{layer.name}, {node.name}", operator=f"{layer.operator}+{node.operator}")
    return [replace(merged, label=layer.label, **names)]  # type: ignore[arg-type]


def _bias(node: Node, layer: Node, terms: Value) -> list[Node] | None:
    w, axis = layer.reads()[1], layer.attributes["channel_axis"]
    if len(layer.inputs) > 2 or _activation_of(layer) or not (w.shape and terms.is_constant):
        return None
    filters = w.shape[layer.attributes["filter_axis"]]
    row = (filters,) if axis == -1 else (filters, *[1] * (rank(w) - 2))
    is_per_filter = terms.shape == row or (axis == 1 and terms.shape == (1, *row))
    return _followed_by(node, layer, terms) if is_per_filter and terms.dtype == float32 else None


def _activation(node: Node, layer: Node) -> list[Node] | None:
    return None if _activation_of(layer) else _followed_by(node, layer)


def _perhaps_clamped(patterns: list[Pattern]) -> list[Pattern]:
    return [*patterns, *((f"{name}:clamp", patterns) for name, row in TABLE.items() if row.is_clamp)]


_LAYERS: list[Any] = [(f"{kind}:layer", ("dequantize:x",), ("dequantize:w",)) for kind in ("conv", "linear")]
_WITH_BIAS: list[Any] = [(*layer, ("dequantize:bias",)) for layer in _LAYERS]
_SUM = "add", ("dequantize:left",), ("dequantize:right",)
_PRODUCT = [(f"{kind}:layer", "x", "w") for kind in ("conv_integer", "matmul_integer")]
_DYNAMIC = "multiply", ("cast", _PRODUCT), ("multiply", "x_scale", "w_scale")

REGIONS: list[tuple[Pattern, Rewrite]] = [
    (("quantize", ("dequantize:x",)), _round_trip),
    (("quantize", _perhaps_clamped([_SUM])), _integer_sum),
    (("quantize", ("average_pool:pool", ("dequantize:x",))), _integer_pooling),
    (("quantize", _perhaps_clamped([*_WITH_BIAS, *_LAYERS])), _integer_layer),
]
FUSIONS: list[tuple[Pattern, Rewrite]] = [
    (("add", ("real_layer:layer",), "terms"), _bias),
    ([(name, ("real_layer:layer",)) for name in ACTIVATIONS], _activation),
]


def join_quantized(graph: Graph, device: Device) -> Graph:
    quantizers = {node.outputs[0]: node for node in graph.nodes if node.kind == "dynamic_quantize_linear"}
    if not quantizers and not any(node.kind == "dequantize" or node.graphs for node in graph.nodes):
        return graph
    real_layers: list[tuple[Pattern, Rewrite]] = [(_LAYERS, _real_layer)]
    if DynamicallyQuantized in device._backend.algorithms:
        real_layers.append((_DYNAMIC, partial(_dynamic_layer, quantizers)))
    graph = rewritten(rewritten(_moving_integers(graph), REGIONS), real_layers)
    return rewritten(graph, FUSIONS, only_private=True)
