"""Activations that have a cheaper form in `shortcuts.cl`, for results that are rounded to float16."""

import functools
from collections.abc import Sequence

from nnops._base.dtypes import float32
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


def with_shortcuts(expression: Expr) -> Expr:
    """Each such activation becomes one operation, ``quick_<name>``."""

    def visit(node: Expr, args: Sequence[Expr]) -> Expr:
        node = Expr(node.op, node.dtype, tuple(args), node.payload)
        for name, formula in _formulas().items():
            if _matches(node, formula, inputs := list[Expr]()):
                return Expr(f"quick_{name}", float32, (inputs[0],))
        return node

    return expression.fold(visit)
