"""Compiles a recipe with Numba, into an object file that needs nothing from Numba's runtime.

Several threads can do so at once. The front end is Python, so they take turns at it. LLVM's optimiser and code
generator then run side by side, each on a context and a target machine of its own.
"""

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from nnops.cpu.codegen.frontend import Sizes, lowered, with_callees
from nnops.cpu.codegen.vectors import compiling_for
from nnops.cpu.runtime.compiler import PYTHON_API, Recipe, kernel_files, target_machine
from nnops.cpu.runtime.target import Target

# Kernels come vectorised and blocked, so they need only be inlined, put in registers, tidied and unrolled as they
# ask. LLVM's own pipelines take three times as long.
_PASSES = (
    *("always_inliner", "global_dead_code_eliminate"),
    *("sroa", "simplify_cfg", "instruction_combine", "sroa"),  # the second frees the counters of Numba's `range`
    *("jump_threading", "simplify_cfg", "new_gvn", "loop_rotate", "loop_unroll", "instruction_combine", "simplify_cfg"),
)  # fmt: skip


def object_code(recipe: Recipe, target: Target) -> bytes:
    module, machine = llvm_module(recipe, target), target_machine(target)
    with ffi.OutputString() as error:
        buffer = _unlocked("LLVMPY_TargetMachineEmitToMemory")(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def llvm_module(recipe: Recipe, target: Target) -> Any:
    """Optimised."""
    with global_compiler_lock:
        machine = target_machine(target)
        module = _linked(recipe, target, machine)
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        builder = binding.create_pass_builder(machine, tuning)
        passes = binding.create_new_module_pass_manager()
        for name in _PASSES:
            getattr(passes, f"add_{name}_pass")()
    _unlocked("LLVMPY_RunNewModulePassManager")(passes, module, builder)
    return module


def _unlocked(name: str) -> Callable[..., Any]:
    """A function of llvmlite, without the lock that lets one thread at a time into LLVM's shared context."""
    function = getattr(ffi.lib, name)
    unlocked: Callable[..., Any] = getattr(function, "_cfn", function)
    return unlocked


def _lowered(recipe: Recipe, target: Target) -> Any:
    path = kernel_files()[recipe.module]
    factory = getattr(importlib.import_module(f"nnops.cpu.{path.parent.name}.{path.stem}"), recipe.function)
    with compiling_for(target, recipe.stoppable):
        function = factory(**dict(recipe.constants))
        parameters = (types.int64,) * function.__code__.co_argcount
        if recipe.sizes:
            parameters = (types.int64, types.int64, Sizes(recipe.sizes), types.CPointer(types.int64))
        return lowered(function, parameters)


def _linked(recipe: Recipe, target: Target, machine: Any) -> Any:
    """One module with the kernel, what it calls, and a C entry point, which is its only public symbol."""
    kernel, context = _lowered(recipe, target), binding.create_context()
    libraries = dict.fromkeys(with_callees(kernel.library))
    module, *callees = (binding.parse_assembly(library.text, context) for library in libraries)
    body = module.get_function(kernel.fndesc.mangled_name)
    body.name, symbol = "body", recipe.symbol
    entry = binding.parse_assembly(_c_entry(symbol, [str(a.type) for a in body.arguments]), context)
    for part in (module, *callees, entry):
        part.triple, part.data_layout = target.triple, str(machine.target_data)
        if part is not module:
            module.link_in(part)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    module.verify()
    called = [f.name for f in module.functions if f.is_declaration]
    missing = [name for name in called if not name.startswith("llvm.") and name not in PYTHON_API]
    assert not missing, f"{recipe.function} needs Numba's runtime: it calls {missing}"
    return module


def _c_entry(symbol: str, kinds: list[str]) -> str:
    """A C function around a Numba one, which has two more parameters: for a result and for an exception."""
    arguments = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(kinds[2:]))
    return f"""
        declare i32 @body({", ".join(kinds)})
        define i64 @{symbol}({arguments}) {{
            %result = alloca i64
            %exception = alloca i64
            call i32 @body(ptr %result, ptr %exception, {arguments})
            %value = load i64, ptr %result
            ret i64 %value
        }}"""
