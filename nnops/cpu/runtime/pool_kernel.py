"""The native side of the thread pool.

The caller posts a range of tasks in each thread's slot. A thread takes tasks from the front of its own range, so that
step after step it works on the same part of the data, and then from the back of the others'. The caller waits for the
tasks and never for a thread, so a worker that is late or asleep holds nobody up.

A range is one word, which a claim changes atomically: (tag, back, front). The tag names the launch and its number of
threads. A thread claims only under the tag that was posted to it, and reads the launch only while it holds a task.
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
    BUSY,
    INDEX,
    IS_ASLEEP,
    LAUNCH,
    LAUNCH_HEADER,
    LAUNCH_WORDS,
    LOCK,
    RANGE,
    REPLAYS,
    SERIAL,
    SLOT_WORDS,
    SLOTS,
    TASK_BITS,
    UNFINISHED,
)

KERNEL, FIRST, LAST, THREADS, BUFFER_COUNT = range(LAUNCH_HEADER)
TASK_MASK, TAG_SHIFT = 2**TASK_BITS - 1, 2 * TASK_BITS
THREAD_COUNTS, SERIALS = 2**9, 2**10  # how many a tag can tell apart
SPINS = 4000  # about 0.1 ms, which spans the Python between two calls
PATIENT_SPINS = 10 * SPINS  # while a launch or a replay is under way, and so more work is likely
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
def write(words: Pointer, index: Value, new: Value) -> None:
    builder().store_atomic(new.raw, _word(words, index), "release", 8)


@emitted
def add(words: Pointer, index: Value, amount: Value) -> None:
    builder().atomic_rmw("add", _word(words, index), amount.raw, "acq_rel")


@emitted
def address_of(words: Pointer) -> Value:
    return words.address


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
def work(pool: Any, worker: int, tag: int) -> None:
    threads = tag % THREAD_COUNTS
    for turn in range(threads):
        slot, finished = SLOTS + (worker + turn) % threads * SLOT_WORDS, 0
        while True:
            word = read(pool, slot + RANGE)
            front, back = word & TASK_MASK, word >> TASK_BITS & TASK_MASK
            if word >> TAG_SHIFT != tag or front == back:
                break
            if change(pool, slot + RANGE, word, word - (1 << TASK_BITS) if turn else word + 1):
                launch = as_pointer(pool[slot + LAUNCH], np.int64)
                task = launch[FIRST] + (back - 1 if turn else front)
                call_kernel(launch[KERNEL], task, worker, launch, LAUNCH_HEADER)
                finished += 1
        if finished:
            add(pool, UNFINISHED, -finished)
        if not read(pool, UNFINISHED):
            return


@compiled
def rouse(pool: Any, thread: int) -> None:
    slot = SLOTS + thread * SLOT_WORDS
    if read(pool, slot + IS_ASLEEP) and change(pool, slot + IS_ASLEEP, 1, 0):
        wake(pool[slot + LOCK])


@compiled
def post(pool: Any, launch: Any) -> Any:
    """Share out the tasks, and return their tag."""
    tasks, threads = launch[LAST] - launch[FIRST], launch[THREADS]
    pool[SERIAL] = (pool[SERIAL] + 1) % SERIALS
    tag = pool[SERIAL] * THREAD_COUNTS + threads
    write(pool, UNFINISHED, tasks)
    for thread in range(threads):
        front, back = tasks * thread // threads, tasks * (thread + 1) // threads
        pool[SLOTS + thread * SLOT_WORDS + LAUNCH] = address_of(launch)
        write(pool, SLOTS + thread * SLOT_WORDS + RANGE, tag << TAG_SHIFT | back << TASK_BITS | front)
    # Waking takes a system call, so workers share that work: thread t, once woken, wakes threads 2t and 2t + 1.
    for thread in range(threads - 1, 0, -1):
        if not read(pool, SLOTS + thread // 2 * SLOT_WORDS + IS_ASLEEP):
            rouse(pool, thread)
    return tag


@compiled
def run_tasks(pool: Any, launch: Any) -> None:
    """The launch's first buffer holds the kernel's sizes, and the last is its scratch memory."""
    scratch_bytes = as_pointer(launch[LAUNCH_HEADER], np.int64)[0]
    scratch = launch[LAUNCH_HEADER + launch[BUFFER_COUNT] - 1]
    for thread in range(launch[THREADS] if scratch_bytes else 0):
        as_pointer(scratch + thread * scratch_bytes, np.int64)[0] = 0
    if launch[THREADS] == 1 or not change(pool, BUSY, 0, 1):
        for task in range(launch[FIRST], launch[LAST]):
            call_kernel(launch[KERNEL], task, 0, launch, LAUNCH_HEADER)
        return
    work(pool, 0, post(pool, launch))
    while read(pool, UNFINISHED):
        pause()
    write(pool, BUSY, 0)


def launch() -> Callable[..., int]:
    """The built-in function ``launch(pool, kernel, first, last, threads, arrays)``, in Python's FASTCALL convention.

    It takes a tuple of arrays, because Python code would need microseconds to find their addresses.
    """

    def run(self: int, arguments: int, argument_count: int) -> Any:
        objects, words = as_pointer(arguments, np.int64), stack_words(LAUNCH_WORDS)
        for i in range(BUFFER_COUNT):
            words[i] = integer_of(objects[1 + i])
        words[BUFFER_COUNT] = tuple_size(objects[5])
        buffers = as_pointer(address_of(words) + 8 * LAUNCH_HEADER, np.int64)
        for i in range(words[BUFFER_COUNT]):
            if not find_buffer(objects[5], i, buffers):
                return 0
        pool = as_pointer(integer_of(objects[0]), np.int64)
        thread_state = release_gil()
        run_tasks(pool, words)
        take_gil(thread_state)
        return python_true()

    return run


def launch_each() -> Callable[..., int]:
    """A row without a kernel holds a flag. It stops at the first that is set, and returns how far it came."""

    def run(pool_address: int, table: int, count: int, first: int) -> int:
        pool = as_pointer(pool_address, np.int64)
        add(pool, REPLAYS, 1)
        reached = count
        for index in range(first, count):
            row = as_pointer(table + 8 * LAUNCH_WORDS * index, np.int64)
            if row[KERNEL]:
                run_tasks(pool, row)
            elif as_pointer(row[LAUNCH_HEADER], np.int64)[0]:
                reached = index
                break
        add(pool, REPLAYS, -1)
        return reached

    return run


def serve() -> Callable[..., None]:
    def run(slot_address: int) -> None:
        slot = as_pointer(slot_address, np.int64)
        worker, served, spins = slot[INDEX], 0, 0
        pool = as_pointer(slot_address - 8 * (SLOTS + worker * SLOT_WORDS), np.int64)
        while slot[INDEX]:  # for the life of the process
            tag = read(slot, RANGE) >> TAG_SHIFT
            if tag != served:
                work(pool, worker, tag)
                served, spins = tag, 0
            elif spins < SPINS or (spins < PATIENT_SPINS and (read(pool, REPLAYS) or read(pool, BUSY))):
                spins += 1
                pause()
            else:
                # If work is posted just now, others will take it, and the next launch wakes this thread.
                write(slot, IS_ASLEEP, 1)
                sleep(slot[LOCK])
                spins, threads = 0, (read(slot, RANGE) >> TAG_SHIFT) % THREAD_COUNTS
                for child in range(2 * worker, min(2 * worker + 2, threads)):
                    rouse(pool, child)

    return run
