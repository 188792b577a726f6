"""Shortens the arithmetic on shapes, which is most of the nodes of a model with open sizes.

An exporter spells out each reshape's sizes in several nodes. These become one node, whose key describes them all. So
the interpreter looks its result up in one step, and equal chains in different layers share that result.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

from nnops._graph.operators.graph import Graph, Node, Passing, Value
from nnops._graph.operators.interpreter import SHAPE_SIZE, run

_MAX_NODES = 32  # of a chain, with those that it reaches twice counted twice


class _Chain(NamedTuple):
    """How a value follows from the results of shape nodes, its `sources`."""

    nodes: tuple[Node, ...]
    sources: tuple[Value, ...]


def _chain(node: Node, chains: dict[Value, _Chain]) -> _Chain | None:
    if node.key is None or node.graphs or node.is_random or Passing.AS_IT_IS in node.passing:
        return None
    variables = [x for x in node.reads() if x.data is None or not x.has_at_most(SHAPE_SIZE)]
    if (
        len(node.outputs) != 1
        or not node.outputs[0].has_at_most(SHAPE_SIZE)
        or not all(x in chains for x in variables)
    ):
        return None
    nodes = (*(step for x in variables for step in chains[x].nodes), node)
    sources = dict.fromkeys(source for x in variables for source in chains[x].sources)
    return _Chain(nodes, tuple(sources)) if len(nodes) <= _MAX_NODES else None


def _key(chain: _Chain) -> str:
    """Text, which remembers its hash. Each variable is named by its place in the chain."""
    places = {
        x: place for place, x in enumerate((*chain.sources, *(node.outputs[0] for node in chain.nodes)))
    }

    def named(x: Value | None) -> Hashable:
        if x is None or x in places:
            return x and places[x]
        assert x.data is not None
        return x.data.dtype.char, x.data.shape, x.data.tobytes()

    return repr([(node.key, *map(named, node.inputs)) for node in chain.nodes])


def _result(graph: Graph, *shapes: Any) -> Any:
    return run(graph, {}, *shapes)[0]


def _as_node(chain: _Chain, remembered: dict[Hashable, Any]) -> Node:
    last = chain.nodes[-1]
    graph = Graph(chain.sources, list(dict.fromkeys(chain.nodes)), last.outputs)
    graph.shape_arithmetic, passing = remembered, [Passing.KNOWN] * len(chain.sources)
    function = partial(_result, graph)
    return Node(
        last.name,
        "shape arithmetic",
        last.operator,
        function,
        chain.sources,
        passing,
        last.outputs,
        key=_key(chain),
    )


def join_shape_arithmetic(graph: Graph) -> Graph:
    """It also drops the nodes that have been folded, so it is the last pass."""
    chains: dict[Value, _Chain] = {}
    needed = set(graph.outputs)
    nodes = [node for node in graph.nodes if not node.is_constant or node.outputs[0].data is None]
    for node in nodes:
        if chain := _chain(node, chains):
            chains[node.outputs[0]] = chain
            continue
        needed.update(node.reads())
        if node.kind == "shape":
            chains[node.outputs[0]] = _Chain((), (node.outputs[0],))
    for position, node in enumerate(nodes):
        if (result := node.outputs[0]) in needed and result in chains and len(chains[result].nodes) > 1:
            nodes[position] = _as_node(chains[result], graph.shape_arithmetic)
    return Graph(graph.inputs, nodes, graph.outputs)
