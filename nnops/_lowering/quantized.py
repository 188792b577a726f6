"""Rewrites around quantized layers. None changes a bit of any result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, extremes, int32
from nnops._base.tensor import HostArray, Strided, Symbol, Tensor, operand_of
from nnops._core.backend import WeightedPlan
from nnops._core.convolution.epilogue import MAX_PARAMETERS, Epilogue
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.quantized import with_x_stored_as
from nnops._core.convolution.requantization import Table, integer_epilogue
from nnops._core.expression import Expr, constant, placeholder
from nnops._core.map.effort import effort
from nnops._core.map.problem import Map, array_function
from nnops._core.map.table import ENTRIES, MIN_EFFORT, every_byte, is_byte, looked_up
from nnops._core.quantization import stored_as
from nnops._core.resample.problem import Resample
from nnops._lowering.epilogues import stays_fast
from nnops._lowering.graph import (
    Editor,
    Graph,
    Node,
    constant_values,
    is_known,
    joined_names,
    mapping,
)
from nnops._lowering.views import followed, is_alike, reads_in_order, steps
from nnops._lowering.weights import convolution_of
from nnops._runtime.devices import CPU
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
            if self._dtype.itemsize > 1 and any(part.op == "look_up" for part in problem.expression.nodes()):
                return None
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
        if writes and layer.quants and layer.quants.table and self._dtype.itemsize > 1:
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
        if table := layer.quants.table:
            table = table._replace(entries=bytes(entry ^ 128 for entry in table.entries))
            return replace(layer, result=result, y=y, quants=layer.quants._replace(table=table))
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
            editor.change_all({node: storage.adapted(node) for node in users})
            if symbol in graph.assembled:
                graph.assembled.add(storage.symbol)


def _keeps_order(node: Node, view: Strided) -> bool:
    return reads_in_order(view, node.out) and node.out.buffer not in node.reads


def _in_place_of_both(conv: Node, node: Node, layer: Convolution, *residuals: Any) -> Node | None:
    """`layer` does the work of the map `node` too. It must not need another algorithm for that."""
    result, y = (operand._replace(dtype=node.out.dtype) for operand in (layer.result, layer.y))
    new = replace(
        conv, operator=joined_names(conv, node), problem=replace(layer, result=result, y=y),
        inputs=[*conv.inputs, *residuals], outs=[node.out.viewed(result, node.out.offset)],
    )  # fmt: skip
    return new if stays_fast(conv, new) else None


def _residual_gap(x: Strided, layer: Convolution) -> int | None:
    """A row that serves every pixel, as a bias does, is a residual that steps back to its start."""
    if is_alike(x, Strided(None, layer.y)):
        return 0
    *outer, inner = steps(x)
    return -layer.filters if inner == 1 and not any(outer) else None


def _with_formula(conv: Node, node: Node, view: Strided) -> Node | None:
    """`node` is a map of int32, which reads the layer's result as `view`, and at most one more array."""
    layer = convolution_of(conv)
    assert layer.quants is not None
    assert type(node.problem) is Map
    quants = layer.quants
    old = None if quants.out is None else integer_epilogue(layer.epilogue, quants.out)
    if old is None or old.has_residual or quants.table or not _keeps_order(node, view):
        return None
    arrays = [x for x in node.inputs if type(x) is Strided and x is not view]
    residuals = [followed(view.viewed(layer.y, 0), view, x) for x in arrays]
    has_whole_words = layer.filters % _WORD == 0 and layer.groups == 1 and quants.x.dtype.itemsize == 1
    gaps = [x and _residual_gap(x, layer) for x in residuals]
    for x, gap in zip(residuals, gaps, strict=True):
        fits = x and x.buffer is not view.buffer and layer.plane == 1 and gap is not None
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
    if len(constants) > MAX_PARAMETERS:
        return None
    epilogue = Epilogue(formula, tuple(constants), 0, layer.filters * len(gaps), sum(filter(None, gaps)))
    quants = quants._replace(residual=arrays[0].dtype if arrays else None)
    return _in_place_of_both(conv, node, replace(layer, epilogue=epilogue, quants=quants), *residuals)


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


def _as_table(node: Node) -> tuple[Strided, HostArray] | None:
    """The one array of bytes that a map's bytes depend on, and its results for each of their values."""
    problem = node.problem
    if type(problem) is not Map or node.device is not CPU or not is_byte(node.out.dtype):
        return None
    arrays = [x for x in node.inputs if type(x) is Strided and (not is_known(x) or any(steps(x)))]
    if len(arrays) != 1 or not is_byte(arrays[0].dtype) or effort(problem.expression) < MIN_EFFORT:
        return None
    values = [every_byte(x.dtype) if x is arrays[0] else constant_values(x).flat[0] for x in node.inputs]
    entries = array_function(list(map(operand_of, values)), problem.expression.of)
    planned(CPU, entries).plan.run(table := np.empty(ENTRIES, node.out.dtype), *values)
    return arrays[0], table


def make_table(editor: Editor, node: Node) -> bool:
    """A long formula of one byte becomes a look-up: at the end of the layer that makes the byte, if that can."""
    if not node.outs or not node.out.size or (found := _as_table(node)) is None:
        return False
    (x, table), conv = found, editor.private_source(found[0])
    layer = conv and _layer(conv)
    if conv and layer and layer.quants and not layer.quants.table and _keeps_order(node, x):
        layer = replace(layer, quants=layer.quants._replace(table=Table(x.dtype, table.tobytes())))
        if x.dtype == layer.result.dtype and (fused := _in_place_of_both(conv, node, layer)):
            editor.become(node, fused, conv)
            return False
    editor.become(node, mapping(node, looked_up(placeholder(0, x.dtype), table), [x], node.out))
    return False
