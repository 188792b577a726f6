"""Pooling with sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float32
from nnops._base.errors import DTypeError, UnsupportedError
from nnops._base.operand import contiguous
from nnops._base.options import Layout
from nnops._core.quantization import Quantization, agree, as_quantization, per_tensor
from nnops._core.resample.pooling import PoolOptions, global_pooling, pooled_axes, pooling
from nnops._core.window import Padding
from nnops._interop.call import Call, SameKind
from nnops._interop.quantized import QuantizedArray, QuantizedCall, quant_of
from nnops._interop.signatures import operator
from nnops._ops.per_channel import (
    is_per_channel,
    pool_or_resize,
    quantized_axis,
    require_untouched,
    result_shape,
)
from nnops._ops.requantization import requantize, target_of
from nnops._ops.staging import dense, float_dtype
from nnops._runtime.dispatch import Rule, run


def _pool_channels(
    x: QuantizedArray,
    rule: Rule,
    kind: str,
    options: Sequence[Any],
    out_quant: Quantization | None,
    out: ArrayLike | None,
) -> SameKind:
    """Pool an `x` that is quantized per channel."""
    if rule is pooling:
        rank, layout = options[0].rank, options[0].layout
    else:
        rank, layout = None if rule is global_pooling else options[0], options[-1]
    quant, shape = x.quant, result_shape(x, rule, (kind, float32, *options))
    require_untouched(x, pooled_axes(contiguous(x.shape, x.dtype), rank, layout))
    if len(shape) < x.ndim and quant.axis not in (0, -1):  # only the batch and the channels are left
        quant = Quantization(
            quant.scale, quant.zero_point, dtype=quant.dtype, axis=int(quantized_axis(x) != 0)
        )
    if out_quant is not None and not agree(as_quantization("out_quant", out_quant), quant, len(shape)):
        raise UnsupportedError(
            f"x has parameters along axis {x.quant.axis}, which the result keeps. For another out_quant, quantize "
            "x per tensor."
        )
    return pool_or_resize(x, rule, (kind,), options, out_quant or quant, out)


def pool(
    x: ArrayLike,
    rule: Rule,
    kind: str,
    options: Sequence[Any],
    out_quant: Quantization | None,
    out: ArrayLike | None,
) -> SameKind:
    quant = quant_of(x)
    if quant is None and out_quant is not None:
        raise DTypeError("out_quant needs a quantized x. To quantize the result, use nn.quantize.")
    if quant is None and out is None:  # the host's time is all that a small pooling takes on a GPU
        plain = Call((x,))
        return plain.finish(
            rule, (kind, float_dtype(plain), *options), (dense(plain.device, plain.tensors[0]),)
        )
    if quant is not None and is_per_channel(x):
        return _pool_channels(x, rule, kind, options, out_quant, out)
    call = QuantizedCall((x,), out=out, out_quant=quant if out_quant is None else out_quant)
    step = rule, (kind, target_of(call), *options), (dense(call.device, call.tensors[0]),)
    if kind != "max" or quant is None or quant == call.out_quant:
        return call.finish(*step)
    largest = run(call.device, *step)
    return call.answer(requantize(call.device, largest, quant, per_tensor("out_quant", out_quant), call.out))


def l2_kind(average: bool) -> str:
    return "rms" if arguments.flag("average", average) else "norm"


@operator
def max_pool2d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Take the largest element of each window. Padding is ignored, and any NaN gives NaN.

    Parameters
    ----------
    x : array_like or QuantizedArray
        ``(..., H, W, C)`` or ``(..., C, H, W)``, with any number of batch axes; or a 2-D image.
    window : int or (int, int)
        Height first.
    stride : int or (int, int), optional
        By default, the window.
    ceil_mode : bool
        Whether a last, partial window counts, if it starts inside the input.
    out_quant : Quantization, optional
        The result's quantization, for a quantized `x`. By default that of `x`.

    The other parameters are those of `conv2d`. Every window must hold at least one element of `x`.

    Examples
    --------
    >>> nn.max_pool2d(np.arange(8).reshape(2, 4), 2)
    array([[5, 7]])
    """
    options = PoolOptions(2, window, stride, padding, dilation, ceil_mode, False, layout)
    return pool(x, pooling, "max", (options,), out_quant, out)


@operator
def max_pool1d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`max_pool2d` for ``(..., W, C)`` or ``(..., C, W)``.

    Examples
    --------
    >>> nn.max_pool1d(np.array([1, 3, 2, 0]), 2)
    array([3, 2])
    """
    options = PoolOptions(1, window, stride, padding, dilation, ceil_mode, False, layout)
    return pool(x, pooling, "max", (options,), out_quant, out)


@operator
def max_pool3d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`max_pool2d` for ``(..., D, H, W, C)`` or ``(..., C, D, H, W)``.

    Examples
    --------
    >>> nn.max_pool3d(np.arange(8).reshape(2, 2, 2), 2)
    array([[[7]]])
    """
    options = PoolOptions(3, window, stride, padding, dilation, ceil_mode, False, layout)
    return pool(x, pooling, "max", (options,), out_quant, out)


@operator
def avg_pool2d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Average each window. Integers give the default float, and float16 is summed in float32.

    Parameters
    ----------
    count_include_pad : bool
        Whether padding counts towards the divisor. In PyTorch it does by default; here it does not.

    The other parameters are those of `max_pool2d`.

    Examples
    --------
    >>> nn.avg_pool2d(np.arange(8).reshape(2, 4), 2)
    array([[2.5, 4.5]])
    """
    options = PoolOptions(2, window, stride, padding, dilation, ceil_mode, count_include_pad, layout)
    return pool(x, pooling, "mean", (options,), out_quant, out)


@operator
def avg_pool1d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`avg_pool2d` for ``(..., W, C)`` or ``(..., C, W)``.

    Examples
    --------
    >>> nn.avg_pool1d(np.array([1, 3, 2, 0]), 2)
    array([2., 1.])
    """
    options = PoolOptions(1, window, stride, padding, dilation, ceil_mode, count_include_pad, layout)
    return pool(x, pooling, "mean", (options,), out_quant, out)


@operator
def avg_pool3d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`avg_pool2d` for ``(..., D, H, W, C)`` or ``(..., C, D, H, W)``.

    Examples
    --------
    >>> nn.avg_pool3d(np.arange(8).reshape(2, 2, 2), 2)
    array([[[3.5]]])
    """
    options = PoolOptions(3, window, stride, padding, dilation, ceil_mode, count_include_pad, layout)
    return pool(x, pooling, "mean", (options,), out_quant, out)


@operator
def l2_pool2d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    average: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Take the square root of each window's sum of squares, as PyTorch and ONNX do.

    Parameters
    ----------
    average : bool
        Whether to take the root of the squares' mean instead, as Arm NN and TFLite do.

    The other parameters are those of `avg_pool2d`.

    Examples
    --------
    >>> nn.l2_pool2d(np.array([[3.0, 4.0]]), (1, 2))
    array([[5.]])
    """
    options = PoolOptions(2, window, stride, padding, dilation, ceil_mode, count_include_pad, layout)
    return pool(x, pooling, l2_kind(average), (options,), out_quant, out)


@operator
def l2_pool1d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    average: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`l2_pool2d` for ``(..., W, C)`` or ``(..., C, W)``.

    Examples
    --------
    >>> nn.l2_pool1d(np.array([3.0, 4.0, 0.0, 2.0]), 2)
    array([5., 2.])
    """
    options = PoolOptions(1, window, stride, padding, dilation, ceil_mode, count_include_pad, layout)
    return pool(x, pooling, l2_kind(average), (options,), out_quant, out)


@operator
def l2_pool3d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    average: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`l2_pool2d` for ``(..., D, H, W, C)`` or ``(..., C, D, H, W)``.

    Examples
    --------
    >>> nn.l2_pool3d(np.ones((1, 2, 2)), (1, 2, 2))
    array([[[2.]]])
    """
    options = PoolOptions(3, window, stride, padding, dilation, ceil_mode, count_include_pad, layout)
    return pool(x, pooling, l2_kind(average), (options,), out_quant, out)
