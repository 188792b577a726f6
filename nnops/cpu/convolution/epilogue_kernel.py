"""The end of every convolution tile: add the bias, activate, and store."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnops._base.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import NotNan, convert, evaluate, maximum, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    loop_while,
    select,
    stack,
    target,
    when,
)
from nnops.cpu.convolution.quantized import Exact, Rescale
from nnops.cpu.convolution.quantized_kernel import Finish as Finish
from nnops.cpu.convolution.quantized_kernel import quantized_finisher

# The activation's further inputs: how many rows of the bias, whether a residual, and whether a tile can overhang it.
Extras: TypeAlias = tuple[int, bool, bool] | Rescale
NO_EXTRAS = 0, False, False
Row: TypeAlias = Value | int


class InMemory(NamedTuple):
    """A tile of sums with room for `rows`, of which `used` are to be finished. They take a run-time loop."""

    start: Pointer
    step: Value
    used: Value
    rows: int
    vectors: int
    lanes: int

    def each_row(self, body: Callable[[Sequence[Value], Row], None]) -> None:
        with loop(0, self.used) as row:
            start = self.start + row * self.step
            body([(start + i * self.lanes).load(self.lanes) for i in range(self.vectors)], row)


class InRegisters:
    """A tile of sums, as rows of vectors. Each row gets its own copy of the code that finishes it."""

    def __init__(self, values: Sequence[Sequence[Value]]) -> None:
        self._values = values
        self.rows, self.vectors, self.lanes = len(values), len(values[0]), values[0][0].lanes

    def each_row(self, body: Callable[[Sequence[Value], Row], None]) -> None:
        for row, values in enumerate(self._values):
            body(values, row)


Tile: TypeAlias = InRegisters | InMemory


def _parameters(p: Any, activation: Expr, operands: int) -> Callable[[int], list[Value]]:
    """The activation's inputs after its `operands`, as vectors of some width. The sizes hold their bits."""
    inputs = 1 + max((node.position for node in activation.nodes() if node.op == "input"), default=0)
    scalars = [_parameter(p, index, activation.dtype) for index in range(inputs - operands)]
    return lambda lanes: [NotNan(scalar.broadcast(lanes).raw, scalar.dtype) for scalar in scalars]


def _parameter(p: Any, index: int, dtype: DType) -> Value:
    return convert(getattr(p, f"parameter{index}"), np.dtype(f"i{dtype.itemsize}")).view(dtype)


def clamped(
    p: Any, rows: Sequence[Sequence[Value]], bias: Pointer, residual: Pointer, dtype: DType
) -> list[list[Value]]:
    """The epilogue that many layers share: the bias, then a residual, a lower and an upper bound, each if `p` has one.

    `rows` are consecutive pixels. Each step is one branch for them all, which costs next to nothing.
    """
    lanes, working = rows[0][0].lanes, rows[0][0].dtype
    shifts = [(bias + vector * lanes).load(lanes) for vector in range(len(rows[0]))]
    tile = [[Variable(total + shift) for total, shift in zip(row, shifts, strict=True)] for row in rows]
    with when(p.has_residual > 0):
        step = p.residual_pixel
        for index, row in enumerate(tile):
            start = residual + step * index
            for vector, total in enumerate(row):
                total.value += convert((start + vector * lanes).load(lanes), working)
    for index, (is_given, limit) in enumerate(((p.has_low, maximum), (p.has_high, minimum))):
        with when(is_given > 0):
            bound = NotNan(_parameter(p, index, working).broadcast(lanes).raw, working)
            for total in chain.from_iterable(tile):
                total.value = limit(total.value, bound)
    return [[convert(total.value, dtype) for total in row] for row in tile]


def activated(p: Any, activation: Expr, dtype: DType) -> Finish:
    """For sums that already hold their bias."""
    parameters = _parameters(p, activation, 1)
    return lambda row, pixel: [convert(evaluate(activation, x, *parameters(x.lanes)), dtype) for x in row]


def finisher(
    p: Any,
    activation: Expr,
    extras: Extras,
    exact: Exact | None,
    bias: Pointer,
    first: Value,
    dtype: DType,
    residual: tuple[Pointer, Value] | None = None,
) -> Finish:
    """The epilogue of a tile whose first lane is entry `first` of `bias`.

    `residual` is its address and the channel of the first lane. For `exact` sums, `bias` holds the table of terms
    that `QuantizedOperands.pack` makes.
    """
    if isinstance(extras, Rescale):
        parameters = _parameters(p, activation, 1 + (extras.residual is not None))
        return quantized_finisher(p, extras, activation, parameters, bias, first, dtype, residual)
    vectors, has_residual, is_masked = extras
    rows = [bias + first, *(bias + first + p.bias_row * (1 + row) for row in range(vectors))]
    channels, step = (p.residual_channels, p.residual_pixel) if has_residual else (constant(0),) * 2
    parameters = _parameters(p, activation, 1 + vectors + has_residual)

    def result(total: Value, at: int, pixel: Value) -> Value:
        shift, *others = ((row + at).load(total.lanes) for row in rows)
        if residual is not None and has_residual:
            base, channel = residual[0], residual[1] + at
            mask = first_lanes(channels - channel, total.lanes) if is_masked else None
            others.append(convert((base + pixel * step + channel).load(total.lanes, mask), total.dtype))
        return convert(evaluate(activation, total + shift, *others, *parameters(total.lanes)), dtype)

    return lambda row, pixel: [result(total, i * total.lanes, pixel) for i, total in enumerate(row)]


def fitting(remaining: Value, vectors: int, lanes: int) -> tuple[Value, Value | None]:
    """Whether a tile can go straight to a result with `remaining` filters, and the mask for its last vector if so."""
    if not target().has("avx512bw"):  # elsewhere masks are slow
        return remaining >= vectors * lanes, None
    in_last = remaining - (vectors - 1) * lanes
    return in_last > 0, first_lanes(in_last, lanes)


def store_rows(
    tile: Tile,
    finish: Finish,
    to: Pointer,
    step: Value,
    pixel: Callable[[Row], Value],
    last_mask: Value | None = None,
) -> None:
    def store_row(values: Sequence[Value], row: Row) -> None:
        start = to + step * row
        *whole, last = finish(values, pixel(row))
        for vector, value in enumerate(whole):
            (start + vector * tile.lanes).store(value)
        mask, before = last_mask, last.lanes - tile.lanes  # a quantized row comes as one vector
        if mask is not None and before:
            mask = mask.shuffle([*[tile.lanes] * before, *range(tile.lanes)], mask.like(1))
        (start + len(whole) * tile.lanes).store(last, mask)

    tile.each_row(store_row)


def store_tile(
    tile: Tile,
    finish: Finish,
    to: Pointer,
    row_step: Value,
    fits: Value,
    copy_out: Callable[[Pointer, Value], None],
    pixel: Callable[[Row], Value] = lambda row: constant(0),
    last_mask: Value | None = None,
) -> None:
    """Finish rows of vectors. If they fit they go straight to `to`; if not, to the stack, for `copy_out`."""
    width = tile.vectors * tile.lanes
    spilled = stack(to.dtype, tile.rows * width)
    store_rows(tile, finish, spilled.unless(fits, to), select(fits, row_step, width), pixel, last_mask)
    with when(fits.equals(0)):
        copy_out(spilled, constant(width))


def store_pixels(
    p: Any,
    tile: Tile,
    finish: Finish,
    y: Pointer,
    pixel: Value,
    end: Value,
    filters: tuple[Value, Value],
) -> None:
    """Store a tile of consecutive pixels, up to `end`. `filters` is its first filter and how many remain from there.

    With channels first, each filter has a plane of pixels. With channels last, a plane is one pixel.
    """
    plane, (first, remaining) = p.plane, filters
    rows, width = minimum(end - pixel, tile.rows), tile.vectors * tile.lanes
    is_planar = plane > 1

    def copy_out(spilled: Pointer, step: Value) -> None:
        done = Variable(constant(0))
        with loop_while(lambda: done.value < rows):  # once for each image that the tile touches
            here = pixel + done.value
            in_plane = here % plane
            count = select(is_planar, minimum(rows - done.value, plane - in_plane), rows)
            to = y + (here - in_plane) * p.y_pixel + first * plane + in_plane
            copy_matrix(
                to,
                select(is_planar, 1, p.y_pixel),
                plane,
                spilled + done.value * step,
                step,
                count,
                minimum(remaining, width),
            )
            done.value += count

    fits, mask = fitting(remaining, tile.vectors, tile.lanes)
    fits &= plane.equals(1)
    if isinstance(tile, InMemory):
        tile = tile._replace(used=rows)
    else:
        fits &= rows.equals(tile.rows)
    to = y + pixel * p.y_pixel + first
    store_tile(tile, finish, to, p.y_pixel, fits, copy_out, lambda row: minimum(pixel + row, end - 1), mask)
