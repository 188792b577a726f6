"""Lays a walk out over work-items, as the `Walk` struct of `kernels/walk.cl`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnops._core.operand import ceil_div
from nnops._core.walk import Guard, Walk
from nnops.cl.launch import Field, divisor

_USUAL_RANK = 8  # one program serves every shape up to here
_MAX_GAP = 256


class Units(NamedTuple):
    """A walk cut into units. Each is a run of elements from one row, spaced so that neighbours read neighbours."""

    words: list[int]
    axes: list[list[int]]
    total: int

    def field(self, rank: int) -> Field:
        axes = [word for axis in self.axes for word in axis]
        return Field("Walk", self.words + axes + [0] * (len(self.axes[0]) * (rank - len(self.axes))))


def units(walk: Walk, run: int, guards: Sequence[Guard] = ()) -> Units:
    """The struct's stream 0 is the column, which is limited by the row's length; the walk's streams follow."""
    *outer, columns = walk.shape
    blocks = max(1, ceil_div(columns, run * _MAX_GAP))
    gap = ceil_div(columns, run) if blocks == 1 else _MAX_GAP
    column = (1, *walk.steps(-1))
    axes = [(gap, column)] if run > 1 else [(columns, column)]
    if run > 1 and blocks > 1:
        axes.append((blocks, tuple(step * gap * run for step in column)))
    axes += [(outer[axis], (0, *walk.steps(axis))) for axis in reversed(range(len(outer)))]

    total = math.prod(extent for extent, _ in axes)
    starts = [0, *(stream.start for stream in walk.streams)]
    limits = [columns] + [0] * (len(walk.streams) - len(guards)) + [guard.limit for guard in guards]
    words = [len(axes), total, *starts, *(step * gap for step in column), *limits]
    return Units(words, [[*divisor(extent).words, *steps] for extent, steps in axes], total)


def walk_macros(streams: int, guards: int, *walks: Units) -> dict[str, int]:
    rank = max(_USUAL_RANK, *(len(walk.axes) for walk in walks))
    return {"STREAMS": 1 + streams + guards, "GUARDS": guards, "RANK": rank}
