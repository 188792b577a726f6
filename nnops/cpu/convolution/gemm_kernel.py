"""A matrix product of pixels by filters.

The weights are packed in panels of (depth, the filters of one tile). A task takes a block of pixels and some panels,
one slice of the depth at a time. Between slices, its sums wait in the thread's scratch memory. A network's weights
come from far away, so while the tiles work on one slice of a panel they prefetch the next.

A few rows, as in decoding, do little but read the weights. They take nearly their whole depth as a first slice,
from all the task's panels side by side: a core fetches several streams faster than one. A second has what is left.
"""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    constant,
    either,
    emitted,
    loop,
    pointers,
    select,
    stack,
    when,
)
from nnops.cpu.codegen.walk import cache_lines, scratch_of
from nnops.cpu.convolution.epilogue_kernel import (
    NO_EXTRAS,
    Extras,
    Finish,
    InMemory,
    InRegisters,
    clamped,
    finisher,
    fitting,
    store_pixels,
    store_rows,
)
from nnops.cpu.convolution.gemm import STREAM_ROWS, STREAM_RUN
from nnops.cpu.convolution.product_kernel import row_tiles, shared_prefetch, zero_sums
from nnops.cpu.convolution.quantized import Exact


def _next_slice(p: Any, panel: Value, slot: Value, part: Value) -> Value:
    """The row of the packed weights that is needed next: by this task, or else by one with the following panels."""
    has_panel = (slot + 1 < p.panel_block) & (panel + 1 < p.panels)
    in_this_task = select(has_panel, (panel + 1) * p.depth, (panel - slot) * p.depth + p.slice_depth)
    in_next_task = select(panel + 1 < p.panels, (panel + 1) * p.depth, 0)
    return select(has_panel | (part + 1 < p.slices), in_this_task + part * p.slice_depth, in_next_task)


def gemm(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    pixels: int,
    vectors: int,
    lanes: int,
    exact: Exact | None = None,
    extras: Extras = NO_EXTRAS,
    is_shared: bool = False,
) -> Callable[..., None]:
    """If it `is_shared`, the epilogue is `clamped`, whatever the activation."""
    (dtype, dot), width = exact or (activation.dtype, None), vectors * lanes
    terms, word = (1, dtype) if dot is None else (dot.terms, dot.word)

    @emitted
    def multiply_block(
        p: Any, buffers: Pointer, worker: Value, start: Value, panel: Value, slot: Value, part: Value
    ) -> None:
        y, x, w, bias, residual = pointers(buffers, y_dtype, x_dtype, word, dtype, y_dtype)
        first_term, end, pixel_step = part * p.slice_depth, minimum(start + p.block, p.pixels), p.pixel_step
        depth = minimum(p.depth - first_term, p.slice_depth)
        x, weights = x + first_term * terms, w + (panel * p.depth + first_term) * width
        first, filters, is_last = minimum(panel * width, p.last_panel), p.filters, (part + 1).equals(p.slices)
        ahead = shared_prefetch(
            w + _next_slice(p, panel, slot, part) * width,
            width,
            (end - start + (pixels - 1)) // pixels,
            level=1 if vectors <= 2 else 2,  # a wide panel would flood the first
        )
        # If there is no other slice or panel to fetch, each tile fetches the input of the next.
        is_lone = p.panels.equals(1) & p.slices.equals(1) & (pixel_step < depth * (2 * terms))
        ahead = ahead._replace(
            start=ahead.start.view(x_dtype).unless(is_lone, x + (start + pixels) * pixel_step),
            step=select(is_lone, pixels * terms * x_dtype.itemsize, ahead.step),
        )

        def shared(rows: Sequence[Sequence[Value]], pixel: Value) -> list[list[Value]]:
            return clamped(p, rows, bias + first, residual + (pixel * p.residual_pixel + first), y_dtype)

        def finish() -> Finish:
            if is_shared:
                return lambda row, pixel: shared([row], pixel)[0]
            return finisher(p, activation, extras, exact, bias, first, y_dtype, (residual, first))

        def prefetch_row(pixel: Value) -> None:
            for line in cache_lines(y + (pixel * y_pixel + first), width):
                line.prefetch_for_writing()

        # Plain tiles are whole, and go straight to the result. Checks would take a third of a shallow product's time.
        fits, mask = fitting(filters - first, vectors, lanes)
        is_plain = p.slices.equals(1) & p.plane.equals(1) & fits
        whole, rest, y_pixel = (end - start) // pixels, (end - start) % pixels, p.y_pixel
        plain = select(is_plain, maximum(whole - select(rest > 0, 2, 0), 0), 0) * pixels
        finish_plain: Finish = (lambda row, pixel: row) if is_shared else finish()
        with loop(start, start + plain, pixels) as pixel:
            for row in range(pixels):
                prefetch_row(pixel + row)
            sums = zero_sums(dtype, pixels, vectors, lanes, dot)
            inputs = [x + (pixel + row) * pixel_step for row in range(pixels)]
            sums.add_products(inputs, weights, depth, ahead.after((pixel - start) // pixels * depth))
            values = shared(sums.values, pixel) if is_shared else sums.values
            store_rows(
                InRegisters(values),
                finish_plain,
                y + pixel * y_pixel + first,
                y_pixel,
                lambda row: pixel + row,
                None if is_shared else mask,
            )

        # The others leave their sums in memory, so that tiles of every height share one copy of the epilogue.
        is_sliced = p.slices > 1
        partial_sums = scratch_of(p, buffers, 5, worker, dtype) + slot * width
        spare = stack(dtype, pixels * width)
        step = select(is_sliced, p.panel_block * width, width)
        with row_tiles(end - start - plain, pixels) as tile:
            pixel = start + plain + tile.first
            kept = spare.unless(is_sliced, partial_sums + tile.first * step)
            inputs = [x + minimum(pixel + row, end - 1) * pixel_step for row in range(pixels)]
            with when(is_last & p.plane.equals(1)), loop(pixel, minimum(pixel + tile.rows, end)) as here:
                prefetch_row(here)
            for rows in tile.each_height():
                sums = zero_sums(dtype, rows, vectors, lanes, dot)
                with when(part > 0):
                    sums.load(kept, step)
                sums.add_products(
                    inputs[:rows], weights, depth, ahead.after((plain // pixels + tile.number) * depth)
                )
                sums.store(kept, step)
            with when(is_last):
                stored = InMemory(kept, step, tile.rows, pixels, vectors, lanes)
                last = minimum(pixel + tile.rows, end)
                store_pixels(p, stored, finish(), y, pixel, last, (first, filters - first))

    @emitted
    def stream_panels(p: Any, buffers: Pointer, worker: Value, first_panel: Value, panels: Value) -> None:
        """The panels take turns, and each one's sums add up in the same order as in a whole tile."""
        _, x, w = pointers(buffers, y_dtype, x_dtype, word)
        partial_sums, step = scratch_of(p, buffers, 5, worker, dtype), p.panel_block * width
        inputs = [x + minimum(p.pixels - 1, row) * p.pixel_step for row in range(STREAM_ROWS)]
        w, panel_step = w + first_panel * p.depth * width, p.depth * width
        with either(p.pixels.equals(1)) as branches:
            for branch, rows in zip(branches, (1, STREAM_ROWS), strict=True):
                with branch:
                    with loop(0, step * rows, lanes) as at:
                        (partial_sums + at).store(constant(0, dtype, lanes))
                    with loop(0, p.slice_depth, STREAM_RUN) as term, loop(0, panels) as slot:
                        weights = w + (slot * panel_step + term * width)
                        for top in range(0, rows, pixels):  # a wide tile has room for only two rows
                            run = [start + term * terms for start in inputs[top : min(top + pixels, rows)]]
                            sums = zero_sums(dtype, len(run), vectors, lanes, dot)
                            sums.load(kept := partial_sums + (step * top + slot * width), step)
                            sums.add_products(run, weights, STREAM_RUN)
                            sums.store(kept, step)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        start = (task % p.blocks if p.by_panel else task // p.panel_blocks) * p.block
        first_panel = (task // p.blocks if p.by_panel else task % p.panel_blocks) * p.panel_block
        panels = min(p.panel_block, p.panels - first_panel)
        if p.is_streamed:
            stream_panels(p, buffers, worker, first_panel, panels)
        for part in range(p.is_streamed, p.slices):
            for slot in range(panels):
                multiply_block(p, buffers, worker, start, first_panel + slot, slot, part)

    return kernel
