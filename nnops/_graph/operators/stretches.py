"""Lowers the parts of a graph whose shapes stay the same while others change.

A decoder's key-value cache grows in every call, so the inputs' shapes never come back. Yet all the nodes between two
attentions see one token each time. Two calls are watched, and each run of nodes whose values kept their form in both
becomes one node, a stretch. It replays a lowered trace as long as its inputs have that form.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnops._api.array import Array
from nnops._base.errors import ValuesNeededError
from nnops._graph.operators.graph import SMALL, Graph, Node, Passing, Value
from nnops._graph.operators.interpreter import run

_MIN_NODES = 4  # a replay's own overhead is that of a few nodes

Forms: TypeAlias = Mapping[Value, Hashable]
Function: TypeAlias = Callable[..., Sequence[Any]]


def form_of(given: Any) -> Hashable:
    """All that a trace fixes of a value: an Array's shape, and the elements of what is worked out on the host."""
    if type(given) is Array:
        return given.shape, given.dtype
    if type(given) is np.ndarray and given.size <= SMALL:
        return given.shape, given.dtype, given.tobytes()
    return object()


class _Stretch:
    """A node's function. The graph's inputs have `forms` in the calls that it is lowered for."""

    def __init__(self, graph: Graph, forms: Forms, compiled: Callable[[Function], Function]) -> None:
        self._graph, self._forms = graph, [forms[x] for x in graph.inputs]
        self._compiled = compiled
        self._lowered: Function | None = None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if list(map(form_of, inputs)) != self._forms:
            return tuple(run(self._graph, {}, *inputs))
        arrays = [x for x in inputs if type(x) is Array]
        if self._lowered is not None:
            return tuple(self._lowered(*arrays))
        try:
            results = (lowered := self._lower(_on_host(inputs)))(*arrays)
        except ValuesNeededError:
            self._forms = []  # which no call has
            return tuple(run(self._graph, {}, *inputs))
        self._lowered = lowered
        return tuple(results)

    def _lower(self, host_inputs: Sequence[Any]) -> Function:
        """A function of the Arrays alone. The results on the host follow from the forms, so they are kept."""
        host_results: list[Any] = []

        def traced(*arrays: Array) -> list[Array]:
            results = run(self._graph, {}, *_filled(host_inputs, arrays))
            host_results[:] = _on_host(results)
            return [y for y in results if type(y) is Array]

        compiled = self._compiled(traced)
        return lambda *arrays: _filled(host_results, compiled(*arrays))


def _on_host(values: Sequence[Any]) -> list[Any]:
    return [None if type(x) is Array else x for x in values]


def _filled(host_values: Sequence[Any], arrays: Sequence[Array]) -> list[Any]:
    remaining = iter(arrays)
    return [next(remaining) if x is None else x for x in host_values]


def _runs(nodes: Sequence[Node], steady: Forms) -> Iterator[list[Node]]:
    """The nodes in an order that keeps steady ones together. Any other node comes alone."""
    pending: list[Node] = []
    made: set[Value] = set()
    for node in nodes:
        values = *node.reads(), *node.outputs
        if not (node.graphs or node.needs_values) and all(x.is_constant or x in steady for x in values):
            if not node.is_constant:
                pending.append(node)
                made.update(node.outputs)
            continue
        if not made.isdisjoint(values):
            yield pending
            pending, made = [], set()
        yield [node]
    yield pending


def with_stretches(graph: Graph, one: Forms, other: Forms, compiled: Callable[[Function], Function]) -> Graph:
    """`one` and `other` come from two whole calls, which have also worked out the graph's constants."""
    steady = {value: form for value, form in one.items() if other.get(value) == form}
    needed, nodes = set(graph.outputs), list[Node]()
    for part in reversed(list(_runs(graph.nodes, steady))):
        made = [y for node in part for y in node.outputs]
        inner = set(made)
        inputs = [
            *dict.fromkeys(x for node in part for x in node.reads() if not x.is_constant and x not in inner)
        ]
        if len(part) >= _MIN_NODES:
            outputs, last = [y for y in made if y in needed], part[-1]
            function = _Stretch(Graph(inputs, part, outputs), steady, compiled)
            passing = [Passing.AS_IT_IS] * len(inputs)
            part = [Node(last.name, "", last.operator, function, inputs, passing, outputs)]
        needed.update(inputs)
        nodes[:0] = part
    return Graph(graph.inputs, nodes, graph.outputs)
