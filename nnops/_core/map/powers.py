"""Powers with a known exponent, as the few products and roots that they are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnops._base.dtypes import float16
from nnops._core.expression import Expr, apply, where

_MAX_EXPONENT = 16  # each factor can add half a unit in the last place


def _product(x: Expr, factors: int) -> Expr:
    if factors == 1:
        return x
    even = apply("square", _product(x, factors // 2))
    return even * x if factors % 2 else even


def _power(x: Expr, number: complex) -> Expr | None:
    exponent, size = number.real, abs(number.real)
    if number.imag or not 0 < size <= _MAX_EXPONENT or size % 0.5:
        return None
    if (x.dtype == float16 and exponent != 2) or (x.dtype.kind != "f" and (exponent < 0 or size % 1)):
        return None
    if exponent == 0.5:
        return apply("sqrt", x)  # as in NumPy, though `pow` differs at -0.0 and at minus infinity
    if size % 1:
        x = where(apply("equal", x, -math.inf), math.inf, x + 0)  # adding zero drops the sign of -0.0
        result = apply("sqrt", x) if size < 1 else _product(x, int(size)) * apply("sqrt", x)
    else:
        result = _product(x, int(size))
    return result if exponent > 0 else 1 / result


def exponent_inputs(expression: Expr) -> set[int]:
    """The positions of the inputs that are exponents."""
    exponents = (_uncast(node.args[1]) for node in expression.nodes() if node.op == "power")
    return {node.position for node in exponents if node.op == "input"}


def _uncast(node: Expr) -> Expr:
    return node.args[0] if node.op == "cast" else node


def with_known_exponents(expression: Expr, known: Mapping[int, np.generic]) -> Expr:
    """`known` has the values of some of the `exponent_inputs`."""

    def visit(node: Expr, args: Sequence[Expr]) -> Expr:
        if node.op == "power":
            exponent = _uncast(args[1])
            is_known = exponent.op == "input" and exponent.position in known
            if is_known and (simpler := _power(args[0], known[exponent.position].astype(node.dtype).item())):
                return simpler
        return replace(node, args=tuple(args))

    return expression.fold(visit)
