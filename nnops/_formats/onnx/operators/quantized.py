"""Quantizing, and products of quantized tensors."""

from functools import lru_cache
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
from nnops._ops.integer_products import centered_matmul, rescaled, with_terms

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


def _layer_quants(*parameters: Any) -> tuple[nn.Quantization, ...] | None:
    """From the scales and zero points of a layer's input, weights and result, unless some ratio is negative."""
    return _quants_of(*[(x.dtype, x.tobytes()) for x in parameters])


@lru_cache(maxsize=1024)  # a call that runs node by node asks for each layer's
def _quants_of(*parameters: tuple[Any, bytes]) -> tuple[nn.Quantization, ...] | None:
    x_scale, x_zero, w_scale, w_zero, y_scale, y_zero = (
        np.frombuffer(bits, dtype) for dtype, bits in parameters
    )
    ratio = _ratio(number(x_scale), w_scale, number(y_scale))
    pairs = (_ONE, x_zero), (ratio, w_zero), (_ONE, y_zero)
    return tuple(_quantization(*pair) for pair in pairs) if (ratio > 0).all() else None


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
    if quants := _layer_quants(x_scale, x_zero_point, w_scale, w_zero_point, y_scale, y_zero_point):
        image, weights = map(nn.QuantizedArray, (x, w), quants)
        return conv(image, weights, bias, out_quant=quants[2], **window).values
    ratio = _ratio(number(x_scale), w_scale.ravel(), number(y_scale))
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
        given = (a, _per_row(a_zero_point)), (b, b_zero_point)
        return centered_matmul(a, b, *(x.dtype.type(0) if zero is None else zero for x, zero in given))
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
    parameters = a_scale, a_zero_point, b_scale, b_zero_point, y_scale, y_zero_point
    if b.ndim == 2 and a_scale.size == y_scale.size == 1 and (quants := _layer_quants(*parameters)):
        return nn.linear(*map(nn.QuantizedArray, (a, b.T), quants), out_quant=quants[2]).values
    ratio = _ratio(_per_row(a_scale), b_scale, _per_row(y_scale))
    sums = integer_matmul(a, b, nn.asarray(a_zero_point), nn.asarray(b_zero_point))
    if ratio.size == y_zero_point.size == 1:
        return with_terms(rescaled, (np.float32(ratio.item()), y_zero_point.flat[0]), sums)
    return mapped(quantized, sums, nn.asarray(1 / ratio), nn.asarray(_per_row(y_zero_point)))
