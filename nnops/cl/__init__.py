"""The OpenCL backend. Each family's folder has its plans, and beside them the OpenCL C that does the work."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from nnops._base.operand import Operand
from nnops._base.tensor import HostArray, Strided, operand_of
from nnops._core.backend import Algorithms, Backend, Problem, Timing
from nnops._core.command_buffer import Action
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import padded
from nnops._core.families import ByFamily, in_family
from nnops.cl.driver import exchange, launch
from nnops.cl.driver.context import Context
from nnops.cl.driver.platforms import all_devices, device_count, device_index
from nnops.cl.map.plan import CopyPlan

__all__ = ["device_count", "device_index", "open_backend"]


class OpenClBackend(Backend):
    binds_late = True

    def __init__(self, context: Context) -> None:
        self.context = context
        self.has_float64 = context.has_float64
        self.algorithms = ByFamily(self, self._tables, few_filters=16 if context.is_cpu else 128)

    def _tables(self, family: str) -> list[Algorithms]:
        folder = "map" if family == "copy" else family
        return [table(self.context) for table in in_family("cl", folder, "algorithms")]

    @property
    def description(self) -> str:
        return self.context.name

    def empty(self, layout: Operand) -> Strided:
        return self.context.empty(layout)

    def allocator(self, layout: Operand) -> Callable[[], Strided]:
        return self.context.allocator(layout)

    def upload(self, array: HostArray) -> Strided:
        return self.context.upload(array)

    def download(self, tensor: Strided) -> HostArray:
        return self.start_download(tensor)()

    def start_download(self, tensor: Strided) -> Callable[[], HostArray]:
        layout = operand_of(tensor)
        if not layout.is_contiguous:
            tensor = CopyPlan(self.context, padded(layout))(tensor)
        return self.context.start_download(tensor)

    def recorded(self, work: Callable[[], None]) -> list[Action]:
        return launch.recorded(self.context, work)

    def takes_slices(self, problem: Problem) -> bool:
        return type(problem) is Convolution and problem.quants is None

    def synchronize(self) -> None:
        self.context.finish()

    def timing(self, kernel: str) -> contextlib.AbstractContextManager[list[Timing]]:  # type: ignore[override]
        return self.context.timing()

    @property
    def queue(self) -> Any:
        return self.context.queue

    def export(self, tensor: Strided) -> Any:
        return exchange.export(self.context, tensor)

    def adopt(self, array: Any) -> Strided | None:
        return exchange.adopt(self.context, array)


_opened: dict[int, Backend] = {}
_opening = threading.Lock()  # two contexts on one device could not share buffers
if hasattr(os, "register_at_fork"):  # freeing a queued transfer waits for it, which in a child is for ever
    os.register_at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(_opened)))


def open_backend(index: int) -> Backend:
    device = all_devices()[index]
    with _opening:
        if index not in _opened:
            _opened[index] = OpenClBackend(Context(device))
    return _opened[index]
