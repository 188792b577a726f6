"""The text of NVIDIA's matrix instructions, whose operands are too many to write out in a kernel."""

import numpy as np

from nnops._base.dtypes import DType
from nnops.cl.driver.programs import HOPPER_ONLY

# For the left operand's dtype: the terms in one step, the types of both operands, and the type of the sums.
_FORMS = {
    "float16": (16, "f16.f16", "f32"),
    "float32": (8, "tf32.tf32", "f32"),
    "int8": (32, "s8.s8", "s32"),
    "uint8": (32, "u8.s8", "s32"),
}
_UNIT_KB = {(8, 0): 164, (8, 7): 164, (9, 0): 228, (10, 0): 228, (10, 3): 228, (11, 0): 228}
_LEAST_UNIT_KB = 100

CHUNK_BYTES = 16
ROW_BYTES = 128
PROMISED_BYTES = 48 * 1024  # every driver allows a kernel so much; the cards that we have tried allow more


def unit_bytes(capability: tuple[int, int]) -> int:
    """A compute unit's local memory. A work-group may take all but 1 KB of it."""
    return 1024 * _UNIT_KB.get(capability, _LEAST_UNIT_KB)


def has_instruction(capability: tuple[int, int], instruction: str) -> bool:
    return capability == (9, 0) if instruction == "wgmma" else capability >= (8, 0)


def splitting_pays(capability: tuple[int, int]) -> bool:
    """Other GPUs' tensor cores are not three times as fast as their float32 units."""
    return capability in ((8, 0), (9, 0))


def product_macros(instruction: str, dtype: DType) -> dict[str, object]:
    """What `ptx.cl` needs to know of the operands."""
    terms, operands, sums = _FORMS[dtype.name]
    macros: dict[str, object] = {"SUM(sum)": '"+f"(sum)' if dtype.kind == "f" else '"+r"(sum)'}
    if instruction == "wgmma":
        return macros | {"HOPPER(instruction)": f'"{HOPPER_ONLY}" instruction "\\n"'}
    return macros | {"MMA": f'"m16n8k{terms}.row.col.{sums}.{operands}.{sums}"'}


def wgmma(dtype: DType, columns: int, in_registers: bool, is_transposed: bool = False) -> str:
    """The body of a macro ``(sums, a, b, adds)``, for 64 rows.

    `b` is a descriptor, and so is `a` unless it is `in_registers`. A row of `b` holds one column's terms or, if it
    `is_transposed`, one term of each column.
    """
    terms, types, sum_type = _FORMS[dtype.name]
    sums = [f"SUM((sums)[{i // 4}][{i % 4}])" for i in range(columns // 2)]
    a = [f'"r"((a)[{i}])' for i in range(4)] if in_registers else ['"l"(a)']
    *names, b, adds = (f"%{i}" for i in range(len(sums) + len(a) + 2))
    totals, inputs = ", ".join(names[: len(sums)]), ", ".join(names[len(sums) :])
    signs = [1, 1] if dtype.kind == "f" else []
    transposes = [*[0] * (not in_registers), int(is_transposed)] if dtype == np.float16 else []
    operands = [
        f"{{{totals}}}",
        f"{{{inputs}}}" if in_registers else inputs,
        b,
        "adding",
        *signs,
        *transposes,
    ]
    text = f"{{ .reg .pred adding; setp.ne.b32 adding, {adds}, 0; "
    text += f"wgmma.mma_async.sync.aligned.m64n{columns}k{terms}.{sum_type}.{types} {', '.join(map(str, operands))}; }}"
    return f'asm volatile(HOPPER("{text}") : {", ".join(sums)} : {", ".join(a)}, "l"(b), "r"((int)(adds)))'
