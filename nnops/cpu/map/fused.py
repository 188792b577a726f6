"""The plan that runs a map or a stencil as one kernel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray
from nnops._core.backend import Plan
from nnops._core.expression import placeholder
from nnops._core.map.effort import effort
from nnops._core.map.problem import Map
from nnops._core.map.stencil import Stencil, as_stencil
from nnops._core.walk import Stream, Walk, packed
from nnops.cpu.map.rows import Access, access_of, cycles_along, is_worth_copying, lanes_for, vectors_at_a_time
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.walk import WalkingKernel

FILL_LENGTH = 512  # of the row that a tap reads in place of padding
FILL_BYTES = 8 * FILL_LENGTH
_ROW_CYCLES = 10
_LONG_ROW = 1024
_TRANSPOSE_CHUNK = 128  # so many lines of a strided operand stay in the first-level cache between rows
_CHUNK = 2**14
_UNUSED = np.zeros(1, np.int64)


class TapForm(NamedTuple):
    """What a kernel has compiled in about a tap. Each seam is its guard, and whether it reads the fill value."""

    dtype: DType
    access: Access
    seams: tuple[tuple[int, bool], ...]


class Repacking:
    """Copies a small operand to a layout in which the kernel can load whole vectors of it."""

    def __init__(self, source: Operand, target: Operand) -> None:
        self.layout = target
        self.plan = FusedPlan(Map(target, (source,), placeholder(0, source.dtype)), repacks=False)

    def __call__(self, x: HostArray) -> HostArray:
        copy = aligned_empty(self.layout.size, self.layout.dtype)
        self.plan.run(copy, x)
        return copy


def repacked(walk: Walk, axis: int, dtypes: dict[int, DType]) -> tuple[Walk, dict[int, Repacking]]:
    """Of the streams in `dtypes`, have the small ones that are strided along `axis` read copies that are not."""
    streams, copies = list(walk.streams), {}
    for index, dtype in dtypes.items():
        stream = streams[index]
        if access_of(stream.steps[axis]) is Access.STRIDED and is_worth_copying(walk, stream):
            copies[index] = Repacking(*packed(walk.shape, stream, dtype, axis))
            streams[index] = Stream(copies[index].layout.broadcast(walk.shape).strides)
    return Walk(walk.shape, tuple(streams)), copies


def _with_longer_rows(walk: Walk, dtypes: dict[int, DType], lanes: int) -> tuple[Walk, dict[int, Repacking]]:
    """Join short rows. Streams that repeat one row, such as a bias, then read several copies of it."""
    if len(walk.shape) != 2:
        return walk, {}
    rows, columns = walk.shape
    is_short = 0 < columns < (8 if columns % lanes else 2) * lanes and rows >= _LONG_ROW
    if not is_short or any(stream.steps not in ((columns, 1), (0, 1), (0, 0)) for stream in walk.streams):
        return walk, {}
    joined = max(n for n in range(1, 2 + _LONG_ROW // columns) if rows % n == 0)
    streams = tuple(Stream((stream.steps[0] * joined, stream.steps[1])) for stream in walk.streams)
    copies = {
        index: Repacking(*(Operand((joined, columns), dtype, (step, 1)) for step in (0, columns)))
        for index, dtype in dtypes.items()
        if joined > 1 and streams[index].steps == (0, 1)
    }
    return Walk((rows // joined, columns * joined), streams), copies


def _in_rows(walk: Walk, stencil: Stencil, repacks: bool) -> tuple[Walk, dict[int, Repacking]]:
    """The walk with the lanes' axis last, and the copies that some of its streams read."""
    expression, dtypes = stencil.expression, (stencil.result.dtype, *stencil.dtypes)
    movable = dict(enumerate(stencil.dtypes, 1)) if repacks and not stencil.guards else {}
    walk, copies = _with_longer_rows(walk, movable, lanes_for(expression)) if movable else (walk, {})
    axes = range(len(walk.shape))
    inner = min(reversed(axes), key=lambda axis: cycles_along(walk, axis, expression, dtypes, _ROW_CYCLES))
    walk, transposed = repacked(walk, inner, movable)
    return walk.along([*(axis for axis in axes if axis != inner), inner]), copies | transposed


def _in_tiles(walk: Walk, operands: int) -> tuple[Walk, int]:
    """If an operand lies across the rows, have the next row use the rest of its cache lines. Gives the rows' length."""
    *outer, inner = range(len(walk.shape))
    for steps in (stream.steps for stream in walk.streams[:operands]):
        nearest = min(outer, key=lambda axis: abs(steps[axis]) or math.inf, default=inner)
        if abs(steps[inner]) > abs(steps[nearest]) > 0:
            order = [*(axis for axis in outer if axis != nearest), nearest, inner]
            return walk.along(order), _TRANSPOSE_CHUNK if abs(steps[inner]) > 8 else _LONG_ROW
    return walk, _CHUNK


def _fill_rows(stencil: Stencil) -> HostArray:
    rows = [
        np.full(FILL_BYTES // tap.fill.dtype.itemsize, tap.fill.value).view(np.uint8)
        for tap in stencil.taps
        if tap.fill is not None and any(seam.jump is None for seam in tap.seams)
    ]
    return np.concatenate(rows) if rows else _UNUSED


class FusedPlan(Plan):
    is_recordable = True

    def __init__(
        self, problem: Map | Stencil, config: None = None, *, repacks: bool = True, watches: bool = False
    ) -> None:
        stencil = problem.with_long_rows() if isinstance(problem, Stencil) else as_stencil(problem)
        expression, taps = stencil.expression, stencil.taps
        walk, self._copies = _in_rows(stencil.walk(), stencil, repacks)
        walk, chunk = _in_tiles(walk, 1 + len(taps))
        self.workspace = sum(copy.layout.nbytes for copy in self._copies.values())
        self._sources = [tap.source for tap in taps]
        jumps = [seam.jump for tap in taps for seam in tap.seams if seam.jump is not None]
        self._tables = np.array(jumps, np.int64) if jumps else _UNUSED, _fill_rows(stencil)

        result_step, *steps = walk.steps(-1)
        result = access_of(result_step or 1)
        forms = tuple(
            TapForm(dtype, access_of(step), tuple((guard, jump is None) for guard, jump in tap.seams))
            for tap, dtype, step in zip(taps, stencil.dtypes, steps, strict=False)
        )
        lanes = lanes_for(expression)
        wide = vectors_at_a_time(expression, [result, *(f.access for f in forms)])
        constants = dict(expression=expression, result=result, taps=forms, guards=len(stencil.guards))
        self._kernel = WalkingKernel(
            "elementwise.fused",
            {**constants, "lanes": lanes, "wide": wide, "watches": watches},
            walk,
            stencil.guards,
            element_cost=1 + (effort(expression) + len(taps)) // lanes,
            max_chunk=chunk,
            reorders=False,
        )

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel, *(k for copy in self._copies.values() for k in copy.plan.kernels())]

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        self.launch(out, inputs, _UNUSED)

    def launch(self, out: HostArray, inputs: Sequence[HostArray | np.generic], flag: HostArray) -> None:
        """A plan that `watches` sets the int64 `flag` where NumPy would report a floating-point error."""
        arrays = [np.asarray(inputs[source]) for source in self._sources]
        for stream, copy in self._copies.items():
            arrays[stream - 1] = copy(arrays[stream - 1])
        self._kernel(out, *arrays, *self._tables, flag)
