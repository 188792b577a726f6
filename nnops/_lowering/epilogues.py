"""Has a convolution take over the map that follows it: in its weights, or else at the end of its kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, bool_, float32
from nnops._base.errors import UnsupportedError
from nnops._base.tensor import Strided, Tensor, same_elements
from nnops._core.convolution.epilogue import MAX_PARAMETERS, Epilogue
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.map.problem import Map
from nnops._lowering.graph import (
    Editor,
    Node,
    constant_values,
    copying,
    is_known,
    joined_names,
    new_constant,
)
from nnops._lowering.maps import is_small
from nnops._lowering.slices import gap_of
from nnops._lowering.views import followed, reads_in_order, steps
from nnops._lowering.weights import bias_rows, convolution_of, into_bias, into_weights, per_filter, with_bias
from nnops._runtime.choice import candidates
from nnops._runtime.devices import CPU

_MAX_VECTORS = 4


def _varies(row: Tensor | None) -> bool:
    return type(row) is Strided and any(steps(row))


def _best_algorithm(conv: Node) -> object:
    try:
        return candidates(conv.device, conv.problem)[0].algorithm
    except UnsupportedError:
        return None


def estimated_cost(node: Node) -> float:
    algorithm, config = candidates(node.device, node.problem)[0]
    return algorithm.cost(node.problem, config)


def stays_fast(conv: Node, fused: Node) -> bool:
    """Whether it keeps its algorithm or, on a device, gets one that costs less than a further pass would."""
    if (best := _best_algorithm(fused)) is _best_algorithm(conv):
        return True
    if best is None or conv.device is CPU:
        return False
    return estimated_cost(fused) <= estimated_cost(conv) + estimated_cost(copying(conv.out, conv.out))


def _working_dtype(conv: Node) -> DType:
    """That of the epilogue. A quantized layer's sums have become float32 by then."""
    problem = convolution_of(conv)
    return float32 if problem.quants else problem.sum_dtype(conv.device._backend.has_float64)


def _into_kernel(conv: Node, expression: Expr, operands: Sequence[Tensor | None]) -> Node | None:
    problem, backend = convolution_of(conv), conv.device._backend
    dtype, working = problem.result.dtype, _working_dtype(conv)
    rows = [None if x is None else per_filter(x) for x in operands]
    scalars = {i: row for i, row in enumerate(rows) if row is not None and is_known(row) and not _varies(row)}
    vectors = {
        i: row
        for i, row in enumerate(rows)
        if row is not None and _varies(row) and is_known(row) and row.dtype == dtype
    }
    arrays = [x for i, x in enumerate(operands) if x is not None and i not in scalars and i not in vectors]
    residuals: list[Any] = [*problem.sorted_inputs(conv.inputs)[2], *arrays][:1]
    is_residual = problem.plane == 1 and all(
        type(x) is Strided
        and x.dtype == dtype
        and x.shape == problem.y.shape
        and gap_of(x, problem) is not None
        and same_elements(x, residuals[0])
        for x in arrays
    )
    old = problem.epilogue
    count = old.vectors + len(vectors)
    if (arrays and not is_residual) or count > _MAX_VECTORS:
        return None
    if problem.quants is not None:
        if count or (arrays and not (problem.is_pointwise and problem.groups == 1)):
            return None
        problem = replace(problem, quants=problem.quants._replace(residual=dtype if residuals else None))
    elif (count or arrays) and type(problem) is not Convolution:
        return None

    # A scalar becomes one more parameter, unless it is NaN.
    named = {i: constant(constant_values(row).flat[0], working) for i, row in scalars.items()}
    lifted = [i for i, number in named.items() if not np.isnan(number.value)]
    del lifted[MAX_PARAMETERS - len(old.parameters(working)) :]
    constants = *old.parameters(working), *(named[i] for i in lifted)
    new = Epilogue(None, constants, count)
    if residuals:
        new = replace(
            new, residual_channels=residuals[0].shape[-1], residual_gap=gap_of(residuals[0], problem) or 0
        )
    inputs = [placeholder(position, working) for position in range(new.operands + len(constants))]
    own, residual, parameters = inputs[: 1 + count], inputs[new.operands - 1], inputs[new.operands :]
    before = old.formula(working).of(*own[: 1 + old.vectors], *[residual] * old.has_residual, *parameters)
    named |= zip(vectors, own[1 + old.vectors :], strict=True)
    named |= zip(lifted, parameters[len(constants) - len(lifted) :], strict=True)
    terms = [before if x is None else named.get(i, residual) for i, x in enumerate(operands)]
    floats = {node.dtype: working for node in expression.nodes() if node.dtype.kind == "f"}
    activation = expression.retyped(floats).of(*terms)
    if not is_small(activation) or not backend.can_fuse(activation):
        return None

    fused = replace(conv, problem=problem)
    if vectors:
        if (bias := bias_rows(conv)) is None:
            return None
        fused = with_bias(
            conv, new_constant(conv.device, np.vstack([bias, *map(constant_values, vectors.values())]))
        )
    x, weights, _ = convolution_of(fused).sorted_inputs(fused.inputs)
    with_epilogue = replace(convolution_of(fused), epilogue=replace(new, activation=activation))
    fused = replace(fused, problem=with_epilogue, inputs=[x, *weights, *residuals])
    is_as_general = (count, new.has_residual) == (old.vectors, old.has_residual) and not problem.quants
    return fused if is_as_general or stays_fast(conv, fused) else None


def _absorbed(conv: Node, node: Node, view: Strided) -> Node | None:
    """`node` is a map, which reads the convolution's result as `view`."""
    assert type(node.problem) is Map
    problem, expression, out = convolution_of(conv), node.problem.expression, node.out
    dtype, working = problem.result.dtype, _working_dtype(conv)
    stays_float = all(
        n.dtype in (dtype, working) or (n.dtype == bool_ and n.args and n.op != "cast")
        for n in expression.nodes()
    )
    if not (reads_in_order(view, out) and stays_float and out.dtype == dtype) or out.buffer in node.reads:
        return None
    operands: list[Tensor | None] = []  # viewed as y; None stands for the convolution
    for x in node.inputs:
        if type(x) is not Strided or same_elements(x, view):
            operands.append(None if type(x) is Strided else x)
        elif x.buffer is view.buffer or not (as_y := followed(view.viewed(problem.y, 0), view, x)):
            return None
        else:
            operands.append(as_y)
    ways = [_into_kernel] if problem.quants else [into_weights, into_bias, _into_kernel]
    fused = next(filter(None, (way(conv, expression, operands) for way in ways)), None)
    return fused and replace(
        fused, operator=joined_names(conv, node), outs=[out.viewed(problem.result, out.offset)]
    )


def absorb_maps(editor: Editor, node: Node) -> bool:
    if type(node.problem) is not Map:
        return False
    sources = [(source, view) for view in node.inputs if (source := editor.private_source(view))]
    for conv, view in sorted(sources, key=lambda pair: -editor.order[pair[0]]):
        is_float = isinstance(conv.problem, Convolution) and view.dtype.kind == "f"
        if is_float and (fused := _absorbed(conv, node, view)):
            editor.become(node, fused, conv)
            return True
    return False
