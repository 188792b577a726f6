"""What the convolution plans share: packed weights, an input whose channels are adjacent, and the epilogue."""

import functools
import math
from collections.abc import Hashable, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, float32, int32
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray
from nnops._core.backend import WeightedPlan
from nnops._core.convolution.epilogue import Epilogue
from nnops._core.convolution.indirection import outgrows_images
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy, packed_weights, padded
from nnops._core.expression import Expr, constant, placeholder
from nnops.cpu.convolution.quantized import QuantizedOperands
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel, prepare

TASK_COST = 25_000  # cycles: large beside the cost of claiming a task, small beside a layer
COLD_RATE = 4  # bytes in a cycle that a core reads from main memory
FETCH_RATE = 12  # and from the shared cache
CACHED_WEIGHTS = 2**19  # bytes, that stay beside a task's pixels in a core's own cache
_SHORT_ROW, _MANY_PIXELS = 4, 200


# The cached functions here are the parts of a plan that stay the same for every size of input.
@functools.lru_cache(maxsize=1024)
def _packer(
    w: Operand, groups: int, width: int, dtype: DType, flushes: bool, host: target.Target
) -> tuple[CopyPlan, str]:
    """The plan that packs the weights, and a name for their layout. A plan keeps the code for its `host`."""
    by_group = w.split(groups, w.shape[0] // groups, *w.shape[1:])
    copy = replace(packed_weights(by_group, width, dtype), flushes=flushes)
    return CopyPlan(copy), repr(copy)


@functools.lru_cache(maxsize=256)
def _formula_and_sizes(epilogue: Epilogue, dtype: DType) -> tuple[Expr, dict[str, int]]:
    return epilogue.formula(dtype), parameter_sizes(epilogue.parameters(dtype))


@functools.lru_cache(maxsize=256)
def _shared_steps(epilogue: Epilogue, dtype: DType) -> dict[str, int] | None:
    """The sizes that tell `epilogue_kernel.clamped` what to do, if it can compute this epilogue."""
    if (bounds := epilogue.clamp(dtype)) is None:
        return None
    low, high = bounds
    steps = dict(has_residual=epilogue.has_residual, has_low=low > -math.inf, has_high=high < math.inf)
    sizes = parameter_sizes([constant(low, dtype), constant(high, dtype)])
    return sizes | {name: int(flag) for name, flag in steps.items()}


class ConvolutionPlan(WeightedPlan):
    """Packs the weights and the bias in panels of `width` filters, for each of `groups`."""

    x_dtype: DType

    def __init__(
        self, problem: Convolution, groups: int, width: int, operands: QuantizedOperands | None = None
    ) -> None:
        dtype, epilogue, self._quantized = problem.sum_dtype(), problem.epilogue, operands
        self._stage: CopyPlan | None = None
        self._is_prepared = False
        self._result_dtype, self._has_residual = problem.result.dtype, problem.has_residual
        self.sizes = _output_sizes(problem)
        # The input as the kernel reads it, and how many of its elements one lane multiplies at once.
        self.x_dtype, self.terms = (
            (problem.x.dtype, 1) if operands is None else (operands.x_dtype, operands.terms)
        )
        self.constants: dict[str, Any] = dict(x_dtype=self.x_dtype, y_dtype=problem.result.dtype)
        if operands is not None:
            self.packing = operands.packing
            self.constants |= dict(exact=operands.exact, extras=operands.rescale)
            if operands.rescale.looks_up is not None:  # one kernel then stores entries of either sign
                self.constants["y_dtype"] = operands.rescale.looks_up
            self.sizes |= operands.sizes | dict(residual_channels=epilogue.residual_channels)
            self._take_epilogue(operands.epilogue, float32 if problem.result.dtype.kind == "f" else int32)
            return
        self._pack_weights, name = _packer(
            problem.w, groups, width, dtype, problem.flushes_weights, target.host()
        )
        self.packing = name + problem.result.dtype.char
        self._bias_shape = 1 + epilogue.vectors, groups, self._pack_weights.result.shape[0] // groups * width
        self.sizes["bias_row"] = math.prod(self._bias_shape[1:])
        self._take_epilogue(epilogue, dtype)
        if epilogue.operands > 1:
            channels = epilogue.residual_channels
            is_masked = channels > 0 and (channels < problem.filters or problem.group_filters % width > 0)
            self.constants["extras"] = epilogue.vectors, epilogue.has_residual, is_masked
            self.sizes["residual_channels"] = channels

    def _take_epilogue(self, epilogue: Epilogue, dtype: DType) -> None:
        """The formula is compiled in. Each parameter's bits are one of the sizes."""
        self.constants["activation"], parameters = _formula_and_sizes(epilogue, dtype)
        self.sizes |= parameters

    def share_kernel(self, problem: Convolution) -> None:
        """Layers that at most add a residual and clamp share one kernel, which skips what they lack.

        It reads the residual without a mask, so no tile may overhang the filters of a layer that has one.
        """
        dtype, channels = problem.sum_dtype(), problem.epilogue.residual_channels
        suits = dtype.kind == "f" and channels in (0, problem.filters)
        if suits and (steps := _shared_steps(problem.epilogue, dtype)):
            self.constants.pop("extras", None)
            self.constants |= dict(activation=placeholder(0, dtype), is_shared=True)
            own = ("residual_channels", "parameter")
            self.sizes = {name: size for name, size in self.sizes.items() if not name.startswith(own)} | steps

    def kernels(self) -> list[Kernel]:
        """A subclass adds its own."""
        return [
            *(self._quantized or self._pack_weights).kernels(),
            *(self._stage.kernels() if self._stage else ()),
        ]

    def stage_by_pixels(self, problem: Convolution, dense: bool = False) -> int:
        """Arrange for `staged` to give adjacent channels and evenly spaced pixels. Returns that spacing."""
        x = problem.x
        pixels = x.reshaped((math.prod(x.shape[:-1]), x.shape[-1]))
        if pixels is not None and (self._quantized is None or self._quantized.reads_in_place):
            if pixels.is_contiguous:
                return x.shape[-1]
            if pixels.strides[1] == 1 and not dense:
                return pixels.strides[0]
        self.stage_as(self.as_input(padded(x)))
        return x.shape[-1]

    def as_input(self, copy: Copy) -> Copy:
        """The copy, with a result and padding as the kernel reads them."""
        return copy if self._quantized is None else self._quantized.as_input(copy)

    def stage_as(self, copy: Copy) -> None:
        self._stage, self.workspace = CopyPlan(copy), copy.result.nbytes

    def staged(self, x: HostArray) -> HostArray:
        if self._stage is None:
            return x
        return self._stage(x) if self._quantized is None else self._quantized.flipped(self._stage(x))

    def operands(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
        """A dense kernel's first buffers. Without a residual, the last is not read."""
        return out, self.staged(x), packed[0], packed[1], packed[-1] if self._has_residual else out

    def padding(self, size: int) -> HostArray:
        """What a kernel reads in place of a pixel that is outside the input."""
        if self._quantized is None:
            return np.zeros(size, self.x_dtype)
        return np.full(size + self.terms, self._quantized.zero_point, self.x_dtype)

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        if not self._is_prepared:
            prepare(self.kernels())
            self._is_prepared = True
        if self._quantized is not None:
            return self._quantized.pack(*weights)
        bias = np.zeros(self._bias_shape, self._pack_weights.result.dtype)
        if len(weights) > 1:
            by_group = weights[1].astype(self._result_dtype, copy=False).reshape(*bias.shape[:2], -1)
            bias[..., : by_group.shape[2]] = by_group
        return self._pack_weights(weights[0]), bias


class OneKernelPlan(ConvolutionPlan):
    """All its work is in `kernel`, so a copy with one size changed serves another zero point."""

    kernel: Kernel

    def with_zero_point(self, zero_point: int) -> WeightedPlan:
        twin = shallow_copy(self)
        twin.kernel = self.kernel.with_size("y_zero_point", zero_point)
        return twin


def parameter_sizes(constants: Sequence[Expr]) -> dict[str, int]:
    """Numbers of any dtype reach a kernel as their bits, among its sizes."""
    return {f"parameter{i}": int(c.value.view(f"i{c.dtype.itemsize}")) for i, c in enumerate(constants)}


def layout_cycles(problem: Convolution) -> float:
    """What a kernel with channels in its lanes pays, per pixel, to transpose channels-first images."""
    return 0 if problem.plane == 1 else problem.x.shape[-1] / 2 + problem.filters


def overlapped(cycles: float, others: float) -> float:
    """The cycles of arithmetic and of fetching that run at once, though never perfectly."""
    return max(cycles, others) + min(cycles, others) / 4


def with_cold_weights(problem: Convolution, cycles: float, weight_bytes: float) -> float:
    """A layer's cycles in use. Its weights are packed in each call, or else the network's others have evicted them."""
    fetching = weight_bytes / COLD_RATE
    return overlapped(cycles, fetching) if problem.keeps_weights else cycles + fetching


def has_short_rows(problem: Convolution) -> bool:
    """Whether the rows would leave most of a tile of columns empty, in a batch with enough pixels to matter."""
    return problem.taps > 1 and problem.columns.out < _SHORT_ROW and problem.pixels >= _MANY_PIXELS


def depends_on_size(problem: Convolution) -> bool:
    """Whether the image's size decides the algorithm: its rows are short, padding may fill most windows, or it has
    groups so narrow that only a small image keeps its indirection table.

    For other layers, the costs favour one algorithm at every size, as each has its own kernel and packed weights.
    """
    is_grouped = problem.groups > 1 and problem.group_channels > 1
    return (
        problem.is_dilated
        or problem.slices.kernel > 1
        or problem.share_inside < 0.5
        or has_short_rows(problem)
        or (is_grouped and outgrows_images(problem, problem.taps))
    )


def layer_traits(problem: Convolution) -> Hashable:
    """All that the tiles of a layer, and their cycles per pixel, depend on. None if that includes the image's size."""
    if depends_on_size(problem):
        return None
    window = tuple([(axis.kernel, axis.stride, axis.dilation) for axis in problem.axes])
    numbers = problem.x.dtype, problem.result.dtype, problem.quants, problem.precision, problem.epilogue
    return problem.w, problem.groups, window, numbers, problem.plane == 1, problem.keeps_weights


def _output_sizes(problem: Convolution) -> dict[str, int]:
    """The result's geometry, as kernel arguments."""
    image, *slices, row, column, channel = problem.y.strides
    steps = dict(y_image=image, y_slice=sum(slices), y_row=row, y_column=column, y_filter=channel)
    steps |= dict(y_pixel=problem.y_pixel, residual_pixel=problem.epilogue.residual_pixel)
    return steps | dict(filters=problem.filters, pixels=problem.pixels, plane=problem.plane)
