"""The convolution problem, as the backends see it."""

import math
from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from typing import TypeVar

import numpy as np

from nnops._base.dtypes import DType, extremes, float32, float64, int16, int32, int64, widened
from nnops._base.errors import UnsupportedError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand
from nnops._core.backend import Problem
from nnops._core.channels import pixel_step
from nnops._core.convolution.epilogue import Epilogue
from nnops._core.convolution.requantization import Quants
from nnops._core.copy.problem import Copy, packed_weights
from nnops._core.window import UNIT, Axis, describe

T = TypeVar("T")

MIN_CHANNELS_LAST = 8  # fewer channels are better served by kernels whose vectors run along a row
_LONG_SUM = 2**15  # a longer dot product in float32 would drift towards the error bound
_WINDOW_SIZES = [f"{axis}_{key}" for axis in ("slices", "rows", "columns") for key in Axis._fields]


@frozen
class Convolution(Problem):
    """``y = epilogue(correlate(x, w) + bias)``, with zeros for padding.

    Whatever the user's layouts, the views here have one order of axes and only their strides differ. A 1-D
    layer has one row. In a 3-D one, `x`, `w` and `y` have an axis of `slices` before their height.

    Where the backend `takes_slices`, `y` and the residual may be some channels of wider images with channels last.
    """

    x: Operand  # (*batch, height, width, channels)
    w: Operand  # (filters, height, width, channels of a group)
    bias: Operand | None
    y: Operand  # the result, as (images, height, width, filters)
    rows: Axis
    columns: Axis
    groups: int
    epilogue: Epilogue
    algorithm: str = "auto"
    precision: str = "default"
    keeps_weights: bool = False  # they are packed once for many calls, so packing costs nothing
    slices: Axis = UNIT
    spatial_axes: int = 2  # as the user counts them
    quants: Quants | None = field(default=None, repr=False)  # with them, padding is the input's zero point

    @property
    def requested_algorithm(self) -> str:
        return self.algorithm

    @property
    def is_tunable(self) -> bool:
        return True

    @cached_property
    def flops(self) -> int:
        return 2 * self.y.size * self.depth

    def parameters(self) -> dict[str, object]:
        out_quant = self.quants and self.quants.out
        return describe(self.user_axes) | dict(
            groups=self.groups, activation=self.epilogue.shown, out_quant=out_quant
        )

    @property
    def filter_axes(self) -> int:
        """How many leading axes of `w` count the filters. A transposed layer keeps its groups apart."""
        return self.w.ndim - len(self.axes) - 1

    @property
    def has_residual(self) -> bool:
        return self.epilogue.has_residual

    def sorted_inputs(self, inputs: Sequence[T]) -> tuple[T, Sequence[T], Sequence[T]]:
        """x, the weights that are packed, and the residual if there is one."""
        end = len(inputs) - self.has_residual
        return inputs[0], inputs[1:end], inputs[end:]

    def without_float64(self) -> Problem:
        if self.result.dtype == float64:
            raise UnsupportedError(
                f"{self.x.dtype} with {self.w.dtype} gives float64, which this device lacks"
            )
        return self

    @property
    def is_3d(self) -> bool:
        return self.y.ndim == 5

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The spatial axes that `x`, `w` and `y` have."""
        return (self.slices, self.rows, self.columns)[not self.is_3d :]

    @property
    def user_axes(self) -> tuple[Axis, ...]:
        return (self.slices, self.rows, self.columns)[-self.spatial_axes :]

    @property
    def filters(self) -> int:
        return self.y.shape[-1]

    @property
    def images(self) -> int:
        return self.y.shape[0]

    @cached_property
    def pixels(self) -> int:
        """Output positions, over the whole batch."""
        return math.prod(self.y.shape[:-1])

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel at its own place."""
        return all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in self.axes)

    @property
    def is_dilated(self) -> bool:
        return any(axis.dilation > 1 and axis.kernel > 1 for axis in self.axes)

    @property
    def share_inside(self) -> float:
        """About what share of the products are with the input rather than with padding."""
        return math.prod(axis.share_inside for axis in self.axes)

    @property
    def plane(self) -> int:
        """From one filter of the result to the next: an image's pixels with channels first, or else 1."""
        return 1 if self.y.strides[-1] == 1 or self.y.is_contiguous else math.prod(self.y.shape[1:-1])

    @property
    def y_pixel(self) -> int:
        """From one pixel of a result with channels last to the next. In a slice that is more than `filters`."""
        return pixel_step(self.y) or self.filters

    def window_sizes(self) -> dict[str, int]:
        """The window's geometry as kernel arguments: ``rows_size``, ``columns_stride`` and so on."""
        return dict(zip(_WINDOW_SIZES, (*self.slices, *self.rows, *self.columns), strict=True))

    @cached_property
    def taps(self) -> int:
        return self.slices.kernel * self.rows.kernel * self.columns.kernel

    @property
    def group_channels(self) -> int:
        return self.w.shape[-1]

    @property
    def group_filters(self) -> int:
        return self.w.shape[0] // self.groups

    @cached_property
    def depth(self) -> int:
        """The length of each dot product."""
        return self.taps * self.group_channels

    @property
    def has_byte_products(self) -> bool:
        """Whether the operands are bytes, the weights less their zero point fit int8, and the sums fit int32."""
        if self.quants is None or int16 in (self.quants.x.dtype, self.quants.w.dtype):
            return False
        w = self.quants.w
        return self.sum_dtype() == int32 and bool(np.all(w.zero_point == extremes(w.dtype)[0] + 128))

    def sum_dtype(self, has_float64: bool = True) -> DType:
        if self.quants is not None:
            return int32 if self.quants.largest_sum(self.depth) < 2**31 else int64
        dtype = widened(self.result.dtype)
        return float64 if dtype.kind == "f" and self.depth > _LONG_SUM and has_float64 else dtype

    @property
    def flushes_weights(self) -> bool:
        """Whether packing may turn denormal weights into zeros. On a CPU, each product with one can take 100 cycles."""
        return self.precision != "strict" and self.w.dtype == self.result.dtype in (float32, float64)

    def panels(self, lanes: int, dtype: DType) -> Copy:
        """Packs each group's filters into panels of (taps, channels, lanes)."""
        return packed_weights(self.w.split(self.groups, self.group_filters, *self.w.shape[1:]), lanes, dtype)

    def depthwise_blocks(self, lanes: int, dtype: DType) -> Copy:
        """Packs one-channel filters as `reshape_depthwise_weights` does, with ``c0=lanes``."""
        return packed_weights(self.w.split(1, *self.w.shape[:-1]), lanes, dtype)


def unless_plain_2d(problem: Convolution) -> str | None:
    if problem.quants is not None:
        return "it takes no quantized operands"
    return "it takes no 3-D windows" if problem.is_3d else None


def unless_depthwise(problem: Convolution) -> str | None:
    if problem.group_channels != 1:
        return f"it needs one input channel per group, and this layer has {problem.group_channels}"
    return None
