"""Gives the maps that only move elements to the CPU's copying kernels, which transpose in registers."""

from dataclasses import replace

from nnops._base.tensor import operand_of
from nnops._core.copy.problem import Copy
from nnops._core.walk import Stream
from nnops._lowering.graph import Editor, Node, is_copy
from nnops._lowering.views import steps
from nnops._runtime.devices import CPU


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
