"""A linear layer takes its rows in any order. These rewrites choose the order that needs no copy on a device.

PyTorch's `MultiheadAttention` puts the sequence before the batch on the way in, and swaps them back on the way out.
"""

from dataclasses import replace
from functools import partial

from nnops._base.operand import Operand, contiguous, memory_order
from nnops._base.tensor import Strided, operand_of
from nnops._core.attention.problem import Attention
from nnops._core.convolution.problem import Convolution
from nnops._core.map.problem import Map
from nnops._lowering.graph import Editor, Node, is_whole
from nnops._lowering.slices import relocated
from nnops._lowering.views import followed, is_alike, reading, repeats_elements, steps
from nnops._runtime.devices import CPU


def _linear(editor: Editor, node: Node | None) -> Convolution | None:
    """Its problem, if it is a layer on single pixels whose result lies in order and can be laid out anew."""
    if node is None or node.device is CPU or type(layer := node.problem) is not Convolution:
        return None
    is_plain = layer.is_pointwise and layer.pixels == layer.images and not layer.has_residual
    is_free = editor.source(node.out) is node and layer.y.is_contiguous and layer.y.size and layer.x.size
    return layer if is_plain and is_free else None


def read_rows_as_stored(editor: Editor, node: Node) -> bool:
    """If its input is transposed, so is its result, and its readers follow."""
    if (layer := _linear(editor, node)) is None:
        return False
    x, rows = node.inputs[0], (layer.images, layer.x.shape[-1])
    order = [*memory_order(layer.x.strides[:-1]), x.ndim - 1]
    order.sort(key=lambda axis: x.shape[axis] == 1 or axis == x.ndim - 1)  # the pixel's own axes stay last
    if layer.x.reshaped(rows) or not layer.x.permuted(order).reshaped(rows):
        return False
    shape, symbol = (*x.shape[:-1], layer.filters), node.out.buffer
    old, new = (node.out.viewed(contiguous(shape, node.out.dtype, axes), 0) for axes in (None, order))
    follow = partial(followed, old=old, new=new)
    changes = {reader: relocated(reader, symbol, follow) for reader in editor.readers[symbol]}
    changes[node] = reading(node, [x.transpose(order), *node.inputs[1:]])
    editor.change_all(changes)
    return False


def _rows_like(view: Strided, axis: int, like: Strided, channels: int) -> Strided:
    """`view`'s whole symbol as rows of `channels` along `axis`, in the order of the rows of `like`."""
    shape = tuple(channels if i == axis else n for i, n in enumerate(like.shape))
    strides = tuple(
        1 if i == axis else step // like.shape[axis] * channels for i, step in enumerate(steps(like))
    )
    return view.viewed(Operand(shape, view.dtype, strides), 0)


def _reorder(editor: Editor, node: Node, view: Strided) -> bool:
    source, out = editor.private_source(view), node.out
    if not source or not (layer := _linear(editor, source)) or node.reads.count(view.buffer) > 1:
        return False
    x = source.inputs[0]
    attention = editor.private_source(x)
    is_dense = is_whole(x) and layer.x.is_contiguous
    if not attention or type(attention.problem) is not Attention or not is_dense:
        return False
    pairs = list(zip(view.shape, steps(view), steps(out), strict=True))
    are_whole = all(is_whole(y) and not y.offset and not repeats_elements(y) for y in (view, out))
    if not are_whole or (layer.filters, 1, 1) not in pairs:
        return False
    axis = pairs.index((layer.filters, 1, 1))
    old, new = (_rows_like(x, axis, like, x.shape[-1]) for like in (view, out))
    result = followed(attention.out, old, new)
    in_order = view.viewed(operand_of(out)._replace(dtype=view.dtype), 0)
    reader = reading(node, [in_order if y is view else y for y in node.inputs])
    if not result or not reader or steps(result)[-1] != 1:
        return False
    problem = attention.problem.into(operand_of(result))
    editor.become(attention, replace(attention, problem=problem, outs=[result]))
    editor.become(node, reader)
    return True


def attend_in_order(editor: Editor, node: Node) -> bool:
    """If a map transposes the layer after attention, attention does that, and the layer can take the map."""
    if type(node.problem) is Map and node.device is not CPU:
        for view in node.inputs:
            if type(view) is Strided and not is_alike(view, node.out) and _reorder(editor, node, view):
                break
    return False
