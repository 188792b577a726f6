"""Folds the map that follows a convolution into its weights, or else into the end of its kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._core.activations import epilogue
from nnops._core.convolution import Convolution
from nnops._core.dtypes import bool_, float16, float64, widened
from nnops._core.elementwise import Map
from nnops._core.errors import UnsupportedError
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.operand import Operand
from nnops._core.tensor import HostArray, Strided, Tensor, operand_of, same_elements
from nnops._graph.graph import (
    Editor,
    Node,
    is_known,
    is_whole,
    joined_names,
    mapping,
    new_constant,
    values_of,
)
from nnops._graph.maps import is_small
from nnops._graph.views import followed, is_alike, steps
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
        values_of(conv.inputs[2]).astype(problem.result.dtype).reshape(-1, problem.filters)
        if is_known(conv.inputs[2])
        else None
    )


def _with_bias(conv: Node, bias: Strided) -> Node:
    x, (w, *_), residual = _problem(conv).sorted_inputs(conv.inputs)
    return replace(
        conv, problem=replace(_problem(conv), bias=operand_of(bias)), inputs=[x, w, bias, *residual]
    )


def _into_weights(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    """A scale and a shift for each filter, such as batch norm's. Among the operands, None is the convolution."""
    problem, rows = _problem(conv), [x if x is None else _per_filter(x) for x in operands]
    others: list[Tensor] = [row for row, x in zip(rows, operands, strict=True) if x is not None]
    if problem.activation is not None or any(row is None for row in others):
        return None
    if not all(map(is_known, others)):
        is_sum = (
            expression.op == "add" and {arg.payload for arg in expression.args} == {0, 1} and len(rows) == 2
        )
        if not is_sum or problem.bias is not None:
            return None
        return _with_bias(replace(conv, problem=replace(problem, keeps_weights=False)), others[0])
    line = _line(
        expression, [(1.0, 0.0) if row is None else (None, values_of(row).astype(float64)) for row in rows]
    )
    if line is None or line[0] is None or (bias := _bias_rows(conv)) is None:
        return None
    dtype, (gain, shift) = problem.result.dtype, (np.broadcast_to(part, problem.filters) for part in line)
    with np.errstate(all="ignore"):
        bias, total = (bias[0] * gain + shift).astype(dtype), gain * (1 if conv.gain is None else conv.gain)
    # The new weights must stay far from both ends of their dtype's range.
    room = 2.0 ** (8 if dtype == float16 else 40)
    if not (np.isfinite(bias).all() and 1 / room <= np.abs(total).max() <= room):
        return None
    if (gain != 1).any():
        if not problem.keeps_weights or problem.w.dtype != dtype:
            return None
        conv = replace(conv, gain=total)
    return _with_bias(conv, new_constant(conv.device, bias))


def _best_algorithm(conv: Node) -> object:
    try:
        return candidates(conv.device, conv.problem)[0].algorithm
    except UnsupportedError:
        return None


def _into_kernel(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    problem, backend = _problem(conv), conv.device._backend
    dtype, working = problem.result.dtype, problem.sum_dtype(backend.has_float64)
    y = Strided(None, problem.y)
    vectors: list[Tensor] = []
    residuals = list(problem.sorted_inputs(conv.inputs)[2])
    kinds: list[Expr | int | str] = []  # a term, the number of a new vector, or which array it is
    for operand in operands:
        row = None if operand is None else _per_filter(operand)
        if operand is None:
            kinds.append("convolution")
        elif row is not None and is_known(row) and (type(row) is not Strided or not any(steps(row))):
            kinds.append(constant(values_of(row).flat[0], working))
        elif row is not None and is_known(row) and row.dtype == dtype:
            kinds.append(len(vectors))
            vectors.append(row)
        elif operand.dtype == dtype and problem.plane == 1 and is_alike(operand, y):
            kinds.append("residual")
            residuals += [operand] * (not residuals or not same_elements(residuals[0], operand))
        else:
            return None
    count = problem.vectors + len(vectors)
    if (
        len(residuals) > 1
        or count > _MAX_VECTORS
        or ((count or residuals) and type(problem) is not Convolution)
    ):
        return None

    residual, known = placeholder(1 + count, working), 1 + problem.vectors
    before = epilogue(problem.activation, working).of(
        *(placeholder(i, working) for i in range(known)), residual
    )
    arrays = dict(convolution=before, residual=residual)
    terms = [
        arrays[k] if isinstance(k, str) else placeholder(known + k, working) if isinstance(k, int) else k
        for k in kinds
    ]
    floats = {node.dtype: working for node in expression.nodes() if node.dtype.kind == "f"}
    activation = expression.retyped(floats).of(*terms)
    if not is_small(activation) or not backend.can_fuse(activation):
        return None

    fused = conv
    if vectors:
        if (bias := _bias_rows(conv)) is None:
            return None
        fused = _with_bias(conv, new_constant(conv.device, np.vstack([bias, *map(values_of, vectors)])))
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
    operands: list[Tensor | None] = []
    for x in node.inputs:
        if type(x) is not Strided or same_elements(x, view):
            operands.append(None if type(x) is Strided else x)
        elif x.buffer is view.buffer or not (as_y := followed(view.viewed(problem.y, 0), view, x)):
            return None
        else:
            operands.append(as_y)
    fused = _into_weights(conv, expression, operands) or _into_kernel(conv, expression, operands)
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
