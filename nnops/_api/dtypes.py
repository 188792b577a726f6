"""Functions of dtypes, and the inspection namespace."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnops._base import dtypes
from nnops._base.arguments import MAX_RANK
from nnops._base.dtypes import DType, as_dtype
from nnops._base.errors import named
from nnops._runtime.devices import Device, DeviceLike, chosen_device, default_dtype, devices


def _dtype_of(value: Any) -> DType:
    return as_dtype(value if isinstance(value, type) else getattr(value, "dtype", value))


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal

    @property
    def resolution(self) -> float:
        return float(np.finfo(self.dtype).resolution)

    @property
    def precision(self) -> int:
        return int(np.finfo(self.dtype).precision)

    @property
    def nmant(self) -> int:
        return int(np.finfo(self.dtype).nmant)


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


@named
def finfo(type: Any, /) -> FloatInfo:
    """Return a float's limits: ``bits``, ``eps``, ``max``, ``min``, ``smallest_normal`` and ``dtype``.

    Parameters
    ----------
    type : dtype or array
        For a complex dtype, its parts are described.
    """
    info = np.finfo(_dtype_of(type))
    return FloatInfo(
        info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), info.dtype
    )


@named
def iinfo(type: Any, /) -> IntegerInfo:
    """Return an integer's limits: ``bits``, ``max``, ``min`` and ``dtype``.

    Parameters
    ----------
    type : dtype or array
        Of an integer dtype.
    """
    info = np.iinfo(_dtype_of(type))
    return IntegerInfo(info.bits, info.max, info.min, info.dtype)


@named
def can_cast(from_: Any, to: Any, /) -> bool:
    """Say whether promotion could turn one dtype into another.

    Parameters
    ----------
    from_ : dtype or array
        The source.
    to : dtype
        The target.
    """
    return bool(np.can_cast(_dtype_of(from_), as_dtype(to)))


@named
def isdtype(dtype: Any, kind: Any) -> bool:
    """Say whether a dtype is of a kind.

    Parameters
    ----------
    dtype : dtype
        The dtype to test.
    kind : str, dtype or a tuple of them
        Such as "integral", "real floating" or "numeric".
    """
    return np.isdtype(dtype, kind)


@named
def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that the operands promote to.

    Parameters
    ----------
    *arrays_and_dtypes : array, dtype or scalar
        The operands.
    """
    return np.result_type(
        *(v if type(v) in (bool, int, float, complex) else _dtype_of(v) for v in arrays_and_dtypes)
    )


class Info:
    """What the array API standard lets a program ask about a library."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return chosen_device(None)

    def devices(self) -> tuple[Device, ...]:
        return tuple(devices())

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        home = chosen_device(device)
        return {
            "real floating": default_dtype(home, dtypes.float64),
            "complex floating": default_dtype(home, dtypes.complex128),
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes that a device has. float16 is not one of the standard's, so it isn't listed."""
        home = chosen_device(device)
        present = [d for d in dtypes.ALL if d != dtypes.float16 and default_dtype(home, d) == d]
        return {d.name: d for d in present if kind is None or np.isdtype(d, kind)}


def __array_namespace_info__() -> Info:
    """Return an object that lists the library's capabilities, devices and dtypes."""
    return Info()
