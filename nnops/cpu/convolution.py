"""What the convolution plans share: packed weights, an input whose channels are adjacent, and the epilogue."""

from typing import Any

import numpy as np

from nnops._core.activations import epilogue
from nnops._core.backend import WeightedPlan
from nnops._core.convolution import Convolution
from nnops._core.rearrange import Copy, padded
from nnops._core.tensor import HostArray
from nnops.cpu.copy import CopyPlan

TASK_COST = 200_000  # cycles: large beside the cost of claiming a task, small beside a layer


class ConvolutionPlan(WeightedPlan):
    """Packs the weights by `packing`, and the bias in the same blocks of `lanes` for each of `groups`."""

    def __init__(
        self, problem: Convolution, packing: Copy, groups: int, lanes: int, pad_columns: bool = False
    ):
        self.packing = packing, problem.result.dtype
        self._pack_weights = CopyPlan(packing)
        self._bias_shape = groups, packing.result.shape[0] // groups * lanes
        self._result_dtype = problem.result.dtype
        self.constants: dict[str, Any] = dict(
            x_dtype=problem.x.dtype,
            y_dtype=problem.result.dtype,
            activation=epilogue(problem.activation, packing.result.dtype),
        )

        x, sides = problem.x, (problem.columns.before, problem.columns.after) if pad_columns else (0, 0)
        pixels = x.reshaped((problem.images * problem.rows.size * problem.columns.size, x.shape[-1]))
        self._stage = None
        self.pixel_step = x.shape[-1]
        if (
            pixels is None
            or any(sides)
            or not (pixels.is_contiguous or (pixels.strides[1] == 1 and not pad_columns))
        ):
            self._stage = CopyPlan(padded(x, ((0, 0),) * (x.ndim - 2) + (sides, (0, 0))))
            self.workspace = self._stage.result.nbytes
        elif not pixels.is_contiguous:
            self.pixel_step = pixels.strides[0]

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        bias = np.zeros(self._bias_shape, self._pack_weights.result.dtype)
        if len(weights) > 1:
            by_group = weights[1].astype(self._result_dtype, copy=False).reshape(len(bias), -1)
            bias[:, : by_group.shape[1]] = by_group
        return self._pack_weights(weights[0]), bias

    def staged(self, x: HostArray) -> HostArray:
        """`x` with adjacent channels, and with `pixel_step` from each pixel to the next."""
        return x if self._stage is None else self._stage(x)


def window_sizes(problem: Convolution) -> dict[str, int]:
    """The window's geometry as kernel arguments: ``rows_size``, ``columns_stride`` and so on."""
    axes = dict(rows=problem.rows, columns=problem.columns)
    return {
        f"{name}_{field}": value for name, axis in axes.items() for field, value in axis._asdict().items()
    }
