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
from nnops._core.expression import Expr
from nnops._core.map.activations import TABLE, Activation
from nnops._core.map.table import is_byte
from nnops._core.matmul.problem import IntegerMatMul
from nnops._core.quantization import Quantization, dequantized, quantized
from nnops._graph.operators.compositions import unchanged
from nnops._graph.operators.graph import Graph, Node, Value
from nnops._graph.operators.matching import (
    ACTIVATIONS,
    Pattern,
    Rewrite,
    in_place_of,
    merged_into,
    rank,
    rewritten,
)
from nnops._graph.operators.tables import join_tables
from nnops._interop.quantized import QuantizedArray, with_quant
from nnops._ops.convolution import linear
from nnops._ops.integer_products import MAX_DEPTH, centered_matmul, rescaled, rescaled_product, with_terms
from nnops._ops.quantized_addition import addition, adds_in_words
from nnops._runtime.devices import CPU, Device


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
    is_same = quant and quant == _quantization(node)
    return [in_place_of(node, "identity", unchanged, x.inputs[:1])] if is_same else None


def _shape_of_integers(node: Node, x: Node) -> list[Node] | None:
    return [replace(node, inputs=x.inputs[:1])] if len(node.inputs) == 1 else None


def _terms(quant: Quantization) -> tuple[np.generic, np.generic]:
    return np.float32(quant.scale), quant.dtype.type(quant.zero_point)


def _conversion(node: Node) -> list[Node] | None:
    """A quantize or a dequantize node whose parameters are ready, and needn't be looked at in each call."""
    if (quant := _quantization(node)) is None:
        return None
    function = partial(with_terms, quantized if node.kind == "quantize" else dequantized, _terms(quant))
    return [in_place_of(node, node.kind, function, node.inputs[:1], **node.attributes)]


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


def _added(quants: Sequence[Any], activation: Activation | None, a: Array, b: Array) -> Array:
    return with_terms(*addition(quants[0], quants[1], quants[2], activation), a, b)


def _sum_of_reals(a: Expr, b: Expr, *terms: Expr) -> Expr:
    return quantized(dequantized(a, *terms[:2]) + dequantized(b, *terms[2:4]), *terms[4:])


def _integer_sum(node: Node, left: Node, right: Node, clamp: Node | None = None) -> list[Node] | None:
    quants: Any = [_quantization(step) for step in (left, right, node)]
    if None in quants:
        return None
    function = partial(_added, quants, _activation_of(clamp))
    if not clamp and not adds_in_words(*quants):
        function = partial(with_terms, _sum_of_reals, [term for quant in quants for term in _terms(quant)])
    return [in_place_of(node, "quantized_add", function, [left.inputs[0], right.inputs[0]])]


def _integer_pooling(node: Node, pool: Node, x: Node) -> list[Node] | None:
    if None in (quants := [_quantization(x), _quantization(node)]):
        return None
    joined = in_place_of(node, "", partial(pool.attributes["apply"], quants=quants), x.inputs[:1])
    return [_named_after(pool, joined)]


def _matmul(flips: Sequence[bool], terms: Sequence[Any], a: Array, b: Array) -> Array:
    a, b = (x.mT if is_flipped else x for x, is_flipped in zip((a, b), flips, strict=True))
    if a.ndim and a.shape[-1] > MAX_DEPTH:
        sums = (a.astype(float32) - terms[0]) @ (b.astype(float32) - terms[1])
    else:
        sums = centered_matmul(a, b, *terms[:2])
    return with_terms(rescaled, terms[2:], sums)


def _integer_product(
    node: Node, product: Node, inputs: Sequence[Any], quants: Sequence[Any]
) -> list[Node] | None:
    """Of two variables, as matrices or by elements. `quants` are theirs and the result's."""
    if not all(quant and quant.axis is None and is_byte(quant.dtype) for quant in quants):
        return None
    a_zero, b_zero, zero_point = (quant.dtype.type(quant.zero_point) for quant in quants)
    if not 1e-30 < (ratio := quants[0].scale * quants[1].scale / quants[2].scale) < 1e30:
        return None
    terms, flips = (a_zero, b_zero, np.float32(ratio), zero_point), product.attributes.get("flips")
    function = partial(_matmul, flips, terms) if flips else partial(with_terms, rescaled_product, terms)
    return [_named_after(product, in_place_of(node, "", function, inputs))]


def _between_conversions(node: Node, product: Node, left: Node, right: Node) -> list[Node] | None:
    quants = [_quantization(step) for step in (left, right, node)]
    return _integer_product(node, product, [left.inputs[0], right.inputs[0]], quants)


def _as_the_file_says(node: Node) -> list[Node] | None:
    return _integer_product(node, node, node.inputs, [x.quant for x in (*node.reads(), *node.outputs)])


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
    if not (quants := _layer_quants(layer, x, w)):
        return None
    return _as_real_layer(node, layer, *quants, x.inputs[0], w.inputs[0], *layer.reads()[2:])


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
    function = partial(layer.function, activation=(activation := _activation_of(node)))
    return [merged_into(layer, node, function, [*layer.inputs, *bias], activation)]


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
_OPERANDS = ("dequantize:left",), ("dequantize:right",)
_SUM = "add", *_OPERANDS
_PRODUCT = [(f"{kind}:layer", "x", "w") for kind in ("conv_integer", "matmul_integer")]
_DYNAMIC = "multiply", ("cast", _PRODUCT), ("multiply", "x_scale", "w_scale")

SHORT_CUTS: list[tuple[Pattern, Rewrite]] = [
    (("quantize", ("dequantize:x",)), _round_trip),
    (("shape", ("dequantize:x",)), _shape_of_integers),
]
REGIONS: list[tuple[Pattern, Rewrite]] = [
    (("quantize", _perhaps_clamped([_SUM])), _integer_sum),
    (("quantize", ("multiply:product", *_OPERANDS)), _between_conversions),
    (("quantized_multiply",), _as_the_file_says),
    (("quantize", ("average_pool:pool", ("dequantize:x",))), _integer_pooling),
    (("quantize", _perhaps_clamped([*_WITH_BIAS, *_LAYERS])), _integer_layer),
]
INTEGER_MATMULS: list[tuple[Pattern, Rewrite]] = [
    (("quantize", ("matmul:product", *_OPERANDS)), _between_conversions),
    (("quantized_matmul",), _as_the_file_says),
]
FUSIONS: list[tuple[Pattern, Rewrite]] = [
    (("add", ("real_layer:layer",), "terms"), _bias),
    ([(name, ("real_layer:layer",)) for name in ACTIVATIONS], _activation),
]


def _may_be_quantized(node: Node) -> bool:
    return node.kind == "dequantize" or bool(node.graphs) or any(y.quant for y in node.outputs)


def join_quantized(graph: Graph, device: Device) -> Graph:
    quantizers = {node.outputs[0]: node for node in graph.nodes if node.kind == "dynamic_quantize_linear"}
    if not quantizers and not any(map(_may_be_quantized, graph.nodes)):
        return graph
    problems = device._backend.algorithms
    real_layers: list[tuple[Pattern, Rewrite]] = [(_LAYERS, _real_layer)]
    if DynamicallyQuantized in problems:
        real_layers.append((_DYNAMIC, partial(_dynamic_layer, quantizers)))
    graph = rewritten(_moving_integers(graph), SHORT_CUTS)
    if device is CPU:
        graph = join_tables(rewritten(graph, []))  # which drops the round trips
    graph = rewritten(graph, REGIONS + INTEGER_MATMULS * (IntegerMatMul in problems))
    graph = rewritten(rewritten(graph, real_layers), FUSIONS, only_private=True)
    return rewritten(graph, [([("quantize",), ("dequantize",)], _conversion)])
