"""Reading images at positions that are data."""

from __future__ import annotations

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.manipulation import expand_dims, flip, moveaxis
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float32, require_real
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.options import GridPadding, Layout, ResizeMethod
from nnops._core.expression import Expr
from nnops._core.interpolate.formulas import Method
from nnops._core.interpolate.problem import Sampling, at_points
from nnops._core.map.problem import in_c_order
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import operator
from nnops._ops.staging import dense, float_dtype
from nnops._runtime.devices import default_dtype
from nnops._runtime.dispatch import run

_METHODS: dict[str, Method] = {"bilinear": 1, "nearest": "nearest", "bicubic": "bicubic"}
_MODES = {"zeros": "grid-constant", "border": "nearest", "reflection": "reflect"}


def _between_centres(position: Expr, size: Expr) -> Expr:
    return (position.astype(size.dtype) + 1) / 2 * (size - 1)


def _between_edges(position: Expr, size: Expr) -> Expr:
    return ((position.astype(size.dtype) + 1) * size - 1) / 2


def _require_fit(x: Array, grid: Array) -> None:
    require_real(x=x.dtype)
    if grid.dtype.kind != "f":
        raise DTypeError(f"grid must hold real floats, but has dtype {grid.dtype}")
    if x.ndim < 3 or grid.ndim != x.ndim or grid.shape[-1] != x.ndim - 2 or len(grid) != len(x):
        raise ShapeError(
            f"a grid of shape {grid.shape} doesn't fit x of shape {x.shape}: it needs the same batch and number of "
            "axes, and ends in one coordinate for each spatial axis"
        )


@operator
def grid_sample(
    x: ArrayLike,
    grid: ArrayLike,
    *,
    method: ResizeMethod = "bilinear",
    padding_mode: GridPadding = "zeros",
    align_corners: bool = False,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Read each image of a batch at the positions in its grid, as PyTorch's function of this name does.

    Parameters
    ----------
    x : array_like
        ``(N, H, W, C)`` or ``(N, C, H, W)``, with any number of spatial axes.
    grid : array_like
        ``(N, H_out, W_out, 2)`` in either layout. A position has its last spatial axis first, as in ``(x, y)``, and
        each coordinate runs from -1 to 1. A NaN gives zeros.
    method : {"bilinear", "nearest", "bicubic"}
        ``"nearest"`` keeps any dtype, and rounds a tie to even. The others turn integers into the default float.
    padding_mode : {"zeros", "border", "reflection"}
        What lies outside the image.
    align_corners : bool
        Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.

    Examples
    --------
    >>> image = np.array([10.0, 20.0]).reshape(1, 1, 2, 1)
    >>> nn.grid_sample(image, np.array([[[[0.0, 0.0], [1.0, 0.0]]]])).ravel()
    array([15., 10.])
    """
    call = Call((x, grid), out=out)
    image, positions = call.arrays
    kind = _METHODS[arguments.choice("method", method, _METHODS)]
    mode = _MODES[arguments.choice("padding_mode", padding_mode, _MODES)]
    is_aligned = arguments.flag("align_corners", align_corners)
    channels = image.ndim - 1 if arguments.is_channels_last(layout) else 1
    _require_fit(image, positions)

    axes = tuple(axis for axis in range(1, image.ndim) if axis != channels)
    dtype = image.dtype if kind == "nearest" else float_dtype(call)
    real = default_dtype(
        call.device, np.result_type(float32, positions.dtype, dtype if dtype.kind == "f" else float32)
    )
    sizes = asarray(
        np.reshape([image.shape[axis] for axis in axes], (-1, *[1] * image.ndim)), real, device=call.device
    )
    by_axis = expand_dims(flip(moveaxis(positions, -1, 0), axis=0), axis=1 + channels)
    in_pixels = _between_centres if is_aligned else _between_edges
    coordinates = run(call.device, in_c_order, (in_pixels,), (by_axis._tensor, sizes._tensor))
    shape = tuple(
        image.shape[channels] if axis == channels else n for axis, n in enumerate(by_axis.shape[1:])
    )
    sampling = Sampling(axes, kind, "mirror" if mode == "reflect" and is_aligned else mode, 0.0, 0, real)
    return call.finish(at_points, (shape, dtype, *sampling), (dense(call.device, image._tensor), coordinates))
