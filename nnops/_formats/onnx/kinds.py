"""Says which of the graph's kinds an ONNX node is of, so that patterns can find it."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

import nnops as nn
from nnops._formats.onnx.operators.convolution import conv
from nnops._formats.onnx.operators.elementwise import is_usual_hard_sigmoid
from nnops._formats.onnx.operators.pooling import average_pool, global_average_pool
from nnops._formats.onnx.table import ints
from nnops._graph.operators.graph import Node
from nnops._graph.operators.matching import rank, scalar, swaps_last_axes

Kind: TypeAlias = tuple[str, dict[str, Any]] | None
Keywords: TypeAlias = Mapping[str, Any]

_MOVING = (
    "DepthToSpace", "Flatten", "Gather", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Transpose",
    "Unsqueeze",
)  # fmt: skip
_ELEMENTWISE = frozenset((
    "Abs", "Add", "Atan", "Ceil", "Celu", "Clip", "Cos", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu",
    "Greater", "HardSigmoid", "HardSwish", "IsNaN", "LeakyRelu", "Less", "Log", "Max", "Min", "Mish", "Mul", "Neg",
    "PRelu", "Pow", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt",
    "Sub", "Tanh", "Where",
))  # fmt: skip
_IN_HALF = {
    "ConvTranspose": "leads",
    **dict.fromkeys(
        ("Clip", "Expand", "Gelu", "GlobalMaxPool", "HardSigmoid", "PRelu", "Pad", "Resize"), "follows"
    ),
    **dict.fromkeys(
        ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
        "normalizes",
    ),
}
_PLAIN = dict(
    Cast="cast", DynamicQuantizeLinear="dynamic_quantize_linear",
    Add="add", Div="divide", Erf="erf", Exp="exp", Log="log", Mul="multiply", Pow="power", Shape="shape",
    Size="shape", Sqrt="sqrt", Sub="subtract",
    Atan="atan", If="if", IsNaN="is_nan", Less="less", Reciprocal="reciprocal", Reshape="reshape", Where="where",
)  # fmt: skip


def _data(node: Node, position: int) -> Any:
    """The values of an input, if it is there and they are known at load."""
    value = node.inputs[position] if position < len(node.inputs) else None
    return value and value.data


def _activation(name: Any, node: Node, keywords: Keywords) -> Kind:
    if not all(map(math.isfinite, keywords.values())):
        return None
    return name, dict(activation=nn.Activation(name, **keywords))


def _clip(node: Node, keywords: Keywords) -> Kind:
    given = zip(("min", "max"), node.inputs[1:], strict=False)
    limits = {**keywords, **{name: math.nan if rank(x) else scalar(x) for name, x in given if x}}
    is_in_order = limits.get("min", -math.inf) <= limits.get("max", math.inf)
    return _activation("clip", node, limits) if is_in_order else None


def _hard_sigmoid(node: Node, keywords: Keywords) -> Kind:
    return _activation("hard_sigmoid", node, {}) if is_usual_hard_sigmoid(**keywords) else None


def _gelu(node: Node, keywords: Keywords) -> Kind:
    return _activation("gelu", node, {}) if keywords.get("approximate", "none") == "none" else None


def _reduction(kind: str, node: Node, keywords: Keywords) -> Kind:
    if len(node.inputs) > 1 and _data(node, 1) is None:
        return None
    axes = ints(keywords.get("axes", _data(node, 1))) or (
        () if keywords.get("noop_with_empty_axes") else None
    )
    return kind, dict(axes=axes, keepdims=bool(keywords.get("keepdims", 1)))


def _conv(node: Node, keywords: Keywords) -> Kind:
    return "conv", dict(apply=partial(conv, **keywords), filter_axis=0, channel_axis=1, activation=None)


def _by_columns(x: Any, w: Any, bias: Any = None, **options: Any) -> Any:
    return nn.linear(x, w.T, bias, **options)


def _linear(node: Node, keywords: Keywords) -> Kind:
    _, w, *bias = node.inputs
    if not w or not w.shape or rank(w) != 2 or w.dtype is None or w.dtype.kind != "f":
        return None
    axis = 0 if keywords.get("transB") else 1
    is_plain = keywords.get("alpha", 1) == keywords.get("beta", 1) == 1 and not keywords.get("transA")
    if not is_plain or not all(part and part.shape == (w.shape[axis],) for part in bias):
        return None
    apply = _by_columns if axis else nn.linear
    return "linear", dict(apply=apply, filter_axis=axis, channel_axis=-1, activation=None)


def _product(node: Node, keywords: Keywords) -> Kind:
    return _linear(node, keywords) or ("matmul", dict(flips=(False, False)))


def _conversion(node: Node, keywords: Keywords) -> Kind:
    x, y = None if keywords.get("narrow") else node.inputs[0], node.outputs[0]
    return (
        ("identity", {}) if x and x.dtype is not None and y.dtype is not None and x.dtype == y.dtype else None
    )


def _softmax(node: Node, keywords: Keywords) -> Kind:
    axis, axes = keywords.get("axis", -1 if keywords["opset"] >= 13 else 1), rank(node.reads()[0])
    return ("softmax", dict(axis=axis)) if axis in (-1, axes - 1) or not axes else None


def _transpose(node: Node, keywords: Keywords) -> Kind:
    return ("matrix_transpose", {}) if swaps_last_axes(keywords.get("perm", ())) else None


def _batch_norm(node: Node, keywords: Keywords) -> Kind:
    return None if keywords.get("training_mode") else ("batch_norm", dict(eps=keywords.get("epsilon", 1e-5)))


def _quantizing(kind: str, node: Node, keywords: Keywords) -> Kind:
    if kind == "dequantize" and keywords.get("block_size", 0) > 0:
        return "dequantize_blocks", dict(block=keywords["block_size"], axis=keywords.get("axis", 1))
    scale, zero_point, x = _data(node, 1), _data(node, 2), node.inputs[0]
    if kind == "dequantize" and len(node.inputs) == 2 and x and x.dtype is not None:
        zero_point = np.zeros((), x.dtype)
    if (
        scale is None
        or zero_point is None
        or keywords.get("block_size")
        or keywords.get("narrow")
        or keywords.get("precision") is not None
    ):
        return None
    if scale.dtype != np.float32 or node.outputs[0].dtype not in (scale.dtype, zero_point.dtype):
        return None
    return kind, dict(scale=scale, zero_point=zero_point, axis=keywords.get("axis", 1))


def _average_pool(function: Callable[..., Any], node: Node, keywords: Keywords) -> Kind:
    is_plain = not keywords.get("ceil_mode") or max(keywords.get("dilations") or [1]) == 1
    return (
        ("average_pool", dict(apply=partial(function, **keywords)))
        if is_plain and 3 <= rank(node.reads()[0]) <= 5
        else None
    )


def _conv_integer(node: Node, keywords: Keywords) -> Kind:
    w = node.inputs[1]
    if not w or not w.shape or None in w.shape:
        return None
    return "conv_integer", dict(apply=partial(conv, **keywords), filter_axis=0, channel_axis=1)


def _matmul_integer(node: Node, keywords: Keywords) -> Kind:
    w = node.inputs[1]
    if not w or not w.shape or rank(w) != 2 or None in w.shape:
        return None
    return "matmul_integer", dict(filter_axis=1, channel_axis=-1)


def _only_moves(node: Node, op_type: str, keywords: Keywords) -> bool:
    """Whether it only picks elements of its first input, and would pick the same ones from their quantized form."""
    if op_type == "Resize":
        is_cropping = keywords.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return keywords.get("mode", "nearest") == "nearest" and not is_cropping
    return op_type in _MOVING or (op_type == "MaxPool" and len(node.outputs) == 1)


_KINDS: dict[str, Callable[[Node, Keywords], Kind]] = dict(
    AveragePool=partial(_average_pool, average_pool),
    BatchNormalization=_batch_norm,
    Clip=_clip,
    Conv=_conv,
    ConvInteger=_conv_integer,
    DequantizeLinear=partial(_quantizing, "dequantize"),
    Elu=partial(_activation, "elu"),
    Gelu=_gelu,
    Gemm=_linear,
    GlobalAveragePool=partial(_average_pool, global_average_pool),
    HardSigmoid=_hard_sigmoid,
    HardSwish=partial(_activation, "hard_swish"),
    LeakyRelu=partial(_activation, "leaky_relu"),
    MatMul=_product,
    Cast=_conversion,
    CastLike=_conversion,
    Identity=_conversion,
    Softmax=_softmax,
    Transpose=_transpose,
    MatMulInteger=_matmul_integer,
    QuantizeLinear=partial(_quantizing, "quantize"),
    ReduceMean=partial(_reduction, "mean"),
    ReduceSum=partial(_reduction, "sum"),
    Relu=partial(_activation, "relu"),
    Sigmoid=partial(_activation, "sigmoid"),
    Softplus=partial(_activation, "softplus"),
    Tanh=partial(_activation, "tanh"),
)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.replace("MatMul", "Matmul").replace("NaN", "Nan")).lower()


def describe(node: Node, op_type: str, keywords: Keywords) -> None:
    """Fill in the node's operator, kind and attributes."""
    found = _KINDS[op_type](node, keywords) if op_type in _KINDS and len(node.outputs) == 1 else None
    node.kind, node.attributes = found or (_PLAIN.get(op_type, ""), {})
    name = _snake_case(op_type).replace("normalization", "norm")
    node.operator = name if node.kind in ("", "average_pool", "matrix_transpose") else node.kind
    if op_type == "Concat" or _only_moves(node, op_type, keywords):
        node.attributes = {**node.attributes, "only_joins" if op_type == "Concat" else "only_moves": True}
    if op_type in _ELEMENTWISE or node.kind in ("quantize", "dequantize"):
        node.attributes = {**node.attributes, "is_elementwise": True}
    if op_type in _IN_HALF:
        node.attributes = {**node.attributes, "in_half": _IN_HALF[op_type]}
    if node.kind == "conv" and (w := node.inputs[1]) and rank(w) > 2:
        node.operator = f"conv{rank(w) - 2}d"
    node.needs_values = op_type in ("NonMaxSuppression", "NonZero", "Unique")
