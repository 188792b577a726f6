"""The best k of a row, and non-maximum suppression. Both scan in vectors, and seldom have to stop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, bool_, int32, int64, uint64, widened
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, evaluate, maximum, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    compiled,
    constant,
    emitted,
    emitted_kernel,
    loop_while,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.runtime.memory import CACHE_LINE


def _key(x: Value, largest: Value) -> Value:
    """A signed integer that is larger for a better value. Both zeros get the same one, and so do all NaNs."""
    if x.dtype.kind == "f":
        x = convert(x, widened(x.dtype))
        bits = x.view(int32 if x.dtype.itemsize == 4 else int64)
        highest = np.iinfo(bits.dtype).max
        key = select(x.equals(x), select(bits < 0, -(bits & highest), bits), highest)
    elif x.dtype == uint64:
        key = x.view(int64) + np.iinfo(int64).min
    else:
        key = convert(x, int32 if np.can_cast(x.dtype, int32) else int64)
    return select(largest > 0, key, -key - 1)


def top_k(x_dtype: DType) -> Callable[..., None]:
    """The best so far are a heap with the worst of them on top, which is the bar for the next one."""
    lanes = 2 * target().lanes(int32)

    @emitted
    def key_at(p: Any, buffers: Pointer, place: Value) -> Value:
        return convert(_key(Pointer(buffers[1], x_dtype)[place], p.largest), int64)

    @emitted
    def skip_worse(p: Any, buffers: Pointer, start: Value, end: Value, bar: Value) -> Value:
        """Where the first vector starts that holds a key above the bar, or that doesn't fit."""
        x = Pointer(buffers[1], x_dtype)
        place = Variable(start)
        found = Variable(constant(0, bool_))
        largest = p.largest
        with loop_while(lambda: (place.value + lanes <= end) & found.value.equals(0)):
            keys = _key((x + place.value).load(lanes), largest)
            found.value = (keys > convert(bar, keys.dtype)).any()
            with when(found.value.equals(0)):
                place.value += lanes
        return place.value

    @compiled
    def is_worse(key: int, place: int, other_key: int, other_place: int) -> bool:
        return (key < other_key) | ((key == other_key) & (place > other_place))

    @compiled
    def sink(keys: Any, places: Any, size: int, node: int, key: int, place: int) -> None:
        while 2 * node + 1 < size:
            left, right = 2 * node + 1, min(2 * node + 2, size - 1)
            child = left + is_worse(keys[right], places[right], keys[left], places[left])
            if not is_worse(keys[child], places[child], key, place):
                break
            keys[node], places[node], node = keys[child], places[child], child
        keys[node], places[node] = key, place

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        keys, k = as_pointer(buffers[2] + worker * p.scratch_bytes + CACHE_LINE, np.int64), p.k
        for row in range(task * p.band, min((task + 1) * p.band, p.rows)):
            indices = as_pointer(buffers[0] + 8 * k * row, np.int64)
            places = as_pointer(buffers[0] + 8 * k * (p.rows + row), np.int64)
            start, end = row * p.length, (row + 1) * p.length
            for node in range(k - 1, -1, -1):
                sink(keys, places, k, node, key_at(p, buffers, start + node), start + node)
            first = start + k
            while first < end:
                first = skip_worse(p, buffers, first, end, keys[0])
                for place in range(first, min(first + lanes, end)):
                    key = key_at(p, buffers, place)
                    if key > keys[0]:
                        sink(keys, places, k, 0, key, place)
                first += lanes
            for size in range(k - 1, -1, -1):
                worst = places[0]
                sink(keys, places, size, 0, keys[size], places[size])
                places[size], indices[size] = worst, worst - start

    return kernel


def suppress(dtype: DType, overlaps: Expr) -> Callable[..., None]:
    """Each candidate is tested against the boxes kept so far, whose sides and classes are a row each."""
    lanes = target().lanes(dtype)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        kept, boxes, threshold, order, classes = pointers(buffers, int64, dtype, dtype, int64, int64)
        kept_classes = scratch_of(p, buffers, 5, worker, int64)
        kept_sides = [Pointer((kept_classes + p.room * (1 + side)).address, dtype) for side in range(4)]
        count, rank = Variable(constant(0)), Variable(constant(0))
        with loop_while(lambda: (rank.value < p.candidates) & (count.value < p.most)):
            index, label = order[rank.value], Variable(constant(0))
            corners = [boxes[index * 4 + side] for side in range(4)]
            sides = [pick(corners[axis], corners[axis + 2]) for pick in (minimum, maximum) for axis in (0, 1)]
            with when(p.has_classes > 0):
                label.value = classes[index]
            first, is_clear = Variable(constant(0)), Variable(constant(1, bool_))
            with loop_while(lambda: (first.value < count.value) & is_clear.value):
                others = [(row + first.value).load(lanes) for row in kept_sides]
                hits = evaluate(
                    overlaps, *others, *(value.broadcast(lanes) for value in (*sides, threshold[0]))
                )
                hits &= (kept_classes + first.value).load(lanes).equals(label.value)
                hits &= first_lanes(count.value - first.value, lanes)
                is_clear.value, first.value = hits.any().equals(0), first.value + lanes
            with when(is_clear.value):
                for row, value in zip(
                    (*kept_sides, kept_classes, kept + 1), (*sides, label.value, index), strict=True
                ):
                    (row + count.value).store(value)
                count.value += 1
            rank.value += 1
        kept.store(count.value)

    return kernel
