"""Finds a pattern among the nodes that lead to a value, and rewrites a graph by a table of patterns.

A pattern is one of these:

- a name, such as ``"x"``: any value, and the same one wherever the name recurs;
- a number: a constant float with one element, which is close to it;
- a tuple, such as ``("add", "x", 1)``: a node of that kind, whose first inputs match the rest. The operands of a sum
  or a product may be in either order. ``"add:total"`` also gives the node a name;
- a list: any of its items.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from nnops._base.dtypes import float16
from nnops._core.map.activations import TABLE
from nnops._graph.operators.graph import Graph, Node, Passing, Value

Pattern: TypeAlias = str | float | tuple[Any, ...] | list[Any]
Found: TypeAlias = dict[str, Any]
# It gets the pattern's last node and all that has a name. It gives the nodes that take that one's place, or None.
Rewrite: TypeAlias = Callable[..., Sequence[Node] | None]

# The kinds that have an `activation` attribute. The other two names are kinds of plain arithmetic.
ACTIVATIONS = [name for name in TABLE if name not in ("sqrt", "square")]
_COMMUTATIVE = ("add", "multiply")


def scalar(value: Value | None) -> float:
    """NaN unless it is a constant float with one element."""
    data = None if value is None else value.data
    return float(data.flat[0]) if data is not None and data.size == 1 and data.dtype.kind == "f" else math.nan


def _is_close(value: Value, number: float) -> bool:
    is_half = value.data is not None and value.data.dtype == float16
    return math.isclose(scalar(value), number, rel_tol=2**-11 if is_half else 1e-6)


def rank(value: Value) -> int:
    """Or 0, if it is not known."""
    return len(value.shape or ())


def swaps_last_axes(order: Sequence[int]) -> bool:
    """Whether a permutation does that and nothing else."""
    return len(order) > 1 and list(order) == [*range(len(order) - 2), len(order) - 1, len(order) - 2]


def in_place_of(
    node: Node, kind: str, function: Callable[..., Any], inputs: Sequence[Value | None], **attributes: Any
) -> Node:
    """A node with the same name and outputs, whose function takes arrays."""
    passing = [Passing.ARRAY] * len(inputs)
    return replace(
        node, operator=kind, function=function, inputs=inputs, passing=passing, kind=kind, attributes=attributes,
        key=None,
    )  # fmt: skip


def merged_into(
    layer: Node, node: Node, function: Callable[..., Any], inputs: Sequence[Value | None], activation: Any
) -> Node:
    """A layer that has taken over the node after it, and goes by both their names."""
    merged = in_place_of(node, layer.kind, function, inputs, **{**layer.attributes, "activation": activation})
    name, operator = f"{layer.name}, {node.name}", f"{layer.operator}+{node.operator}"
    return replace(merged, name=name, label=layer.label, operator=operator)


class _Matcher:
    def __init__(self, private: set[Value] | None) -> None:
        self.makers: dict[Value | None, Node] = {}
        self._private = private

    def node(self, pattern: tuple[Any, ...], node: Node, found: Found) -> Iterator[Found]:
        (kind, _, name), operands = pattern[0].partition(":"), pattern[1:]
        if node.kind != kind or len(node.inputs) < len(operands):
            return
        found = found | {name: node} if name else found
        for inputs in (node.inputs, node.inputs[::-1])[: 1 + (kind in _COMMUTATIVE)]:
            yield from self._each(operands, inputs, node, found)

    def _each(
        self, patterns: Sequence[Pattern], values: Sequence[Any], reader: Node, found: Found
    ) -> Iterator[Found]:
        if not patterns:
            yield found
            return
        for more in self._value(patterns[0], values[0], reader, found):
            yield from self._each(patterns[1:], values[1:], reader, more)

    def _value(self, pattern: Pattern, value: Value | None, reader: Node, found: Found) -> Iterator[Found]:
        if value is None:
            return
        if isinstance(pattern, str):
            if found.get(pattern, value) is value:
                yield found | {pattern: value}
        elif isinstance(pattern, list):
            for option in pattern:
                yield from self._value(option, value, reader, found)
        elif isinstance(pattern, tuple):
            if value in self.makers and (self._private is None or value in self._private):
                yield from self.node(pattern, self.makers[value], found)
        elif _is_close(value, pattern) and adds_no_axes(value, reader):
            yield found


def adds_no_axes(constant: Value, reader: Node) -> bool:
    """Whether broadcasting it leaves the node's other operand with the axes that it has."""
    return rank(constant) <= max((rank(x) for x in reader.inputs if x and x is not constant), default=0)


def rewritten(graph: Graph, table: Sequence[tuple[Pattern, Rewrite]], only_private: bool = False) -> Graph:
    """Each node is replaced by the first rewrite that applies. Those before it drop out, unless others read them.
    So do nodes of the kind "identity".

    With `only_private`, a pattern passes only through values that have no other reader, so no work is done twice.
    """
    by_kind: dict[str, list[tuple[Any, Rewrite]]] = defaultdict(list)
    for pattern, rewrite in table:
        for option in pattern if isinstance(pattern, list) else [pattern]:
            by_kind[option[0].partition(":")[0]].append((option, rewrite))  # type: ignore[index]
    return _rewritten(graph, by_kind, only_private)


def _rewritten(
    graph: Graph, by_kind: Mapping[str, Sequence[tuple[Any, Rewrite]]], only_private: bool
) -> Graph:
    private = None
    if only_private:
        uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.reads())])
        private = {value for value, count in uses.items() if count == 1}
    matcher, nodes = _Matcher(private), list[Node]()
    originals: dict[Value | None, Value | None] = {}  # for the results of nodes that change nothing
    for node in graph.nodes:
        if originals and not originals.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=[originals.get(x, x) for x in node.inputs])
        if node.kind == "identity" and not node.is_constant:
            originals[node.outputs[0]] = node.inputs[0]
        if node.graphs:
            inner = {name: _rewritten(body, by_kind, only_private) for name, body in node.graphs.items()}
            node = replace(node, graphs=inner)
        attempts = (
            rewrite(node, **found)
            for pattern, rewrite in (() if node.is_constant else by_kind.get(node.kind, ()))
            for found in matcher.node(pattern, node, {})
        )
        nodes += next(filter(None, attempts), [node])
        if nodes[-1].kind and len(node.outputs) == 1:
            matcher.makers[node.outputs[0]] = nodes[-1]
    return Graph(graph.inputs, nodes, graph.outputs)
