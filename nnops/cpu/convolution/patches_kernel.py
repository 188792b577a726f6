"""Convolution from a padded patch, with filters in the lanes.

A task copies a band of rows into a patch of shape (planes, rows, pitch). It keeps the input's layout: a plane for each
channel, or one plane with a `pixel` of several. The plan's table says where each term of a dot product lies for a
tile's first pixel. The others follow at a distance that is compiled in, and so costs no instruction.
"""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int32, int64
from nnops._core.expression import Expr
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import Pointer, Value, constant, emitted_kernel, loop, pointers, select
from nnops.cpu.codegen.walk import copy_row, scratch_of
from nnops.cpu.convolution.epilogue_kernel import NO_EXTRAS, Extras, InRegisters, finisher, store_pixels
from nnops.cpu.convolution.product_kernel import Sums


def _fill(p: Any, patch: Pointer, image: Pointer, top: Value, left: Value, pixel: int, lanes: int) -> None:
    """From row `top` and column `left` of the image on. What lies outside it is zero."""
    low = minimum(maximum(-left * pixel, 0), p.pitch)
    high = minimum(maximum((p.columns_size - left) * pixel, low), p.pitch)
    with loop(0, p.planes) as plane, loop(0, p.height) as line:
        to = patch + (plane * p.height + line) * p.pitch
        end = select((top + line).below(p.rows_size), high, low)
        for start, stop in ((constant(0), low), (end & -lanes, p.pitch)):
            with loop(start, stop, lanes) as at:
                (to + at).store(constant(0, patch.dtype, lanes))
        source = image + (plane * p.x_plane + (top + line) * p.x_row + left * pixel * p.x_element)
        copy_row(to, constant(1), source, p.x_element, low, end)


def patches(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    pixels: int,
    vectors: int,
    lanes: int,
    pixel: int,
    stride: int,
    extras: Extras = NO_EXTRAS,
) -> Callable[..., None]:
    dtype, width, step = activation.dtype, vectors * lanes, pixel * stride

    def multiply_tile(p: Any, buffers: Pointer, origin: Pointer, start: Value, end: Value) -> None:
        """The result's pixels from `start` on, for every filter. The row has none from `end` on."""
        y, _, w, bias, residual, terms = pointers(buffers, y_dtype, x_dtype, dtype, dtype, y_dtype, int32)
        pace = p.prefetch_step
        with loop(0, p.filters, width) as first:
            sums, panel = Sums(dtype, pixels, vectors, lanes), w + first * p.depth
            ahead = y + ((start + pixels) * p.y_pixel + first * pixels)  # this panel's share of the next tile
            with loop(0, p.depth) as term:
                (ahead + term * pace).prefetch()
                source = (origin + convert(terms[term], int64)).pinned()
                sums.add_term([source + step * i for i in range(pixels)], panel + term * width)
            finish = finisher(p, activation, extras, None, bias, first, y_dtype, (residual, first))
            store_pixels(p, InRegisters(sums.values), finish, y, start, end, (first, p.filters - first))

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        strip, first_row = task // p.bands, task % p.bands * p.band
        image, first_column = strip // p.chunks, strip % p.chunks * p.chunk
        x, patch = Pointer(buffers[1], x_dtype), scratch_of(p, buffers, 6, worker, dtype)
        top, left = first_row * p.rows_stride - p.rows_before, first_column * stride - p.columns_before
        _fill(p, patch, x + image * p.x_image, top, left, pixel, lanes)

        length = minimum(p.columns_out - first_column, p.chunk)
        with loop(0, minimum(p.rows_out - first_row, p.band)) as row, loop(0, length, pixels) as next_column:
            # The last tile overlaps the one before.
            column = maximum(minimum(next_column, length - pixels), 0)
            line = (image * p.rows_out + first_row + row) * p.columns_out + first_column
            origin = patch + (row * p.rows_stride * p.pitch + column * step)
            multiply_tile(p, buffers, origin, line + column, line + length)

    return kernel
