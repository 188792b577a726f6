"""Roughly how many vector instructions an expression takes."""

import functools

from nnops._core.expression import Expr

_EFFORTS = {
    **dict.fromkeys(("input", "constant"), 0),
    **dict.fromkeys(("divide", "reciprocal", "sqrt"), 8),
    **dict.fromkeys(("exp", "exp2", "expm1", "hypot", "fmod", "remainder", "look_up"), 20),
    **dict.fromkeys(("log", "log2", "sin", "cos", "tanh", "cosh", "arctan", "floor_divide"), 30),
    **dict.fromkeys(("log1p", "log10", "tan", "sinh", "erf", "arcsin", "arccos", "arctan2", "arctanh"), 45),
    **dict.fromkeys(("power", "cbrt", "logaddexp", "arcsinh", "arccosh"), 80),
}


@functools.lru_cache(maxsize=256)  # each new shape asks several times
def effort(expression: Expr) -> int:
    return sum(_EFFORTS.get(node.op, 1) for node in expression.nodes())


def is_exactly_rounded(expression: Expr) -> bool:
    """Whether it has no transcendental function, so that every implementation gives the same values."""
    return all(_EFFORTS.get(node.op, 1) <= _EFFORTS["divide"] for node in expression.nodes())
