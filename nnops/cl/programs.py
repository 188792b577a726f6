"""Builds programs, through the disk cache."""

import contextlib
import re
from typing import Any

import pyopencl as cl

from nnops._core.disk_cache import Entry
from nnops._core.errors import DeviceError

# NVIDIA's compiler targets sm_90, which lacks wgmma. So that instruction passes through it as a comment that starts
# with this mark. A binary is PTX text, which is then uncommented and built again for sm_90a.
_HOPPER_ONLY = "//sm_90a "


def build(context: Any, device: Any, name: str, source: str, keeps_binary: bool) -> Any:
    """The kernel `name`. PyOpenCL's own `Program` warns of every log, and its cache raises once it is corrupt."""
    options = b"-cl-std=CL1.2 -w"
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options += b" -cl-fp32-correctly-rounded-divide-sqrt"

    def built(*code: Any) -> Any:
        program = cl._cl._Program(context, *code)
        try:
            program._build(options=options)
        except cl.Error as error:
            error.add_note(program.get_build_info(device, cl.program_build_info.LOG))
            raise
        return program

    if not keeps_binary:
        return cl.Kernel(built(source), name)
    driver = device.platform.version, device.name, device.version, device.driver_version
    entry = Entry("cl", name, repr((driver, options, source)).encode())
    if binary := entry.read():
        with contextlib.suppress(cl.Error):
            return cl.Kernel(built([device], [binary]), name)
    program = built(source)
    (binary,) = program.get_info(cl.program_info.BINARIES)
    if _HOPPER_ONLY in source:
        if _HOPPER_ONLY.encode() not in binary:  # it would run, and multiply nothing
            raise DeviceError("this driver's binaries are not PTX with its comments")
        binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(_HOPPER_ONLY.encode(), b"")
        program = built([device], [binary])
    entry.offer(binary)
    return cl.Kernel(program, name)
