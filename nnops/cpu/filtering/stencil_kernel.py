"""Correlations, means and extremes, as a list of stages that each sweep a padded tile.

A stage sees the tile as one flat row, and its taps as offsets along it, whatever axes they lie on. No offset is
negative, so a stage can overwrite its own input. The last stage goes row by row, and leaves out the halo.
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, float32, float64, int32, int64
from nnops.cpu.codegen.functions import OPERATIONS, convert, minimum
from nnops.cpu.codegen.lanes import Combine
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    either,
    emitted_kernel,
    loop,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.filtering.halo_kernel import Tile, record
from nnops.cpu.filtering.records import STAGE, VECTORS


def _lanes(dtype: DType) -> int:
    return VECTORS * target().lanes(dtype)


def _correlated(stage: Any, at: Pointer, offsets: Pointer, weights: Pointer) -> Value:
    """In the dtype of the weights."""

    def value(offset: Value) -> Value:
        return convert((at + offset).load(_lanes(at.dtype)), weights.dtype)

    def add(term: Value, tap: Value) -> None:
        if weights.dtype == float32:
            total.value = term.times_plus(weights[tap], total.value)
        else:  # SciPy rounds each product
            total.value += term * weights[tap]

    centre, is_paired = offsets[stage.first], stage.pairing.compare("!=", 0)
    total, sign = Variable(value(centre) * weights[stage.first]), convert(stage.pairing, weights.dtype)
    with loop(select(is_paired, stage.first + 1, stage.end), stage.end) as tap:
        add(value(centre * 2 - offsets[tap]).times_plus(sign, value(offsets[tap])), tap)
    with loop(select(is_paired, stage.end, stage.first + 1), stage.end) as tap:
        add(value(offsets[tap]), tap)
    return total.value


def _joined(stage: Any, at: Pointer, offsets: Pointer, heights: Pointer | None, join: Combine) -> Value:
    def term(tap: Value) -> Value:
        value = (at + offsets[tap]).load(_lanes(at.dtype))
        return value if heights is None else value + heights[tap]

    total = Variable(term(stage.first))
    with loop(stage.first + 1, stage.end) as tap:
        total.value = join(total.value, term(tap))
    return total.value


def _run_down(stage: Any, source: Pointer, join: Combine) -> None:
    """Van Herk's algorithm. Each window is the end of one block of `run` rows and the start of the next."""
    lanes, to, step, span = _lanes(source.dtype), source + stage.to, stage.step, stage.run * stage.step
    with (
        loop(0, stage.length, span) as block,
        loop(block, minimum(block + step, stage.length), lanes) as column,
    ):
        # The last vector of a row ends with it, as the next row's results may already be there.
        first = minimum(column, block + step - lanes)
        last = first + span - step
        (to + last).store((ends := Variable((source + last).load(lanes))).value)
        with loop(step, span, step) as back:
            ends.value = join(ends.value, (source + (last - back)).load(lanes))
            (to + (last - back)).store(ends.value)
        with when(first + step < stage.length):
            starts = Variable((source + (first + span)).load(lanes))
            with loop(first + step, minimum(first + span, stage.length), step) as index:
                (to + index).store(join((to + index).load(lanes), starts.value))
                with when(index + step < stage.length):
                    starts.value = join(starts.value, (source + (index + span)).load(lanes))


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
    join = OPERATIONS[op if op in ("minimum", "maximum") else "add"]

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, weights, precise_weights, offsets, stages, cval, axes, margins = pointers(
            buffers, y_dtype, x_dtype, dtype, float64, int64, int64, dtype, int64, int64
        )
        memory, tile = scratch_of(p, buffers, 9, worker, dtype), Tile(p, axes, margins, task)

        def total_of(stage: Any, at: Pointer) -> Value:
            if op != "correlate":
                return _joined(stage, at, offsets, weights if is_weighted else None, join)
            total = Variable(_correlated(stage, at, offsets, weights))
            tolerance = convert(stage.tolerance, float32)
            if checks:
                with when(tolerance > 0):
                    low, high = (convert(total.value + error, int32) for error in (-tolerance, tolerance))
                    with when(low.compare("!=", high).any()):
                        total.value = convert(
                            convert(_correlated(stage, at, offsets, precise_weights), int32), dtype
                        )
            return total.value

        def sweep(stage: Any, start: Pointer) -> None:
            with loop(0, stage.length, _lanes(dtype)) as index:
                total = Variable(total_of(stage, start + index))
                with when(stage.divisor > 0):
                    finished = total.value / convert(stage.divisor, dtype) if op == "mean" else total.value
                    total.value = convert(convert(finished, rounded_dtype), dtype)
                (memory + (stage.to + index)).store(total.value)

        tile.load(memory, x, cval[0])
        with loop(0, p.stages - 1) as number:
            stage = record(stages, STAGE, number)
            with either(stage.run > 0) as (running, plain):
                with running:
                    if not is_weighted:
                        _run_down(stage, memory, join)
                with plain:
                    sweep(stage, memory)
        last = record(stages, STAGE, p.stages - 1)
        with tile.output_rows() as (start, row):
            sweep(last, memory + start)
            tile.store(y, row, memory + last.to)

    return kernel
