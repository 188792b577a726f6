"""Checks for the keywords that SciPy's functions share. Each returns the value in one normal form, or raises."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.host import host_view
from nnops._base import arguments
from nnops._base.dtypes import DType
from nnops._base.errors import DTypeError
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray

Modes: TypeAlias = BoundaryMode | Sequence[BoundaryMode]

_MODES = get_args(BoundaryMode)


class ArgumentError(ValueError, RuntimeError):
    """A bad argument. For some of these SciPy raises a RuntimeError, which its users may be catching."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args, vars(self)  # no pickle may name a private module


def boundary_mode(mode: object) -> BoundaryMode:
    if not isinstance(mode, str):
        raise ArgumentError(f"A sequence of modes is not supported here: mode must be a string, got {mode!r}")
    if mode not in _MODES:
        raise ArgumentError(
            f"boundary mode not supported: {mode!r} is none of {', '.join(map(repr, _MODES))}"
        )
    return mode  # type: ignore[return-value]


def host_values(value: Any, dtype: DType | type | None = None) -> HostArray:
    """A small array of options, such as a footprint, with its values at hand."""
    return np.asarray(np.asarray(value) if type(value) is Array else host_view(value), dtype)


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    """One value for each of `count` axes, from one for all or from a sequence."""
    if type(value) in (int, float, str) or not np.iterable(value):
        return [value] * count
    values = list(host_values(value) if type(value) is Array else value)
    if len(values) != count:
        raise ArgumentError(
            f"a sequence argument must have length equal to input rank, {count}, but {name} is {value!r}"
        )
    return values


def chosen_axes(axes: Any, ndim: int) -> Shape:
    """Distinct non-negative axes, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    chosen = tuple(
        arguments.axis_index(operator.index(axis), ndim) for axis in (axes if np.iterable(axes) else [axes])
    )
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"axes must be unique, got {axes!r}")
    return chosen


def fill_value(cval: Any, is_complex: bool = False) -> float | complex:
    """`cval` as a Python number, which may be NaN."""
    number = cval if type(cval) in (int, float) else host_values(cval)[()]
    if not isinstance(number, int | float | np.number | np.bool_):
        raise ValueError(f"cval must be a number, got {cval!r}")
    if isinstance(number, np.complexfloating) and not is_complex:
        raise ValueError(f"cval can be complex only if the input is, got {cval!r}")
    return complex(number) if is_complex else float(number)


def require_real(**dtypes: DType) -> None:
    for name, dtype in dtypes.items():
        if dtype.kind == "c":
            raise DTypeError(f"Complex type not supported: {name} has dtype {dtype}")
