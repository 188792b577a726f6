"""Swaps a pointwise layer with the averaging or the resizing beside it, so that it has fewer pixels to do.

Each output of such a resampling is a weighted mean of pixels, whose weights add up to one. So it commutes with the
layer's product, and with its bias. Picking the nearest pixel commutes with an activation too.
"""

from dataclasses import replace

from nnops._base.dtypes import float16
from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import Strided, new_placeholder, operand_of
from nnops._core.convolution.problem import Convolution
from nnops._core.resample.picking import Pick
from nnops._core.resample.pooling import Sliding
from nnops._core.resample.problem import Resample, summing
from nnops._core.window import UNIT
from nnops._lowering.graph import Editor, Node, is_whole

_MIN_CHANNELS = 8  # of the layer's input and its result: with fewer, the layer costs no more than resampling


def _is_mean(problem: Resample) -> bool:
    dtype = problem.result.dtype
    if problem.formula == summing(dtype, dtype, 1)._replace(weight_sum=1):
        return True
    counts_zeros = any(type(s) is Sliding and s.counts_padding and any(s.padding) for s in problem.spans)
    return problem.formula == summing(dtype, dtype, 1, averages=True) and not counts_zeros


def _commutes(layer: Convolution, resampling: Resample | Pick) -> bool:
    is_plain = type(layer) is Convolution and layer.is_pointwise and layer.quants is None
    is_dense = layer.x.is_contiguous and layer.y.is_contiguous and not resampling.x_gap
    is_wide = min(layer.group_channels, layer.filters) >= _MIN_CHANNELS
    if not (is_plain and is_dense and is_wide) or layer.has_residual or layer.precision == "strict":
        return False
    if not layer.x.dtype == layer.y.dtype == resampling.result.dtype or layer.x.dtype.kind != "f":
        return False
    return isinstance(resampling, Pick) or (layer.epilogue.activation is None and _is_mean(resampling))


def _images(problem: Resample | Pick, side: str, channels: int) -> Operand:
    """Its input ("size") or its result ("out"), with the axes that a convolution's views have."""
    depth, rows, columns = (
        getattr(a, side) for a in (problem.axes if isinstance(problem, Pick) else problem.spans)
    )
    return contiguous((problem.images * depth, rows, columns, channels), problem.result.dtype)


def _layer(node: Node, problem: Convolution, x: Strided, y: Strided) -> Node:
    rows, columns = (UNIT._replace(size=n, out=n) for n in y.shape[1:3])
    problem = replace(
        problem, result=operand_of(y), x=operand_of(x), y=operand_of(y), rows=rows, columns=columns
    )
    return replace(node, problem=problem, inputs=[x, *node.inputs[1:]], outs=[y])


def _resampling(node: Node, problem: Resample | Pick, x: Strided, y: Strided) -> Node:
    problem = replace(problem, result=operand_of(y), channels=y.shape[-1])
    return replace(node, problem=problem, inputs=[x], outs=[y])


def commute_with_resampling(editor: Editor, node: Node) -> bool:
    first = (
        editor.private_source(node.inputs[0]) if isinstance(node.problem, Convolution | Resample) else None
    )
    if first is None or not is_whole(node.inputs[0]) or node.reads.count(first.out.buffer) > 1:
        return False
    conv, other = (first, node) if type(node.problem) is Resample else (node, first)
    layer, resampling = conv.problem, other.problem
    if not (isinstance(layer, Convolution) and isinstance(resampling, Resample | Pick)) or layer.is_3d:
        return False
    channels, filters = layer.x.shape[-1], layer.filters
    near, far = (other.inputs[0], other.out) if conv is first else (other.out, other.inputs[0])
    halves_pixels = near.size >= 2 * far.size  # the layer would move from the near side to the far one
    has_same_channels = resampling.channels == (filters if conv is first else channels)
    if not (halves_pixels and has_same_channels and _commutes(layer, resampling)):
        return False
    if conv is node and not layer.keeps_weights:  # its weights might not have been computed by then
        return False
    if conv is node and layer.y.dtype == float16:  # a pixel might overflow where no mean of pixels does
        return False

    x = first.inputs[0].viewed(_images(resampling, "size", channels), first.inputs[0].offset)
    y = node.out.viewed(_images(resampling, "out", filters), node.out.offset)
    if conv is first:
        between = new_placeholder(node.device, _images(resampling, "out", channels))
        swapped = _resampling(other, resampling, x, between), _layer(conv, layer, between, y)
    else:
        between = new_placeholder(node.device, _images(resampling, "size", filters))
        swapped = _layer(conv, layer, x, between), _resampling(other, resampling, between, y)
    for place, new in zip((first, node), swapped, strict=True):
        origins = new.origins
        editor.become(place, new)
        place.origins = origins
    return False
