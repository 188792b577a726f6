"""A map or a regrouping, and then a product. It has the tasks of `gemm`, and calls that on its scratch memory.

A thread's next task often has the same pixels and other filters, so it notes in its first word of scratch which
block it has mapped. If the tasks go `by_panel` it keeps all its blocks, and the word has a bit for each.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, evaluate, maximum, minimum
from nnops.cpu.codegen.lanes import Mask, first_lanes, masked_vectors
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    as_pointer,
    constant,
    either,
    emitted,
    emitted_kernel,
    loop,
    pointers,
    stack_words,
    target,
    when,
)
from nnops.cpu.codegen.walk import prefetch_results
from nnops.cpu.runtime.pool_kernel import call_kernel

Y, CALLEE, WEIGHTS, BIAS, RESIDUAL, STEPS, OPERANDS = range(7)  # and after the operands, the scratch memory
_PIXELS = 4  # at a time: they share the loads of an operand that has one value for each channel


@emitted
def _address_of(p: Any) -> Value:
    address: Value = p._words.address
    return address


def _before_product(make_pixels: Callable[..., None], itemsize: int) -> Callable[..., None]:
    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        block = task % p.blocks if p.by_panel else task // p.panel_blocks
        start, all_scratch = block * p.block, buffers[OPERANDS + p.operands]
        scratch = all_scratch + worker * p.scratch_bytes
        held = as_pointer(scratch, np.int64)
        # Where the first pixel of all would be, if the scratch memory held every block.
        mapped = scratch + p.mapped_at - (0 if p.by_panel else start * p.pixel_step * itemsize)
        holds = held[0] | 1 << block if p.by_panel else block + 1
        if held[0] != holds:
            make_pixels(p, buffers, mapped, start, min(start + p.block, p.pixels))
            held[0] = holds

        words = stack_words(7)
        words[0], words[1], words[2], words[3] = _address_of(p), buffers[Y], mapped, buffers[WEIGHTS]
        words[4], words[5], words[6] = buffers[BIAS], buffers[RESIDUAL], all_scratch
        call_kernel(as_pointer(buffers[CALLEE], np.int64)[0], task, worker, words, 0)

    return kernel


def mapped_product(expression: Expr, operands: tuple[tuple[DType, bool, bool], ...]) -> Callable[..., None]:
    """Each operand has a dtype, and says whether it varies from pixel to pixel, and from channel to channel."""
    lanes = target().vector_bytes // max(node.dtype.itemsize for node in expression.nodes())

    def map_vector(
        targets: Sequence[Pointer], sources: Sequence[Sequence[Pointer]], at: Value, width: int, mask: Mask
    ) -> None:
        loaded = [
            [(row + at).load(width, mask) if by_channel else row.load().broadcast(width) for row in rows]
            for rows, (_, _, by_channel) in zip(sources, operands, strict=True)
        ]
        for pixel, to in enumerate(targets):
            (to + at).store(evaluate(expression, *(values[pixel % len(values)] for values in loaded)))

    @emitted
    def map_pixels(p: Any, buffers: Pointer, mapped: Value, start: Value, end: Value) -> None:
        steps = Pointer(buffers[STEPS], int64)
        size = p.image_pixels
        pixel_step = p.pixel_step
        channels = p.channels
        with loop(start // size, (end - 1) // size + 1) as image:
            to = Pointer(mapped, expression.dtype) + image * size * pixel_step
            starts = [
                Pointer(buffers[OPERANDS + i], x[0]) + image * steps[2 * i] for i, x in enumerate(operands)
            ]
            last = minimum(end - image * size, size) - 1
            with loop(maximum(start - image * size, 0), last + 1, _PIXELS) as first:
                pixels = [minimum(first + i, last) for i in range(_PIXELS)]
                sources = [
                    [starts[i] + pixel * steps[2 * i + 1] for pixel in pixels] if by_pixel else [starts[i]]
                    for i, (_, by_pixel, _) in enumerate(operands)
                ]
                targets = [to + pixel * pixel_step for pixel in pixels]
                masked_vectors(channels, lanes, partial(map_vector, targets, sources))

    return _before_product(map_pixels, expression.dtype.itemsize)


def _copy_runs(p: Any, table: Pointer, operands: Pointer, to: Pointer, start: Value, end: Value) -> None:
    """The `table` has each run's length and step. `operands` are their addresses, and that of any rows to pick."""
    dtype, lanes, pixel_step = to.dtype, target().lanes(to.dtype), p.pixel_step
    with loop(start, end, _PIXELS) as first:
        pixels = [minimum(first + i, end - 1) for i in range(_PIXELS)]
        rows, done = [Variable(pixel) for pixel in pixels], Variable(constant(0))
        with when(p.picks_rows > 0):
            for row in rows:
                row.value = convert(Pointer(operands[p.runs], int32)[row.value], int64)
        with loop(0, p.runs) as run:
            length, step = table[run * 2], table[run * 2 + 1]
            sources = [Pointer(operands[run], dtype) + row.value * step for row in rows]
            targets = [to + (pixel * pixel_step + done.value) for pixel in pixels]

            def copy(at: Value | int, mask: Mask = None) -> None:
                values = [(source + at).load(lanes, mask) for source in sources]
                for place, value in zip(targets, values, strict=True):
                    (place + at).store(value, mask)

            with either(length < lanes) as (short, long):
                with short:
                    copy(0, first_lanes(length, lanes))
                with long, loop(0, length, lanes) as at:
                    copy(minimum(at, length - lanes))  # the last vector overlaps the one before
            done.value += length


def regrouped_product(dtype: DType) -> Callable[..., None]:
    @emitted
    def regroup_pixels(p: Any, buffers: Pointer, to: Value, start: Value, end: Value) -> None:
        _copy_runs(p, Pointer(buffers[STEPS], int64), buffers + OPERANDS, Pointer(to, dtype), start, end)

    return _before_product(regroup_pixels, dtype.itemsize)


def regroup(dtype: DType) -> Callable[..., None]:
    """With no product after it."""

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        (y, table), start = pointers(buffers, dtype, int64), task * p.block
        end = minimum(start + p.block, p.pixels)
        with loop(start, end, _PIXELS) as first:
            prefetch_results(y + (first + _PIXELS) * p.pixel_step, p.pixel_step * _PIXELS)
            _copy_runs(p, table, buffers + 2, y, first, minimum(first + _PIXELS, end))

    return kernel
