"""Cuts an array into tiles, each of which a task copies to its own memory, together with a halo."""

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from nnops._base.operand import Shape, ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.filtering.window import Axis, Window, merged_axes
from nnops.cpu.filtering.records import AXIS
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.tasks import threads_for

TILE_BYTES = 256 * 1024  # well inside any second-level cache
_FLAT_TILE_BYTES = 20 * 1024  # twice fits the first-level cache
_ROW_BYTES = 192  # starting on a row of a tile takes as long as copying so many
_TASKS_PER_THREAD = 4
_SHORT_ROW = 12  # elements


def tile_axes(shape: Shape, windows: Sequence[Window]) -> tuple[list[Axis], HostArray]:
    """`merged_axes`. If the rows are too short for vectors, those of a tile run along the next axis instead."""
    axes, projection = merged_axes(shape, windows, at_least=2)
    order = list(range(len(axes)))
    if axes[0].size <= _SHORT_ROW and axes[0].size * 4 <= axes[1].size:
        order[:2] = 1, 0
    return [axes[index] for index in order], projection[:, order]


class Tiling:
    """Tiles of one shape: along each axis the last one overlaps its neighbour. Axes run from the fastest.

    A padded tile has at most about `elements`, unless its halo would then be the larger part.
    """

    def __init__(
        self, shape: Shape, windows: Sequence[Window], itemsize: int, elements: int, cost: int
    ) -> None:
        self.axes, self._projection = tile_axes(shape, windows)
        self._line = CACHE_LINE // itemsize
        self._waste = [axis.halo for axis in self.axes]
        self._waste[0] += _ROW_BYTES // itemsize
        if not any(axis.halo for axis in self.axes[1:]):  # rows share nothing, so a tile needs no height
            elements = min(elements, _FLAT_TILE_BYTES // itemsize)
        self.tile = [axis.size for axis in self.axes]
        threads = threads_for(cost)
        wanted = 1 if threads == 1 else threads * _TASKS_PER_THREAD
        while math.prod(self.padded) > elements or self.tasks < wanted:
            if not self._halve():
                break
        # An odd number of cache lines in a row spreads a column over all the cache's sets.
        row = (ceil_div(self.padded[0], self._line) | 1) * self._line
        *self.pitches, self.elements = itertools.accumulate([1, row, *self.padded[1:]], operator.mul)
        self.steps: HostArray = self._projection @ self.pitches  # in a tile, for each axis of the array

    def _halve(self) -> bool:
        """Halve the side that adds the least waste, if any is long enough."""
        sides = [i for i, side in enumerate(self.tile) if side >= max(2, 2 * self._waste[i])]
        if sides:
            index = min(reversed(sides), key=lambda i: self._waste[i] / self.tile[i])
            self.tile[index] = round_up(ceil_div(self.tile[index], 2), 1 if index else self._line)
        return bool(sides)

    @property
    def padded(self) -> list[int]:
        return [side + axis.halo for side, axis in zip(self.tile, self.axes, strict=True)]

    @property
    def counts(self) -> list[int]:
        return [ceil_div(axis.size, side) for side, axis in zip(self.tile, self.axes, strict=True)]

    @property
    def tasks(self) -> int:
        return math.prod(self.counts)

    @property
    def overhead(self) -> float:
        """The elements that are copied for each output."""
        return math.prod(self.padded) / math.prod(self.tile)

    def sizes(self) -> dict[str, int]:
        planes = dict(planes=math.prod(self.tile[2:]), padded_planes=math.prod(self.padded[2:]))
        return dict(axes=len(self.axes), elements=self.elements, **planes)

    def tables(self) -> list[HostArray]:
        """The axes, and their margins."""
        sizes, strides, befores, *_ = zip(*self.axes, strict=True)
        starts = itertools.accumulate([axis.halo for axis in self.axes[:-1]], initial=0)
        columns = sizes, befores, self.counts, self.tile, self.padded, strides, self.pitches, starts
        rows = np.array(list(zip(*columns, strict=True)), AXIS)
        return [rows.view(np.int64), np.concatenate([axis.margins() for axis in self.axes])]
