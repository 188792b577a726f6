"""Statistical functions."""

import math
from typing import Any

from nnops._api.array import Array, ArrayLike, wrap
from nnops._api.creation import copied, dtype_on
from nnops._api.operands import as_array, mapped
from nnops._core.arguments import Ints, axis_indices
from nnops._core.dtypes import DType, floating, int64, require_real, uint64, widened
from nnops._core.errors import named
from nnops._core.reduction import reduction
from nnops._runtime.dispatch import run


def reduced(x: Array, op: str, axis: Ints | None, keepdims: bool, dtype: DType) -> Array:
    return wrap(x._device, run(x._device, reduction, (op, axis, keepdims, dtype), (x._tensor,)))


@named
def sum(x: ArrayLike, /, *, axis: Ints | None = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """Add the elements along `axis`, by default all. Integers widen to 64 bits; float16 is summed in float32."""
    x = as_array(x)
    dtype = dtype_on(x._device, dtype, {"b": int64, "i": int64, "u": uint64}.get(x.dtype.kind, x.dtype))
    total = reduced(x, "add", axis, keepdims, widened(dtype))
    return total if total.dtype == dtype else copied(total, dtype)


@named
def mean(x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """Average the elements along `axis`, by default all. Integers give the default float."""
    x = as_array(x)
    dtype = dtype_on(x._device, None, floating(x.dtype))
    count = math.prod(x.shape[a] for a in axis_indices(axis, x.ndim))
    return mapped("divide", reduced(x, "add", axis, keepdims, widened(dtype)), count or math.nan, dtype=dtype)


@named
def max(x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """Return the largest element along `axis`, by default all. Any NaN gives NaN."""
    x = as_array(x)
    require_real(x=x.dtype)
    return reduced(x, "maximum", axis, keepdims, x.dtype)


@named
def min(x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """Return the smallest element along `axis`, by default all. Any NaN gives NaN."""
    x = as_array(x)
    require_real(x=x.dtype)
    return reduced(x, "minimum", axis, keepdims, x.dtype)
