"""Convolutions, and the attributes that all sliding windows share."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import nnops as nn
from nnops import Array
from nnops._base.errors import ShapeError, UnsupportedError
from nnops._base.tensor import operand_of
from nnops._formats.onnx.operators.shapes import padded
from nnops._formats.onnx.table import NodeInfo, operator

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Ints: TypeAlias = Sequence[int] | None
_AUTOMATIC = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def too_many_axes(node: NodeInfo) -> str | None:
    axes = max(node.ranks.get(0, 0) - 2, len(node.attributes.get("kernel_shape", ())))
    return f"{axes} spatial axes" if axes > 3 else None


def for_rank(name: str, x: Any) -> Any:
    """The 1-D, 2-D or 3-D form of an nnops function."""
    if x.ndim < 3:
        raise ShapeError(f"x must have a batch, channels and spatial axes, but has shape {x.shape}")
    if x.ndim > 5:
        raise UnsupportedError(f"x has {x.ndim - 2} spatial axes, and the most is 3")
    return getattr(nn, f"{name}{x.ndim - 2}d")


def as_stored(
    function: Callable[..., Any], x: Array, *args: Any, layout: str = "NCHW", **options: Any
) -> Any:
    """Call an operator that needs contiguous images. Those that are stored with their channels last stay so."""
    stored = operand_of(x._tensor)
    if layout == "NCHW" and x.ndim > 2 and not stored.is_contiguous and stored.moved(1, -1).is_contiguous:
        return nn.moveaxis(function(nn.moveaxis(x, 1, -1), *args, layout="NHWC", **options), -1, 1)
    return function(x, *args, layout=layout, **options)


def margins_of(pads: Ints, rank: int) -> list[tuple[int, int]]:
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise ShapeError(f"{rank} spatial axes take {2 * rank} pads, got {len(pads)}")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def window_options(x: Any, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> dict[str, Any]:
    padding = _AUTOMATIC.get(auto_pad) or tuple(margins_of(pads, x.ndim - 2))
    return dict(stride=strides or 1, padding=padding, dilation=dilations or 1, layout="NCHW")


def require_kernel(w: Any, kernel_shape: Ints) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}")


@operator("Conv", refuses=too_many_axes)
def conv(
    x: Any,
    w: Any,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    activation: nn.Activation | None = None,  # this and the next are no attributes: patterns pass them
    out_quant: nn.Quantization | None = None,
) -> Any:
    require_kernel(w, kernel_shape)
    function, options = for_rank("conv", x), window_options(x, auto_pad, pads, strides, dilations)
    return function(x, w, bias, groups=group, activation=activation, out_quant=out_quant, **options)


@operator("ConvTranspose", refuses=too_many_axes)
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    require_kernel(w, kernel_shape)
    function, rank = for_rank("conv_transpose", x), x.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    margins = margins_of(None if auto_pad == "VALID" else pads, rank)
    cuts, extras = [], []
    for axis, (size, kernel, stride, dilation, extra, (before, after)) in enumerate(
        zip(x.shape[2:], w.shape[2:], strides, dilations, output_padding or [0] * rank, margins, strict=True)
    ):
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else size * stride
            total = (size - 1) * stride + (kernel - 1) * dilation + 1 + extra - wanted
            before = max(total + (auto_pad != "SAME_UPPER"), 0) // 2
            after = total - before
        cuts.append((before, max(after - extra, 0)))
        extras.append(max(extra - after, 0))
    options = dict(stride=strides, padding=cuts, dilation=dilations, groups=group, layout="NCHW")
    if all(extra < stride for extra, stride in zip(extras, strides, strict=True)):
        return function(x, w, bias, output_padding=extras, **options)
    y = padded(function(x, w, **options), [(0, extra) for extra in (0, 0, *extras)])
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)
