"""A matrix product. A task takes a block of pixels and some panels, one slice of the depth at a time."""

from collections.abc import Callable
from typing import Any

from nnops._core.dtypes import DType
from nnops._core.expression import Expr
from nnops.cpu.kernels.epilogue import NO_EXTRAS, Extras, finisher, store_pixels
from nnops.cpu.kernels.functions import minimum
from nnops.cpu.kernels.product import Sums, in_row_tiles
from nnops.cpu.kernels.vectors import Pointer, Value, either, emitted, pointers, when
from nnops.cpu.kernels.walk import scratch_of
from nnops.cpu.quantized import Exact


def gemm(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    pixels: int,
    vectors: int,
    lanes: int,
    exact: Exact | None = None,
    extras: Extras = NO_EXTRAS,
) -> Callable[..., None]:
    (dtype, dot), width = exact or (activation.dtype, None), vectors * lanes
    terms = 1 if dot is None else dot.terms

    @emitted
    def multiply_block(
        p: Any, buffers: Pointer, worker: Value, start: Value, panel: Value, slot: Value, part: Value
    ) -> None:
        y, x, w, bias, residual = pointers(buffers, y_dtype, x_dtype, dtype, dtype, y_dtype)
        first_term, end, pixel_step = part * p.slice_depth, minimum(start + p.block, p.pixels), p.pixel_step
        depth, row_step = minimum(p.depth - first_term, p.slice_depth), p.panel_block * width
        weights = w + (panel * p.depth + first_term) * width
        partial_sums, is_last = (
            scratch_of(p, buffers, 5, worker, dtype) + slot * width,
            (part + 1).equals(p.slices),
        )

        def multiply_tile(rows: int, offset: Value, tile: Value, tiles: Value) -> None:
            sums, pixel = Sums(dtype, rows, vectors, lanes, dot), start + offset
            with when(part > 0):
                sums.load(partial_sums + offset * row_step, row_step)
            inputs = [
                x + minimum(pixel + row, end - 1) * pixel_step + first_term * terms for row in range(rows)
            ]
            sums.add_products(inputs, weights, depth)
            with either(is_last) as (finish, keep):
                with finish:
                    filters = panel * width, p.filters - panel * width
                    finish_row = finisher(p, activation, extras, exact, bias, panel * width, y_dtype)
                    store_pixels(
                        p, sums.values, finish_row, y, pixel, end, filters, residual if extras[1] else None
                    )
                with keep:
                    sums.store(partial_sums + offset * row_step, row_step)

        in_row_tiles(end - start, pixels, multiply_tile)

    def kernel(task: int, worker: int, p: Any, buffers: Any) -> None:
        start = (task % p.blocks if p.by_panel else task // p.panel_blocks) * p.block
        first_panel = (task // p.blocks if p.by_panel else task % p.panel_blocks) * p.panel_block
        for part in range(p.slices):
            for slot in range(min(p.panel_block, p.panels - first_panel)):
                multiply_block(p, buffers, worker, start, first_panel + slot, slot, part)

    return kernel
