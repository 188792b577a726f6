"""Checked access to the classes that the `tflite` package generates from the schema."""

import functools
import re
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Uint8Flags, VOffsetTFlags

from nnops._base.tensor import HostArray

_LONGEST_NAME = 1000


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


def name_of(enumeration: type, code: int) -> str:
    return _names(enumeration).get(code, f"{enumeration.__name__} {code}")


def _view(getter: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return getter(*arguments)
    except ValueError as error:  # NumPy's, for a view that runs past the end of the file
        raise IndexError from error


def vector(table: Any, field: str) -> HostArray:
    values = _view(getattr(table, f"{field}AsNumpy"))
    return np.zeros(0, np.uint8) if isinstance(values, int) else values


def text(table: Any, field: int) -> str:
    """The start of the string in a table's nth field. The generated getters don't notice one that is cut."""
    offset = table._tab.Offset(4 + 2 * field)
    letters = (
        _view(table._tab.GetVectorAsNumpy, Uint8Flags, offset)[:_LONGEST_NAME].tobytes() if offset else b""
    )
    return letters.decode(errors="replace")


def union(table: Any, field: str, enumeration: type) -> Any:
    """The table that a union field holds, or None."""
    code, place = getattr(table, f"{field}Type")(), getattr(table, field)()
    if not code or place is None or code not in _names(enumeration):
        return None
    member = getattr(tflite, name_of(enumeration, code))()
    member.Init(place.Bytes, place.Pos)
    return member


@functools.cache
def _getters(kind: type) -> dict[str, str]:
    plumbing = re.compile(r"_|GetRootAs|Init$|.*(HasIdentifier|Length|IsNone|AsNumpy)$")
    return {
        re.sub(r"\B(?=[A-Z])", "_", name).lower(): name for name in vars(kind) if not plumbing.match(name)
    }


def fields(table: Any) -> dict[str, Any]:
    """A table of options, by their names in the schema."""
    return {
        name: vector(table, getter) if hasattr(table, f"{getter}AsNumpy") else getattr(table, getter)()
        for name, getter in _getters(table.__class__).items()
    }


@functools.cache
def _field_count(kind: type) -> int:
    counts: list[int] = []
    getattr(sys.modules[kind.__module__], f"{kind.__name__}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def has_newer_fields(table: Any) -> bool:
    """Whether the file sets fields that the installed schema doesn't know."""
    place = table._tab
    layout = place.Pos - int.from_bytes(place.Bytes[place.Pos : place.Pos + 4], "little", signed=True)
    slots = range(4 + 2 * _field_count(table.__class__), min(place.Get(VOffsetTFlags, layout), 128), 2)
    return any(map(place.Offset, slots))
