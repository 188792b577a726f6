"""The native side of the thread pool.

The caller gives each thread a range of tasks and offers the job to the workers. A thread that finishes its own
range takes from the others', so the caller never waits for a worker that hasn't started: it withdraws the offer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from nnops._base.dtypes import DType, int32, int64
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    as_pointer,
    builder,
    call_llvm,
    compiled,
    constant,
    emitted,
    llvm_type,
    select,
    stack,
    stack_words,
    target,
    when,
)
from nnops.cpu.runtime.pool import (
    BUFFERS,
    BUSY,
    END_TASK,
    INDEX,
    KERNEL,
    LAUNCH_HEADER,
    LAUNCH_WORDS,
    LOCK,
    MAX_BUFFERS,
    NEXT_TASK,
    SLOT_WORDS,
    SLOTS,
    STATE,
    THREADS,
)

IDLE, OFFERED, WORKING, ASLEEP = range(4)
SPINS = 4000  # about 0.1 ms, which spans the Python between two calls
WORD = ir.IntType(64)
PY_BUFFER_WORDS, PYBUF_STRIDES = 10, 0x18  # the size of a Py_buffer, and the flags that accept any array


def _word(words: Pointer, index: Value) -> Any:
    return builder().inttoptr((words + index).address.raw, WORD.as_pointer())


def _call(function: Value, *args: Value) -> None:
    signature = ir.FunctionType(ir.VoidType(), [WORD] * len(args))
    builder().call(builder().inttoptr(function.raw, signature.as_pointer()), [arg.raw for arg in args])


def _call_python(name: str, *args: Value, result: DType = int64) -> Value:
    """Call a function of `compiler.PYTHON_API`. Pointers pass as words, and a void function's result is garbage."""
    signature = ir.FunctionType(llvm_type(result), [arg.raw.type for arg in args])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return Value(builder().call(function, [arg.raw for arg in args]), result)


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
def sleep(lock: Value) -> None:
    """Neither this nor `wake` needs the GIL."""
    _call_python("PyThread_acquire_lock", lock, constant(1, int32))


@emitted
def wake(lock: Value) -> None:
    _call_python("PyThread_release_lock", lock)


@emitted
def release_gil() -> Value:
    return _call_python("PyEval_SaveThread")


@emitted
def take_gil(thread_state: Value) -> None:
    _call_python("PyEval_RestoreThread", thread_state)


@emitted
def integer_of(number: Value) -> Value:
    return _call_python("PyLong_AsLongLong", number)


@emitted
def python_true() -> Value:
    return _call_python("PyBool_FromLong", constant(1))


@emitted
def tuple_size(arrays: Value) -> Value:
    return _call_python("PyTuple_Size", arrays)


@emitted
def find_buffer(arrays: Value, index: Value, buffers: Pointer) -> Value:
    """Set ``buffers[index]`` to the address of ``arrays[index]``, or set a Python exception and return zero."""
    array, view = _call_python("PyTuple_GetItem", arrays, index), stack(int64, PY_BUFFER_WORDS)
    flags = constant(PYBUF_STRIDES, int32)
    is_found = _call_python("PyObject_GetBuffer", array, view.address, flags, result=int32).equals(0)
    with when(is_found):
        (buffers + index).store(view[0])
        _call_python("PyBuffer_Release", view.address)  # the tuple keeps the array alive
    return select(is_found, 1, 0)


@emitted
def call_kernel(kernel: Value, task: Value, worker: Value, buffers: Pointer, first: Value) -> None:
    _call(kernel, task, worker, buffers[first], (buffers + first + 1).address)


@compiled
def work(pool: Any, worker: int) -> None:
    for turn in range(pool[THREADS]):
        slot = SLOTS + (worker + turn) % pool[THREADS] * SLOT_WORDS
        while read(pool, slot + NEXT_TASK) < pool[slot + END_TASK]:
            task = claim(pool, slot + NEXT_TASK)
            if task < pool[slot + END_TASK]:
                call_kernel(pool[KERNEL], task, worker, pool, BUFFERS)


@compiled
def run_tasks(pool: Any, kernel: int, first: int, last: int, threads: int, count: int, buffers: Any) -> None:
    """The first of the `count` buffers holds the kernel's sizes, and the last is its scratch memory."""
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
            wake(pool[slot + LOCK])
    work(pool, 0)
    for slot in workers:
        change(pool, slot + STATE, OFFERED, IDLE)
        while read(pool, slot + STATE) == WORKING:
            pause()
    exchange(pool, BUSY, 0)


def launch() -> Callable[..., int]:
    """The built-in function ``launch(pool, kernel, first, last, threads, arrays)``, in Python's FASTCALL convention.

    It takes a tuple of arrays, because Python code would need microseconds to find their addresses.
    """

    def run(self: int, arguments: int, argument_count: int) -> Any:
        objects, buffers = as_pointer(arguments, np.int64), stack_words(MAX_BUFFERS)
        pool, kernel = as_pointer(integer_of(objects[0]), np.int64), integer_of(objects[1])
        first, last, threads = integer_of(objects[2]), integer_of(objects[3]), integer_of(objects[4])
        count = tuple_size(objects[5])
        for i in range(count):
            if not find_buffer(objects[5], i, buffers):
                return 0
        thread_state = release_gil()
        run_tasks(pool, kernel, first, last, threads, count, buffers)
        take_gil(thread_state)
        return python_true()

    return run


def launch_each() -> Callable[..., int]:
    """A row without a kernel holds a flag. It stops at the first that is set, and returns how far it came."""

    def run(pool_address: int, table: int, count: int, first: int) -> int:
        pool = as_pointer(pool_address, np.int64)
        for index in range(first, count):
            address = table + 8 * LAUNCH_WORDS * index
            row, buffers = as_pointer(address, np.int64), as_pointer(address + 8 * LAUNCH_HEADER, np.int64)
            if row[0]:
                run_tasks(pool, row[0], row[1], row[2], row[3], row[4], buffers)
            elif as_pointer(buffers[0], np.int64)[0]:
                return index
        return count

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
                sleep(slot[LOCK])
                spins = 0

    return run
