"""The OpenCL backend. Modules here plan the work; `kernels` holds the OpenCL C that does it."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from nnops._core import phases
from nnops._core.backend import Backend, Timing
from nnops._core.convolution import Convolution
from nnops._core.elementwise import Map
from nnops._core.normalization import Normalize
from nnops._core.operand import Operand
from nnops._core.picking import Pick
from nnops._core.rearrange import Copy, padded
from nnops._core.recurrence import Recurrence
from nnops._core.reduction import Reduce
from nnops._core.resampling import Resample
from nnops._core.routines import Accumulate, Count, Gather, Scan, Scatter, Search, Sort
from nnops._core.selection import Suppress, TopK
from nnops._core.taping import Action
from nnops._core.tensor import HostArray, Tensor, operand_of
from nnops.cl import (
    depthwise,
    direct,
    elementwise,
    exchange,
    gemm,
    indexing,
    indirect,
    launch,
    normalization,
    ordering,
    quantized,
    recurrence,
    reduction,
    resampling,
    scan,
    selection,
    tensor_cores,
    winograd,
)
from nnops.cl.context import Context
from nnops.cl.platforms import all_devices, device_count, device_index

__all__ = ["device_count", "device_index", "open_backend"]


class OpenClBackend(Backend):
    def __init__(self, context: Context) -> None:
        self.context = context
        self.has_float64 = context.has_float64
        self.algorithms = {
            Convolution: [
                quantized.adapted(
                    context, module.algorithm(context), module is gemm and quantized.has_dp4a(context)
                )
                for module in (depthwise, indirect, tensor_cores, gemm, direct, winograd)
            ],
            Copy: (context.algorithm("copy", elementwise.CopyPlan),),
            Map: (context.algorithm("map", elementwise.MapPlan),),
            Reduce: (context.algorithm("reduce", reduction.ReducePlan),),
            Resample: (context.algorithm("resample", resampling.resample_plan),),
            Pick: (context.algorithm("pick", resampling.PickPlan),),
            Normalize: (context.algorithm("normalize", normalization.NormalizePlan),),
            Recurrence: (context.algorithm("fused steps", recurrence.RecurrencePlan),),
            TopK: (context.algorithm("radix select", selection.TopKPlan),),
            Suppress: (context.algorithm("greedy", selection.SuppressPlan),),
            Accumulate: (context.algorithm("sorted scatter", indexing.AccumulatePlan),),
            Count: (context.algorithm("count", scan.CountPlan),),
            Scan: (context.algorithm("scan", scan.ScanPlan),),
            Sort: (context.algorithm("merge", ordering.SortPlan),),
            Search: (context.algorithm("search", ordering.SearchPlan),),
            Gather: (context.algorithm("gather", indexing.GatherPlan),),
            Scatter: (context.algorithm("scatter", indexing.ScatterPlan),),
        }
        phases.add_algorithms(self, few_filters=16 if context.is_cpu else 128)

    @property
    def description(self) -> str:
        return self.context.name

    def empty(self, layout: Operand) -> Tensor:
        return self.context.empty(layout)

    def allocator(self, layout: Operand) -> Callable[[], Tensor]:
        return self.context.allocator(layout)

    def upload(self, array: HostArray) -> Tensor:
        return self.context.upload(array)

    def download(self, tensor: Tensor) -> HostArray:
        layout = operand_of(tensor)
        if not layout.is_contiguous:
            tensor = elementwise.CopyPlan(self.context, padded(layout))(tensor)
        return self.context.download(tensor)

    def taped(self, work: Callable[[], None]) -> list[Action]:
        return launch.taped(self.context, work)

    def synchronize(self) -> None:
        self.context.finish()

    def timing(self, kernel: str) -> contextlib.AbstractContextManager[list[Timing]]:  # type: ignore[override]
        return self.context.timing()

    @property
    def queue(self) -> Any:
        return self.context.queue

    def export(self, tensor: Tensor) -> Any:
        return exchange.export(self.context, tensor)

    def adopt(self, array: Any) -> Tensor | None:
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
