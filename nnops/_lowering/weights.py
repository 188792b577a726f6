"""Folds the map that follows a convolution into its weights and its bias."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.dtypes import float64
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray, Strided, Symbol, Tensor, operand_of
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import Expr
from nnops._lowering.graph import Node, constant_values, is_known, new_constant, real_if_known
from nnops._lowering.views import repeats_elements, steps
from nnops._runtime.constants import Constant, address_of, memory_of

Line = tuple[Any, Any]  # gain and shift; the gain is None if the convolution has no part in it


def convolution_of(node: Node) -> Convolution:
    assert isinstance(node.problem, Convolution)
    return node.problem


def weights_of(node: Node) -> Strided:
    """A convolution's, in its problem's order of axes."""
    return node.inputs[1].viewed(convolution_of(node).w, node.inputs[1].offset)


def derived_constant(function: Callable[..., HostArray], *weights: Strided) -> Strided:
    """A new constant from the values of others. If those are a model's, all its traces share one."""
    device, real = weights[0].buffer.device, list(map(real_if_known, weights))

    def make() -> Strided:
        return new_constant(device, function(*map(constant_values, weights)))

    key, memory = (function, *map(address_of, real)), memory_of(real[0])
    if memory is None or None in key:
        return make()
    values = memory.derived.kept(key, real[0], lambda: Constant(device, make().buffer.values)).tensor
    return Strided(Symbol(device, layout := operand_of(values), values), layout)


def per_filter(tensor: Tensor) -> Tensor | None:
    """An operand that is viewed as y, as one row; or None if it varies between pixels."""
    if type(tensor) is not Strided:
        return tensor
    *others, step = steps(tensor)
    if any(others):
        return None
    return tensor.viewed(Operand(tensor.shape[-1:], tensor.dtype, (step,)), tensor.offset)


def as_line(expression: Expr, inputs: Sequence[Line]) -> Line | None:
    """The expression as ``gain * convolution + shift``, if it is of that form."""

    def visit(node: Expr, args: Sequence[Line | None]) -> Line | None:
        if not node.args:
            return inputs[node.position] if node.op == "input" else (None, float(node.value))
        if node.op == "cast" or None in args:
            return args[0] if node.op == "cast" else None
        (a, b), (c, d) = args[0], args[-1]  # type: ignore[misc]
        if node.op in ("add", "subtract"):
            sign = 1 if node.op == "add" else -1
            gain = a if c is None else sign * c + (0 if a is None else a)
            return gain, b + sign * d
        if node.op == "multiply" and (a is None or c is None):
            if a is None:
                return (None if c is None else c * b), b * d
            return a * d, b * d
        if node.op == "divide" and c is None:
            return (None if a is None else np.divide(a, d)), np.divide(b, d)
        return None

    with np.errstate(all="ignore"):
        return expression.fold(visit)


def bias_rows(conv: Node) -> HostArray | None:
    problem = convolution_of(conv)
    if problem.bias is None:
        return np.zeros((1, problem.filters), problem.result.dtype)
    if not is_known(conv.inputs[2]):
        return None
    return constant_values(conv.inputs[2]).astype(problem.result.dtype).reshape(-1, problem.filters)


def with_bias(conv: Node, bias: Strided) -> Node:
    x, (w, *_), residual = convolution_of(conv).sorted_inputs(conv.inputs)
    return replace(
        conv, problem=replace(convolution_of(conv), bias=operand_of(bias)), inputs=[x, w, bias, *residual]
    )


def _rows(operands: Sequence[Tensor | None]) -> list[Tensor] | None:
    """The operands other than the convolution, if each has one value for each filter."""
    rows = [per_filter(x) for x in operands if x is not None]
    found = [row for row in rows if row is not None]
    return found if len(found) == len(rows) else None


def into_bias(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    """A row that is added to a layer whose weights are arguments too, and so are packed on every call anyway."""
    problem, rows = convolution_of(conv), _rows(operands)
    is_sum = (
        expression.op == "add" and {arg.payload for arg in expression.args} == {0, 1} and len(operands) == 2
    )
    is_bare = problem.epilogue.activation is None and problem.bias is None and not problem.keeps_weights
    return with_bias(conv, rows[0]) if is_sum and is_bare and rows and type(rows[0]) is Strided else None


def _can_be_scaled(conv: Node, gain: HostArray) -> bool:
    """Whether each filter has weights of its own, which would stay clear of both ends of their dtype's range."""
    problem, w = convolution_of(conv), conv.inputs[1]
    if not problem.keeps_weights or w.dtype != problem.result.dtype or not w.size or repeats_elements(w):
        return False
    if (memory := memory_of(real_if_known(w))) is not None and memory.packings:
        return False  # a model has packed them as they are, and one copy is enough
    filters = constant_values(weights_of(conv))
    return stays_in_range(filters, tuple(range(problem.filter_axes, filters.ndim)), gain)


def stays_in_range(filters: HostArray, within: tuple[int, ...], gain: HostArray) -> bool:
    """Whether weights can take a gain for each filter. `within` are the axes of one filter."""
    limits, gain = np.finfo(filters.dtype), gain.ravel().astype(float64)
    with np.errstate(all="ignore"):
        largest = np.maximum(filters.max(within), -filters.min(within)).ravel() * np.abs(gain)
    return bool(
        32 * limits.tiny <= largest.max() <= limits.max / 2 and 2.0**-100 < np.abs(gain).max() < 2.0**100
    )


def into_weights(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    """A constant scale and shift for each filter, such as batch norm's."""
    problem, rows = convolution_of(conv), _rows(operands)
    if problem.epilogue.activation is not None or rows is None or not all(map(is_known, rows)):
        return None
    shifts = (constant_values(row).astype(float64) for row in rows)
    line = as_line(expression, [(1.0, 0.0) if x is None else (None, next(shifts)) for x in operands])
    if line is None or line[0] is None or (bias := bias_rows(conv)) is None:
        return None
    gain, shift = (np.broadcast_to(part, problem.filters) for part in line)
    with np.errstate(all="ignore"):
        bias = (bias[0] * gain + shift).astype(problem.result.dtype)
        total = gain if conv.gain is None else gain * conv.gain
        scales = (gain != 1).any()
        if not np.isfinite(bias).all() or (scales and not _can_be_scaled(conv, total)):
            return None
    return with_bias(replace(conv, gain=total) if scales else conv, new_constant(conv.device, bias))
