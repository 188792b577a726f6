"""How an attention kernel applies its mask."""

from nnops._base.dtypes import bool_, uint8
from nnops._core.attention.problem import Attention
from nnops.cl.codegen import language


def mask_macros(problem: Attention) -> dict[str, str]:
    dtype, masked = uint8 if problem.mask is None else problem.mask.dtype, "(score)"
    term = language.load(dtype, "mask", "place")
    if problem.mask is not None:
        masked = f"({term} ? (score) : numbers.FILL)" if dtype == bool_ else f"((score) + (value_t){term})"
    return {"mask_t": language.stored_type(dtype), "MASKED(score, place)": masked}
