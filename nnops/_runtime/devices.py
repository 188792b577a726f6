"""Devices and their names."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeAlias

from nnops._base.dtypes import SINGLE_PRECISION, DType
from nnops._base.errors import DeviceError, UnsupportedError, named
from nnops._base.forking import lazy_import
from nnops._core.backend import Backend
from nnops._runtime.plan_cache import PlanCache


class Device:
    """A place where arrays live and operators run.

    Parameters
    ----------
    name : str or Device
        ``"cpu"``, ``"cl:N"`` for the Nth OpenCL device, or ``"cl"`` for the best one: a GPU before a CPU,
        unless ``NNOPS_CL_DEVICE`` holds part of another's name.

    Examples
    --------
    >>> nn.Device("cpu") == "cpu"
    True
    """

    _name: str
    _plans: PlanCache

    def __new__(cls, name: "Device | str" = "cpu") -> "Device":
        if isinstance(name, Device):
            return name
        match = re.fullmatch(r"cpu|cl(?::([0-9]+))?", name.lower()) if isinstance(name, str) else None
        if match is None:
            raise ValueError(f'a device is "cpu", "cl" or "cl:N", got {name!r}')
        canonical = match[0]
        if canonical != "cpu":
            canonical = f"cl:{_opencl().device_index(None if match[1] is None else int(match[1]))}"
        if canonical not in _known:
            device = super().__new__(cls)
            device._name, device._plans = canonical, PlanCache()
            _known.setdefault(canonical, device)
        return _known[canonical]

    @property
    def name(self) -> str:
        """``"cpu"`` or ``"cl:N"``."""
        return self._name

    @property
    def description(self) -> str:
        """What the hardware calls itself."""
        return self._backend.description

    @property
    def queue(self) -> Any:
        """The `pyopencl.CommandQueue` that this device's work goes to, or None for the CPU."""
        return self._backend.queue

    @cached_property
    def _backend(self) -> Backend:
        kind, _, index = self._name.partition(":")
        module = lazy_import("nnops.cpu") if kind == "cpu" else _opencl()
        backend: Backend = module.open_backend(int(index or 0))
        return backend

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and other.lower() == "cl":
            return self is not CPU and self is Device(other)
        return self._name == other.lower() if isinstance(other, str) else self is other

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Device({self._name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (portable_name(self),)


DeviceLike: TypeAlias = Device | str


def _opencl() -> Any:
    try:
        return lazy_import("nnops.cl")
    except ImportError as error:
        raise DeviceError(
            f'PyOpenCL does not load ({error}). Install it: pip install "pyopencl[pocl]"'
        ) from error


_known: dict[str, Device] = {}
CPU = Device("cpu")
_process_default = CPU
_block_default: ContextVar[Device | None] = ContextVar("default_device", default=None)


def open_devices() -> list[Device]:
    return [device for device in list(_known.values()) if "_backend" in vars(device)]


def portable_name(device: Device) -> str:
    """The name to store: another machine's best OpenCL device may have another number."""
    return "cl" if device == "cl" else device.name


def chosen_device(device: DeviceLike | None) -> Device:
    """The device on which to create an array."""
    return (_block_default.get() or _process_default) if device is None else Device(device)


def default_dtype(device: Device, dtype: DType) -> DType:
    """`dtype`, or its single-precision twin on a device that has no double precision."""
    return dtype if device is CPU or device._backend.has_float64 else SINGLE_PRECISION.get(dtype, dtype)


def require_dtype(device: Device, dtype: DType) -> DType:
    if default_dtype(device, dtype) != dtype:
        raise UnsupportedError(
            f"{device} ({device.description}) has no {dtype}; use {SINGLE_PRECISION[dtype]}"
        )
    return dtype


def devices() -> list[Device]:
    """List the CPU and then every OpenCL device, of which there may be none.

    Examples
    --------
    >>> nn.devices()[0]
    Device('cpu')
    """
    try:
        count = _opencl().device_count()
    except DeviceError:
        count = 0
    return [CPU, *(Device(f"cl:{index}") for index in range(count))]


@contextlib.contextmanager
def default_device(device: DeviceLike) -> Iterator[Device]:
    """Create arrays on `device` inside a ``with`` block, in this thread. Existing arrays stay where they are.

    Examples
    --------
    >>> with nn.default_device("cpu"):
    ...     nn.zeros(2).device
    Device('cpu')
    """
    chosen, outer = Device(device), _block_default.get()
    try:
        _block_default.set(chosen)
        yield chosen
    finally:
        _block_default.set(outer)


@named
def set_default_device(device: DeviceLike) -> None:
    """Create arrays on `device` from now on, in every thread, except inside a `default_device` block.

    Examples
    --------
    >>> nn.set_default_device("cpu")
    >>> nn.zeros(2).device
    Device('cpu')
    """
    global _process_default
    _process_default = Device(device)


@named
def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for the work queued on `device`, or on every device in use."""
    for target in open_devices() if device is None else [Device(device)]:
        target._backend.synchronize()
