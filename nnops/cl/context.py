"""One open device: its queue, its memory and its compiled programs."""

import functools
import shutil
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools

from nnops._core.backend import Algorithm, Plan
from nnops._core.errors import DeviceError
from nnops._core.operand import MAX_ELEMENTS, Operand, contiguous
from nnops._core.tensor import HostArray, Strided
from nnops.cl.platforms import is_forked, refuse_after_fork

_MAX_PROGRAMS = 1024
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class Context:
    """Work goes to one in-order queue, so a freed buffer can be handed out again at once."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.name: str = device.name.strip()
        self.is_cpu = bool(device.type & cl.device_type.CPU)
        self.has_float64 = "cl_khr_fp64" in device.extensions
        self.has_fast_local_memory = (
            device.local_mem_type == cl.device_local_mem_type.LOCAL and not self.is_cpu
        )
        self.compute_units: int = device.max_compute_units
        self.local_bytes: int = device.local_mem_size
        self.max_group: int = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.group_size = min(256, 1 << self.max_group.bit_length() - 1)
        self._max_buffer: int = device.max_mem_alloc_size
        self._max_idle_bytes: int = min(device.global_mem_size // 8, 2**28 if self.is_cpu else 2**32)
        if self.is_cpu and "PoCL" in device.platform.version and not shutil.which("ld"):
            raise DeviceError("PoCL needs the linker `ld` to build kernels. Install binutils.")
        try:
            self._context = cl.Context([device])
            self.queue = cl.CommandQueue(self._context)
        except cl.Error as error:
            raise self.failure(error) from error
        # Without the second flag, PoCL finds out that memory is short only when a kernel touches it.
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if self.is_cpu else 0)
        self._pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue, self._flags))
        # Every call into the driver holds this. A kernel's arguments are shared until it is launched, and on
        # NVIDIA, transfers from several threads at once crash the process.
        self.lock = threading.RLock()
        self.compiled = functools.lru_cache(_MAX_PROGRAMS)(self._compile)

    def algorithm(self, name: str, plan: Callable[..., Plan], **questions: Any) -> Algorithm[Any]:
        """An algorithm whose plans are made on this device."""
        return Algorithm(name, functools.partial(plan, self), **questions)

    def failure(self, error: Any) -> Exception:
        """The library's exception for one of PyOpenCL's."""
        if error.code in _OUT_OF_MEMORY:
            return MemoryError(f"{self.name} is out of memory")
        return DeviceError(f"{self.name} failed: {error}")

    def empty(self, layout: Operand) -> Strided:
        refuse_after_fork()
        nbytes, pool = max(layout.nbytes, 16), self._pool
        if layout.size > MAX_ELEMENTS:  # packed weights or a workspace: operands have been checked already
            raise MemoryError(f"this needs a buffer of {layout.size} elements, over the limit of 2**31 - 1")
        if nbytes > self._max_buffer:
            raise MemoryError(
                f"{nbytes} bytes are over this device's limit of {self._max_buffer} for one array"
            )
        try:
            with self.lock:
                if pool.managed_bytes - pool.active_bytes > self._max_idle_bytes:
                    pool.free_held()
                if nbytes > self._max_buffer // 2:  # the pool rounds sizes up, which could pass the limit
                    pool.free_held()
                    return Strided(cl.Buffer(self._context, self._flags, nbytes), layout)
                return Strided(pool.allocate(nbytes), layout)
        except cl.Error as error:
            raise self.failure(error) from error

    def upload(self, array: HostArray) -> Strided:
        tensor = self.empty(contiguous(array.shape, array.dtype))
        if array.size:
            self._copy(tensor.buffer, np.ascontiguousarray(array))
        return tensor

    def download(self, tensor: Strided) -> HostArray:
        """The values of a contiguous tensor."""
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            self._copy(array, tensor.buffer, src_offset=tensor.offset * array.itemsize)
        return array

    def _copy(self, to: Any, source: Any, **offsets: int) -> None:
        refuse_after_fork()
        try:
            with self.lock:
                cl.enqueue_copy(self.queue, to, source, **offsets)
        except cl.Error as error:
            raise self.failure(error) from error

    def finish(self) -> None:
        if is_forked():  # nothing was queued by this process
            return
        try:
            with self.lock:
                self.queue.finish()
        except cl.Error as error:
            raise self.failure(error) from error

    def _compile(self, name: str, source: str) -> Any:
        options = ["-cl-std=CL1.2", "-w"]
        if self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with self.lock, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # NVIDIA's log is never empty
            # Drivers keep their own caches, and PyOpenCL's raises once it is corrupt.
            program = cl.Program(self._context, source).build(options, cache_dir=False)
            return cl.Kernel(program, name)
