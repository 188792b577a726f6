"""Runs a float16 network in float32, for the CPU: it has no half arithmetic, and would convert around every kernel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nnops._base.dtypes import float16, float32
from nnops._graph.operators.compositions import unchanged
from nnops._graph.operators.graph import SMALL, Graph, Node, Value
from nnops._graph.operators.half import cast_node

_ARITHMETIC = ("add", "divide", "multiply", "power")


def _is_half(x: Any) -> bool:
    return getattr(x, "dtype", None) is not None and x.dtype == float16


def _every_graph(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for body in node.graphs.values():
            yield from _every_graph(body)


def _is_half_layer(node: Node) -> bool:
    is_layer = node.kind in ("conv", "linear") or node.operator == "block_linear"
    return (
        is_layer
        and _is_half(node.inputs[0])
        and any(x.data is not None and x.data.size > SMALL for x in node.reads())
    )


def _widening(function: Callable[..., Any], *inputs: Any, **graphs: Any) -> tuple[Any, ...]:
    results = function(*inputs, **graphs)
    return tuple(
        y.astype(float32) if _is_half(y) else y for y in (results if type(results) is tuple else [results])
    )


def _widen_sources(node: Node) -> None:
    """Most nodes give float32 once they get it. The others are told."""
    if node.kind in ("cast", "identity") and (x := node.inputs[0]) and (_is_half(x) or x.dtype == float32):
        if all(y.dtype is not None and y.dtype in (float16, float32) for y in node.outputs):
            node.function, node.kind = unchanged, "identity"
    elif any(map(_is_half, node.outputs)) and not any(map(_is_half, node.reads())):
        node.function, node.key = partial(_widening, node.function), node.key and ("widened", node.key)


def in_single_precision(graph: Graph) -> Graph:
    """Only a graph with float16 layers is changed, in place but for its ends. They keep their dtypes."""
    graphs = list(_every_graph(graph))
    nodes = [node for inner in graphs for node in inner.nodes]
    reads_bits = any(node.operator == "bit_cast" for node in nodes)
    if reads_bits or any(y.dtype is None for y in graph.outputs) or not any(map(_is_half_layer, nodes)):
        return graph
    inputs, outputs = (
        [Value(float16, x.shape) if _is_half(x) else x for x in side]
        for side in (graph.inputs, graph.outputs)
    )
    for node in nodes:
        _widen_sources(node)
    # A number that only arithmetic reads stays as it is, so that patterns know how exact it can be.
    values = [x for inner in graphs for x in (*inner.inputs, *inner.outputs)]
    for node in nodes:
        values += (y for y in node.outputs if y.data is None)
        values += (
            x for x in node.reads() if node.kind not in _ARITHMETIC or x.data is None or x.data.size != 1
        )
    for x in filter(_is_half, values):
        x.dtype, x.data = float32, None if x.data is None else x.data.astype(float32)
    first = [cast_node(nodes[0], x, y) for x, y in zip(inputs, graph.inputs, strict=True) if x is not y]
    last = [cast_node(nodes[-1], x, y) for x, y in zip(graph.outputs, outputs, strict=True) if x is not y]
    return Graph(inputs, [*first, *graph.nodes, *last], outputs)
