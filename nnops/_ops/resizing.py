"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence

from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.operand import contiguous
from nnops._base.options import Coordinates, Layout, ResizeMethod, Rounding
from nnops._core.resample.interpolation import ResizeOptions, resized_axes, resizing
from nnops._interop.call import SameKind
from nnops._interop.quantized import QuantizedCall, quant_of
from nnops._interop.signatures import operator
from nnops._ops.per_channel import is_per_channel, pool_or_resize, require_untouched
from nnops._ops.requantization import target_of
from nnops._ops.staging import dense


@operator
def resize_image(
    x: ArrayLike,
    size: Ints | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    method: ResizeMethod = "bilinear",
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding | None = None,
    cubic_a: float = -0.75,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Resize one to three spatial axes, without antialiasing. Positions beyond an edge take the edge's value.

    Parameters
    ----------
    x : array_like or QuantizedArray
        ``(..., H, W, C)`` or ``(..., C, H, W)``, with any number of batch axes; or spatial axes alone.
    size : int or sequence of int
        The result's size on each spatial axis. One integer serves both the height and the width.
    scale : float or sequence of float
        Instead of `size`. An axis of ``n`` gets ``floor(n * scale)`` outputs.
    method : {"bilinear", "nearest", "bicubic"}
        ``"nearest"`` keeps any dtype. The others turn integers into the default float, unless they are quantized.
    coordinates : {"half_pixel", "align_corners", "asymmetric"}
        Output ``i`` lies at ``(i + 0.5) / scale - 0.5``, at ``i * (n - 1) / (size - 1)``, or at ``i / scale``.
        Given a size, the scale is ``size / n``.
    rounding : {"half_up", "half_down", "floor", "ceil"}, optional
        How ``"nearest"`` rounds a position. By default ``"floor"`` if it is asymmetric, and else ``"half_up"``.
    cubic_a : float
        The parameter of Keys' cubic, from -1 to 0. The default is PyTorch's and OpenCV's.

    Examples
    --------
    >>> nn.resize_image(np.array([[5.0, 1.0]]), (1, 4))
    array([[5., 4., 2., 1.]])
    """
    options = ResizeOptions(size, scale, method, coordinates, rounding, cubic_a, layout)
    if is_per_channel(x):
        first, axes = resized_axes(contiguous(x.shape, x.dtype), options)
        require_untouched(x, range(first, first + len(axes)))
        return pool_or_resize(x, resizing, (), (options,), x.quant, out)
    call = QuantizedCall((x,), out=out, out_quant=quant_of(x))
    return call.finish(resizing, (target_of(call), options), (dense(call.device, call.tensors[0]),))
