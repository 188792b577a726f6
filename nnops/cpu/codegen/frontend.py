"""Numba's front end on its own: a Python function becomes LLVM IR, which is neither optimised nor linked.

A kernel's Python uses only integers, pointers, tuples and `range`. So it is compiled in contexts of our own, which
know nothing else. Those of `numba.njit` take a second to load all of NumPy and SciPy's BLAS, and `njit` would also
optimise each function three times and turn it into machine code for the host.
"""

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import compiler, cpu, typed_passes, types, typing, untyped_passes
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.datamodel import models, register_default

_IMPLEMENTATIONS = ("builtins", "iterators", "numbers", "rangeobj", "tupleobj")  # in `numba.cpython`
_PASSES = (
    *(untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing),
    *(typed_passes.NopythonTypeInference, typed_passes.NativeLowering, typed_passes.NoPythonBackend),
)
WORD = ir.IntType(64)


class Sizes(types.Type):  # type: ignore[misc]
    """The type of a kernel's argument `p`: the address of int64 words, which it reads as attributes."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        super().__init__(f"sizes{len(names)}")

    @property
    def key(self) -> tuple[str, ...]:
        return self.names


@register_default(Sizes)
class _SizesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Sizes) -> None:
        super().__init__(manager, kind, WORD.as_pointer())


class Primitive:
    """A function that Numba code can call, and that writes its own instructions.

    ``signature(*types)`` types a call, and ``generate(context, builder, signature, arguments)`` emits it.
    Numba's `intrinsic` does the same, but loads the contexts of `njit`.
    """

    def __init__(self, signature: Callable[..., Any], generate: Callable[..., Any]) -> None:
        self.generate = generate
        members = dict(key=self, prefer_literal=True, generic=lambda _, kinds, keywords: signature(*kinds))
        self._numba_type_ = types.Function(type("Template", (typing.templates.AbstractTemplate,), members))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("only a kernel can call this function")


def _choosing(comparison: str) -> Primitive:
    return Primitive(
        lambda a, b: types.int64(types.int64, types.int64),
        lambda context, b, signature, pair: b.select(b.icmp_signed(comparison, *pair), *pair),
    )


# Numba writes these in Python, and would compile them with `njit`.
_BUILTINS: dict[Any, Primitive] = {min: _choosing("<"), max: _choosing(">")}


class _TypingContext(typing.BaseContext):  # type: ignore[misc]
    def refresh(self) -> None:
        """Once, and without Numba's methods and attributes, each of which would load the contexts of `njit`."""
        if not self._registries:
            importlib.import_module("numba.core.typing.builtins")
            known, registry = typing.templates.builtin_registry, typing.templates.Registry()
            registry.functions, registry.globals = known.functions, known.globals
            self.install_registry(registry)

    def resolve_value_type(self, value: Any) -> Any:
        return super().resolve_value_type(_BUILTINS.get(value, value) if callable(value) else value)

    def resolve_getattr(self, kind: Any, name: str) -> Any:
        if isinstance(kind, Sizes):
            return types.int64 if name in kind.names else None
        return super().resolve_getattr(kind, name)


class _TargetContext(cpu.CPUContext):  # type: ignore[misc]
    def load_additional_registries(self) -> None:
        for name in _IMPLEMENTATIONS:
            importlib.import_module(f"numba.cpython.{name}")

    def post_lowering(self, module: Any, library: Any) -> None:
        """Numba would link in its memory manager."""

    def get_function(self, function: Any, signature: Any, *args: Any, **keywords: Any) -> Any:
        if isinstance(primitive := getattr(function, "typing_key", None), Primitive):
            return lambda builder, values, loc=None: primitive.generate(self, builder, signature, values)
        return super().get_function(function, signature, *args, **keywords)

    def get_getattr(self, kind: Any, name: str) -> Any:
        if isinstance(kind, Sizes):
            return lambda context, b, _, words, name: b.load(b.gep(words, [WORD(kind.names.index(name))]))
        return super().get_getattr(kind, name)


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = PassManager("kernel")
        for step in _PASSES:
            pipeline.add_pass(step)
        pipeline.finalize()
        return [pipeline]


@functools.cache
def _contexts() -> tuple[Any, Any]:
    typing_context = _TypingContext()
    return typing_context, _TargetContext(typing_context)


class Unbuilt(CPUCodeLibrary):  # type: ignore[misc]
    """Keeps the text of the one module that Numba writes, and the libraries that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(_contexts()[1].codegen(), name)
        self.text = ""
        self.called: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def add_linking_library(self, library: Any) -> None:
        self.called.append(library)

    def finalize(self) -> None:
        pass


def lowered(function: Callable[..., Any], parameters: tuple[Any, ...]) -> Any:
    """Numba's `CompileResult`. The function can neither raise nor allocate."""
    flags = compiler.Flags()
    flags.error_model, flags.nrt, flags.forceinline = "numpy", False, True
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    with global_compiler_lock:
        library = Unbuilt(function.__name__)
        return _Compiler(*_contexts(), library, parameters, None, flags, {}).compile_extra(function)


def with_callees(library: Unbuilt) -> Iterator[Unbuilt]:
    yield library
    for called in library.called:
        yield from with_callees(called)
