"""How an axis of a Dask array is cut for an operator, and how a task assembles its input from chunks.

Each task computes one chunk of the result from one *block* of the input. Along each axis the block is a `Piece`,
which is made of `Part`s of neighbouring input chunks. The parts that come from the neighbours are the halo.
"""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import zeros
from nnops._api.host import host_view
from nnops._api.manipulation import along
from nnops._base.operand import Shape
from nnops._base.tensor import HostArray

Chunk: TypeAlias = Array | HostArray
Selector: TypeAlias = range | tuple[int, ...]  # consecutive positions, or those that padding repeats


class Part(NamedTuple):
    """Some positions of one chunk, and where they start in a piece."""

    chunk: int
    selector: Selector
    start: int

    @property
    def target(self) -> range:
        return range(self.start, self.start + len(self.selector))


class Piece(NamedTuple):
    """The stretch of an axis that one chunk of the result reads. Positions that no part covers are zero padding."""

    parts: tuple[Part, ...]
    length: int
    out: int | None  # the size of the result's chunk, or None if only the operator knows
    option: Any = None  # an option that differs between pieces, such as a pooling's padding


class Chunks:
    """The chunks along one axis."""

    def __init__(self, sizes: Shape) -> None:
        self.sizes, self.edges = sizes, [0, *itertools.accumulate(sizes)]
        self.size = self.edges[-1]

    def holding(self, position: int) -> int:
        return min(bisect.bisect_right(self.edges, position), len(self.sizes)) - 1

    def run(self, first: int, stop: int, start: int = 0) -> list[Part]:
        """The parts that cover positions `first` to `stop`, placed from `start` in their piece.

        There is always at least one, even if it is empty: a task takes its block's kind of array and device from it.
        """
        parts = []
        for chunk in range(self.holding(first), self.holding(max(first, stop - 1)) + 1):
            edge = self.edges[chunk]
            low, high = max(first, edge), min(stop, self.edges[chunk + 1])
            parts.append(Part(chunk, range(low - edge, high - edge), start + low - first))
        return parts

    def scattered(self, positions: Iterable[int], start: int) -> list[Part]:
        parts = []
        for chunk, group in itertools.groupby(positions, self.holding):
            parts.append(Part(chunk, tuple(position - self.edges[chunk] for position in group), start))
            start += len(parts[-1].selector)
        return parts

    def stretch(self, first: int, stop: int, out: int | None, option: Any = None) -> Piece:
        return Piece(tuple(self.run(first, stop)), stop - first, out, option)

    def each(self) -> list[Piece]:
        """One piece for each chunk, for an axis along which positions don't affect each other."""
        return [Piece((Part(chunk, range(n), 0),), n, n) for chunk, n in enumerate(self.sizes)]


def as_chunk(value: Any) -> Chunk:
    return value if type(value) is Array else host_view(value)


def shape_of(value: Any) -> Shape:
    """With query planning, a Dask array refuses `np.shape`."""
    return tuple(value.shape if hasattr(value, "shape") else np.shape(value))


def _slices(runs: Sequence[Selector]) -> tuple[slice, ...]:
    return tuple(slice(run.start, run.stop) if type(run) is range else slice(None) for run in runs)


def select(chunk: Chunk, selectors: Sequence[Selector]) -> Chunk:
    key: tuple[Any, ...] = (*_slices(selectors), ...)
    chunk = as_chunk(chunk)[key]
    for axis, selector in enumerate(selectors):
        if type(selector) is tuple:
            chunk = chunk[along(axis, list(selector))]
    return chunk


def halo(chunk: Chunk, selectors: Sequence[Selector]) -> Chunk:
    """A copy, since a view would keep its whole chunk in memory."""
    return select(chunk, selectors).copy()


def assemble(shape: Shape, targets: Sequence[Sequence[range]], *parts: Chunk) -> Chunk:
    first = as_chunk(parts[0])
    if len(parts) == 1 and first.shape == shape:
        return first
    block: Chunk = (
        zeros(shape, dtype=first.dtype, device=first.device)
        if type(first) is Array
        else np.zeros(shape, first.dtype)
    )
    for target, part in zip(targets, parts, strict=True):
        block[_slices(target)] = as_chunk(part)
    return block
