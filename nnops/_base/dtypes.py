"""The supported dtypes, and the rules that relate them."""

from typing import Any, TypeAlias

import numpy as np

from nnops._base.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float | complex

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
ALL = (bool_, *INTEGERS, float16, float32, float64, complex64, complex128)
SUPPORTED = frozenset(ALL)
_CANONICAL = {dtype: dtype for dtype in ALL}  # `long` and `long long` can be equal, but are two types
SINGLE_PRECISION = {float64: float32, complex128: complex64}


def as_dtype(value: Any) -> DType:
    """The supported, native-endian dtype that `value` names."""
    try:
        dtype: DType = np.dtype(value).newbyteorder("=")
    except (TypeError, ValueError):
        raise DTypeError(f"{value!r} is not a dtype") from None
    if dtype not in SUPPORTED:
        raise DTypeError(f"dtype {dtype} is not supported: arrays hold booleans and numbers only")
    return _CANONICAL[dtype]


def require_real(**dtypes: DType) -> None:
    for name, dtype in dtypes.items():
        if dtype.kind == "c":
            raise DTypeError(f"{name} must be real, but has dtype {dtype}")


def floating(dtype: DType) -> DType:
    """The dtype of a mean: floats keep theirs, and the rest become float64."""
    return dtype if dtype.kind in "fc" else float64


def widened(dtype: DType) -> DType:
    """The dtype to compute in: float16 is for storage only."""
    return float32 if dtype == float16 else dtype


def comparable(dtype: DType) -> DType:
    """The dtype in which kernels take extremes and ranks."""
    return uint8 if dtype == bool_ else widened(dtype)


_WITH_SCALAR = {
    (dtype, type(zero)): np.result_type(dtype, zero) for dtype in ALL for zero in (False, 0, 0.0, 0j)
}


def with_scalar(dtype: DType, kind: type) -> DType:
    """The result dtype of an array and a Python scalar: the array's, unless the scalar's kind is higher (NEP 50)."""
    return _WITH_SCALAR[dtype, kind]


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and highest value of a real dtype."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
