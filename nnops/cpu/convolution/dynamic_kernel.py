"""ONNX's DynamicQuantizeLinear, in two phases with a task for each chunk of the input.

In the first, each task notes its chunk's range on a cache line of its own. In the second, each works out the scale and
the zero point from all those ranges, and quantizes its chunk. One also works them into the layer's terms.

A range includes zero, so its ends are the largest bits, as signed and as unsigned integers. A NaN ends up in one.
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, float32, int32, uint32
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.lanes import fold_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    loop,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import in_vectors
from nnops.cpu.runtime.memory import CACHE_LINE

_LINE = CACHE_LINE // int32.itemsize
_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to a whole number, which is left in the low bits
_MINUS_ZERO = 2**31


def _note_range(x: Pointer, start: Value, stop: Value, to: Pointer, lanes: int) -> None:
    ends = {
        width: [Variable(constant(0, int32, width)), Variable(constant(_MINUS_ZERO, uint32, width))]
        for width in (lanes, 0)
    }

    def widen(index: Value, width: int) -> None:
        bits = (x + index).load(width)
        for end in ends[width]:
            end.value = maximum(end.value, bits.view(end.value.dtype))

    in_vectors(start, stop, lanes, widen)
    for side, (vector, scalar) in enumerate(zip(ends[lanes], ends[0], strict=True)):
        (to + side).store(maximum(fold_lanes(maximum, vector.value), scalar.value))


def _steps(x: Value, scale: Value, zero_point: Value) -> Value:
    """As `quantized` gives them for uint8, in int32. NaN becomes the zero point."""
    steps = x / scale
    steps, low, high = select(steps.equals(steps), steps, 0), x.like(-zero_point), x.like(-zero_point + 255)
    steps = select(steps > low, steps, low)
    return (select(steps < high, steps, high) + _ROUNDER).view(int32) - (-zero_point + _ROUNDER).view(int32)


def _parameters(ranges: Pointer, tasks: Value) -> tuple[Value, Value]:
    """The scale and the zero point, as float32."""
    ends = [Variable(constant(0, int32)), Variable(constant(_MINUS_ZERO, uint32))]
    with loop(0, tasks) as task:
        for side, end in enumerate(ends):
            end.value = maximum(end.value, ranges[task * _LINE + side].view(end.value.dtype))
    high, low = (end.value.view(float32) for end in ends)
    scale = select(high.equals(low), 1, (high - low) / 255)
    return scale, convert(_steps(-low, scale, constant(0, float32)), float32)


def quantize(dtype: DType) -> Callable[..., None]:
    """The bytes are stored as `dtype`, `p.shift` higher."""
    lanes = target().lanes(float32)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        values, x, ranges, terms, own_terms = pointers(buffers, dtype, float32, int32, float32, float32)
        chunk = select(task < p.tasks, task, task - p.tasks)
        start, stop = chunk * p.chunk, minimum((chunk + 1) * p.chunk, p.size)
        with either(task < p.tasks) as (finding, quantizing):
            with finding:
                _note_range(x, start, stop, ranges + chunk * _LINE, 4 * lanes)
            with quantizing:
                (scale, zero_point), shift = _parameters(ranges, p.tasks), convert(p.shift, int32)

                def store_values(index: Value, width: int) -> None:
                    steps = _steps((x + index).load(width), scale, zero_point)
                    (values + index).store(convert(steps + shift, dtype))

                def store_terms(index: Value, width: int) -> None:
                    sums, scales, biases = (
                        (own_terms + p.terms * row + index).load(width) for row in range(3)
                    )
                    excess = sums.view(int32) * -(convert(zero_point, int32) + shift)
                    for row, term in enumerate((excess.view(float32), scales * scale, biases)):
                        (terms + p.terms * row + index).store(term)

                in_vectors(start, stop, 2 * lanes, store_values)
                with when(chunk.equals(p.tasks - 1)):
                    in_vectors(constant(0), p.terms, lanes, store_terms)

    return kernel
