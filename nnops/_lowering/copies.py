"""The two forms of a copy: rewrites work on maps, and the CPU's copying kernels transpose in registers."""

import math
from dataclasses import replace

from nnops._base.operand import Operand
from nnops._base.tensor import operand_of
from nnops._core.copy import problem as rearrange
from nnops._core.copy.problem import Copy
from nnops._core.walk import Stream
from nnops._lowering.graph import Editor, Node, copying, is_copy
from nnops._lowering.views import steps
from nnops._runtime.devices import CPU


def as_map(node: Node) -> Node:
    """A rearrangement such as `depth_to_space`, as the map that it is if it pads nothing. Any other node stays."""
    if type(problem := node.problem) is not Copy:
        return node
    x, out = node.inputs[0], node.out
    # `make_dilated` looks for these two.
    is_dilation = node.rule in (rearrange.space_to_batch, rearrange.batch_to_space)
    if problem.guards or x.dtype != out.dtype or is_dilation or math.prod(problem.shape) != out.size:
        return node
    source, target = (
        view.viewed(Operand(problem.shape, view.dtype, stream.steps), view.offset + stream.start)
        for view, stream in ((x, problem.source), (out, problem.target))
    )
    return replace(copying(source, target, node.operator), origins=node.origins)


def make_copy(editor: Editor, node: Node) -> bool:
    if node.device is not CPU or not is_copy(node):
        return False
    x = node.inputs[0]
    # A map is faster at filling each row with one value.
    fills_rows = (0, 1) in zip(steps(x), steps(node.out), strict=True)
    if not fills_rows:
        problem = Copy(operand_of(node.out), x.dtype, x.shape, Stream(steps(node.out)), Stream(steps(x)))
        editor.become(node, replace(node, problem=problem, rule=None))
    return False
