"""Pooling: the windows, and what is done with the elements under each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnops._base import arguments
from nnops._base.dtypes import DType, comparable, require_real
from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, ceil_div, contiguous, require_indexable
from nnops._core.expression import placeholder
from nnops._core.resample.problem import Formula, Resample, Rescaling, Shares, Span, Taps, resample, summing
from nnops._core.window import Axis, require_spatial_axes, window


class PoolOptions(NamedTuple):
    """The options of a call with sliding windows, as the user gave them."""

    rank: int
    window: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: Any
    count_include_pad: Any
    layout: Any


@frozen
class Sliding(Span):
    window: int
    stride: int
    dilation: int
    padding: tuple[int, int]
    counts_padding: bool

    @property
    def step(self) -> int:
        return self.dilation

    @property
    def longest(self) -> int:
        return min(self.window, ceil_div(self.size, self.dilation))

    @property
    def is_even(self) -> bool:
        last_tap = (self.out - 1) * self.stride + (self.window - 1) * self.dilation
        return not self.padding[0] and last_tap < self.size

    def taps(self) -> Taps:
        start = np.arange(self.out) * self.stride - self.padding[0]
        skipped, reached, counted = (
            (-((start - end) // self.dilation)).clip(0, self.window)  # the taps that lie before `end`
            for end in (0, self.size, self.size + self.padding[1])
        )
        length = reached - skipped
        return Taps(start + skipped * self.dilation, length, counted if self.counts_padding else length)


def first_spatial_axis(x: Operand, rank: int, layout: Any) -> int:
    """With spatial axes alone, `x` is one image of one channel."""
    channels_last = arguments.is_channels_last(layout)
    require_spatial_axes(x, rank, channels_last)
    return max(x.ndim - rank - channels_last, 0)


def _has_empty_window(axis: Axis) -> bool:
    last_start = (axis.out - 1) * axis.stride - axis.before
    if axis.before > axis.dilation * (axis.kernel - 1) or last_start >= axis.size:
        return True
    if axis.dilation <= axis.size:
        return False
    # With a dilation above the input's size, a window may miss the input. Which ones do is periodic.
    starts = np.arange(min(axis.out, axis.size + 1)) * axis.stride - axis.before
    return bool((starts % axis.dilation >= axis.size).any())


def _sliding(index: int, axis: Axis, counts_padding: bool) -> Span:
    padding = axis.before, axis.after
    if _has_empty_window(axis):
        raise ShapeError(
            f"a window of {axis.kernel} on spatial axis {index} (size {axis.size}, dilation "
            f"{axis.dilation}) holds nothing but the padding {padding}"
        )
    if (axis.kernel, axis.dilation, padding) == (axis.size, 1, (0, 0)):
        return Shares(axis.size, 1)
    return Sliding(axis.size, axis.out, axis.kernel, axis.stride, axis.dilation, padding, counts_padding)


def largest(dtype: DType) -> Formula:
    working = comparable(dtype)
    return Formula(placeholder(0, dtype).astype(working), "maximum", placeholder(0, working).astype(dtype))


def pooled(x: Operand, first: int, spans: Sequence[Span], kind: str, target: DType | Rescaling) -> Resample:
    """`kind` is "max", "mean", "norm" or "rms"."""
    require_real(x=x.dtype)
    if kind != "max":
        taps = math.prod(span.window if isinstance(span, Sliding) else span.longest for span in spans)
        return resample(x, first, spans, summing(x.dtype, target, taps, kind != "mean", kind != "norm"))
    return resample(x, first, spans, largest(x.dtype))


def pooling(
    operands: Sequence[Operand], kind: str, target: DType | Rescaling, options: PoolOptions
) -> Resample:
    (x,) = operands
    kernel = arguments.per_axis("window", options.window, options.rank)
    require_indexable(window=kernel)
    first = first_spatial_axis(x, options.rank, options.layout)
    axes = window(
        kernel, kernel if options.stride is None else options.stride, options.dilation, options.padding
    )
    counts_padding = arguments.flag("count_include_pad", options.count_include_pad)
    slid = axes.slide(x.shape[first:][: options.rank], arguments.flag("ceil_mode", options.ceil_mode))
    spans = [_sliding(index, axis, counts_padding) for index, axis in enumerate(slid)]
    return pooled(x, first, spans, kind, target)


def _shares(x: Operand, first: int, outs: Sequence[int]) -> list[Shares]:
    sizes = x.shape[first:][: len(outs)]
    if 0 in sizes:
        raise ShapeError(f"x has shape {x.shape}, whose spatial axes {sizes} hold nothing to pool")
    return [Shares(size, out) for size, out in zip(sizes, outs, strict=True)]


def adaptive_pooling(
    operands: Sequence[Operand], kind: str, target: DType | Rescaling, rank: int, size: Any, layout: Any
) -> Resample:
    (x,) = operands
    first = first_spatial_axis(x, rank, layout)
    spans = _shares(x, first, arguments.per_axis("size", size, rank))
    return pooled(x, first, spans, kind, target)


def global_pooling(
    operands: Sequence[Operand], kind: str, target: DType | Rescaling, keepdims: Any, layout: Any
) -> Resample:
    (x,) = operands
    if not 3 <= x.ndim <= 5:
        raise ShapeError(f"x must have a batch axis, a channel axis and 1 to 3 spatial ones, got {x.shape}")
    problem = adaptive_pooling(operands, kind, target, x.ndim - 2, 1, layout)
    if arguments.flag("keepdims", keepdims):
        return problem
    channels = x.shape[-1 if arguments.is_channels_last(layout) else 1]
    return replace(problem, result=contiguous((x.shape[0], channels), problem.result.dtype))


def pooled_axes(x: Operand, rank: int | None, layout: Any) -> range:
    """Without a `rank`, all but the batch axis and the channel axis."""
    rank = x.ndim - 2 if rank is None else rank
    first = first_spatial_axis(x, rank, layout)
    return range(first, first + rank)


def channel_energy(operands: Sequence[Operand], dtype: DType, axis: int, size: int) -> Resample:
    """The sum of squares over `size` channels around each. With an even size, the extra one comes before."""
    (x,) = operands
    require_real(x=x.dtype)
    channels = x.shape[axis]
    before, after = (min(side, channels) for side in (size // 2, (size - 1) // 2))
    span = Sliding(channels, channels, before + 1 + after, 1, 1, (before, after), False)
    squares = summing(x.dtype, dtype, span.longest, squares=True)
    return resample(x, axis, [span], squares._replace(finish=placeholder(0, dtype)))
