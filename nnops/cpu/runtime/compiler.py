"""Turns a kernel's name and constants into machine code, through a disk cache.

Numba's own cache can return stale code, and loading from it imports Numba. This one stores the object file
under a hash of everything that went into it, so a warm start needs only llvmlite.
"""

import contextlib
import ctypes
import functools
import gc
import hashlib
import importlib
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nnops._base.disk_cache import Entry
from nnops._base.forking import no_fork
from nnops._base.interrupts import interruptibly
from nnops.cpu.runtime import target as targets
from nnops.cpu.runtime.target import Target

ENTRY, STOP = "entry", "nnops_stop"
stop = ctypes.c_int64()
_PACKAGE = Path(__file__).parents[2]
# Compiled code knows Python only by these functions of its stable ABI, so all versions can share one cache.
PYTHON_API = (
    *("PyLong_AsLongLong", "PyBool_FromLong", "PyTuple_Size", "PyTuple_GetItem"),
    *("PyObject_GetBuffer", "PyBuffer_Release"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyThread_acquire_lock", "PyThread_release_lock"),
)


class Recipe(NamedTuple):
    """Names one specialisation: ``function(**constants)`` in ``<module>_kernel.py``, with these size arguments.

    One that is `stoppable` checks the word `stop` in each of its loops, and returns if that is set.
    """

    module: str
    function: str
    constants: tuple[tuple[str, Any], ...] = ()
    sizes: tuple[str, ...] = ()
    stoppable: bool = False


_loaded: dict[tuple[Recipe, Target], int] = {}


def load(recipe: Recipe) -> int:
    """The address of a kernel's entry point, which stays valid for the life of the process."""
    key = recipe, targets.host()

    def load_once() -> None:
        with no_fork:  # which also lets only one thread compile at a time
            if key not in _loaded:
                _loaded[key] = _link(_object_code(*key), key[1])

    if key not in _loaded:
        interruptibly(load_once)  # Ctrl-C inside Numba would leave it half set up for good
    return _loaded[key]


def _object_code(recipe: Recipe, target: Target) -> bytes:
    entry = Entry("cpu", recipe.function, _toolchain_digest() + repr((recipe, target)).encode())
    code = entry.read()
    if code is None:
        with _collector_paused():
            module = importlib.import_module("nnops.cpu.codegen.build").llvm_module(recipe, target)
        entry.offer(code := bytes(target_machine(target).emit_object(module)))
    return code


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that looking for garbage among them takes a tenth of its time."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


@functools.cache
def kernel_files() -> dict[str, Path]:
    """By the name that a recipe gives as its `module`."""
    return {path.stem.removesuffix("_kernel"): path for path in _PACKAGE.glob("cpu/*/*_kernel.py")}


def _sources() -> list[Path]:
    """The kernels, and the modules that they import from."""
    kernels = [*kernel_files().values(), *_PACKAGE.glob("cpu/codegen/*.py")]
    imported = re.findall(
        rb"^from nnops\.([\w.]+) import", b"".join(map(Path.read_bytes, kernels)), re.MULTILINE
    )
    return sorted({*kernels, *(_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in imported)})


@functools.cache
def _toolchain_digest() -> bytes:
    """Changes with any kernel source, and with the version of Numba or LLVM."""
    import llvmlite

    sources = _sources()
    numba = importlib.util.find_spec("numba")
    if numba is not None and numba.origin is not None:
        sources += Path(numba.origin).parent.glob("_version.py")
    return hashlib.sha256(llvmlite.__version__.encode() + b"".join(map(Path.read_bytes, sources))).digest()


def target_machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=3, reloc="static" if target.is_x86 else "default", jit=True
    )


def _link(code: bytes, target: Target) -> int:
    from llvmlite import binding

    binding.add_symbol(STOP, ctypes.addressof(stop))
    for name in PYTHON_API:
        binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    keep_forever(engine)
    return int(engine.get_function_address(ENTRY))


def keep_forever(thing: object) -> None:
    """Exempt an object from being freed at exit, when the pool's threads may still be using its memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
