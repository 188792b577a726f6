"""Joins the steps of squeeze-and-excite, where a backend takes them as one: a mean, two small layers and a map."""

import math
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import float32
from nnops._base.operand import Operand, Shape, contiguous
from nnops._base.tensor import HostArray, Strided, operand_of
from nnops._core.convolution.excitation import Excitation
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import constant, placeholder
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
from nnops._lowering.weights import as_line, convolution_of, derived_constant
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
    (x,) = node.inputs
    return _Mean(
        x.viewed(contiguous((pooling.images, pixels, pooling.channels), dtype), x.offset), 1 / pixels, [node]
    )


def _scaled_sum(editor: Editor, node: Node, scaling: Map, channels: int) -> _Mean | None:
    """As the function `mean` leaves it."""
    totals = [x for x in node.inputs if type(x) is Strided]
    source = editor.private_source(totals[0]) if len(totals) == 1 else None
    if not source or type(total := source.problem) is not Reduce or total.op != "add" or total.term:
        return None
    terms = [(1.0, 0.0) if x is totals[0] else (None, float(x)) for x in node.inputs]
    scale, shift = as_line(scaling.expression, terms) or (None, None)
    if not scale or shift or not all(map(_is_in_order, (totals[0], node.out, source.out))):
        return None
    (x,), kept = source.inputs, [axis for axis in range(total.x.ndim) if axis not in total.axes]
    wide = [axis for axis in kept if x.shape[axis] > 1]
    last = wide[-1:] if wide and x.shape[wide[-1]] == channels else []
    summed = sorted(total.axes, key=lambda axis: -total.x.strides[axis])
    order = [*(axis for axis in kept if axis not in last), *summed, *last]
    if not last or not x.size or not total.x.permuted(order).is_contiguous:
        return None
    layout = contiguous((node.out.size // channels, total.terms, channels), x.dtype)
    return _Mean(x.viewed(layout, x.offset), float(scale), [source, node])


def _mean_before(editor: Editor, layer: Node) -> _Mean | None:
    node, channels = editor.private_source(layer.inputs[0]), convolution_of(layer).group_channels
    mean = None
    if node and type(node.problem) is Resample:
        mean = _pooled(node, node.problem)
    elif (
        node
        and type(node.problem) is Map
        and all(x.dtype.kind == "f" for x in node.problem.expression.nodes())
    ):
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


def _joined(editor: Editor, node: Node, scaling: Map, gates: Strided) -> bool:
    second = _layer_making(editor, gates)
    first = second and _layer_making(editor, second.inputs[0])
    if not (second and first and (mean := _mean_before(editor, first))):
        return False
    reduce, expand, (_, _, channels) = convolution_of(first), convolution_of(second), mean.x.shape
    if (expand.group_channels, expand.filters, node.out.size) != (reduce.filters, channels, mean.x.size):
        return False
    if mean.x.dtype != node.out.dtype or not (arrays := _operands(node, gates, mean.x.shape)):
        return False

    positions = iter(range(1, len(node.inputs)))
    terms = [
        placeholder(0 if x is gates else next(positions), x.dtype)
        if type(x) is Strided
        else constant(x, x.dtype)
        for x in node.inputs
    ]
    activations = (layer.epilogue.expression(float32) for layer in (reduce, expand))
    result = operand_of(mean.x)
    problem = Excitation(
        result, reduce.filters, mean.scale, *activations, scaling.expression.of(*terms), len(arrays)
    )
    if not can_solve(node.device, problem):
        return False
    weights = [
        layer.inputs[1].viewed(convolution_of(layer).w, layer.inputs[1].offset) for layer in (first, second)
    ]
    inputs = [
        mean.x,
        derived_constant(_both_weights, *weights),
        new_constant(node.device, _both_biases(first, second)),
    ]
    name = ", ".join([joined_names(*mean.nodes), first.operator, second.operator, node.operator])
    joined = Node(name, node.device, problem, [*inputs, *arrays], [node.out.viewed(result, 0)])
    editor.become(node, joined, *mean.nodes, first, second)
    return True


def join_excitation(editor: Editor, node: Node) -> bool:
    scaling = node.problem
    if type(scaling) is not Map or Excitation not in node.device._backend.algorithms:
        return False
    out = node.out
    if out.dtype.kind == "f" and is_whole(out) and not out.offset and out.buffer not in node.reads:
        for x in node.inputs:
            if type(x) is Strided and repeats_elements(x) and _joined(editor, node, scaling, x):
                break
    return False
