"""The inputs of a kernel that evaluates an expression: arrays as buffers, and immediates by value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, widened
from nnops._base.operand import Operand
from nnops._base.tensor import Strided
from nnops.cl.codegen import language


def by_value(value: object, dtype: DType) -> bytes:
    if isinstance(value, np.generic) and value.dtype == dtype == widened(dtype):
        return value.tobytes()
    with np.errstate(over="ignore"):
        return np.asarray(value, dtype).astype(widened(dtype)).tobytes()


class Inputs:
    """Input `i` is the parameter ``x<i>``. The arrays come first."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.operands = operands
        self.arrays = [i for i, x in enumerate(operands) if not x.immediate]
        self.scalars = [i for i, x in enumerate(operands) if x.immediate]
        self.buffers = [f"x{i}" for i in self.arrays]

    @property
    def pointers(self) -> list[str]:
        return [f"__global const {language.stored_type(self.operands[i].dtype)} *x{i}" for i in self.arrays]

    @property
    def values(self) -> list[str]:
        return [f"const {language.value_type(self.operands[i].dtype)} x{i}" for i in self.scalars]

    @property
    def parameters(self) -> str:
        return ", ".join(self.pointers + self.values)

    def element(self, i: int, position: str) -> str:
        x = self.operands[i]
        return f"x{i}" if x.immediate else language.load(x.dtype, f"x{i}", f"p.x{i}_offset + {position}")

    def arguments(self, values: Sequence[Any]) -> tuple[Sequence[Strided], Sequence[bytes]]:
        if not self.scalars:
            return values, ()
        scalars = [by_value(values[i], self.operands[i].dtype) for i in self.scalars]
        return [values[i] for i in self.arrays], scalars
