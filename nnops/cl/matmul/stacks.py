"""The macros and the sizes of `stacks.cl`."""

from nnops._core.matmul.problem import Stack
from nnops.cl.driver.launch import Field, divisor

_USUAL_RANK = 4  # one program serves every stack up to here


def stack_macros(stack: Stack, operands: int) -> dict[str, object]:
    return dict(OPERANDS=operands, RANK=max(len(stack.axes), _USUAL_RANK))


def stack_field(stack: Stack, operands: int) -> Field:
    words = [word for extent, *steps in stack.axes for word in (*divisor(extent).words, *steps)]
    spare = max(_USUAL_RANK - len(stack.axes), 0) * (3 + operands)
    return Field("Stack", [len(stack.axes), *words, *[0] * spare])
