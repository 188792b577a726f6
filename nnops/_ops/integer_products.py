"""Products of two arrays of bytes, neither of which is a layer's weights. They are exact until they are rescaled."""

from collections.abc import Sequence
from typing import Any

from nnops._api.array import Array, wrap
from nnops._api.linear_algebra import matmul
from nnops._api.operands import as_array_beside, primitive
from nnops._base.dtypes import float32, int32
from nnops._base.tensor import Tensor
from nnops._core.expression import Expr, apply
from nnops._core.map.problem import Formula, elementwise
from nnops._core.map.table import is_byte
from nnops._core.matmul.problem import IntegerMatMul, integer_product
from nnops._core.quantization import saturated
from nnops._runtime.dispatch import run

MAX_DEPTH = 2**31 // 255**2  # of a sum of products of centered bytes that is sure to fit int32


def with_terms(formula: Formula, terms: Sequence[Tensor], *arrays: Array) -> Array:
    """A map of some arrays and then of immediates, which have been worked out beforehand."""
    device = arrays[0]._device
    return wrap(device, run(device, elementwise, (formula,), (*[x._tensor for x in arrays], *terms)))


def rescaled(total: Expr, ratio: Expr, zero_point: Expr) -> Expr:
    """An integer, times a finite ratio in float32, as steps from a zero point."""
    return saturated(
        apply("rint", total.astype(float32) * ratio) + zero_point.astype(float32), zero_point.dtype
    )


def rescaled_product(a: Expr, b: Expr, a_zero: Expr, b_zero: Expr, ratio: Expr, zero_point: Expr) -> Expr:
    a, b = (x.astype(float32) - zero.astype(float32) for x, zero in ((a, a_zero), (b, b_zero)))
    return rescaled(a * b, ratio, zero_point)


def centered_matmul(a: Array, b: Array, a_zero: Any, b_zero: Any) -> Array:
    """``(a - a_zero) @ (b - b_zero)``, in int32. Each zero point has its operand's dtype, and broadcasts with it."""
    has_kernel = IntegerMatMul in a._device._backend.algorithms and is_byte(a.dtype) and is_byte(b.dtype)
    are_matrices = min(a.ndim, b.ndim) > 1 and a.shape[-1] == b.shape[-2] > 0
    if has_kernel and are_matrices and a_zero.size == b_zero.size == 1 and max(a_zero.ndim, b_zero.ndim) <= 2:
        return primitive(integer_product, (), a, b, as_array_beside(a, a_zero), as_array_beside(a, b_zero))
    return matmul(a.astype(int32) - a_zero, b.astype(int32) - b_zero)
