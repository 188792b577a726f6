"""Packing booleans into bytes, and back."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import zeros
from nnops._api.manipulation import moveaxis
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import uint8
from nnops._base.errors import DTypeError
from nnops._base.operand import ceil_div
from nnops._numpy.common import flat_unless_axis, numpy_on_host

__all__ = ["packbits", "unpackbits"]

BitOrder: TypeAlias = Literal["big", "little"]


def _shifts(bitorder: BitOrder) -> np.ndarray:
    is_little = arguments.choice("bitorder", bitorder, get_args(BitOrder)) == "little"
    return np.arange(8, dtype=uint8)[:: 1 if is_little else -1].copy()


def _with_length(rows: Array, length: int) -> Array:
    """Cut the last axis, or pad it with zeros."""
    result = zeros((*rows.shape[:-1], length), uint8, device=rows._device)
    result[..., : rows.shape[-1]] = rows[..., :length]
    return result


@numpy_on_host
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: BitOrder = "big") -> Array:
    """Pack each eight booleans or integers along an axis into a uint8. By default `a` is flattened first."""
    x, axis = flat_unless_axis(a, axis)
    if x.dtype.kind not in "biu":
        raise DTypeError(f"a must be booleans or integers, but has dtype {x.dtype}")
    rows, count = moveaxis(x != 0, axis, -1), ceil_div(x.shape[axis], 8)
    bits = _with_length(rows, 8 * count).reshape(*rows.shape[:-1], count, 8)
    return moveaxis((bits << _shifts(bitorder)).sum(-1, uint8), -1, axis)


@numpy_on_host
def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: BitOrder = "big"
) -> Array:
    """Invert `packbits`. `count` is the length of the result along the axis or, if negative, what to cut from it."""
    x, axis = flat_unless_axis(a, axis)
    if x.dtype != uint8:
        raise DTypeError(f"a must be uint8, but has dtype {x.dtype}")
    rows, length = moveaxis(x, axis, -1), 8 * x.shape[axis]
    bits = ((rows[..., None] >> _shifts(bitorder)) & 1).reshape(*rows.shape[:-1], length)
    return moveaxis(bits if count is None else _with_length(bits, count + length * (count < 0)), -1, axis)
