"""Rewrites around quantized layers. None changes a bit of any result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, extremes, int32
from nnops._base.tensor import Strided, Symbol, Tensor, operand_of
from nnops._core.backend import WeightedPlan
from nnops._core.convolution.epilogue import MAX_PARAMETERS, Epilogue
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.quantized import with_x_stored_as
from nnops._core.convolution.requantization import integer_epilogue
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.map.problem import Map
from nnops._core.quantization import stored_as
from nnops._core.resample.problem import Resample
from nnops._lowering.epilogues import best_algorithm
from nnops._lowering.graph import Editor, Graph, Node, is_whole, joined_names, mapping
from nnops._lowering.views import followed, is_alike, steps
from nnops._lowering.weights import convolution_of
from nnops._runtime.dispatch import planned

_CHEAP = ("add", "subtract", "multiply", "maximum", "minimum", "bitwise_and", "right_shift")
_WORD = 4  # bytes


def _layer(node: Node) -> Convolution | None:
    problem = node.problem
    return problem if type(problem) is Convolution and problem.quants is not None else None


def _reading_wider(expression: Expr, inputs: Mapping[int, Expr]) -> Expr:
    """The expression with these in place of some inputs. They have the same values, in other dtypes."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        source = node.args[0] if node.op == "cast" else node
        if source.op == "input" and source.position in inputs:
            return inputs[source.position].astype(node.dtype)
        return replace(node, args=tuple(args))

    return expression.fold(visit)  # type: ignore[arg-type]


class _Storage:
    """A symbol of bytes in another dtype: widened, or moved by 128 to the other sign."""

    def __init__(self, old: Symbol, dtype: DType) -> None:
        self._old, self._dtype = old, dtype
        self.symbol = Symbol(old.device, old.layout._replace(dtype=dtype))
        self._shift = extremes(dtype)[0] - extremes(old.layout.dtype)[0] if dtype.itemsize == 1 else 0

    def _holds(self, tensor: Tensor) -> bool:
        return type(tensor) is Strided and tensor.buffer is self._old

    def _view(self, tensor: Strided) -> Strided:
        if not self._holds(tensor):
            return tensor
        return Strided(self.symbol, operand_of(tensor)._replace(dtype=self._dtype), tensor.offset)

    def _stored(self, value: Expr) -> Expr:
        return (value.astype(int32) + self._shift if self._shift else value).astype(self._dtype)

    def _loaded(self, position: int) -> Expr:
        value = placeholder(position, self._dtype)
        return value.astype(int32) - self._shift if self._shift else value

    def adapted(self, node: Node) -> Node | None:
        """A node that reads or writes the symbol, if it can do so in the new dtype."""
        problem, writes = node.problem, any(map(self._holds, node.outs))
        reads = [position for position, x in enumerate(node.inputs) if self._holds(x)]
        new = replace(node, inputs=list(map(self._view, node.inputs)), outs=list(map(self._view, node.outs)))
        if type(problem) is Map:
            expression = _reading_wider(problem.expression, {i: self._loaded(i) for i in reads})
            return mapping(new, self._stored(expression) if writes else expression, new.inputs, new.out)
        result = problem.result._replace(dtype=self._dtype) if writes else problem.result
        if type(problem) is Resample:
            formula, x_dtype = problem.formula, self._dtype if reads else problem.x_dtype
            term = _reading_wider(formula.term, {i: self._loaded(i) for i in reads})
            formula = formula._replace(
                term=term, finish=self._stored(formula.finish) if writes else formula.finish
            )
            return replace(new, problem=replace(problem, result=result, x_dtype=x_dtype, formula=formula))
        layer, last = _layer(node), len(node.inputs) - 1
        if layer is None or not {*reads} <= {0, last * layer.has_residual}:
            return None
        layer = with_x_stored_as(layer, self._dtype) if 0 in reads else layer
        layer = self._with_residual(layer) if last in reads else layer
        return replace(new, problem=self._with_result(layer) if writes else layer)

    def _with_residual(self, layer: Convolution) -> Convolution:
        assert layer.quants is not None
        formula = _reading_wider(layer.epilogue.formula(int32), {1: self._loaded(1)})
        epilogue = replace(layer.epilogue, activation=formula)
        return replace(layer, epilogue=epilogue, quants=layer.quants._replace(residual=self._dtype))

    def _with_result(self, layer: Convolution) -> Convolution:
        assert layer.quants is not None
        result, y = (operand._replace(dtype=self._dtype) for operand in (layer.result, layer.y))
        if not isinstance(formula := layer.epilogue.activation, Expr):
            quants = layer.quants._replace(out=layer.quants.out and stored_as(layer.quants.out, self._dtype))
            return replace(layer, result=result, y=y, quants=quants)
        epilogue = replace(layer.epilogue, activation=self._stored(formula).astype(int32))
        return replace(layer, result=result, y=y, epilogue=epilogue)


def _wanted_dtype(node: Node) -> DType | None:
    plan = planned(node.device, node.problem).plan if _layer(node) else None
    return plan.x_dtype if isinstance(plan, WeightedPlan) else None


def store_as_read(graph: Graph) -> None:
    """Dot products take bytes of one sign, or int16. A layer whose input is stored so needn't convert it first."""
    editor = Editor(graph)
    for symbol in dict.fromkeys(node.inputs[0].buffer for node in graph.nodes if _layer(node)):
        if symbol in editor.visible or symbol.values is not None:
            continue
        dtype, users = symbol.layout.dtype, editor.readers[symbol] | editor.writers[symbol]
        wanted = {_wanted_dtype(node) or dtype for node in editor.readers[symbol]} - {dtype}
        views = (x for node in users for x in (*node.inputs, *node.outs) if type(x) is Strided)
        if len(wanted) == 1 and all(x.dtype == dtype for x in views if x.buffer is symbol):
            storage = _Storage(symbol, wanted.pop())
            changes = {node: storage.adapted(node) for node in users}
            for node, new in changes.items() if all(changes.values()) else ():
                editor.become(node, new or node)
            if symbol in graph.assembled:
                graph.assembled.add(storage.symbol)


def _with_formula(conv: Node, node: Node, view: Strided) -> Node | None:
    """`node` is a map of int32, which reads the layer's result as `view`, and at most one more array."""
    layer, out = convolution_of(conv), node.out
    assert layer.quants is not None
    assert type(node.problem) is Map
    quants = layer.quants
    old = None if quants.out is None else integer_epilogue(layer.epilogue, quants.out)
    keeps_order = is_whole(view) and is_alike(view, out) and min(steps(view), default=0) >= 0
    if old is None or old.has_residual or not keeps_order or out.buffer in node.reads:
        return None
    arrays = [x for x in node.inputs if type(x) is Strided and x is not view]
    residuals = [followed(view.viewed(layer.y, 0), view, x) for x in arrays]
    has_whole_words = layer.filters % _WORD == 0 and layer.groups == 1 and quants.x.dtype.itemsize == 1
    for x in residuals:
        fits = x and x.buffer is not view.buffer and layer.plane == 1 and is_alike(x, Strided(None, layer.y))
        if not (fits and has_whole_words and layer.sum_dtype() == int32 and len(residuals) == 1):
            return None

    constants, first = list(old.constants), 1 + len(residuals)
    parameters = (placeholder(first + i, int32) for i in range(len(constants)))
    inputs = {}
    for position, x in enumerate(node.inputs):
        if type(x) is Strided:
            inputs[position] = (
                old.formula(int32).of(placeholder(0, int32), *parameters)
                if x is view
                else placeholder(1, int32)
            )
        else:
            inputs[position] = placeholder(first + len(constants), int32)
            constants.append(constant(x, int32))
    formula = _reading_wider(node.problem.expression, inputs).astype(int32)
    fused = replace(
        layer,
        result=layer.result._replace(dtype=out.dtype),
        y=layer.y._replace(dtype=out.dtype),
        epilogue=Epilogue(formula, tuple(constants), residual_channels=layer.filters * len(residuals)),
        quants=quants._replace(residual=arrays[0].dtype if arrays else None),
    )
    operands: dict[str, Any] = dict(
        inputs=[*conv.inputs, *residuals], outs=[out.viewed(fused.result, out.offset)]
    )
    new = replace(conv, operator=joined_names(conv, node), problem=fused, **operands)
    return new if len(constants) <= MAX_PARAMETERS and best_algorithm(new) is best_algorithm(conv) else None


def _is_cheap_in_integers(node: Node) -> bool:
    if type(node.problem) is not Map or node.out.dtype.itemsize > 2:
        return False
    parts = list(node.problem.expression.nodes())
    operations = [part for part in parts if part.args and part.op != "cast"]
    return (
        all(part.dtype.kind in "iu" and np.can_cast(part.dtype, int32) for part in parts)
        and all(part.op in _CHEAP and part.dtype == int32 for part in operations)
        and bool(operations)
    )


def absorb_integer_maps(editor: Editor, node: Node) -> bool:
    """Have a quantized layer take over a map of its integers, such as the sum with a residual."""
    sources = [(conv, x) for x in node.inputs if (conv := editor.private_source(x)) and _layer(conv)]
    for conv, view in sorted(sources, key=lambda pair: -editor.order[pair[0]]):
        if _is_cheap_in_integers(node) and (fused := _with_formula(conv, node, view)):
            editor.become(node, fused, conv)
            break
    return False
