"""Converts other libraries' arrays, lists and scalars to NumPy arrays that kernels can read."""

import sys
from typing import Any

import numpy as np

from nnops._base.dtypes import SUPPORTED, DType, as_dtype
from nnops._base.errors import DTypeError, ValuesNeededError
from nnops._base.tensor import HostArray


def is_clean(array: HostArray) -> bool:
    """Whether kernels can read the array as it is: a supported, native-endian dtype, aligned, with whole strides."""
    dtype = array.dtype
    if dtype not in SUPPORTED or not array.flags.aligned:
        return False
    return dtype.alignment == dtype.itemsize or not any(stride % dtype.itemsize for stride in array.strides)


def is_foreign_array(value: object) -> bool:
    """Whether a value is an array of some library, as opposed to a list or a scalar."""
    if isinstance(value, np.generic):
        return False
    return (
        hasattr(value, "__array__")
        or hasattr(value, "__dlpack__")
        or hasattr(value, "__array_interface__")
        or is_dask_array(value)
    )


def is_dask_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_pyopencl_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def host_view(value: Any, dtype: DType | None = None) -> HostArray:
    """`value` as NumPy sees it, sharing memory where it can. `dtype` applies to lists and scalars."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise DTypeError(
                "masked arrays are not supported, as the mask would be lost. Pass x.filled(value)."
            )
        return np.asarray(value)
    if is_dask_array(value):  # with query planning, it has no __array__
        return host_view(np.asanyarray(value.compute()))
    if is_pyopencl_array(value):
        raise DTypeError("a PyOpenCL array comes in through nn.asarray")
    if not is_foreign_array(value):
        return np.asarray(value, dtype)
    if getattr(value, "requires_grad", False):
        raise DTypeError("the tensor requires gradients, which nnops does not track. Pass tensor.detach().")
    try:
        return (
            np.asarray(value)
            if hasattr(value, "__array__") or not hasattr(value, "__dlpack__")
            else np.from_dlpack(value)
        )
    except (DTypeError, ValuesNeededError):  # raised by nnops, with a clear message already
        raise
    except (BufferError, RuntimeError, TypeError) as error:
        raise DTypeError(
            f"this {type(value).__name__} can't be read as an array on the host: {error}"
        ) from error


def cleaned(array: HostArray) -> HostArray:
    """The array if it `is_clean`, or else a copy that is."""
    return array if is_clean(array) else np.array(array, as_dtype(array.dtype))
