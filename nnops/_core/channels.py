"""The channels of an array of any rank: its last axis (NHWC), or axis 1 (NCHW)."""

from typing import Any

from nnops._base import arguments
from nnops._base.errors import ShapeError
from nnops._base.operand import Operand, Shape


def channel_axis(shape: Shape, layout: Any) -> int:
    channels_last = arguments.is_channels_last(layout)
    if len(shape) < 2 - channels_last:
        raise ShapeError(f"x has shape {shape}, which has no channel axis in layout {layout}")
    return len(shape) - 1 if channels_last else 1


def require_per_channel(name: str, shape: Shape, x_shape: Shape, layout: Any) -> None:
    channels = x_shape[channel_axis(x_shape, layout)]
    if shape != (channels,):
        raise ShapeError(
            f"x has {channels} channels (shape {x_shape}, layout {layout}) but {name} has shape {shape}"
        )


def channel_groups(shape: Shape, groups: Any, layout: Any) -> tuple[int, int, int]:
    """The channel axis, the number of groups, and the channels in each."""
    axis, groups = channel_axis(shape, layout), arguments.integer("groups", groups, minimum=1)
    if shape[axis] % groups:
        raise ShapeError(
            f"x has {shape[axis]} channels (shape {shape}, layout {layout}), no multiple of {groups} groups"
        )
    return axis, groups, shape[axis] // groups


def pixel_step(images: Operand) -> int | None:
    """From one pixel to the next, if they are evenly spaced and each one's channels, the last axis, are adjacent."""
    channels = images.shape[-1]
    if images.is_contiguous:
        return channels
    rows = images.reshaped((images.size // channels, channels))
    return rows.strides[0] if rows and rows.strides[1] == 1 and rows.strides[0] >= channels else None
