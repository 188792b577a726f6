"""Says which of the graph's kinds a TFLite operator is of, so that patterns can find it."""

import math
from functools import partial
from typing import Any

import numpy as np

import nnops as nn
from nnops._formats.tflite.registry import CLAMPS, TRANSLATIONS
from nnops._graph.operators.graph import Node
from nnops._graph.operators.matching import rank, swaps_last_axes

_PLAIN = dict(
    ADD="add", DIV="divide", EXP="exp", LOG="log", MUL="multiply", POW="power", RSQRT="rsqrt", SQRT="sqrt",
    SQUARE="square", SQUARED_DIFFERENCE="squared_difference", SUB="subtract",
)  # fmt: skip
_ACTIVATIONS: dict[str, Any] = dict(
    ELU="elu", GELU="gelu", HARD_SWISH="hard_swish", LEAKY_RELU="leaky_relu", LOGISTIC="sigmoid", RELU="relu",
    RELU6="relu6", TANH="tanh",
)  # fmt: skip
_FOLLOWING = (
    "ADD", "AVERAGE_POOL_2D", "CONCATENATION", "DEPTH_TO_SPACE", "GELU", "MAX_POOL_2D", "MUL", "PAD", "PRELU",
    "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE",
)  # fmt: skip
_IN_HALF = dict.fromkeys(_FOLLOWING, "follows") | dict.fromkeys(("CONV_3D", "TRANSPOSE_CONV"), "leads")
_ELEMENTWISE = frozenset((
    *_PLAIN, *_ACTIVATIONS, "ABS", "COS", "DEQUANTIZE", "MAXIMUM", "MINIMUM", "PRELU", "QUANTIZE", "RELU_0_TO_1",
    "RELU_N1_TO_1", "SIN",
))  # fmt: skip
_REDUCTIONS = dict(MEAN="mean", SUM="sum")
# Each one's kind, the axis of its filters, and its name in a profile.
_LAYERS = dict(
    CONV_2D=("conv", 0, "conv2d"),
    DEPTHWISE_CONV_2D=("conv", 3, "depthwise_conv2d"),
    FULLY_CONNECTED=("linear", 0, "linear"),
)


def quantizing(quant: nn.Quantization) -> dict[str, Any]:
    """The attributes of a quantize or a dequantize node."""
    return dict(
        scale=np.asarray(quant.scale), zero_point=np.asarray(quant.zero_point, quant.dtype), axis=quant.axis
    )


def _kind(node: Node, name: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    x, y = node.inputs[0] if node.inputs else None, node.outputs[0]
    if name in ("SHAPE", "RANK"):
        return "shape", {}
    if name == "DEQUANTIZE" and x and x.quant and y.dtype == np.float32:
        return "dequantize", quantizing(x.quant)
    if name == "QUANTIZE" and x and y.quant and x.dtype == np.float32:
        return "quantize", quantizing(y.quant)
    flips = bool(options.get("adj_x")), bool(options.get("adj_y"))
    if any(value.quant for value in (*node.reads(), y)):
        if name == "MUL" and options.get("activation", "NONE") == "NONE":
            return "quantized_multiply", {}
        return ("quantized_matmul", dict(flips=flips)) if name == "BATCH_MATMUL" else ("", {})
    if name == "SELECT_V2":
        return "where", {}
    if x is None or x.dtype != y.dtype:
        return "", {}
    if name in _REDUCTIONS and (axes := node.inputs[1]) and axes.data is not None:
        return _REDUCTIONS[name], dict(
            axes=tuple(axes.data.ravel().tolist()), keepdims=bool(options.get("keep_dims"))
        )
    if name == "RESHAPE":
        return "reshape", {}
    if name == "TRANSPOSE" and (order := node.inputs[1]) and order.data is not None:
        return "matrix_transpose" if swaps_last_axes(order.data.ravel().tolist()) else "", {}
    if y.dtype != np.float32 or any(value.dtype != y.dtype for value in node.reads()):
        return "", {}
    if name in _LAYERS and rank(node.reads()[1]) > _LAYERS[name][1]:
        translation, (kind, filter_axis, _) = TRANSLATIONS[name], _LAYERS[name]
        apply = partial(translation.function, **translation.keywords(**options, out_quant=None))
        activation = CLAMPS[options.get("activation", "NONE")]
        return kind, dict(apply=apply, filter_axis=filter_axis, channel_axis=-1, activation=activation)
    if name == "BATCH_MATMUL":
        return "matmul", dict(flips=flips)
    if name == "SOFTMAX" and options.get("beta") == 1:
        return "softmax", dict(axis=-1)
    if name in _ACTIVATIONS and not options.get("approximate") and math.isfinite(options.get("alpha", 0)):
        parameters = {"alpha": options["alpha"]} if name == "LEAKY_RELU" else {}
        return _ACTIVATIONS[name], dict(activation=nn.Activation(_ACTIVATIONS[name], **parameters))
    return _PLAIN.get(name, "") if options.get("activation", "NONE") == "NONE" else "", {}


def describe(node: Node, name: str, options: dict[str, Any]) -> None:
    """Fill in the node's operator, kind and attributes."""
    node.kind, node.attributes = _kind(node, name, options)
    if name in _IN_HALF and not any(x.quant for x in node.reads()):
        node.attributes = {**node.attributes, "in_half": _IN_HALF[name]}
    if name in _ELEMENTWISE:
        node.attributes = {**node.attributes, "is_elementwise": True}
    plain = name.removeprefix("custom operator ").strip("'").lower()
    node.operator = _LAYERS[name][2] if name in _LAYERS else _PLAIN.get(name, plain)
    if node.kind and name not in (*_LAYERS, "BATCH_MATMUL", "MUL", "SELECT_V2", "TRANSPOSE"):
        node.operator = node.kind
    if options.get("activation") in ("RELU", "RELU6") and name not in _LAYERS:
        node.operator += f"+{options['activation'].lower()}"
