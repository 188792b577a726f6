"""Runs of elementwise nodes from one quantized tensor to another, such as an activation, become look-ups.

The nodes themselves work the table out, on all 256 bytes, so no result changes.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnops._api.array import Array
from nnops._api.operands import primitive
from nnops._core.map.problem import Formula, elementwise
from nnops._core.map.table import every_byte, is_byte, looked_up
from nnops._graph.operators.graph import Graph, Node, Value
from nnops._graph.operators.interpreter import run
from nnops._graph.operators.matching import ACTIVATIONS, in_place_of, rank

_ELEMENTWISE = {*ACTIVATIONS, "tanh_gelu"}  # the kinds that patterns give, and so no reader has marked


class _Run(NamedTuple):
    """The nodes, in order, by which a value follows from the bytes of `source` alone."""

    source: Value
    nodes: tuple[Node, ...]


class _LookUp:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def _formula(self) -> Formula | None:
        """None if it would change nothing."""
        dtype: Any = self._graph.inputs[0].dtype
        with np.errstate(all="ignore"):
            (table,) = run(self._graph, {}, given := every_byte(dtype))
        is_identity = table.dtype == dtype and (table == given).all()
        return None if is_identity else lambda x: looked_up(x, table)

    def __call__(self, x: Array) -> Array:
        return x if self._formula is None else primitive(elementwise, (self._formula,), x)


def _run_to(node: Node, runs: dict[Value, _Run]) -> _Run | None:
    is_elementwise = node.attributes.get("is_elementwise") or node.kind in _ELEMENTWISE
    if not is_elementwise or node.is_constant or len(node.outputs) != 1:
        return None
    if any(x.quant and x.quant.axis is not None for x in (*node.reads(), *node.outputs)):
        return None
    earlier = [runs.get(x) or _Run(x, ()) for x in node.reads() if x.data is None]
    if len({part.source for part in earlier}) != 1:
        return None
    source = earlier[0].source
    is_quantized = source.quant or node.kind == "dequantize" or any(part.nodes for part in earlier)
    axes = max(rank(source), node.kind in ("quantize", "dequantize"))  # a constant with more would broadcast
    are_scalars = all(x.data is None or (x.data.size == 1 and x.data.ndim <= axes) for x in node.reads())
    if not (is_byte(source.dtype) and is_quantized and are_scalars):
        return None
    return _Run(source, (*dict.fromkeys(step for part in earlier for step in part.nodes), node))


def _with_tables(graph: Graph, stored: Collection[Value]) -> Graph:
    """No run passes through a `stored` value."""
    runs, nodes = dict[Value, _Run](), []
    for node in graph.nodes:
        if (found := _run_to(node, runs)) and node.outputs[0] not in stored:
            runs[node.outputs[0]] = found
        if found and is_byte(node.outputs[0].dtype):
            names = dict(
                name=", ".join(dict.fromkeys(step.name for step in found.nodes)),
                operator="+".join(dict.fromkeys(step.operator for step in found.nodes)),
            )
            function = _LookUp(Graph([found.source], found.nodes, node.outputs))
            node = replace(in_place_of(node, "look_up", function, [found.source]), **names)  # type: ignore[arg-type]
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def join_tables(graph: Graph) -> Graph:
    """A run starts from the nearest bytes that are needed anyway, so that earlier ones need not be kept for it."""
    needed = {node.outputs[0] for node in _with_tables(graph, ()).nodes if node.kind == "look_up"}
    return _with_tables(graph, needed) if needed else graph
