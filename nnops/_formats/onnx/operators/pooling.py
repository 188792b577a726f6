"""Pooling, and its inverses."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import nnops as nn
from nnops import Array
from nnops._base.tensor import HostArray
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.operators.convolution import (
    AutoPad,
    Ints,
    as_stored,
    for_rank,
    margins_of,
    too_many_axes,
    window_options,
)
from nnops._formats.onnx.table import Known, ints, operator, widen

Quants: TypeAlias = Sequence[nn.Quantization] | None  # of the input and of the result. Patterns pass them.


def _on_integers(function: Callable[..., Any], quants: Quants) -> Callable[..., Any]:
    def pool(x: Array, *args: Any, **options: Any) -> Any:
        assert quants is not None
        return function(nn.QuantizedArray(x, quants[0]), *args, out_quant=quants[1], **options).values

    return function if quants is None else pool


def _pool(
    name: str,
    x: Array,
    kernel: Ints,
    ceil_mode: int,
    options: dict[str, Any],
    quants: Quants = None,
    **more: Any,
) -> Any:
    is_same = options["padding"] in ("same", "same_lower")  # which has its own rule for the size
    return as_stored(
        _on_integers(for_rank(name, x), quants),
        x,
        kernel,
        ceil_mode=bool(ceil_mode) and not is_same,
        **options,
        **more,
    )


def _taps(
    sizes: Sequence[int], outs: Sequence[int], kernel: Sequence[int], options: dict[str, Any]
) -> list[HostArray]:
    """For each axis, where each tap of each window lies, which may be in the padding."""
    rank, padding, tables = len(sizes), options["padding"], []
    strides, dilations = (np.broadcast_to(options[name], rank).tolist() for name in ("stride", "dilation"))
    for axis, (size, out, taps) in enumerate(zip(sizes, outs, kernel, strict=True)):
        total = max((out - 1) * strides[axis] + (taps - 1) * dilations[axis] + 1 - size, 0)
        automatic = {"valid": 0, "same": total // 2, "same_lower": total - total // 2}
        before = automatic[padding] if isinstance(padding, str) else padding[axis][0]
        before_host_work(out, taps)
        tables.append(np.arange(out)[:, None] * strides[axis] + np.arange(taps) * dilations[axis] - before)
    return tables


def _flat(tables: Sequence[HostArray], sizes: Sequence[int], order: Literal["C", "F"] = "C") -> HostArray:
    """The taps of all axes as positions in a flattened image, of shape (windows, taps)."""
    before_host_work(*(table.size for table in tables))
    rank = len(tables)
    spread = [
        np.expand_dims(table, [a for a in range(2 * rank) if a % rank != axis])
        for axis, table in enumerate(tables)
    ]
    places = np.asarray(np.ravel_multi_index(tuple(spread), sizes, order=order))
    return places.reshape(math.prod(places.shape[:rank]), -1)


@operator("MaxPool", refuses=too_many_axes)
def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: Literal[0, 1] = 0,
    strides: Ints = None,
    outputs: int,
) -> Any:
    options = window_options(x, auto_pad, pads, strides, dilations)
    quants = [nn.Quantization(1, dtype=x.dtype)] * 2 if x.dtype in (nn.int8, nn.uint8) else None
    y, sizes = _pool("max_pool", x, kernel_shape, ceil_mode, options, quants), x.shape[2:]
    if outputs == 1:
        return y
    tables = []
    for size, table in zip(sizes, _taps(sizes, y.shape[2:], kernel_shape, options), strict=True):
        inside = (table >= 0) & (table < size)  # a tap in the padding repeats its window's first real one
        tables.append(np.where(inside, table, np.where(inside, table, size).min(axis=1, keepdims=True)))
    planes = x.reshape(math.prod(x.shape[:2]), math.prod(sizes))
    best = nn.argmax(planes[:, nn.asarray(_flat(tables, sizes))], axis=-1)
    places = nn.asarray(_flat(tables, sizes, "F" if storage_order else "C"))[nn.arange(best.shape[1]), best]
    return y, (places + nn.arange(len(planes))[:, None] * planes.shape[1]).reshape(y.shape)


@operator("AveragePool", refuses=too_many_axes)
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    quants: Quants = None,
) -> Any:
    options = window_options(x, auto_pad, pads, strides, dilations)
    if ceil_mode and count_include_pad and max(dilations or [1]) > 1 and "SAME" not in auto_pad:
        # ONNX counts what a last window overhangs. ONNX Runtime and PyTorch don't, and PyTorch's exports rely on
        # that. They are never dilated, so only here can the standard be followed.
        outs = nn.infer(_pool, "avg_pool", x, kernel_shape, ceil_mode, options).shape[2:]
        tables = zip(x.shape[2:], _taps(x.shape[2:], outs, kernel_shape, options), strict=True)
        options["padding"], ceil_mode = [(-t[0, 0], max(t[-1, -1] + 1 - size, 0)) for size, t in tables], 0
    return _pool(
        "avg_pool", x, kernel_shape, ceil_mode, options, quants, count_include_pad=bool(count_include_pad)
    )


@operator("LpPool", since=2, refuses=too_many_axes)
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    options, sizes = window_options(x, auto_pad, pads, strides, dilations), x.shape[2:]
    if p == 2:
        return _pool("l2_pool", x, kernel_shape, ceil_mode, options)
    mean = _pool("avg_pool", abs(widen(x)) ** p, kernel_shape, ceil_mode, options)
    tables = zip(sizes, _taps(sizes, mean.shape[2:], kernel_shape, options), strict=True)
    before_host_work(*mean.shape[2:])
    counts = functools.reduce(np.multiply.outer, [((t >= 0) & (t < size)).sum(axis=1) for size, t in tables])
    return ((mean * nn.asarray(counts, dtype=mean.dtype)) ** (1 / p)).astype(x.dtype, copy=False)


@operator("GlobalAveragePool")
def global_average_pool(x: Array, *, quants: Quants = None) -> Any:
    if 3 <= x.ndim <= 5:
        return as_stored(_on_integers(nn.global_avg_pool, quants), x, keepdims=True)
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Array) -> Any:
    if 3 <= x.ndim <= 5:
        return as_stored(nn.global_max_pool, x, keepdims=True)
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    norm = nn.linalg.vector_norm(widen(x), axis=tuple(range(2, x.ndim)), keepdims=True, ord=p)
    return norm.astype(x.dtype, copy=False)


@operator("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Known = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    rank = x.ndim - 2
    axes = zip(x.shape[2:], kernel_shape, strides or [1] * rank, margins_of(pads, rank), strict=True)
    shape = ints(output_shape) or (*x.shape[:2], *((n - 1) * s + k - sum(cut) for n, k, s, cut in axes))
    require_sane("the result", shape)
    return nn.scatter_nd(
        nn.zeros(math.prod(shape), dtype=x.dtype), indices.reshape(-1, 1), x.ravel()
    ).reshape(shape)


@operator("Col2Im")
def columns_to_image(
    x: Array,
    image_shape: Known,
    block_shape: Known,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    sizes, kernel = ints(image_shape), ints(block_shape)
    rank, margins = len(sizes), margins_of(pads, len(sizes))
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    whole = [size + sum(margin) for size, margin in zip(sizes, margins, strict=True)]
    outs = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, d, s in zip(whole, kernel, dilations, strides, strict=True)
    ]
    planes = x.reshape(len(x), -1, math.prod(kernel), math.prod(outs))
    require_sane("the result", shape := (*planes.shape[:2], *whole))
    places = _flat(
        _taps(whole, outs, kernel, dict(stride=strides, dilation=dilations, padding="valid")), whole
    )
    empty = nn.zeros((math.prod(whole), *shape[:2]), dtype=x.dtype)
    image = nn.scatter_nd(empty, nn.asarray(places[..., None]), planes.transpose(3, 2, 0, 1), reduction="add")
    kept = (slice(before, before + size) for size, (before, _) in zip(sizes, margins, strict=True))
    return image.transpose(1, 2, 0).reshape(shape)[(..., *kept)]
