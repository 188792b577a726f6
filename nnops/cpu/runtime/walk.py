"""Cuts a walk into the tasks that `codegen/walk.py` runs: bands of rows, by chunks of the innermost axis."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.walk import Guard, Walk
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band, threads_for

_SHORT_ROW = 8
_TASK_ELEMENTS = 2**14
_CHUNK_STEP = 64  # elements: whole vectors and cache lines
_TRANSPOSE_CHUNK = 64  # so many source lines stay in the first-level cache from one row to the next


def axes_table(walk: Walk, axes: Sequence[int]) -> HostArray:
    """For an odometer: each axis's extent and steps, fastest axis first. With no axes, it has one of extent 1."""
    entries = [(walk.shape[axis], *walk.steps(axis)) for axis in reversed(axes)]
    return np.array(entries or [(1, *[0] * len(walk.streams))], np.int64)


class WalkingKernel:
    """A kernel that visits the rows of a walk. Stream 0 is the target, and the guards' streams come last."""

    def __init__(
        self,
        name: str,
        constants: Mapping[str, Any],
        walk: Walk,
        guards: Sequence[Guard] = (),
        *,
        sizes: Mapping[str, int] | None = None,
        element_cost: int = 1,
        max_chunk: int = _TASK_ELEMENTS,
        reorders: bool = True,
    ) -> None:
        *outer, inner = range(len(walk.shape))
        if reorders and outer and walk.shape[inner] < min(_SHORT_ROW, walk.shape[outer[-1]]):
            outer[-1], inner = inner, outer[-1]
        source_steps = walk.streams[1].steps
        nearest = min(outer, key=lambda axis: abs(source_steps[axis]) or math.inf, default=inner)
        if reorders and abs(source_steps[inner]) >= _SHORT_ROW * abs(source_steps[nearest]) > 0:
            outer.append(outer.pop(outer.index(nearest)))
            max_chunk = min(max_chunk, _TRANSPOSE_CHUNK)

        columns, rows = walk.shape[inner], math.prod(walk.shape[axis] for axis in outer)
        cost = rows * (columns + _SHORT_ROW) * element_cost // 2
        chunk = max(1, min(columns, max_chunk))
        if rows < threads_for(cost):  # so the threads have to share rows
            chunk = min(chunk, round_up(even_band(columns, chunk, cost), _CHUNK_STEP))
        band = even_band(rows, _TASK_ELEMENTS // (chunk * element_cost), cost)
        chunks = ceil_div(columns, chunk)
        limits = [0] * (len(walk.streams) - len(guards)) + [guard.limit for guard in guards]
        self._row = np.array([[stream.start for stream in walk.streams], walk.steps(inner), limits], np.int64)
        self._axes = axes_table(walk, outer)
        geometry = dict(rank=len(outer), rows=rows, band=band, columns=columns, chunk=chunk, chunks=chunks)
        tasks = ceil_div(rows, band) * chunks
        self.kernel = Kernel(name, constants, {**geometry, **(sizes or {})}, tasks, cost)

    def __call__(self, *buffers: HostArray) -> None:
        self.kernel(self._row, self._axes, *buffers)
