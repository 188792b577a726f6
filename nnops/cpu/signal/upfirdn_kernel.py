"""A polyphase filter, with vectors along the taps."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType
from nnops.cpu.codegen.functions import maximum, minimum
from nnops.cpu.codegen.lanes import Mask, first_lanes, fold_row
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
)


def _totals(vectors: list[Value]) -> Value:
    """The sum of each vector's lanes, in one vector. Each round adds neighbouring lanes of two vectors side by side."""
    count = len(vectors)

    def pair_sums(a: Value, b: Value, lanes: int) -> Value:
        return a.shuffle(range(0, 2 * lanes, 2), b) + a.shuffle(range(1, 2 * lanes, 2), b)

    while len(vectors) > 1:
        vectors = [pair_sums(a, b, a.lanes) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    (total,) = vectors
    while total.lanes > count:
        total = pair_sums(total, total, total.lanes // 2)
    return total


def upfirdn(dtype: DType, lanes: int, together: int) -> Callable[..., None]:
    """A task makes a band of one line's outputs."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, bank = pointers(buffers, dtype, dtype, dtype)
        line, first = task // p.bands, task % p.bands * p.band
        y, x, end = y + line * p.outputs, x + line * p.length, minimum(first + p.band, p.outputs)
        position = first * p.down + p.offset
        start, phase = Variable(position // p.up - p.depth + 1), Variable(position % p.up)
        whole_step, phase_step, tail = p.down // p.up, p.down % p.up, p.pitch - lanes
        in_tail = first_lanes(p.depth - tail, lanes)

        def advance() -> tuple[Value, Pointer]:
            """The next output's first sample and its taps."""
            current = start.value, bank + phase.value * p.pitch
            wraps = phase.value + phase_step >= p.up
            start.value += whole_step + select(wraps, 1, 0)
            phase.value += phase_step - select(wraps, p.up, 0)
            return current

        def inside() -> Value:
            windows = [advance() for _ in range(together)]
            # The samples past the window meet taps of zero, but might be NaN.
            sums = [
                Variable(select(in_tail, (x + at + tail).load(lanes), 0) * (taps + tail).load(lanes))
                for at, taps in windows
            ]
            with loop(0, tail, lanes) as j:
                for total, (at, taps) in zip(sums, windows, strict=True):
                    total.value = (x + at + j).load(lanes).times_plus((taps + j).load(lanes), total.value)
            return _totals([total.value for total in sums])

        def at_an_end() -> Value:
            at, taps = advance()
            low = maximum(-at, 0)

            def term(j: Value, n: int, mask: Mask) -> Value:
                samples: Value = (x + at + low + j).load(n, mask)
                return samples * (taps + low + j).load(n, mask)

            count = maximum(minimum(p.length - at, p.depth) - low, 0)
            return fold_row(Value.__add__, constant(0, dtype), count, lanes, term)

        last_inside = p.length - p.pitch - (whole_step + 1) * (together - 1)
        with loop(first, end, together) as i:
            is_inside = (start.value >= 0) & (start.value <= last_inside) & (i + together <= end)
            with either(is_inside) as (whole, partial):
                with whole:
                    (y + i).store(inside())
                with partial, loop(i, minimum(i + together, end)) as one:
                    (y + one).store(at_an_end())

    return kernel
