"""Splits a graph where shapes begin to depend on the data, as they do in a detector's last few nodes."""

from typing import NamedTuple

from nnops._graph.operators.graph import Graph, Node, Passing, Value


class Split(NamedTuple):
    head: Graph  # which can be traced
    tail: Graph  # which captures the head's outputs
    is_certain: bool  # that the whole can't be traced. Branches and loops alone may depend only on shapes.


def _needs_values(node: Node, data: set[Value]) -> bool:
    known = (x for x, passing in zip(node.inputs, node.passing, strict=True) if passing is Passing.KNOWN)
    return not data.isdisjoint(node.inputs if node.needs_values else known)


def split(graph: Graph) -> Split:
    data = set(graph.inputs)  # the values that depend on the inputs' elements, and that a trace can reach
    beyond, is_certain = set[Value](), False
    for node in graph.nodes:
        reads, needs_values = node.reads(), _needs_values(node, data)
        is_certain |= needs_values and not node.graphs
        if needs_values or node.graphs or not beyond.isdisjoint(reads):
            beyond.update(node.outputs)
        elif node.is_random or (node.kind != "shape" and not data.isdisjoint(reads)):
            data.update(node.outputs)
    tail = Graph(graph.inputs, [node for node in graph.nodes if data.isdisjoint(node.outputs)], graph.outputs)
    cut = [value for node in graph.nodes for value in node.outputs if value in tail.captured]
    return Split(Graph(graph.inputs, graph.nodes, cut), tail, is_certain)
