"""Resampling and picking, one row of output at a time."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nnops._base.dtypes import DType, bool_, float32, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import OPERATIONS, convert, evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, fold_row, masked_vectors, transposed
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    from_lanes,
    loop,
    loop_while,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import copy_row, scratch_of

_BLOCK_ROWS = 8  # few enough streams for the hardware to prefetch


@contextlib.contextmanager
def _output_rows(p: Any, task: Value) -> Iterator[tuple[Value, Value, Value, Value]]:
    """A loop over a task's rows: each one's number, and its image, depth and row. It divides only once."""
    start = task * p.band
    image, depth, row = (
        Variable(value)
        for value in (
            start // p.rows_out // p.depth_out,
            start // p.rows_out % p.depth_out,
            start % p.rows_out,
        )
    )
    with loop(start, minimum(start + p.band, p.output_rows)) as number:
        yield number, image.value, depth.value, row.value
        row.value += 1
        for inner, outer, extent in ((row, depth, p.rows_out), (depth, image, p.depth_out)):
            with when(inner.value.equals(extent)):
                inner.value, outer.value = constant(0), outer.value + 1


def resample(
    x_dtype: DType,
    term: Expr,
    op: str,
    identity: float,
    finish: Expr,
    dtype: DType,
    is_weighted: bool,
    lanes_hold: str,
) -> Callable[..., None]:
    """First combine whole rows of input into one line, and then combine along the line.

    In the second step, lanes hold "channels", the "taps" of one output, or neighbouring "outputs". For the last,
    the table has an entry for each element of a row, not for each pixel. The line has the `dtype` of long sums.
    An image of one column may be cut into strips of channels.
    """
    row_lanes = target().lanes(term.dtype)
    lanes = target().lanes(int32 if lanes_hold == "outputs" else dtype)
    join = OPERATIONS[op]
    reads_in_place = x_dtype == dtype and term.op == "input" and not is_weighted

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, firsts, weights, parameters = pointers(
            buffers, finish.dtype, x_dtype, int32, term.dtype, float32
        )
        a, b, c = (parameters[i] for i in range(3))
        scratch, entries, channels = scratch_of(p, buffers, 5, worker, dtype), p.entries, p.channels
        lengths, divisors = firsts + entries, firsts + entries * 2
        line_size = p.columns_size * p.x_pixel
        row_size = p.columns_out * p.y_pixel
        columns = p.depth_out + p.rows_out
        row_step, depth_step = line_size * p.rows_step, line_size * p.rows_size * p.depth_step
        step, is_dense = p.columns_step * channels, p.x_pixel.equals(channels)

        def taps(entry: Value) -> tuple[Value, Value]:
            return convert(firsts[entry], int64), convert(lengths[entry], int64)

        def weight(entry: Value, tap: Value, width: int = 0) -> Value:
            found: Value = (weights + (tap * entries + entry)).load(width)
            return found

        def added(total: Value, value: Value, by: Callable[[], Value]) -> Value:
            return value.times_plus(by(), total) if is_weighted else join(total, value)

        first_channel = task % p.strips * p.strip
        strip = minimum(channels - first_channel, p.strip)
        with _output_rows(p, task // p.strips) as (number, image, depth, row):
            row, to = row + p.depth_out, y + (number * row_size + first_channel)
            (front, planes), (top, height) = taps(depth), taps(row)
            row_divisor = convert(divisors[depth], term.dtype) * convert(divisors[row], term.dtype)
            corner = x + ((image * p.depth_size + front) * p.rows_size + top) * line_size + first_channel

            def combine_rows(
                plane: Value, start: Value, column: Value, index: Value, width: int, mask: Mask
            ) -> None:
                part, source = Variable(constant(identity, term.dtype, width)), corner + column * p.x_pixel
                combined = scratch + (column * channels + index)
                with loop(start, minimum(start + _BLOCK_ROWS, height)) as j:
                    value = (source + (plane * depth_step + j * row_step + index)).load(width, mask)
                    value = evaluate(term, value, value.like(a))
                    part.value = added(part.value, value, lambda: weight(depth, plane) * weight(row, j))
                total = Variable(convert(part.value, dtype))
                with when(plane + start > 0):
                    total.value = join(total.value, combined.load(width))
                combined.store(total.value)

            def store(at: Pointer, total: Value, entry: Value, mask: Mask, width: int = 0) -> None:
                divisor = convert((divisors + entry).load(width), term.dtype) * row_divisor
                at.store(
                    evaluate(finish, convert(total, term.dtype), *map(total.like, (divisor, b, c))), mask
                )

            def across_outputs(is_even: bool, index: Value, width: int, mask: Mask) -> None:
                entry, total = columns + index, Variable(constant(identity, dtype, width))
                offsets = firsts + entry
                starts = [line + convert(offsets[lane], int64) for lane in range(width)]

                def add(tap: Value, value: Value) -> None:
                    grown = added(total.value, value, lambda: weight(entry, tap, width))
                    is_tap = (lengths + entry).load(width) > convert(tap, int32)
                    total.value = grown if is_even else select(is_tap, grown, total.value)

                done = Variable(constant(0))
                with loop_while(lambda: step.equals(1) & (done.value + 2 < p.longest)):
                    *sure, fourth = transposed([(start + done.value).load(4) for start in starts])
                    for i, value in enumerate(sure):
                        add(done.value + i, value)
                    with when(done.value + 3 < p.longest):
                        add(done.value + 3, fourth)
                    done.value += 4
                with loop(done.value, p.longest) as tap:
                    add(tap, from_lanes([start[tap * step] for start in starts]))
                store(to + index, total.value, entry, mask, width)

            def across_channels(column: Value, index: Value, width: int, mask: Mask) -> None:
                entry, total = columns + column, Variable(constant(identity, dtype, width))
                first, length = taps(entry)
                with loop(0, select(is_ready, height, 1)) as j, loop(0, length) as tap:
                    at = j * row_step + (first + tap * p.columns_step) * line_pixel + index
                    value = (line + at).load(width, mask)
                    total.value = added(total.value, value, lambda: weight(entry, tap))
                store(to + (column * p.y_pixel + index), total.value, entry, mask)

            def across_taps(column: Value) -> None:
                first, length = taps(columns + column)
                start, nothing = line + first, constant(identity, dtype)
                total = fold_row(
                    join, nothing, length, lanes, lambda i, width, mask: (start + i).load(width, mask)
                )
                store(to + column, total, columns + column, None)

            is_ready = planes.equals(1) & (height <= p.direct_rows) & constant(reads_in_place, bool_)
            # Lanes of outputs read past their last taps, for which the input's end has no room.
            if lanes_hold == "outputs":
                is_ready &= corner.address < (x + p.last_start).address
            # Without gaps between its pixels, a row of input is one run.
            runs, run = select(is_dense, 1, p.columns_size), select(is_dense, p.columns_size, 1) * strip
            with when(is_ready.equals(0)), loop(0, planes) as plane:  # noqa: SIM117
                with loop(0, height, _BLOCK_ROWS) as start, loop(0, runs) as column:
                    masked_vectors(run, row_lanes, partial(combine_rows, plane, start, column), wide=4)
            line, line_pixel = scratch.unless(is_ready, corner), select(is_ready, p.x_pixel, channels)
            if lanes_hold == "outputs":
                with either(p.is_even > 0) as branches:  # whether all windows are equally long
                    for branch, is_even in zip(branches, (True, False), strict=True):
                        with branch:
                            masked_vectors(row_size, lanes, partial(across_outputs, is_even))
            else:
                with loop(0, p.columns_out) as column:
                    if lanes_hold == "channels":
                        masked_vectors(strip, lanes, partial(across_channels, column), wide=4)
                    else:
                        across_taps(column)

    return kernel


def pick(dtype: DType) -> Callable[..., None]:
    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, table = pointers(buffers, dtype, dtype, int32)
        channels, one = p.channels, constant(1)
        is_dense = p.x_pixel.equals(channels) & p.y_pixel.equals(channels)

        def source(axis: str, index: Value) -> Value:
            before, kept, start = (getattr(p, f"{axis}_{key}") for key in ("before", "kept", "table"))
            found = Variable(index - before)
            with when(found.value.below(kept).equals(0)):
                found.value = convert(table[start + select(index < before, index, index - kept)], int64)
            return found.value

        with _output_rows(p, task) as (number, image, depth, row):
            line = (image * p.depth_size + source("depth", depth)) * p.rows_size + source("rows", row)
            to, start = y + number * p.columns_out * p.y_pixel, x + line * p.columns_size * p.x_pixel
            before, kept = p.columns_before, p.columns_kept
            with loop(0, select(is_dense, 1, kept)) as column:  # without gaps, the kept columns are one run
                run, pixel = select(is_dense, kept, 1) * channels, start + column * p.x_pixel
                copy_row(to + (before + column) * p.y_pixel, one, pixel, one, constant(0), run)
            sources = table + p.columns_table
            for low, high, at in (
                (constant(0), before, to),
                (before, p.columns_out - kept, to + kept * p.y_pixel),
            ):
                with either(is_dense & channels.equals(1)) as (single, several):
                    with single, loop(low, high, unroll=2) as entry:
                        (at + entry).store(start[convert(sources[entry], int64)])
                    with several, loop(low, high) as entry:
                        pixel = start + convert(sources[entry], int64) * p.x_pixel
                        copy_row(at + entry * p.y_pixel, one, pixel, one, constant(0), channels)

    return kernel
