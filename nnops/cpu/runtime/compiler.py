"""Turns kernels' names and constants into machine code, through a disk cache.

Numba's own cache can return stale code, and loading from it imports Numba. This one stores the object file
under a hash of everything that went into it, so a warm start needs only llvmlite.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib
import importlib.util
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnops._base.collector import collector_paused
from nnops._base.disk_cache import Entry
from nnops._base.forking import lazy_import, no_fork
from nnops._base.interrupts import interruptibly
from nnops._base.progress import Compilation, compiling
from nnops._base.settings import threads
from nnops.cpu.runtime import target as targets
from nnops.cpu.runtime.target import Target

STOP = "nnops_stop"
stop = ctypes.c_int64()
_MAX_THREADS = 4  # that compile. They take turns at the front end, which keeps no more than these busy.
_PROCESSES = "nnops.cpu.runtime.compiler_processes"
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

    @property
    def symbol(self) -> str:
        """The name of its entry point, among all the kernels that a process loads."""
        return f"{self.function}_{hashlib.sha256(repr(self).encode()).hexdigest()[:24]}"


_loaded: dict[tuple[Recipe, Target], int] = {}


def load(recipe: Recipe) -> int:
    """The address of a kernel's entry point, which stays valid for the life of the process."""
    key = recipe, targets.host()
    if key not in _loaded:
        load_all([recipe])
    return _loaded[key]


def load_all(recipes: Iterable[Recipe]) -> None:
    """Make kernels ready to run. Those that the disk cache lacks are compiled side by side."""
    target = targets.host()
    wanted = [recipe for recipe in dict.fromkeys(recipes) if (recipe, target) not in _loaded]
    if not wanted:
        return
    with compiling() as progress:
        try:
            # On another thread, since Ctrl-C inside Numba would leave it half set up for good.
            interruptibly(functools.partial(_load_each, wanted, target, progress))
        finally:
            wanted.clear()  # after Ctrl-C, no further kernel is begun


def has_loaded() -> bool:
    return bool(_loaded)


def has_compiled() -> bool:
    """Whether this process has already paid for loading Numba."""
    return "nnops.cpu.codegen.build" in sys.modules


def are_stored(recipes: Iterable[Recipe]) -> bool:
    """Whether they can run without being compiled."""
    target = targets.host()
    return all((recipe, target) in _loaded or _entry(recipe, target).read() is not None for recipe in recipes)


def _load_each(wanted: list[Recipe], target: Target, progress: Compilation) -> None:
    compiled: dict[Recipe, bytes] = {}

    def compile_one(recipe: Recipe) -> None:
        if wanted:
            compiled[recipe] = _object_code(recipe, target)
            progress.done += 1

    with no_fork:  # which also keeps other callers out
        recipes = [recipe for recipe in wanted if (recipe, target) not in _loaded]
        if missing := [recipe for recipe in recipes if _entry(recipe, target).read() is None]:
            progress.expect(len(missing))
            with collector_paused():  # those with many sizes take long, so none of them should be the last
                _side_by_side(compile_one, sorted(missing, key=lambda recipe: -len(recipe.sizes)))
        for recipe in recipes:
            if wanted or recipe in compiled:
                code = compiled.get(recipe) or _object_code(recipe, target)
                _loaded[recipe, target] = _link(code, recipe.symbol, target)


def _side_by_side(work: Callable[[Recipe], None], recipes: list[Recipe]) -> None:
    """On up to as many threads as kernels run on, this one included. An executor would refuse to work at exit."""
    queue, errors, helpers = deque(recipes), list[BaseException](), []

    def serve() -> None:
        while not errors:
            try:
                recipe = queue.popleft()
            except IndexError:
                return
            try:
                work(recipe)
            except BaseException as error:
                errors.append(error)

    with contextlib.suppress(RuntimeError):  # the system has no thread to spare
        for _ in range(0 if sys.is_finalizing() else min(threads.count, len(recipes), _MAX_THREADS) - 1):
            (helper := threading.Thread(target=serve, name="nnops compiler", daemon=True)).start()
            helpers.append(helper)
    serve()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def _entry(recipe: Recipe, target: Target) -> Entry:
    return Entry("cpu", recipe.function, toolchain_digest() + repr((recipe, target)).encode())


def _object_code(recipe: Recipe, target: Target) -> bytes:
    entry = _entry(recipe, target)
    code = entry.read()
    if code is None:
        code = importlib.import_module(_PROCESSES).object_code((toolchain_digest(), recipe, target))
        code = code or importlib.import_module("nnops.cpu.codegen.build").object_code(recipe, target)
        entry.offer(code)
    return code


def expect_many(certain: Sequence[Recipe]) -> None:
    """If nothing has ever been compiled, get other processes ready to help. One begins with the `certain` kernels."""
    target = targets.host()
    if not _loaded and threads.count > 1 and _entry(certain[0], target).read() is None:
        requests = [(toolchain_digest(), recipe, target) for recipe in certain]
        lazy_import(_PROCESSES).start(min(threads.count, _MAX_THREADS), requests)


def store(recipe: Recipe, target: Target, code: bytes) -> None:
    _entry(recipe, target).offer(code)


@functools.cache
def kernel_files() -> dict[str, Path]:
    """By the name that a recipe gives as its `module`."""
    return {path.stem.removesuffix("_kernel"): path for path in _PACKAGE.glob("cpu/*/*_kernel.py")}


def _content(path: Path) -> bytes:
    with open(path, "rb", buffering=0) as file:  # in half the time of `read_bytes`
        return file.read()


def _sources() -> list[Path]:
    """The kernels, and the modules that they import from."""
    kernels = [*kernel_files().values(), *_PACKAGE.glob("cpu/codegen/*.py")]
    imported = set(re.findall(rb"\nfrom nnops\.([\w.]+) import", b"".join(map(_content, kernels))))
    modules = (_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in imported)
    return sorted({*kernels, *modules}, key=str)


@functools.cache
def toolchain_digest() -> bytes:
    """Changes with any kernel source, and with the version of Numba or LLVM."""
    import llvmlite

    sources = _sources()
    numba = importlib.util.find_spec("numba")
    if numba is not None and numba.origin is not None:
        sources += Path(numba.origin).parent.glob("_version.py")
    return hashlib.sha256(llvmlite.__version__.encode() + b"".join(map(_content, sources))).digest()


def target_machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=3, reloc="static" if target.is_x86 else "default", jit=True
    )


@functools.cache
def _engine(target: Target) -> Any:
    """LLVM's linker, which holds the code of all kernels."""
    from llvmlite import binding

    binding.add_symbol(STOP, ctypes.addressof(stop))
    for name in PYTHON_API:
        binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    keep_forever(engine := binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine(target)))
    return engine


def _link(code: bytes, symbol: str, target: Target) -> int:
    from llvmlite import binding

    engine = _engine(target)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def keep_forever(thing: object) -> None:
    """Exempt an object from being freed at exit, when the pool's threads may still be using its memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
