"""Checks for the options that users pass. Each returns the value in one normal form, or raises."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar, get_args

import numpy as np

from nnops._base.errors import ShapeError
from nnops._base.operand import Shape
from nnops._base.options import ChannelsLast, Layout
from nnops._base.tensor import HostArray

Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | HostArray
Pairs: TypeAlias = tuple[tuple[int, int], ...]

Option = TypeVar("Option", bound=str)

MAX_RANK = 64  # NumPy's
_BOOLEANS = (bool, np.bool_)
_CHANNELS_LAST = get_args(ChannelsLast)
_LAYOUTS = get_args(Layout)


def is_sequence(value: object) -> bool:
    if type(value) in (int, tuple, list):  # a short cut: isinstance with Sequence is slow
        return type(value) is not int
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    try:
        if type(value) in _BOOLEANS:
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} takes integers, got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return number


def integers(name: str, value: Any, minimum: int | None = None) -> Shape:
    """One integer or a sequence of them, as a tuple."""
    items = value if is_sequence(value) else (value,)
    lowest = -math.inf if minimum is None else minimum
    return tuple([n if type(n) is int and n >= lowest else integer(name, n, minimum) for n in items])


def per_axis(name: str, value: Any, axes: int, minimum: int = 1) -> Shape:
    numbers = integers(name, value, minimum)
    if not is_sequence(value):
        return numbers * axes
    if len(numbers) != axes:
        raise ValueError(f"{name} takes an integer or {axes} of them, got {len(numbers)}: {numbers}")
    return numbers


def pairs(name: str, value: Any, axes: int) -> Pairs:
    """(before, after) for each axis, from one integer, or an integer or a pair per axis."""
    if not is_sequence(value):
        value = (value,) * axes
    elif axes == 1 and len(value) == 2 and not any(map(is_sequence, value)):
        value = (value,)
    if len(value) != axes:
        raise ValueError(f"{name} takes one entry for each of {axes} axes, got {len(value)}: {value!r}")
    sides = [per_axis(name, item, 2, minimum=0) for item in value]
    return tuple((before, after) for before, after in sides)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def real(name: str, value: Any) -> int | float:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise ValueError(f"{name} must be a real number, got {value!r}")
    return value


def choice(name: str, value: object, allowed: Collection[Option]) -> Option:
    """The allowed spelling of a string option, whatever its letter case."""
    if type(value) is str and value in allowed:
        return value  # type: ignore[return-value]
    for option in allowed:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")


def is_channels_last(layout: object) -> bool:
    return choice("layout", layout, _LAYOUTS) in _CHANNELS_LAST


def as_shape(value: Any) -> Shape:
    shape = integers("shape", value, minimum=0)
    if len(shape) > MAX_RANK:
        raise ShapeError(f"arrays have at most {MAX_RANK} axes, got {len(shape)}")
    return shape


class AxisError(ShapeError, IndexError):
    """An axis is out of range. Like NumPy's, it is both a ValueError and an IndexError."""


def axis_index(value: Any, ndim: int) -> int:
    axis = value if type(value) is int else integer("axis", value)
    if not -ndim <= axis < ndim:
        raise AxisError(f"axis {axis} is out of range for an array of {ndim} axes")
    return axis % ndim


def axis_indices(value: Any, ndim: int) -> Shape:
    """Distinct non-negative axes, in the order given. None means all of them."""
    if value is None:
        return tuple(range(ndim))
    axes = tuple([axis_index(axis, ndim) for axis in integers("axis", value)])
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {value!r}")
    return axes
