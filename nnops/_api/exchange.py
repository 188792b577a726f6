"""Sharing memory with other libraries: DLPack on the host, and `pyopencl.array` on OpenCL."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._api.operands import as_array
from nnops._base.errors import named
from nnops._runtime.devices import CPU, Device, DeviceLike
from nnops._runtime.dispatch import require_data


class DLDeviceType(IntEnum):
    CPU = 1
    OPENCL = 4


def dlpack_device(device: Device) -> tuple[int, int]:
    return (
        (DLDeviceType.CPU, 0) if device is CPU else (DLDeviceType.OPENCL, int(device.name.partition(":")[2]))
    )


def dlpack_capsule(x: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    on_host = dlpack_device(CPU)
    if tuple(dl_device or dlpack_device(x._device)) != on_host:
        raise BufferError(
            f"DLPack exports to the host only, as nothing imports OpenCL buffers. This array is on {x._device}: "
            'ask for dl_device=(1, 0), or use x.to_device("cpu").'
        )
    # PyTorch aborts the process on a negative stride.
    needs_copy = x._device is not CPU or min(x._tensor.strides, default=0) < 0
    if needs_copy and copy is False:
        raise BufferError("copy=False, but an array on OpenCL or with reversed axes is exported as a copy")
    # NumPy flags the capsule as a copy only if it makes that copy itself.
    return np.asarray(x).__dlpack__(stream=stream, max_version=max_version, copy=bool(needs_copy or copy))


@named
def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Array:
    """Take in another library's array through DLPack. One on the host is shared rather than copied.

    Parameters
    ----------
    x : object
        Has a ``__dlpack__`` method.
    device : Device or str, optional
        By default, where `x` is. An array on another library's GPU needs one, and comes through the host.
    copy : bool, optional
        True always copies, False never does, and None copies only if it must.
    """
    if type(x) is not Array:
        is_on_host = x.__dlpack_device__()[0] == DLDeviceType.CPU
        x = np.from_dlpack(x) if is_on_host or device is None else np.from_dlpack(x, device="cpu", copy=copy)
        device = CPU if device is None else device
    if copy is False and device is not None and Device(device) is not as_array(x)._device:
        raise BufferError(f"copy=False, but moving to {Device(device)} takes a copy")
    return asarray(x, device=device, copy=copy)


@named
def to_pyopencl(x: Array, /) -> Any:
    """Return a `pyopencl.array.Array` of the same memory, on the device's own queue. `asarray` is the way back.

    Work on that queue stays in order with nnops's. Finish any on another queue before nnops next uses the memory.

    Parameters
    ----------
    x : Array
        On an OpenCL device.
    """
    x = as_array(x)
    if x._device is CPU:
        raise ValueError('x is on cpu. Move it first, with x.to_device("cl").')
    require_data([x._tensor])
    return x._device._backend.export(x._tensor)
