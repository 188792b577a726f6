"""A function whose every array is small starts sooner if its single operations are left to NumPy."""

from dataclasses import replace

from nnops._core.map.problem import Map
from nnops._core.reduce.problem import Reduce
from nnops._lowering.graph import Graph, WorthAKernel

_SMALL = 256  # elements


def spare_kernels(graph: Graph) -> None:
    """Only if all are small. Beside larger steps, a kernel costs little and keeps their command buffer whole."""
    if any(x.size >= _SMALL for node in graph.nodes for x in (*node.inputs, *node.outs)):
        return
    for node in graph.nodes:
        if type(problem := node.problem) is Map:
            node.problem = replace(problem, caller="operator")
        elif isinstance(problem, WorthAKernel) and not (type(problem) is Reduce and problem.term is not None):
            node.problem = replace(problem, is_in_graph=False)
