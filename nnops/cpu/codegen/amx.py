"""Intel's matrix instructions. They work on eight tile registers, each set up here as 16 rows of 64 bytes."""

import numpy as np
from llvmlite import ir

from nnops._base.dtypes import DType, uint8
from nnops.cpu.codegen.vectors import Pointer, Value, builder, call_llvm, constant, llvm_type, stack

_PRODUCTS = {"f": "tdpbf16ps", "u": "tdpbusd", "i": "tdpbssd"}  # by the kind of the input


def _instruction(name: str, *operands: "int | Value | Pointer") -> None:
    """A Python integer is the number of a register."""

    def raw(operand: "int | Value | Pointer") -> object:
        if isinstance(operand, Pointer):
            return builder().inttoptr(operand.address.raw, llvm_type(uint8).as_pointer())
        return (constant(operand, uint8) if isinstance(operand, int) else operand).raw

    call_llvm(f"x86.{name}", ir.VoidType(), *map(raw, operands))


class TileRegisters:
    """They are usable from here until `release`, on this thread."""

    def __init__(self) -> None:
        layout = np.zeros(64, uint8)
        layout[0] = 1  # the palette
        layout[16:32:2], layout[48:56] = 64, 16  # for each register: the bytes of a row, and the rows
        (config := stack(uint8, 64)).store(Value(llvm_type(uint8, 64)(layout.tolist()), uint8))
        _instruction("ldtilecfg", config)

    def release(self) -> None:
        """The system then needn't save them, and the core can sleep deeply."""
        _instruction("tilerelease")

    def zero(self, tile: int) -> None:
        _instruction("tilezero", tile)

    def load(self, tile: int, source: Pointer, row_bytes: int) -> None:
        _instruction("tileloadd64", tile, source, constant(row_bytes))

    def store(self, tile: int, to: Pointer, row_bytes: int) -> None:
        _instruction("tilestored64", tile, to, constant(row_bytes))

    def add_product(self, sums: int, x: int, w: int, x_dtype: DType) -> None:
        """``sums[i, j] += dot(x[i, k], w[k, j])`` over k, where each entry is a 32-bit word.

        For floats a word holds two bfloat16 numbers, and denormal operands and sums count as zeros. For integers it
        holds four bytes, of which those of `w` are signed.
        """
        _instruction(_PRODUCTS[x_dtype.kind], sums, x, w)
