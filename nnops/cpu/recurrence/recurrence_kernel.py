"""Steps of an LSTM. A tile of sequences and hidden units multiplies out its four gates, and then applies them."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import evaluate, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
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
    stack,
    target,
    when,
)
from nnops.cpu.convolution.product_kernel import Sums, row_tiles


def lstm(new_cell: Expr, new_output: Expr, rows: int, vectors: int) -> Callable[..., None]:
    dtype = new_cell.dtype
    lanes = target().lanes(dtype)
    width = vectors * lanes

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, weights, gates, first_output, first_cell, lengths, bound, steps = pointers(
            buffers, *[dtype] * 5, int64, dtype, int64
        )
        hidden, products = p.hidden, stack(dtype, 4 * rows * width)
        first_block, rest = task % p.slices * p.slice, task // p.slices
        direction, first_row = rest // p.bands, rest % p.bands * p.band
        end_row, is_reversed = minimum(first_row + p.band, p.batch), direction >= p.first_reversed

        def slot(time: Value, row: Value) -> Value:
            start: Value = ((time * p.batch + row) * p.directions + direction) * hidden
            return start

        def locate(step: Value, row: Value) -> tuple[Value, Value, Pointer, Pointer]:
            """Whether a sequence is still running, the time that this step writes, and its output and cell so far."""
            length = Variable(p.steps)
            with when(p.has_lengths > 0):
                length.value = lengths[row]
            is_running, start = step < length.value, (direction * p.batch + row) * hidden
            time = select(is_running & is_reversed, length.value - 1 - step, step)
            before = y + slot(select(is_reversed, time + 1, time - 1), row)
            output = (first_output + start).unless(is_running & (step > 0), before)
            return is_running, time, output, (first_cell + start).unless(step > 0, y + slot(p.steps + 1, row))

        def apply_gates(step: Value, row: Value, unit: Value, sums: Pointer) -> None:
            is_running, time, output, cell = locate(step, row)
            to, last_output, last_cell = (y + slot(t, row) + unit for t in (time, p.steps, p.steps + 1))

            def update(index: Value, n: int, mask: Mask) -> None:
                given, old = gates + (slot(time, row) * 4 + unit + index), (cell + unit + index).load(n, mask)
                with either(is_running) as (running, ended):
                    with running:
                        i, f, g, o = (
                            (given + hidden * gate).load(n, mask)
                            + (sums + gate * rows * width + index).load(n)
                            for gate in range(4)
                        )
                        c = evaluate(new_cell, i, f, g, old, old.like(bound[0]))
                        h = evaluate(new_output, o, c)
                        for pointer, value in ((to, h), (last_output, h), (last_cell, c)):
                            (pointer + index).store(value, mask)
                    with ended:
                        (to + index).store(old.like(0), mask)
                        with when(step.equals(0)):
                            (last_output + index).store((output + unit + index).load(n, mask), mask)
                            (last_cell + index).store(old, mask)

            masked_vectors(minimum(hidden - unit, width), lanes, update)

        def multiply(step: Value, block: Value, count: int, top: Value) -> None:
            outputs = [locate(step, minimum(top + row, end_row - 1))[2] for row in range(count)]
            with loop(0, 4) as gate:
                sums = Sums(dtype, count, vectors, lanes)
                sums.add_products(
                    outputs, weights + ((direction * 4 + gate) * p.blocks + block) * hidden * width, hidden
                )
                sums.store(products + gate * (rows * width), constant(width))

        with (
            loop(steps[0], steps[1]) as step,
            loop(first_block, minimum(first_block + p.slice, p.blocks)) as block,
            row_tiles(end_row - first_row, rows) as tile,
        ):
            top = first_row + tile.first
            for count in tile.each_height():
                multiply(step, block, count, top)
            with loop(0, minimum(end_row - top, tile.rows)) as row:
                apply_gates(step, top + row, block * width, products + row * width)

    return kernel
