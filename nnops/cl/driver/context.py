"""One open device: its profile, its queue and its memory."""

import contextlib
import functools
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools

from nnops._base.errors import DeviceError
from nnops._base.operand import MAX_ELEMENTS, Operand, contiguous
from nnops._base.progress import compiling
from nnops._base.tensor import HostArray, Strided
from nnops._core.backend import Algorithm, Plan, Timing
from nnops.cl.driver import clock, pocl_cache, programs
from nnops.cl.driver.platforms import driver_name, process, refuse_after_fork, shortcoming
from nnops.cl.driver.profile import DeviceProfile
from nnops.cl.driver.transfers import Transfers

_MAX_PROGRAMS, _MAX_ALLOCATORS = 1024, 64
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class _PrivatePool(pyopencl.tools.MemoryPool):  # type: ignore[misc]
    """Knows which buffers it has given out."""

    def __init__(self, allocator: Any) -> None:
        super().__init__(allocator)
        self.handles: set[int] = set()

    def allocate(self, size: int) -> Any:
        buffer = super().allocate(size)
        self.handles.add(buffer.int_ptr)
        return buffer


class Context(DeviceProfile):
    """Work goes to one in-order queue, so a freed buffer can be handed out again at once."""

    def __init__(self, device: Any) -> None:
        if reason := shortcoming(device):
            raise DeviceError(f"{driver_name(device)} can't be used: {reason}")
        super().__init__(device)
        self.device = device
        self.name: str = device.name.strip()
        self._max_buffer: int = device.max_mem_alloc_size
        self._max_idle_bytes: int = min(device.global_mem_size // 8, 2**28 if self.is_cpu else 2**32)
        is_pocl = "PoCL" in device.platform.version
        # PoCL keeps its own on disk, and asking it for one compiles the kernel a second time.
        self.keeps_binaries = not is_pocl
        if self.is_cpu and is_pocl and not shutil.which("ld"):
            raise DeviceError("PoCL needs the linker `ld` to build kernels. Install binutils.")
        if self.is_cpu and is_pocl and sys.platform == "linux" and device.address_bits == 64:
            pocl_cache.remove_truncated()
        # Every call into the driver holds this. A kernel's arguments are shared until it is launched, and on
        # NVIDIA, transfers from several threads at once crash the process.
        self.lock = threading.RLock()
        with self.driver():
            self._context = cl.Context([device])
            self.queue = cl.CommandQueue(
                self._context, properties=cl.command_queue_properties.PROFILING_ENABLE
            )
        # Without the second flag, PoCL finds out that memory is short only when a kernel touches it.
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if self.is_cpu else 0)
        # When the device is full, the pool collects garbage and frees what it holds before it gives up.
        self._allocator = pyopencl.tools.ImmediateAllocator(self.queue, self._flags)
        self.pool: Any = pyopencl.tools.MemoryPool(self._allocator)
        self._transfers = Transfers(self.queue, self.note)
        self.compiled = functools.lru_cache(_MAX_PROGRAMS)(self._compile)
        # Making an allocator takes three times as long as calling it.
        self._known_allocator = functools.lru_cache(_MAX_ALLOCATORS)(lambda layout: self.allocator(layout))
        self.timings: list[Timing] | None = None  # while a profile is listening

    def in_private_pool(self, work: Callable[[], None]) -> None:
        """Buffers that `work` allocates are reused by it, but never afterwards."""
        with self.driver():
            shared = self.pool
            try:
                self.pool = _PrivatePool(self._allocator)
                work()
            finally:
                self.pool = shared

    def retained(self, buffer: Any) -> Any:
        """What a launch that is being recorded must hold, so that nothing outside its command buffer takes this memory.

        A plan's table is not safe in the plan alone: of two threads that make it at once, one replaces the other's.
        """
        is_private = buffer.int_ptr in self.pool.handles
        return cl.Buffer.from_int_ptr(buffer.int_ptr, retain=True) if is_private else buffer

    def algorithm(
        self, name: str, plan: Callable[..., Plan], **questions: Callable[..., Any]
    ) -> Algorithm[Any]:
        """An algorithm on this device, whose plans and `questions` all take the context first."""
        return Algorithm(
            name,
            functools.partial(plan, self),
            **{key: functools.partial(ask, self) for key, ask in questions.items()},
        )

    def failure(self, code: int, message: object) -> Exception:
        """The library's exception for one of OpenCL's errors."""
        if code in _OUT_OF_MEMORY:
            return MemoryError(f"{self.name} is out of memory")
        return DeviceError(f"{self.name} failed: {message}")

    @contextlib.contextmanager
    def driver(self) -> Iterator[None]:
        """Wraps calls into the driver."""
        refuse_after_fork()
        try:
            with self.lock:
                yield
        except cl.Error as error:
            raise self.failure(error.code, error) from error

    def is_pooled(self, layout: Operand) -> bool:
        """The pool rounds sizes up, which could pass the device's limit."""
        return layout.size <= MAX_ELEMENTS and layout.nbytes <= self._max_buffer // 2

    def allocator(self, layout: Operand) -> Callable[[], Strided]:
        nbytes, lock = max(layout.nbytes, 16), self.lock
        if not self.is_pooled(layout):
            return functools.partial(self._outside_the_pool, layout)
        on = Strided(None, layout).on

        def allocate() -> Strided:  # every call comes this way, and `driver` takes a microsecond
            if process.is_forked:
                refuse_after_fork()
            try:
                with lock:
                    pool = self.pool
                    if pool.managed_bytes - pool.active_bytes > self._max_idle_bytes:
                        pool.free_held()
                    return on(pool.allocate(nbytes))
            except cl.Error as error:
                raise self.failure(error.code, error) from error

        return allocate

    def _outside_the_pool(self, layout: Operand) -> Strided:
        if layout.size > MAX_ELEMENTS:  # packed weights or a workspace: operands have been checked already
            raise MemoryError(f"this needs a buffer of {layout.size} elements, over the limit of 2**31 - 1")
        if layout.nbytes > self._max_buffer:
            raise MemoryError(
                f"{layout.nbytes} bytes are over this device's limit of {self._max_buffer} for one array"
            )
        with self.driver():
            self.pool.free_held()
            return Strided(cl.Buffer(self._context, self._flags, layout.nbytes or 1), layout)

    def empty(self, layout: Operand) -> Strided:
        return self._known_allocator(layout)()

    def buffer_of(self, contents: bytes) -> Any:
        """A small buffer that is filled at once, outside the pool and the queue."""
        return cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)

    def upload(self, array: HostArray) -> Strided:
        tensor = self.empty(contiguous(array.shape, array.dtype))
        with self.driver():
            self._transfers.upload(tensor.buffer, array)
        return tensor

    def start_download(self, tensor: Strided) -> Callable[[], HostArray]:
        """`Backend.start_download`, for a contiguous tensor."""
        array = np.empty(tensor.shape, tensor.dtype)
        with self.driver():
            last = self._transfers.download(array, tensor.buffer, tensor.offset * array.itemsize)

        def values() -> HostArray:
            with self.driver():
                last.collect()
            return array

        return values

    def download(self, tensor: Strided) -> HostArray:
        return self.start_download(tensor)()

    def finish(self) -> None:
        if not process.is_forked:  # else nothing was queued by this process
            with self.driver():
                self.queue.finish()

    def _compile(self, name: str, source: str) -> programs.Built:
        build = functools.partial(
            programs.build, self._context, self.device, name, source, self.keeps_binaries
        )
        with compiling(1), self.driver():
            if self.subgroups and "HAS_SUBGROUPS" in source:
                with contextlib.suppress(DeviceError):  # every kernel also works without them
                    return build(self.dialect(self.subgroups))
            return build(self.dialect(None))

    def group_limit(self, built: programs.Built) -> int:
        """A kernel that needs many registers may get a smaller work-group than the device allows."""
        # NVIDIA answers 256 for every kernel, and fits each to the size that it asks for.
        if self.capability[0]:
            return self.max_group
        with self.driver():
            return int(
                built.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
            )

    @contextlib.contextmanager
    def timing(self) -> Iterator[list[Timing]]:
        """Collects what this thread queues meanwhile. The lock keeps other threads' work out."""
        with self.driver():
            self.timings = []
            try:
                yield self.timings
            finally:
                self.timings = None

    @functools.cached_property
    def _tick(self) -> float:
        return clock.nanoseconds_per_tick(self._context)

    def note(self, name: str, event: Any) -> None:
        """Tell a listening profile of a command that has just been queued."""
        if self.timings is None:
            return
        now = time.perf_counter_ns()

        def interval() -> tuple[int, int]:
            with self.driver():
                event.wait()
                queued, start, end = event.profile.queued, event.profile.start, event.profile.end
                return now + round((start - queued) * self._tick), round((end - start) * self._tick)

        self.timings.append(Timing(name, interval))
