"""Rank filters on a padded tile. Its values first become keys: unsigned integers that are in the same order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    loop,
    loop_while,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.filtering.halo_kernel import Tile, copy_run, record
from nnops.cpu.filtering.records import BYTE_VALUES, COMPARATOR, VECTORS


def _top_bit(dtype: DType) -> int:
    return 1 << 8 * dtype.itemsize - 1


def _to_key(value: Value, key_dtype: DType) -> Value:
    bits, top = value.view(key_dtype), _top_bit(key_dtype)
    if value.dtype.kind != "f":
        return bits ^ top
    return select(value.equals(value), select(bits >= top, ~bits, bits | top), 2 * top - 1)


def _from_key(key: Value, dtype: DType) -> Value:
    top = _top_bit(dtype)
    return (select(key >= top, key ^ top, ~key) if dtype.kind == "f" else key ^ top).view(dtype)


def _recode(to: Pointer, source: Pointer, length: Value, recoded: Callable[[Value, DType], Value]) -> None:
    """From values to keys or back, in whole vectors. An unsigned integer is its own key."""
    if to.dtype != source.dtype:
        lanes = target().lanes(to.dtype)
        with loop(0, length, lanes) as index:
            (to + index).store(recoded((source + index).load(lanes), to.dtype))


def _run_network(p: Any, keys: Pointer, comparators: Pointer) -> None:
    """Replace each key by the result of the window that starts there, a chunk at a time."""
    lanes = VECTORS * target().lanes(keys.dtype)
    with loop(0, p.outputs, p.chunk) as start:
        with loop(0, p.comparators) as number:
            wires = record(comparators, COMPARATOR, number)
            a, b = (keys + select(place < p.spare, place + start, place) for place in (wires.a, wires.b))
            has_low, has_high = wires.low >= 0, wires.high >= 0
            low, high = (keys + wires.low, minimum), (keys + wires.high, maximum)
            cases = (has_low & has_high, [low, high]), (~has_high, [low]), (~has_low, [high])
            for applies, outputs in cases:
                with when(applies), loop(0, p.row, lanes) as index:
                    pair = (a + index).load(lanes), (b + index).load(lanes)
                    for to, choose in outputs:
                        (to + index).store(choose(*pair))
        copy_run(keys + start, keys + p.result, p.chunk)


def _clear(counts: Pointer, length: Value | int) -> None:
    with loop(0, length) as index:
        (counts + index).store(constant(0, int32))


def _sort_places(keys: Pointer, count: Value, order: Pointer, spare: Pointer, starts: Pointer) -> None:
    """A radix sort of the keys' places, a byte at a time. A key has an even number of bytes, so they end in `order`."""
    with loop(0, count) as index:
        (order + index).store(convert(index, int32))
    with loop(0, keys.dtype.itemsize) as byte:
        is_odd = (byte & 1).equals(1)
        source, to = order.unless(is_odd, spare), spare.unless(is_odd, order)

        def start_of(place: Value) -> Pointer:
            digit = convert(keys[place], int64) >> byte * 8 & BYTE_VALUES - 1
            return starts + digit

        _clear(starts, BYTE_VALUES)
        with loop(0, count) as index:
            (at := start_of(index)).store(at[0] + 1)
        total = Variable(constant(0, int32))
        with loop(0, BYTE_VALUES) as digit:
            before, total.value = total.value, total.value + starts[digit]
            (starts + digit).store(before)
        with loop(0, count) as index:
            at = start_of(convert(place := source[index], int64))
            (to + convert(position := at[0], int64)).store(place)
            at.store(position + 1)


def _slide(
    p: Any,
    bins: Pointer,
    counts: Pointer,
    chords: Pointer,
    width: Value,
    found: Callable[[Value, Value], None],
) -> None:
    """Huang's algorithm along one row: only the ends of the window's chords change its histogram.

    The `pivot` bin, with the count of elements `below` it, moves on from one result to the next. `counts` starts
    and ends as zeros.
    """
    pivot, below = Variable(convert(bins[0], int64)), Variable(constant(0))

    def count(place: Value, change: int) -> None:
        which = convert(bins[place], int64)
        (counts + which).store(counts[which] + change)
        below.value += convert(which < pivot.value, int64) * change

    def count_window(column: Value, change: int) -> None:
        with loop(0, p.chords) as chord, loop(chords[chord * 2], chords[chord * 2 + 1], p.step) as offset:
            count(column + offset, change)

    def at_pivot() -> Value:
        return convert(counts[pivot.value], int64)

    with loop(0, minimum(p.step, width)) as channel:
        last = Variable(channel)
        count_window(channel, 1)
        with loop(channel, width, p.step) as column:
            with loop(0, select(column > channel, p.chords, 0)) as chord:
                count(last.value + chords[chord * 2], -1)
                count(last.value + chords[chord * 2 + 1], 1)
            with loop_while(lambda: below.value > p.rank):
                pivot.value -= 1
                below.value -= at_pivot()
            with loop_while(lambda: below.value + at_pivot() <= p.rank):
                below.value += at_pivot()
                pivot.value += 1
            found(column, pivot.value)
            last.value = column
        count_window(last.value, -1)


def _run_histogram(p: Any, keys: Pointer, chords: Pointer, tile: Tile) -> None:
    """Replace the keys at the rows' starts by the results. A byte is its own bin, and a wider key's is its ordinal."""
    counts = (keys + p.spare).view(int32)
    is_bytes = keys.dtype.itemsize == 1
    bin_count = constant(BYTE_VALUES) if is_bytes else p.elements
    bins, line = keys, (counts + bin_count).view(keys.dtype)
    if not is_bytes:
        order, bins = counts + (p.elements + BYTE_VALUES), counts + (p.elements * 2 + BYTE_VALUES)
        line = (bins + p.elements).view(keys.dtype)
        _sort_places(keys, p.elements, order, bins, counts)
        with loop(0, p.elements) as ordinal:
            (bins + convert(order[ordinal], int64)).store(convert(ordinal, int32))
    _clear(counts, bin_count)

    def found(column: Value, which: Value) -> None:
        (line + column).store(convert(which, keys.dtype) if is_bytes else keys[convert(order[which], int64)])

    with tile.output_rows() as (start, _):
        _slide(p, bins + start, counts, chords, tile.width, found)
        copy_run(keys + start, line, tile.width)  # no later row's window reaches back to this one


def rank(x_dtype: DType, dtype: DType) -> Callable[..., None]:
    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, program, cval, axes, margins = pointers(buffers, x_dtype, x_dtype, int64, dtype, int64, int64)
        values, tile = scratch_of(p, buffers, 6, worker, dtype), Tile(p, axes, margins, task)
        keys = values.view(np.dtype(f"u{dtype.itemsize}"))
        tile.load(values, x, cval[0])
        _recode(keys, values, p.elements, _to_key)
        with either(p.chords > 0) as (large, small):
            with large:
                _run_histogram(p, keys, program, tile)
            with small:
                _run_network(p, keys, program)
        with tile.output_rows() as (start, row):
            _recode(values + start, keys + start, tile.width, _from_key)
            tile.store(y, row, values + start)

    return kernel
