"""Convolution by overlap-save. A task transforms a tile, multiplies it by the filter's spectrum, and goes back.

A tile is a matrix of complex numbers. Two neighbouring tiles of a real image are its real and imaginary parts, which a
real filter keeps apart. A stretch of one line is folded into the matrix's rows, and then twiddles between the two
directions make the whole a transform in one dimension (the four-step algorithm).

In scratch memory a tile is a row of *strips*, each a vector wide, so a strip's columns need no shuffles.
For the other direction, a vector's height of rows at a time is transposed into a *band*. The way there is by
decimation in frequency and the way back by decimation in time, so the spectrum can stay in digit-reversed order.
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops.cpu.codegen.blocks import interleaved, transposed_square
from nnops.cpu.codegen.complex import Complex
from nnops.cpu.codegen.functions import convert, maximum, minimum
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
    select,
    when,
)
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.fourier.fourier_kernel import Slots, all_passes

_RADICES = (8, 4)


def _transform(slots: Slots, points: Value, radices: Pointer, twiddles: Pointer, splits: bool) -> None:
    """`radices` starts with their number."""
    all_passes(slots, radices[0], radices + 1, points, twiddles, splits, _RADICES)


class _Stretch:
    """The elements from `low` up to `high` of a row that starts at `start`. Each has `parts` real numbers."""

    def __init__(self, start: Pointer, low: Value, high: Value, parts: int, lanes: int) -> None:
        self._start, self._low, self._high, self._parts, self._lanes = start, low, high, parts, lanes

    def _access(self, column: Value, move: Callable[[Pointer, Value | None], None]) -> None:
        place, lanes = self._start + column * self._parts, self._lanes
        with either((column >= self._low) & (column + lanes <= self._high)) as (whole, partial):
            with whole:
                move(place, None)
            with partial:
                low, high = (
                    convert(minimum(maximum(end - column, 0), lanes), int32)
                    for end in (self._low, self._high)
                )
                numbers = lane_numbers(lanes * self._parts) // self._parts
                move(place, (numbers >= low) & (numbers < high))

    def load(self, column: Value) -> Value:
        count = self._lanes * self._parts
        found = Variable(constant(0, self._start.dtype, count))
        self._access(column, lambda place, mask: setattr(found, "value", place.load(count, mask)))
        return found.value

    def store(self, column: Value, vector: Value) -> None:
        self._access(column, lambda place, mask: place.store(vector, mask))


def overlap_save(dtype: DType, lanes: int, is_complex: bool) -> Callable[..., None]:
    """With `p.is_spectrum`, its input is the filter, and it stops halfway to leave the scaled spectrum."""
    parts, slot = 1 + is_complex, 2 * lanes

    def slots_at(start: Pointer, is_inverse: bool = False) -> Slots:
        """With the real and imaginary parts exchanged, the forward transform is the inverse one."""
        return Slots(start + lanes, start, lanes) if is_inverse else Slots(start, start + lanes, lanes)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, spectrum, down_radices, down_twiddles, across_radices, across_twiddles, turns = pointers(
            buffers, dtype, dtype, dtype, int64, dtype, int64, dtype, dtype
        )
        tile = scratch_of(p, buffers, 8, worker, dtype)
        pitch = (p.rows + 1) * slot  # an odd number of slots, to spread the strips over the cache
        strips, is_folded, is_spectrum = p.columns // lanes, p.is_folded > 0, p.is_spectrum > 0
        band, image = tile + strips * pitch, task // p.pairs
        numbers = [task % p.pairs] if is_complex else [task % p.pairs * 2, task % p.pairs * 2 + 1]
        corners = [(n // p.tiles_across * p.hop_down, n % p.tiles_across * p.hop_across) for n in numbers]

        def offsets(row: Value) -> tuple[Value, Value]:
            """How far down and across the image a row of the tile lies from its first."""
            return select(is_folded, 0, row), select(is_folded, row * p.columns, 0)

        def load_row(row: Value) -> None:
            (down, across), stretches = offsets(row), []
            for index, (top, left) in enumerate(corners):
                i, j = top - p.top + down, left - p.left + across
                exists = i.below(p.height) & ~is_spectrum if index else i.below(p.height)
                start = x + ((image * p.height + i) * p.width + j) * parts
                stretches.append(_Stretch(start, -j, select(exists, p.width - j, -j), parts, lanes))
            with loop(0, strips) as strip:
                vectors = [stretch.load(strip * lanes) for stretch in stretches]
                if is_complex:
                    vectors = [vectors[0].shuffle(range(part, slot, 2)) for part in (0, 1)]
                slots_at(tile + strip * pitch)[row] = Complex(*vectors)

        def store_row(row: Value) -> None:
            """The first rows and columns have been wrapped around to, and are dropped."""
            (down, across), stretches = offsets(row), []
            for top, left in corners:
                i, j = top + down - p.taps_down + 1, left + across - p.taps_across + 1
                end = select((i >= top) & (i < p.out_height), p.out_width, left)
                start = y + ((image * p.out_height + i) * p.out_width + j) * parts
                stretches.append(_Stretch(start, left - j, end - j, parts, lanes))
            with loop(0, strips) as strip:
                z = slots_at(tile + strip * pitch)[row]
                if is_complex:
                    low, high = interleaved(*z)
                    stretches[0].store(strip * lanes, low.shuffle(range(slot), high))
                else:
                    for stretch, vector in zip(stretches, z, strict=True):
                        stretch.store(strip * lanes, vector)

        def transform_columns(is_inverse: bool) -> None:
            with loop(0, strips) as strip:
                slots = slots_at(tile + strip * pitch, is_inverse)
                factors = slots_at(turns + strip * p.rows * slot)
                if not is_inverse:
                    _transform(slots, p.rows, down_radices, down_twiddles, True)
                with when(is_folded), loop(0, p.rows) as row:
                    slots[row] = slots[row].times(*factors[row])
                if is_inverse:
                    _transform(slots, p.rows, down_radices, down_twiddles, False)

        def transpose(top: Value, into_band: bool) -> None:
            with loop(0, strips) as strip, loop(0, slot, lanes) as part:
                places = tile + strip * pitch + top * slot + part, band + strip * (lanes * slot) + part
                source, to = places if into_band else places[::-1]
                for i, vector in enumerate(
                    transposed_square([(source + i * slot).load(lanes) for i in range(lanes)])
                ):
                    (to + i * slot).store(vector)

        def filter_band(top: Value) -> None:
            slots, response = slots_at(band), slots_at(spectrum + top * p.columns * 2)
            transpose(top, True)
            _transform(slots, p.columns, across_radices, across_twiddles, True)
            with either(is_spectrum) as (keep, multiply):
                with keep, loop(0, p.columns) as k:
                    response[k] = Complex(*(part / convert(p.rows * p.columns, dtype) for part in slots[k]))
                with multiply:
                    with loop(0, p.columns) as k:
                        slots[k] = slots[k].times(*response[k])
                    _transform(slots_at(band, True), p.columns, across_radices, across_twiddles, False)
                    transpose(top, False)

        with loop(0, p.rows) as row:
            load_row(row)
        transform_columns(False)
        with loop(0, p.rows, lanes) as top:
            filter_band(top)
        with when(~is_spectrum):
            transform_columns(True)
            with loop(0, p.rows) as row:
                store_row(row)

    return kernel
