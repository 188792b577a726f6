"""Starts a command buffer's kernels from machine code. Going through ctypes adds a tenth to each launch."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.forking import lazy_import, no_fork

# A row of the table is a kernel, its work-items and its work-group. The result is the number of kernels started.
_SOURCE = """
define i64 @start_each(ptr %enqueue, ptr %queue, ptr %table, i64 %rows) {
entry:
    br label %test
test:
    %row = phi i64 [0, %entry], [%next, %start]
    %is_done = icmp eq i64 %row, %rows
    br i1 %is_done, label %end, label %start
start:
    %handle = getelementptr [3 x ptr], ptr %table, i64 %row, i64 0
    %items = getelementptr [3 x ptr], ptr %table, i64 %row, i64 1
    %group = getelementptr [3 x ptr], ptr %table, i64 %row, i64 2
    %kernel = load ptr, ptr %handle
    %error = call i32 %enqueue(ptr %queue, ptr %kernel, i32 1, ptr null, ptr %items, ptr %group,
                               i32 0, ptr null, ptr null)
    %next = add i64 %row, 1
    %has_failed = icmp ne i32 %error, 0
    br i1 %has_failed, label %end, label %test
end:
    ret i64 %row
}
"""
_Loop = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


@functools.cache
def _compiled() -> Any:
    """None if this process may not make machine code."""
    with contextlib.suppress(ImportError, OSError, RuntimeError), no_fork:
        llvm = lazy_import("llvmlite.binding")
        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
        engine.finalize_object()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # at exit, a thread may still be in its code
        return _Loop(engine.get_function_address("start_each"))
    return None


def native_loop(enqueue: Any, queue: int, rows: Sequence[tuple[int, int, int]]) -> Callable[[], int] | None:
    """A function that stops at the first kernel that the driver refuses, and says how many it has started."""
    if (loop := _compiled()) is None:
        return None
    table = (ctypes.c_size_t * (3 * len(rows)))(*itertools.chain(*rows))
    return functools.partial(loop, enqueue, queue, table, len(rows))
