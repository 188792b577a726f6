"""Rewrites of gathers: on the CPU they check their own indices, and on a device a regular one becomes a copy."""

from dataclasses import replace

import numpy as np

from nnops._base.dtypes import uint64
from nnops._base.operand import Operand
from nnops._base.tensor import Strided, operand_of, same_elements
from nnops._core.indexing.problem import Gather, HostCall
from nnops._core.map.problem import Map
from nnops._lowering.graph import Editor, Graph, Node, constant_values, copying, is_known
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
    """Have the CPU's gathers check their own indices, so that Python runs only once a check has failed.

    A trace has one check for each array of indices that isn't constant, right before the gather.
    """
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


def make_strided(editor: Editor, node: Node) -> bool:
    """Constant indices that go in even steps pick a view. Its copy can then fuse with the maps around it."""
    problem = node.problem
    if type(problem) is not Gather or node.device is CPU or not node.out.size:
        return False
    (x, *indices), first = node.inputs, problem.axis
    if not all(map(is_known, indices)):
        return False
    strides, end = operand_of(x).strides, first + len(indices)
    positions = np.zeros(problem.indices[0].shape, np.int64)
    for index, length, stride in zip(indices, x.shape[first:end], strides[first:end], strict=True):
        positions += constant_values(index) % length * stride
    steps = []
    for axis in range(positions.ndim):
        distances = np.diff(positions, axis=axis)
        steps.append(int(distances.flat[0]) if distances.size else 0)
        if (distances != steps[-1]).any():
            return False
    layout = Operand(node.out.shape, x.dtype, (*strides[:first], *steps, *strides[end:]))
    picked = x.viewed(layout, x.offset + int(positions.flat[0]))
    editor.become(node, copying(picked, node.out, node.operator))
    return False
