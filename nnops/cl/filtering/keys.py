"""The macros of `keys.cl`, which turns values into unsigned integers of the same order."""

from nnops._base.dtypes import DType
from nnops.cl.codegen import language


def key_macros(dtype: DType) -> dict[str, object]:
    return {
        "value_t": language.value_type(dtype),
        "key_t": "ulong" if dtype.itemsize == 8 else "uint",
        "IS_FLOAT": dtype.kind == "f",
        "IS_SIGNED": dtype.kind == "i",
    }
