"""Scattering rows."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int64, uint64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import evaluate
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    either,
    emitted_kernel,
    loop,
    pointers,
    stack,
    target,
    when,
)
from nnops.cpu.codegen.walk import copy_row, in_vectors, odometer
from nnops.cpu.indexing.gathering_kernel import indexed

_PAGE_BITS = 12
# 2**64 over the golden ratio. Multiplying by it spreads neighbouring numbers evenly.
_GOLDEN = 0x9E3779B97F4A7C15


def accumulate(combine: Expr) -> Callable[..., None]:
    """A task applies the updates of its own band of rows, so each row's stay in order."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        x, updates, places = pointers(buffers, combine.dtype, combine.dtype, int64)
        with loop(0, p.updates) as row, when((places[row] - task * p.band).below(p.band)):
            to, source = x + places[row] * p.width, updates + row * p.width

            def update(column: Value, lanes: int) -> None:
                (to + column).store(
                    evaluate(combine, (to + column).load(lanes), (source + column).load(lanes))
                )

            in_vectors(constant(0), p.width, target().lanes(combine.dtype), update)

    return kernel


def assign(dtype: DType, indices: int) -> Callable[..., None]:
    """Every task walks over all the values and stores those bound for its own pages, so the last for an element stays.

    `steps` has each stream's step along a row, and `outer` is the odometer's table for the other axes.
    """

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        x, values, steps, outer, axes, *places = pointers(buffers, dtype, dtype, *[int64] * (3 + indices))
        value_step, x_step, *index_steps = [steps[stream] for stream in range(2 + indices)]
        zero, discarded = constant(0), stack(dtype, 1)
        with odometer(outer, p.rank, [zero] * (2 + indices), zero, p.rows) as at:

            def own_target(column: Value) -> tuple[Pointer, Value]:
                given = [
                    place[at[2 + axis] + column * index_steps[axis]] for axis, place in enumerate(places)
                ]
                to, is_inside = indexed(x + (at[1] + column * x_step), axes, given)
                spread = (to.address.view(uint64) >> _PAGE_BITS) * _GOLDEN >> 32
                return to, is_inside & (spread.view(int64) * p.owners >> 32).equals(task)

            with either(p.whole_rows > 0) as (whole_rows, single_elements):
                with whole_rows:
                    to, is_own = own_target(zero)
                    with when(is_own):
                        copy_row(to, x_step, values + at[0], value_step, zero, p.columns)
                with single_elements, loop(0, p.columns) as column:
                    to, is_own = own_target(column)
                    # With no branch to mispredict.
                    to.unless(~is_own, discarded).store(values[at[0] + column * value_step])

    return kernel
