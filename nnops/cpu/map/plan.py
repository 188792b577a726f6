"""Maps. NumPy serves a single operation, with nothing to compile; a chain of them becomes one fused loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnops._base.interrupts import SHORT_MAP
from nnops._base.operand import Shape, memory_order
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.command_buffer import host_callback
from nnops._core.expression import Expr
from nnops._core.map.problem import Map
from nnops._core.walk import Stream, Walk
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.walk import WalkingKernel

# What `codegen/functions.py` can compute on vectors of floats.
VECTOR_OPS = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum", "less", "greater",
    "where", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "rint", "isnan", "square", "clip", "reciprocal",
    "less_equal", "greater_equal", "equal", "not_equal",
})  # fmt: skip
# And on vectors of signed integers, which is what requantization needs.
INTEGER_OPS = frozenset(
    {"add", "subtract", "multiply", "maximum", "minimum", "bitwise_and", "left_shift", "right_shift"}
)

_LONG_ROW = 1024


def _operations(expression: Expr) -> set[Expr]:
    return {node for node in expression.nodes() if node.args and node.op != "cast"}


def _evaluator(node: Expr) -> Callable[..., Any]:
    """A function of the inputs. Casts that a ufunc can make on the fly are left to it."""
    if node.op == "input":
        position = node.position
        return lambda *inputs: inputs[position]
    if node.op == "constant":
        value = node.value
        return lambda *inputs: value
    if node.op == "cast":
        source = _evaluator(node.args[0])
        return lambda *inputs: source(*inputs).astype(node.dtype)
    function, args, keywords = getattr(np, node.op), node.args, {}
    if isinstance(function, np.ufunc) and any(arg.op == "cast" for arg in args):
        keywords = dict(casting="unsafe", signature=(*(arg.dtype for arg in args), node.dtype))
        args = tuple(arg.args[0] if arg.op == "cast" else arg for arg in args)
    parts = [_evaluator(arg) for arg in args]
    if len(args) == 1 and args[0].dtype == node.dtype and isinstance(getattr(np, args[0].op, None), np.ufunc):

        def reusing_the_temporary(*inputs: HostArray | np.generic, **more: Any) -> Any:
            value = np.asarray(parts[0](*inputs))
            return function(value, **{"out": value, **keywords, **more})

        return reusing_the_temporary
    return lambda *inputs, **more: function(*[part(*inputs) for part in parts], **keywords | more)


class NumpyPlan(Plan):
    def __init__(self, problem: Map, config: None) -> None:
        root, result = problem.expression, problem.result
        self.workspace = max(len(_operations(root)) - 1, 0) * result.nbytes
        uncast = root.args[0] if root.op == "cast" else root
        self._compute = _evaluator(uncast)
        self._takes_out = isinstance(getattr(np, uncast.op, None), np.ufunc)
        if [arg.payload for arg in uncast.args] == list(range(len(problem.inputs))) and uncast.op != "cast":
            self._compute = getattr(np, uncast.op)
        is_short = result.size <= SHORT_MAP
        if _operations(root) and root is uncast and result.ndim and problem.is_natural and is_short:
            self.make = self._compute
        elif root.op == "input" and problem.inputs[0].immediate:
            self.make = partial(self._filled, result.shape)

    def _filled(self, shape: Shape, value: HostArray | np.generic) -> HostArray:
        if not any(value.tobytes()):  # zeros come from the system for free
            return np.zeros(shape, value.dtype)
        self.run(out := np.empty(shape, value.dtype), value)
        return out

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        if out.size > SHORT_MAP:
            self._run_by_halves(out, inputs)
        elif self._takes_out:
            self._compute(*inputs, out=out, casting="unsafe")
        else:
            np.copyto(out, self._compute(*inputs), casting="unsafe")

    def _run_by_halves(self, out: HostArray, inputs: Sequence[HostArray | np.generic]) -> None:
        """So that Python gets a turn, to see Ctrl-C."""
        axis = next(axis for axis in memory_order(out.strides) if out.shape[axis] > 1)
        for half in (slice(out.shape[axis] // 2), slice(out.shape[axis] // 2, None)):
            key = (*[slice(None)] * axis, half)
            self.run(out[key], *(np.broadcast_to(x, out.shape)[key] if x.ndim else x for x in inputs))


def _with_longer_rows(walk: Walk) -> tuple[Walk, int]:
    """Join short rows, and say how many. Streams that repeat one row, such as a bias, then read copies of it."""
    if len(walk.shape) != 2:
        return walk, 1
    rows, columns = walk.shape
    if any(stream.steps not in ((columns, 1), (0, 1), (0, 0)) for stream in walk.streams) or rows < _LONG_ROW:
        return walk, 1
    joined = max(n for n in range(1, 2 + _LONG_ROW // columns) if rows % n == 0)
    streams = tuple(Stream((stream.steps[0] * joined, stream.steps[1])) for stream in walk.streams)
    return Walk((rows // joined, columns * joined), streams), joined


class FusedPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Map, config: None) -> None:
        streams = tuple(Stream(operand.strides) for operand in (problem.result, *problem.inputs))
        walk = Walk(problem.result.shape, streams).along(memory_order(problem.result.strides)).simplified()
        walk, self._joined = _with_longer_rows(walk)
        self._repeated = [i for i, s in enumerate(walk.streams[1:]) if self._joined > 1 and s.steps == (0, 1)]
        constants = dict(
            expression=problem.expression,
            dtypes=tuple(x.dtype for x in problem.inputs),
            immediates=tuple(x.immediate for x in problem.inputs),
        )
        cost = 1 + len(_operations(problem.expression)) // 2
        self._kernel = WalkingKernel("elementwise.fused", constants, walk, element_cost=cost)

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel]

    def run(self, out: HostArray, /, *inputs: HostArray | np.generic) -> None:
        arrays = list(map(np.asarray, inputs))
        for index in self._repeated:
            row = arrays[index]
            if 0 in row.strides:
                row = row[tuple(slice(None if stride else 1) for stride in row.strides)]
            arrays[index] = np.empty((self._joined, row.size), row.dtype)
            host_callback(partial(np.copyto, arrays[index], row.ravel("K")))
        self._kernel(out, *arrays)


def _unless_fusable(problem: Map) -> str | None:
    operations = _operations(problem.expression)
    if len(operations) < 2 and all(hasattr(np, node.op) for node in operations):
        return "there is nothing to fuse"
    is_known = all(
        node.op in (VECTOR_OPS if dtype.char in "fd" else INTEGER_OPS if dtype.kind == "i" else ())
        for node in operations
        for dtype in [node.args[-1].dtype]
    )
    dtypes = (problem.result.dtype, *(x.dtype for x in problem.inputs))
    if not is_known or dtypes[0].char in "?ILQ" or any(dtype.kind == "c" for dtype in dtypes):
        return "it takes arithmetic on floats and signed integers only"
    return None


def is_plain_arithmetic(expression: Expr) -> bool:
    """Whether a kernel computes it as NumPy would, step by step: in floats, from any real input."""

    def is_known(node: Expr) -> bool:
        if node.op == "cast":
            return node.dtype.char in "fd" and node.args[0].dtype.kind != "c"
        return not node.args or (node.op in VECTOR_OPS and node.args[-1].dtype.char in "fd")

    core = expression.args[0] if expression.op == "cast" and expression.dtype.kind == "f" else expression
    return expression.dtype.kind == "f" and all(map(is_known, core.nodes()))


ALGORITHMS: Algorithms = {
    Map: [Algorithm("fused", FusedPlan, _unless_fusable), Algorithm("numpy", NumpyPlan)]
}
