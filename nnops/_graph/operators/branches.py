"""A branch that one of the model's inputs chooses, as in a decoder that is merged with its form for a cache.

Each side is then a plain graph of its own, which can be lowered as any other.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnops._api.array import Array
from nnops._graph.operators.compositions import unchanged
from nnops._graph.operators.graph import Graph, Node, Passing
from nnops._graph.operators.stretches import Function


def _taking(graph: Graph, branch: Node, side: Graph) -> Graph:
    """The graph's other nodes, around those of one side."""
    handovers = [
        replace(
            branch,
            function=unchanged,
            inputs=[x],
            passing=[Passing.AS_IT_IS],
            outputs=[y],
            kind="",
            graphs={},
            key=None,
        )
        for x, y in zip(side.outputs, branch.outputs, strict=False)
    ]
    inner = [replace(node, label=f"{branch.label}: {node.label}") for node in side.nodes]
    position = graph.nodes.index(branch)
    nodes = [*graph.nodes[:position], *inner, *handovers, *graph.nodes[position + 1 :]]
    return Graph(graph.inputs, nodes, graph.outputs)


def switched(graph: Graph, executor_of: Callable[[Graph, str], Function]) -> Function:
    """What runs the graph. `executor_of` also gets a name, which tells the sides apart."""
    flags = {x: position for position, x in enumerate(graph.inputs) if x.shape in ((), (1,))}
    choices = (
        (node, flags[x]) for node in graph.nodes if node.kind == "if" and (x := node.reads()[0]) in flags
    )
    if (choice := next(choices, None)) is None:
        return executor_of(graph, "")
    node, position = choice
    otherwise, then = (
        executor_of(_taking(graph, node, node.graphs[name]), name) for name in ("else_branch", "then_branch")
    )

    def run(*inputs: Array) -> Sequence[Array]:
        return (then if np.asarray(inputs[position]).item() else otherwise)(*inputs)

    return run
