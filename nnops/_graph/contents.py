"""Looking inside the Python objects that a compiled function is given or refers to, without running their code."""

import contextlib
import functools
import site
import sys
import types
from typing import Any

# The standard library's modules whose objects hold a user's values. The others' hold their own state, as a logger does.
_HOLDERS = {"argparse", "builtins", "collections", "configparser", "functools", "types"}
_PRIVATE_STATE = (sys.stdlib_module_names - _HOLDERS - {"__main__"}) | {"nnops", "numpy"}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def package_of(value: Any) -> str:
    """Of a class or a function."""
    return str(value.__module__).partition(".")[0]


def is_library(module: str) -> bool:
    """Whether the module of this name is part of Python, of nnops or of an installed package."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    return package in _PRIVATE_STATE or package in _HOLDERS or str(file).startswith(_INSTALLED)


@functools.lru_cache(maxsize=1024)
def _layout(kind: type) -> tuple[list[type], dict[str, Any], set[str]]:
    """The user's classes among a type and its bases, their slots, and the attributes that belong to nnops."""
    bases = [base for base in kind.__mro__[:-1] if package_of(base) not in _PRIVATE_STATE]
    slots = {
        name: member
        for base in bases
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType and name not in ("__dict__", "__weakref__")
    }
    ours = {name for base in kind.__mro__ if package_of(base) == "nnops" for name in base.__annotations__}
    return bases, slots, ours


def is_opaque(value: object) -> bool:
    """Whether it is a function, or an object whose attributes are a library's own business."""
    kind: type = type(value)
    return kind is types.FunctionType or not _layout(kind)[0]


def wrapped(value: object) -> Any:
    """The callable inside a decorator's result, or None."""
    is_wrapper = callable(value) and type(value).__dictoffset__
    return vars(value).get("__wrapped__") if is_wrapper else None


def attributes(value: object) -> dict[str, Any]:
    """An object's attributes and slots, or a module's or a class's members. Properties are not evaluated."""
    if isinstance(value, type):
        bases = [base for base in _layout(value)[0] if not base.__flags__ & _IMMUTABLE_TYPE]
        return {name: member for base in bases[::-1] for name, member in vars(base).items()}
    if is_opaque(value):
        return {}
    _, slots, ours = _layout(type(value))  # type: ignore[arg-type]
    found = dict(vars(value)) if type(value).__dictoffset__ else {}
    for name, slot in slots.items():
        with contextlib.suppress(AttributeError):  # it was never set
            found[name] = slot.__get__(value)
    return {name: item for name, item in found.items() if name not in ours} if ours else found
