"""Has a gather on the CPU check its own indices, so that the checks need the host only once one has failed."""

from dataclasses import replace

from nnops._base.dtypes import uint64
from nnops._base.tensor import Strided, same_elements
from nnops._core.indexing.problem import Gather, HostCall
from nnops._core.map.problem import Map
from nnops._lowering.graph import Editor, Graph, Node, is_known
from nnops._runtime.choice import candidates
from nnops._runtime.devices import CPU


def _checks(editor: Editor, node: Node, index: Strided) -> bool:
    """Whether `node` checks this index, or the narrower integers that it was cast from."""
    if type(node.problem) is not HostCall or node.problem.name != "check":
        return False
    checked, cast = node.inputs[0], editor.source(index)
    is_cast = cast and type(cast.problem) is Map and same_elements(cast.inputs[0], checked)
    return same_elements(checked, index) or bool(is_cast and checked.dtype != uint64)


def absorb_checks(graph: Graph) -> None:
    """A trace has one check for each array of indices that isn't constant, right before the gather."""
    gathers = [(i, n) for i, n in enumerate(graph.nodes) if type(n.problem) is Gather and n.device is CPU]
    if not gathers:
        return
    editor = Editor(graph)
    for position, node in gathers:
        node.problem = replace(node.problem, is_in_graph=True)  # type: ignore[call-arg]
        variable = [i for i, index in enumerate(node.inputs) if i and not is_known(index)]
        checks = dict(zip(variable[::-1], graph.nodes[:position][::-1], strict=False))
        is_checked = all(_checks(editor, check, node.inputs[i]) for i, check in checks.items())
        if is_checked and candidates(CPU, node.problem)[0].algorithm.name != "numpy":
            plans = [(i, check.plan) for i, check in sorted(checks.items()) if check.plan]
            editor.become(node, replace(node, checks=plans), *checks.values())
    graph.nodes = list(editor.order)
