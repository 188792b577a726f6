"""Converting between real numbers and quantized ones."""

from __future__ import annotations

import os
from typing import Any

from nnops._api.array import Array
from nnops._api.creation import asarray
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float32, float64, require_real
from nnops._base.errors import DTypeError, named
from nnops._base.operand import require_indexable
from nnops._core.expression import Expr, apply
from nnops._core.map.problem import elementwise
from nnops._core.quantization import Quantization, as_quantization, dequantized, quantized
from nnops._interop.lazy import dask_array_in
from nnops._interop.quantized import QuantizedArray, QuantizedCall, quant_of

_NO_QUANT: Any = None  # so that ``quantize(model)`` gets advice, and not Python's own error


def _in_four_bits(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    lowest = -8 if zero_point.dtype.kind == "i" else 0
    return apply("minimum", apply("maximum", quantized(x, scale, zero_point), lowest), lowest + 15)


@named
def quantize(
    x: ArrayLike, quant: Quantization = _NO_QUANT, *, out: QuantizedArray | None = None
) -> QuantizedArray:
    """Return ``round(x / scale) + zero_point``, with ties rounded to even, saturated to the range of `quant`.

    Parameters
    ----------
    x : array_like
        Real numbers. float64 is divided in float64, and the rest in float32. NaN becomes the zero point.
    quant : Quantization
        The result's quantization.
    out : QuantizedArray, optional
        Receives the result.

    Examples
    --------
    >>> nn.quantize([-100.0, 0.25, 0.75, 2.0], nn.Quantization(0.5)).values
    Array([-128,    0,    2,    4], dtype=int8, device='cpu')
    """
    # A model, in any of its forms.
    if callable(x) or isinstance(x, str | os.PathLike) or hasattr(x, "opset_import"):
        raise TypeError(
            "x must be an array. To quantize a model, use the quantize_dynamic or quantize_static of "
            "onnxruntime.quantization on its ONNX file, and pass the result to nn.load_model."
        )
    if quant is _NO_QUANT:
        raise TypeError("quant is missing. Pass one such as nn.Quantization(0.05).")
    if quant_of(x) is not None:
        raise DTypeError("x is quantized already. To change its parameters, pass nn.dequantize(x).")
    x = x if dask_array_in(x) is None else asarray(x)  # computed now, on the device of its chunks
    call = QuantizedCall((x,), out=out, out_quant=as_quantization("quant", quant), converts=True)
    (real,) = call.tensors
    require_real(x=real.dtype)
    require_indexable(x=real.shape)
    parameters = call.parameters(quant, real.shape, float64 if real.dtype == float64 else float32)
    formula = _in_four_bits if quant.bits == 4 else quantized
    result: QuantizedArray = call.finish(elementwise, (formula,), (real, *parameters))
    return result


@named
def dequantize(q: QuantizedArray, *, out: ArrayLike | None = None) -> Array:
    """Return ``scale * (values - zero_point)``, in float32.

    Parameters
    ----------
    q : QuantizedArray
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.dequantize(nn.QuantizedArray([[2, 2]], nn.Quantization([0.5, 4.0], axis=1)))
    Array([[1., 8.]], dtype=float32, device='cpu')
    """
    if not isinstance(q, QuantizedArray):
        raise DTypeError(f"q must be a QuantizedArray, got {type(q).__name__}")
    call = QuantizedCall((q,), out=out, converts=True)
    require_indexable(q=q.shape)
    parameters = call.parameters(q.quant, q.shape, float32)
    result: Array = call.finish(elementwise, (dequantized,), (*call.tensors, *parameters))
    return result
