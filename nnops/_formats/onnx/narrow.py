"""ONNX's dtypes that NumPy lacks. Each is held in a wider one, and only casts and quantizing round to it."""

from typing import NamedTuple

import numpy as np

import nnops as nn
from nnops._api.array import Array
from nnops._api.operands import mapped
from nnops._base.dtypes import DType, float32, int8, int32, uint8
from nnops._core.expression import Expr, apply, where


class Narrow(NamedTuple):
    held_in: DType
    bits: int

    def limits(self) -> tuple[int, int]:
        """Of an integer dtype."""
        lowest = -(2 ** (self.bits - 1)) if self.held_in.kind == "i" else 0
        return lowest, lowest + 2**self.bits - 1

    def cast(self, x: Array) -> Array:
        if self.held_in.kind == "f":
            return mapped(_to_bfloat16, x.astype(float32, copy=False))
        if x.dtype.kind == "f":  # out of range it is undefined, and ONNX's reference gives zero
            lowest, highest = self.limits()
            return nn.where((x > lowest - 1) & (x < highest + 1), x, 0).astype(self.held_in)
        return mapped(_wrapped, x, np.int32(self.limits()[0]), np.int32(2**self.bits - 1), dtype=self.held_in)


NARROW = dict(
    BFLOAT16=Narrow(float32, 16),
    INT4=Narrow(int8, 4),
    UINT4=Narrow(uint8, 4),
    INT2=Narrow(int8, 2),
    UINT2=Narrow(uint8, 2),
)


def _wrapped(x: Expr, lowest: Expr, mask: Expr) -> Expr:
    return apply("bitwise_and", x.astype(int32) - lowest, mask) + lowest


def _to_bfloat16(x: Expr) -> Expr:
    """Rounds to eight significant bits by Veltkamp's splitting. A large number is scaled down for that."""
    is_large = apply("greater", apply("absolute", x), 2.0**64)
    small = where(is_large, x * 2.0**-32, x)
    shifted = small * 2.0**16 + small
    rounded = shifted - (shifted - small)
    return where(apply("isinf", x), x, where(is_large, rounded * 2.0**32, rounded))
