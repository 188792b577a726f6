"""Getting operands into the form that a kernel takes."""

import functools

from nnops._base.dtypes import DType, floating, require_real
from nnops._base.operand import Operand, Shape, require_indexable
from nnops._base.tensor import Strided, View
from nnops._core.map.problem import identity, in_c_order
from nnops._interop.call import Call
from nnops._runtime.devices import Device, default_dtype
from nnops._runtime.dispatch import run


def float_dtype(call: Call) -> DType:
    """The dtype of the first operand if that is a float, and else the device's default float."""
    return default_dtype(call.device, floating(call.tensors[0].dtype))


@functools.lru_cache(maxsize=1024)
def _is_contiguous(shape: Shape, dtype: DType, strides: Shape) -> bool:
    return Operand(shape, dtype, tuple(stride // dtype.itemsize for stride in strides)).is_contiguous


def dense(device: Device, tensor: View, dtype: DType | None = None, name: str = "x") -> View:
    """The tensor if it is contiguous and has the (real) dtype, or else such a copy."""
    if dtype is not None and tensor.dtype != dtype:
        require_real(**{name: tensor.dtype})
    elif (
        _is_contiguous(tensor.shape, tensor.dtype, tensor.strides)
        if type(tensor) is Strided
        else tensor.flags.c_contiguous
    ):
        return tensor
    require_indexable(**{name: tensor.shape})
    return run(device, in_c_order, (identity, dtype), (tensor,))
