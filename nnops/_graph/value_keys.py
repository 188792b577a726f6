"""Keys for the arguments of a compiled function that are no arrays."""

import array
import collections
import functools
import types
from collections.abc import Container
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._api.host import is_foreign_array
from nnops._base.tensor import is_placeholder
from nnops._graph.contents import attributes, is_library, is_opaque, wrapped
from nnops._interop.quantized import QuantizedArray

EXACT = frozenset({types.NoneType, bool, int, str, bytes})  # equal values of one of these types mean the same
_NUMBERS, _MAPPINGS = (float, complex, np.generic), (dict, types.MappingProxyType)
_NAMESPACES = (type, types.ModuleType)
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque, bytearray, array.array)


class Identity:
    """Equal only for the same object, which it keeps alive so that its id is not used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value


def is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def value_key(root: object, ignored: Container[str] = ()) -> tuple[object, ...]:
    """Every plain value that an object holds now, however deeply. Arrays in it count by identity.

    The key lists the objects breadth first, each with its type and the number or names of its parts. One that was
    met before is listed by its number, which ends cycles. Attributes with `ignored` names are left out.
    """
    key: list[object] = []
    queue: list[Any] = [root]
    seen: dict[int, int] = {}
    for value in queue:
        kind = type(value)
        if kind in EXACT:
            key += kind, value
        elif kind is float:
            key += kind, value.hex()  # NaN equals itself, and the two zeros differ
        elif isinstance(value, _NUMBERS):
            key += kind, np.asarray(value).tobytes()
        elif kind is tuple:
            key += kind, len(value)
            queue += value
        elif id(value) in seen:
            key.append(seen[id(value)])
        else:
            seen[id(value)] = len(seen)
            label, parts = _opened(value, ignored)
            key += kind, label, len(parts)
            queue += parts
    return tuple(key)


def _opened(value: Any, ignored: Container[str]) -> tuple[object, list[Any]]:
    """What tells an object from others of its type, and the values in it that can change."""
    kind: type = type(value)
    if kind is Array and is_placeholder(value._tensor):  # a trace left it behind, and it has no values
        return None, []
    if _is_array_type(kind):
        return Identity(value), []
    if kind is types.MethodType:
        return None, [value.__func__, value.__self__]
    if isinstance(value, _NAMESPACES):
        members = {} if kind is types.ModuleType and is_library(value.__name__) else attributes(value)
        names = tuple(
            name for name, member in members.items() if _is_data(name, member) and name not in ignored
        )
        return (value, names), [members[name] for name in names]
    if is_opaque(value) and (inner := wrapped(value)) is not None:
        return (Identity(value),), [inner]
    found = {name: item for name, item in attributes(value).items() if name not in ignored}
    parts = [*found.values()]
    if isinstance(value, _MAPPINGS):
        parts += *value.keys(), *value.values()
    elif isinstance(value, _COLLECTIONS):
        parts += value
    elif is_hashable(value) and kind is not functools.partial:
        return (value, *found), parts if is_opaque(value) else [*parts, kind]
    elif (not parts and not hasattr(value, "__dict__")) or is_opaque(value):
        return Identity(value), []
    return tuple(found), parts if kind in (dict, list) else [*parts, kind]


@functools.lru_cache(maxsize=1024)
def _is_array_type(kind: type) -> bool:
    return issubclass(kind, Array | QuantizedArray) or is_foreign_array(kind)


def _is_data(name: str, member: object) -> bool:
    """Whether a member of a class or a module is a setting, unlike its code, its imports and Python's own entries."""
    if name.startswith(("__", "_abc_")):
        return False
    return not hasattr(type(member), "__get__") and not isinstance(member, _NAMESPACES)
