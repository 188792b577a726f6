"""The native side of the thread pool.

The caller posts a *notice*, one word that all workers watch: (serial number, threads, tasks). Each thread owns an equal
range of the tasks. It takes them from the front, so that step after step it works on the same part of the data, and
then takes the others' from the back. The caller waits for the tasks and never for a thread, so a worker that is late or
asleep holds nobody up.

A range's *claims* are one word, which changes atomically: (serial number, taken from the back, taken from the front).
Under an older serial number nothing has been taken yet, so posting writes no thread's slot. A thread reads the launch
only while it holds a task, and counts the tasks that it has finished in its own slot. So no cache line passes through
all the cores in turn.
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
    CLAIMS,
    FINISHED,
    INDEX,
    IS_ASLEEP,
    LAUNCH,
    LAUNCH_HEADER,
    LAUNCH_WORDS,
    LOCK,
    NOTICE,
    RANGE_BITS,
    REPLAYS,
    SLOT_WORDS,
    SLOTS,
)

KERNEL, FIRST, LAST, THREADS, BUFFER_COUNT = range(LAUNCH_HEADER)
THREADS_SHIFT, SERIAL_SHIFT, SERIALS = RANGE_BITS + 8, RANGE_BITS + 17, 2**32  # for up to 2**8 threads
RANGE_MASK, TASK_MASK, THREADS_MASK = 2**RANGE_BITS - 1, 2**THREADS_SHIFT - 1, 2**9 - 1
SPINS = 4000  # about 0.1 ms, which spans the Python between two calls
PATIENT_SPINS = 20 * SPINS  # while a launch is under way, or since a replay: a model is usually called again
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
def clear_scratch(launch: Any, worker: int) -> None:
    """The launch's first buffer holds the kernel's sizes, and the last is its scratch memory."""
    scratch_bytes = as_pointer(launch[LAUNCH_HEADER], np.int64)[0]
    if scratch_bytes:
        scratch = launch[LAUNCH_HEADER + launch[BUFFER_COUNT] - 1]
        as_pointer(scratch + worker * scratch_bytes, np.int64)[0] = 0


@compiled
def work(pool: Any, worker: int, notice: int) -> None:
    threads, tasks = notice >> THREADS_SHIFT & THREADS_MASK, notice & TASK_MASK
    serial, own, finished = notice >> SERIAL_SHIFT, SLOTS + worker * SLOT_WORDS, 0
    earlier = pool[own + FINISHED]
    for turn in range(threads):
        owner = (worker + turn) % threads
        slot = SLOTS + owner * SLOT_WORDS
        start = tasks * owner // threads
        end = tasks * (owner + 1) // threads
        while True:
            found = read(pool, slot + CLAIMS)
            if read(pool, NOTICE) != notice:  # the launch is over, and what was found may be the next one's
                return
            claims = found if found >> SERIAL_SHIFT == serial else serial << SERIAL_SHIFT
            front, back = start + (claims & RANGE_MASK), end - (claims >> RANGE_BITS & RANGE_MASK)
            if front == back:
                break
            if change(pool, slot + CLAIMS, found, claims + (1 << RANGE_BITS if turn else 1)):
                launch = as_pointer(pool[LAUNCH], np.int64)
                if not finished:
                    clear_scratch(launch, worker)
                task = launch[FIRST] + (back - 1 if turn else front)
                call_kernel(launch[KERNEL], task, worker, launch, LAUNCH_HEADER)
                finished += 1
                write(pool, own + FINISHED, earlier + finished)


@compiled
def rouse(pool: Any, thread: int) -> None:
    slot = SLOTS + thread * SLOT_WORDS
    if read(pool, slot + IS_ASLEEP) and change(pool, slot + IS_ASLEEP, 1, 0):
        wake(pool[slot + LOCK])


@compiled
def post(pool: Any, launch: Any) -> Any:
    """Returns the notice."""
    serial, threads = ((pool[NOTICE] >> SERIAL_SHIFT) + 1) % SERIALS, launch[THREADS]
    notice = serial << SERIAL_SHIFT | threads << THREADS_SHIFT | (launch[LAST] - launch[FIRST])
    pool[LAUNCH] = address_of(launch)
    write(pool, NOTICE, notice)
    # Waking takes a system call, so workers share that work: thread t, once woken, wakes threads 2t and 2t + 1.
    for thread in range(threads - 1, 0, -1):
        if not read(pool, SLOTS + thread // 2 * SLOT_WORDS + IS_ASLEEP):
            rouse(pool, thread)
    return notice


@compiled
def finished_by(pool: Any, threads: int) -> Any:
    """The tasks of all launches so far."""
    total = 0
    for thread in range(threads):
        total += read(pool, SLOTS + thread * SLOT_WORDS + FINISHED)
    return total


@compiled
def run_tasks(pool: Any, launch: Any) -> None:
    if launch[THREADS] == 1 or not change(pool, BUSY, 0, 1):
        clear_scratch(launch, 0)
        for task in range(launch[FIRST], launch[LAST]):
            call_kernel(launch[KERNEL], task, 0, launch, LAUNCH_HEADER)
        return
    goal = finished_by(pool, launch[THREADS]) + launch[LAST] - launch[FIRST]
    work(pool, 0, post(pool, launch))
    while finished_by(pool, launch[THREADS]) != goal:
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
        worker, served, spins, patience = slot[INDEX], 0, 0, SPINS
        pool = as_pointer(slot_address - 8 * (SLOTS + worker * SLOT_WORDS), np.int64)
        while slot[INDEX]:  # for the life of the process
            notice = read(pool, NOTICE)
            if notice != served and worker < notice >> THREADS_SHIFT & THREADS_MASK:
                patience = PATIENT_SPINS if read(pool, REPLAYS) else patience
                work(pool, worker, notice)
                served, spins = notice, 0
            elif spins < patience or (spins < PATIENT_SPINS and (read(pool, REPLAYS) or read(pool, BUSY))):
                spins += 1
                pause()
            else:
                # If work is posted just now, others will take it, and the next launch wakes this thread.
                write(slot, IS_ASLEEP, 1)
                sleep(slot[LOCK])
                spins, patience, threads = 0, SPINS, read(pool, NOTICE) >> THREADS_SHIFT & THREADS_MASK
                for child in range(2 * worker, min(2 * worker + 2, threads)):
                    rouse(pool, child)

    return run
