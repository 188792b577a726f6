"""The CPU that the PoCL of PyOpenCL's wheel compiles for, on AMD's Zen.

That PoCL has its built-in functions for Intel's CPUs, and asks LLVM 14 which CPU to compile for. From Zen 5 on the
answer is "generic", for which nothing builds. On an earlier Zen the built-in functions can't be inlined, and a kernel
with barriers may then pass one of them the address of another work-item's private variable. Later versions compile
for the built-in functions' CPU. This one has no setting for that, so the name is replaced in its record of the
device.
"""

import ctypes
from typing import Any

# The one binary whose layout is known, and where its `_cl_device_id` keeps `llvm_cpu`.
_BUILD = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_DEVICE = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-"  # and then the CPU's name
_NAME_OFFSET = 640

_BUILTINS_CPUS = {8: b"haswell", 16: b"skylake-avx512"}  # by the floats in a vector


def match_builtins(device: Any) -> None:
    """Call this before a kernel is built. It leaves other drivers and CPUs alone."""
    if device.platform.version != _BUILD or device.vendor != "AuthenticAMD":
        return
    reported = device.version.removeprefix(_DEVICE)
    wanted = _BUILTINS_CPUS.get(device.native_vector_width_float)
    if not wanted or not reported.startswith(("znver", "generic")):
        return
    name = ctypes.c_char_p.from_address(device.int_ptr + _NAME_OFFSET)
    if name.value == reported.encode():
        strdup = ctypes.CDLL(None).strdup  # the driver's threads may outlive Python's objects
        strdup.restype = ctypes.c_void_p
        name.value = strdup(wanted)
