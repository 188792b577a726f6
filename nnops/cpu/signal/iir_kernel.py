"""Recursive filters, in transposed direct form II. For a sample x and the state z, a section computes

y = b[0] * x + z[0]
z[k - 1] = b[k] * x - a[k] * y + z[k]
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int64
from nnops.cpu.codegen.blocks import transposed_square
from nnops.cpu.codegen.functions import minimum
from nnops.cpu.codegen.lanes import Mask, first_lanes, masked_vectors
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    constant,
    emitted_kernel,
    lane_numbers,
    loop,
    pointers,
    select,
    stack,
    target,
    when,
)
from nnops.cpu.codegen.walk import scratch_of

_STEPS = 64  # samples of each run in a block


def across_runs(dtype: DType, width: int, parts: int, is_biquad: bool) -> Callable[..., None]:
    """A task filters a tile of `width` runs, block by block.

    A block is transposed on the way in, so that each of its rows holds one sample of every run. It then passes through
    the sections in turn, in place, and is transposed back. Lanes that the tile has no runs for repeat its first ones.
    """
    lanes = target().lanes(dtype)
    vectors = range(0, width, lanes)

    def factor(coefficient: Pointer, sign: int = 1) -> Callable[[Value, Value], Value]:
        """The function ``sign * coefficient * value + addend``. Complex values lie in pairs of lanes."""
        real = coefficient[0].broadcast(lanes) * sign
        if parts == 1:
            return lambda value, addend: value.times_plus(real, addend)
        imaginary = coefficient[1].broadcast(lanes) * sign
        imaginary = select((lane_numbers(lanes) & 1).equals(0), -imaginary, imaginary)
        partners = [lane ^ 1 for lane in range(lanes)]
        return lambda value, addend: value.times_plus(
            real, value.shuffle(partners).times_plus(imaginary, addend)
        )

    def filter_biquad(
        b: Pointer, a: Pointer, state: Pointer, row: Callable[[Value], Pointer], steps: Value
    ) -> None:
        """The state stays in registers."""
        b0, b1, b2 = (factor(b + k * parts) for k in range(3))
        a1, a2 = (factor(a + k * parts, -1) for k in (1, 2))
        z = {(k, v): Variable((state + k * width + v).load(lanes)) for k in (0, 1) for v in vectors}
        with loop(0, steps) as step:
            for v in vectors:
                x = (row(step) + v).load(lanes)
                y = b0(x, z[0, v].value)
                z[0, v].value = a1(y, b1(x, z[1, v].value))
                z[1, v].value = a2(y, b2(x, x.like(-0.0)))
                (row(step) + v).store(y)
        for (k, v), variable in z.items():
            (state + k * width + v).store(variable.value)

    def filter_any(
        b: Pointer, a: Pointer, state: Pointer, row: Callable[[Value], Pointer], steps: Value, order: Value
    ) -> None:
        with loop(0, steps) as step:
            xs = [(row(step) + v).load(lanes) for v in vectors]
            ys = [factor(b)(x, (state + v).load(lanes)) for x, v in zip(xs, vectors, strict=True)]

            def update(k: Value, is_last: bool) -> None:
                forward, back = factor(b + k * parts), factor(a + k * parts, -1)
                for x, y, v in zip(xs, ys, vectors, strict=True):
                    later = x.like(-0.0) if is_last else (state + k * width + v).load(lanes)
                    (state + (k - 1) * width + v).store(back(y, forward(x, later)))

            with loop(1, order) as k:
                update(k, False)
            update(order, True)
            for y, v in zip(ys, vectors, strict=True):
                (row(step) + v).store(y)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        out, x, coefficients, starts = pointers(buffers, *[dtype] * 4)
        state = scratch_of(p, buffers, 4, worker, dtype)  # (states, width)
        block, offsets = stack(dtype, _STEPS * width), stack(int64, width)
        early_runs, is_last = (p.chunks - 1) * p.lines, task >= p.early_tiles
        is_final, is_reversed = p.is_final > 0, p.is_reversed > 0
        next_block = select(is_reversed, -_STEPS, _STEPS)
        first_run = select(is_last, early_runs + (task - p.early_tiles) * width, task * width)
        runs = minimum(select(is_last, early_runs + p.lines, early_runs) - first_run, width)
        length = select(is_last, p.length - (p.chunks - 1) * p.chunk, p.chunk)

        with loop(0, width) as lane:
            run = first_run + lane % runs
            time = run // p.lines * p.chunk
            (offsets + lane).store(
                run % p.lines * p.length + select(is_reversed, p.length - time - length, time)
            )
            with loop(0, p.states) as k:
                (state + k * width + lane).store(select(is_final, starts[run * p.states + k], 0))

        def each_square(at: Value, steps: Value, move: Callable[[list[Value], Pointer, Value], None]) -> None:
            """``move(where each run's samples are, where they are in the block, which of them exist)``."""
            with loop(0, width, lanes) as lane, loop(0, steps, lanes) as step:
                places = [offsets[lane + i] + at + step for i in range(lanes)]
                move(places, block + step * width + lane, first_lanes(steps - step, lanes))

        def read(places: list[Value], corner: Pointer, mask: Value) -> None:
            for place in places:
                (x + place + next_block).prefetch(2)
            for i, row in enumerate(transposed_square([(x + place).load(lanes, mask) for place in places])):
                (corner + i * width).store(row)

        def write(places: list[Value], corner: Pointer, mask: Value) -> None:
            samples = transposed_square([(corner + i * width).load(lanes) for i in range(lanes)])
            for place, vector in zip(places, samples, strict=True):
                (out + place + next_block).prefetch(2)
                (out + place).store(vector, mask)

        with loop(0, length, _STEPS) as done:
            steps = minimum(length - done, _STEPS)
            at = select(is_reversed, length - done - steps, done)
            first_row = select(is_reversed, (steps - 1) * width, 0)
            row_step = select(is_reversed, -width, width)
            each_square(at, steps, read)
            with loop(0, p.sections) as section:
                b = coefficients + section * (p.order + 1) * (2 * parts)
                a, z = b + (p.order + 1) * parts, state + section * p.order * width
                arguments = b, a, z, lambda step: block + first_row + step * row_step, steps
                filter_biquad(*arguments) if is_biquad else filter_any(*arguments, p.order)
            with when(is_final):
                each_square(at, steps, write)

        # The first pass leaves a run's state for the line's next chunk, and the final one a line's in the result.
        with when(is_last | ~is_final), loop(0, runs) as lane, loop(0, p.states) as k:
            run = first_run + lane
            in_result = out + p.lines * p.length + (run - early_runs) * p.states
            ((starts + (run + p.lines) * p.states).unless(is_final, in_result) + k).store(
                state[k * width + lane]
            )

    return kernel


def carry(dtype: DType) -> Callable[..., None]:
    """Turn the final states of one signal's chunks into the true states at their starts, in place."""
    number = dtype.type

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        starts, transition = as_pointer(buffers[0], number), as_pointer(buffers[1], number)
        for chunk in range(1, p.chunks):
            here = (chunk * p.signals + task) * p.size
            before = here - p.signals * p.size
            for row in range(p.size):
                total = starts[here + row]
                for column in range(p.size):
                    total += transition[row * p.size + column] * starts[before + column]
                starts[here + row] = total

    return kernel


def along_states(dtype: DType) -> Callable[..., None]:
    """A task filters one line. The state has one more element, which stays zero."""
    lanes = target().lanes(dtype)

    @emitted_kernel
    def kernel(line: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        out, samples, b, first_state = pointers(buffers, *[dtype] * 4)
        a, state = b + p.order + 1, scratch_of(p, buffers, 4, worker, dtype)
        with loop(0, p.order + 1) as k:
            (state + k).store(constant(0, dtype))
            with when((p.has_state > 0) & (k < p.order)):
                (state + k).store(first_state[line * p.order + k])
        with loop(0, p.length) as time:
            at = line * p.length + select(p.is_reversed > 0, p.length - 1 - time, time)
            x = samples[at]
            y = x.times_plus(b[0], state[0])
            (out + at).store(y)

            def update(k: Value, n: int, mask: Mask) -> None:
                b_k, a_k, later = ((pointer + k + 1).load(n, mask) for pointer in (b, a, state))
                (state + k).store(a_k.times_plus(-y, b_k.times_plus(x, later)), mask)

            masked_vectors(p.order, lanes, update)
        with loop(0, p.order) as k:
            (out + p.lines * p.length + line * p.order + k).store(state[k])

    return kernel
