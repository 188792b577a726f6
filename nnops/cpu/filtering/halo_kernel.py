"""What the filters' kernels share: a task's tile, copied with its halo, so that no tap has to look for the boundary."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from nnops._base.arguments import MAX_RANK
from nnops._base.dtypes import DType, int64
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    stack,
    target,
    when,
)
from nnops.cpu.codegen.walk import copy_row
from nnops.cpu.filtering.records import AXIS
from nnops.cpu.runtime.memory import CACHE_LINE


def record(table: Pointer, layout: DType, index: Value | int) -> Any:
    """A row of a table, whose fields all have eight bytes."""
    names = layout.names or ()
    row = table + index * len(names)
    return SimpleNamespace(**{name: row.view(layout[name])[i] for i, name in enumerate(names)})


def copy_run(to: Pointer, source: Pointer, length: Value, to_step: Number = 1, step: Number = 1) -> None:
    lanes, zero = target().lanes(max(to.dtype, source.dtype, key=lambda dtype: dtype.itemsize)), constant(0)
    copy_row(to, zero + to_step, source, zero + step, zero, length, lanes)


class Tile:
    """One task's part of an array. `axes` and `margins` are the tables of `Tiling`."""

    def __init__(self, p: Any, axes: Pointer, margins: Pointer, task: Value) -> None:
        self._p, self._axes, self._margins = p, axes, margins
        self._columns, self._rows = (record(axes, AXIS, index) for index in range(2))
        self.width: Value = self._columns.tile
        self._corner, rest = stack(int64, MAX_RANK), Variable(task)
        with loop(0, p.axes) as index:
            axis = record(axes, AXIS, index)
            (self._corner + index).store(minimum(rest.value % axis.tiles * axis.tile, axis.size - axis.tile))
            rest.value //= axis.tiles

    def _source(self, axis: Any, place: Value) -> Value:
        """The element at a place along an axis, or a negative number for the constant."""
        found = Variable(place)
        with when(~place.below(axis.size)):
            found.value = self._margins[
                axis.margins + axis.before + select(place < 0, place, place - axis.size)
            ]
        return found.value

    @contextlib.contextmanager
    def _each_row(self, with_halo: bool) -> Iterator[tuple[Value, Value]]:
        """A loop that gives where a row starts in the tile, and in the array (negative for a constant row)."""

        def moved(start: Value, axis: Any, place: Value) -> Value:
            stride: Value = axis.stride
            if not with_halo:
                return start + place * stride
            source = self._source(axis, place - axis.before)
            return select((start | source) < 0, -1, start + source * stride)

        with loop(0, self._p.padded_planes if with_halo else self._p.planes) as plane:
            rest, in_tile, in_array = Variable(plane), Variable(constant(0)), Variable(constant(0))
            with loop(2, self._p.axes) as index:
                axis = record(self._axes, AXIS, index)
                extent = axis.padded if with_halo else axis.tile
                place, rest.value = rest.value % extent, rest.value // extent
                in_tile.value += place * axis.pitch
                in_array.value = moved(in_array.value, axis, self._corner[index] + place)
            rows, top = self._rows, self._corner[1]
            with loop(0, rows.padded if with_halo else rows.tile) as row:
                yield in_tile.value + row * rows.pitch, moved(in_array.value, rows, top + row)

    def load(self, tile: Pointer, x: Pointer, cval: Value) -> None:
        """The gaps between rows get the constant too: stages compute on them, and stale bytes may be slow denormals."""
        columns, lanes = self._columns, target().lanes(tile.dtype)
        left = self._corner[0] - columns.before
        low, high = maximum(-left, 0), minimum(columns.size - left, columns.padded)  # what lies in the array
        with self._each_row(with_halo=True) as (in_tile, in_array):
            to, row = tile + in_tile, x + in_array
            with loop(select(in_array < 0, 0, high & -lanes), self._rows.pitch, lanes) as index:
                (to + index).store(cval.broadcast(lanes))
            with when(in_array >= 0):
                copy_run(to + low, row + (left + low) * columns.stride, high - low, step=columns.stride)
                for start, stop in ((constant(0), low), (high, columns.padded)):
                    with loop(start, stop) as index:
                        source = self._source(columns, left + index)
                        (to + index).store(
                            select(
                                source < 0,
                                cval,
                                convert(row[maximum(source, 0) * columns.stride], tile.dtype),
                            )
                        )

    def output_rows(self) -> contextlib.AbstractContextManager[tuple[Value, Value]]:
        """A loop that gives where a row's first window starts in the tile, and a row of the array for `store`."""
        return self._each_row(with_halo=False)

    def store(self, y: Pointer, row: Value, results: Pointer) -> None:
        to = y + (row + self._corner[0] * self._columns.stride)
        copy_run(to, results, self.width, to_step=self._columns.stride)
        with loop(0, self.width, CACHE_LINE // y.dtype.itemsize) as column:
            (to + (self._rows.stride + column)).prefetch(2)  # the hardware doesn't foresee a tile's next row
