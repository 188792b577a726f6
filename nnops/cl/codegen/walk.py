"""Lays a walk out over work-items, as the `Walk` struct of `walk.cl`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnops._base.operand import Shape, ceil_div, round_up
from nnops._core.walk import Guard, Walk
from nnops.cl.driver.launch import Field, divisor

WARP = 32  # work-items whose elements should lie side by side: on any GPU, they then fill whole cache lines
_USUAL_RANK = 10  # one program serves every shape up to here
_MAX_GAP = 256
_BAND = 8  # rows
# A transposing tile, as (columns, rows) of work-items. Each piece spans whole sectors of both memory orders.
_PIECE, _PIECES = (8, 4), (8, 4)


class Units(NamedTuple):
    """A walk cut into units: runs of elements, spaced so that neighbouring work-items touch neighbours."""

    words: list[int]
    axes: list[list[int]]
    total: int

    def field(self, rank: int) -> Field:
        axes = [word for axis in self.axes for word in axis]
        return Field("Walk", self.words + axes + [0] * (len(self.axes[0]) * (rank - len(self.axes))))


def _scaled(steps: Shape, factor: int) -> Shape:
    return tuple(step * factor for step in steps)


def crossing_axis(walk: Walk, operands: int) -> int | None:
    """The axis along which a source lies in memory, if that isn't the innermost: a transposition."""
    for stream in walk.streams[1:operands]:
        steps = [abs(step) or math.inf for step in stream.steps]
        axis = steps.index(min(steps))
        if 8 * steps[axis] <= steps[-1] < math.inf and min(walk.shape[axis], walk.shape[-1]) >= 8:
            return axis
    return None


def by_locality(walk: Walk, run: int) -> tuple[Walk, int, int] | None:
    """A better order of axes, the axis for runs and their length, if rows are short or not contiguous in the source.

    Neighbouring work-items still follow the target. The rest of each sector of the source is then read by the same
    work-item, or else by one that comes while it is in the cache.
    """
    rank, source = len(walk.shape), walk.streams[1].steps
    if walk.shape[-1] >= WARP * run and abs(source[-1]) <= 1:
        return None
    inner = next((axis for axis in reversed(range(rank)) if math.prod(walk.shape[axis:]) >= WARP), 0)
    if 1 in source[:inner] and walk.shape[source.index(1)] in (4, 8):
        return walk, source.index(1), walk.shape[source.index(1)]
    outer = sorted(
        range(inner), key=lambda axis: -min(abs(step) or math.inf for step in walk.steps(axis)[:2])
    )
    walk = walk.along([*outer, *range(inner, rank)])
    fill = {axis: walk.shape[axis] / round_up(walk.shape[axis], run) for axis in range(inner)}
    return next(((walk, axis, run) for axis in reversed(fill) if fill[axis] >= 0.8), None)


def stacked_units(walk: Walk, run: int, guards: Sequence[Guard], row_axis: int) -> Units:
    """Runs lie along `row_axis`, which is not the innermost."""
    row, rows = (0, 1, *walk.steps(row_axis)), walk.shape[row_axis]
    axes = [(extent, (0, 0, *walk.steps(axis))) for axis, extent in enumerate(walk.shape)]
    axes[row_axis] = ceil_div(rows, run), _scaled(row, run)
    return _units(walk, guards, axes[::-1], row, (1, rows))


def tiled_units(walk: Walk, run: int, guards: Sequence[Guard]) -> Units:
    """A warp's runs cover consecutive columns, and the next warps take the rows below, whose taps are cached."""
    *outer, columns = walk.shape
    column, width = (1, 0, *walk.steps(-1)), WARP * run
    axes, rows = [(WARP, column), (ceil_div(columns, width), _scaled(column, width))], 1
    if outer:
        row, rows = (0, 1, *walk.steps(-2)), outer.pop()
        band = ceil_div(rows, ceil_div(rows, _BAND)) if rows < _BAND**2 else _BAND
        axes = [axes[0], (band, row), axes[1], (ceil_div(rows, band), _scaled(row, band))]
    axes += [(outer[axis], (0, 0, *walk.steps(axis))) for axis in reversed(range(len(outer)))]
    return _units(walk, guards, axes, _scaled(column, WARP), (columns, rows))


def units(walk: Walk, run: int, guards: Sequence[Guard] = (), row_axis: int | None = None) -> Units:
    """Runs lie along the innermost axis, or in tiles of it and `row_axis`.

    The struct's first two streams are the column and the row, which say where a tile overhangs.
    """
    *outer, columns = walk.shape
    column, rows = (1, 0, *walk.steps(-1)), 1
    if row_axis is not None:
        row, rows = (0, 1, *walk.steps(row_axis)), outer[row_axis]
        across = min(_PIECES[0], ceil_div(columns, _PIECE[0]))
        down = min(_PIECES[1], ceil_div(rows, _PIECE[1] * run))
        width, depth = _PIECE[0] * across, _PIECE[1] * run
        run_step = _scaled(row, _PIECE[1])
        axes = [
            (_PIECE[0], column),
            (_PIECE[1], row),
            (across, _scaled(column, _PIECE[0])),
            (down, _scaled(row, depth)),
        ]
        axes += [
            (ceil_div(columns, width), _scaled(column, width)),
            (ceil_div(rows, depth * down), _scaled(row, depth * down)),
        ]
    else:
        gap = min(ceil_div(columns, run), _MAX_GAP) if run > 1 else columns
        run_step, axes = _scaled(column, gap), [(gap, column)]
        if columns > gap * run:
            axes.append((ceil_div(columns, gap * run), _scaled(column, gap * run)))
    axes += [
        (outer[axis], (0, 0, *walk.steps(axis))) for axis in reversed(range(len(outer))) if axis != row_axis
    ]
    return _units(walk, guards, axes, run_step, (columns, rows))


def _units(
    walk: Walk, guards: Sequence[Guard], axes: list[tuple[int, Shape]], run_step: Shape, bounds: Shape
) -> Units:
    axes = [axis for axis in axes if axis[0] != 1] or axes[:1]
    total = math.prod(extent for extent, _ in axes)
    starts = [0, 0, *(stream.start for stream in walk.streams)]
    limits = [*bounds] + [0] * (len(walk.streams) - len(guards)) + [guard.limit for guard in guards]
    words = [len(axes), total, *starts, *run_step, *limits]
    return Units(words, [[*divisor(extent).words, *steps] for extent, steps in axes], total)


def walk_macros(streams: int, guards: int, *walks: Units) -> dict[str, int]:
    rank = max(_USUAL_RANK, *(len(walk.axes) for walk in walks))
    return {"STREAMS": 2 + streams + guards, "GUARDS": guards, "RANK": rank}
