"""Decides when a plain call moves from NumPy to a kernel, so that it never waits for more than it can win back.

The time that large calls spend in NumPy is a balance, from which compiling is paid. So a process spends at most about
as long on these kernels as it has on the work itself, and only on the kinds of call that keep coming. A kind that has
earned its kernel leaves a note in the disk cache, and later processes then load it.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Generic, TypeVar

from nnops._base.disk_cache import Entry
from nnops._base.tensor import HostArray
from nnops._core.backend import Plan
from nnops.cpu.runtime import compiler, pool

PlanT = TypeVar("PlanT", bound=Plan)

MIN_CALLS = 6
# In seconds: to load LLVM's linker, to load Numba and compile the thread pool, and to compile one kernel.
_LOAD_PRICE, _START_PRICE, _KERNEL_PRICE = 0.05, 0.6, 0.06

balance = SimpleNamespace(seconds=0.0)
_calls: Counter[Hashable] = Counter()


class Promotion(Generic[PlanT]):
    """`kind` names the call, whatever its shapes. `is_exact` says that the kernel gives NumPy's very bits."""

    def __init__(
        self, kind: Hashable, make_plan: Callable[[], PlanT], is_exact: bool, price: float = _KERNEL_PRICE
    ) -> None:
        self._kind, self._make_plan, self._is_exact, self._price = kind, make_plan, is_exact, price
        self._note = Entry("cpu", "promoted", repr(kind).encode())
        self._is_ready = False

    @cached_property
    def _plan(self) -> PlanT:
        return self._make_plan()

    @cached_property
    def _was_earned(self) -> bool:
        return self._note.read() is not None and compiler.are_stored(k.recipe for k in self._plan.kernels())

    def _can_pay(self) -> bool:
        price = self._price + (0 if compiler.has_compiled() else _START_PRICE)
        if _calls[self._kind] < MIN_CALLS or balance.seconds < price:
            return False
        balance.seconds -= price
        return True

    def plan(self) -> PlanT | None:
        """The kernel's plan, if it is time for it."""
        if not self._is_ready:
            # Where the bits could differ, a stored kernel serves from the first call on, so that they never change.
            may_load = not self._is_exact or compiler.has_loaded() or balance.seconds >= _LOAD_PRICE
            if not (may_load and self._was_earned):
                if not self._can_pay():
                    return None
                self._note.offer(b"1")
            pool.prepare(self._plan.kernels())
            self._is_ready = True
        return self._plan

    def run(self, in_numpy: Callable[..., None], out: HostArray, *inputs: HostArray) -> bool:
        """Fill `out` in one way or the other, and say whether the kernel did it."""
        if (plan := self.plan()) is not None:
            plan.run(out, *inputs)
            return True
        with self.in_numpy():
            in_numpy(out, *inputs)
        return False

    @contextlib.contextmanager
    def in_numpy(self) -> Iterator[None]:
        """Count the block as a call that the kernel could have made."""
        start = time.perf_counter()
        yield
        balance.seconds += time.perf_counter() - start
        _calls[self._kind] += 1
