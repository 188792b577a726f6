"""What the modules of this package share."""

import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.by_numpy import by_numpy
from nnops._api.creation import asarray
from nnops._api.host import is_foreign_array
from nnops._api.operands import PYTHON_SCALARS, arrays_in, as_array, is_on_host, primitive, unwrap
from nnops._base import arguments
from nnops._base.dtypes import DType, floating, int64
from nnops._base.errors import DTypeError, F, ShapeError, named
from nnops._base.interrupts import LARGE_CALL, SHORT_SORT, if_long
from nnops._base.nesting import map_leaves
from nnops._core.indexing import problem as routines
from nnops._runtime.devices import CPU, Device, DeviceLike, chosen_device, default_dtype
from nnops._runtime.host import check_values
from nnops._runtime.recording import is_compiling


def is_host_call(values: Sequence[Any]) -> bool:
    """Whether a call on these arguments runs on the CPU right now, and NumPy would read them as we do."""
    has_array = False
    for value in values:
        if type(value) is np.ndarray:
            has_array = True
        elif type(value) is not Array and type(value) not in PYTHON_SCALARS and is_foreign_array(value):
            return False
    ours = list(arrays_in(values))
    return is_on_host(*ours) and (bool(ours) or has_array or chosen_device(None) is CPU)


def numpy_on_host(function: F, up_to: float = math.inf) -> F:
    """`named`, for a function that NumPy does in fewer passes or by a better algorithm than our composition.

    On the CPU, NumPy's function of that name takes the call. The composition serves OpenCL and tracing, and a first
    argument of more than `up_to` elements.
    """
    theirs, code = getattr(np, function.__name__), function.__code__
    keywords = set(code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # What we lack is refused on every device, though NumPy has it.
        is_accepted = len(args) <= code.co_argcount and kwargs.keys() <= keywords
        size = math.prod(getattr(args[0], "shape", ())) if args else 0  # a tensor's `size` is a method
        if not is_accepted or size > up_to or not is_host_call((*args, *kwargs.values())):
            return function(*args, **kwargs)
        is_long = size > SHORT_SORT and kwargs.get("out") is None
        return if_long(is_long, by_numpy)(theirs, args, kwargs)

    return named(cast(F, call))


def numpy_if_small(function: F) -> F:
    """The same, for a composition that wins once it runs on all the threads."""
    return numpy_on_host(function, LARGE_CALL)


def from_host(values: Any, device: DeviceLike | None = None) -> Array:
    """A new NumPy array, as ours. A compiled function gets a copy, since it may not write to a constant."""
    return asarray(np.asarray(values), device=device, copy=is_compiling() or None)


def to_host(value: Any) -> Any:
    """`value` with NumPy arrays in place of ours. It waits for the device, and a traced array can't do it."""
    return map_leaves(lambda leaf: np.asarray(leaf) if type(leaf) is Array else leaf, value)


def cast_to(x: Array, dtype: DType) -> Array:
    """`x` in `dtype`, or in the nearest dtype that its device has."""
    return x.astype(default_dtype(x._device, dtype), copy=False)


def as_floats(value: Any) -> Array:
    x = as_array(value)
    return cast_to(x, floating(x.dtype))


def promoted(*values: Any, device: Device | None = None) -> list[Array]:
    """The values as arrays of one device and dtype. As in arithmetic, a Python scalar's width doesn't count."""
    home, tensors = unwrap(values, device=device)
    arrays = [wrap(home, tensor) for tensor in tensors]
    dtype = np.result_type(
        *(v if type(v) in PYTHON_SCALARS else x.dtype for v, x in zip(values, arrays, strict=True))
    )
    return [cast_to(x, dtype) for x in arrays]


def flat_unless_axis(value: Any, axis: int | None) -> tuple[Array, int]:
    """The array and the axis, counted from the front. None stands for the one axis of the flattened array."""
    x = as_array(value)
    return (x.ravel(), 0) if axis is None else (x, arguments.axis_index(axis, x.ndim))


def gathered(x: Array, index: Array, axis: int = 0) -> Array:
    """`take` for indices that are known to be in range, so that nothing waits for a check."""
    return primitive(routines.gather, (axis,), x, index.astype(int64, copy=False))


def require(condition: Array, message: str, error: type[Exception] = ValueError) -> None:
    """Raise unless the condition holds everywhere: now or, in a compiled function, when it runs."""
    device = condition._device

    def check(holds: Any) -> None:
        if not wrap(device, holds):
            raise error(message)

    check_values(device, condition.all()._tensor, check)


def require_vectors(**arrays: Array) -> None:
    for name, x in arrays.items():
        if x.ndim != 1:
            raise ShapeError(f"{name} must be a vector, but has shape {x.shape}")


def as_indices(name: str, x: Array) -> Array:
    """`x` as int64. An empty list arrives as floats, and is let through."""
    if x.dtype.kind not in "biu" and x.size:
        raise DTypeError(f"{name} must be integers, but has dtype {x.dtype}")
    return x.astype(int64, copy=False)
