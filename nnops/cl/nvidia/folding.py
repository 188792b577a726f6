"""A first layer in float16 or bytes, recast so that the few channels of neighbouring pixels make one aligned load.

Each chunk of the new image has several pixels of a row. Chunks start wherever a window or a further part of one does,
so they may overlap. The window grows to whole chunks, with zeros.
"""

import math
from dataclasses import replace

from nnops._base.dtypes import DType, float16, float32, int32
from nnops._base.operand import Operand, ceil_div, contiguous, round_up
from nnops._base.tensor import Strided
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy, padded
from nnops._core.window import Axis
from nnops.cl.convolution.plan import merged_images
from nnops.cl.convolution.quantized import padding_word
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.nvidia.instructions import CHUNK_BYTES


def _dtype(problem: Convolution) -> DType:
    return int32 if problem.quants else float16


def _room(problem: Convolution) -> int:
    """The channels of a pixel in a chunk, with padding."""
    return 1 << (problem.group_channels - 1).bit_length()


def _pixels(problem: Convolution) -> int:
    """In a chunk."""
    return CHUNK_BYTES // _dtype(problem).itemsize // _room(problem)


def _step(problem: Convolution) -> int:
    """From one chunk's first pixel to the next's."""
    return math.gcd(problem.columns.stride, _pixels(problem))


def can_fold(problem: Convolution) -> bool:
    """And whether that would at most double the products."""
    columns, dtype = problem.columns, problem.x.dtype
    has_dtype = (
        dtype == int32 if problem.quants else problem.result.dtype == float16 and dtype in (float16, float32)
    )
    if not has_dtype or problem.is_3d or problem.groups > 1 or columns.dilation > 1 or not problem.x.size:
        return False
    if _pixels(problem) < 2 or not merged_images(problem):
        return False
    return (
        round_up(columns.kernel, _pixels(problem)) * _room(problem)
        <= 2 * columns.kernel * problem.group_channels
    )


def own_terms(problem: Convolution) -> int:
    """How much of a folded row of the window is not added zeros."""
    return problem.columns.kernel * _room(problem)


def folded(problem: Convolution) -> tuple[Convolution, Copy]:
    """The new problem, and the copy that makes its weights."""
    old, pixels, step, dtype = problem.columns, _pixels(problem), _step(problem), _dtype(problem)
    columns = Axis(0, ceil_div(old.kernel, pixels), old.stride // step, pixels // step, 0, 0, old.out)
    columns, chunk = columns._replace(size=columns.span(old.out)), CHUNK_BYTES // dtype.itemsize
    x = contiguous((problem.images, problem.rows.size, columns.size, chunk), dtype)
    w = contiguous((problem.filters, problem.rows.kernel, columns.kernel, chunk), dtype)
    spare = (0, 0), (0, 0), (0, -old.kernel % pixels), (0, _room(problem) - problem.group_channels)
    return replace(problem, x=x, w=w, columns=columns), padded(problem.w, spare, dtype)


class Folding:
    """Makes the new problem's input. The general copy would move it element by element."""

    def __init__(self, context: Context, problem: Convolution, result: Operand) -> None:
        images, items = merged_images(problem), result.nbytes // CHUNK_BYTES
        assert images is not None
        self._allocate = context.allocator(result)
        self._kernel = Kernel(
            context,
            "fold_pixels",
            macros={
                "PIXELS": _pixels(problem),
                "X_IS_HALF": images.dtype == float16,
                "X_IS_WORDS": bool(problem.quants),
            },
            buffers=["chunks", "x"],
            sizes={
                **dict(zip(("x_image", "x_row", "x_column", "x_channel"), images.strides, strict=True)),
                **dict(items=items, columns=images.shape[2], channels=images.shape[3]),
                "step": _step(problem),
                "margin": problem.columns.before,
                "padding": padding_word(problem.quants.x) if problem.quants else 0,
                "rows": divisor(result.shape[1]),
                "row_chunks": divisor(result.shape[2]),
            },
            items=items,
        )

    def __call__(self, x: Strided) -> Strided:
        self._kernel(chunks := self._allocate(), x)
        return chunks
