"""Activations that have a cheaper form in `shortcuts.cl`, for results that are rounded to float16."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from nnops._base.dtypes import float16, float32
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.map.activations import TABLE


@functools.cache
def _formulas() -> dict[str, Expr]:
    x = placeholder(0, float32)
    formulas = {name: TABLE[name].formula(x) for name in ("sigmoid", "silu", "gelu", "hard_swish")}
    return formulas | {"tanh_plus_one": apply("tanh", x) + 1}  # in GELU's other form


def _matches(node: Expr, formula: Expr, inputs: list[Expr]) -> bool:
    """Adds to `inputs` what stands in each place where the formula has its input."""
    if formula.op == "input":
        inputs.append(node)
        return node.dtype == formula.dtype and node == inputs[0]
    return (node.op, node.dtype, node.payload) == (formula.op, formula.dtype, formula.payload) and all(
        _matches(*pair, inputs) for pair in zip(node.args, formula.args, strict=True)
    )


def with_shortcuts(expression: Expr, is_stored_as_half: bool) -> Expr:
    """Each such activation becomes one operation, ``quick_<name>``, if nothing magnifies its error before the rounding.

    A product keeps a relative error. A sum doesn't, but an epilogue's sums stand for ones in float16.
    """
    harmless = {"multiply", "maximum", "minimum", "clip", *["add", "subtract"] * is_stored_as_half}

    @functools.cache
    def cut_short(node: Expr) -> Expr:
        for name, formula in _formulas().items():
            if _matches(node, formula, inputs := list[Expr]()):
                return Expr(f"quick_{name}", float32, (inputs[0],))
        return replace(node, args=tuple(map(cut_short, node.args))) if node.op in harmless else node

    def visit(node: Expr, args: Sequence[Expr]) -> Expr:
        rounds = node.op == "cast" and node.dtype == float16
        return replace(node, args=tuple(map(cut_short, args) if rounds else args))

    expression = expression.fold(visit)
    return cut_short(expression) if is_stored_as_half else expression
