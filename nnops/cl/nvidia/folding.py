"""A strided first layer in float16, recast so that the pixels of one step along a row make one aligned load."""

from dataclasses import replace

from nnops._base.dtypes import float16, float32
from nnops._base.operand import Operand, ceil_div, contiguous, round_up
from nnops._base.tensor import Strided
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy, padded
from nnops._core.window import Axis
from nnops.cl.convolution.plan import merged_images
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

CHUNK = 8  # halves


def can_fold(problem: Convolution) -> bool:
    """And whether that would at most double the products."""
    columns, channels = problem.columns, problem.group_channels
    is_half = problem.result.dtype == float16 and problem.x.dtype in (float16, float32)
    if not is_half or problem.is_3d or not problem.x.size:
        return False
    if (
        problem.groups > 1
        or columns.dilation > 1
        or columns.stride not in (2, 4)
        or not merged_images(problem)
    ):
        return False
    wide = CHUNK // columns.stride
    return (
        channels <= wide and round_up(columns.kernel, columns.stride) * wide <= 2 * columns.kernel * channels
    )


def folded(problem: Convolution) -> tuple[Convolution, Copy]:
    """The new problem, and the copy that makes its weights. The window grows to whole steps, with zeros."""
    columns = problem.columns
    spare = (0, -columns.kernel % columns.stride), (0, CHUNK // columns.stride - problem.group_channels)
    kernel = ceil_div(columns.kernel, columns.stride)
    size = columns.out - 1 + kernel
    x = contiguous((problem.images, problem.rows.size, size, CHUNK), float16)
    w = contiguous((problem.filters, problem.rows.kernel, kernel, CHUNK), float16)
    packing = padded(problem.w, ((0, 0), (0, 0), *spare), float16)
    return replace(problem, x=x, w=w, columns=Axis(size, kernel, 1, 1, 0, 0, columns.out)), packing


class Folding:
    """Makes the new problem's input. The general copy would move it half by half."""

    def __init__(self, context: Context, problem: Convolution, result: Operand) -> None:
        images, items = merged_images(problem), result.size // CHUNK
        assert images is not None
        sizes = dict(zip(("x_image", "x_row", "x_column", "x_channel"), images.strides, strict=True))
        sizes |= dict(
            items=items, margin=problem.columns.before, columns=images.shape[2], channels=images.shape[3]
        )
        self._allocate = context.allocator(result)
        self._kernel = Kernel(
            context,
            "fold_pixels",
            macros={"STRIDE": problem.columns.stride, "X_IS_HALF": images.dtype == float16},
            buffers=["chunks", "x"],
            sizes={**sizes, "rows": divisor(result.shape[1]), "row_chunks": divisor(result.shape[2])},
            items=items,
        )

    def __call__(self, x: Strided) -> Strided:
        self._kernel(chunks := self._allocate(), x)
        return chunks
