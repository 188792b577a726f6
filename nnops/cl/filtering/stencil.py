"""The plan of a `Filter`: a launch for each window."""

from functools import cached_property

import numpy as np

from nnops._base.dtypes import bool_, extremes, float64
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import apply, placeholder
from nnops._core.filtering.problem import Filter, c_cast
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel, divisor, real
from nnops.cl.filtering.footprint import Footprint

_RUN = 4
# From so many taps on, a box takes running totals. Along the rows their loads don't coalesce, so they pay later.
_LONG_BOX, _LONG_BOX_IN_ROW = 16, 96


def _macros(problem: Filter) -> dict[str, object]:
    dtype, total = problem.dtype, placeholder(0, problem.dtype)
    combined = apply(
        problem.op if problem.op in ("minimum", "maximum") else "add", total, placeholder(1, dtype)
    )
    rounded = total.astype(problem.rounded_dtype).astype(problem.result.dtype)
    is_boolean = problem.x_dtype == problem.result.dtype == bool_ and dtype.kind == "u"
    lowest, highest = extremes(bool_ if is_boolean else dtype)
    return {
        "IDENTITY": language.literal({"minimum": highest, "maximum": lowest}.get(problem.op, 0), dtype),
        "IS_BOOLEAN": is_boolean,
        "IS_CORRELATION": problem.op == "correlate",
        "IS_MEAN": problem.op == "mean",
        "IS_WEIGHTED": problem.is_weighted,
        "IS_DOUBLE": dtype == float64,
        "CHECKS": bool(problem.tolerances),
        "extra_t": "double" if problem.tolerances else "value_t",
        "COMBINE": language.function("combine", combined, [dtype, dtype]),
        "ROUNDED": language.function("rounded", rounded, [dtype]),
    }


class _Pass:
    def __init__(self, context: Context, problem: Filter) -> None:
        (window,), result = problem.windows, problem.result
        self._context, self._problem = context, problem
        self._footprint = footprint = Footprint(result.shape, window, _RUN if result.ndim > 1 else 1)
        index = max(range(len(footprint.axes)), key=lambda index: footprint.axes[index].halo)
        axis, inner = footprint.axes[index], footprint.axes[index].stride
        is_line = not (window.taps or problem.is_weighted) and max(window.shape, default=1) == window.count
        is_long = is_line and window.count >= (_LONG_BOX if index or context.is_cpu else _LONG_BOX_IN_ROW)
        lines = result.size // (axis.size * inner) * is_long
        blocks = ceil_div(axis.size, axis.step * window.count)
        self.totals = contiguous(result.shape, problem.dtype) if is_long else None
        sizes: dict[str, int | Field] = dict(
            pairing=window.pairing,
            tolerance=real(sum(problem.tolerances)),
            lines=lines,
            long_axis=footprint.fields[index],
            inner=divisor(inner),
            step=divisor(axis.step),
            blocks=divisor(blocks),
        )
        self._cval = [c_cast(problem.cval, problem.dtype).tobytes()]
        self._kernel = Kernel(
            context,
            "stencil",
            headers=(["axes"], ["footprint"]),
            macros=footprint.macros(problem.x_dtype, problem.dtype, result.dtype) | _macros(problem),
            buffers=["y", "x", "weights", "table", "extra"],
            sizes=footprint.sizes() | sizes,
            items=lines * blocks * axis.step * inner or footprint.items,
        )

    @cached_property
    def _tables(self) -> list[Strided]:
        """The weights, the taps, and the weights in float64. The taps stand in for any that aren't needed."""
        problem, upload = self._problem, self._context.upload
        weights, table = problem.windows[0].factors(), upload(self._footprint.table())
        working = upload(c_cast(weights, problem.dtype)) if weights.size else table
        return [working, table, upload(np.array(weights)) if problem.tolerances else table]

    def __call__(self, y: Strided, x: Strided, *given_weights: Strided) -> None:
        weights, table, extra = self._tables
        if self.totals is not None:
            extra = self._context.empty(self.totals)
        self._kernel(y, x, *given_weights or [weights], table, extra, scalars=self._cval)


class StencilPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Filter, config: None) -> None:
        self._passes = [_Pass(context, problem.part(i, i + 1)) for i in range(len(problem.windows))]
        self._allocate = context.allocator(problem.result)
        totals = max(0 if each.totals is None else each.totals.nbytes for each in self._passes)
        self.workspace = totals + problem.result.nbytes * (len(self._passes) > 1)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, *weights = inputs
        spare = self._allocate() if len(self._passes) > 1 else out
        for left, each in zip(range(len(self._passes), 0, -1), self._passes, strict=True):
            y = out if left % 2 else spare
            each(y, x, *weights)
            x = y


def algorithms(context: Context) -> Algorithms:
    return {Filter: [context.algorithm("stencil", StencilPlan)]}
