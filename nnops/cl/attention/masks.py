"""How an attention kernel applies its mask."""

from nnops._base.dtypes import bool_, float16, uint8
from nnops._core.attention.problem import Attention
from nnops.cl.codegen import language


def mask_macros(problem: Attention) -> dict[str, str]:
    dtype, masked = uint8 if problem.mask is None else problem.mask.dtype, "(score)"
    if dtype == float16:  # OpenCL has no variables of this type
        return {"mask_t": "ushort", "MASKED(score, term)": "((score) + half_value(term))"}
    if problem.mask is not None:
        masked = "((term) ? (score) : numbers.FILL)" if dtype == bool_ else "((score) + (value_t)(term))"
    return {"mask_t": language.stored_type(dtype), "MASKED(score, term)": masked}
