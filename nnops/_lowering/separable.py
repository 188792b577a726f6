"""Joins a depthwise layer with the pointwise ones beside it, where a backend says that it wins."""

from dataclasses import replace
from typing import Any

from nnops._base.tensor import Strided
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.separable import Separable
from nnops._lowering.graph import Editor, Node
from nnops._lowering.views import is_alike
from nnops._runtime.choice import can_solve


def _is_free(node: Node) -> bool:
    """Whether it is a layer with constant weights, whose caller asked for no algorithm."""
    problem = node.problem
    return type(problem) is Convolution and problem.keeps_weights and problem.algorithm == "auto"


def _layer_before(editor: Editor, node: Node) -> Node | None:
    source = editor.private_source(node.inputs[0]) if _is_free(node) else None
    if not source or not _is_free(source) or not isinstance(source.problem, Convolution):
        return None
    is_next = (
        is_alike(node.inputs[0], Strided(None, source.problem.y)) and node.reads.count(source.out.buffer) == 1
    )
    return source if is_next and not source.problem.has_residual else None


def join_layers(editor: Editor, node: Node) -> bool:
    depthwise = _layer_before(editor, node) if Separable in node.device._backend.algorithms else None
    for expand in (_layer_before(editor, depthwise), None) if depthwise else ():
        layers = [layer for layer in (expand, depthwise, node) if layer]
        problems: list[Any] = [layer and layer.problem for layer in (expand, depthwise, node)]
        problem = Separable(node.problem.result, *problems)
        if can_solve(node.device, problem):
            inputs = [layers[0].inputs[0], *problem.project.sorted_inputs(node.inputs)[2]]
            name = ", ".join(layer.operator for layer in layers)
            joined = Node(name, node.device, problem, inputs, node.outs, layers=[*layers[:-1], replace(node)])
            editor.become(node, joined, *layers[:-1])
            break
    return False
