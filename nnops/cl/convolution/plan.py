"""What the convolution plans share: packed weights, a suitable input, the window's geometry and the epilogue."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnops._base.dtypes import float16
from nnops._base.operand import Operand
from nnops._base.tensor import Strided, operand_of, spanned
from nnops._core.backend import WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy, padded
from nnops._core.expression import placeholder
from nnops._core.map.problem import Map
from nnops.cl.codegen import language
from nnops.cl.convolution import quantized
from nnops.cl.convolution.epilogue import activation_arguments
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor
from nnops.cl.map.plan import CopyPlan, MapPlan


def merged_images(problem: Convolution) -> Operand | None:
    """`x` with one batch axis, if that needs no copy."""
    return problem.x.reshaped((problem.images, *problem.x.shape[1 - problem.y.ndim :]))


def has_runs(x: Operand, run: int) -> bool:
    """Whether `run` channels can be one aligned load, if the tensor also starts on such a boundary."""
    steps_align = all(n == 1 or step % run == 0 for n, step in zip(x.shape[:-1], x.strides, strict=False))
    return steps_align and x.strides[-1] == 1 and x.shape[-1] % run == 0


def _packer(context: Context, copy: Copy) -> Callable[[Strided], Strided]:
    """A copy that would change nothing is left out, for a tensor at the start of its buffer."""
    plan, (target, source, *guards) = CopyPlan(context, copy), copy.walk().streams
    if copy.source_dtype != copy.result.dtype or target != source or guards or copy.flushes:
        return plan
    return lambda x: plan(x) if x.offset else x


class ConvolutionPlan(WeightedPlan):
    """Kernels read `x` through its strides, and the weights from the start of their buffer.

    A `stage` is a copy that makes `problem.x`. Otherwise only batch axes that don't merge into one need a copy.
    """

    launch: Callable[..., None]  # takes the result, x and what `pack` gave
    _stage: Callable[[Strided], Strided] | None

    def __init__(
        self, context: Context, problem: Convolution, packing: Copy, stage: Copy | None = None
    ) -> None:
        self.context, self.problem = context, problem
        self.sum_dtype = problem.sum_dtype(context.has_float64)
        if context.is_cpu and problem.flushes_weights:  # a GPU multiplies denormal numbers at full speed
            packing = replace(packing, flushes=True)
        self.packing = repr((type(self).__name__, packing, problem.result.dtype))
        self._weights_copy = packing

        self._x_run = self._y_run = 1  # how many elements the kernel loads and stores at once
        x, self._stage = merged_images(problem), None
        if x is None:
            stage = padded(problem.x)
            x = stage.result.split(problem.images, *problem.x.shape[1 - problem.y.ndim :])
        if stage is not None:
            self._stage, self.workspace = CopyPlan(context, stage), stage.result.nbytes
        self.x = x
        self.stores_runs(problem.group_filters)

    def loads_runs(self, run: int, wanted: bool = True) -> bool:
        """Whether the kernel can load `run` channels at once. If so, `x` will be aligned for that."""
        if wanted and has_runs(self.x, run):
            self._x_run = run
        return self._x_run == run

    def stores_runs(self, filters: int, runs: Sequence[int] = (4,)) -> None:
        """Have the kernel store the first of `runs` at once that divides these neighbouring `filters`."""
        problem = self.problem
        common = (
            math.gcd(filters, problem.y_pixel, problem.epilogue.residual_gap) if problem.plane == 1 else 1
        )
        self._y_run = next((run for run in runs if common % run == 0), 1)

    @cached_property
    def _no_bias(self) -> Strided:
        return self.context.upload(np.zeros(4, self.problem.result.dtype))

    @cached_property
    def _packers(self) -> list[Callable[[Strided], Strided]]:
        """For the weights and any bias. Most plans of a model need none, as one for another size has packed them."""
        bias, dtype = self.problem.bias, self.problem.result.dtype
        copies = [self._weights_copy, *([] if bias is None else [padded(bias, dtype=dtype)])]
        return [_packer(self.context, copy) for copy in copies]

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        """A quantized layer's second tensor is its table of terms, which is ready as it is."""
        pack_w, *pack_bias = self._packers
        if self.problem.quants:
            return pack_w(weights[0]), weights[1]
        return pack_w(weights[0]), pack_bias[0](weights[1]) if pack_bias else self._no_bias

    def run_packed(self, out: Strided, x: Strided, packed: tuple[Strided, ...]) -> None:
        if self.problem.has_residual and packed[-1].offset % self._y_run:
            packed = *packed[:-1], self._moved_to_start(packed[-1])
        if out.offset % self._y_run:
            result = self.problem.result  # which has gaps, if it is a slice
            aligned = self.context.empty(operand_of(spanned(out)[0])).viewed(result, 0)
            self.run_packed(aligned, x, packed)
            return MapPlan(self.context, Map(result, (result,), placeholder(0, result.dtype))).run(
                out, aligned
            )
        if self._stage is not None:
            x = self._stage(x)
        elif x.offset % self._x_run and x.size:
            x = self._moved_to_start(x)
        return self.launch(out, x, *packed)

    def bound(
        self, packed: tuple[Strided, ...], allocate: Callable[[], Strided]
    ) -> Callable[[Strided], Strided]:
        general = super().bound(packed, allocate)
        is_one_launch = isinstance(self.launch, Kernel) and self._stage is None
        return self.launch.bound(self.problem.result, packed, general) if is_one_launch else general  # type: ignore[attr-defined]

    def _moved_to_start(self, x: Strided) -> Strided:
        """The same view of a copy of the memory that it spans."""
        memory, offset = spanned(x)
        return CopyPlan(self.context, padded(operand_of(memory)))(memory).viewed(operand_of(x), offset)

    def window_sizes(self) -> Sizes:
        problem, (image, *slices, row, column, channel) = self.problem, self.x.strides
        return {
            **problem.window_sizes(),
            **dict(x_image=image, x_slice=sum(slices), x_row=row, x_column=column, x_channel=channel),
            "pixels": problem.pixels,
            "taps": problem.taps,
            "width": divisor(problem.columns.out),
            "height": divisor(problem.rows.out),
            "thickness": divisor(problem.slices.out),
            "kernel_width": divisor(problem.columns.kernel),
            "kernel_height": divisor(problem.rows.kernel),
        }

    def kernel(
        self,
        name: str,
        macros: Mapping[str, object],
        sizes: Sizes,
        items: int,
        group: int = 0,
        *,
        headers: Sequence[str] = (),
        buffers: Sequence[str] = ("y", "x", "w", "bias"),
        regrouped: Callable[[int], Kernel] | None = None,
    ) -> Kernel:
        problem, dtype = self.problem, self.sum_dtype
        x_dtype, y_dtype, value = problem.x.dtype, problem.result.dtype, language.value_type(dtype)
        has_residual = problem.has_residual and "y" in buffers
        common = {
            "x_t": language.stored_type(x_dtype),
            "y_t": language.stored_type(y_dtype),
            "sum_t": value if dtype.kind == "f" else f"u{value}",  # unsigned, so that overflow wraps
            "X_IS_HALF": x_dtype == float16,
            "Y_IS_HALF": y_dtype == float16,
            "Y_RUN": self._y_run,
            "IS_3D": problem.is_3d,
            "VECTORS": problem.epilogue.vectors,
            "HAS_RESIDUAL": has_residual,
            "RESIDUAL_IS_NARROW": 0 < problem.epilogue.residual_channels < problem.filters,
            "LANES(lane)": ", ".join(f"inputs[{i}].lane" for i in range(problem.epilogue.operands)),
        }
        if dtype != problem.sum_dtype():
            common["SUMS_IN_BLOCKS"] = True
        if problem.quants is None:
            more_macros, more_sizes = activation_arguments(problem.epilogue, dtype, y_dtype)
        else:
            more_macros, more_sizes = quantized.kernel_arguments(self.context, problem)
            headers = ["quantized", *headers]
        macros, sizes = {**macros, **more_macros}, {**sizes, **more_sizes}
        output: Sizes = {
            "filters": problem.y.shape[-1],
            "group_filters": problem.group_filters,
            "group_channels": divisor(problem.group_channels),
            "depth": problem.depth,
            "plane": divisor(problem.plane),
            "bias_step": problem.bias is not None,
            "y_pixel": problem.y_pixel if problem.plane == 1 else problem.filters,
            "residual_channels": problem.epilogue.residual_channels,
            "residual_pixel": problem.epilogue.residual_pixel,
        }
        return Kernel(
            self.context,
            name,
            headers=(
                [],
                ["window", *["input"] * ("x" in buffers), *["epilogue"] * ("y" in buffers), *headers],
            ),
            macros={**common, **macros},
            buffers=[*buffers, *["residual"] * has_residual],
            sizes={**self.window_sizes(), **output, **sizes},
            items=items,
            group=group,
            regrouped=regrouped,
        )
