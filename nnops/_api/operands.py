"""Finds the device that a call runs on, and its operands' tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.host import cleaned, host_view, is_clean, is_foreign_array
from nnops._core.dtypes import DType, as_dtype, with_scalar
from nnops._core.elementwise import Formula, elementwise, in_place
from nnops._core.tensor import Tensor
from nnops._runtime.devices import CPU, Device, chosen_device, default_dtype
from nnops._runtime.dispatch import run, transfer

PYTHON_SCALARS = (bool, int, float, complex)


def gather(values: Sequence[Any], immediates: bool = False) -> tuple[Device, list[Tensor]]:
    """Lists and scalars follow the arrays to their device. With `immediates`, scalars stay NumPy scalars."""
    device: Device | None = None
    home: Device | None
    tensors, followers = [], False
    for value in values:
        if type(value) is Array:
            home, tensor = value._device, value._tensor
        elif type(value) is np.ndarray and is_clean(value):
            home, tensor = CPU, value
        elif type(value) not in PYTHON_SCALARS and is_foreign_array(value):
            home, tensor = CPU, cleaned(host_view(value))
        else:
            home, tensor, followers = device, None, True
        if device is not None and home is not device:
            raise two_devices(device, home)
        device = home
        tensors.append(tensor)
    device = device or chosen_device(None)
    if followers:
        _add_followers(device, values, tensors, immediates)
    return device, tensors


def two_devices(first: Device, second: Device | None) -> ValueError:
    target = second if first is CPU else first
    return ValueError(
        f"the operands are on two devices, {first} and {second}. "
        f'Move them together with x.to_device("{target}") or nn.asarray(x, device="{target}").'
    )


def _add_followers(device: Device, values: Sequence[Any], tensors: list[Tensor], immediates: bool) -> None:
    for index, value in enumerate(values):
        if tensors[index] is None and not (immediates and type(value) in PYTHON_SCALARS):
            array = host_view(value)
            array = array.astype(default_dtype(device, as_dtype(array.dtype)), copy=False)
            tensors[index] = array[()] if immediates and not array.ndim else transfer(array, CPU, device)
    dtypes = [tensor.dtype for tensor in tensors if tensor is not None]
    if len(dtypes) < len(values):
        beside = dtypes[0] if len(dtypes) == 1 else np.result_type(*(dtypes or values))
        for index, value in enumerate(values):
            if tensors[index] is None:
                tensors[index] = scalar(value, default_dtype(device, with_scalar(beside, type(value))))


def scalar(value: Any, dtype: DType) -> Tensor:
    """An immediate. An integer that doesn't fit raises OverflowError, as in NumPy."""
    return dtype.type(value)


def one(x: Any) -> tuple[Device, Tensor]:
    if type(x) is Array:
        return x._device, x._tensor
    device, (tensor,) = gather((x,))
    return device, tensor


def as_array(x: Any) -> Array:
    return x if type(x) is Array else wrap(*one(x))


def mapped(formula: Formula, *values: Any, dtype: DType | None = None) -> Array:
    """A formula, applied to each element of the broadcast operands."""
    device, tensors = gather(values, True)
    return wrap(device, run(device, elementwise, (formula, dtype), tensors))


def update(formula: Formula, target: Array, other: Any) -> Array:
    """``target = formula(target, other)``, in place."""
    device, tensors = gather((target, other), True)
    run(device, in_place, (formula,), tensors, target._tensor)
    return target
