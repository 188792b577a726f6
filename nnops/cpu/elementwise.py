"""Maps. NumPy serves a single operation, with nothing to compile; a chain of them becomes one fused loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._core.backend import Algorithm, Plan
from nnops._core.elementwise import Map
from nnops._core.expression import Expr
from nnops._core.operand import memory_order
from nnops._core.tensor import HostArray, Tensor
from nnops._core.walk import Stream, Walk
from nnops.cpu.walk import WalkingKernel

# What `kernels/functions.py` can compute on vectors of floats.
VECTOR_OPS = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum", "less", "greater",
    "where", "sqrt", "exp", "expm1", "log1p", "tanh", "erf",
})  # fmt: skip
_LEAVES = ("input", "constant", "cast")


def _operations(expression: Expr) -> set[Expr]:
    return {node for node in expression.nodes() if node.op not in _LEAVES}


class NumpyPlan(Plan):
    def __init__(self, problem: Map, config: None) -> None:
        self._expression = root = problem.expression
        self.workspace = max(len(_operations(root)) - 1, 0) * problem.result.nbytes
        while root.op == "cast" and len(_operations(root)) == 1 and root.args[0].op != "cast":
            root = root.args[0]
        leaves = [arg.args[0] if arg.op == "cast" else arg for arg in root.args]
        self._ufunc = getattr(np, root.op, None)
        if isinstance(self._ufunc, np.ufunc) and not any(leaf.args for leaf in leaves):
            self._leaves = [leaf.value if leaf.op == "constant" else leaf.position for leaf in leaves]
            self._in_order = all(leaf.payload == at for at, leaf in enumerate(leaves))
            self._in_order &= len(leaves) == len(problem.inputs)
            self._keywords: dict[str, Any] = {}
            if any(node.op == "cast" for node in self._expression.nodes()):
                self._keywords = dict(casting="unsafe", signature=(*(a.dtype for a in root.args), root.dtype))
        else:
            self._ufunc = None

    def run(self, out: HostArray, /, *inputs: Tensor) -> None:
        if self._ufunc is not None:
            args = (
                inputs if self._in_order else [inputs[at] if type(at) is int else at for at in self._leaves]
            )
            self._ufunc(*args, out=out, **self._keywords)
            return

        def evaluate(node: Expr, args: Sequence[Any]) -> Any:
            if not node.args:
                return inputs[node.position] if node.op == "input" else node.value
            return args[0].astype(node.dtype) if node.op == "cast" else getattr(np, node.op)(*args)

        root = self._expression
        np.copyto(out, (root.args[0] if root.op == "cast" else root).fold(evaluate), casting="unsafe")


class FusedPlan(Plan):
    def __init__(self, problem: Map, config: None) -> None:
        streams = tuple(Stream(operand.strides) for operand in (problem.result, *problem.inputs))
        walk = Walk(problem.result.shape, streams).along(memory_order(problem.result.strides)).simplified()
        constants = dict(expression=problem.expression, dtypes=tuple(x.dtype for x in problem.inputs))
        cost = 1 + len(_operations(problem.expression)) // 2
        self._kernel = WalkingKernel("elementwise.fused", constants, walk, element_cost=cost)

    def run(self, out: HostArray, /, *inputs: Tensor) -> None:
        self._kernel(out, *map(np.asarray, inputs))


def _unless_fusable(problem: Map) -> str | None:
    operations = _operations(problem.expression)
    if len(operations) < 2:
        return "there is nothing to fuse"
    is_float = all(node.op in VECTOR_OPS and node.args[-1].dtype.char in "fd" for node in operations)
    if not is_float or problem.result.dtype.kind != "f" or any(x.dtype.kind == "c" for x in problem.inputs):
        return "it takes real floating-point arithmetic only"
    return None


FUSED = Algorithm[Map]("fused", FusedPlan, _unless_fusable)
NUMPY = Algorithm[Map]("numpy", NumpyPlan)
