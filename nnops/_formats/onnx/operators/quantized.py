"""Quantizing, and products of quantized tensors."""

from typing import Any

import numpy as np

import nnops as nn
from nnops import Array
from nnops._api.operands import mapped
from nnops._base.arguments import axis_index
from nnops._core.quantization import dequantized, quantized
from nnops._formats.onnx.narrow import Narrow
from nnops._formats.onnx.operators.convolution import conv, too_many_axes
from nnops._formats.onnx.table import DataType, Known, Term, number, operator, widen
from nnops._graph.operators.compositions import folded
from nnops._interop.quantized import spread_blocks

_ONE = np.ones(())


def _spread(parameter: Any, x: Array, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point, per tensor, axis or block, so that it broadcasts with `x`."""
    if parameter.size == 1:
        return parameter.reshape(()) if parameter.ndim else parameter
    axis = axis_index(axis, x.ndim)
    if block_size:
        return spread_blocks(parameter, block_size, axis, x.shape[axis])
    return parameter.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis))


@operator("QuantizeLinear")
def quantize(
    x: Array,
    scale: Term,
    zero_point: Term = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType = None,
    precision: DataType = None,
    saturate: int = 1,
    narrow: Narrow | None = None,
) -> Array:
    """`saturate` applies only to 8-bit floats, which are refused."""
    if zero_point is None:
        zero_point = np.zeros((), np.uint8 if output_dtype is None else output_dtype)[()]
    scale, zero_point = (_spread(parameter, x, axis, block_size) for parameter in (scale, zero_point))
    if precision is None:
        precision = scale.dtype if scale.dtype.kind == "f" else nn.float32
    scale = scale.astype(precision, copy=False)
    if precision == nn.float16:  # it rounds the quotient, but can't hold the integers' range
        x, scale = x.astype(precision, copy=False) / scale, np.float32(1)
    y = mapped(quantized, x, scale, zero_point)
    return nn.clip(y, *narrow.limits()) if narrow else y


@operator("DequantizeLinear")
def dequantize(
    x: Array,
    scale: Term,
    zero_point: Term = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType = None,
) -> Array:
    zero_point = x.dtype.type(0) if zero_point is None else zero_point
    parameters = (_spread(parameter, x, axis, block_size) for parameter in (widen(scale), zero_point))
    return mapped(dequantized, x, *parameters, dtype=scale.dtype if output_dtype is None else output_dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> Any:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = nn.where(high == low, 1, (high - low) / 255)
    zero_point = mapped(quantized, -low, scale, np.uint8(0))
    return mapped(quantized, x, scale, zero_point), scale, zero_point


def _quantization(scale: Any, zero_point: Any) -> nn.Quantization:
    """Per tensor, or along the first axis."""
    if scale.size == zero_point.size == 1:
        return nn.Quantization(scale.item(), zero_point.item(), dtype=zero_point.dtype)
    scales, zero_points = np.broadcast_arrays(scale.ravel(), zero_point.ravel())
    return nn.Quantization(scales, zero_points, dtype=zero_point.dtype, axis=0)


def _ratio(x_scale: Any, w_scale: Any, y_scale: Any) -> Any:
    """The steps of a product's result that one unit of its sum is worth. The scales count only through this.

    A pruned filter has a scale of zero, which no `Quantization` takes. Its ratio becomes the least normal float32,
    which rounds every sum to zero as well.
    """
    with np.errstate(all="ignore"):
        ratio = np.nan_to_num(np.multiply(x_scale, w_scale, dtype=np.float64) / y_scale)
    limits = np.finfo(np.float32)
    return np.where(ratio < 0, -1, 1) * np.clip(abs(ratio), limits.tiny, 1 / limits.tiny)


@operator("QLinearConv", refuses=too_many_axes, attributes_of=conv)
def quantized_conv(
    x: Array,
    x_scale: Known,
    x_zero_point: Known,
    w: Array,
    w_scale: Known,
    w_zero_point: Known,
    y_scale: Known,
    y_zero_point: Known,
    bias: Array | None = None,
    **window: Any,
) -> Any:
    ratio = _ratio(number(x_scale), w_scale.ravel(), number(y_scale))
    if (ratio > 0).all():
        image = nn.QuantizedArray(x, _quantization(_ONE, x_zero_point))
        weights = nn.QuantizedArray(w, _quantization(ratio, w_zero_point))
        return conv(image, weights, bias, out_quant=_quantization(_ONE, y_zero_point), **window).values
    sums = integer_conv(x, w, nn.asarray(x_zero_point), nn.asarray(w_zero_point), **window)
    sums = sums if bias is None else sums + _spread(bias, sums, 1)
    return mapped(quantized, sums, _spread(nn.asarray(1 / ratio), sums, 1), y_zero_point.reshape(())[()])


def _centered(x: Array, zero_point: Any, dtype: Any) -> Array:
    return x.astype(dtype) if zero_point is None else x.astype(dtype) - zero_point


@operator("ConvInteger", refuses=too_many_axes, attributes_of=conv)
def integer_conv(
    x: Array,
    w: Array,
    x_zero_point: Term = None,
    w_zero_point: Term = None,
    **window: Any,
) -> Any:
    if x_zero_point is not None or w_zero_point is not None:
        x = _centered(x, x_zero_point, nn.int16)
        w = folded(_centered, w, None if w_zero_point is None else _spread(w_zero_point, w, 0), nn.int16)
    return conv(x, w, **window).astype(nn.int32, copy=False)


def _per_row(parameter: Any) -> Any:
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 < parameter.size else parameter


def _column_sums(b: Array, zero_point: Any) -> Array:
    return _centered(b, zero_point, nn.int32).sum(0, nn.int32)


@operator("MatMulInteger")
def integer_matmul(a: Array, b: Array, a_zero_point: Term = None, b_zero_point: Term = None) -> Any:
    if b.ndim != 2 or a.ndim < 2:
        return _centered(a, _per_row(a_zero_point), nn.int32) @ _centered(b, b_zero_point, nn.int32)
    # The 8-bit kernels are much the fastest, so the zero points come off afterwards.
    y = nn.linear(a, b.T)
    if a_zero_point is not None:
        y = y - folded(_column_sums, b, b_zero_point) * _per_row(a_zero_point)
    return y if b_zero_point is None else y - a.sum(-1, nn.int32, keepdims=True) * b_zero_point


@operator("QLinearMatMul")
def quantized_matmul(
    a: Array,
    a_scale: Known,
    a_zero_point: Known,
    b: Array,
    b_scale: Known,
    b_zero_point: Known,
    y_scale: Known,
    y_zero_point: Known,
) -> Any:
    ratio = _ratio(_per_row(a_scale), b_scale, _per_row(y_scale))
    if b.ndim == 2 and a_scale.size == y_scale.size == 1 and (ratio > 0).all():
        x = nn.QuantizedArray(a, _quantization(_ONE, a_zero_point))
        w = nn.QuantizedArray(b.T, _quantization(ratio, b_zero_point))
        return nn.linear(x, w, out_quant=_quantization(_ONE, y_zero_point)).values
    sums = integer_matmul(a, b, nn.asarray(a_zero_point), nn.asarray(b_zero_point))
    return mapped(quantized, sums, nn.asarray(1 / ratio), nn.asarray(_per_row(y_zero_point)))
