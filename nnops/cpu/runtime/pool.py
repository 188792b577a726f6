"""The thread pool, and `Kernel`, which runs a kernel's tasks on it.

Numba's threading layers hang after a fork, or abort under concurrent callers. These workers are native threads
that never take the GIL. They spin briefly after a job and then sleep. A caller that finds the pool busy runs
its tasks itself. The protocol is in `pool_kernel.py`; this module owns the memory that it shares.
"""

import copy
import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nnops._base.interrupts import hears_ctrl_c, interruptibly
from nnops._base.operand import round_up
from nnops._base.settings import MAX_THREADS, threads
from nnops._base.tensor import HostArray
from nnops._core.command_buffer import Action, command_buffer, commands_of, host_callback
from nnops.cpu.runtime.compiler import Recipe, expect_many, keep_forever, load, load_all, stop
from nnops.cpu.runtime.memory import CACHE_LINE, aligned_empty, borrow, give_back
from nnops.cpu.runtime.tasks import threads_worth

# The shared block is int64 words. Its parts are two cache lines apart, so that they don't share one.
MAX_BUFFERS = 32
LAUNCH_HEADER = 5  # words before a launch's buffers: kernel, first and last task, threads, buffer count
LAUNCH_WORDS = LAUNCH_HEADER + MAX_BUFFERS
SLOT_WORDS = 16
BUSY, NOTICE, LAUNCH, REPLAYS, SLOTS = 0, 16, 17, 32, 64
# Within a thread's slot. Its first cache line changes with every task, and its second hardly ever.
CLAIMS, FINISHED, IS_ASLEEP, LOCK, INDEX = 0, 1, 8, 9, 10
RANGE_BITS = 14  # enough to count one thread's share of a launch's tasks

_LAUNCH, _LAUNCH_EACH, _SERVE = (Recipe("pool", name) for name in ("launch", "launch_each", "serve"))
_METH_FASTCALL = 0x80
# In cycles, roughly. Outside a replay the workers may be asleep, and less isn't worth waking them.
_MIN_EAGER_COST = 40_000
# Python gets a turn about this often, to see Ctrl-C. A cost can be ten times too low.
_SLICE_COST = 100_000_000
_LONG_TASK = 200_000_000  # Ctrl-C can't wait for the end of a task that costs more
_CACHED_SCRATCH = 2**21  # bytes; more would not stay in a core's cache


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _builtin(name: bytes, address: int) -> Callable[..., Any]:
    """Native code as a built-in function of Python. Calling it through ctypes would take a microsecond longer."""
    keep_forever(definition := _PyMethodDef(name, address, _METH_FASTCALL))
    new = _python_api("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    function: Callable[..., Any] = new(ctypes.addressof(definition), None, None)
    return function


class _Pool:
    def __init__(self) -> None:
        self._words = aligned_empty(SLOTS + MAX_THREADS * SLOT_WORDS, np.int64)
        self.address: int = self._words.ctypes.data
        keep_forever(self._words)
        self.reset()

    def reset(self) -> None:
        """Start with no workers, as a forked child must."""
        self._words[:] = 0
        self._growing = threading.Lock()
        self.size = 1

    @cached_property
    def launch(self) -> Callable[..., None]:
        return _builtin(b"launch", load(_LAUNCH))

    def grow(self, size: int) -> int:
        """Start workers until `size` threads can run, the caller included. Returns how many can."""
        serve, word = load(_SERVE), ctypes.c_void_p
        with self._growing:
            while self.size < size:
                lock = _python_api("PyThread_allocate_lock", word)()
                _python_api("PyThread_acquire_lock", ctypes.c_int, word, ctypes.c_int)(lock, 1)
                slot = self._words[SLOTS + self.size * SLOT_WORDS :]
                if not slot[INDEX]:  # else Ctrl-C came between starting this worker and counting it
                    slot[LOCK], slot[INDEX] = lock, self.size
                    start = _python_api("PyThread_start_new_thread", ctypes.c_long, word, word)
                    if start(serve, slot.ctypes.data) == -1:
                        slot[INDEX] = 0
                        break
                self.size += 1
        return min(size, self.size)


_NO_SCRATCH = np.empty(0, np.uint8)
_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


class Kernel:
    """A kernel with its sizes bound. It is compiled when it first runs.

    Parameters
    ----------
    name
        ``"module.function"``, for a function in ``<module>_kernel.py``.
        The function takes `constants`, which are compiled in.
    sizes
        Integers that the kernel reads as attributes of its argument ``p``.
    tasks, cost
        The number of independent tasks, and about how many cycles they take together. `tasks.py` helps to size them.
    scratch
        The bytes that each thread needs for itself. They are the last buffer, and each thread's part is preceded
        by a cache line whose first word is zero at the start of a launch.
    barriers, shared
        A task whose number is a barrier starts only once all those before it have finished. Such phases can pass data
        in `shared` bytes, which take the place of `scratch`: every thread finds the same ones there.
    """

    def __init__(
        self,
        name: str,
        constants: Mapping[str, Any],
        sizes: Mapping[str, int],
        tasks: int,
        cost: int,
        scratch: int = 0,
        *,
        barriers: Sequence[int] = (),
        shared: int = 0,
    ) -> None:
        module, function = name.split(".")
        self._scratch_bytes = scratch and round_up(scratch, CACHE_LINE) + CACHE_LINE
        self.sizes = sizes = {"scratch_bytes": self._scratch_bytes, **sizes}
        self.recipe = Recipe(module, function, tuple(constants.items()), tuple(sizes))
        self._sizes = np.array(list(sizes.values()), np.int64)
        self._shared_bytes = shared and shared + CACHE_LINE
        self._phases = list(itertools.pairwise((0, *barriers, tasks)))
        self._cost_per_task = cost / max(tasks, 1)
        self._useful_threads = max(1, min(tasks, threads_worth(cost)))
        self._is_small = cost < _MIN_EAGER_COST
        self._tasks_per_slice = max(1, min(_SLICE_COST * tasks // max(cost, 1), 2**RANGE_BITS - 1))
        self._has_long_tasks = cost // max(tasks, 1) + scratch > _LONG_TASK  # a fresh byte costs a cycle

    @cached_property
    def address(self) -> int:
        prepare([self])
        return load(self.recipe)

    def with_size(self, name: str, value: int) -> "Kernel":
        twin = copy.copy(self)
        twin.address, twin.sizes = self.address, {**self.sizes, name: value}
        twin._sizes = np.array(list(twin.sizes.values()), np.int64)
        return twin

    @property
    def workspace(self) -> int:
        return self._scratch_bytes * min(self._useful_threads, threads.count) + self._shared_bytes

    def __call__(self, *buffers: HostArray) -> None:
        actions = command_buffer.get()
        count = 1 if self._is_small and actions is None else self._useful_threads
        if count > 1:
            count = min(count, threads.count)
            count = count if count <= _pool.size else _pool.grow(count)
        if self._has_long_tasks:
            host_callback(partial(self._run_stoppably, count, buffers))
        elif actions is not None:
            actions += self._launches(count, buffers)
        else:
            self._run(self.address, count, buffers)

    def _run_stoppably(self, count: int, buffers: Sequence[HostArray]) -> None:
        """Only the main thread runs kernels that can be stopped, so one word serves them all."""
        if not hears_ctrl_c():
            self._run(self.address, count, buffers)
            return
        address, stop.value = load(self.recipe._replace(stoppable=True)), 0
        interruptibly(partial(self._run, address, count, buffers), partial(setattr, stop, "value", 1))

    def _run(self, address: int, count: int, buffers: Sequence[HostArray]) -> None:
        scratch_bytes = count * self._scratch_bytes + self._shared_bytes
        scratch = borrow(scratch_bytes) if scratch_bytes else _NO_SCRATCH
        arrays, step = (self._sizes, *buffers, scratch), self._tasks_per_slice * count
        for first, end in self._phases:
            while first < end:
                last = first + step if first + step < end else end  # `min` is slower
                _pool.launch(_pool.address, address, first, last, count, arrays)
                first = last
        if scratch_bytes:
            give_back(scratch)

    def _launches(self, count: int, buffers: Sequence[HostArray]) -> Iterator["Launch"]:
        arrays, step = (self._sizes, *buffers), self._tasks_per_slice * count
        memory = self._scratch_bytes, self._shared_bytes
        for start, end in self._phases:
            for first in range(start, end, step):
                last = min(first + step, end)
                share = (last - first) * self._cost_per_task / (count * _SLICE_COST)
                yield Launch(self.address, first, last, count, arrays, *memory, share)


def expect_kernels() -> None:
    expect_many([_LAUNCH, _SERVE, _LAUNCH_EACH])


def prepare(kernels: Iterable[Kernel], will_record: bool = False) -> None:
    """Load these and the pool's own: the workers' loop too, so that a larger image later compiles nothing."""
    if recipes := [kernel.recipe for kernel in kernels]:
        load_all([*recipes, _LAUNCH, _SERVE, *[_LAUNCH_EACH] * will_record])


class Launch(NamedTuple):
    """A kernel in a command buffer. `share` is its cost as a part of a slice, after which Python looks for Ctrl-C."""

    kernel: int
    first: int
    last: int
    threads: int
    arrays: tuple[HostArray, ...]
    scratch_bytes: int  # for each thread
    shared_bytes: int
    share: float
    callback: Action | None = None  # if there is one, it has no kernel, and its one array is a flag


def if_flagged(flag: HostArray, action: Action) -> None:
    """A host callback for a rare event: only if a kernel has set the one int64 in `flag`, which is then cleared."""

    def callback() -> None:
        flag[0] = 0
        action()

    if (actions := command_buffer.get()) is not None:
        actions.append(Launch(0, 0, 0, 0, (flag,), 0, 0, 0, callback))
    elif flag[0]:
        callback()


def _in_one_call(launches: Sequence[Launch], scratch: HostArray) -> Action:
    arrays = [(*launch.arrays, scratch) for launch in launches]
    table = np.zeros((len(launches), LAUNCH_WORDS), np.int64)
    for row, launch, own in zip(table, launches, arrays, strict=True):
        words = *launch[:4], len(own), *(array.ctypes.data for array in own)
        row[: len(words)] = words
    each = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(load(_LAUNCH_EACH))
    run_from = partial(each, _pool.address, table.ctypes.data, len(table))

    def action() -> None:
        reached = run_from(0)
        while reached < len(launches) and (callback := launches[reached].callback):
            callback()
            reached = run_from(reached + 1)

    vars(action)["keeps_alive"] = arrays, table
    return action


def _placed(launch: Launch, stride: int, shared: HostArray) -> Launch:
    """With the threads' scratch memory at least `stride` apart, or else with `shared` in its place."""
    sizes, *buffers = launch.arrays
    if launch.shared_bytes:
        return launch._replace(arrays=(sizes, *buffers, shared))
    if not 0 < launch.scratch_bytes < stride:
        return launch
    return launch._replace(arrays=(np.append(stride, sizes[1:]), *buffers), scratch_bytes=stride)


def recorded(work: Callable[[], None]) -> list[Action]:
    """Neighbouring kernels become one native call, and all share their scratch memory.

    A thread has the same part of it in every launch, which so stays in its core's cache.
    """
    entries = commands_of(work)
    launches = [entry for entry in entries if type(entry) is Launch]
    stride = max(
        (each.scratch_bytes for each in launches if each.scratch_bytes <= _CACHED_SCRATCH), default=0
    )
    shared = aligned_empty(max((each.shared_bytes for each in launches), default=0), np.uint8)
    entries = [_placed(entry, stride, shared) if type(entry) is Launch else entry for entry in entries]
    needs = (entry.threads * entry.scratch_bytes for entry in entries if type(entry) is Launch)
    scratch = aligned_empty(max(needs, default=0), np.uint8)
    actions: list[Action] = []
    run: list[Launch] = []
    for entry in (*entries, None):
        if run and (type(entry) is not Launch or sum(launch.share for launch in (*run, entry)) > 1):
            actions.append(_in_one_call(run, scratch))
            run = []
        if entry is not None:
            (run if type(entry) is Launch else actions).append(entry)
    return actions
