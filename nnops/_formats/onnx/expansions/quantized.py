"""What ONNX Runtime's quantizers write.

A static operator dequantizes its operands, applies a standard one, and quantizes. An operand is three inputs: its
integers, its scale and its zero point.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from onnx import TensorProto

from nnops._base.errors import ShapeError, UnsupportedError
from nnops._base.operand import ceil_div
from nnops._core.matmul.blocks import MIN_BLOCK
from nnops._formats.onnx.expansions.body import Body, Maybe, constant, like, microsoft, number
from nnops._formats.onnx.expansions.fused import Flag, embedded, positions
from nnops._formats.onnx.messages import Slot
from nnops._formats.onnx.operators import pooling, recurrent
from nnops._formats.onnx.operators.convolution import conv
from nnops._formats.onnx.operators.microsoft import moved_axis, nibbles
from nnops._graph.operators.blocks import block_linear


@microsoft("QuantizeLinear")
def quantize(body: Body, x: Slot, scale: Slot, zero_point: Maybe = None, *, axis: int = 1) -> Any:
    return body.QuantizeLinear(x, scale, zero_point, axis=axis)


@microsoft("DequantizeLinear")
def dequantize(body: Body, x: Slot, scale: Slot, zero_point: Maybe = None, *, axis: int = 1) -> Any:
    return body.DequantizeLinear(x, scale, zero_point, axis=axis)


def _quantized_as(body: Body, y: Slot, x: Slot, scale: Slot, zero_point: Maybe) -> Any:
    return body.QuantizeLinear(y, scale, zero_point or constant(0, x.dtype or np.uint8))


def _moved(body: Body, x: Slot, source: int, target: int, is_needed: int) -> Any:
    if not is_needed:
        return x
    if not x.shape or len(x.shape) < 2:
        return body.call(moved_axis, [x], like(x, None), source=source, target=target)
    order = list(range(len(x.shape)))
    order.insert(target % len(order), order.pop(source))
    return body.Transpose(x, perm=order)


def _unary(
    op_type: str, body: Body, x: Slot, x_scale: Slot, x_zero_point: Maybe, y_scale: Slot, y_zero_point: Maybe = None,
    *, channels_last: Flag = 0, **attributes: Any,
) -> Any:  # fmt: skip
    real = body.DequantizeLinear(_moved(body, x, -1, 1, channels_last), x_scale, x_zero_point)
    y = _quantized_as(body, getattr(body, op_type)(real, **attributes), x, y_scale, y_zero_point)
    return _moved(body, y, 1, -1, channels_last)


def _binary(
    op_type: str, body: Body, a: Slot, a_scale: Slot, a_zero_point: Maybe, b: Slot, b_scale: Slot, b_zero_point: Maybe,
    y_scale: Slot, y_zero_point: Maybe = None,
) -> Any:  # fmt: skip
    reals = body.DequantizeLinear(a, a_scale, a_zero_point), body.DequantizeLinear(b, b_scale, b_zero_point)
    return _quantized_as(body, getattr(body, op_type)(*reals), a, y_scale, y_zero_point)


microsoft("QLinearAdd")(partial(_binary, "Add"))
microsoft("QLinearMul")(partial(_binary, "Mul"))
microsoft("QLinearSigmoid")(partial(_unary, "Sigmoid"))
microsoft("QLinearLeakyRelu", attributes_of=lambda *, alpha: None)(partial(_unary, "LeakyRelu"))
microsoft("QLinearGlobalAveragePool")(partial(_unary, "GlobalAveragePool"))
microsoft("QLinearAveragePool", attributes_of=pooling.average_pool)(partial(_unary, "AveragePool"))


@microsoft("QLinearSoftmax")
def softmax(
    body: Body, x: Slot, x_scale: Slot, x_zero_point: Maybe, y_scale: Slot, y_zero_point: Maybe = None, *,
    axis: int = -1, opset: int = 13,
) -> Any:  # fmt: skip
    """Before opset 13, a softmax spans every axis from its own on."""
    return _unary(
        "Softmax", body, x, x_scale, x_zero_point, y_scale, y_zero_point, axis=axis, opset=12 + (opset > 12)
    )


def _reals(body: Body, operands: Sequence[Maybe]) -> list[Slot]:
    return [body.DequantizeLinear(*operands[first : first + 3]) for first in range(0, len(operands), 3)]


@microsoft("QLinearConcat")
def concat(body: Body, y_scale: Slot, y_zero_point: Maybe, first: Slot, *rest: Maybe, axis: int) -> Any:
    return _quantized_as(
        body, body.Concat(*_reals(body, (first, *rest)), axis=axis), first, y_scale, y_zero_point
    )


@microsoft("QLinearWhere")
def where(
    body: Body, test: Slot, a: Slot, a_scale: Slot, a_zero_point: Maybe, b: Slot, b_scale: Slot, b_zero_point: Maybe,
    y_scale: Slot, y_zero_point: Maybe = None,
) -> Any:  # fmt: skip
    reals = _reals(body, (a, a_scale, a_zero_point, b, b_scale, b_zero_point))
    return _quantized_as(body, body.Where(test, *reals), a, y_scale, y_zero_point)


def _real_bias(body: Body, bias: Slot, a_scale: Slot, b_scale: Slot) -> Any:
    """A row that is dequantized by known scales can be added to the integer sums."""
    if a_scale.data is not None and b_scale.data is not None and bias.shape and len(bias.shape) == 1:
        unit = np.ravel(a_scale.data * b_scale.data)
        if unit.size in (1, bias.shape[0]):
            return body.DequantizeLinear(bias, constant(unit), axis=0)
    return body.Mul(body.Cast(bias, to=TensorProto.FLOAT), body.Mul(a_scale, b_scale))


@microsoft("QGemm")
def gemm(
    body: Body, a: Slot, a_scale: Slot, a_zero_point: Maybe, b: Slot, b_scale: Slot, b_zero_point: Maybe = None,
    bias: Maybe = None, y_scale: Maybe = None, y_zero_point: Maybe = None, *, alpha: float = 1.0, transA: int = 0,
    transB: int = 0,
) -> Any:  # fmt: skip
    x = body.DequantizeLinear(a, a_scale, a_zero_point)
    w = body.DequantizeLinear(b, b_scale, b_zero_point, axis=int(not transB))
    terms = bias and _real_bias(body, bias, a_scale, b_scale)
    y = body.Gemm(x, w, terms, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _quantized_as(body, y, a, y_scale, y_zero_point) if y_scale else y


@microsoft("QLinearConv", attributes_of=conv)
def quantized_conv(body: Body, x: Slot, *operands: Maybe, channels_last: Flag = 0, **window: Any) -> Any:
    y = body.QLinearConv(_moved(body, x, -1, 1, channels_last), *operands, **window)
    return _moved(body, y, 1, -1, channels_last)


@microsoft("NhwcMaxPool", attributes_of=pooling.max_pool)
def max_pool(body: Body, x: Slot, **window: Any) -> Any:
    return _moved(body, body.MaxPool(_moved(body, x, -1, 1, True), **window), 1, -1, True)


@microsoft("MatMulIntegerToFloat")
def integer_matmul(
    body: Body, a: Slot, b: Slot, a_scale: Slot, b_scale: Slot, a_zero_point: Maybe = None, b_zero_point: Maybe = None,
    bias: Maybe = None,
) -> Any:  # fmt: skip
    sums = body.Cast(body.MatMulInteger(a, b, a_zero_point, b_zero_point), to=TensorProto.FLOAT)
    if a_scale.code == TensorProto.FLOAT16:  # which could hold neither the sums nor the product of the scales
        unit = body.Mul(*(body.Cast(scale, to=TensorProto.FLOAT) for scale in (a_scale, b_scale)))
        return body.plus(body.Cast(body.Mul(sums, unit), to=a_scale.code), bias)
    return body.plus(body.Mul(sums, body.Mul(a_scale, b_scale)), bias)


@microsoft("DynamicQuantizeMatMul")
def dynamic_matmul(
    body: Body, a: Slot, b: Slot, b_scale: Slot, b_zero_point: Maybe = None, bias: Maybe = None
) -> Any:
    integers, scale, zero_point = body.DynamicQuantizeLinear(a, outputs=3)
    return integer_matmul(body, integers, b, scale, b_scale, zero_point, b_zero_point, bias)


@microsoft("DynamicQuantizeLSTM", attributes_of=recurrent.lstm)
def lstm(
    body: Body, x: Slot, w: Slot, r: Slot, bias: Maybe, lengths: Maybe, h: Maybe, c: Maybe, peepholes: Maybe,
    w_scale: Slot, w_zero_point: Slot, r_scale: Slot, r_zero_point: Slot, **attributes: Any,
) -> Any:  # fmt: skip
    """The weights are dequantized once, and the inputs and states are not rounded to 8 bits."""

    def real(weights: Slot, scale: Slot, zero_point: Slot) -> Any:
        integers, zeros = (body.Cast(part, to=TensorProto.FLOAT) for part in (weights, zero_point))
        zeros, scale = (body.reshaped(part, 0, -1, 1) for part in (zeros, scale))
        return body.Mul(body.Sub(body.Transpose(integers, perm=[0, 2, 1]), zeros), scale)

    weights = real(w, w_scale, w_zero_point), real(r, r_scale, r_zero_point)
    return body.LSTM(x, *weights, bias, lengths, h, c, peepholes, **attributes | dict(outputs=3))


@microsoft("QEmbedLayerNormalization")
def embed_layer_norm(
    body: Body, ids: Slot, segment_ids: Maybe, words: Slot, places: Slot, segments: Maybe, scale: Slot, shift: Slot,
    mask: Maybe, *parameters: Maybe, epsilon: float = 1e-12,
) -> Any:  # fmt: skip
    """`parameters` has the scales of the five tables, and then their zero points."""
    integers: list[Any] = [
        body.Gather(words, ids),
        body.Gather(places, positions(body, ids)),
        segment_ids and body.Gather(segments, segment_ids),
        scale,
        shift,
    ]
    *rows, scale, shift = (x and body.DequantizeLinear(x, *parameters[i::5]) for i, x in enumerate(integers))
    return embedded(body, ids, rows, scale, shift, mask, epsilon)


def _unpacked(body: Body, x: Slot, bits: int, count: int | None = None) -> Any:
    """The first `count` of the integers that are packed along the last axis."""
    if bits == 8:
        return x
    return body.call(nibbles, [x], like(x, x.shape and (*x.shape[:-1], count)), count=count)


def _by_groups(
    body: Body, w: Slot, scales: Slot, zero_points: Maybe, groups: Slot, depth: int, middle: int
) -> Any:
    """Real weights, where `groups` names each column's block, as after GPTQ's reordering."""
    w, groups = (body.Slice(x, constant([0]), constant([depth]), constant([-1])) for x in (w, groups))
    zeros = body.Gather(zero_points, groups, axis=1) if zero_points else number(middle, scales)
    steps = body.Sub(*(body.Cast(x, to=TensorProto.FLOAT) for x in (w, zeros)))
    return body.Mul(steps, body.Gather(scales, groups, axis=1))


@microsoft("MatMulNBits")
def block_matmul(
    body: Body, x: Slot, w: Slot, scales: Slot, zero_points: Maybe = None, groups: Maybe = None, bias: Maybe = None, *,
    K: int, N: int, block_size: int, bits: Literal[4, 8] = 4, accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Any:  # fmt: skip
    """`accuracy_level` is the least that will do, and float32 is the most."""
    if min(K, N, block_size) < 1 or block_size % MIN_BLOCK or w.dtype not in (None, np.uint8):
        raise ShapeError(f"it can't have {K} by {N} weights of {w.dtype} in blocks of {block_size}")
    blocks = ceil_div(K, block_size)
    w = body.reshaped(w, N, blocks * block_size * bits // 8)
    scales = body.Cast(body.reshaped(scales, N, blocks), to=TensorProto.FLOAT)
    if zero_points and zero_points.dtype == np.uint8:
        zero_points = _unpacked(body, body.reshaped(zero_points, N, ceil_div(blocks * bits, 8)), bits, blocks)
    elif zero_points:
        zero_points = body.Cast(body.reshaped(zero_points, N, blocks), to=TensorProto.FLOAT)
    middle = 2 ** (bits - 1)
    if groups:
        real = _by_groups(body, _unpacked(body, w, bits), scales, zero_points, groups, K, middle)
        return body.plus(
            body.MatMul(x, body.Cast(body.Transpose(real), to=x.code or TensorProto.FLOAT)), bias
        )
    result = like(x, x.shape and (*x.shape[:-1], N))
    options = dict(depth=K, bits=bits, block=block_size, zero_point=middle)
    return body.plus(body.call(block_linear, [x, w, scales, zero_points], result, **options), bias)


@microsoft("GatherBlockQuantized")
def block_gather(
    body: Body, table: Slot, indices: Slot, scales: Slot, zero_points: Maybe = None, *, bits: Literal[4, 8] = 4,
    block_size: int = 128, gather_axis: int = 0, quantize_axis: int = 1,
) -> Any:  # fmt: skip
    """Only the rows that are gathered are dequantized. A table of bytes is packed along its last axis."""
    if not table.shape or not scales.shape:
        raise UnsupportedError("a table of unknown shape")
    rank = len(table.shape)
    axis, blocked = gather_axis % rank, quantize_axis % rank

    def real(values: Slot, scales: Slot, zero_points: Maybe, axis: int, blocks: int | None) -> Any:
        if table.code == TensorProto.UINT8:
            values = _unpacked(body, values, bits)
            middle = constant([2 ** (bits - 1)], np.uint8)
            zero_points = (
                _unpacked(body, zero_points, bits, blocks)
                if zero_points
                else body.Expand(middle, body.Shape(scales))
            )
        return body.DequantizeLinear(values, scales, zero_points, axis=axis, block_size=block_size)

    if axis == blocked:
        return body.Gather(real(table, scales, zero_points, blocked, scales.shape[-1]), indices, axis=axis)
    parts: list[Any] = [table, scales, zero_points]
    values, factors, zeros = (part and body.Gather(part, indices, axis=axis) for part in parts)
    return real(values, factors, zeros, blocked - rank if blocked > axis else blocked, scales.shape[-1])
