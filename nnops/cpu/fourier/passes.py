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


def _padded(length: int) -> int:
    """The length that the passes take: its own, or one with small factors that has room for Bluestein's convolution."""
    if factors(length) is not None:
        return length
    odd = (1, 3, 5, 7, 9, 15, 25, 45, 125)
    return min(factor << (ceil_div(2 * length - 1, factor) - 1).bit_length() for factor in odd)


def lanes_of(dtype: DType) -> int:
    return target.host().vector_bytes // dtype.itemsize


class Side(NamedTuple):
    """Where the lines lie, in real numbers. Either a line's points are adjacent, or a point's lines are."""

    width: int  # 2 for complex numbers
    reals: int  # of each line, to read or to write
    stack_step: int
    line_step: int
    point_step: int


def roots(numerators: HostArray, denominator: int) -> HostArray:
    """exp(-2 pi i n / d). Quarter turns are taken out exactly, as a larger angle has a larger rounding error."""
    quarters = (8 * numerators + denominator) // (2 * denominator)
    rest = (4 * numerators - quarters * denominator) / denominator
    return np.asarray(np.exp(-0.5j * np.pi * rest) * np.array([1, -1j, -1, 1j])[quarters % 4])


def digit_reversed(radices: list[int]) -> HostArray:
    return np.arange(math.prod(radices)).reshape(radices[::-1]).T.ravel()


def twiddles(radices: list[int]) -> HostArray:
    """Those of a pass begin at its span less one."""
    parts, span = [np.zeros(0, complex)], 1
    for radix in radices:
        parts.append(roots(np.outer(np.arange(span), np.arange(1, radix)), span * radix).ravel())
        span *= radix
    return np.concatenate(parts)


class Transforms:
    """Of `lines` lines in each of `stacks` stacks. The source may be real. With `is_half_spectrum`, one side is a real
    signal and the other its spectrum up to the middle. An inverse transform then needs an even length.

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
        is_half_spectrum: bool = False,
    ) -> None:
        self._dtype, self._length, self._is_inverse, self._scale = dtype, length, is_inverse, scale
        self._sides, self._whole, self._lanes = sides, whole, lanes_of(dtype)
        self._is_halved = is_half_spectrum and length % 2 == 0
        self._points = points = length // 2 if self._is_halved else length
        self._padded = padded = _padded(points)
        self._radices, self._tiles = factors(padded) or [], ceil_div(lines, self._lanes)
        # For each: its source's first slot and its target's, the points to move, those to fill, and the passes.
        passes = len(self._radices)
        self._rounds = [(0, 0, 0, 0, passes)]
        if padded > points:
            self._rounds = [
                (0, padded, points, padded, passes),
                (padded, 0, padded, padded, passes),
                (0, 0, points, points, 0),
            ]

        pairs = (points // 2 + 1) * self._is_halved
        sizes = dict(
            tiles=self._tiles, lines=lines, padded=padded, rounds=len(self._rounds), is_inverse=int(is_inverse),
            zeros=self._loaded_and_zeroed[1].size, pairs_before=pairs * is_inverse,
            pairs_after=pairs * (not is_inverse), turns=points if whole else 0,
        )  # fmt: skip
        tasks = stacks * self._tiles
        slots = 2 * padded if padded > points else points + 2
        cost = tasks * slots * (30 + 8 * passes)
        scratch = 2 * slots * self._lanes * dtype.itemsize
        self.kernel = Kernel(
            "fourier.transform", dict(dtype=dtype, lanes=self._lanes), sizes, tasks, cost, scratch
        )

    @cached_property
    def _slots(self) -> HostArray:
        """Where each point starts out. A real signal's spectrum has one more than the passes take."""
        places = digit_reversed(self._radices) if self._padded == self._points else np.arange(self._points)
        return np.append(places, self._points)

    def _chirps(self) -> tuple[HostArray, HostArray]:
        """For each round of Bluestein's algorithm, the slot that each point moves to, and its factor."""
        points, padded = self._points, self._padded
        if padded == points:
            return np.zeros(0), np.zeros(0, self._dtype)
        k, reversed_digits = np.arange(padded), digit_reversed(self._radices)
        chirp, distances = roots(k * k, 2 * points), np.minimum(k, padded - k)
        spectrum = np.fft.fft(np.where(distances < points, chirp[distances].conj(), 0), norm="forward")
        # The forward transform of a reversed spectrum is its inverse one.
        slots = np.stack([reversed_digits, reversed_digits[-k], k])
        return slots, self._reals(np.stack([chirp, spectrum, chirp]))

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

    def _pairs(self) -> tuple[HostArray, HostArray]:
        """The slots that each pair of frequencies reads and writes, and its factor."""
        k = np.arange(self._points // 2 + 1)
        partner, turns = self._points - k, -1j * roots(k, self._length)
        if self._is_inverse:
            return self._slots[np.stack([k, partner, partner], 1)], self._reals(turns.conj())
        return np.stack([k, partner % self._points, partner], 1), self._reals(turns)

    def _turns(self) -> tuple[HostArray, HostArray]:
        """As two factors: one for the first line of each tile, and one for each lane."""
        k, whole = np.arange(self._points if self._whole else 0), self._whole or 1
        of_tiles = roots(np.outer(np.arange(self._tiles) * self._lanes, k), whole)
        of_lanes = roots(np.outer(k, np.arange(self._lanes)), whole)
        return self._reals(of_tiles), np.stack([of_lanes.real, of_lanes.imag], 1).astype(self._dtype)

    @cached_property
    def _tables(self) -> list[HostArray]:
        (loaded, zeroed), (pairs, pair_factors) = self._loaded_and_zeroed, self._pairs()
        spares = [2 * self._points + 2] * self._lanes  # for the rest of the last block
        loads, stores = (np.append(table, spares) for table in (loaded, np.arange(self._sides[1].reals)))
        scale = np.array([self._scale / (2 if self._is_halved and not self._is_inverse else 1)], self._dtype)
        places, chirps = self._chirps()
        integers = (
            self._sides,
            loads * self._lanes,
            stores * self._lanes,
            zeroed * self._lanes,
            self._radices,
            pairs,
            self._rounds,
            places,
        )
        floats = scale, self._reals(twiddles(self._radices)), pair_factors, chirps, *self._turns()
        return [*floats, *(np.array(table, int64) for table in integers)]

    def __call__(self, out: HostArray, x: HostArray) -> None:
        self.kernel(out, x, *self._tables)


def near_root(length: int) -> int:
    """The largest divisor up to the square root."""
    return next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
