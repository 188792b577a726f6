"""Convolutions, matrix products, pooling, resizing and normalisation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import nnops as nn
from nnops._base.operand import ceil_div
from nnops._base.options import Coordinates
from nnops._formats.compositions import truncating_divide
from nnops._formats.tflite.options import TRANSPOSED_BIAS
from nnops._formats.tflite.registry import (
    CLAMPS,
    Known,
    Quant,
    Takes,
    clamped,
    distinct_axes,
    ints,
    refuse_if,
    translates,
)

# The file's name for an activation, or one that a pattern has fused.
Fused: TypeAlias = str | nn.Activation | None


def _fused(activation: Fused) -> nn.Activation | None:
    return CLAMPS[activation] if isinstance(activation, str) else activation


def _require_axes(count: int, **arrays: Any) -> None:
    for name, array in arrays.items():
        if array.ndim != count:
            raise nn.ShapeError(f"{name} must have {count} axes, but has shape {array.shape}")


def _grouped_conv2d(x: Any, w: Any, bias: Any, **keywords: Any) -> Any:
    return nn.conv2d(x, w, bias, groups=max(x.shape[3] // w.shape[3], 1), **keywords)


def convolution(
    convolve: Callable[..., Any], x: Any, w: Any, bias: Any = None, *, padding: str, stride_h: int, stride_w: int,
    dilation_h: int, dilation_w: int, activation: Fused, out_quant: Quant,
) -> Any:  # fmt: skip
    _require_axes(4, x=x, w=w)
    window = dict(stride=(stride_h, stride_w), dilation=(dilation_h, dilation_w), padding=padding)
    return convolve(x, w, bias, **window, activation=_fused(activation), out_quant=out_quant)


translates("CONV_2D", takes=Takes.QUANTIZED)(functools.partial(convolution, _grouped_conv2d))
translates("DEPTHWISE_CONV_2D", takes=Takes.QUANTIZED)(functools.partial(convolution, nn.depthwise_conv2d))


@translates("CONV_3D")
def conv_3d(
    x: Any, w: Any, bias: Any = None, *, padding: str, stride_d: int, stride_h: int, stride_w: int,
    dilation_d: int, dilation_h: int, dilation_w: int, activation: str,
) -> Any:  # fmt: skip
    _require_axes(5, x=x, w=w)
    stride, dilation = (stride_d, stride_h, stride_w), (dilation_d, dilation_h, dilation_w)
    window: dict[str, Any] = dict(stride=stride, dilation=dilation, padding=padding)
    return nn.conv3d(x, w, bias, **window, weight_layout="DHWIO", activation=CLAMPS[activation])


def _transposed_window(
    sizes: Sequence[int], wanted: Sequence[int], spans: Sequence[int], strides: Sequence[int], padding: str
) -> dict[str, Any]:
    """What to cut from the full result, or add to it, as the gradient of a convolution of the wanted size."""
    cuts, extras = [], []
    for size, out, span, stride in zip(sizes, wanted, spans, strides, strict=True):
        steps = ceil_div(out, stride) - 1 if padding == "SAME" else (out - span) // stride
        before = max(steps * stride + span - out, 0) // 2
        after = (size - 1) * stride + span - before - out
        cuts.append((before, max(after, 0)))
        extras.append(max(-after, 0))
    return dict(stride=tuple(strides), padding=tuple(cuts), output_padding=tuple(extras))


@translates("TRANSPOSE_CONV", takes=Takes.QUANTIZED)
def transpose_conv(
    shape: Known, w: Any, x: Any, bias: Any = None, *, padding: str, stride_h: int, stride_w: int, activation: str,
    out_quant: Quant,
) -> Any:  # fmt: skip
    _require_axes(4, x=x, w=w)
    window = _transposed_window(x.shape[1:3], ints(shape)[1:3], w.shape[1:3], (stride_h, stride_w), padding)
    return nn.conv_transpose2d(x, w, bias, **window, activation=CLAMPS[activation], out_quant=out_quant)


@translates(TRANSPOSED_BIAS)
def transpose_conv_with_bias(x: Any, w: Any, bias: Any, *, padding: str, stride_h: int, stride_w: int) -> Any:
    _require_axes(4, x=x, w=w)
    strides, wanted = (stride_h, stride_w), []
    for size, span, stride in zip(x.shape[1:3], w.shape[1:3], strides, strict=True):
        cut = max(span - (size - 1) % stride - 1, 0) if padding == "SAME" else 0
        wanted.append((size - 1) * stride + span - cut)
    return nn.conv_transpose2d(
        x, w, bias, **_transposed_window(x.shape[1:3], wanted, w.shape[1:3], strides, padding)
    )


@translates("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Known, w: Any, x: Any, bias: Any = None, *, padding: str, stride_d: int, stride_h: int, stride_w: int,
    dilation_d: int, dilation_h: int, dilation_w: int, activation: str,
) -> Any:  # fmt: skip
    _require_axes(5, x=x, w=w)
    stride, dilation = (stride_d, stride_h, stride_w), (dilation_d, dilation_h, dilation_w)
    spans = [(side - 1) * gap + 1 for side, gap in zip(w.shape, dilation, strict=False)]
    window = _transposed_window(x.shape[1:4], ints(shape)[1:4], spans, stride, padding)
    return nn.conv_transpose3d(
        x, w, bias, **window, dilation=dilation, weight_layout="DHWOI", activation=CLAMPS[activation]
    )


@translates("FULLY_CONNECTED", takes=Takes.QUANTIZED)
def fully_connected(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    activation: Fused = "NONE",
    keep_num_dims: bool = False,
    out_quant: Quant,
) -> Any:
    _require_axes(2, w=w)
    rows = x if keep_num_dims else x.reshape(-1, w.shape[1])
    bias = bias if bias is None or bias.ndim == 1 else bias.reshape(-1)
    return nn.linear(rows, w, bias, activation=_fused(activation), out_quant=out_quant)


@translates("BATCH_MATMUL")
def batch_matmul(a: Any, b: Any, *, adj_x: bool = False, adj_y: bool = False) -> Any:
    return nn.matmul(a.mT if adj_x else a, b.mT if adj_y else b, precision="default")


def _real(x: Any) -> Any:
    return nn.dequantize(x) if isinstance(x, nn.QuantizedArray) else x


def pooling(
    pool: Callable[..., Any], x: Any, *, padding: str, stride_h: int, stride_w: int, filter_height: int,
    filter_width: int, activation: str, out_quant: Quant,
) -> Any:  # fmt: skip
    _require_axes(4, x=x)
    y = pool(
        x, (filter_height, filter_width), stride=(stride_h, stride_w), padding=padding, out_quant=out_quant
    )
    return y if activation == "NONE" else clamped(_real(y), activation)


_POOLS: dict[str, Callable[..., Any]] = dict(
    AVERAGE_POOL_2D=nn.avg_pool2d,
    MAX_POOL_2D=nn.max_pool2d,
    L2_POOL_2D=functools.partial(nn.l2_pool2d, average=True),
)
for _name, _pool in _POOLS.items():
    translates(_name, takes=Takes.QUANTIZED)(functools.partial(pooling, _pool))


@translates("MEAN", takes=Takes.QUANTIZED)
def mean(x: Any, axes: Known, *, keep_dims: bool = False, out_quant: Quant) -> Any:
    chosen = distinct_axes(x, axes)
    if out_quant is None and x.dtype.kind != "f":
        total = nn.sum(x, axis=chosen, keepdims=keep_dims)
        return truncating_divide(total, x.size // max(total.size, 1))
    if x.ndim == 4 and chosen == (1, 2):
        return nn.global_avg_pool(x, keepdims=keep_dims, out_quant=out_quant)
    return nn.mean(_real(x), axis=chosen, keepdims=keep_dims)


def _coordinates(align_corners: bool, half_pixel_centers: bool) -> Coordinates:
    refuse_if(align_corners and half_pixel_centers, "both align_corners and half_pixel_centers")
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


@translates("RESIZE_BILINEAR", takes=Takes.QUANTIZED)
def resize_bilinear(
    x: Any, size: Known, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    _require_axes(4, x=x)
    if type(x) is nn.Array and x.dtype in (nn.int8, nn.uint8, nn.int16):  # a photo's plain pixels
        x = nn.QuantizedArray(x, nn.Quantization(1.0, dtype=x.dtype))
    return nn.resize_image(x, ints(size), coordinates=_coordinates(align_corners, half_pixel_centers))


def _nearest_pixels(size: int, out: int, coordinates: str, is_8_bit: bool) -> tuple[Known, Known]:
    """The pixel that each output copies: exactly, and as LiteRT finds it in float32 or in fixed point."""
    if coordinates == "asymmetric" and is_8_bit:
        steps = np.arange(out)
        return steps * size // out, np.minimum(steps * ((size << 16) // out + 1) >> 16, size - 1)
    if coordinates == "align_corners" and out > 1:
        size, out, steps = size - 1, out - 1, np.arange(out)
        rounded = steps.astype(np.float32) * (np.float32(size) / np.float32(out))
        return (2 * steps * size + out) // (2 * out), (rounded.astype(np.float64) + 0.5).astype(np.int64)
    halves = 2 * np.arange(out) + (coordinates == "half_pixel")
    rounded = (halves / 2).astype(np.float32) * (np.float32(size) / np.float32(out))
    return halves * size // (2 * out), np.minimum(rounded.astype(np.int64), size - 1)


@translates("RESIZE_NEAREST_NEIGHBOR", takes=Takes.INTEGERS)
def resize_nearest(
    x: Any, size: Known, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    _require_axes(4, x=x)
    coordinates, (height, width) = _coordinates(align_corners, half_pixel_centers), ints(size)
    if 0 < min(height, width) <= max(height, width) < 2**20:
        (rows, their_rows), (columns, their_columns) = (
            _nearest_pixels(x.shape[axis], out, coordinates, x.dtype.itemsize == 1)
            for axis, out in ((1, height), (2, width))
        )
        if (rows != their_rows).any() or (columns != their_columns).any():
            x = nn.take(x, nn.asarray(their_rows, device=x.device), axis=1)
            return nn.take(x, nn.asarray(their_columns, device=x.device), axis=2)
    return nn.resize_image(x, (height, width), method="nearest", coordinates=coordinates)


@translates("SOFTMAX")
def softmax(x: Any, *, beta: float) -> Any:
    return nn.softmax(x if beta == 1 else x * beta)


@translates("LOG_SOFTMAX")
def log_softmax(x: Any) -> Any:
    return nn.log_softmax(x)


@translates("L2_NORMALIZATION")
def l2_normalization(x: Any) -> Any:
    return nn.l2_normalize(x, eps=1e-6)


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Any, *, radius: int, bias: float, alpha: float, beta: float) -> Any:
    size = 2 * min(radius, x.shape[-1]) + 1
    return nn.local_response_norm(x, size, alpha=alpha * size, beta=beta, bias=bias)
