"""Compiles a recipe with Numba, into an LLVM module that needs nothing from Numba's runtime."""

import importlib
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

from nnops.cpu.compiler import ENTRY, Recipe, target_machine
from nnops.cpu.kernels.dots import DISGUISE
from nnops.cpu.kernels.vectors import compiled, compiling_for
from nnops.cpu.target import Target


def llvm_module(recipe: Recipe, target: Target) -> Any:
    factory = getattr(importlib.import_module(f"nnops.cpu.kernels.{recipe.module}"), recipe.function)
    with compiling_for(target):
        function = factory(**dict(recipe.constants))
        parameters = (types.int64,) * function.__code__.co_argcount
        if recipe.sizes:
            sizes = numba.from_dtype(np.dtype([(name, np.int64) for name in recipe.sizes], align=True))
            parameters = (types.int64, types.int64, sizes, types.CPointer(types.int64))
        dispatcher: Any = compiled(function)
        dispatcher.compile(parameters)

    module = binding.parse_assembly(dispatcher.inspect_llvm(parameters).replace(DISGUISE, "llvm."))
    body = module.get_function(dispatcher.overloads[parameters].fndesc.mangled_name)
    body.name = "body"
    entry = binding.parse_assembly(_c_entry([str(argument.type) for argument in body.arguments]))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    module.triple, module.data_layout = target.triple, str(target_machine(target).target_data)
    for symbol in module.functions:
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    missing = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    assert not missing, f"{recipe.function} needs Numba's runtime: it calls {missing}"
    return module


def _c_entry(kinds: list[str]) -> str:
    """A C function around a Numba one, which has two more parameters: for a result and for an exception."""
    arguments = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(kinds[2:]))
    return f"""
        declare i32 @body({", ".join(kinds)})
        define void @{ENTRY}({arguments}) {{
            %result = alloca i64
            %exception = alloca i64
            call i32 @body(ptr %result, ptr %exception, {arguments})
            ret void
        }}"""
