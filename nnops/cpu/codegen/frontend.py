"""Numba's front end on its own: a Python function becomes LLVM IR, which is neither optimised nor linked.

`numba.njit` would also optimise each function three times and turn it into machine code for the host.
"""

from collections.abc import Callable, Iterator
from typing import Any

from numba.core import compiler
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys


class Unbuilt(CPUCodeLibrary):  # type: ignore[misc]
    """Keeps the text of the one module that Numba writes, and the libraries that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.text = ""
        self.called: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:
            self.called.append(library)

    def get_llvm_str(self) -> str:
        return self.text

    def finalize(self) -> None:
        pass


def lowered(function: Callable[..., Any], parameters: tuple[Any, ...]) -> Any:
    """Numba's `CompileResult`. The function can neither raise nor allocate."""
    flags = compiler.Flags()
    flags.error_model, flags.nrt = "numpy", False
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    with global_compiler_lock:
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = Unbuilt(function.__name__)
        return compiler.compile_extra(*contexts, function, parameters, None, flags, {}, library)


def with_callees(library: Any) -> Iterator[Any]:
    yield library
    for called in library.called if isinstance(library, Unbuilt) else ():
        yield from with_callees(called)
