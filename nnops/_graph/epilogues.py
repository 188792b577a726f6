"""Folds the map that follows a convolution into its weights, or else into the end of its kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._core.activations import epilogue
from nnops._core.convolution import Convolution
from nnops._core.dtypes import bool_, float64, widened
from nnops._core.elementwise import Map
from nnops._core.errors import UnsupportedError
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.operand import Operand
from nnops._core.tensor import HostArray, Strided, Tensor, operand_of, same_elements
from nnops._graph.graph import (
    Editor,
    Node,
    constant_values,
    is_known,
    is_whole,
    joined_names,
    mapping,
    new_constant,
)
from nnops._graph.maps import is_small
from nnops._graph.views import followed, is_alike, repeats_elements, steps
from nnops._runtime.choice import candidates

_MAX_VECTORS = 4
Line = tuple[Any, Any]  # gain and shift; the gain is None if the convolution has no part in it


def _problem(node: Node) -> Convolution:
    assert isinstance(node.problem, Convolution)
    return node.problem


def _per_filter(tensor: Tensor) -> Tensor | None:
    """An operand that is viewed as y, as one row; or None if it varies between pixels."""
    if type(tensor) is not Strided:
        return tensor
    *others, step = steps(tensor)
    return (
        None
        if any(others)
        else tensor.viewed(Operand(tensor.shape[-1:], tensor.dtype, (step,)), tensor.offset)
    )


def _varies(row: Tensor | None) -> bool:
    return type(row) is Strided and any(steps(row))


def _line(expression: Expr, inputs: Sequence[Line]) -> Line | None:
    def visit(node: Expr, args: Sequence[Line | None]) -> Line | None:
        if not node.args:
            return inputs[node.position] if node.op == "input" else (None, float(node.value))
        if node.op == "cast" or None in args:
            return args[0] if node.op == "cast" else None
        (a, b), (c, d) = args[0], args[-1]  # type: ignore[misc]
        if node.op in ("add", "subtract"):
            sign = 1 if node.op == "add" else -1
            return a if c is None else sign * c + (0 if a is None else a), b + sign * d
        if node.op == "multiply" and (a is None or c is None):
            return None if a is c else c * b if a is None else a * d, b * d
        if node.op == "divide" and c is None:
            return None if a is None else np.divide(a, d), np.divide(b, d)
        return None

    with np.errstate(all="ignore"):
        return expression.fold(visit)


def _bias_rows(conv: Node) -> HostArray | None:
    problem = _problem(conv)
    if problem.bias is None:
        return np.zeros((1, problem.filters), problem.result.dtype)
    return (
        constant_values(conv.inputs[2]).astype(problem.result.dtype).reshape(-1, problem.filters)
        if is_known(conv.inputs[2])
        else None
    )


def _with_bias(conv: Node, bias: Strided) -> Node:
    x, (w, *_), residual = _problem(conv).sorted_inputs(conv.inputs)
    return replace(
        conv, problem=replace(_problem(conv), bias=operand_of(bias)), inputs=[x, w, bias, *residual]
    )


def _rows(operands: Sequence[Tensor | None]) -> list[Tensor] | None:
    """The operands other than the convolution, if each has one value for each filter."""
    rows = [_per_filter(x) for x in operands if x is not None]
    return None if any(row is None for row in rows) else rows


def _into_bias(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    """A row that is added to a layer whose weights are arguments too, and so are packed on every call anyway."""
    problem, rows = _problem(conv), _rows(operands)
    is_sum = (
        expression.op == "add" and {arg.payload for arg in expression.args} == {0, 1} and len(operands) == 2
    )
    is_bare = problem.activation is None and problem.bias is None and not problem.keeps_weights
    return _with_bias(conv, rows[0]) if is_sum and is_bare and rows and type(rows[0]) is Strided else None


def _can_be_scaled(conv: Node, gain: HostArray) -> bool:
    """Whether each filter has weights of its own, which would stay clear of both ends of their dtype's range."""
    problem, w = _problem(conv), conv.inputs[1]
    if not problem.keeps_weights or w.dtype != problem.result.dtype or not w.size or repeats_elements(w):
        return False
    filters, limits = constant_values(w.viewed(problem.w, w.offset)), np.finfo(w.dtype)
    within = tuple(range(1 if type(problem) is Convolution else 2, filters.ndim))
    largest = np.maximum(filters.max(within), -filters.min(within)).ravel() * np.abs(gain)
    return bool(
        32 * limits.tiny <= largest.max() <= limits.max / 2 and 2.0**-100 < np.abs(gain).max() < 2.0**100
    )


def _into_weights(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    """A constant scale and shift for each filter, such as batch norm's."""
    problem, rows = _problem(conv), _rows(operands)
    if problem.activation is not None or rows is None or not all(map(is_known, rows)):
        return None
    shifts = (constant_values(row).astype(float64) for row in rows)
    line = _line(expression, [(1.0, 0.0) if x is None else (None, next(shifts)) for x in operands])
    if line is None or line[0] is None or (bias := _bias_rows(conv)) is None:
        return None
    gain, shift = (np.broadcast_to(part, problem.filters) for part in line)
    with np.errstate(all="ignore"):
        bias = (bias[0] * gain + shift).astype(problem.result.dtype)
        total = gain if conv.gain is None else gain * conv.gain
        scales = (gain != 1).any()
        if not np.isfinite(bias).all() or (scales and not _can_be_scaled(conv, total)):
            return None
    return _with_bias(replace(conv, gain=total) if scales else conv, new_constant(conv.device, bias))


def _best_algorithm(conv: Node) -> object:
    try:
        return candidates(conv.device, conv.problem)[0].algorithm
    except UnsupportedError:
        return None


def _into_kernel(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    problem, backend = _problem(conv), conv.device._backend
    dtype, working = problem.result.dtype, problem.sum_dtype(backend.has_float64)
    rows = [None if x is None else _per_filter(x) for x in operands]
    scalars = {i for i, row in enumerate(rows) if row is not None and is_known(row) and not _varies(row)}
    vectors = {
        i: row
        for i, row in enumerate(rows)
        if row is not None and _varies(row) and is_known(row) and row.dtype == dtype
    }
    arrays = [x for i, x in enumerate(operands) if x is not None and i not in scalars and i not in vectors]
    residuals = [*problem.sorted_inputs(conv.inputs)[2], *arrays][:1]
    is_residual = problem.plane == 1 and all(
        x.dtype == dtype and is_alike(x, Strided(None, problem.y)) and same_elements(x, residuals[0])
        for x in arrays
    )
    count = problem.vectors + len(vectors)
    if (
        (arrays and not is_residual)
        or count > _MAX_VECTORS
        or ((count or arrays) and type(problem) is not Convolution)
    ):
        return None

    *own, residual = (placeholder(position, working) for position in range(2 + count))
    before = epilogue(problem.activation, working).of(*own[: 1 + problem.vectors], residual)
    named = {i: constant(constant_values(rows[i]).flat[0], working) for i in scalars}
    named |= zip(vectors, own[1 + problem.vectors :], strict=True)
    terms = [before if x is None else named.get(i, residual) for i, x in enumerate(operands)]
    floats = {node.dtype: working for node in expression.nodes() if node.dtype.kind == "f"}
    activation = expression.retyped(floats).of(*terms)
    if not is_small(activation) or not backend.can_fuse(activation):
        return None

    fused = conv
    if vectors:
        if (bias := _bias_rows(conv)) is None:
            return None
        fused = _with_bias(
            conv, new_constant(conv.device, np.vstack([bias, *map(constant_values, vectors.values())]))
        )
    x, weights, _ = _problem(fused).sorted_inputs(fused.inputs)
    channels = residuals[0].shape[-1] if residuals else 0
    new = replace(_problem(fused), activation=activation, vectors=count, residual_channels=channels)
    fused = replace(fused, problem=new, inputs=[x, *weights, *residuals])
    is_as_general = (count, new.has_residual) == (problem.vectors, problem.has_residual)
    return fused if is_as_general or _best_algorithm(fused) is _best_algorithm(conv) else None


def _absorbed(conv: Node, node: Node, view: Strided) -> Node | None:
    """`node` is a map, which reads the convolution's result as `view`."""
    assert type(node.problem) is Map
    problem, expression, out = _problem(conv), node.problem.expression, node.out
    dtype, working = problem.result.dtype, problem.sum_dtype(conv.device._backend.has_float64)
    keeps_order = is_whole(view) and is_alike(view, out) and min(steps(view), default=0) >= 0
    stays_float = all(
        n.dtype in (dtype, working) or (n.dtype == bool_ and n.args and n.op != "cast")
        for n in expression.nodes()
    )
    if not (keeps_order and stays_float and out.dtype == dtype) or out.buffer in node.reads:
        return None
    operands: list[Tensor | None] = []  # viewed as y; None stands for the convolution
    for x in node.inputs:
        if type(x) is not Strided or same_elements(x, view):
            operands.append(None if type(x) is Strided else x)
        elif x.buffer is view.buffer or not (as_y := followed(view.viewed(problem.y, 0), view, x)):
            return None
        else:
            operands.append(as_y)
    ways = (way(conv, expression, operands) for way in (_into_weights, _into_bias, _into_kernel))
    fused = next(filter(None, ways), None)
    return fused and replace(
        fused, operator=joined_names(conv, node), outs=[out.viewed(problem.result, out.offset)]
    )


def make_map(editor: Editor, node: Node) -> bool:
    """A depthwise layer with one tap is a scale and a shift, which its neighbours can take over."""
    if (
        type(problem := node.problem) is not Convolution
        or not problem.is_pointwise
        or problem.quants is not None
    ):
        return False
    (x, w, *bias), y, dtype = node.inputs, node.out.viewed(problem.y, node.out.offset), problem.result.dtype
    if (
        problem.groups != problem.filters
        or x.shape != y.shape
        or problem.algorithm != "auto"
        or dtype.kind != "f"
    ):
        return False
    rows = [w.viewed(problem.w.split(problem.filters), w.offset), *bias]
    inputs = [x, *(row.viewed(operand_of(row).broadcast(y.shape), row.offset) for row in rows)]
    value, gain, *shift = (
        placeholder(i, a.dtype).astype(dtype).astype(widened(dtype)) for i, a in enumerate(inputs)
    )
    expression = epilogue(problem.activation, widened(dtype)).of(sum(shift, value * gain)).astype(dtype)
    editor.become(node, mapping(node, expression, inputs, y))
    return False


def absorb_maps(editor: Editor, node: Node) -> bool:
    if type(node.problem) is not Map:
        return False
    sources = [(source, view) for view in node.inputs if (source := editor.private_source(view))]
    for conv, view in sorted(sources, key=lambda pair: -editor.order[pair[0]]):
        is_float = (
            isinstance(conv.problem, Convolution) and conv.problem.quants is None and view.dtype.kind == "f"
        )
        if is_float and (fused := _absorbed(conv, node, view)):
            editor.become(node, fused, conv)
            return True
    return False
