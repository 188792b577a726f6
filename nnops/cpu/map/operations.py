"""The operations that `codegen/functions.py` computes on vectors. Planning asks here, as it may not load Numba."""

import functools

import numpy as np

from nnops._core.expression import Expr

_ON_REALS = {
    "add", "subtract", "multiply", "negative", "positive", "conjugate", "square", "absolute", "sign", "maximum",
    "minimum", "clip", "where", "less", "greater", "less_equal", "greater_equal", "equal", "not_equal", "isnan",
    "isinf", "isfinite", "floor", "ceil", "trunc", "fmod", "remainder", "floor_divide",
}  # fmt: skip
_ON_BITS = {
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift", "logical_and", "logical_or",
    "logical_xor", "logical_not",
}  # fmt: skip
_ON_FLOATS = {
    "divide", "reciprocal", "sqrt", "cbrt", "rint", "copysign", "signbit", "hypot", "power", "exp", "exp2", "expm1",
    "log", "log1p", "log2", "log10", "logaddexp", "erf", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2",
    "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh",
}  # fmt: skip
_ON_COMPLEX = {
    "add", "subtract", "multiply", "square", "divide", "negative", "positive", "conjugate", "absolute", "exp", "where",
    "equal", "not_equal",
}  # fmt: skip
_NEVER_FAIL = {
    "negative", "positive", "conjugate", "absolute", "sign", "maximum", "minimum", "clip", "where", "floor", "ceil",
    "trunc", "rint", "copysign",
}  # fmt: skip
_DIVISIONS = {"fmod", "remainder", "floor_divide"}


def _is_known(node: Expr) -> bool:
    if not node.args or node.op == "cast":
        return True
    dtype = node.args[-1].dtype
    if dtype.kind == "c":
        return node.op in _ON_COMPLEX
    if node.op != "where" and node.args[0].dtype != dtype:  # int64 against uint64
        return False
    return node.op in _ON_REALS or node.op in (_ON_FLOATS if dtype.kind == "f" else _ON_BITS)


@functools.lru_cache(1024)
def has_vector_form(expression: Expr) -> bool:
    return all(map(_is_known, expression.nodes()))


def is_real(expression: Expr) -> bool:
    return all(node.dtype.kind != "c" for node in expression.nodes())


def may_report_errors(expression: Expr) -> bool:
    """Whether NumPy could find an overflow, a division by zero or an invalid operation in it."""

    def can_fail(node: Expr) -> bool:
        if node.op == "cast":
            return not np.can_cast(node.args[0].dtype, node.dtype)
        return bool(node.args) and node.op not in _NEVER_FAIL

    return expression.dtype.kind == "f" and any(map(can_fail, expression.nodes()))


def is_cast_to_integer(expression: Expr) -> bool:
    """Whether all it does is to cast a float input."""
    is_cast = expression.op == "cast" and expression.dtype.kind in "iu"
    return is_cast and expression.args[0].op == "input" and expression.args[0].dtype.kind == "f"


def reports_integer_errors(expression: Expr) -> bool:
    """Whether it may report an error that leaves no NaN or infinity in the result."""
    return any(
        node.dtype.kind in "iu"
        and (node.op in _DIVISIONS or (node.op == "cast" and node.args[0].dtype.kind == "f"))
        for node in expression.nodes()
    )
