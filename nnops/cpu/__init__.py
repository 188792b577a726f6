"""The CPU backend. Each family's folder has its plans, and beside each the `*_kernel.py` that does the work."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from nnops._base.operand import Operand, memory_order
from nnops._base.tensor import HostArray, View
from nnops._core.backend import Backend, Plan, Problem
from nnops._core.command_buffer import Action
from nnops._core.expression import Expr
from nnops._core.families import ByFamily, in_family
from nnops.cpu.map.operations import has_vector_form
from nnops.cpu.runtime import pool, target
from nnops.cpu.runtime.memory import WORTH_ALIGNING, aligned_empty


class CpuBackend(Backend):
    has_float64 = True

    def __init__(self) -> None:
        self.algorithms = ByFamily(
            self, lambda family: in_family("cpu", family, "ALGORITHMS"), few_filters=16
        )

    @property
    def description(self) -> str:
        host = target.host()  # the winners of `tune` are stored under this text
        return f"{target.native().cpu}, {host.instruction_set}, {8 * host.vector_bytes}-bit vectors"

    def empty(self, layout: Operand) -> View:
        return self.allocator(layout)()

    def allocator(self, layout: Operand) -> Callable[[], View]:
        order = memory_order(layout.strides)
        shape = tuple(layout.shape[axis] for axis in order)
        dense = partial(np.empty, shape, layout.dtype)
        if layout.nbytes >= WORTH_ALIGNING:
            dense = partial(aligned_empty, shape, layout.dtype, layout.nbytes)
        if order == sorted(order):
            return dense
        inverse = sorted(range(len(order)), key=order.__getitem__)
        return lambda: dense().transpose(inverse)

    def upload(self, array: HostArray) -> View:
        return array

    def download(self, tensor: View) -> HostArray:
        return np.asarray(tensor)

    def recorded(self, work: Callable[[], None]) -> list[Action]:
        return pool.recorded(work)

    def expect_model(self) -> None:
        pool.expect_kernels()

    def prepare(self, plans: Iterable[Plan]) -> None:
        pool.prepare((kernel for plan in plans for kernel in plan.kernels()), will_record=True)

    def takes_slices(self, problem: Problem) -> bool:
        return True

    def can_fuse(self, expression: Expr) -> bool:
        return has_vector_form(expression)

    def synchronize(self) -> None:
        """CPU work is finished when its call returns."""


def open_backend(index: int) -> Backend:
    return CpuBackend()
