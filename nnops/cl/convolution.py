"""What the convolution plans share: packed weights, the window's geometry and the epilogue."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from nnops._core.activations import epilogue
from nnops._core.backend import WeightedPlan
from nnops._core.convolution import Convolution
from nnops._core.dtypes import float16
from nnops._core.rearrange import Copy, padded
from nnops._core.tensor import Strided
from nnops.cl import language
from nnops.cl.context import Context
from nnops.cl.elementwise import CopyPlan
from nnops.cl.launch import Field, Kernel, divisor


class ConvolutionPlan(WeightedPlan):
    """Kernels read `x` through its strides, so only batch axes that don't merge into one need a copy."""

    def __init__(self, context: Context, problem: Convolution, packing: Copy) -> None:
        self.context, self.problem = context, problem
        self.packing = repr((packing, problem.result.dtype))
        self._pack_weights = CopyPlan(context, packing)
        bias, dtype = problem.bias, problem.result.dtype
        self._cast_bias = None
        if bias is not None and not (bias.dtype == dtype and bias.is_contiguous):
            self._cast_bias = CopyPlan(context, padded(bias, dtype=dtype))

        shape = (problem.images, *problem.x.shape[-3:])
        x, self._stage = problem.x.reshaped(shape), None
        if x is None:
            self._stage = CopyPlan(context, padded(problem.x))
            x, self.workspace = self._stage.result.split(*shape), problem.x.nbytes
        self.x = x
        steps_align = all(n == 1 or step % 4 == 0 for n, step in zip(x.shape[:3], x.strides, strict=False))
        # Whether four channels can be one aligned load, if the tensor also starts on such a boundary.
        self.x_has_quads = steps_align and x.strides[3] == 1 and x.shape[3] % 4 == 0

    @cached_property
    def _no_bias(self) -> Strided:
        return self.context.upload(np.zeros(1, self.problem.result.dtype))

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        bias = weights[1] if len(weights) > 1 else self._no_bias
        return self._pack_weights(weights[0]), bias if self._cast_bias is None else self._cast_bias(bias)

    def staged(self, x: Strided) -> Strided:
        return x if self._stage is None else self._stage(x)

    def window_sizes(self) -> dict[str, int | Field]:
        problem = self.problem
        return {
            **problem.window_sizes(),
            **dict(zip(("x_image", "x_row", "x_column", "x_channel"), self.x.strides, strict=True)),
            "pixels": problem.pixels,
            "taps": problem.taps,
            "width": divisor(problem.columns.out),
            "height": divisor(problem.rows.out),
            "kernel_width": divisor(problem.columns.kernel),
        }

    def kernel(
        self,
        name: str,
        macros: Mapping[str, object],
        sizes: Mapping[str, int | Field],
        items: int,
        group: int = 0,
        extra_buffers: Sequence[str] = (),
        filter_run: int = 0,
    ) -> Kernel:
        """A kernel that takes y, x, w and bias. It stores runs of `filter_run` filters, by default a group's."""
        problem = self.problem
        x_dtype, y_dtype, dtype = (
            problem.x.dtype,
            problem.result.dtype,
            problem.sum_dtype(self.context.has_float64),
        )
        value = language.value_type(dtype)
        common = {
            "x_t": language.stored_type(x_dtype),
            "y_t": language.stored_type(y_dtype),
            "sum_t": value if dtype.kind == "f" else f"u{value}",  # unsigned, so that overflow wraps
            "X_IS_HALF": x_dtype == float16,
            "Y_IS_HALF": y_dtype == float16,
            "ACTIVATE": language.function("activate", epilogue(problem.activation, dtype), [dtype]),
        }
        output: dict[str, int | Field] = {
            "filters": problem.y.shape[3],
            "group_filters": problem.group_filters,
            "group_channels": divisor(problem.group_channels),
            "depth": problem.depth,
            "plane": divisor(problem.plane),
            "y_has_quads": problem.plane == 1 and (filter_run or problem.group_filters) % 4 == 0,
            "bias_step": problem.bias is not None,
        }
        return Kernel(
            self.context,
            name,
            headers=([], ["window", "convolution"]),
            macros={**common, **macros},
            buffers=["y", "x", "w", "bias", *extra_buffers],
            sizes={**self.window_sizes(), **output, **sizes},
            items=items,
            group=group,
        )
