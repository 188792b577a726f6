"""The arguments and results of a compiled function: arrays and plain values, which may be nested."""

import types
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.host import is_foreign_array
from nnops._api.operands import as_array, is_host_array
from nnops._base.nesting import map_leaves
from nnops._core.quantization import Quantization
from nnops._graph.contents import attributes
from nnops._graph.value_keys import EXACT, Identity, is_hashable, value_key
from nnops._interop.quantized import QuantizedArray, quant_of, values_of, with_quant
from nnops._runtime.devices import CPU, Device

_PLAIN = (types.NoneType, int, float, complex, str, bytes, np.generic, np.dtype, Device, Quantization)


class Output:
    """Holds an array's place among the results."""

    def __init__(self, position: int, device: Device, quant: Quantization | None) -> None:
        self.position, self.device, self.quant = position, device, quant


def _is_array(value: object) -> bool:
    return isinstance(value, Array | QuantizedArray) or (
        not isinstance(value, type) and is_foreign_array(value)
    )


def trace_key(value: Any, arrays: list[Any], ignored: Container[str]) -> object:
    """All that a trace may depend on. The arrays are collected, in the order of `map_leaves`."""
    if type(value) is Array and value._device is not CPU:  # a GPU may be waiting, and there may be dozens
        arrays.append(value)
        return value._tensor.shape, value._tensor.dtype, value._device, None, False
    if type(value) is Array or _is_array(value):
        arrays.append(value)
        x = as_array(values_of(value))
        return (
            x._tensor.shape,
            x._tensor.dtype,
            x._device,
            quant_of(value),
            x._device is CPU and is_host_array(values_of(value)),
        )
    if type(value) in EXACT:
        return type(value), value
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return type(value), *[trace_key(item, arrays, ignored) for item in value]
    if isinstance(value, dict):
        items = [
            (name if type(name) is str else value_key(name), trace_key(item, arrays, ignored))
            for name, item in value.items()
        ]
        return type(value), *items, type(value) is dict or value_key(attributes(value), ignored)
    key = value_key(value, ignored)
    if not is_hashable(value) and any(type(part) is Identity for part in key):
        raise TypeError(
            f"a {type(value).__name__} that holds an array, or anything else that could change unseen, can't be an "
            "argument of a compiled function. Pass arrays alone, or in tuples, lists and dictionaries."
        )
    return key


def replacing_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if _is_array(leaf) else leaf, value)


def with_any_quant(array: Array, quant: Quantization | None) -> Any:
    return array if quant is None else with_quant(array, quant)


def require_plain(result: object) -> None:
    if not isinstance(result, (Output, *_PLAIN)):
        raise TypeError(
            "a compiled function returns arrays and plain values, alone or in tuples, lists and dictionaries; "
            f"got a {type(result).__name__}"
        )


def arranged(results: Any, tensors: Sequence[Any]) -> Any:
    if type(results) is Output:
        return with_any_quant(wrap(results.device, tensors[results.position]), results.quant)
    if type(results) in (tuple, list):  # twice as quick as `map_leaves`
        return type(results)([arranged(item, tensors) for item in results])
    return map_leaves(lambda leaf: arranged(leaf, tensors) if type(leaf) is Output else leaf, results)
