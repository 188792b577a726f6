"""Common subexpressions. Exporters spell out the same masks and sizes again in every layer."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from nnops._graph.operators.graph import Graph, Value
from nnops._graph.operators.interpreter import SHAPE_SIZE


def _identity(x: Value | None) -> Hashable:
    """A short constant is known by its content."""
    if x is None or type(x.data) is not np.ndarray or x.data.size > SHAPE_SIZE:
        return x
    return x.data.dtype, x.data.shape, x.data.tobytes()


def without_repeats(graph: Graph) -> Graph:
    """Of nodes with equal keys and inputs, the first serves the readers of all."""
    firsts: dict[Hashable, Sequence[Value]] = {}
    same: dict[Value | None, Value] = {}
    nodes = []
    for node in graph.nodes:
        if not same.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=[same.get(x, x) for x in node.inputs])
        if node.key is not None and not node.graphs and not node.is_random:
            first = firsts.setdefault((node.key, *map(_identity, node.inputs)), node.outputs)
            if first is not node.outputs:
                same.update(zip(node.outputs, first, strict=True))
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs) if same else graph
