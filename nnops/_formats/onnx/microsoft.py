"""The quantized operators that ONNX Runtime's quantizer writes, in terms of the standard ones.

Each dequantizes its operands, applies a standard operator, and quantizes. An operand is three inputs: its
integers, its scale and its zero point.
"""

from typing import Any

import onnx
from onnx import FunctionProto, NodeProto
from onnx.helper import make_node

from nnops._base.errors import UnsupportedError

# How many operands each has. Its result's scale and zero point follow them, except in a concatenation.
_OPERANDS = dict(
    QGemm=2, QLinearAdd=2, QLinearAveragePool=1, QLinearConcat=0, QLinearGlobalAveragePool=1, QLinearLeakyRelu=1,
    QLinearMul=2, QLinearSigmoid=1, QLinearSoftmax=1, QLinearWhere=2,
)  # fmt: skip


def _gemm_bias(names: list[str], bias: str) -> list[NodeProto]:
    return [
        make_node("Cast", [bias], ["sums"], to=onnx.TensorProto.FLOAT),
        make_node("Mul", [names[1], names[4]], ["unit"]),
        make_node("Mul", ["sums", "unit"], ["bias"]),
    ]


def expansion(node: NodeProto) -> FunctionProto:
    if node.op_type not in _OPERANDS:
        raise UnsupportedError
    formals = [f"input {index}" for index in range(len(node.input))]
    names = [formal if given else "" for formal, given in zip(formals, node.input, strict=True)]
    kind, count = node.op_type.removeprefix("QLinear").removeprefix("Q"), _OPERANDS[node.op_type]
    arguments: list[str] = []
    if kind == "Concat":
        names, count = names[2:] + names[:2], max((len(names) - 2) // 3, 1)
    elif kind == "Where":
        arguments, names = names[:1], names[1:]
    names += [""] * (3 * count + 3)  # optional ones at the end may be left out
    scalars: dict[str, Any] = {item.name: item.i or item.f for item in node.attribute}

    nodes = []
    for index in range(count):
        # Only the weights of a Gemm have a scale for each column.
        per_axis = dict(axis=int(not scalars.get("transB"))) if kind == "Gemm" else {}
        arguments.append(f"real {index}")
        nodes.append(
            make_node("DequantizeLinear", names[3 * index : 3 * index + 3], arguments[-1:], **per_axis)
        )
    rest, attributes = names[3 * count :], {}
    if kind == "Gemm" and (bias := rest.pop(0)):
        nodes += _gemm_bias(names, bias)
        arguments, attributes = [*arguments, "bias"], dict(beta=float(scalars.get("alpha", 1)))
    is_quantized = kind != "Gemm" or rest[0]
    nodes.append(make_node(kind, arguments, ["real" if is_quantized else "result"], **attributes))
    nodes[-1].attribute.extend(
        item for item in node.attribute if item.name != "opset" and (item.name != "channels_last" or item.i)
    )
    if is_quantized and not rest[1]:
        nodes.append(make_node("Constant", [], ["zero"], value_int=0))
        nodes.append(make_node("CastLike", ["zero", names[0]], ["zero point"]))
    if is_quantized:
        nodes.append(make_node("QuantizeLinear", ["real", rest[0], rest[1] or "zero point"], ["result"]))
    # Before opset 13, a softmax spans every axis from its own on.
    opset = onnx.helper.make_opsetid("", 12 if scalars.get("opset", 13) < 13 else 19)
    return onnx.helper.make_function(node.domain, node.op_type, formals, ["result"], nodes, [opset])
