"""Pooling."""

import math

from nnops._api.array import ArrayLike
from nnops._api.creation import ones
from nnops._api.manipulation import broadcast_to
from nnops._core import arguments
from nnops._core.arguments import Ints
from nnops._core.dtypes import floating, widened
from nnops._core.elementwise import elementwise
from nnops._core.errors import named
from nnops._core.pooling import PoolOptions, pool_axes, pooling
from nnops._core.tensor import Tensor, operand_of, reshape_view
from nnops._core.window import Padding
from nnops._interop.call import Call
from nnops._runtime.devices import default_dtype
from nnops._runtime.dispatch import find_step, run


@named
def max_pool2d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    out: ArrayLike = None,
) -> ArrayLike:
    """Take the largest element of each window. Padding never wins, and any NaN gives NaN.

    Parameters
    ----------
    window : int or (int, int)
        Height first.
    stride : int or (int, int), optional
        By default, the window.
    ceil_mode : bool
        Whether a last, partial window counts, if it starts inside the input.

    The other parameters are those of `conv2d`. Every window must hold at least one element of `x`.

    Examples
    --------
    >>> nn.max_pool2d(np.arange(8).reshape(2, 4), 2)
    array([[5, 7]])
    """
    call = Call((x,), out=out)
    options = PoolOptions(2, window, stride, padding, dilation, ceil_mode, layout)
    return call.finish(pooling, ("maximum", call.tensors[0].dtype, options))


@named
def avg_pool2d(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NHWC",
    out: ArrayLike = None,
) -> ArrayLike:
    """Average each window. Integers give the default float, and float16 is summed in float32.

    Parameters
    ----------
    count_include_pad : bool
        Whether padding counts towards the divisor. In PyTorch it does by default; here it does not.

    The other parameters are those of `max_pool2d`.

    Examples
    --------
    >>> nn.avg_pool2d(np.arange(8).reshape(2, 4), 2)
    array([[2.5, 4.5]])
    """
    call = Call((x,), out=out)
    options = PoolOptions(2, window, stride, padding, 1, ceil_mode, layout)
    counts_padding = arguments.flag("count_include_pad", count_include_pad)
    dtype = default_dtype(call.device, floating(call.tensors[0].dtype))
    summing = pooling, ("add", widened(dtype), options), call.tensors
    call.expect(find_step(call.device, *summing).problem.result.shape, dtype)
    totals = run(call.device, *summing)
    return call.finish(
        elementwise, ("divide", dtype), (totals, _divisors(call, totals, options, counts_padding))
    )


def _divisors(call: Call, totals: Tensor, options: PoolOptions, counts_padding: bool) -> Tensor:
    """How many elements each window holds: what pooling an image of ones would add up to."""
    axes = pool_axes(operand_of(call.tensors[0]), options)
    if counts_padding:
        axes = tuple(a._replace(size=a.before + a.size + a.after, before=0, after=0) for a in axes)
    overhangs = [max(0, (a.out - 1) * a.stride + a.kernel - a.before - a.size) for a in axes]
    if not any(overhangs) and not any(a.before for a in axes):
        return totals.dtype.type(math.prod(a.kernel for a in axes))
    padding = tuple((a.before, overhang) for a, overhang in zip(axes, overhangs, strict=True))
    plain = options._replace(padding=padding, ceil_mode=False)
    image = broadcast_to(ones((), dtype=totals.dtype, device=call.device), tuple(a.size for a in axes))
    counts = run(call.device, pooling, ("add", totals.dtype, plain), (image._tensor,))
    has_trailing_channels = totals.ndim > len(axes) and arguments.is_channels_last(options.layout)
    return reshape_view(counts, (*counts.shape, 1)) if has_trailing_channels else counts
