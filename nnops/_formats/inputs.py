"""Matches what a model is called with to its inputs, and checks, casts and moves each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.host import host_view, is_clean, is_pyopencl_array
from nnops._base.array_like import ArrayLike
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.operand import Shape
from nnops._base.tensor import HostArray
from nnops._interop.quantized import QuantizedArray, values_of
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import CPU
from nnops._runtime.recording import recording


def in_order(
    specs: Mapping[str, ArraySpec],
    aliases: Mapping[str, str],
    inputs: Sequence[Any],
    named: Mapping[str, Any],
) -> Sequence[Any]:
    if len(inputs) == len(specs) and not named and not (inputs and isinstance(inputs[0], Mapping)):
        return inputs
    by_name = inputs[0] if len(inputs) == 1 and not named else None if inputs else named
    if type(by_name) is dict and by_name.keys() == specs.keys() and not aliases:
        return [by_name[name] for name in specs]
    pairs = list(named.items())
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        pairs, inputs = [*inputs[0].items(), *pairs], ()
    if len(inputs) > len(specs):
        raise TypeError(f"the inputs are {list(specs)}, but {len(inputs)} were given")
    given = dict(zip(specs, inputs, strict=False))
    for key, value in pairs:
        name = aliases.get(key, key)
        if name not in specs:
            raise TypeError(f"there is no input {name!r}; the inputs are {list(specs)}")
        if name in given:
            raise TypeError(f"input {name!r} was given twice")
        given[name] = value
    if missing := [name for name in specs if name not in given]:
        raise TypeError(f"the inputs are {list(specs)}, but nothing was given for {missing}")
    return [given[name] for name in specs]


def _is_ready(spec: ArraySpec, x: HostArray) -> bool:
    """A quick test, as a decoder takes dozens of inputs for each token."""
    fits = x.dtype == spec.dtype and (x.shape == spec.shape or spec._admits(x.shape))
    return fits and spec.device is CPU and is_clean(x) and recording.get() is None


def as_input(name: str, spec: ArraySpec, value: ArrayLike, any_batch: bool) -> Array:
    if type(value) is np.ndarray and _is_ready(spec, value):
        return wrap(CPU, value)
    if isinstance(value, QuantizedArray) and value.quant != spec.quant:
        wanted = spec.quant or f"plain {spec.dtype}"
        raise DTypeError(f"input {name!r} must be {wanted}, but is quantized with {value.quant}")
    x = values_of(value)
    if type(x) is not Array:
        x = asarray(x) if is_pyopencl_array(x) else host_view(x)
    if x.dtype != spec.dtype:
        _require_castable(name, spec, x)
    if (
        x.shape != spec.shape
        and not spec._admits(x.shape)
        and not (any_batch and _is_other_batch(spec, x.shape))
    ):
        raise ShapeError(
            f"input {name!r} must have shape {spec.shape}, but has shape {x.shape}{_hint(spec, x)}"
        )
    if type(x) is Array and x._device is spec.device and x.dtype == spec.dtype:
        return x
    return asarray(x, dtype=spec.dtype, device=spec.device)


def _is_other_batch(spec: ArraySpec, shape: Shape) -> bool:
    """A vector is taken for a batch only if it was declared with one element."""
    declared: Sequence[int | None] = spec.shape or ()
    return (
        (len(declared) > 1 or declared == (1,))
        and bool(shape)
        and spec._admits((declared[0] or 1, *shape[1:]))
    )


def _require_castable(name: str, spec: ArraySpec, x: Array | HostArray) -> None:
    if x.dtype.kind in "iu" and spec.dtype.kind in "iu":
        if x.size and not np.can_cast(x.dtype, spec.dtype) and recording.get() is None:
            low, high, limits = int(x.min()), int(x.max()), np.iinfo(spec.dtype)
            if low < limits.min or high > limits.max:
                raise DTypeError(
                    f"input {name!r} must be {spec.dtype}, but its values run from {low} to {high}"
                )
    elif not np.can_cast(x.dtype, spec.dtype, "same_kind"):
        hint = "" if spec.quant is None else f". Pass nn.quantize(x, model.inputs[{name!r}].quant)."
        raise DTypeError(f"input {name!r} must be {spec.dtype}, but is {x.dtype}{hint}")


def _hint(spec: ArraySpec, x: Array | HostArray) -> str:
    shape = x.shape
    if spec._admits((1, *shape)):
        return ". Add a batch axis with x[None]."
    for order in ((0, 3, 1, 2), (0, 2, 3, 1)) if len(shape) == 4 else ():
        if spec._admits(tuple(shape[axis] for axis in order)):
            return f". Are the channels on the wrong side? Pass x.transpose{order}."
    return ""
