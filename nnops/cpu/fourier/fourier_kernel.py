"""Fourier transforms of many lines at once, one line in each lane, so that no butterfly needs a shuffle.

A task copies its lines to scratch memory, where slot i holds a vector of real parts and then one of imaginary parts.
Tables say which vector each number goes to, and comes back from. They put the points in digit-reversed order, so the
mixed-radix Cooley-Tukey passes work in place. A real signal counts as a complex one of half its length, and one more
pass separates the spectra of its even and odd points.

A length with a large prime factor takes Bluestein's algorithm: a convolution with a chirp, by two longer transforms.
That is three rounds, each of which multiplies the points by a table while it moves them to other slots.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops.cpu.codegen.blocks import interleaved, transposed_square
from nnops.cpu.codegen.complex import Complex
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.fourier.passes import RADICES

_AHEAD = 12  # points. Lines that lie side by side are read with a stride that the hardware doesn't follow.


def _even_butterfly(x: Sequence[Complex]) -> list[Complex]:
    n, evens, odds = len(x), _butterfly(x[::2]), _butterfly(x[1::2])
    for k in range(1, n // 2):
        angle = -2 * math.pi * k / n
        odds[k] = odds[k].over_i() if 4 * k == n else odds[k].times(math.cos(angle), math.sin(angle))
    return [*map(Complex.plus, evens, odds), *map(Complex.minus, evens, odds)]


def _odd_butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Points j and n - j share their cosines and sines, and so do the results k and n - k."""
    n, half = len(x), range(1, (len(x) + 1) // 2)
    sums, differences = {j: x[j].plus(x[-j]) for j in half}, {j: x[j].minus(x[-j]) for j in half}
    result = [x[0]] * n
    for k in half:
        result[0] = result[0].plus(sums[k])
        angle = 2 * math.pi * k / n
        cosines, sines = x[0], Complex(*(part * math.sin(angle) for part in differences[1]))
        for j in half:
            cosines = cosines.plus_multiple(sums[j], math.cos(j * angle))
            sines = sines.plus_multiple(differences[j], math.sin(j * angle)) if j > 1 else sines
        result[k], result[-k] = cosines.plus(sines.over_i()), cosines.minus(sines.over_i())
    return result


def _butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The forward transform of a few points."""
    return _odd_butterfly(x) if len(x) % 2 else _even_butterfly(x)


class Slots:
    def __init__(self, real: Pointer, imag: Pointer, lanes: int) -> None:
        self._parts, self._lanes = (real, imag), lanes

    def __getitem__(self, slot: Value) -> Complex:
        return Complex(*((part + slot * (2 * self._lanes)).load(self._lanes) for part in self._parts))

    def __setitem__(self, slot: Value, z: Complex) -> None:
        for part, value in zip(self._parts, z, strict=True):
            (part + slot * (2 * self._lanes)).store(value)


class _Side:
    """A task's lines in the input or the output. `geometry` is a `passes.Side`. `table` has each real's vector."""

    def __init__(
        self, array: Pointer, geometry: Pointer, table: Pointer, stack: Value, first: Value, lines: Value
    ) -> None:
        self.width, self.reals, stack_step, self.line_step, self.point_step = (geometry[i] for i in range(5))
        self.start = array + (stack * stack_step + first * self.line_step)
        self.table = table
        self.lines = lines

    def visit(
        self,
        lanes: int,
        block: Callable[[list[Pointer], Value, Mask], None],
        point: Callable[[Pointer, Value, list[Value]], None],
    ) -> None:
        """Call `block` on square blocks of reals if lines are contiguous, and else `point` for each point."""
        with either(self.point_step.equals(self.width)) as (along, across):
            with along:
                rows = [self.start + minimum(self.lines - 1, lane) * self.line_step for lane in range(lanes)]
                masked_vectors(
                    self.reals, lanes, lambda j, _, mask: block([row + j for row in rows], j, mask)
                )
            with across:
                for width in (1, 2):
                    count = convert(self.lines * width, int32)
                    masks = [lane_numbers(lanes) + part * lanes < count for part in range(width)]
                    with when(self.width.equals(width)), loop(0, self.reals // width) as i:
                        place = self.start + i * self.point_step
                        for part in range(width):
                            (place + (self.point_step * _AHEAD + part * lanes)).prefetch(2)
                        point(place, i * width, masks)


def _load(side: _Side, scratch: Pointer, lanes: int) -> None:
    def keep(j: Value, vectors: Sequence[Value]) -> None:
        for offset, vector in enumerate(vectors):
            (scratch + side.table[j + offset]).store(vector)

    def block(rows: list[Pointer], j: Value, mask: Mask) -> None:
        keep(j, transposed_square([row.load(lanes, mask) for row in rows]))

    def point(place: Pointer, j: Value, masks: list[Value]) -> None:
        vectors = [(place + part * lanes).load(lanes, mask) for part, mask in enumerate(masks)]
        if len(vectors) == 2:
            vectors = [vectors[0].shuffle(range(part, 2 * lanes, 2), vectors[1]) for part in (0, 1)]
        keep(j, vectors)

    side.visit(lanes, block, point)


def _store(side: _Side, scratch: Pointer, lanes: int, scale: Value) -> None:
    def kept(j: Value, count: int) -> list[Value]:
        return [(scratch + side.table[j + offset]).load(lanes) * scale for offset in range(count)]

    def block(rows: list[Pointer], j: Value, mask: Mask) -> None:
        # Spare lanes go to the last line too, so that line's own values are stored after them.
        for row, vector in reversed(list(zip(rows, transposed_square(kept(j, lanes)), strict=True))):
            row.store(vector, mask)

    def point(place: Pointer, j: Value, masks: list[Value]) -> None:
        vectors = kept(j, len(masks))
        for part, vector in enumerate(interleaved(*vectors) if len(vectors) == 2 else vectors):
            (place + part * lanes).store(vector, masks[part])

    side.visit(lanes, block, point)


def _pass(slots: Slots, radix: int, span: Value, points: Value, twiddles: Pointer, splits: bool) -> None:
    """Joins each `radix` neighbouring transforms of length `span`, or `splits` a signal into as many to transform."""
    with loop(0, points, span * radix) as first, loop(0, span) as k:
        places, factors = [first + k + span * j for j in range(radix)], twiddles + k * (2 * (radix - 1))

        def turned(x: list[Complex]) -> list[Complex]:
            return [x[0], *(z.times(factors[2 * j], factors[2 * j + 1]) for j, z in enumerate(x[1:]))]

        x = [slots[place] for place in places]
        for place, z in zip(places, turned(_butterfly(x)) if splits else _butterfly(turned(x)), strict=True):
            slots[place] = z


def _mix_pairs(slots: Slots, count: Value, pairs: Pointer, factors: Pointer) -> None:
    """Between a real signal's spectrum and that of the half-length complex signal, in either direction."""
    with loop(0, count) as k:
        own, partner, partner_to = (pairs[k * 3 + i] for i in range(3))
        a, b = slots[own], slots[partner].conjugate()
        even, odd = a.plus(b), a.minus(b).times(factors[k * 2], factors[k * 2 + 1])
        slots[partner_to] = even.minus(odd).conjugate()
        slots[own] = even.plus(odd)


def all_passes(
    slots: Slots, count: Value, radices: Pointer, points: Value, twiddles: Pointer, splits: bool = False,
    possible: Sequence[int] = RADICES,
) -> None:  # fmt: skip
    """A transform from the digit-reversed order to the natural one or, if it `splits`, the other way."""
    span = Variable(points if splits else constant(1))
    with loop(0, count) as number:
        radix = radices[count - 1 - number if splits else number]
        shorter = span.value // radix if splits else span.value
        for each in possible:
            with when(radix.equals(each)):
                _pass(slots, each, shorter, points, twiddles + (shorter - 1) * 2, splits)
        span.value = shorter if splits else shorter * radix


def transform(dtype: DType, lanes: int) -> Callable[..., None]:
    """`passes.Transforms` makes its tables."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, scale, twiddles, pair_factors, chirps, tile_turns, lane_turns = pointers(buffers, *[dtype] * 8)
        sides, loads, stores, zeros, radices, pairs, rounds, places = pointers(buffers + 8, *[int64] * 8)
        scratch, zero = scratch_of(p, buffers, 16, worker, dtype), constant(0, dtype, lanes)
        stack, tile = task // p.tiles, task % p.tiles
        lines = stack, tile * lanes, minimum(p.lines - tile * lanes, lanes)

        def directed(first: Value) -> Slots:
            """With the real and imaginary parts exchanged, the forward transform is the inverse one."""
            real, imag = (scratch + (first * 2 + (p.is_inverse ^ part)) * lanes for part in (0, 1))
            return Slots(real, imag, lanes)

        _load(_Side(x, sides, loads, *lines), scratch, lanes)
        with loop(0, p.zeros) as i:
            (scratch + zeros[i]).store(zero)
        slots = Slots(scratch, scratch + lanes, lanes)
        _mix_pairs(slots, p.pairs_before, pairs, pair_factors)

        with loop(0, p.rounds) as number:
            source, target, moved, filled, passes = (rounds[number * 5 + i] for i in range(5))
            before, after, first = directed(source), directed(target), number * p.padded
            with loop(0, moved) as k:
                after[places[first + k]] = before[k].times(*(chirps[(first + k) * 2 + i] for i in (0, 1)))
            with loop(moved, filled) as k:
                after[places[first + k]] = Complex(zero, zero)
            all_passes(after, passes, radices, p.padded, twiddles)

        _mix_pairs(slots, p.pairs_after, pairs, pair_factors)
        with loop(0, p.turns) as k:  # the twiddles between the two halves of a long transform
            results, of_tile = directed(constant(0)), tile_turns + (tile * p.turns + k) * 2
            of_lanes = Slots(lane_turns, lane_turns + lanes, lanes)[k]
            results[k] = results[k].times(*of_lanes).times(of_tile[0], of_tile[1])
        _store(_Side(y, sides + 5, stores, *lines), scratch, lanes, scale[0])

    return kernel
