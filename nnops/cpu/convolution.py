"""What the convolution plans share: packed weights, an input whose channels are adjacent, and the epilogue."""

from typing import Any

import numpy as np

from nnops._core.activations import epilogue
from nnops._core.backend import WeightedPlan
from nnops._core.convolution import Convolution
from nnops._core.rearrange import Copy, padded
from nnops._core.tensor import HostArray
from nnops.cpu.copy import CopyPlan

TASK_COST = 100_000  # cycles: large beside the cost of claiming a task, small beside a layer


class ConvolutionPlan(WeightedPlan):
    """Packs the weights by `packing`, and the bias in the same blocks of `lanes` for each of `groups`."""

    def __init__(self, problem: Convolution, packing: Copy, groups: int, lanes: int) -> None:
        self.packing = repr((packing, problem.result.dtype))
        self._pack_weights = CopyPlan(packing)
        self._bias_shape = groups, packing.result.shape[0] // groups * lanes
        self._result_dtype = problem.result.dtype
        self._stage: CopyPlan | None = None
        self.constants: dict[str, Any] = dict(
            x_dtype=problem.x.dtype,
            y_dtype=problem.result.dtype,
            activation=epilogue(problem.activation, packing.result.dtype),
        )

    def stage_by_pixels(self, problem: Convolution, dense: bool = False) -> int:
        """Arrange for `staged` to give adjacent channels and evenly spaced pixels. Returns that spacing."""
        x = problem.x
        pixels = x.reshaped((problem.images * problem.rows.size * problem.columns.size, x.shape[-1]))
        if pixels is not None:
            if pixels.is_contiguous:
                return x.shape[-1]
            if pixels.strides[1] == 1 and not dense:
                return pixels.strides[0]
        self.stage_as(padded(x))
        return x.shape[-1]

    def stage_as(self, copy: Copy) -> None:
        self._stage, self.workspace = CopyPlan(copy), copy.result.nbytes

    def staged(self, x: HostArray) -> HostArray:
        return x if self._stage is None else self._stage(x)

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        bias = np.zeros(self._bias_shape, self._pack_weights.result.dtype)
        if len(weights) > 1:
            by_group = weights[1].astype(self._result_dtype, copy=False).reshape(len(bias), -1)
            bias[:, : by_group.shape[1]] = by_group
        return self._pack_weights(weights[0]), bias


def layout_cycles(problem: Convolution) -> float:
    """What a kernel with channels in its lanes pays, per pixel, to transpose channels-first images."""
    return 0 if problem.plane == 1 else problem.x.shape[-1] / 2 + problem.y.shape[3]


def output_sizes(problem: Convolution) -> dict[str, int]:
    """The result's geometry, as kernel arguments."""
    steps = dict(zip(("y_image", "y_row", "y_column", "y_filter"), problem.y.strides, strict=True))
    return steps | dict(filters=problem.y.shape[3], pixels=problem.pixels, plane=problem.plane)
