"""Correlations, means and extremes, as a list of stages that each sweep a padded tile.

A stage sees the tile as one flat row, and its taps as offsets along it, whatever axes they lie on. No offset is
negative, so a stage can overwrite its own input. The last stage goes row by row, and leaves out the halo.
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, float32, float64, int32, int64
from nnops.cpu.codegen.functions import OPERATIONS, convert
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    emitted_kernel,
    loop,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.filtering.halo_kernel import Tile, copy_run, record
from nnops.cpu.filtering.records import STAGE, VECTORS


def stencil(
    x_dtype: DType,
    dtype: DType,
    rounded_dtype: DType,
    y_dtype: DType,
    op: str,
    is_weighted: bool,
    checks: bool,
) -> Callable[..., None]:
    """With `checks`, a float32 total that is within its stage's tolerance of a whole number is redone in float64."""
    lanes = VECTORS * target().lanes(dtype)
    join = OPERATIONS["add" if op == "mean" else op] if op != "correlate" else None

    def total_of(stage: Any, at: Pointer, offsets: Pointer, weights: Pointer) -> Value:
        def value(offset: Value) -> Value:
            return convert((at + offset).load(lanes), weights.dtype)

        if join is not None:

            def term(tap: Value) -> Value:
                return value(offsets[tap]) + weights[tap] if is_weighted else value(offsets[tap])

            total = Variable(term(stage.first))
            with loop(stage.first + 1, stage.end) as tap:
                total.value = join(total.value, term(tap))
            if op == "mean":
                with when(stage.divisor > 0):
                    total.value /= convert(stage.divisor, dtype)
            return total.value

        def add(term: Value, tap: Value) -> None:
            is_fused = weights.dtype == float32  # SciPy rounds each product
            total.value = (
                term.times_plus(weights[tap], total.value) if is_fused else term * weights[tap] + total.value
            )

        centre, is_paired = offsets[stage.first], stage.pairing.compare("!=", 0)
        total, sign = Variable(value(centre) * weights[stage.first]), convert(stage.pairing, weights.dtype)
        with loop(select(is_paired, stage.first + 1, stage.end), stage.end) as tap:
            add(value(centre * 2 - offsets[tap]).times_plus(sign, value(offsets[tap])), tap)
        with loop(select(is_paired, stage.end, stage.first + 1), stage.end) as tap:
            add(value(offsets[tap]), tap)
        return total.value

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, weights, precise_weights, offsets, stages, cval, axes, margins = pointers(
            buffers, y_dtype, x_dtype, dtype, float64, int64, int64, dtype, int64, int64
        )
        memory, tile = scratch_of(p, buffers, 9, worker, dtype), Tile(p, axes, margins, task)

        def sweep(stage: Any, start: Pointer) -> None:
            tolerance = convert(stage.tolerance, float32)
            with loop(0, stage.length, lanes) as index:
                total = Variable(total_of(stage, start + index, offsets, weights))
                if checks:
                    with when(tolerance > 0):
                        low, high = (convert(total.value + error, int32) for error in (-tolerance, tolerance))
                        with when(low.compare("!=", high).any()):
                            precise = total_of(stage, start + index, offsets, precise_weights)
                            total.value = convert(convert(precise, int32), dtype)
                if rounded_dtype != dtype:
                    with when(stage.divisor > 0):
                        total.value = convert(convert(total.value, rounded_dtype), dtype)
                (memory + (stage.to + index)).store(total.value)

        tile.load(memory, x, cval[0])
        with loop(0, p.stages - 1) as number:
            sweep(record(stages, STAGE, number), memory)
        last = record(stages, STAGE, p.stages - 1)
        with tile.output_rows(y) as (start, to):
            sweep(last, memory + start)
            copy_run(to, memory + last.to, tile.width)

    return kernel
