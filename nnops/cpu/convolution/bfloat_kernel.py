"""Splitting float32 numbers into bfloat16 parts, and summing the parts' products in AMX's registers.

Each part is what the earlier ones left over, rounded to 8 bits. So two parts keep 16 bits, and three keep all 24.
A 32-bit word holds the same part of two channels, 16 apart, which takes no shuffle. Inputs and weights pair their
channels alike, and that is all that a dot product needs.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, float32, uint32
from nnops.cpu.codegen.amx import TileRegisters
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    loop,
    loop_while,
    pointers,
    select,
    when,
)
from nnops.cpu.convolution.amx_blocks import LANES, LINE, PANEL, ROWS
from nnops.cpu.matmul.panels_kernel import Matrix

_HALF_STEP, _HIGH_BITS = 0x8000, 0xFFFF0000
_HUGE = 2.0**127  # from here on, rounding up could give an infinity
_TINY = 2.0**-48  # the last parts of two numbers of this size still have a normal product
_SAMPLE = 4096  # numbers
# By the number of parts: which parts of the input and of the weights are multiplied. The products that are left out
# are as small as the last parts' rounding. Neighbours share an operand, which so stays in its registers.
_PRODUCTS = {1: [(0, 0)], 2: [(1, 0), (0, 0), (0, 1)], 3: [(2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (0, 0)]}
_X_REGISTERS, _W_REGISTERS = (4, 5), (6, 7)  # the first four hold the sums


def load_floats(source: Pointer, remaining: Value) -> Value:
    """A vector, with zeros from lane `remaining` on."""
    return convert(source.load(LANES, first_lanes(remaining, LANES)), float32)


def _any_exceeds(matrix: Matrix, rows: Value, columns: Value, least: float) -> Value:
    """In magnitude. The search ends at the first that does."""
    row, column, is_found = Variable(constant(0)), Variable(constant(0)), Variable(rows < 0)
    width = select(matrix.column_step.equals(1), LANES, 1)
    with loop_while(lambda: ~is_found.value & (row.value < rows)):
        values = load_floats(matrix.at(row.value, column.value), minimum(columns - column.value, width))
        is_found.value = (values.call("fabs") > least).any()
        goes_on = column.value + width < columns
        row.value, column.value = row.value + select(goes_on, 0, 1), select(goes_on, column.value + width, 0)
    return is_found.value


def gain_for(matrix: Matrix, rows: Value, columns: Value) -> Value:
    """A power of two to multiply a whole operand by. It is 1 unless all of it is tiny.

    AMX takes denormal parts and products for zeros, which matters only beside no larger ones. An operand of zeros is
    told by a sample of its rows, so that no common one is read twice.
    """
    spacing, gain = rows * columns // _SAMPLE + 1, Variable(constant(1, float32))
    sample = matrix._replace(row_step=matrix.row_step * spacing)
    with when(_any_exceeds(sample, (rows + spacing - 1) // spacing, columns, 0)):
        gain.value = select(_any_exceeds(matrix, rows, columns, _TINY), gain.value, 1 / _TINY)
    return gain.value


def undo_gain(sums: Pointer, gain: Value) -> None:
    with when(gain > 1), loop(0, ROWS * PANEL, LANES) as index:
        (sums + index).store((sums + index).load(LANES) / gain)


def store_parts(
    to: Pointer,
    step: Value,
    parts: Value | int,
    pair: Sequence[Value],
    gain: Value | None = None,
    is_bounded: bool = False,
) -> None:
    """Store a vector of words for each part of two vectors, `step` apart. Bounded numbers are finite, and not huge.

    An infinity or a NaN goes into the last part, which meets only the first part of the other operand. Its earlier
    parts are ones of its sign. So its products sum to what one plain product would give.
    """
    pair = [x if gain is None else x * gain for x in pair]
    is_unusual = [~(x.call("fabs") < _HUGE) for x in pair]

    def usual(rest: Value, index: int, part: Value) -> Value:
        return rest.view(uint32) + _HALF_STEP

    def careful(rest: Value, index: int, part: Value) -> Value:
        waits = ~(rest.call("fabs") < math.inf) & (part + 1 < parts)
        rest = select(rest.equals(rest), rest, math.nan)  # a NaN whose bits survive truncation
        kept = select(waits, rest.like(1).call("copysign", rest), rest).view(uint32)
        return select(is_unusual[index], kept, kept + _HALF_STEP)

    def store(rounded: Callable[[Value, int, Value], Value], unroll: int) -> None:
        rests = list(map(Variable, pair))
        with loop(0, parts, unroll=unroll) as part:
            low, high = (rounded(rest.value, i, part) & _HIGH_BITS for i, rest in enumerate(rests))
            (to + part * step).store(low >> 16 | high)
            for rest, taken in zip(rests, (low, high), strict=True):
                rest.value -= taken.view(float32)

    unroll = parts if isinstance(parts, int) else 1
    if is_bounded:
        store(usual, unroll)
        return
    with either((is_unusual[0] | is_unusual[1]).any()) as (rarely, usually):
        with rarely:
            store(careful, 1)
        with usually:
            store(usual, unroll)


def zero_sums(registers: TileRegisters) -> None:
    for register in range(4):
        registers.zero(register)


def add_products(
    registers: TileRegisters,
    x: Pointer,
    x_part: Value,
    w: Pointer,
    rows: Value,
    parts: int,
    dtype: DType,
) -> None:
    """One chunk of 16 or 32 `rows`, by one of a panel. The parts of `x` are `x_part` bytes apart.

    A register is loaded just before its first use.
    """
    with either(rows > LANES) as branches:
        for branch, halves in zip(branches, (2, 1), strict=True):
            held: dict[int, int] = {}
            with branch:
                for (x_index, w_index), row, column in itertools.product(
                    _PRODUCTS[parts], range(halves), range(2)
                ):
                    x_register, w_register = _X_REGISTERS[row], _W_REGISTERS[column]
                    if held.get(x_register) != x_index:
                        registers.load(x_register, x + x_part * x_index + row * LANES * LINE, LINE)
                    if held.get(w_register) != w_index:
                        registers.load(w_register, w + (w_index * PANEL + column) * LINE, 2 * LINE)
                    held |= {x_register: x_index, w_register: w_index}
                    registers.add_product(2 * row + column, x_register, w_register, dtype)


def _quarters(sums: Pointer) -> list[Pointer]:
    """Each register's part of a matrix of (ROWS, PANEL)."""
    return [sums + (row * PANEL + column) for row in (0, LANES) for column in (0, LANES)]


def load_sums(registers: TileRegisters, sums: Pointer) -> None:
    for register, quarter in enumerate(_quarters(sums)):
        registers.load(register, quarter, 2 * LINE)


def store_sums(registers: TileRegisters, sums: Pointer) -> None:
    for register, quarter in enumerate(_quarters(sums)):
        registers.store(register, quarter, 2 * LINE)


def split_weights() -> Callable[..., None]:
    """From panels of (taps, channels, filters) to (chunks, taps, parts, words of a chunk, filters), one to a task."""

    @emitted_kernel
    def kernel(panel: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        words, kept_gain, w = pointers(buffers, uint32, float32, float32)
        gain = gain_for(
            Matrix(w, constant(PANEL), constant(1)), p.panels * p.taps * p.channels, constant(PANEL)
        )
        with when(panel.equals(0)):
            kept_gain.store(gain)
        with loop(0, p.chunks) as chunk, loop(0, p.taps) as tap, loop(0, LANES) as row:
            source = w + (panel * p.taps + tap) * p.channels * PANEL
            step = (panel * p.chunks + chunk) * p.taps + tap
            channels = [chunk * (2 * LANES) + row + offset for offset in (0, LANES)]
            with loop(0, PANEL, LANES) as first:
                pair = [
                    select(
                        c < p.channels, (source + minimum(c, p.channels - 1) * PANEL + first).load(LANES), 0
                    )
                    for c in channels
                ]
                to = words + (step * p.parts * LANES + row) * PANEL + first
                store_parts(to, constant(LANES * PANEL), p.parts, pair, gain)

    return kernel
