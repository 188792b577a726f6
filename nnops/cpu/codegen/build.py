"""Compiles a recipe with Numba, into an LLVM module that needs nothing from Numba's runtime."""

import importlib
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

from nnops.cpu.codegen.frontend import lowered, with_callees
from nnops.cpu.codegen.vectors import compiling_for
from nnops.cpu.runtime.compiler import ENTRY, PYTHON_API, Recipe, kernel_files, target_machine
from nnops.cpu.runtime.target import Target


def llvm_module(recipe: Recipe, target: Target) -> Any:
    path = kernel_files()[recipe.module]
    factory = getattr(importlib.import_module(f"nnops.cpu.{path.parent.name}.{path.stem}"), recipe.function)
    with compiling_for(target, recipe.stoppable):
        function = factory(**dict(recipe.constants))
        parameters = (types.int64,) * function.__code__.co_argcount
        if recipe.sizes:
            sizes = numba.from_dtype(np.dtype([(name, np.int64) for name in recipe.sizes], align=True))
            parameters = (types.int64, types.int64, sizes, types.CPointer(types.int64))
        kernel = lowered(function, parameters)

    machine, libraries = target_machine(target), dict.fromkeys(with_callees(kernel.library))
    module, *callees = (binding.parse_assembly(library.get_llvm_str()) for library in libraries)
    body = module.get_function(kernel.fndesc.mangled_name)
    body.name = "body"
    entry = binding.parse_assembly(_c_entry([str(argument.type) for argument in body.arguments]))
    for part in (module, *callees, entry):
        part.triple, part.data_layout = target.triple, str(machine.target_data)
        if part is not module:
            module.link_in(part)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    module.verify()
    _optimise(module, machine)
    called = [f.name for f in module.functions if f.is_declaration]
    missing = [name for name in called if not name.startswith("llvm.") and name not in PYTHON_API]
    assert not missing, f"{recipe.function} needs Numba's runtime: it calls {missing}"
    return module


def _optimise(module: Any, machine: Any) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)


def _c_entry(kinds: list[str]) -> str:
    """A C function around a Numba one, which has two more parameters: for a result and for an exception."""
    arguments = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(kinds[2:]))
    return f"""
        declare i32 @body({", ".join(kinds)})
        define i64 @{ENTRY}({arguments}) {{
            %result = alloca i64
            %exception = alloca i64
            call i32 @body(ptr %result, ptr %exception, {arguments})
            %value = load i64, ptr %result
            ret i64 %value
        }}"""
