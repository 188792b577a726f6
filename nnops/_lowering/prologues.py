"""Has a pointwise layer take over the step before it: a regrouping, or a map such as squeeze-and-excite's scaling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnops._base.operand import Operand, coalesce
from nnops._base.tensor import Strided
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.prologue import AfterPrologue, WithPrologue, WithRegrouping
from nnops._core.convolution.regrouping import Regrouping
from nnops._core.map.problem import Map
from nnops._lowering.graph import Editor, Node, is_whole
from nnops._lowering.views import followed, steps
from nnops._runtime.choice import can_solve, candidates
from nnops._runtime.devices import Device

_WORTH_A_PASS = 1.5  # an algorithm that is faster by more than this is kept, though it takes no prologue


def _as_images(views: list[Strided | None], source: Node, x: Strided) -> tuple[Operand, ...] | None:
    """The map's operands as (images, pixels, channels), where a view of None stands for an immediate."""
    strides = [(0,) * x.ndim if view is None else steps(view) for view in views]
    shape, outer = coalesce(x.shape[:-1], [own[:-1] for own in strides])
    if len(shape) > 2 or any(own[-1] not in (0, 1) for own in strides):
        return None
    return tuple(
        Operand((1, 1, *shape, x.shape[-1])[-3:], tensor.dtype, (0, 0, *leading, own[-1])[-3:])
        for tensor, leading, own in zip(source.inputs, outer, strides, strict=True)
    )


def takes_prologue(device: Device, problem: AfterPrologue) -> bool:
    if not can_solve(device, problem):
        return False
    layer, fused = problem.layer, candidates(device, problem)[0].algorithm.name
    costs = [(way.name, way.cost(layer, config)) for way, config in candidates(device, layer)]
    return any(name == fused and cost <= _WORTH_A_PASS * costs[0][1] for name, cost in costs)


def _join(editor: Editor, source: Node, node: Node, problem: AfterPrologue, operands: Sequence[Any]) -> None:
    name = f"{source.operator}, {node.operator}"
    inputs = [*operands, *problem.layer.sorted_inputs(node.inputs)[2]]
    editor.become(node, Node(name, node.device, problem, inputs, node.outs, layers=[replace(node)]), source)


def absorb_prologue(editor: Editor, node: Node) -> bool:
    layer, backend = node.problem, node.device._backend
    if type(layer) is not Convolution or WithPrologue not in backend.algorithms or not layer.keeps_weights:
        return False
    source = editor.private_source(x := node.inputs[0])
    if not source or type(source.problem) is not Map or not backend.can_fuse(source.problem.expression):
        return False
    if not is_whole(x) or not layer.x.is_contiguous or node.reads.count(x.buffer) > 1:
        return False
    views = [followed(x, source.out, y) if type(y) is Strided else None for y in source.inputs]
    if sum(view is not None for view in views) < len(source.reads) or not source.inputs:
        return False
    if not (operands := _as_images(views, source, x)):
        return False
    problem = WithPrologue(layer.result, layer, source.problem.expression, operands)
    if takes_prologue(node.device, problem):
        _join(
            editor, source, node, problem, [view or y for view, y in zip(views, source.inputs, strict=True)]
        )
    return False


def absorb_regrouping(editor: Editor, node: Node) -> bool:
    source = editor.private_source(node.inputs[0]) if type(layer := node.problem) is Convolution else None
    if source and type(source.problem) is Regrouping and type(layer) is Convolution:
        problem = WithRegrouping(layer.result, layer, source.problem)
        if takes_prologue(node.device, problem):
            _join(editor, source, node, problem, source.inputs)
    return False
