"""The convolution problem, and the rules of the three operators that are one: dense, depthwise, linear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnops._core import arguments
from nnops._core.activations import Activation, as_activation, epilogue
from nnops._core.backend import Problem
from nnops._core.dtypes import DType, float64, int32, int64, require_real, widened
from nnops._core.errors import DTypeError, ShapeError, UnsupportedError
from nnops._core.operand import Operand, contiguous, require_indexable
from nnops._core.rearrange import Copy, packed_weights
from nnops._core.window import Axis, Window, as_images, describe, result_images, window

ALGORITHMS = ("auto", "indirect", "winograd", "gemm", "direct")
PRECISIONS = ("default", "strict", "fast")
PADDING_MODES = ("zeros", "reflect", "symmetric", "edge", "wrap")
_LONG_SUM = 2**15  # a longer dot product in float32 would drift towards the error bound


@dataclass(frozen=True)
class Convolution(Problem):
    """``y = activation(correlate(x, w) + bias)``, with zeros for padding.

    Whatever the user's layouts, the views here have one order of axes and only their strides differ.
    """

    x: Operand  # (*batch, height, width, channels)
    w: Operand  # (filters, height, width, channels of a group)
    bias: Operand | None
    y: Operand  # the result, as (images, height, width, filters)
    rows: Axis
    columns: Axis
    groups: int
    activation: Activation | None
    algorithm: str = "auto"
    precision: str = "default"
    keeps_weights: bool = False  # they are packed once for many calls, so packing costs nothing

    @property
    def requested_algorithm(self) -> str:
        return self.algorithm

    @property
    def is_tunable(self) -> bool:
        return True

    @property
    def flops(self) -> int:
        return 2 * self.y.size * self.depth

    def parameters(self) -> dict[str, object]:
        return describe((self.rows, self.columns)) | {"groups": self.groups, "activation": self.activation}

    def without_float64(self) -> Problem:
        if self.result.dtype == float64:
            raise UnsupportedError(
                f"{self.x.dtype} with {self.w.dtype} gives float64, which this device lacks"
            )
        return self

    @property
    def images(self) -> int:
        return self.y.shape[0]

    @property
    def pixels(self) -> int:
        """Output positions, over the whole batch."""
        return math.prod(self.y.shape[:3])

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel at its own place."""
        return all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in (self.rows, self.columns))

    @property
    def plane(self) -> int:
        """From one filter of the result to the next: an image's pixels with channels first, or else 1."""
        flat = self.y.reshaped((self.pixels, self.y.shape[3]))
        return 1 if flat is not None and flat.is_contiguous else self.rows.out * self.columns.out

    def window_sizes(self) -> dict[str, int]:
        """The window's geometry as kernel arguments: ``rows_size``, ``columns_stride`` and so on."""
        axes = dict(rows=self.rows, columns=self.columns)
        return {
            f"{name}_{key}": value for name, axis in axes.items() for key, value in axis._asdict().items()
        }

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def group_channels(self) -> int:
        return self.w.shape[3]

    @property
    def group_filters(self) -> int:
        return self.w.shape[0] // self.groups

    @property
    def depth(self) -> int:
        """The length of each dot product."""
        return self.taps * self.group_channels

    def sum_dtype(self, has_float64: bool = True) -> DType:
        dtype = widened(self.result.dtype)
        return float64 if dtype.kind == "f" and self.depth > _LONG_SUM and has_float64 else dtype

    def panels(self, lanes: int, dtype: DType) -> Copy:
        """Packs each group's filters into panels of (taps, channels, lanes)."""
        return packed_weights(self.w.split(self.groups, self.group_filters, *self.w.shape[1:]), lanes, dtype)

    def depthwise_blocks(self, lanes: int, dtype: DType) -> Copy:
        """Packs one-channel filters as `reshape_depthwise_weights` does, with ``c0=lanes``."""
        return packed_weights(self.w.split(1, *self.w.shape[:3]), lanes, dtype)


def unless_depthwise(problem: Convolution) -> str | None:
    if problem.group_channels != 1:
        return f"it needs one input channel per group, and this layer has {problem.group_channels}"
    return None


class ConvOptions(NamedTuple):
    """The options of a convolution call, as the user gave them."""

    depthwise: bool
    stride: Any
    padding: Any
    dilation: Any
    groups: Any
    layout: Any
    weight_layout: Any
    padding_mode: Any
    activation: Any
    algorithm: Any
    precision: Any


class Filters(NamedTuple):
    """The part of a convolution that can be checked without an input."""

    w: Operand  # OHWI
    bias: Operand | None
    window: Window
    groups: int
    channels_last: bool
    activation: Activation | None
    algorithm: str
    precision: str


def filters(weights: Sequence[Operand], options: ConvOptions) -> Filters:
    channels_last = arguments.is_channels_last(options.layout)
    arguments.choice("padding_mode", options.padding_mode, PADDING_MODES)
    w = _as_ohwi(weights[0], options, channels_last)
    if 0 in w.shape[1:3]:
        raise ShapeError(f"the kernel is empty: w has shape {weights[0].shape}")
    groups = arguments.integer("groups", options.groups, minimum=1)
    if w.shape[0] % groups:
        raise ShapeError(f"w has {w.shape[0]} output channels, which {groups} groups do not divide")
    return Filters(
        w,
        _bias(weights, w),
        window(w.shape[1:3], options.stride, options.dilation, options.padding),
        groups,
        channels_last,
        as_activation(options.activation),
        arguments.choice("algorithm", options.algorithm, ALGORITHMS),
        arguments.choice("precision", options.precision, PRECISIONS),
    )


def _as_ohwi(w: Operand, options: ConvOptions, channels_last: bool) -> Operand:
    letters = options.weight_layout
    if letters is None:
        letters = "IHWO" if options.depthwise else "OHWI" if channels_last else "OIHW"
    if not isinstance(letters, str) or sorted(letters.upper()) != sorted("OHWI"):
        raise ValueError(f"weight_layout must be an order of the letters O, H, W and I, got {letters!r}")
    letters = letters.upper()
    # Shorter weights leave out the channel axes that would have size 1.
    present = {2: "HW", 3: "HWO" if options.depthwise else "", 4: "OHWI"}.get(w.ndim)
    if not present:
        raise ShapeError(f"w must have 4 axes ({letters}), or 2 for a 2-D kernel; got shape {w.shape}")
    sizes = iter(w.shape)
    full = w.split(*(next(sizes) if letter in present else 1 for letter in letters))
    ohwi = full.permuted([letters.index(letter) for letter in "OHWI"])
    if options.depthwise and ohwi.shape[3] != 1:
        raise ShapeError(
            f"depthwise weights in layout {letters} need I = 1, as in (1, kh, kw, C*M), but w has shape "
            f'{w.shape}. For PyTorch\'s (C*M, 1, kh, kw), pass weight_layout="OIHW".'
        )
    return ohwi


def _bias(weights: Sequence[Operand], w: Operand) -> Operand | None:
    require_real(**{name: operand.dtype for name, operand in zip(("w", "bias"), weights, strict=False)})
    if len(weights) == 1:
        return None
    if weights[1].shape != w.shape[:1]:
        raise ShapeError(
            f"bias must have shape {w.shape[:1]}, one per output channel; got {weights[1].shape}"
        )
    return weights[1]


def _result_dtype(x: Operand, layer: Filters) -> DType:
    require_real(x=x.dtype)
    if "f" in (x.dtype.kind, layer.w.dtype.kind):
        return np.result_type(x.dtype, layer.w.dtype)
    dtype = int32 if x.dtype.itemsize == layer.w.dtype.itemsize == 1 else int64
    if layer.bias is not None and layer.bias.dtype.kind == "f":
        raise DTypeError(
            f"x ({x.dtype}) and w ({layer.w.dtype}) give {dtype}, which can't take a {layer.bias.dtype} bias"
        )
    epilogue(layer.activation, dtype)
    return dtype


def _groups(x: Operand, channels: int, layer: Filters, depthwise: bool) -> int:
    filter_count, expected = layer.w.shape[0], layer.w.shape[3] * layer.groups

    def fits(count: int) -> bool:
        return count > 0 and filter_count % count == 0 if depthwise else count == expected

    if fits(channels):
        return channels if depthwise else layer.groups
    layout, other = ("NHWC", "NCHW") if layer.channels_last else ("NCHW", "NHWC")
    wanted = (
        f"has {filter_count} output channels, no multiple of that" if depthwise else f"expects {expected}"
    )
    if layer.groups > 1:
        wanted += f" ({layer.groups} groups of {layer.w.shape[3]})"
    hint = ""
    if fits(as_images(x, 2, not layer.channels_last).shape[-1]):
        hint = f' Is x {other}? Pass layout="{other}".'
    raise ShapeError(f"x has {channels} channels (shape {x.shape}, layout {layout}) but w {wanted}.{hint}")


def convolution(
    operands: Sequence[Operand], options: ConvOptions, keeps_weights: bool = False
) -> Convolution:
    x, layer = operands[0], filters(operands[1:], options)
    images = as_images(x, 2, layer.channels_last)
    if x.ndim == 2 and operands[1].ndim != 2:
        raise ShapeError(
            f"a 2-D x (shape {x.shape}) takes a 2-D kernel, but w has shape {operands[1].shape}. "
            "Give x a channel axis."
        )
    groups = _groups(x, images.shape[-1], layer, options.depthwise)
    rows, columns = layer.window.slide(images.shape[-3:-1])
    shape = result_images(x, (rows, columns), layer.w.shape[0], layer.channels_last).shape
    result = contiguous(shape, _result_dtype(x, layer))
    require_indexable(x=x.shape, w=operands[1].shape, result=shape)
    y = as_images(result, 2, layer.channels_last)
    y = y.split(math.prod(y.shape[:-3]), *y.shape[-3:])
    return Convolution(
        result, images, layer.w, layer.bias, y, rows, columns, groups, layer.activation, layer.algorithm,
        layer.precision, keeps_weights,
    )  # fmt: skip


def linear_filters(weights: Sequence[Operand], activation: Any) -> Filters:
    w = weights[0]
    if w.ndim != 2:
        raise ShapeError(f"w must have shape (out, in), got {w.shape}")
    w = w.split(w.shape[0], 1, 1, w.shape[1])
    return Filters(
        w, _bias(weights, w), window((1, 1), 1, 1, 0), 1, True, as_activation(activation), "auto", "default"
    )


def linear(
    operands: Sequence[Operand], activation: Any, groups: int = 1, keeps_weights: bool = False
) -> Convolution:
    """A 1x1 convolution of images that have one pixel each. With groups, it is a batch of matrix products."""
    x, layer = operands[0], linear_filters(operands[1:], activation)
    outputs, inputs = layer.w.shape[0], layer.w.shape[3] * groups
    if x.shape[-1:] != (inputs,):
        raise ShapeError(f"x has shape {x.shape}, but w (shape {(outputs, inputs)}) expects (..., {inputs})")
    result = contiguous((*x.shape[:-1], outputs), _result_dtype(x, layer))
    require_indexable(x=x.shape, w=operands[1].shape, result=result.shape)
    images = x.split(*x.shape[:-1], 1, 1, inputs)
    y = result.split(math.prod(x.shape[:-1]), 1, 1, outputs)
    rows, columns = layer.window.slide((1, 1))
    return Convolution(
        result,
        images,
        layer.w,
        layer.bias,
        y,
        rows,
        columns,
        groups,
        layer.activation,
        keeps_weights=keeps_weights,
    )
