"""A filter's window, and an array's axes as the kernels see them under some windows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray
from nnops._core.filtering.boundary import OUTSIDE, sources

_MAX_CHANNELS = 64  # a shorter last axis is not worth a loop of its own


class Window(NamedTuple):
    """A box with a side along each axis of the array. It starts `before` elements ahead of the output's own.

    Arrays are held as bytes, so that a window can be a plan's key.
    """

    shape: Shape
    before: Shape
    mode: BoundaryMode
    taps: bytes = b""  # int64 places in the flat box, in the order of summation. By default, all of them.
    weights: bytes = b""  # float64, for each tap
    # If 1 or -1, the first tap is the centre. Each other one gets its mirror image times this added, before its weight.
    pairing: int = 0

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.taps) // 8 or math.prod(self.shape)

    def places(self) -> HostArray:
        """The taps' coordinates in the box, as (tap, axis)."""
        flat = np.frombuffer(self.taps, np.int64) if self.taps else np.arange(self.count)
        return np.stack(np.unravel_index(flat, (1, *self.shape)), 1)[:, 1:]

    def factors(self) -> HostArray:
        return np.frombuffer(self.weights, np.float64)


class Axis(NamedTuple):
    """An axis with its halo, in elements. If it has been merged with the channels, taps are `step` elements apart."""

    size: int
    stride: int
    before: int = 0
    after: int = 0
    mode: BoundaryMode = "nearest"
    step: int = 1

    @property
    def halo(self) -> int:
        return self.before + self.after

    def margins(self) -> HostArray:
        """Which element stands at each place before the axis, and then at each place after it."""
        beyond = np.concatenate([np.arange(-self.before, 0), np.arange(self.size, self.size + self.after)])
        pixels = sources(beyond // self.step, self.size // self.step, self.mode)
        return np.where(pixels == OUTSIDE, OUTSIDE, pixels * self.step + beyond % self.step)


def merged_axes(shape: Shape, windows: Sequence[Window], at_least: int) -> tuple[list[Axis], HostArray]:
    """The fewest axes that describe a contiguous array under windows that share no axis, the fastest first.

    With them comes the matrix that turns the coordinates of `Window.places` into coordinates along them.
    """
    axes, stride = list[Axis](), 1
    projection = np.zeros((len(shape), max(len(shape), at_least)), np.int64)
    for index, size in reversed(list(enumerate(shape))):
        window = next((window for window in windows if window.shape[index] > 1), None)
        if window is None and axes and not axes[-1].halo:
            axes[-1] = axes[-1]._replace(size=axes[-1].size * size)
        elif window is None:
            axes.append(Axis(size, stride))
        else:
            is_after_channels = len(axes) == 1 and not axes[0].halo and axes[0].size < _MAX_CHANNELS
            step = axes.pop().size if is_after_channels else 1
            before, after = window.before[index], window.shape[index] - 1 - window.before[index]
            projection[index, len(axes)] = step
            axes.append(Axis(size * step, stride // step, before * step, after * step, window.mode, step))
        stride *= size
    axes += [Axis(1, stride)] * (at_least - len(axes))
    return axes, projection[:, : len(axes)]
