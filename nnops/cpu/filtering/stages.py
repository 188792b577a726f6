"""Turns windows into the stages of `stencil_kernel.py`.

Across rows, a long run of taps takes running totals, whose cost doesn't depend on its length. Along a row, where
vectors can't do that, it is combined from shorter runs that neighbouring outputs share: a stage combines four runs of
one element, the next four runs of four, and so on. Nothing is ever subtracted, so a huge value or a NaN spoils only
the sums that hold it. A footprint is cut into chords along the rows, and those are covered by such runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nnops._base.tensor import HostArray
from nnops._core.filtering.problem import Filter
from nnops._core.filtering.window import Window

_RADIX = 4
_DIRECT = 7  # taps: so few are quicker in one stage than in two
_LONG_RUN = 24  # taps: more are quicker by running totals

Tap = tuple[int, int]  # a buffer, each of which is as large as the tile, and an offset in it


@dataclass
class Stage:
    """It writes to the buffer `to`. The last stage of each window writes to buffer 0, where the tile starts out."""

    to: int
    taps: Sequence[Tap]
    weights: Sequence[float] | HostArray = field(default_factory=list)
    pairing: int = 0
    divisor: int = 0
    tolerance: float = 0
    run: int = 0
    step: int = 0


def chords(offsets: HostArray, step: int) -> list[tuple[int, int]]:
    """The runs of offsets that are `step` apart, each as its first offset and its length."""
    ordered = np.sort(offsets)
    firsts = np.flatnonzero(np.diff(ordered, prepend=ordered[0]) != step)
    return list(zip(ordered[firsts].tolist(), np.diff(firsts, append=len(ordered)).tolist(), strict=True))


def _sum(length: int, step: int, to: int = 0) -> list[Stage]:
    """By Horner's rule: a run is four runs of a quarter of its length, and the single elements left over."""
    part = length // _RADIX if length > _DIRECT else 0
    if not part:
        return [Stage(to, [(0, i * step) for i in range(length)])]
    taps = [(1, i * part * step) for i in range(_RADIX)] + [
        (0, i * step) for i in range(_RADIX * part, length)
    ]
    return [*_sum(part, step, 1), Stage(to, taps)]


def _extreme(runs: Sequence[tuple[int, int]], step: int) -> list[Stage]:
    """Shorter runs may overlap to cover a longer one, as an extreme doesn't mind meeting an element twice."""
    stages: list[Stage] = []
    taps: list[Tap] = []
    buffer, held = 0, 1  # which holds the extremes of runs of so many elements

    def cover(first: int, length: int) -> list[Tap]:
        return [(buffer, first + min(i, length - held) * step) for i in range(0, length, held)]

    for done, (first, length) in enumerate(sorted(runs, key=lambda run: run[1])):
        # Longer runs are worth a stage if they save this chord, and the longer ones, enough taps.
        while (len(cover(0, length)) - 2) * (len(runs) - done) > _DIRECT - 2:
            longer = min(length, held * _RADIX)
            to = buffer + any(source == buffer for source, _ in taps)
            stages.append(Stage(to, cover(0, longer)))
            buffer, held = to, longer
        taps += cover(first, length)
    return [*stages, Stage(0, taps)]


def _window_stages(op: str, window: Window, steps: HostArray, lanes: int) -> list[Stage]:
    if op == "correlate" or window.weights:
        taps = [(0, offset) for offset in (window.places() @ steps).tolist()]
        return [Stage(0, taps, window.factors(), window.pairing)]
    spanned = [int(step) for step, side in zip(steps, window.shape, strict=True) if side > 1]
    step = min(spanned, default=1)
    if len(spanned) == 1 and not window.taps and window.count > _LONG_RUN and step >= lanes:
        return [Stage(1, [(0, (window.count - 1) * step)], run=window.count, step=step), Stage(0, [(1, 0)])]
    if op == "mean":
        return _sum(window.count, step)
    return _extreme(chords(window.places() @ steps, step), step)


def stages_of(problem: Filter, steps: HostArray, lanes: int) -> list[Stage]:
    """`steps` are the distances between neighbours in a tile, along each axis. A stage takes `lanes` at a time."""
    stages: list[Stage] = []
    for index, window in enumerate(problem.windows):
        stages += _window_stages(problem.op, window, steps, lanes)
        stages[-1].divisor = window.count
        stages[-1].tolerance = problem.tolerances[index] if problem.tolerances else 0
    return stages
