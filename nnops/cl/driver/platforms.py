"""Finds the OpenCL devices."""

import contextlib
import functools
import os
import re
from typing import Any

import pyopencl as cl

from nnops._base.errors import DeviceError
from nnops.cl.driver import pocl_cache, pocl_target

_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL to run OpenCL on the CPU: "
    '`pip install "pyopencl[pocl]"` on Linux x86-64, or the system package pocl-opencl-icd.'
)


class _Process:
    devices: list[Any] | None = None
    is_forked = False

    def after_fork(self) -> None:
        self.is_forked = self.devices is not None


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.after_fork)


def refuse_after_fork() -> None:
    """A driver's threads don't survive a fork, and any call into it would then hang."""
    if process.is_forked:
        raise DeviceError(
            "OpenCL does not work in a process that was forked after its parent used it. "
            'Start workers with multiprocessing.get_context("spawn").'
        )


def all_devices() -> list[Any]:
    refuse_after_fork()
    if process.devices is None:
        platforms, found = [], []
        with pocl_cache.writable():
            with contextlib.suppress(cl.Error):  # there is no platform at all
                platforms = cl.get_platforms()
            for platform in dict.fromkeys(platforms):  # one driver can be registered twice
                with contextlib.suppress(cl.Error):
                    found += [device for device in platform.get_devices() if device.available]
        for device in found:
            pocl_target.match_builtins(device)
        process.devices = found
    return process.devices


def device_count() -> int:
    return len(all_devices())


def device_index(index: int | None) -> int:
    """Check a device's number, or choose the best device."""
    all_devices()
    return _find(index, os.environ.get("NNOPS_CL_DEVICE", ""))


@functools.lru_cache(64)
def _find(index: int | None, wanted: str) -> int:
    devices = all_devices()
    if not devices:
        raise DeviceError(f"no OpenCL device was found. {_INSTALL}")
    candidates = range(len(devices))
    if index is None:
        matches = [
            i for i in candidates if wanted.lower() in f"{devices[i].platform.name} {devices[i].name}".lower()
        ]
        # One device's whole name can be a part of another's.
        named = [i for i in matches if devices[i].name.strip().lower() == wanted.lower()]
        if matches:
            return max(named or matches, key=lambda i: _rank(devices[i]))
    elif index in candidates:
        return index
    listing = ", ".join(f"cl:{i} ({devices[i].name.strip()})" for i in candidates)
    missing = f"matches NNOPS_CL_DEVICE={wanted!r}" if index is None else f"is numbered cl:{index}"
    raise DeviceError(f"no OpenCL device {missing}. There are: {listing}.")


def driver_name(device: Any) -> str:
    return f"{device.name.strip()} ({device.platform.name}, driver {device.driver_version})"


def driver_identity(device: Any) -> tuple[str, ...]:
    """For the keys of what is cached for one device and driver."""
    return device.platform.version, device.name, device.version, device.driver_version


def shortcoming(device: Any) -> str | None:
    """Why the device can't run our kernels, if it can't."""
    language = re.search(r"(\d+)\.(\d+)", device.version)  # "OpenCL <major>.<minor> <the vendor's words>"
    if language and tuple(map(int, language.groups())) < (1, 2):
        return f"it has OpenCL {language[0]}, and nnops needs 1.2"
    if not device.compiler_available:
        return "it has no compiler"
    if device.profile == "EMBEDDED_PROFILE" and "cles_khr_int64" not in device.extensions:
        return "it has no 64-bit integers"
    return None


def _rank(device: Any) -> tuple[bool, bool, bool, int]:
    """Among those that work, a GPU before a CPU, a card before an integrated GPU, and then the larger."""
    if shortcoming(device):
        return False, False, False, 0
    is_gpu = bool(device.type & cl.device_type.GPU)
    return True, is_gpu, not device.host_unified_memory, device.max_compute_units
