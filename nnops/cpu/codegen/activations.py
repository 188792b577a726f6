"""Short cuts for the smooth activations in float32, which can take longer than the layer that they end.

They need no exponential over its whole range, and so take half the instructions of their formulas.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnops._base.dtypes import float32, int32
from nnops._core.expression import Expr, placeholder
from nnops._core.map.activations import TABLE
from nnops.cpu.codegen.series import LN2, at_least, at_most, in_parts, polynomial, series
from nnops.cpu.codegen.vectors import Value, select, target

# Adding this rounds to a whole number n, and leaves the exponent field of 2**n in the low bits.
_SHIFTER = 1.5 * 2**23 + 127
_NORMAL_TAIL = 5.7  # beyond this, the normal distribution's tail is below 1e-8


def _power_of_two(shifted: Value) -> Value:
    return (shifted.view(int32) << 23).view(float32)


def _one_plus_decay(x: Value) -> Value:
    """1 + exp(-x), as 1 + exp(-r) * 2**n. It is infinite from n = 128 on."""
    r = at_most(at_least(x, -89), 80)
    shifted = r.times_plus(-1 / math.log(2), _SHIFTER)
    for part in [math.log(2)] if target().has_fused_multiply_add else in_parts(LN2, 15, 24):
        r = (shifted - _SHIFTER).times_plus(part, r)
    slope = series(r, lambda k: Fraction((-1) ** (k + 1), math.factorial(k + 1)), -0.3467, 0.3467, 4)
    return slope.times_plus(r, 1).times_plus(_power_of_two(shifted), 1)


def sigmoid(x: Value) -> Value:
    return x.like(1) / _one_plus_decay(x)


def silu(x: Value) -> Value:
    return x / _one_plus_decay(x)


def gelu(x: Value) -> Value:
    """The normal distribution's tail beyond abs(x) is 2 to the power of a polynomial."""
    points = _NORMAL_TAIL * np.sin(np.linspace(0, np.pi / 2, 200)) ** 2
    tails = np.array([math.erfc(point / math.sqrt(2)) / 2 for point in points])
    fit = np.polynomial.polynomial.polyfit(points, np.log2(tails), 8, w=tails * (1 + points) + 1e-5)
    size = x.call("fabs")
    exponent = polynomial(size, list(fit))
    shifted = exponent + _SHIFTER
    fraction = series(exponent - (shifted - _SHIFTER), lambda k: LN2**k / math.factorial(k), -0.5, 0.5, 1)
    tail = select(size < _NORMAL_TAIL, fraction * _power_of_two(shifted), 0)
    return x * select(x < 0, tail, x.like(1) - tail)


ACTIVATIONS: tuple[Callable[[Value], Value], ...] = (sigmoid, silu, gelu)
_FORMULAS = {f.__name__: TABLE[f.__name__].formula(placeholder(0, float32)) for f in ACTIVATIONS}


def _argument(formula: Expr, node: Expr) -> Expr | None:
    """What stands for the formula's input, if `node` begins as the formula does."""
    if formula.op == "input":
        return node
    if formula.op != node.op:
        return None
    return next(filter(None, map(_argument, formula.args, node.args)), None)


def with_short_cuts(expression: Expr) -> Expr:
    """Each of these activations becomes one operation, of the function's name."""

    def visit(node: Expr, args: Sequence[Expr]) -> Expr:
        node = node if tuple(args) == node.args else replace(node, args=tuple(args))
        for name, formula in _FORMULAS.items():
            if (x := _argument(formula, node)) and x.dtype == float32 and formula.of(x) == node:
                return Expr(name, float32, (x,))
        return node

    return expression.fold(visit)
