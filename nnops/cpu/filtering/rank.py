"""The plan of a `RankFilter`: a selection network for a small window, and a sliding histogram for a large one."""

import math
from functools import cached_property

import numpy as np

from nnops._base.dtypes import int32
from nnops._base.operand import round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.filtering.problem import RankFilter, c_cast
from nnops.cpu.filtering.network import Wire, selection_network
from nnops.cpu.filtering.records import BYTE_VALUES, NOWHERE, VECTORS
from nnops.cpu.filtering.stages import chords
from nnops.cpu.filtering.tiling import TILE_BYTES, Tiling, tile_axes
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.target import host

_SLACK_BYTES = VECTORS * CACHE_LINE
_NETWORK_BYTES = 28 * 1024  # of all its rows, to stay in the first-level cache
_MAX_NETWORK_TAPS = 1024  # a larger one takes too long to build
_TILE_WINDOWS = 12  # a histogram of ordinals has a bin for each element of the tile, and shouldn't be emptier
# Cycles.
_COMPARATOR, _CHORD, _SEARCH, _SORT_PER_BYTE = 3, 5, 25, 20


def _geometry(problem: RankFilter) -> tuple[HostArray, HostArray, int]:
    """Each tap's column and the number of its row among the window's, and the distance from one column to the next."""
    axes, projection = tile_axes(problem.result.shape, [problem.window])
    places = problem.window.places() @ projection
    rows = np.ravel_multi_index(places.T[:0:-1], [axis.halo + 1 for axis in axes[:0:-1]])
    return places[:, 0], np.unique(rows, return_inverse=True)[1], axes[0].step


def _network_cycles(problem: RankFilter) -> float:
    """The cost of one output by a sorting network."""
    taps, (columns, _, _) = problem.window.count, _geometry(problem)
    comparators = taps * math.log2(taps) * (0.55 if columns.any() else math.log2(taps) / 5)
    row = _NETWORK_BYTES / problem.dtype.itemsize / taps + host().lanes(problem.dtype) * VECTORS
    return float(_COMPARATOR * comparators / host().lanes(problem.dtype) * (1 + columns.max() / row))


def _histogram_cycles(problem: RankFilter) -> float:
    columns, rows, step = _geometry(problem)
    edges = len(chords(rows * (columns.max() + 2 * step) + columns, step))
    itemsize = problem.dtype.itemsize
    return _CHORD * edges + _SEARCH * (1 if itemsize == 1 else 3) + _SORT_PER_BYTE * itemsize * (itemsize > 1)


class _RankPlan(Plan):
    """One kernel has both methods, so that a new size compiles nothing."""

    is_recordable = True
    _program: HostArray  # the comparators, or the chords

    def __init__(self, problem: RankFilter, elements: int, cycles: float) -> None:
        self._problem, self._cost = problem, int(problem.result.size * cycles)
        self._itemsize = itemsize = problem.dtype.itemsize
        self._tiling = Tiling(problem.result.shape, [problem.window], itemsize, elements, self._cost)
        self._offsets = problem.window.places() @ self._tiling.steps
        # Where the memory after the tile starts.
        self._spare = self._tiling.elements + 2 * _SLACK_BYTES // itemsize

    def _bind(self, spare_bytes: int, **sizes: int) -> None:
        """`sizes` are one method's. Those of the other are zero."""
        problem = self._problem
        unused = dict.fromkeys(("comparators", "row", "chunk", "result", "outputs", "chords", "step"), 0)
        sizes = self._tiling.sizes() | dict(spare=self._spare, rank=problem.rank) | unused | sizes
        constants = dict(x_dtype=problem.result.dtype, dtype=problem.dtype)
        scratch = self._spare * self._itemsize + spare_bytes
        self._kernel = Kernel("ranking.rank", constants, sizes, self._tiling.tasks, self._cost, scratch)
        self.workspace = self._kernel.workspace

    @cached_property
    def _tables(self) -> list[HostArray]:
        return [c_cast(self._problem.cval, self._problem.dtype), *self._tiling.tables()]

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._program, *self._tables)


class NetworkPlan(_RankPlan):
    def __init__(self, problem: RankFilter, config: None) -> None:
        super().__init__(problem, TILE_BYTES // problem.dtype.itemsize, _network_cycles(problem))
        columns, rows, _ = _geometry(problem)
        starts = dict(zip(rows.tolist(), (self._offsets - columns).tolist(), strict=True))
        taps = tuple(sorted(zip(columns.tolist(), rows.tolist(), strict=True)))
        network = selection_network(taps, problem.rank, len(starts))
        # A row of the network holds a chunk of outputs and their halo. Rows are an odd number of cache lines apart.
        halo, slack = int(columns.max()), _SLACK_BYTES // self._itemsize
        row = round_up(max(_NETWORK_BYTES // self._itemsize // network.rows, 3 * halo + 1), slack)
        row = min(row, round_up(3 * halo + 8 * slack, slack))
        pitch = row + CACHE_LINE // self._itemsize
        self._spare += row + round_up(halo, slack)

        def place(wire: Wire) -> int:
            """Those in the tile move on with each chunk. They are the ones below `spare`."""
            own = self._spare + (wire.row - len(starts)) * pitch
            return int(starts.get(wire.row, own) + wire.shift)

        table = [
            (place(a), place(b), *(NOWHERE if to is None else place(Wire(to)) for to in outputs))
            for a, b, *outputs in network.comparators
        ]
        self._program = np.array(table, np.int64)
        self._bind(
            ((network.rows - len(starts)) * pitch + halo) * self._itemsize,
            comparators=len(table),
            row=row,
            chunk=row - halo,
            result=place(network.result),
            outputs=self._tiling.elements - int(self._offsets.max()),
        )


class HistogramPlan(_RankPlan):
    def __init__(self, problem: RankFilter, config: None) -> None:
        is_bytes = problem.dtype.itemsize == 1
        elements = TILE_BYTES if is_bytes else _TILE_WINDOWS * math.prod(problem.window.shape)
        super().__init__(problem, elements, _histogram_cycles(problem))
        step, elements = self._tiling.axes[0].step, self._tiling.elements
        runs = [(first, first + length * step) for first, length in chords(self._offsets, step)]
        self._program = np.array(runs, np.int64)
        words = BYTE_VALUES + (0 if is_bytes else 3 * elements)
        line_bytes = self._tiling.tile[0] * self._itemsize
        self._bind(words * int32.itemsize + line_bytes, chords=len(runs), step=step)


def _network_refusal(problem: RankFilter) -> str | None:
    return "the window is too large" if problem.window.count > _MAX_NETWORK_TAPS else None


ALGORITHMS: Algorithms = {
    RankFilter: [
        Algorithm("selection network", NetworkPlan, _network_refusal, cost=lambda p, _: _network_cycles(p)),
        Algorithm("sliding histogram", HistogramPlan, cost=lambda p, _: _histogram_cycles(p)),
    ]
}
