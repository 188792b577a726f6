"""Joins the steps of squeeze-and-excite, where a backend takes them as one: a mean, two small layers and a map."""

import math
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import float32
from nnops._base.operand import Operand, Shape, contiguous
from nnops._base.tensor import HostArray, Strided, operand_of
from nnops._core.convolution.excitation import Excitation
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.map.problem import Map
from nnops._core.reduce.problem import Reduce
from nnops._core.resample.problem import Resample, Shares, summing
from nnops._lowering.graph import (
    Editor,
    Node,
    constant_values,
    is_known,
    is_whole,
    joined_names,
    new_constant,
)
from nnops._lowering.views import followed, is_alike, repeats_elements, steps
from nnops._lowering.weights import as_line, convolution_of, derived_constant, weights_of
from nnops._runtime.choice import can_solve


class _Mean(NamedTuple):
    """``scale * x.sum(1)``, for a contiguous x of (images, pixels, channels)."""

    x: Strided
    scale: float
    nodes: list[Node]


def _is_in_order(view: Strided) -> bool:
    return is_whole(view) and operand_of(view).is_contiguous


def _layer_making(editor: Editor, view: Strided) -> Node | None:
    """A plain layer, from one whole matrix to another, whose result is read only as this view."""
    node = editor.private_source(view)
    if not node or type(layer := node.problem) is not Convolution or node.gain is not None:
        return None
    is_plain = layer.is_pointwise and layer.groups == 1 and layer.epilogue.operands == 1 and not layer.quants
    is_free = layer.keeps_weights and layer.algorithm == "auto" and all(map(is_known, node.inputs[1:]))
    is_dense = _is_in_order(node.inputs[0]) and layer.y.is_contiguous and layer.x.size and layer.y.size
    has_one_dtype = layer.x.dtype == layer.w.dtype == layer.result.dtype
    return node if is_plain and is_free and is_dense and has_one_dtype else None


def _pooled(node: Node, pooling: Resample) -> _Mean | None:
    pixels, dtype = math.prod(span.size for span in pooling.spans), pooling.x_dtype
    is_global = all(type(span) is Shares and span.out == 1 for span in pooling.spans)
    if not is_global or pooling.x_gap or pooling.formula != summing(dtype, dtype, pixels, averages=True):
        return None
    (x,), layout = node.inputs, contiguous((pooling.images, pixels, pooling.channels), dtype)
    return _Mean(x.viewed(layout, x.offset), 1 / pixels, [node])


def _scaled_sum(editor: Editor, node: Node, scaling: Map, channels: int) -> _Mean | None:
    """As the function `mean` leaves it."""
    totals = [x for x in node.inputs if type(x) is Strided]
    source = editor.private_source(totals[0]) if len(totals) == 1 else None
    if not source or type(total := source.problem) is not Reduce or total.op != "add" or total.term:
        return None
    is_float = all(term.dtype.kind == "f" for term in scaling.expression.nodes())
    if not is_float or not all(map(_is_in_order, (totals[0], node.out, source.out))):
        return None
    terms = [(1.0, 0.0) if type(x) is Strided else (None, constant_values(x).item()) for x in node.inputs]
    scale, shift = as_line(scaling.expression, terms) or (None, None)
    (x,), kept = source.inputs, [a for a, n in enumerate(total.x.shape) if n > 1 and a not in total.axes]
    if not scale or shift or not x.size or not kept or x.shape[kept[-1]] != channels:
        return None
    summed = sorted(total.axes, key=lambda axis: -total.x.strides[axis])
    if not total.x.permuted([*kept[:-1], *summed, kept[-1]]).is_contiguous:
        return None
    layout = contiguous((node.out.size // channels, total.terms, channels), x.dtype)
    return _Mean(x.viewed(layout, x.offset), float(scale), [source, node])


def _mean_before(editor: Editor, layer: Node) -> _Mean | None:
    node, channels = editor.private_source(layer.inputs[0]), convolution_of(layer).group_channels
    mean = None
    if node and type(node.problem) is Resample:
        mean = _pooled(node, node.problem)
    elif node and type(node.problem) is Map:
        mean = _scaled_sum(editor, node, node.problem, channels)
    return mean if mean and mean.x.shape[2] == channels and mean.x.dtype == layer.out.dtype else None


def _operands(node: Node, gates: Strided, shape: Shape) -> list[Strided] | None:
    """The map's arrays as contiguous ones of this shape, if it reads one of the gates for each image and channel."""
    out = node.out.viewed(contiguous(shape, node.out.dtype), 0)
    by_channel = Strided(None, Operand(shape, out.dtype, (shape[2], 0, 1)))
    arrays = []
    for x in node.inputs:
        if type(x) is not Strided:
            continue
        view = followed(out, node.out, x)
        if not view or x.dtype != out.dtype:
            return None
        if x is not gates and is_alike(view, out) and x.buffer is not gates.buffer:
            arrays.append(view)
        elif x is not gates or view.offset or steps(view) != steps(by_channel):
            return None
    return arrays


def _both_weights(first: HostArray, second: HostArray) -> HostArray:
    return np.stack([first.reshape(len(first), -1), second.reshape(len(second), -1).T])


def _both_biases(*layers: Node) -> HostArray:
    parts = [
        constant_values(node.inputs[2]).ravel() if node.inputs[2:] else np.zeros(convolution_of(node).filters)
        for node in layers
    ]
    return np.concatenate(parts, dtype=float32)


def _gates_first(node: Node, scaling: Map, gates: Strided) -> Expr:
    """The map's expression, of the gates and then its other arrays."""
    arrays = [gates, *(x for x in node.inputs if type(x) is Strided and x is not gates)]
    terms = (
        placeholder(arrays.index(x), x.dtype) if type(x) is Strided else constant(x, x.dtype)
        for x in node.inputs
    )
    return scaling.expression.of(*terms)


def _join(editor: Editor, node: Node, scaling: Map, gates: Strided) -> bool:
    second = _layer_making(editor, gates)
    first = second and _layer_making(editor, second.inputs[0])
    if not (second and first and (mean := _mean_before(editor, first))):
        return False
    narrow, wide, result = convolution_of(first), convolution_of(second), operand_of(mean.x)
    fits = (wide.group_channels, wide.filters) == (narrow.filters, narrow.group_channels)
    is_like_x = (node.out.size, node.out.dtype) == (result.size, result.dtype)
    if not (fits and is_like_x and repeats_elements(gates)):
        return False
    if not (arrays := _operands(node, gates, result.shape)):
        return False

    activation, gate = (layer.epilogue.expression(float32) for layer in (narrow, wide))
    expression = _gates_first(node, scaling, gates)
    problem = Excitation(result, narrow.filters, mean.scale, activation, gate, expression, len(arrays))
    if not can_solve(node.device, problem):
        return False
    w = derived_constant(_both_weights, weights_of(first), weights_of(second))
    inputs = [mean.x, w, new_constant(node.device, _both_biases(first, second)), *arrays]
    name = ", ".join([joined_names(*mean.nodes), first.operator, second.operator, node.operator])
    joined = Node(name, node.device, problem, inputs, [node.out.viewed(result, 0)])
    editor.become(node, joined, *mean.nodes, first, second)
    return True


def join_excitation(editor: Editor, node: Node) -> bool:
    if type(scaling := node.problem) is not Map:
        return False
    out = node.out
    if out.dtype.kind == "f" and is_whole(out) and not out.offset and out.buffer not in node.reads:
        for x in node.inputs:
            if type(x) is Strided and _join(editor, node, scaling, x):
                break
    return False
