"""How the AMX kernel cuts a layer into blocks, and what they cost.

A tile register loads 16 rows that are evenly spaced in memory. So a thread first copies the input of a *block*, a
box of outputs, to its *patch*: the same box, widened by the window's reach, and with the padding filled in. Numbered
in order, the patch's *positions* are the rows of one matrix, and each tap reads that matrix from an offset of its
own. Positions in the margin give sums that nobody stores. With strides, the patch has one such box for each *phase*:
each remainder of an input's coordinates that some tap reads.

A deep layer is also cut into *slices* of its channels. The patch then holds one slice at a time, so that a block can
still have enough positions to repay fetching the weights.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from nnops._base.dtypes import DType, float32
from nnops._base.operand import Shape, ceil_div, round_up
from nnops._base.options import Precision
from nnops._core.convolution.problem import Convolution
from nnops._core.window import UNIT, Axis
from nnops.cpu.convolution.plan import TASK_COST
from nnops.cpu.runtime import target

LANES = 16  # the rows of a tile register, and the words in each
PANEL = ROWS = 2 * LANES  # the filters and the positions whose sums four registers hold
LINE = 4 * LANES  # bytes: one part of one *chunk* of a position's channels
AXES = ("images", "slices", "rows", "columns")
NEEDS_AMX = 'it needs AMX, float32, and a precision other than "strict"'

# Bytes of the second-level cache, which has 2 MB wherever there is AMX.
_PATCH_BYTES, _PARTIAL_BYTES, _CACHED_WEIGHTS = 2**20, 2**19, 2**19
_FETCH_RATE = 5  # bytes in a cycle, from beyond that cache
# By the number of parts: to multiply one chunk of `ROWS` positions by a panel.
_STEP_CYCLES = {1: 170, 2: 440, 3: 900}
_TILE_CYCLES, _BLOCK_CYCLES, _STAGING_CYCLES = 400, 1000, 30  # the last is for one chunk of one position
_LATENESS = 0.1  # the part of a task that the others wait for


def parts_on_amx(dtype: DType, precision: Precision) -> int:
    """Into how many parts a plain product splits its operands. It is zero if the product may not use AMX."""
    if not target.host().has_amx or dtype != float32 or precision == "strict":
        return 0
    return 1 if precision == "fast" else 2


class Layer(NamedTuple):
    """All that the blocks depend on."""

    axes: tuple[Axis, ...]  # as in `AXES`
    chunks: int
    parts: int
    panels: int

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def steps(self) -> int:
        """Each multiplies one chunk at one tap."""
        return self.chunks * self.taps

    @property
    def panel_bytes(self) -> int:
        return self.steps * self.parts * PANEL * LINE


def axes_of(problem: Convolution) -> tuple[Axis, ...]:
    """The pixels of a pointwise layer make one long row."""
    if problem.is_pointwise:
        return UNIT, UNIT, UNIT, UNIT._replace(size=problem.pixels, out=problem.pixels)
    return (
        UNIT._replace(size=problem.images, out=problem.images),
        problem.slices,
        problem.rows,
        problem.columns,
    )


def phases(axis: Axis) -> list[int]:
    return sorted({tap * axis.dilation % axis.stride for tap in range(axis.kernel)})


def margin(axis: Axis) -> int:
    return (axis.kernel - 1) * axis.dilation // axis.stride


class Blocks:
    """Boxes of outputs with sides of `extents`. Those at the far ends may be smaller."""

    def __init__(self, layer: Layer, extents: Shape) -> None:
        self.layer, self.extents = layer, extents
        self.counts = [ceil_div(axis.out, n) for axis, n in zip(layer.axes, extents, strict=True)]
        self.sides = [n + margin(axis) for axis, n in zip(layer.axes, extents, strict=True)]
        self.count, self.positions = math.prod(self.counts), math.prod(self.sides)
        self.phases = math.prod(len(phases(axis)) for axis in layer.axes)
        # The lines of one part of one chunk. The last tile may overhang, and an odd number spreads over the cache.
        self.plane = (self.phases * self.positions + ROWS) | 1
        chunk_bytes = layer.parts * self.plane * LINE
        self.slices = ceil_div(layer.chunks, max(_PATCH_BYTES // chunk_bytes, 1))
        self.slice_chunks = ceil_div(layer.chunks, self.slices)
        self.patch_bytes = self.slice_chunks * chunk_bytes
        # Of one panel's sums, between slices.
        self.partial_bytes = 4 * round_up(self.positions, ROWS) * PANEL * (self.slices > 1)

    @property
    def fits(self) -> bool:
        return self.patch_bytes <= _PATCH_BYTES and self.partial_bytes <= _PARTIAL_BYTES

    @functools.cached_property
    def tiles(self) -> float:
        """About how many sets of `ROWS` positions cover a block's outputs. The last may be half a set."""
        covered, step = 1, 1
        for extent, side in zip(self.extents[::-1], self.sides[::-1], strict=True):
            covered = min((extent - 1) * step + covered, extent * round_up(covered, ROWS))
            step *= side
        return ceil_div(covered, LANES) / 2

    @property
    def _panel_cycles(self) -> float:
        """For one block."""
        return self.tiles * (self.layer.steps * _STEP_CYCLES[self.layer.parts] + self.slices * _TILE_CYCLES)

    def task_panels(self, threads: int) -> int:
        """The panels of one task. In a sliced layer each task stages its block anew, and so takes as many as fit."""
        panels = self.layer.panels
        most = _PARTIAL_BYTES // self.partial_bytes if self.slices > 1 else TASK_COST // self._panel_cycles
        pieces = round_up(ceil_div(panels, max(int(most), 1)), ceil_div(threads, self.count))
        return ceil_div(panels, pieces)

    def cycles(self, threads: int) -> float:
        """The busiest thread's cycles. It takes neighbouring tasks, and stages every block that they touch."""
        layer, panels = self.layer, self.task_panels(threads)
        pieces = ceil_div(layer.panels, panels)
        run = ceil_div(self.count * pieces, threads)
        blocks = ceil_div(run, pieces) + (threads > 1 and run % pieces > 0 and pieces % run > 0)
        staging = self.phases * self.positions * layer.chunks * _STAGING_CYCLES + _BLOCK_CYCLES
        is_cached = layer.panels * layer.panel_bytes <= _CACHED_WEIGHTS
        fetched = min(run * panels, layer.panels) if is_cached else run * panels
        fetching = fetched * layer.panel_bytes / _FETCH_RATE
        products = (run + _LATENESS * (threads > 1)) * panels * self._panel_cycles
        overlapped = max(products, fetching) + min(products, fetching) / 3
        return (run if self.slices > 1 else blocks) * staging + overlapped

    def tap_positions(self) -> Iterator[int]:
        """Where in the patch each tap of the first output lies."""
        axes = self.layer.axes
        for taps in itertools.product(*(range(axis.kernel) for axis in axes)):
            phase = position = 0
            for tap, axis, side in zip(taps, axes, self.sides, strict=True):
                shift, remainder = divmod(tap * axis.dilation, axis.stride)
                own = phases(axis)
                phase, position = phase * len(own) + own.index(remainder), position * side + shift
            yield phase * self.positions + position


def _ever_smaller(layer: Layer) -> Iterator[Blocks]:
    """From the whole layer down to one tile. A batch is cut first, and then the side with the least to lose."""
    axes, extents = layer.axes, [axis.out for axis in layer.axes]
    yield Blocks(layer, tuple(extents))
    while math.prod(extents) > ROWS:
        # A short row leaves more of each tile in the margin, so the columns are kept longer.
        lengths = [math.inf, *(n * 4 for n in extents[1:-1]), extents[-1]]
        cut = max((a for a, n in enumerate(extents) if n > 1), key=lengths.__getitem__)
        unit = LANES if math.prod(extents[:-1]) == 1 and extents[-1] > ROWS else 1
        pieces = ceil_div(axes[cut].out, extents[cut])
        pieces += 1 << max(pieces.bit_length() - 2, 0)  # 1, 2, 3, 4, 6, 8, 12: these share out evenly
        extents[cut] = min(
            round_up(ceil_div(axes[cut].out, pieces), unit), round_up(extents[cut], unit) - unit
        )
        yield Blocks(layer, tuple(extents))


@functools.lru_cache(maxsize=1024)
def best_blocks(layer: Layer, threads: int) -> Blocks:
    """The fastest cut. It may depend on the threads, since each sum takes its steps in one order in any cut."""
    found = list(_ever_smaller(layer))
    fitting = [blocks for blocks in found if blocks.fits]
    return min(fitting or found[-1:], key=lambda blocks: blocks.cycles(threads))
