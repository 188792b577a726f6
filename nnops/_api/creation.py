"""Creating arrays."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from nnops import _api
from nnops._api.array import Array, wrap
from nnops._api.host import cleaned, host_view, is_clean, is_dask_array, is_foreign_array, is_pyopencl_array
from nnops._api.operands import arrays_in, as_array, device_of, holds_placeholders
from nnops._base import arguments
from nnops._base.arguments import Ints, as_shape
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, as_dtype, float64
from nnops._base.errors import named
from nnops._base.operand import Shape, contiguous
from nnops._base.options import CopyOrder, Order
from nnops._base.tensor import operand_of, same_elements
from nnops._core.map.problem import elementwise, identity
from nnops._runtime.devices import (
    CPU,
    Device,
    DeviceLike,
    chosen_device,
    default_dtype,
    open_devices,
    require_dtype,
)
from nnops._runtime.dispatch import allocate, run
from nnops._runtime.host import transfer
from nnops._runtime.recording import is_compiling


def dtype_on(device: Device, dtype: Any, default: DType) -> DType:
    """`dtype`, which the device must support. For None, the supported dtype that is nearest to `default`."""
    return (
        default_dtype(device, as_dtype(default)) if dtype is None else require_dtype(device, as_dtype(dtype))
    )


def copied(x: Array, dtype: DType | None = None, c_order: bool = False) -> Array:
    return wrap(x._device, run(x._device, elementwise, (identity, dtype, None, c_order), (x._tensor,)))


def laid_out(x: Array, order: CopyOrder | None) -> Array:
    """`x` if it is contiguous in that order, or else a copy that is. None, "A" and "K" take any layout."""
    chosen = None if order is None else arguments.choice("order", order, get_args(CopyOrder))
    if chosen == "F":
        return laid_out(x.T, "C").T
    return copied(x, c_order=True) if chosen == "C" and not operand_of(x._tensor).is_contiguous else x


def _stacked(items: Any, dtype: DTypeLike | None, device: Device) -> Array:
    """A nested sequence that holds arrays, joined on the device."""
    return _api.joining.stack([asarray(item, dtype, device=device) for item in items])


def _home_of_items(value: Any) -> Device | None:
    """The device of the arrays in a nested sequence. Only the first item is looked at."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value._device if type(value) is Array else None


def _inside_wrapper(obj: Any) -> Any:
    """The `Array` inside a wrapper such as xarray's, or the computed value of a Dask array of `Array`s. Else `obj`."""
    if isinstance(obj, (Array, np.ndarray, list, tuple)) or not is_foreign_array(obj):
        return obj
    inner = getattr(obj, "data", obj)
    if is_dask_array(inner) and type(inner._meta) is Array:
        return asarray(inner.compute(), device=inner._meta.device)
    return inner if type(inner) is Array else obj


def _adopted(array: Any) -> Array | None:
    for device in open_devices():
        if (tensor := device._backend.adopt(array)) is not None:
            return wrap(device, tensor)
    return None


@named
def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    order: CopyOrder | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """Convert to an array. On ``"cpu"`` it shares memory with a NumPy array or a tensor where it can.

    Parameters
    ----------
    obj : array_like
        An array of any library, a buffer, a nested sequence or a scalar.
    dtype : dtype, optional
        By default, that of `obj`.
    device : Device or str, optional
        By default, an `Array` stays where it is, also inside a wrapper such as `xarray.DataArray`. Anything else
        goes to the default device.
    copy : bool, optional
        True always copies, False never does, and None copies only if it must.
    order : {"C", "F"}, optional
        Asks for contiguous memory, in which the last or the first axis runs fastest.

    Examples
    --------
    >>> nn.asarray([1, 2], dtype=nn.int8)
    Array([1, 2], dtype=int8, device='cpu')
    """
    if order is not None:
        plain = asarray(obj, dtype, device=device, copy=copy)
        ordered = laid_out(plain, order)
        if copy is False and not same_elements(ordered._tensor, plain._tensor):
            raise ValueError(f"copy=False, but order {order!r} takes a copy")
        return ordered
    if copy is not False and holds_placeholders(obj):
        return _stacked(obj, dtype, device_of(list(arrays_in(obj))) if device is None else Device(device))
    if is_pyopencl_array(obj):
        shared = _adopted(obj)
        if shared is None and copy is False:
            raise ValueError(
                "copy=False, but only an array made on nn.Device(name).queue can share its memory"
            )
        obj, device = (obj.get(), "cl" if device is None else device) if shared is None else (shared, device)
    obj = _inside_wrapper(obj)
    if type(obj) is Array:
        target, is_shared, is_new = obj._device if device is None else Device(device), True, False
    else:
        target = chosen_device(_home_of_items(obj) if device is None else device)
        view = host_view(obj, None if dtype is None else as_dtype(dtype))
        is_shared = is_clean(view) and (is_foreign_array(obj) or not view.flags.owndata)
        obj, is_new = wrap(CPU, cleaned(view).view()), not is_shared
    dtype = dtype_on(target, dtype, obj.dtype)
    if copy is False and not (is_shared and target is obj._device and dtype == obj.dtype):
        raise ValueError(f"copy=False, but making this a {dtype} array on {target} takes a copy")
    x: Array = obj
    if dtype != x.dtype and (x._device is CPU or target is x._device):
        x, is_shared = copied(x, dtype), False
    # While compiling, copy a new array, so that it is a variable which the function may write to, not a constant.
    if target is not x._device or (is_new and is_compiling()):
        x, is_shared = wrap(target, transfer(x._tensor, x._device, target)), False
    return copied(x, dtype) if dtype != x.dtype or (copy and is_shared) else x


@named
def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Array:
    """Cast to `dtype`, as NumPy does. With ``copy=False``, an array that needs no change is returned as it is.

    Parameters
    ----------
    x : array_like
        The input.
    dtype : dtype
        The new dtype.
    copy : bool
        Whether to copy an array that needs no change.
    device : Device or str, optional
        By default, that of `x`.
    """
    if type(x) is Array and dtype is x._tensor.dtype and not copy and device is None:
        return x
    return asarray(as_array(x), dtype=as_dtype(dtype), device=device, copy=True if copy else None)


@named
def empty(
    shape: Ints, dtype: DTypeLike | None = None, order: Order = "C", *, device: DeviceLike | None = None
) -> Array:
    """Return an array whose elements are not set.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    order : {"C", "F"}
        Whether the last or the first axis runs fastest in memory.
    """
    if order != "C" and arguments.choice("order", order, get_args(Order)) == "F":
        return empty(as_shape(shape)[::-1], dtype, device=device).T
    target = chosen_device(device)
    return wrap(target, allocate(target, contiguous(as_shape(shape), dtype_on(target, dtype, float64))))


@named
def full(
    shape: Ints,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: Order = "C",
    *,
    device: DeviceLike | None = None,
) -> Array:
    """Return an array filled with one value, by default of that value's dtype.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis.
    fill_value : scalar
        The value.
    dtype : dtype, optional
        By default, that of the value.
    device : Device or str, optional
        By default, the default device.
    order : {"C", "F"}
        Whether the last or the first axis runs fastest in memory.
    """
    target = chosen_device(_home_of_items(fill_value) if device is None else device)
    if type(fill_value) is Array:
        source = asarray(fill_value, dtype=dtype, device=target)._tensor
    else:
        value = host_view(fill_value, None if dtype is None else as_dtype(dtype))
        value = value.astype(dtype_on(target, dtype, value.dtype))
        source = transfer(value, CPU, target) if value.ndim else value[()]
    filled = wrap(target, run(target, elementwise, (identity, None, as_shape(shape)), (source,)))
    return filled if order == "C" else laid_out(filled, order)


@named
def zeros(
    shape: Ints, dtype: DTypeLike | None = None, order: Order = "C", *, device: DeviceLike | None = None
) -> Array:
    """Return an array of zeros.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    order : {"C", "F"}
        Whether the last or the first axis runs fastest in memory.
    """
    return full(shape, 0.0, dtype, order, device=device)


@named
def ones(
    shape: Ints, dtype: DTypeLike | None = None, order: Order = "C", *, device: DeviceLike | None = None
) -> Array:
    """Return an array of ones.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    order : {"C", "F"}
        Whether the last or the first axis runs fastest in memory.
    """
    return full(shape, 1.0, dtype, order, device=device)


def _like(
    x: ArrayLike, shape: Ints | None, dtype: Any, order: CopyOrder, device: DeviceLike | None
) -> tuple[Shape, dict[str, Any]]:
    x = as_array(x)
    target = x._device if device is None else Device(device)
    is_fortran = order != "K" and arguments.choice("order", order, get_args(CopyOrder)) == "F"
    keywords = dict(dtype=dtype_on(target, dtype, x.dtype), order="F" if is_fortran else "C", device=target)
    return x.shape if shape is None else as_shape(shape), keywords


@named
def empty_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: CopyOrder = "K",
    *,
    shape: Ints | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Return an array of the shape of `x` whose elements are not set.

    Parameters
    ----------
    x : array_like
        The input.
    dtype : dtype, optional
        By default, that of `x`.
    device : Device or str, optional
        By default, that of `x`.
    shape : int or sequence of int, optional
        By default, that of `x`.
    order : {"C", "F", "A", "K"}
        With "F" the first axis runs fastest in memory, and with the others the last.
    """
    shape, keywords = _like(x, shape, dtype, order, device)
    return empty(shape, **keywords)


@named
def full_like(
    x: ArrayLike,
    /,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: CopyOrder = "K",
    *,
    shape: Ints | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Return an array of the shape of `x`, filled with one value.

    Parameters
    ----------
    x : array_like
        The input.
    fill_value : scalar
        The value.
    dtype : dtype, optional
        By default, that of `x`.
    device : Device or str, optional
        By default, that of `x`.
    shape : int or sequence of int, optional
        By default, that of `x`.
    order : {"C", "F", "A", "K"}
        With "F" the first axis runs fastest in memory, and with the others the last.
    """
    shape, keywords = _like(x, shape, dtype, order, device)
    return full(shape, fill_value, **keywords)


@named
def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: CopyOrder = "K",
    *,
    shape: Ints | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Return zeros in the shape of `x`.

    Parameters
    ----------
    x : array_like
        The input.
    dtype : dtype, optional
        By default, that of `x`.
    device : Device or str, optional
        By default, that of `x`.
    shape : int or sequence of int, optional
        By default, that of `x`.
    order : {"C", "F", "A", "K"}
        With "F" the first axis runs fastest in memory, and with the others the last.
    """
    return full_like(x, 0, dtype, order, shape=shape, device=device)


@named
def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: CopyOrder = "K",
    *,
    shape: Ints | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Return ones in the shape of `x`.

    Parameters
    ----------
    x : array_like
        The input.
    dtype : dtype, optional
        By default, that of `x`.
    device : Device or str, optional
        By default, that of `x`.
    shape : int or sequence of int, optional
        By default, that of `x`.
    order : {"C", "F", "A", "K"}
        With "F" the first axis runs fastest in memory, and with the others the last.
    """
    return full_like(x, 1, dtype, order, shape=shape, device=device)
