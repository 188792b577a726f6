"""What the functions of `nn.signal` share: one call's operands, and their dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.host import host_view, is_foreign_array
from nnops._api.operands import as_array, device_of, holds_placeholders
from nnops._api.parts import joined, real_dtype
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, as_dtype, floating, widened
from nnops._base.errors import F, ShapeError, named_with_hook
from nnops._base.tensor import is_placeholder
from nnops._interop.call import Call, SameKind
from nnops._interop.lazy import call_lazily, is_lazy
from nnops._runtime.devices import default_dtype
from nnops._runtime.recording import resolved

Window: TypeAlias = str | float | tuple[Any, ...]  # a name, Kaiser's beta, or a name and its parameters


class SignalCall(Call):
    """`x` is the signal, on the device that the call runs on. The `filters` only have a say in which that is.

    Results are of the signal's kind. But SciPy's functions often take the filter first, so with `filter_is_first`, a
    filter that is an `Array`, or the only array, decides.
    """

    __slots__ = ("x",)

    def __init__(self, x: ArrayLike, *filters: Any, filter_is_first: bool = False) -> None:
        super().__init__((x,), device=device_of([x, *filters]))
        self.x = wrap(self.device, self.tensors[0])
        if filter_is_first and (type(filters[0]) is Array or not is_foreign_array(x)):
            self._first = x if type(x) is Array else filters[0]

    def lines(self, axis: int) -> tuple[Array, int]:
        """The signal with `axis` moved to the end, and that axis, counted from the front."""
        if not self.x.ndim:
            raise ShapeError("x must have at least one axis")
        axis = arguments.axis_index(axis, self.x.ndim)
        return moved(self.x, axis, -1), axis

    def float_dtype(self, *dtypes: DType) -> DType:
        """The dtype to filter in."""
        return default_dtype(self.device, widened(floating(np.result_type(self.x.dtype, *dtypes))))

    def deliver(self, result: Array) -> SameKind:
        answer = self.answer(result._tensor)
        return answer[()] if type(answer) is np.ndarray and not answer.ndim else answer


def moved(x: Array, source: int, destination: int) -> Array:
    """`moveaxis`, for axes that are known to exist."""
    if source % x.ndim == destination % x.ndim:
        return x
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return wrap(x._device, x._tensor.transpose(order))


def as_coefficients(value: Any) -> Any:
    """Coefficients as a NumPy array, on which a few steps cost less than a launch. Traced ones stay an `Array`.

    NumPy's functions take either.
    """
    if type(value) is not Array and not holds_placeholders(value):
        values = host_view(value)
        return values.astype(as_dtype(values.dtype), copy=False)
    x = as_array(value)
    return x if is_placeholder(resolved(x._tensor)) else np.asarray(x)


def dense_beside(value: Any, like: Array, dtype: DType | None = None) -> Array:
    """A contiguous array on the device of `like`, by default in its dtype."""
    return asarray(value, like.dtype if dtype is None else dtype, "C", device=like._device)


def bilinear(product: Callable[[Array, Any], Array], x: Array, h: Any) -> Array:
    """A product of real arrays that is linear in each, such as a convolution, extended to complex ones."""
    if x.dtype.kind != "c":
        return joined(product(x, h.real), product(x, h.imag)) if h.dtype.kind == "c" else product(x, h)
    if h.dtype.kind != "c":
        return joined(product(x.real, h), product(x.imag, h))
    real, imaginary = x.real.copy(), x.imag.copy()
    return joined(
        product(real, h.real) - product(imaginary, h.imag), product(real, h.imag) + product(imaginary, h.real)
    )


def in_precision_of(x: Array, dtype: DType) -> Array:
    """`x` with the precision of a float dtype. If it is real it stays so, which halves the work."""
    return x.astype(dtype if x.dtype.kind == "c" else real_dtype(dtype), copy=False)


def filter_first(function: F) -> F:
    """`operator`, for a function whose signal is the parameter `x` and comes after its filter."""
    place = function.__code__.co_varnames.index("x")

    def on_dask(decorated: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x = args[place] if place < len(args) else kwargs.get("x")
        return call_lazily(x, decorated, args, kwargs) if is_lazy(x) else None

    return named_with_hook(function, on_dask, exempt=())
