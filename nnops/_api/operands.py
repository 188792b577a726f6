"""Picks the device that a call runs on, converts its operands to tensors there, and runs simple operations."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, overload

import numpy as np

from nnops import _api
from nnops._api.array import Array, wrap
from nnops._api.host import cleaned, host_view, is_clean, is_foreign_array
from nnops._base.dtypes import DType, as_dtype, float16, float32, int64, with_scalar
from nnops._base.errors import DTypeError, ShapeError, TwoDevicesError
from nnops._base.operand import Shape
from nnops._base.tensor import Tensor, View, is_placeholder
from nnops._core.indexing.problem import count
from nnops._core.map.problem import Formula, array_function, elementwise, identity, in_place
from nnops._runtime.devices import CPU, Device, chosen_device, default_dtype
from nnops._runtime.dispatch import Rule, run, run_binary
from nnops._runtime.host import call_on_host, check_values, transfer
from nnops._runtime.recording import recording

PYTHON_SCALARS = (bool, int, float, complex)
_FLOATS = (float16, float32)
# These operations don't return an integer operand's dtype, so a Python integer needn't fit that dtype.
_TAKE_ANY_INTEGER = frozenset({
    "divide", "arctan2", "copysign", "hypot", "logaddexp", "nextafter", "logical_and", "logical_or", "logical_xor",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
})  # fmt: skip


@overload
def unwrap(
    values: Sequence[Any], immediates: Literal[False] = False, device: Device | None = None
) -> tuple[Device, list[View]]: ...
@overload
def unwrap(
    values: Sequence[Any], immediates: Literal[True], device: Device | None = None
) -> tuple[Device, list[Tensor]]: ...
def unwrap(
    values: Sequence[Any], immediates: bool = False, device: Device | None = None
) -> tuple[Device, list[Any]]:
    """Return the device that a call on `values` runs on, and each value as a tensor on it.

    All `Array`s must be on one device, which must be `device` if that is given. Host arrays, lists and scalars are
    uploaded to it. With `immediates`, scalars are not uploaded but become NumPy scalars, which kernels get by value.
    """
    home: Device | None
    tensors: list[Any]
    required, tensors, followers, is_mixed = device, [], False, False
    for value in values:
        if type(value) is Array:
            home, tensor = value._device, value._tensor
        elif type(value) is np.ndarray and is_clean(value):
            home, tensor = CPU, value
        elif type(value) not in PYTHON_SCALARS and is_foreign_array(value):
            home, tensor = CPU, cleaned(host_view(value))
        else:
            home, tensor, followers = device, None, True
        if device is not None and home is not device:
            is_mixed = True
        device = home
        tensors.append(tensor)
    if is_mixed:
        device = device_of(values, required)
        tensors = [
            _uploaded(tensor, device, immediates) if is_host_array(value) else tensor
            for value, tensor in zip(values, tensors, strict=True)
        ]
    device = device or chosen_device(None)
    if followers:
        _add_followers(device, values, tensors, immediates)
    return device, tensors


def is_host_array(value: Any) -> bool:
    """Whether a value is another library's array or, while tracing, stands in for one."""
    if type(value) is not Array:
        return is_foreign_array(value)
    trace = recording.get()
    return trace is not None and trace.is_host_array(value._tensor)


def device_of(values: Sequence[Any], device: Device | None = None) -> Device:
    """Where a call on these values runs."""
    for value in values:
        if type(value) is Array and not is_host_array(value):
            if device is not None and value._device is not device:
                raise two_devices(device, value._device)
            device = value._device
    return device or (CPU if any(map(is_host_array, values)) else chosen_device(None))


def _uploaded(tensor: Tensor, device: Device, immediates: bool) -> Tensor:
    """A host array's tensor, copied to the device in the nearest dtype that the device supports."""
    if (trace := recording.get()) is not None:
        trace.uploads_host_arrays = True
    dtype = default_dtype(device, tensor.dtype)
    if dtype != tensor.dtype:
        tensor = run(CPU, elementwise, (identity, dtype), (tensor,))
    if immediates and type(tensor) is np.ndarray and not tensor.ndim:
        return tensor[()]
    return transfer(tensor, CPU, device)


def two_devices(first: Device, second: Device | None) -> ValueError:
    target = second if first is CPU else first
    return TwoDevicesError(
        f"the operands are on two devices, {first} and {second}. "
        f'Move them together with x.to_device("{target}") or nn.asarray(x, device="{target}").'
    )


def arrays_in(value: Any) -> Iterator[Array]:
    """The `Array`s in nested lists, tuples and dictionaries."""
    if type(value) is Array:
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in PYTHON_SCALARS:
                yield from arrays_in(item)


def holds_placeholders(value: Any) -> bool:
    """Whether `value` is a nested sequence with traced arrays in it, whose values NumPy can't read."""
    is_possible = recording.get() is not None and isinstance(value, list | tuple)
    return is_possible and any(is_placeholder(x._tensor) for x in arrays_in(value))


def _add_followers(
    device: Device, values: Sequence[Any], tensors: list[Tensor | None], immediates: bool
) -> None:
    """Fill in the tensors that are still None: those of lists and scalars, which have no device of their own."""
    for index, value in enumerate(values):
        if tensors[index] is None and not (immediates and type(value) in PYTHON_SCALARS):
            if holds_placeholders(value):
                tensors[index] = _api.creation.asarray(value, device=device)._tensor
                continue
            array = host_view(value)
            array = array.astype(default_dtype(device, as_dtype(array.dtype)), copy=False)
            tensors[index] = array[()] if immediates and not array.ndim else transfer(array, CPU, device)
    dtypes = [tensor.dtype for tensor in tensors if tensor is not None]
    if len(dtypes) < len(values):
        beside = dtypes[0] if len(dtypes) == 1 else np.result_type(*(dtypes or values))
        for index, value in enumerate(values):
            if tensors[index] is None:
                tensors[index] = scalar(value, default_dtype(device, with_scalar(beside, type(value))))


def scalar(value: Any, dtype: DType) -> np.generic:
    """`value` as an immediate. An integer that doesn't fit raises OverflowError, as in NumPy."""
    immediate: np.generic = dtype.type(value)
    return immediate


def one(x: Any) -> tuple[Device, View]:
    """`unwrap` for a single value."""
    if type(x) is Array:
        return x._device, x._tensor
    device, (tensor,) = unwrap((x,), device=device_of(list(arrays_in(x))) if holds_placeholders(x) else None)
    return device, tensor


def as_array(x: Any) -> Array:
    return x if type(x) is Array else wrap(*one(x))


def as_arrays(*values: Any) -> list[Array]:
    """The values as arrays on one device."""
    device, tensors = unwrap(values)
    return [
        v if type(v) is Array and v._device is device else wrap(device, tensor)
        for v, tensor in zip(values, tensors, strict=True)
    ]


def as_array_beside(x: Array, value: Any) -> Array:
    """`value` as an array on the device of `x`."""
    return wrap(x._device, *unwrap((value,), device=x._device)[1])


def as_first(x: Any, *others: Any) -> Array:
    """`x` as an array, on the device that a call on `x` and `others` would run on."""
    if type(x) is Array and recording.get() is None:
        return x
    device, (tensor,) = unwrap(
        (x,), device=device_of((*(arrays_in(x) if holds_placeholders(x) else [x]), *others))
    )
    return wrap(device, tensor)


def as_operands(*values: Any) -> list[Array]:
    """Like `as_arrays`, but a Python float beside a float array takes its dtype, as in arithmetic."""
    floats = [x.dtype for x in values if isinstance(x, Array | np.ndarray) and x.dtype in _FLOATS]
    return as_arrays(*(floats[0].type(x) if floats and type(x) is float else x for x in values))


def is_on_host(*arrays: Array) -> bool:
    """Whether NumPy can be handed the arrays' tensors right now: they are in host memory, and nothing is traced."""
    return recording.get() is None and all(x._device is CPU and not is_placeholder(x._tensor) for x in arrays)


def primitive(rule: Rule, options: Sequence[Any], *arrays: Array) -> Array:
    """Run one rule on arrays that are on the same device."""
    device = arrays[0]._device
    return wrap(device, run(device, rule, options, [x._tensor for x in arrays]))


def on_host(function: Callable[..., Any], arrays: Sequence[Array], shape: Shape, dtype: DType) -> Array:
    """Call a NumPy function on the arrays' values. It must return one array of the given shape."""
    device = arrays[0]._device
    return wrap(device, *call_on_host(device, function, [x._tensor for x in arrays], [(shape, dtype)]))


def counting(size: int, device: Device, dtype: DType = int64) -> Array:
    """``arange(size)``, made on the device."""
    return wrap(device, run(device, count, (size, dtype), ()))


def mapped(formula: Formula, *values: Any, dtype: DType | None = None) -> Array:
    """A formula, applied to each element of the broadcast operands."""
    device, tensors = unwrap(values, True)
    return wrap(device, run(device, array_function, (formula, dtype), tensors))


def pair(op: str, x1: Any, x2: Any) -> tuple[Device, list[Tensor]]:
    """The operands of a binary operation."""
    try:
        device, tensors = unwrap((x1, x2), True)
    except OverflowError:
        if op not in _TAKE_ANY_INTEGER:
            raise
        device, tensors = unwrap([_as_wide_scalar(x, op) if type(x) is int else x for x in (x1, x2)], True)
    base, exponent = tensors
    if (
        op == "power"
        and exponent.dtype.kind == "i"
        and np.result_type(base.dtype, exponent.dtype).kind == "i"
    ):
        if isinstance(exponent, np.generic):
            _require_natural(int(exponent))
        elif exponent.size:
            check_values(device, exponent, lambda powers: _require_natural(int(wrap(device, powers).min())))
    return device, tensors


def _require_natural(power: int) -> None:
    if power < 0:
        raise ValueError(f"integers can't be raised to a negative power, such as {power}")


def _as_wide_scalar(value: int, op: str) -> Tensor:
    if -(2**63) <= value < 2**64:
        return np.int64(value) if value < 2**63 else np.uint64(value)
    # For a comparison, double it. Otherwise a 64-bit integer near its limit could round to the same float.
    return np.float64(value) * (2 if op.startswith(("equal", "not_equal", "less", "greater")) else 1)


def binary(op: str, x1: Any, x2: Any) -> Array:
    if type(x1) is Array and type(x2) is Array and x1._device is x2._device and op != "power":
        return wrap(x1._device, run_binary(x1._device, op, x1._tensor, x2._tensor))
    device, tensors = pair(op, x1, x2)
    return wrap(device, run(device, elementwise, (op,), tensors))


def update(op: str, target: Array, other: Any) -> Array:
    """``target = op(target, other)``, in place."""
    device, tensors = pair(op, target, other)
    if device is not target._device:
        raise two_devices(target._device, device)
    run(device, in_place, (op,), tensors, target._tensor)
    return target


def as_target(out: Any, device: Device | None = None) -> Array:
    """An array that is handed in to be written, as an `Array` on the same memory. It must be on `device`, if given."""
    if type(out) is not Array and not (type(out) is np.ndarray and is_clean(out)):
        raise DTypeError(
            f"the array to be written must be a nn.Array or a NumPy array, got {type(out).__name__}"
        )
    target = as_array(out)
    if device is not None and target._device is not device:
        raise two_devices(device, target._device)
    return target


def require_castable(source: DType, target: DType, casting: Any = "same_kind") -> None:
    if not np.can_cast(source, target, casting):
        raise DTypeError(f"{source} can't be stored as {target} with casting={casting!r}")


def stored(result: Array, out: Array | None) -> Array:
    """`result`, or `out` with the result copied into it."""
    if out is None:
        return result
    target = as_target(out, result._device)
    if target.shape != result.shape:
        raise ShapeError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    require_castable(result.dtype, target.dtype)
    target[...] = result
    return out
