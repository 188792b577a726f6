"""Joins the pointwise layers that read the same input, such as attention's q, k and v, to save a device launches."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from nnops._base.operand import MAX_ELEMENTS, contiguous
from nnops._base.tensor import HostArray, Strided, new_placeholder, operand_of
from nnops._core.convolution.problem import Convolution
from nnops._lowering.graph import Editor, Node, is_known, joined_names, new_constant
from nnops._lowering.slices import relocated
from nnops._lowering.views import followed
from nnops._lowering.weights import bias_rows, convolution_of, derived_constant, weights_of
from nnops._runtime.devices import CPU

_ALIGNMENT = 8  # filters: each layer's part then starts where a wide load can
_MAX_WEIGHTS = 2**21  # a larger layer outlasts its launch, and a second copy of it would cost memory


def _kinship(editor: Editor, node: Node) -> Hashable:
    """Equal for layers that differ only in their filters. None for any other node."""
    layer = node.problem
    if type(layer) is not Convolution or not layer.is_pointwise or layer.groups > 1 or layer.quants:
        return None
    is_free = layer.keeps_weights and all(map(is_known, node.inputs[1:])) and editor.source(node.out) is node
    is_small = 0 < layer.w.size <= _MAX_WEIGHTS and layer.filters % _ALIGNMENT == 0
    if not (is_free and is_small and layer.y.is_contiguous and layer.y.size) or layer.has_residual:
        return None
    x, options = node.inputs[0], (layer.epilogue, layer.algorithm, layer.precision)
    order = None if node.channel_order is None else node.channel_order.tobytes()
    return x.buffer, x.offset, layer.x, order, layer.w.dtype, layer.result.dtype, options


def _moved_readers(editor: Editor, layers: list[Node], out: Strided) -> dict[Node, Node] | None:
    changes: dict[Node, Node] = {}
    start = 0
    for layer in layers:
        y = convolution_of(layer).y
        part = out.viewed(operand_of(out)._replace(shape=y.shape), start)
        follow = partial(followed, old=layer.out.viewed(y, 0), new=part)
        for reader in editor.readers[layer.out.buffer]:
            if (moved := relocated(changes.get(reader, reader), layer.out.buffer, follow)) is None:
                return None
            changes[reader] = moved
        start += y.shape[-1]
    return changes


def _stacked(*weights: HostArray) -> HostArray:
    return np.concatenate(weights)


def _joined(layers: list[Node], out: Strided) -> Node:
    w = derived_constant(_stacked, *map(weights_of, layers))
    biases = [rows for node in layers if (rows := bias_rows(node)) is not None]
    gains = [np.ones(convolution_of(node).filters) if node.gain is None else node.gain for node in layers]
    bias = new_constant(layers[0].device, np.hstack(biases))
    gain = np.concatenate(gains) if any(node.gain is not None for node in layers) else None
    y = operand_of(out)
    problem = replace(convolution_of(layers[0]), result=y, y=y, w=operand_of(w), bias=operand_of(bias))
    inputs = [layers[0].inputs[0], w, bias]
    return replace(
        layers[0], operator=joined_names(*layers), problem=problem, inputs=inputs, outs=[out], gain=gain
    )


def join_siblings(editor: Editor, node: Node) -> bool:
    """The first of them takes over the others, whose readers then read slices of its result."""
    if node.device is CPU or (kinship := _kinship(editor, node)) is None:
        return False
    readers = editor.in_order(editor.readers[node.inputs[0].buffer])
    layers = [reader for reader in readers if _kinship(editor, reader) == kinship]
    if len(layers) < 2 or layers[0] is not node:
        return False
    y = convolution_of(node).y
    shape = (*y.shape[:-1], sum(convolution_of(layer).filters for layer in layers))
    out = new_placeholder(node.device, contiguous(shape, y.dtype))
    if out.size <= MAX_ELEMENTS and (changes := _moved_readers(editor, layers, out)):
        editor.change_all(changes)
        editor.become(node, _joined(layers, out), *layers[1:])
    return False
