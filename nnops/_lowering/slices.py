"""Has a node read and write some channels of wider images, where its kernel can."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from nnops._base.operand import contiguous
from nnops._base.tensor import Strided, Symbol, operand_of
from nnops._core.backend import Problem
from nnops._core.channels import pixel_step
from nnops._core.convolution.problem import Convolution
from nnops._core.map.problem import Map
from nnops._core.resample.picking import Pick
from nnops._core.resample.problem import Resample
from nnops._lowering.graph import Node, mapping
from nnops._lowering.views import is_alike, reading

Follow: TypeAlias = Callable[[Strided], Strided | None]  # from a view to the same elements in their new place


def gap_of(images: Strided | None, problem: Problem) -> int | None:
    """How many elements lie between two pixels of a view with channels last, or None if its kernel can't take it."""
    if images is None or (step := pixel_step(operand_of(images))) is None:
        return None
    gap = step - images.shape[-1]
    return gap if not gap or images.buffer.device._backend.takes_slices(problem) else None


def _convolution(node: Node, problem: Convolution, symbol: Symbol, follow: Follow) -> Node | None:
    x, weights, residuals = problem.sorted_inputs(node.inputs)
    out = node.out
    if any(w.buffer is symbol for w in weights):
        return None
    if x.buffer is symbol:
        if (x := follow(x)) is None or pixel_step(operand_of(x)) is None:
            return None
        problem = replace(problem, x=operand_of(x))
    if residuals and residuals[0].buffer is symbol:
        residuals = [follow(residuals[0])]
        if (gap := gap_of(residuals[0], problem)) is None:
            return None
        problem = replace(problem, epilogue=replace(problem.epilogue, residual_gap=gap))
    if out.buffer is symbol:
        y, result = follow(out.viewed(problem.y, out.offset)), follow(out)
        if y is None or result is None or problem.plane > 1 or gap_of(y, problem) is None:
            return None
        problem, out = replace(problem, result=operand_of(result), y=operand_of(y)), result
    return replace(node, problem=problem, inputs=[x, *weights, *residuals], outs=[out])


def _resampling(node: Node, problem: Resample | Pick, symbol: Symbol, follow: Follow) -> Node | None:
    def moved(view: Strided, gap: int) -> tuple[Strided | None, int | None]:
        if view.buffer is not symbol:
            return view, gap
        rows = contiguous((view.size // problem.channels, problem.channels), view.dtype)
        rows = rows._replace(strides=(problem.channels + gap, 1))
        return follow(view), gap_of(follow(view.viewed(rows, view.offset)), problem)

    (x, x_gap), (out, y_gap) = moved(node.inputs[0], problem.x_gap), moved(node.out, problem.y_gap)
    if x is None or out is None or x_gap is None or y_gap is None:
        return None
    problem = replace(problem, result=operand_of(out), x_gap=x_gap, y_gap=y_gap)
    return replace(node, problem=problem, inputs=[x], outs=[out])


def relocated(node: Node, symbol: Symbol, follow: Follow) -> Node | None:
    """The node with all its views of `symbol` in their new place, or None if its kernel can't work there."""
    old = [*node.outs, *node.inputs]
    new: list[Any] = [follow(x) if type(x) is Strided and x.buffer is symbol else x for x in old]
    if any(view is None for view in new):
        return None
    problem, outs, inputs = node.problem, new[: len(node.outs)], new[len(node.outs) :]
    if type(problem) is Map:
        return mapping(node, problem.expression, inputs, outs[0])
    if all(a is b or is_alike(a, b) for a, b in zip(old, new, strict=True)):
        return replace(node, inputs=inputs, outs=outs)
    if isinstance(problem, Convolution):
        return _convolution(node, problem, symbol, follow)
    if isinstance(problem, Resample | Pick):
        return _resampling(node, problem, symbol, follow)
    return None if symbol in node.writes else reading(node, inputs)
