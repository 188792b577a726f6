"""Turns copies around a convolution into the geometry of its window: padding, and dilation."""

from collections.abc import Sequence
from dataclasses import replace

from nnops._base import arguments
from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import Strided, operand_of
from nnops._core.convolution.problem import Convolution
from nnops._core.copy import problem as rearrange
from nnops._core.copy.problem import Copy
from nnops._core.window import UNIT, Axis, as_images
from nnops._lowering.graph import Editor, Node, is_whole, joined_names
from nnops._lowering.views import is_alike, steps


def _pads_alike(copy: Node, problem: Convolution) -> bool:
    assert type(copy.problem) is Copy
    padding = 0 if problem.quants is None else problem.quants.x.zero_point
    return copy.problem.fill == padding and copy.inputs[0].size > 0


def _sliding(node: Node, x: Strided, axes: Sequence[Axis], **changes: Operand) -> Node:
    assert type(node.problem) is Convolution
    slices, rows, columns = (UNIT, UNIT, *axes)[-3:]
    problem = replace(node.problem, x=operand_of(x), slices=slices, rows=rows, columns=columns, **changes)  # type: ignore[arg-type]
    return replace(node, problem=problem, inputs=[x, *node.inputs[1:]])


def absorb_padding(editor: Editor, node: Node) -> bool:
    problem = node.problem
    pad = editor.source(x := node.inputs[0]) if type(problem) is Convolution else None
    if type(problem) is not Convolution or not pad or pad.rule is not rearrange.constant_padding:
        return False
    if not _pads_alike(pad, problem) or not is_whole(x) or x.offset:
        return False
    original = operand_of(pad.inputs[0])
    places = {
        place: axis for axis, place in enumerate(zip(pad.out.shape, steps(pad.out), strict=True)) if place[1]
    }
    origins = [places.pop(place, None) for place in zip(x.shape, steps(x), strict=True)]
    margins = [(0, 0) if axis is None else pad.options[0][axis] for axis in origins]
    spatial = margins[-len(problem.axes) - 1 : -1]
    has_new_images_or_channels = sum(map(sum, spatial)) != sum(map(sum, margins))
    if places or has_new_images_or_channels:  # places are left over if it is reshaped
        return False
    shape = tuple(n - sum(sides) for n, sides in zip(x.shape, margins, strict=True))
    layout = Operand(shape, x.dtype, tuple(1 if axis is None else original.strides[axis] for axis in origins))
    axes = [
        axis._replace(size=axis.size - before - after, before=axis.before + before, after=axis.after + after)
        for axis, (before, after) in zip(problem.axes, spatial, strict=True)
    ]
    fused = _sliding(node, pad.inputs[0].viewed(layout, pad.inputs[0].offset), axes)
    fused.operator = joined_names(pad, node)
    editor.become(node, fused)  # the padding may have other readers
    return True


def narrow_residual(editor: Editor, node: Node) -> bool:
    """A residual that was padded with channels of zeros is read as it was before."""
    if type(problem := node.problem) is not Convolution or not problem.has_residual or problem.quants:
        return False
    pad = editor.source(residual := node.inputs[-1])
    if not pad or pad.rule is not rearrange.constant_padding or not _pads_alike(pad, problem):
        return False
    original, (*others, (before, _)) = pad.inputs[0], pad.options[0]
    is_plain = (
        is_whole(residual) and pad.out.shape[-1] == residual.shape[-1] and operand_of(original).is_contiguous
    )
    if not is_plain or before or any(map(any, others)):
        return False
    narrow = original.viewed(
        contiguous((*residual.shape[:-1], original.shape[-1]), original.dtype), original.offset
    )
    problem = replace(problem, epilogue=replace(problem.epilogue, residual_channels=narrow.shape[-1]))
    editor.become(node, replace(node, problem=problem, inputs=[*node.inputs[:-1], narrow]))
    return True


def _images(tensor: Strided, rank: int, layout: object) -> Strided:
    """With the axes that a convolution's views have."""
    images = as_images(operand_of(tensor), rank, arguments.is_channels_last(layout))
    return tensor.viewed(
        images.split(images.shape[0], 1, *images.shape[1:]) if rank == 1 else images, tensor.offset
    )


def make_dilated(editor: Editor, node: Node) -> bool:
    """From space_to_batch_nd, a convolution and batch_to_space_nd."""
    conv = editor.private_source(node.inputs[0]) if node.rule is rearrange.batch_to_space else None
    if not conv or type(problem := conv.problem) is not Convolution or problem.has_residual:
        return False
    spread = editor.source(conv.inputs[0])
    if not spread or spread.rule is not rearrange.space_to_batch or not _pads_alike(spread, problem):
        return False
    block = arguments.integers("block_shape", node.options[0])
    rank = len(block)
    if arguments.integers("block_shape", spread.options[0]) != block or rank != problem.spatial_axes:
        return False
    if not spread.out.ndim == node.out.ndim == rank + 2 or any(axis.stride != 1 for axis in problem.axes):
        return False
    x, batched = (_images(tensor, rank, spread.options[2]) for tensor in (spread.inputs[0], spread.out))
    y, unbatched = (_images(tensor, rank, node.options[2]) for tensor in (node.out, node.inputs[0]))
    if not (is_alike(batched, conv.inputs[0]) and is_alike(unbatched, Strided(None, problem.y))):
        return False

    paddings, crops = (
        arguments.pairs("margins", 0 if n.options[1] is None else n.options[1], rank) for n in (spread, node)
    )
    axes = []
    for axis, step, padding, crop, size, out in zip(
        problem.user_axes, block, paddings, crops, x.shape[-rank - 1 :], y.shape[-rank - 1 :], strict=False
    ):
        before, after = (
            own * step + added - cut
            for own, added, cut in zip((axis.before, axis.after), padding, crop, strict=True)
        )
        if min(before, after) < 0:
            return False
        axes.append(Axis(size, axis.kernel, 1, axis.dilation * step, before, after, out))
    fused = _sliding(conv, x, axes, y=operand_of(y), result=node.problem.result)
    editor.become(node, replace(fused, operator=conv.operator, outs=node.outs), conv)
    return True
