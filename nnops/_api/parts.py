"""Complex arrays as pairs of real ones, for kernels that take only those."""

from collections.abc import Callable

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._base.dtypes import DType, complex64


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def joined(real: Array, imaginary: Array) -> Array:
    """A complex array. Unlike ``real + 1j * imaginary``, it keeps an infinity from spoiling the other part."""
    result = empty(real.shape, np.result_type(real.dtype, complex64), device=real._device)
    result.real, result.imag = real, imaginary
    return result


def by_parts(x: Array, dtype: DType, fill: complex, compute: Callable[[Array, DType, float], Array]) -> Array:
    """``compute(real array, real dtype, real fill)`` on each part of `x`, for a result of some `dtype`."""
    real = compute(x.real, real_dtype(dtype), fill.real)
    if x.dtype.kind != "c":
        return real.astype(dtype, copy=False)
    return joined(real, compute(x.imag, real_dtype(dtype), fill.imag))
