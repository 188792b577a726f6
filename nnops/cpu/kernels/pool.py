"""The native side of the thread pool.

The caller gives each thread a range of tasks and offers the job to the workers. A thread that finishes its own
range takes from the others', so the caller never waits for a worker that hasn't started: it withdraws the offer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from nnops._core.dtypes import int64
from nnops.cpu.kernels.vectors import (
    Pointer,
    Value,
    as_pointer,
    builder,
    call_llvm,
    compiled,
    emitted,
    stack_words,
    target,
)
from nnops.cpu.pool import (
    BUFFERS,
    BUSY,
    END_TASK,
    INDEX,
    KERNEL,
    LAUNCH_WORDS,
    LOCK,
    MAX_BUFFERS,
    NEXT_TASK,
    OBJECT_HEADER,
    SLEEP_FUNCTION,
    SLOT_WORDS,
    SLOTS,
    STATE,
    THREADS,
    TUPLE_ITEMS,
    WAKE_FUNCTION,
)

IDLE, OFFERED, WORKING, ASLEEP = range(4)
SPINS = 4000  # about 0.1 ms, which spans the Python between two calls
WORD = ir.IntType(64)


def _word(words: Pointer, index: Value) -> Any:
    return builder().inttoptr((words + index).address.raw, WORD.as_pointer())


def _call(function: Value, *args: Value) -> None:
    signature = ir.FunctionType(ir.VoidType(), [WORD] * len(args))
    builder().call(builder().inttoptr(function.raw, signature.as_pointer()), [arg.raw for arg in args])


@emitted
def read(words: Pointer, index: Value) -> Value:
    return Value(builder().load_atomic(_word(words, index), "acquire", 8, typ=WORD), int64)


@emitted
def exchange(words: Pointer, index: Value, new: Value) -> Value:
    return Value(builder().atomic_rmw("xchg", _word(words, index), new.raw, "acq_rel"), int64)


@emitted
def claim(words: Pointer, index: Value) -> Value:
    return Value(builder().atomic_rmw("add", _word(words, index), WORD(1), "monotonic"), int64)


@emitted
def change(words: Pointer, index: Value, old: Value, new: Value) -> Value:
    """Replace `old` by `new`, and say whether it was there."""
    outcome = builder().cmpxchg(_word(words, index), old.raw, new.raw, "acq_rel", "acquire")
    return Value(builder().zext(builder().extract_value(outcome, 1), WORD), int64)


@emitted
def pause() -> None:
    if target().is_x86:
        call_llvm("x86.sse2.pause", ir.VoidType())
    elif target().is_arm:
        call_llvm("aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@emitted
def call_lock(function: Value, lock: Value) -> None:
    """Acquire a CPython lock, waiting for it, or release it. Neither needs the GIL."""
    _call(function, lock, lock.like(1))


@emitted
def call_kernel(kernel: Value, task: Value, worker: Value, buffers: Pointer, first: Value) -> None:
    _call(kernel, task, worker, buffers[first], (buffers + first + 1).address)


@emitted
def call_launch(function: Value, pool: Value, row: Pointer) -> None:
    _call(function, pool, *(row[word] for word in range(LAUNCH_WORDS)))


@compiled
def work(pool: Any, worker: int) -> None:
    for turn in range(pool[THREADS]):
        slot = SLOTS + (worker + turn) % pool[THREADS] * SLOT_WORDS
        while read(pool, slot + NEXT_TASK) < pool[slot + END_TASK]:
            task = claim(pool, slot + NEXT_TASK)
            if task < pool[slot + END_TASK]:
                call_kernel(pool[KERNEL], task, worker, pool, BUFFERS)


def launch() -> Callable[..., None]:
    def run(pool_address: int, kernel: int, first: int, last: int, threads: int, arrays: int) -> None:
        pool, items = as_pointer(pool_address, np.int64), as_pointer(arrays, np.int64)
        count, buffers = items[OBJECT_HEADER], stack_words(MAX_BUFFERS)
        for i in range(count):
            buffers[i] = as_pointer(items[TUPLE_ITEMS + i], np.int64)[OBJECT_HEADER]
        scratch_bytes = as_pointer(buffers[0], np.int64)[0]
        for thread in range(threads if scratch_bytes else 0):
            as_pointer(buffers[count - 1] + thread * scratch_bytes, np.int64)[0] = 0
        if threads == 1 or not change(pool, BUSY, 0, 1):
            for task in range(first, last):
                call_kernel(kernel, task, 0, buffers, 0)
            return

        pool[KERNEL], pool[THREADS] = kernel, threads
        for i in range(count):
            pool[BUFFERS + i] = buffers[i]
        for thread in range(threads):
            slot = SLOTS + thread * SLOT_WORDS
            pool[slot + NEXT_TASK] = first + (last - first) * thread // threads
            pool[slot + END_TASK] = first + (last - first) * (thread + 1) // threads
        workers = range(SLOTS + SLOT_WORDS, SLOTS + threads * SLOT_WORDS, SLOT_WORDS)
        for slot in workers:
            if exchange(pool, slot + STATE, OFFERED) == ASLEEP:
                call_lock(pool[WAKE_FUNCTION], pool[slot + LOCK])
        work(pool, 0)
        for slot in workers:
            change(pool, slot + STATE, OFFERED, IDLE)
            while read(pool, slot + STATE) == WORKING:
                pause()
        exchange(pool, BUSY, 0)

    return run


def launch_each() -> Callable[..., None]:
    def run(launch_address: int, pool_address: int, table: int, count: int) -> None:
        for row in range(count):
            call_launch(launch_address, pool_address, as_pointer(table + row * 8 * LAUNCH_WORDS, np.int64))

    return run


def serve() -> Callable[..., None]:
    def run(slot_address: int) -> None:
        slot = as_pointer(slot_address, np.int64)
        pool = as_pointer(slot_address - 8 * (SLOTS + slot[INDEX] * SLOT_WORDS), np.int64)
        spins = 0
        while slot[INDEX]:  # for the life of the process
            if read(slot, STATE) == OFFERED and change(slot, STATE, OFFERED, WORKING):
                work(pool, slot[INDEX])
                exchange(slot, STATE, IDLE)
                spins = 0
            elif spins < SPINS:
                spins += 1
                pause()
            elif change(slot, STATE, IDLE, ASLEEP):
                call_lock(pool[SLEEP_FUNCTION], slot[LOCK])
                spins = 0

    return run
