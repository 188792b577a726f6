"""Computes an expression with NumPy's functions."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnops._base.dtypes import widened
from nnops._base.forking import lazy_import
from nnops._base.tensor import HostArray
from nnops._core.expression import Expr, placeholder
from nnops._core.map.problem import operation_count


def _function(node: Expr) -> Callable[..., Any]:
    if node.op == "cast":
        return operator.methodcaller("astype", node.dtype)
    if node.op == "look_up":
        assert isinstance(node.payload, bytes)
        return partial(np.frombuffer(node.payload, node.dtype).take, mode="wrap")
    if node.op == "erf":  # which NumPy lacks
        formula = lazy_import("nnops._core.map.special").erf(
            placeholder(0, node.dtype).astype(widened(node.dtype))
        )
        return np.errstate(all="ignore")(_step_by_step(formula.astype(node.dtype)))
    function: Callable[..., Any] = getattr(np, node.op)
    return function


def _step_by_step(expression: Expr) -> Callable[..., Any]:
    """A value that several nodes read is computed once, and dropped after its last use."""
    nodes = list(expression.nodes())
    slots = {node: slot for slot, node in enumerate(nodes)}
    last_uses = {arg: node for node in nodes for arg in node.args}
    initial = [node.value if node.op == "constant" else None for node in nodes]
    loads = [(slots[node], node.position) for node in nodes if node.op == "input"]
    steps = [
        (
            slots[node],
            _function(node),
            [slots[a] for a in node.args],
            [slots[a] for a in node.args if last_uses[a] == node],
        )
        for node in nodes
        if node.args
    ]

    def compute(*inputs: HostArray | np.generic) -> Any:
        values = initial.copy()
        for slot, position in loads:
            values[slot] = inputs[position]
        for slot, function, args, finished in steps:
            values[slot] = function(*[values[arg] for arg in args])
            for arg in finished:
                values[arg] = None
        return values[-1]

    return compute


def _one_call(node: Expr, inputs: int) -> Callable[..., Any] | None:
    """A function that takes the inputs as they are, if there is one. A ufunc casts them on the fly."""
    function = _function(node) if node.args and node.op != "cast" else None
    if function is None or [arg.payload for arg in node.args] == list(range(inputs)):
        return function
    uncast = [arg.args[0] if arg.op == "cast" else arg for arg in node.args]
    if isinstance(function, np.ufunc) and [arg.payload for arg in uncast] == list(range(inputs)):
        return partial(function, casting="unsafe", signature=(*(arg.dtype for arg in node.args), node.dtype))
    return None


class Evaluator:
    """`compute` gives the expression's values before any final cast. They may be a view of an input.

    A chain of operations reports no floating-point errors, as in a kernel: they may be in a branch that isn't taken.
    """

    def __init__(self, expression: Expr, inputs: int) -> None:
        uncast = expression.args[0] if expression.op == "cast" else expression
        function = _one_call(uncast, inputs)
        self._takes_out = function is not None and isinstance(getattr(np, uncast.op, None), np.ufunc)
        self.compute = function or _step_by_step(uncast)
        if operation_count(uncast) > 1:
            self.compute = np.errstate(all="ignore")(self.compute)

    def fill(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        if self._takes_out:
            self.compute(*inputs, out=out, casting="unsafe")
        else:
            np.copyto(out, self.compute(*inputs), casting="unsafe")
