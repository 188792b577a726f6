"""The rules of the operators that are a convolution: dense, depthwise and linear."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from nnops._base import arguments
from nnops._base.dtypes import DType, int32, int64, require_real
from nnops._base.errors import DTypeError, ShapeError, UnsupportedError
from nnops._base.operand import Operand, Shape, contiguous, require_indexable
from nnops._base.options import AlgorithmName, PaddingMode, Precision
from nnops._core.convolution.epilogue import Epilogue
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.quantized import DynamicallyQuantized
from nnops._core.convolution.requantization import Quants, for_filters, require_fusable
from nnops._core.fingerprint import fingerprint
from nnops._core.map.activations import Activation, as_activation
from nnops._core.quantization import Quantization, require_unblocked
from nnops._core.window import UNIT, Axis, Window, as_images, result_images, window

ALGORITHMS = get_args(AlgorithmName)
PRECISIONS = get_args(Precision)
PADDING_MODES = get_args(PaddingMode)


class ConvOptions(NamedTuple):
    """The options of a convolution call, as the user gave them."""

    kind: str  # "dense", "depthwise" or "transposed"
    axes: int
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
    output_padding: Any = 0


class Filters(NamedTuple):
    """The part of a convolution that can be checked without an input."""

    w: Operand  # (groups, filters of a group, *kernel, channels of a group)
    bias: Operand | None
    quant: Quantization | None  # per tensor or per filter
    window: Window
    channels_last: bool
    activation: Activation | None
    algorithm: str = "auto"
    precision: str = "default"
    output_padding: Shape = ()

    @property
    def total(self) -> int:
        return self.w.shape[0] * self.w.shape[1]


_MAX_CHECKED = 1024
_checked: dict[Hashable, Filters] = {}


def filters(weights: Sequence[Operand], options: ConvOptions, quant: Quantization | None = None) -> Filters:
    channels_last, is_transposed = arguments.is_channels_last(options.layout), options.kind == "transposed"
    arguments.choice("padding_mode", options.padding_mode, PADDING_MODES[: 1 if is_transposed else None])
    w, letters = _as_ohwi(weights[0], options, channels_last)
    kernel = w.shape[1:-1]
    if 0 in kernel:
        raise ShapeError(f"the kernel is empty: w has shape {weights[0].shape}")
    groups = arguments.integer("groups", options.groups, minimum=1)
    w = _grouped(w, groups, is_transposed and "I" in letters.partition("O")[0])
    count, sliding = groups * w.shape[1], window(kernel, options.stride, options.dilation, options.padding)
    return Filters(
        w,
        _bias(weights, count),
        quant and _per_filter(quant, letters, count),
        sliding,
        channels_last,
        as_activation(options.activation),
        arguments.choice("algorithm", options.algorithm, ALGORITHMS),
        arguments.choice("precision", options.precision, PRECISIONS),
        _output_padding(options.output_padding, sliding),
    )


def _remembered(check: Callable[..., Filters], weights: tuple[Operand, ...], *options: Any) -> Filters:
    """A layer's checks need no repeating for each size of input. The last option is the weights' quantization."""
    key = check, weights, fingerprint(options[:-1]), options[-1]
    if (layer := _checked.get(key)) is None:
        if len(_checked) >= _MAX_CHECKED:
            _checked.clear()
        layer = _checked[key] = check(weights, *options)
    return layer


def _as_ohwi(w: Operand, options: ConvOptions, channels_last: bool) -> tuple[Operand, str]:
    """`w` as (outputs, *kernel, inputs), and a letter for each axis that it had."""
    spatial, letters = "DHW"[-options.axes :], options.weight_layout
    is_depthwise = options.kind == "depthwise"
    ordered = f"O{spatial}I"
    if letters is None:
        channels_first = f"IO{spatial}" if options.kind == "transposed" else f"OI{spatial}"
        letters = "IHWO" if is_depthwise else ordered if channels_last else channels_first
    if not isinstance(letters, str) or sorted(letters.upper()) != sorted(ordered):
        raise ValueError(
            f"weight_layout must be an order of the letters {', '.join(ordered[:-1])} and I, got {letters!r}"
        )
    letters = letters.upper()
    # Shorter weights leave out the channel axes that would have size 1.
    present = {0: spatial, 1: "HWO" if is_depthwise else "", 2: ordered}.get(w.ndim - options.axes)
    if not present:
        raise ShapeError(
            f"w must have {len(letters)} axes ({letters}), or {options.axes} for a {options.axes}-D kernel; "
            f"got shape {w.shape}"
        )
    sizes = iter(w.shape)
    full = w.split(*(next(sizes) if letter in present else 1 for letter in letters))
    ohwi = full.permuted([letters.index(letter) for letter in ordered])
    if is_depthwise and ohwi.shape[-1] != 1:
        raise ShapeError(
            f"depthwise weights in layout {letters} need I = 1, as in (1, kh, kw, C*M), but w has shape "
            f'{w.shape}. For PyTorch\'s (C*M, 1, kh, kw), pass weight_layout="OIHW".'
        )
    return ohwi, "".join(letter for letter in letters if letter in present)


def _grouped(w: Operand, groups: int, by_inputs: bool) -> Operand:
    """Split the groups off the axis that holds them all: the outputs or, `by_inputs`, the inputs."""
    name, whole = ("input", w.shape[-1]) if by_inputs else ("output", w.shape[0])
    if whole % groups:
        raise ShapeError(f"w has {whole} {name} channels, which {groups} groups do not divide")
    if by_inputs:
        return w.split(*w.shape[:-1], groups, whole // groups).moved(-2, 0)
    return w.split(groups, whole // groups, *w.shape[1:])


def _bias(weights: Sequence[Operand], count: int) -> Operand | None:
    require_real(**{name: operand.dtype for name, operand in zip(("w", "bias"), weights, strict=False)})
    if len(weights) == 1:
        return None
    if weights[1].shape != (count,):
        raise ShapeError(f"bias must have shape {(count,)}, one per output channel; got {weights[1].shape}")
    return weights[1]


def _per_filter(quant: Quantization, letters: str, count: int) -> Quantization:
    require_unblocked("w", quant)
    if quant.axis is not None and letters[quant.axis] != "O" and len(quant.scale) != 1:
        raise UnsupportedError(
            f"w must be quantized per tensor or per output channel, but its axis {quant.axis} is the "
            f"{letters[quant.axis]} of {letters}"
        )
    return for_filters(quant, np.arange(count))


def _output_padding(value: Any, sliding: Window) -> Shape:
    extras = arguments.per_axis("output_padding", value, len(sliding.kernel), minimum=0)
    limits = map(max, sliding.stride, sliding.dilation)
    if any(extra >= limit for extra, limit in zip(extras, limits, strict=True)):
        raise ValueError(
            f"output_padding {extras} must be below the stride {sliding.stride} or the dilation {sliding.dilation}"
        )
    return extras


def _result_dtype(x: Operand, layer: Filters, quants: Quants | None) -> DType:
    require_real(x=x.dtype)
    if quants is not None:
        require_fusable(layer.activation, quants.out)
        return quants.result_dtype(math.prod(layer.w.shape[2:]))
    if "f" in (x.dtype.kind, layer.w.dtype.kind):
        return np.result_type(x.dtype, layer.w.dtype)
    dtype = int32 if x.dtype.itemsize == layer.w.dtype.itemsize == 1 else int64
    if layer.bias is not None and layer.bias.dtype.kind == "f":
        raise DTypeError(
            f"x ({x.dtype}) and w ({layer.w.dtype}) give {dtype}, which can't take a {layer.bias.dtype} bias"
        )
    Epilogue(layer.activation).parameters(dtype)  # integers take only some activations
    return dtype


def checked_images(operands: Sequence[Operand], layer: Filters, options: ConvOptions) -> Operand:
    """`x` as (*batch, *spatial, channels), if it has the channels that the filters take."""
    (x, w, *_), axes, is_depthwise = operands, options.axes, options.kind == "depthwise"
    images = as_images(x, axes, layer.channels_last)
    groups, group_channels = layer.w.shape[0], layer.w.shape[-1]
    require_indexable(x=x.shape, w=w.shape)
    if x.ndim == axes != w.ndim:
        raise ShapeError(
            f"a {axes}-D x (shape {x.shape}) takes a {axes}-D kernel, but w has shape {w.shape}. "
            "Give x a channel axis."
        )

    def fits(count: int) -> bool:
        return count > 0 and layer.total % count == 0 if is_depthwise else count == groups * group_channels

    if fits(images.shape[-1]):
        return images
    first, last = f"NC{'DHW'[-axes:]}", f"N{'DHW'[-axes:]}C"
    layout, other = (last, first) if layer.channels_last else (first, last)
    wanted = f"expects {groups * group_channels}" + f" ({groups} groups of {group_channels})" * (groups > 1)
    if is_depthwise:
        wanted = f"has {layer.total} output channels, no multiple of that"
    hint = ""
    if fits(as_images(x, axes, not layer.channels_last).shape[-1]):
        hint = f' Is x {other}? Pass layout="{other}".'
    raise ShapeError(
        f"x has {images.shape[-1]} channels (shape {x.shape}, layout {layout}) but w {wanted}.{hint}"
    )


ProblemT = TypeVar("ProblemT", bound=Convolution)


def problem_of(
    kind: type[ProblemT],
    x: Operand,
    images: Operand,
    layer: Filters,
    axes: Sequence[Axis],
    keeps_weights: bool,
    quants: Quants | None,
) -> ProblemT:
    """A 1-D layer, or a 3-D one whose window is one slice deep, becomes 2-D, for which there are more kernels."""
    shape = result_images(x, axes, layer.total, layer.channels_last).shape
    result = contiguous(shape, _result_dtype(x, layer, quants))
    require_indexable(result=shape)
    w = (
        layer.w.split(layer.total, *layer.w.shape[2:])
        if kind in (Convolution, DynamicallyQuantized)
        else layer.w
    )
    y, (slices, rows, columns) = as_images(result, len(axes), layer.channels_last), (UNIT, UNIT, *axes)[-3:]
    y = y.split(math.prod(y.shape[: -len(axes) - 1]), *y.shape[-len(axes) - 1 :])
    if len(axes) == 1:
        images, w, y = (view.split(*view.shape[:-2], 1, *view.shape[-2:]) for view in (images, w, y))
    elif len(axes) == 3 and slices == UNIT._replace(size=slices.size, out=slices.size):
        stacked = y.reshaped((y.shape[0] * y.shape[1], *y.shape[2:]))
        if stacked is not None and (y.is_contiguous or slices.size == 1):  # then each slice is an image
            w, y, slices = w.split(*w.shape[:-4], *w.shape[-3:]), stacked, UNIT
    return kind(
        result, images, w, layer.bias, y, rows, columns, layer.w.shape[0], Epilogue(layer.activation),
        layer.algorithm, layer.precision, keeps_weights, slices, len(axes), _with_filters(quants, layer),
    )  # fmt: skip


def _kind(quants: Quants | None) -> type[Convolution]:
    return DynamicallyQuantized if quants and quants.is_dynamic else Convolution


def _with_filters(quants: Quants | None, layer: Filters) -> Quants | None:
    return None if quants is None or layer.quant is None else quants._replace(w=layer.quant)


def convolution(
    operands: Sequence[Operand],
    options: ConvOptions,
    keeps_weights: bool = False,
    quants: Quants | None = None,
) -> Convolution:
    layer = _remembered(filters, tuple(operands[1:]), options, quants and quants.w)
    images = checked_images(operands, layer, options)
    if options.kind == "depthwise":
        layer = layer._replace(w=_grouped(layer.w.split(*layer.w.shape[1:]), images.shape[-1], False))
    axes = layer.window.slide(images.shape[-options.axes - 1 : -1])
    return problem_of(_kind(quants), operands[0], images, layer, axes, keeps_weights, quants)


def linear_filters(
    weights: Sequence[Operand], activation: Any, precision: Any, quant: Quantization | None = None
) -> Filters:
    w = weights[0]
    if w.ndim != 2:
        raise ShapeError(f"w must have shape (out, in), got {w.shape}")
    outputs, inputs = w.shape
    return Filters(
        w.split(1, outputs, 1, 1, inputs), _bias(weights, outputs), quant and _per_filter(quant, "OI", outputs),
        window((1, 1), 1, 1, 0), True, as_activation(activation), "auto",
        arguments.choice("precision", precision, PRECISIONS),
    )  # fmt: skip


def linear(
    operands: Sequence[Operand],
    activation: Any,
    precision: Any = "strict",
    groups: int = 1,
    keeps_weights: bool = False,
    quants: Quants | None = None,
) -> Convolution:
    """A 1x1 convolution of images that have one pixel each. With groups, it is a batch of matrix products."""
    layer = _remembered(linear_filters, tuple(operands[1:]), activation, precision, quants and quants.w)
    x, w = operands[0], layer.w.split(*layer.w.shape[1:])
    outputs, inputs = w.shape[0], w.shape[3] * groups
    if x.shape[-1:] != (inputs,):
        raise ShapeError(f"x has shape {x.shape}, but w (shape {(outputs, inputs)}) expects (..., {inputs})")
    result = contiguous((*x.shape[:-1], outputs), _result_dtype(x, layer, quants))
    require_indexable(x=x.shape, w=operands[1].shape, result=result.shape)
    images, y = x.split(*x.shape[:-1], 1, 1, inputs), result.split(math.prod(x.shape[:-1]), 1, 1, outputs)
    return _kind(quants)(
        result, images, w, layer.bias, y, UNIT, UNIT, groups, Epilogue(layer.activation),
        precision=layer.precision, keeps_weights=keeps_weights, quants=_with_filters(quants, layer),
    )  # fmt: skip
