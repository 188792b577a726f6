"""A band of rows through three layers. It calls their own kernels, with its scratch memory for their images."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.dtypes import uint8
from nnops._core.convolution.epilogue import MAX_PARAMETERS
from nnops.cpu.codegen.vectors import Pointer, Value, as_pointer, compiled, constant, emitted, stack_words
from nnops.cpu.codegen.walk import copy_row
from nnops.cpu.runtime.memory import CACHE_LINE
from nnops.cpu.runtime.pool_kernel import address_of, call_kernel

Y, X, RESIDUAL, STAGES, ZEROS, OPERANDS = range(6)  # then each stage has its sizes, weights and bias
SCRATCH = OPERANDS + 9
EXPAND, DEPTHWISE, PROJECT = range(3)
KERNEL, SIZE_COUNT, PIXELS_AT, BLOCK, PANEL_BLOCKS, STAGE_WORDS = range(6)
_MAX_SIZES = 48 + MAX_PARAMETERS


@emitted
def copy_bytes(to: Value, source: Value, count: Value) -> None:
    copy_row(Pointer(to, uint8), constant(1), Pointer(source, uint8), constant(1), constant(0), count)


@compiled
def run_stage(
    buffers: Any, index: int, to: int, source: int, other: int, first: int, last: int, pixels: int
) -> None:
    """Call one layer's kernel: the depthwise one for tasks `first` to `last`, a pointwise one for so many `pixels`."""
    stage, operands = as_pointer(buffers[STAGES] + 8 * STAGE_WORDS * index, np.int64), OPERANDS + 3 * index
    words, sizes = stack_words(8), stack_words(_MAX_SIZES)
    copy_bytes(address_of(sizes), buffers[operands], 8 * stage[SIZE_COUNT])
    if index != DEPTHWISE:
        sizes[stage[PIXELS_AT]] = pixels
        last = (pixels + stage[BLOCK] - 1) // stage[BLOCK] * stage[PANEL_BLOCKS]
    words[0], words[1], words[2] = address_of(sizes), to, source
    words[3], words[4], words[5], words[6] = buffers[operands + 1], buffers[operands + 2], other, 0
    for task in range(first, last):
        call_kernel(stage[KERNEL], task, 0, words, 0)


@compiled
def rows_read(p: Any, first: int, last: int) -> tuple[int, int]:
    top, bottom = first * p.rows_stride - p.rows_before, (last - 1) * p.rows_stride - p.rows_before + p.reach
    return min(max(top, 0), p.rows_size), min(max(bottom, 0), p.rows_size)


def in_bands() -> Callable[..., None]:
    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        image, first = task // p.bands, task % p.bands * p.rows
        last, source = min(first + p.rows, p.rows_out), buffers[X]
        held = as_pointer(buffers[SCRATCH] + worker * p.scratch_bytes, np.int64)
        expanded = buffers[SCRATCH] + worker * p.scratch_bytes + CACHE_LINE
        filtered = expanded + p.expanded_bytes

        if p.expands:
            top, bottom = rows_read(p, first, last)
            kept = 0
            if first and held[0] == task:  # this thread had the band above, whose last rows serve again
                earlier_top, earlier_bottom = rows_read(p, first - p.rows, first)
                kept = max(earlier_bottom - top, 0)
                for row in range(kept if top > earlier_top else 0):
                    to = expanded + row * p.expanded_row
                    copy_bytes(to, to + (top - earlier_top) * p.expanded_row, p.expanded_row)
            line, count = image * p.rows_size + top, (bottom - top - kept) * p.columns_size
            to = expanded + kept * p.expanded_row
            run_stage(buffers, EXPAND, to, source + (line + kept) * p.x_row, 0, 0, 0, count)
            held[0], source = task + 1, expanded - line * p.expanded_row

        line, start = image * p.rows_out + first, image * p.down + task % p.bands * p.strips
        end = min(start + p.strips, (image + 1) * p.down)
        run_stage(buffers, DEPTHWISE, filtered - line * p.filtered_row, source, buffers[ZEROS], start, end, 0)

        y, residual = buffers[Y] + line * p.y_row, buffers[RESIDUAL] + line * p.residual_row
        run_stage(buffers, PROJECT, y, filtered, residual, 0, 0, (last - first) * p.columns_out)

    return kernel
