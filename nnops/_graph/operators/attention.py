"""Finds attention among a graph's nodes: a product, masks, a softmax and another product.

Exporters vary it too much for a table of patterns. So this walks back from each product through the steps that
`spelled_attention.py` can take over, and leaves it to that to see whether the shapes of a call allow it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnops._core.attention.problem import Zeroed
from nnops._graph.operators.graph import Graph, Node, Passing, Value
from nnops._graph.operators.matching import scalar
from nnops._graph.operators.outlines import shape_without
from nnops._graph.operators.spelled_attention import SpelledAttention, Step

_MAX_STEPS = 8  # between two of the main nodes


def _is_factor(value: Value | None, makers: dict[Value | None, Node]) -> bool:
    """Whether it looks like one number. A root of the depth has no known shape if the depth is open."""
    if value is None:
        return False
    if value.shape is not None and None not in value.shape:
        return math.prod(value.shape) == 1  # type: ignore[arg-type]
    return value in makers and makers[value].kind == "sqrt"


def _is_harmless_cast(node: Node, dtype_size: int) -> bool:
    """To a float that is no narrower than the attention's result, of `dtype_size` bytes."""
    dtype = node.outputs[0].dtype
    return node.kind == "cast" and dtype is not None and dtype.kind == "f" and dtype.itemsize >= dtype_size


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.makers: dict[Value | None, Node] = {
            y: x for x in graph.nodes if not x.is_constant for y in x.outputs
        }
        self._readers: dict[Value, set[Node | None]] = defaultdict(set)
        for node in graph.nodes:
            for value in node.reads() if node.kind != "shape" else ():
                self._readers[value].add(node)
        for value in graph.outputs:
            self._readers[value].add(None)

    def _kind(self, value: Value | None) -> str:
        return self.makers[value].kind if value in self.makers else ""

    def _scalings(self, node: Node) -> Iterator[Step]:
        for place in {"multiply": (0, 1), "divide": (0,)}.get(node.kind, ()):
            if _is_factor(node.inputs[1 - place], self.makers):
                yield Step(node, place)

    def _operand(self, value: Value | None, may_scale: bool) -> list[Step]:
        """The scalings, reshapes and swaps of the last two axes that lead to q, k or v."""
        steps: list[Step] = []
        while (node := self.makers.get(value)) and len(steps) < _MAX_STEPS:
            is_view = node.kind in ("reshape", "matrix_transpose")
            step = Step(node, 0) if is_view else next(self._scalings(node), None) if may_scale else None
            if step is None:
                break
            steps.append(step)
            value = step.source
        return steps[::-1]

    def _steps_to(self, node: Node, dtype_size: int) -> Iterator[Step]:
        """The ways in which a node might be a step from the first product to the softmax."""
        yield from self._scalings(node)
        if node.kind in ("reshape", "subtract") or _is_harmless_cast(node, dtype_size):
            yield Step(node, 0)
        if node.kind == "add":
            yield from (Step(node, 0), Step(node, 1))
        if node.kind == "where":
            yield from (
                Step(node, place) for place in (1, 2) if _is_factor(node.inputs[3 - place], self.makers)
            )

    def _scores(self, value: Value | None, dtype_size: int, most: int) -> tuple[Node, list[Step]] | None:
        """The first product, and the steps from there to this value."""
        if value is None or value not in self.makers or len(self._readers[value]) > 1:
            return None
        if (node := self.makers[value]).kind == "matmul":
            return node, []
        for step in self._steps_to(node, dtype_size) if most else ():
            if found := self._scores(step.source, dtype_size, most - 1):
                return found[0], [*found[1], step]
        return None

    def _softmax(self, value: Value | None, dtype_size: int) -> tuple[Node, list[Node], Zeroed] | None:
        """The softmax that gives these weights, and the casts and the guard against NaN that follow it."""
        after: list[Node] = []
        zeroed: Zeroed = "none"
        while value in self.makers and value is not None:
            node = self.makers[value]
            is_guarded = bool(after) and after[-1].kind == "where"  # then the test for NaN reads it too
            if len(self._readers[value]) > 1 + is_guarded:
                return None
            if node.kind == "softmax":
                return node, after, zeroed
            if _is_harmless_cast(node, dtype_size):
                value = node.inputs[0]
            elif node.kind == "where" and self._is_guard(node):
                after.append(self.makers[node.inputs[0]])
                value, zeroed = node.inputs[2], "nan"
            else:
                return None
            after.append(node)
        return None

    def _is_guard(self, node: Node) -> bool:
        """``where(isnan(x), 0, x)``."""
        test, zero, x = node.inputs
        is_zero = zero is not None and scalar(zero) == 0 and len(zero.shape or ()) <= 2
        return is_zero and self._kind(test) == "is_nan" and self.makers[test].inputs[0] is x

    def attention(self, last: Node) -> tuple[SpelledAttention, list[Node]] | None:
        """What ends in this product, and all the nodes that spell it."""
        dtype = last.outputs[0].dtype
        if dtype is None or dtype.kind != "f" or last.attributes["flips"][0]:
            return None
        if not (weights := self._softmax(last.inputs[0], dtype.itemsize)):
            return None
        softmax, after, zeroed = weights
        if not (scores := self._scores(softmax.inputs[0], dtype.itemsize, _MAX_STEPS)):
            return None
        first, steps = scores
        operands = [*(self._operand(x, True) for x in first.inputs), self._operand(last.inputs[1], False)]
        nodes = [*(step.node for run in (*operands, steps) for step in run), first, softmax, *after, last]
        return SpelledAttention(first, softmax, last, operands, steps, zeroed), nodes


def _joined(spelled: SpelledAttention, nodes: Sequence[Node]) -> Node:
    last = nodes[-1]
    passings = spelled.take_nodes(nodes)
    return replace(
        last, operator="attention", function=spelled, inputs=list(passings), passing=list(passings.values()),
        kind="attention", attributes=dict(operands=spelled.operands()), key=None,
    )  # fmt: skip


def join_attention(graph: Graph) -> Graph:
    """Nodes that only asked for the shape of the scores, or of repeated heads, get it without those being made."""
    nodes = [
        replace(node, graphs={name: join_attention(body) for name, body in node.graphs.items()})
        if node.graphs
        else node
        for node in graph.nodes
    ]
    if not any(node.kind == "softmax" for node in nodes):
        return Graph(graph.inputs, nodes, graph.outputs) if any(node.graphs for node in nodes) else graph
    finder, order = _Finder(graph), {node: position for position, node in enumerate(graph.nodes)}
    spared: dict[Value | None, Node] = {}
    for position, node in enumerate(nodes):
        if node.kind == "matmul" and not node.is_constant and (found := finder.attention(node)):
            spelling = sorted(set(found[1]), key=order.__getitem__)
            nodes[position] = _joined(found[0], spelling)
            spared |= {step.outputs[0]: step for step in spelling[:-1]}
    for position, node in enumerate(nodes):
        if node.kind == "shape" and node.inputs[0] in spared and node.passing[0] is Passing.AS_IT_IS:
            nodes[position] = shape_without(node, spared)
    return Graph(graph.inputs, nodes, graph.outputs)
