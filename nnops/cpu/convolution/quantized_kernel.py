"""The epilogue of a quantized layer: from exact sums to its results.

Requantizing takes one fused multiply-add of float64, which rounds the exact product to even, and so gives what
`requantized` does. `QuantizedOperands.pack` lays out each filter's terms.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

from nnops._base.dtypes import DType, extremes, float32, float64, int16, int32, int64, uint8
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, evaluate, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    call_llvm,
    constant,
    lane_numbers,
    llvm_type,
    target,
)
from nnops.cpu.convolution.quantized import EXPONENT_WORD, Rescale, half_lanes
from nnops.cpu.map.table_kernel import by_halves

_ROUNDER = 1.5 * 2**52  # adding it rounds a float64 to a whole number, which is left in the low bits
_SATURATING = 2**20  # steps
# From a pixel's sums, and its number, to its results.
Finish: TypeAlias = Callable[[Sequence[Value], Value], Sequence[Value]]
# The table's rows, at the filter in a vector's first lane.
Terms: TypeAlias = Sequence[Pointer]


def _joined(a: Value, b: Value) -> Value:
    return a.shuffle(range(a.lanes + b.lanes), b.shuffle([lane % b.lanes for lane in range(a.lanes)]))


def _clamped(x: Value, bounds: Sequence[float]) -> Value:
    return minimum(maximum(x, bounds[0]), bounds[1])


def _real(total: Value, terms: Terms) -> Value:
    bias, scale, real_bias = (row.load(total.lanes) for row in terms)
    return convert((convert(total, float64) + bias).times_plus(scale, real_bias), float32)


def _dynamic(total: Value, terms: Terms) -> Value:
    """Each step is rounded to float32, as in the nodes that this stands for."""
    bias, scale, real_bias = (row.load(total.lanes) for row in terms)
    return convert(convert(total, int32) + bias.view(int32), float32) * scale + real_bias


def _rounded(total: Value, terms: Terms, may_overflow: bool) -> Value:
    """The low word of each lane is the number of steps."""
    bias, ratio = (row.load(total.lanes) for row in terms[:2])
    steps = (total + bias).call("fma", ratio, _ROUNDER)
    return _clamped(steps, (_ROUNDER - _SATURATING, _ROUNDER + _SATURATING)) if may_overflow else steps


def _steps(total: Value, terms: Terms, may_overflow: bool) -> Value:
    """How far each result is from the zero point, as int32.

    Conversions are slow, so a sum becomes a float64 by being put below the word of an exponent. The bias takes off
    what that adds.
    """
    if total.dtype == float64:
        return convert(_rounded(total, terms, may_overflow).view(int64), int32)
    unsigned, lanes, halves = convert(total, int32) + -(2**31), total.lanes, []
    for half, own in enumerate(half_lanes(lanes)):
        words = unsigned.shuffle(
            [at + lane for lane in own for at in (0, lanes)], unsigned.like(EXPONENT_WORD)
        )
        rounded = _rounded(words.regrouped(float64), [row + half * len(own) for row in terms], may_overflow)
        halves.append(rounded.regrouped(int32))
    return halves[0].shuffle(
        [at + i for at in range(0, lanes, 4) for i in (0, 2, lanes, lanes + 2)], halves[1]
    )


def _packed(name: str, vectors: Sequence[Value], dtype: DType) -> list[Value]:
    """x86 narrows two vectors into one, with saturation. It takes 16 bytes of each in turn."""
    bits, packed = 8 * vectors[0].lanes * vectors[0].dtype.itemsize, []
    full_name = f"x86.avx512.{name}.512" if bits == 512 else f"x86.avx2.{name}"
    for first in range(0, len(vectors), 2):
        a, b = vectors[first], vectors[min(first + 1, len(vectors) - 1)]
        packed.append(Value(call_llvm(full_name, llvm_type(dtype, 2 * a.lanes), a.raw, b.raw), dtype))
    return packed


def _packed_bytes(steps: Value, lanes: int, zero_point: Value, dtype: DType) -> Value:
    """Four vectors at a time. One permutation of the words then undoes the mixing."""
    vectors = [steps.shuffle(range(first, first + lanes)) for first in range(0, steps.lanes, lanes)]
    shorts = [x.call("sadd.sat", convert(zero_point, int16)) for x in _packed("packssdw", vectors, int16)]
    order = [part * 4 + vector for vector in range(4) for part in range(lanes // 4)]
    mixed = _packed("packuswb" if dtype.kind == "u" else "packsswb", shorts, dtype)
    words = reduce(_joined, (x.regrouped(int32).shuffle(order) for x in mixed))
    return words.shuffle(range(steps.lanes // 4)).regrouped(dtype)


def _has_packs(lanes: int, dtype: DType) -> bool:
    return dtype.itemsize == 1 and lanes in (8, 16) and target().has("avx2" if lanes == 8 else "avx512bw")


def _saturated(steps: Value, lanes: int, zero_point: Value, dtype: DType) -> Value:
    """`steps` are vectors of `lanes`, joined. Bytes narrow first, so that each further instruction serves more."""
    if _has_packs(lanes, dtype):
        return _packed_bytes(steps, lanes, zero_point, dtype)
    if dtype.itemsize == 1:
        short = convert(_clamped(steps, extremes(int16)), int16)
        return _clamped(short.call("sadd.sat", convert(zero_point, int16)), extremes(dtype))
    return _clamped(steps + zero_point, extremes(dtype))


def _looked_up(entries: Pointer, x: Value) -> Value:
    """Any number of bytes, by whole registers."""
    x = x.view(uint8)
    registers = (
        x.shuffle([(at + i) % (2 * x.lanes) for i in range(64)], x.like(0)) for at in range(0, x.lanes, 64)
    )
    return reduce(_joined, (by_halves(entries, part) for part in registers)).shuffle(range(x.lanes))


def load_channels(start: Pointer, lanes: int, remaining: Value | None) -> Value:
    """No more than `remaining`, if that is given. Not every target can mask bytes, so they must be whole words."""
    if remaining is None:
        return start.load(lanes)
    per_word = int32.itemsize // start.dtype.itemsize
    mask = lane_numbers(lanes // per_word) * per_word < convert(remaining, int32)
    return start.view(int32).load(lanes // per_word, mask).regrouped(start.dtype)


def quantized_finisher(
    p: Any,
    rescale: Rescale,
    formula: Expr,
    parameters: Callable[[int], list[Value]],
    table: Pointer,
    first: Value,
    dtype: DType,
    residual: tuple[Pointer, Value] | None,
) -> Finish:
    """`formula` follows the rescaling. The tile's first lane is entry `first` of each row of the `table`."""
    start = table.view(float32 if rescale.is_dynamic else float64)
    table = start + first
    rows = [table + p.bias_row * row for row in range(3)]
    if rescale.looks_up is not None:
        plain = rescale._replace(looks_up=None)
        indices = quantized_finisher(p, plain, formula, parameters, start, first, dtype, residual)
        entries = (start + p.bias_row * 2).view(uint8)
        return lambda row, pixel: [_looked_up(entries, x).view(dtype) for x in indices(row, pixel)]
    zero_point, residual_pixel = convert(p.y_zero_point, int32), p.residual_pixel

    def residuals(pixel: Value, lanes: int, vectors: int) -> list[list[Value]]:
        """The residual's vectors, if there is one."""
        if residual is None or rescale.residual is None:
            return []
        start, channel = residual[0].view(rescale.residual) + pixel * residual_pixel, residual[1]
        channels = [channel + vector * lanes for vector in range(vectors)]
        ends = [p.residual_channels - at if rescale.is_masked else None for at in channels]
        return [[load_channels(start + at, lanes, end) for at, end in zip(channels, ends, strict=True)]]

    def finish(row: Sequence[Value], pixel: Value) -> Sequence[Value]:
        lanes = row[0].lanes
        terms = [[start + vector * lanes for start in rows] for vector in range(len(row))]
        if rescale.saturates_to is None:
            reals = map(_dynamic if rescale.is_dynamic else _real, row, terms)
            operands = zip(reals, *residuals(pixel, lanes, len(row)), strict=True)
            return [evaluate(formula, *own, *parameters(lanes)) for own in operands]
        steps = reduce(
            _joined, (_steps(*pair, rescale.may_overflow) for pair in zip(row, terms, strict=True))
        )
        if formula.op == "input":
            return [convert(_saturated(steps, lanes, zero_point, rescale.saturates_to), dtype)]
        results = _clamped(steps + zero_point, extremes(rescale.saturates_to))
        others = (
            reduce(_joined, (convert(x, int32) for x in own)) for own in residuals(pixel, lanes, len(row))
        )
        results = evaluate(formula, results, *others, *parameters(steps.lanes))
        if _has_packs(lanes, dtype):
            return [_packed_bytes(results, lanes, constant(0, int32), dtype)]
        return [convert(results, dtype)]

    return finish
