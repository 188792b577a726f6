"""Grey morphology: erosion and dilation, and what is made of them."""

from __future__ import annotations

from typing import Any

from nnops._api.array import Array
from nnops._api.operands import mapped
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, bool_
from nnops._core.expression import Expr
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops.ndimage._arguments import Modes, require_real
from nnops.ndimage._call import Output
from nnops.ndimage._order import extreme, neighbourhood
from nnops.ndimage._windows import filter_call


class _Morphology:
    """One call. Only the last step of an operation gives the result's dtype; those before it keep the input's."""

    def __init__(
        self, input: ArrayLike, size: Any, footprint: Any, structure: Any, output: Any, *options: Any
    ) -> None:
        self._call = filter_call(input, output=output)
        self.x, self.dtype = self._call.image, self._call.result_dtype()
        self._around = neighbourhood(self.x, size, footprint, structure, *options)
        self.deliver, self.target = self._call.deliver, self._call.target
        require_real(output=self.dtype)

    def eroded(self, x: Array, dtype: DType | None = None, into: Array | None = None) -> Array:
        return extreme(x, "minimum", self._around, dtype or x.dtype, into)

    def dilated(self, x: Array, dtype: DType | None = None, into: Array | None = None) -> Array:
        return extreme(x, "maximum", self._around, dtype or x.dtype, into, mirrored=True)


def _difference(a: Expr, b: Expr) -> Expr:
    return a ^ b if a.dtype == b.dtype == bool_ else a - b


def _curvature(dilated: Expr, eroded: Expr, x: Expr) -> Expr:
    return dilated + eroded - x - x


@operator
def grey_erosion(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """`minimum_filter`, after the heights in `structure`, if any, have been subtracted from each window."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(call.eroded(call.x, call.dtype, call.target))


@operator
def grey_dilation(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """`maximum_filter` with the window mirrored, after the heights in `structure`, if any, have been added to it."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(call.dilated(call.x, call.dtype, call.target))


@operator
def grey_opening(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """An erosion and then a dilation, which removes the bright features that the window doesn't fit in."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(call.dilated(call.eroded(call.x), call.dtype, call.target))


@operator
def grey_closing(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """A dilation and then an erosion, which removes the dark features that the window doesn't fit in."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(call.eroded(call.dilated(call.x), call.dtype, call.target))


@operator
def white_tophat(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The input minus its `grey_opening`: small bright features, without their background.

    Examples
    --------
    >>> nn.ndimage.white_tophat(np.array([1, 1, 5, 2, 2, 2]), 3)
    array([0, 0, 3, 0, 0, 0])
    """
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(
        mapped(_difference, call.x, call.dilated(call.eroded(call.x), call.dtype), dtype=call.dtype)
    )


@operator
def black_tophat(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The `grey_closing` minus the input: small dark features, without their background."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(
        mapped(_difference, call.eroded(call.dilated(call.x), call.dtype), call.x, dtype=call.dtype)
    )


@operator
def morphological_gradient(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The dilation minus the erosion."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(
        mapped(_difference, call.dilated(call.x), call.eroded(call.x, call.dtype), dtype=call.dtype)
    )


@operator
def morphological_laplace(
    input: ArrayLike,
    size: Ints | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """The dilation plus the erosion, minus twice the input."""
    call = _Morphology(input, size, footprint, structure, output, mode, cval, origin, axes)
    return call.deliver(
        mapped(_curvature, call.dilated(call.x), call.eroded(call.x, call.dtype), call.x, dtype=call.dtype)
    )
