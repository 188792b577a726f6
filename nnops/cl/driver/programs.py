"""Builds programs, through the disk cache."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Container
from typing import Any, NamedTuple

import pyopencl as cl

from nnops._base.disk_cache import Entry
from nnops._base.errors import DeviceError
from nnops.cl.driver.platforms import driver_identity, driver_name

# NVIDIA's compiler targets sm_90, which lacks wgmma. So that instruction passes through it as a comment that starts
# with this mark. A binary is PTX text, which is then uncommented and built again for sm_90a.
HOPPER_ONLY = "//sm_90a "
# OpenCL C has no way to limit a kernel's registers, so that too passes through as a comment.
_GROUPS_AT_ONCE = re.compile(rb"// groups at once: (\d+)")
_MAX_DAMAGED_COPIES = 4


class Built(NamedTuple):
    """A kernel object. Intel's runtime frees a program that only its kernels refer to, so it is kept here."""

    program: Any
    kernel: Any
    # The parameters that the code never reads. They get null, which unlike a buffer costs a launch no time.
    ignored: Container[int] = ()

    def another(self) -> "Built":
        """A kernel object with arguments of its own."""
        return _kernel(self.program, self.kernel.function_name)._replace(ignored=self.ignored)


def _kernel(program: Any, name: str) -> Built:
    """PyOpenCL looks up each new kernel in a database on disk, and raises whatever goes wrong with that."""
    try:
        return Built(program, cl.Kernel(program, name))
    except cl.Error:
        raise
    except Exception:
        cl._PYOPENCL_NO_CACHE = True
        return Built(program, cl.Kernel(program, name))


def _ignored(name: str, binary: bytes) -> set[int]:
    """If the binary is PTX: the parameters that it declares, and never mentions again."""
    mentions = Counter(re.findall(name.encode() + rb"_param_(\d+)", binary) if b".entry " in binary else [])
    return {int(index) for index, count in mentions.items() if count == 1}


def build(context: Any, device: Any, name: str, source: str, keeps_binary: bool, dialect: str) -> Built:
    """The kernel `name`. PyOpenCL's own `Program` warns of every log, and its cache raises once it is corrupt."""
    options = f"{dialect} -w".encode()
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options += b" -cl-fp32-correctly-rounded-divide-sqrt"

    def built(*code: Any, more: bytes = b"") -> Any:
        program = cl._cl._Program(context, *code)
        try:
            program._build(options=options + more)
        except cl.RuntimeError as error:
            log = program.get_build_info(device, cl.program_build_info.LOG)
            first_error = next((line for line in log.splitlines() if "error" in line.lower()), error)
            refusal = DeviceError(f"{driver_name(device)} can't build the kernel {name}: {first_error}")
            refusal.add_note(log)
            raise refusal from error
        return program

    if not keeps_binary:
        # If the driver's own copy is damaged, it holds no kernel. Other options make it keep another.
        for attempt in range(_MAX_DAMAGED_COPIES):
            try:
                return _kernel(built(source, more=b" -DAGAIN" * attempt), name)
            except cl.Error as error:
                if error.code != cl.status_code.INVALID_KERNEL_NAME:
                    raise
        return _kernel(built(source, more=b" -DAGAIN=%d" % time.time_ns()), name)
    entry = Entry("cl", name, repr((driver_identity(device), options, source)).encode())
    if binary := entry.read():
        with contextlib.suppress(cl.Error, DeviceError):
            return _kernel(built([device], [binary]), name)._replace(ignored=_ignored(name, binary))
    program = built(source)
    (binary,) = program.get_info(cl.program_info.BINARIES)
    if HOPPER_ONLY in source:
        if groups := _GROUPS_AT_ONCE.search(binary):
            binary = re.sub(rb"\.reqntid.*", rb"\g<0>\n.minnctapersm " + groups[1], binary)
        if HOPPER_ONLY.encode() not in binary:  # it would run, and multiply nothing
            raise DeviceError("this driver's binaries are not PTX with its comments")
        binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(HOPPER_ONLY.encode(), b"")
        program = built([device], [binary])
    entry.offer(binary)
    return _kernel(program, name)._replace(ignored=_ignored(name, binary))
