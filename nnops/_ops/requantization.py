"""From one quantization to another, as pooling, resizing and `quantized_concat` need."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from nnops._api.joining import joined_shape
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float32, int32
from nnops._base.errors import DTypeError, named
from nnops._base.operand import contiguous, require_indexable
from nnops._base.tensor import Tensor, View
from nnops._core.expression import Expr
from nnops._core.map.problem import elementwise
from nnops._core.quantization import (
    Quantization,
    dequantized,
    fixed_point,
    per_tensor,
    requantized,
)
from nnops._core.resample.problem import Rescaling
from nnops._interop.call import SameKind
from nnops._interop.quantized import QuantizedArray, QuantizedCall
from nnops._ops.staging import float_dtype
from nnops._runtime.devices import Device
from nnops._runtime.dispatch import allocate, assign, run

_FARTHEST = 2.0**60  # a ratio of scales beyond this gives the same results, but could overflow float32


def target_of(call: QuantizedCall) -> DType | Rescaling:
    """What pooling or resizing converts its sums to: a float dtype, or quantized integers by a `Rescaling`."""
    if call.out_quant is None:
        return float_dtype(call)
    source, target = per_tensor("x", call.quants[0]), per_tensor("out_quant", call.out_quant)
    step = min(max(target.scale / source.scale, 1 / _FARTHEST), _FARTHEST)
    return Rescaling(target.dtype, source.zero_point, step, target.zero_point)


def _requantize_formula(
    values: Expr, zero_point: Expr, multiplier: Expr, shift: Expr, out_zero_point: Expr
) -> Expr:
    return requantized(values.astype(int32) - zero_point, multiplier, shift, out_zero_point)


@functools.lru_cache(maxsize=256)
def _requantize_parameters(source: Quantization, target: Quantization) -> tuple[Tensor, ...]:
    multiplier, shift = fixed_point(source.scale / target.scale)
    return np.int32(source.zero_point), multiplier[()], shift[()], target.dtype.type(target.zero_point)


def requantize(
    device: Device, values: View, source: Quantization, target: Quantization | None, out: View | None
) -> View:
    """Convert quantized values from `source` to `target` parameters, or to float32 if `target` is None."""
    if target is None:
        parameters = np.float32(source.scale), source.dtype.type(source.zero_point)
        return run(device, elementwise, (dequantized,), (values, *parameters), out)
    if source == target:
        return values if out is None else assign(device, out, values)
    return run(
        device, elementwise, (_requantize_formula,), (values, *_requantize_parameters(source, target)), out
    )


def quants_of(**arrays: QuantizedArray) -> list[Quantization]:
    """The quantizations of operands that must each be quantized per tensor."""
    for name, array in arrays.items():
        if not isinstance(array, QuantizedArray):
            raise DTypeError(f"{name} must be a QuantizedArray, got {type(array).__name__}")
    return [per_tensor(name, array.quant) for name, array in arrays.items()]


@overload
def quantized_concat(
    arrays: Sequence[QuantizedArray],
    axis: int = 0,
    *,
    out_quant: Quantization,
    out: QuantizedArray | None = None,
) -> QuantizedArray: ...
@overload  # the result is quantized only if the arrays have equal parameters
def quantized_concat(
    arrays: Sequence[QuantizedArray], axis: int = 0, *, out_quant: None = None, out: ArrayLike | None = None
) -> Any: ...
@named
def quantized_concat(
    arrays: Sequence[QuantizedArray],
    axis: int = 0,
    *,
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Join quantized arrays, which may each have their own parameters, along an axis that they have.

    Parameters
    ----------
    arrays : sequence of QuantizedArray
        Quantized per tensor.
    out_quant : Quantization, optional
        The result's quantization. By default the one that all the arrays share; if they differ, it is float32.

    Examples
    --------
    >>> parts = [nn.quantize([1.0], nn.Quantization(0.5)), nn.quantize([0.25], nn.Quantization(0.25, 3))]
    >>> nn.quantized_concat(parts, out_quant=nn.Quantization(0.125)).values
    Array([8, 2], dtype=int8, device='cpu')
    """
    arrays = list(arrays)
    quants = quants_of(**{f"arrays[{index}]": array for index, array in enumerate(arrays)})
    axis, shape = joined_shape([array.shape for array in arrays], axis)
    if out_quant is None and len(set(quants)) == 1:
        out_quant = quants[0]
    call = QuantizedCall(arrays, out=out, out_quant=out_quant)
    dtype = float32 if out_quant is None else per_tensor("out_quant", out_quant).dtype
    require_indexable(result=shape)
    call.expect(shape, dtype)
    result = allocate(call.device, contiguous(shape, dtype))
    edges = itertools.pairwise([0, *itertools.accumulate(array.shape[axis] for array in arrays)])
    for values, quant, edge in zip(call.tensors, quants, edges, strict=True):
        part = result[(*(slice(*edge) if a == axis else slice(None) for a in range(len(shape))), ...)]
        requantize(call.device, values, quant, out_quant, part)
    return call.answer(result if call.out is None else assign(call.device, call.out, result))
