"""One launch of `fourier_kernel.py`: its tables, and the sizes of its tasks."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, int64
from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel

RADICES = (8, 4, 2, 3, 5, 7, 11, 13)


def factors(length: int) -> list[int] | None:
    """The radix of each pass, if the kernel has them all."""
    found = []
    for radix in RADICES:
        while length % radix == 0 and not (radix == 8 and length & -length == 16):  # 4 x 4 beats 8 x 2
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def lanes_of(dtype: DType) -> int:
    return target.host().vector_bytes // dtype.itemsize


class Side(NamedTuple):
    """Where the lines lie, in real numbers. Either a line's points are adjacent, or a point's lines are."""

    width: int  # 2 for complex numbers
    reals: int  # of each line, to read or to write
    stack_step: int
    line_step: int
    point_step: int


def _roots(numerators: HostArray, denominator: int) -> HostArray:
    return np.exp(-2j * np.pi * (numerators % denominator / denominator))


class Transforms:
    """Of `lines` lines in each of `stacks` stacks. A real side may be the source of a forward transform, or the target
    of an inverse one of even length.

    With a `whole` length, these are the first half of that longer transform: point k of line n is then turned by
    k * n / whole of a circle.
    """

    def __init__(
        self,
        dtype: DType,
        length: int,
        is_inverse: bool,
        scale: float,
        sides: tuple[Side, Side],
        stacks: int,
        lines: int,
        whole: int = 0,
    ) -> None:
        self._dtype, self._length, self._is_inverse, self._scale = dtype, length, is_inverse, scale
        self._sides, self._whole, self._lanes = sides, whole, lanes_of(dtype)
        self._is_halved = length % 2 == 0 and any(side.width == 1 for side in sides)
        self._points = points = length // 2 if self._is_halved else length
        self._radices, self._tiles = factors(points) or [], ceil_div(lines, self._lanes)

        pairs = (points // 2 + 1) * self._is_halved
        sizes = dict(
            tiles=self._tiles, lines=lines, points=points, passes=len(self._radices), is_inverse=int(is_inverse),
            zeros=self._loaded_and_zeroed[1].size, pairs_before=pairs * is_inverse,
            pairs_after=pairs * (not is_inverse), turns=points if whole else 0,
        )  # fmt: skip
        tasks = stacks * self._tiles
        cost = tasks * points * (30 + 8 * len(self._radices))
        scratch = 2 * (points + 2) * self._lanes * dtype.itemsize
        self.kernel = Kernel(
            "fourier.transform", dict(dtype=dtype, lanes=self._lanes), sizes, tasks, cost, scratch
        )

    @cached_property
    def _slots(self) -> HostArray:
        """Where each point starts out. A real signal's spectrum has one more than the passes take."""
        places = np.arange(self._points).reshape(self._radices[::-1]).T.ravel()
        return np.append(places, self._points)

    @cached_property
    def _loaded_and_zeroed(self) -> tuple[HostArray, HostArray]:
        """The vector that each real number of a line goes to, and the vectors that get none."""
        source, spare = self._sides[0], 2 * self._points + 2
        is_spectrum = self._is_halved and self._is_inverse
        needed = (2 * self._slots[: self._points + is_spectrum, None] + (0, 1)).ravel()
        loaded = (needed[::2] if source.width == 1 and not self._is_halved else needed)[: source.reals].copy()
        if is_spectrum:  # its two ends count as real
            loaded[np.isin(loaded, (1, needed[-1]))] = spare
        return loaded, np.setdiff1d(needed, loaded)

    def _reals(self, numbers: HostArray) -> HostArray:
        return np.ascontiguousarray(numbers).view(np.float64).astype(self._dtype)

    def _twiddles(self) -> HostArray:
        """Those of a pass begin at its span less one."""
        parts, span = [np.zeros(0, complex)], 1
        for radix in self._radices:
            parts.append(_roots(np.outer(np.arange(span), np.arange(1, radix)), span * radix).ravel())
            span *= radix
        return self._reals(np.concatenate(parts))

    def _pairs(self) -> tuple[HostArray, HostArray]:
        """The slots that each pair of frequencies reads and writes, and its factor."""
        k = np.arange(self._points // 2 + 1)
        partner, turns = self._points - k, -1j * _roots(k, self._length)
        if self._is_inverse:
            return self._slots[np.stack([k, partner, partner], 1)], self._reals(turns.conj())
        return np.stack([k, partner % self._points, partner], 1), self._reals(turns)

    def _turns(self) -> tuple[HostArray, HostArray]:
        """As two factors: one for the first line of each tile, and one for each lane."""
        k, whole = np.arange(self._points if self._whole else 0), self._whole or 1
        of_tiles = _roots(np.outer(np.arange(self._tiles) * self._lanes, k), whole)
        of_lanes = _roots(np.outer(k, np.arange(self._lanes)), whole)
        return self._reals(of_tiles), np.stack([of_lanes.real, of_lanes.imag], 1).astype(self._dtype)

    @cached_property
    def _tables(self) -> list[HostArray]:
        (loaded, zeroed), (pairs, pair_factors) = self._loaded_and_zeroed, self._pairs()
        spares = [2 * self._points + 2] * self._lanes  # for the rest of the last block
        loads, stores = (np.append(table, spares) for table in (loaded, np.arange(self._sides[1].reals)))
        scale = np.array([self._scale / (2 if self._is_halved and not self._is_inverse else 1)], self._dtype)
        integers = (
            self._sides,
            loads * self._lanes,
            stores * self._lanes,
            zeroed * self._lanes,
            self._radices,
            pairs,
        )
        floats = scale, self._twiddles(), pair_factors, *self._turns()
        return [*floats, *(np.array(table, int64) for table in integers)]

    def __call__(self, out: HostArray, x: HostArray) -> None:
        self.kernel(out, x, *self._tables)


def near_root(length: int) -> int:
    """The largest divisor up to the square root."""
    return next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
