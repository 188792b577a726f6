"""Makes it safe to fork while another thread is making its first calls.

A child has only the thread that forked, so a lock that another thread held stays locked there for good. Importing
and compiling take locks inside Python, Numba and LLVM. They are therefore done under `no_fork`, for which a fork waits.
"""

# Handlers run in reverse order of registration. Those of `logging` and of thread pools take locks that an import or a
# compilation may need, so they are registered first: a fork then waits for us before it runs them.
import concurrent.futures.thread  # noqa: F401
import functools
import importlib
import logging  # noqa: F401
import os
import sys
import threading
from types import ModuleType

no_fork = threading.RLock()
_imported: set[str] = set()


def lazy_import(name: str) -> ModuleType:
    """`importlib.import_module`, for any module that ``import nnops`` leaves until it is needed.

    No module may take `no_fork` while it loads. A thread that imports it directly would hold its import lock first, and
    deadlock with one that is here.
    """
    if name not in _imported:
        with no_fork:
            importlib.import_module(name)
        _imported.add(name)
    return importlib.import_module(name)


def _unlock_cached_properties() -> None:
    """In Python 3.11, each `cached_property` holds a lock, shared by all instances, while it computes."""
    modules = [module for name, module in sys.modules.items() if module and name.startswith("nnops.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for kind in classes for member in vars(kind).values()):
        if isinstance(member, functools.cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)
