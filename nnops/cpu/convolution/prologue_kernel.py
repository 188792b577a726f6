"""A map and then a product. It has the tasks of the `gemm` kernel, and calls that on pixels in its scratch memory.

A thread's next task often has the same pixels and other filters, so it notes in its first word of scratch which
block it has mapped. If the tasks go `by_panel` it keeps all its blocks, and the word has a bit for each.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import evaluate, maximum, minimum
from nnops.cpu.codegen.lanes import Mask, masked_vectors
from nnops.cpu.codegen.vectors import Pointer, Value, as_pointer, emitted, loop, stack_words, target
from nnops.cpu.runtime.pool_kernel import call_kernel

Y, CALLEE, WEIGHTS, BIAS, RESIDUAL, STEPS, OPERANDS = range(7)  # and after the operands, the scratch memory
_PIXELS = 4  # at a time: they share the loads of an operand that has one value for each channel


@emitted
def _address_of(p: Any) -> Value:
    address: Value = p._words.address
    return address


def mapped_product(expression: Expr, operands: tuple[tuple[DType, bool, bool], ...]) -> Callable[..., None]:
    """Each operand has a dtype, and says whether it varies from pixel to pixel, and from channel to channel."""
    lanes = target().vector_bytes // max(node.dtype.itemsize for node in expression.nodes())
    scratch_at = OPERANDS + len(operands)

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
        steps, size, pixel_step, channels = (
            Pointer(buffers[STEPS], int64),
            p.image_pixels,
            p.pixel_step,
            p.channels,
        )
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

    itemsize = expression.dtype.itemsize

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        block = task % p.blocks if p.by_panel else task // p.panel_blocks
        start, scratch = block * p.block, buffers[scratch_at] + worker * p.scratch_bytes
        held = as_pointer(scratch, np.int64)
        # Where the first pixel of all would be, if the scratch memory held every block.
        mapped = scratch + p.mapped_at - (0 if p.by_panel else start * p.pixel_step * itemsize)
        holds = held[0] | 1 << block if p.by_panel else block + 1
        if held[0] != holds:
            map_pixels(p, buffers, mapped, start, min(start + p.block, p.pixels))
            held[0] = holds

        words = stack_words(7)
        words[0], words[1], words[2], words[3] = _address_of(p), buffers[Y], mapped, buffers[WEIGHTS]
        words[4], words[5], words[6] = buffers[BIAS], buffers[RESIDUAL], buffers[scratch_at]
        call_kernel(as_pointer(buffers[CALLEE], np.int64)[0], task, worker, words, 0)

    return kernel
