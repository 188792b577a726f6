"""Has a layer take over the bias, the scale and the activation that follow it, whatever the input's size.

The lowering does this and more for one shape. Done here, it also serves the calls that run node by node, and both
ways then share one packed copy of the weights.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnops._base.dtypes import float32, float64
from nnops._base.tensor import HostArray
from nnops._graph.operators.graph import Graph, Node, Passing, Value
from nnops._graph.operators.matching import (
    ACTIVATIONS,
    Pattern,
    Rewrite,
    merged_into,
    rank,
    rewritten,
)
from nnops._lowering.weights import stays_in_range


def _merged(node: Node, layer: Node, weights: Sequence[Value | None], activation: Any = None) -> Node:
    function = partial(layer.attributes["apply"], activation=activation)
    return merged_into(layer, node, function, [layer.inputs[0], *weights], activation)


def _filters(layer: Node) -> int | None:
    """Their number, if the layer has no activation yet, and its weights are constant floats of a known shape."""
    w, *bias = layer.inputs[1:]
    if w is None or not w.shape or w.dtype not in (float32, float64) or layer.attributes["activation"]:
        return None
    if not all(part.is_constant and part.dtype == w.dtype for part in (w, *bias) if part):
        return None
    return w.shape[int(layer.attributes["filter_axis"])]


def _is_per_filter(terms: Value, layer: Node) -> bool:
    filters, axes, axis = _filters(layer), max(rank(layer.outputs[0]), 1), layer.attributes["channel_axis"]
    if not (filters and terms.is_constant and terms.shape and rank(terms) <= axes and axis < axes):
        return False
    wanted = tuple(filters if a == axis % axes else 1 for a in range(axes))
    return (1,) * (axes - rank(terms)) + terms.shape == wanted and terms.dtype == layer.outputs[0].dtype


def _constant(layer: Node, shape: Any, function: Callable[..., HostArray], *inputs: Value | None) -> Node:
    """A node that NumPy works out on first use."""
    result = Value(layer.outputs[0].dtype, shape, is_constant=True)
    passing = [Passing.KNOWN] * len(inputs)
    return Node(
        layer.name, layer.label, layer.operator, function, inputs, passing, [result], is_constant=True
    )


def _new_bias(bias: HostArray | None, shift: HostArray | None, gain: Any, dtype: Any) -> HostArray:
    total = (0 if bias is None else bias.ravel() * gain) + (0 if shift is None else shift.ravel())
    return np.asarray(total).astype(dtype)


def _with_line(node: Node, layer: Node, gain: HostArray | None, shift: Value | None) -> list[Node] | None:
    """The layer, times `gain` and plus `shift`, which have one number for each filter."""
    w, bias = (*layer.inputs[1:], None)[:2]
    assert w is not None
    nodes = []
    if gain is not None:
        within = tuple(axis for axis in range(rank(w)) if axis != layer.attributes["filter_axis"])
        if w.data is None or not w.data.size or not stays_in_range(w.data, within, gain):
            return None
        spread = gain.reshape(-1, *[1] * (rank(w) - 1 - layer.attributes["filter_axis"])).astype(w.dtype)
        nodes.append(_constant(layer, w.shape, partial(np.multiply, spread), w))
        w = nodes[-1].outputs[0]
    if bias or shift:
        function = partial(_new_bias, gain=1 if gain is None else gain.ravel(), dtype=w.dtype)
        nodes.append(_constant(layer, (_filters(layer),), function, bias, shift))
        return [*nodes, _merged(node, layer, [w, nodes[-1].outputs[0]])]
    return [*nodes, _merged(node, layer, [w])]


def _bias(node: Node, layer: Node, terms: Value) -> list[Node] | None:
    return _with_line(node, layer, None, terms) if _is_per_filter(terms, layer) else None


def _scale(node: Node, layer: Node, terms: Value) -> list[Node] | None:
    is_known = terms.data is not None and _is_per_filter(terms, layer)
    return _with_line(node, layer, terms.data, None) if is_known else None


def _batch_norm(node: Node, layer: Node) -> list[Node] | None:
    parts: list[Any] = [value and value.data for value in node.inputs[1:]]
    is_per_filter = all(x is not None and x.shape == (_filters(layer),) for x in parts)
    if layer.attributes["channel_axis"] != 1 or not is_per_filter:
        return None
    scale, bias, mean, variance = (x.astype(float64) for x in parts)
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + node.attributes["eps"])
        shift = bias - mean * gain
    return _with_line(node, layer, gain, Value(shift.dtype, shift.shape, is_constant=True, data=shift))


def _activation(node: Node, layer: Node) -> list[Node] | None:
    if not _filters(layer):
        return None
    return [_merged(node, layer, layer.inputs[1:], node.attributes["activation"])]


_LAYER = [("conv:layer",), ("linear:layer",)]

FUSIONS: list[tuple[Pattern, Rewrite]] = [
    (("add", _LAYER, "terms"), _bias),
    (("multiply", _LAYER, "terms"), _scale),
    (("batch_norm", _LAYER), _batch_norm),
    ([(name, _LAYER) for name in ACTIVATIONS], _activation),
]


def fuse_layers(graph: Graph) -> Graph:
    return rewritten(graph, FUSIONS, only_private=True)
