"""A gather. It walks over the result, the source without its indexed axes, and each array of indices."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, bool_, int64
from nnops.cpu.codegen.vectors import Pointer, Value, constant, either, loop, pointers, select
from nnops.cpu.codegen.walk import Row, copy_row, walking


def indexed(x: Pointer, axes: Pointer, indices: Sequence[Value]) -> tuple[Pointer, Value]:
    """An element's place, and whether it is in range. `axes` has the size and the step of each indexed axis."""
    is_inside = constant(1, bool_)
    for axis, given in enumerate(indices):
        size = axes[2 * axis]
        index = select(given < 0, given + size, given)
        x, is_inside = x + index * axes[2 * axis + 1], is_inside & index.below(size)
    return x, is_inside


def gather(dtype: DType, indices: int) -> Callable[..., None]:
    """An index that is out of range only raises a flag."""
    streams = 2 + indices

    def visit_row(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row = Row(buffers, streams)
        y, x, axes, fault, *places = pointers(row.buffers, dtype, dtype, *[int64] * streams)
        steps = [row.steps[stream] for stream in range(streams)]

        def with_source(column: Value, body: Callable[[Pointer], None]) -> None:
            given = [place[at[2 + axis] + column * steps[2 + axis]] for axis, place in enumerate(places)]
            source, is_inside = indexed(x + (at[1] + column * steps[1]), axes, given)
            with either(is_inside) as (inside, outside):
                with inside:
                    body(source)
                with outside:
                    fault.store(constant(1))

        to, zero, index_steps = y + at[0], constant(0), steps[2]
        for step in steps[3:]:
            index_steps |= step
        with either(index_steps.equals(0)) as (one_index, many):
            with one_index:
                with_source(zero, lambda source: copy_row(to, steps[0], source, steps[1], zero, length))
            with many, loop(0, length) as column:
                with_source(column, lambda source: (to + column * steps[0]).store(source.load()))

    return walking(streams, visit_row)
