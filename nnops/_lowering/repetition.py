"""Has a device's maps write only once what would repeat, as an exported attention mask does for every query."""

import numpy as np

from nnops._base.operand import contiguous, memory_order
from nnops._base.tensor import HostArray, Strided, new_placeholder, operand_of
from nnops._core.attention.problem import Attention
from nnops._core.map.problem import Map
from nnops._lowering.graph import Editor, Node, constant_values, is_known, mapping, new_constant
from nnops._lowering.views import followed, reading, steps
from nnops._runtime.devices import CPU


def _first_along(view: Strided, axes: set[int]) -> Strided:
    return view[(*(slice(1 if axis in axes else None) for axis in range(view.ndim)), ...)]


def _broadcast_axes(view: Strided) -> set[int]:
    return {axis for axis, step in enumerate(steps(view)) if not step}


def _repeats(values: HostArray, axis: int) -> bool:
    """Bit for bit, as zeros have signs and NaN differs from itself."""
    slices = np.moveaxis(values[..., None].view(np.uint8), axis, 0)
    return bool((slices == slices[0]).all())


def _narrowed(constant: Strided, axes: set[int]) -> Strided:
    """Broadcast along those of the axes along which its values repeat."""
    if not (axes := axes - _broadcast_axes(constant)):
        return constant
    values = constant_values(_first_along(constant, _broadcast_axes(constant)))
    if not (axes := {axis for axis in axes if _repeats(values, axis)}):
        return constant
    kept = values[tuple(slice(1 if axis in axes else None) for axis in range(values.ndim))]
    new = new_constant(constant.buffer.device, kept)
    return new.viewed(operand_of(new).broadcast(constant.shape), 0)


def shrink_map(editor: Editor, node: Node) -> bool:
    """Along an axis where all its operands repeat, a map computes one slice, which its readers then broadcast."""
    problem = node.problem
    if type(problem) is not Map or node.device is CPU or not (out := node.out).size:
        return False
    readers, symbol = editor.readers[out.buffer], out.buffer
    if editor.source(out) is not node or not all(type(n.problem) in (Map, Attention) for n in readers):
        return False
    axes = {axis for axis, length in enumerate(out.shape) if length > 1}
    axes.intersection_update(*(_broadcast_axes(x) for x in node.inputs if not is_known(x)))
    inputs = [_narrowed(x, axes) if type(x) is Strided else x for x in node.inputs]
    axes.intersection_update(*(_broadcast_axes(x) for x in inputs if type(x) is Strided))
    if not axes:
        return False

    layout = contiguous(_first_along(out, axes).shape, out.dtype, memory_order(out.strides))
    small = new_placeholder(node.device, layout)
    repeated = small.viewed(layout.broadcast(out.shape), 0)
    changes = {}
    for reader in readers:
        views = [
            followed(x, out, repeated) if type(x) is Strided and x.buffer is symbol else x
            for x in reader.inputs
        ]
        if any(view is None for view in views) or (new := reading(reader, views)) is None:
            return False
        changes[reader] = new
    slices = [_first_along(x, axes) if type(x) is Strided else x for x in inputs]
    editor.change_all({node: mapping(node, problem.expression, slices, small), **changes})
    return False
