"""The CPU backend. Modules here plan the work; `kernels` holds the Numba code that does it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nnops._core import phases
from nnops._core.backend import Backend
from nnops._core.convolution import Convolution
from nnops._core.elementwise import Map
from nnops._core.expression import Expr
from nnops._core.normalization import Normalize
from nnops._core.operand import Operand, memory_order
from nnops._core.picking import Pick
from nnops._core.rearrange import Copy
from nnops._core.recurrence import Recurrence
from nnops._core.reduction import Reduce
from nnops._core.resampling import Resample
from nnops._core.selection import Suppress, TopK
from nnops._core.separable import Separable
from nnops._core.taping import Action
from nnops._core.tensor import HostArray, Tensor
from nnops.cpu import (
    copy,
    depthwise,
    elementwise,
    gemm,
    indirect,
    normalization,
    planar,
    pool,
    recurrence,
    reduction,
    resampling,
    routines,
    selection,
    separable,
    target,
    winograd,
)
from nnops.cpu.memory import WORTH_ALIGNING, aligned_empty


class CpuBackend(Backend):
    has_float64 = True

    def __init__(self) -> None:
        self.algorithms = {
            Convolution: (
                gemm.GEMM,
                winograd.WINOGRAD,
                depthwise.DEPTHWISE,
                planar.PLANAR,
                indirect.INDIRECT,
            ),
            Copy: (copy.COPY,),
            Map: (elementwise.FUSED, elementwise.NUMPY),
            Normalize: (normalization.NORMALIZE,),
            Pick: (resampling.PICK,),
            Reduce: (reduction.NUMPY,),
            Resample: (resampling.RESAMPLE,),
            Recurrence: (recurrence.RECURRENCE,),
            Separable: (separable.BANDED,),
            Suppress: (selection.SUPPRESS,),
            TopK: (selection.TOP_K,),
            **routines.ALGORITHMS,
        }
        phases.add_algorithms(self, few_filters=16)

    @property
    def description(self) -> str:
        host = target.host()  # the winners of `tune` are stored under this text
        return f"{target.native().cpu}, {host.instruction_set}, {8 * host.vector_bytes}-bit vectors"

    def empty(self, layout: Operand) -> Tensor:
        return self.allocator(layout)()

    def allocator(self, layout: Operand) -> Callable[[], Tensor]:
        order = memory_order(layout.strides)
        shape = tuple(layout.shape[axis] for axis in order)
        dense = partial(np.empty, shape, layout.dtype)
        if layout.nbytes >= WORTH_ALIGNING:
            dense = partial(aligned_empty, shape, layout.dtype, layout.nbytes)
        if order == sorted(order):
            return dense
        inverse = sorted(range(len(order)), key=order.__getitem__)
        return lambda: dense().transpose(inverse)

    def upload(self, array: HostArray) -> Tensor:
        return array

    def download(self, tensor: Tensor) -> HostArray:
        return np.asarray(tensor)

    def taped(self, work: Callable[[], None]) -> list[Action]:
        return pool.taped(work)

    def can_fuse(self, expression: Expr) -> bool:
        return elementwise.is_plain_arithmetic(expression)

    def synchronize(self) -> None:
        """CPU work is finished when its call returns."""


def open_backend(index: int) -> Backend:
    return CpuBackend()
