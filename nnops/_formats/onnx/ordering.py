"""The order of a graph's nodes, and checks that a graph and its functions come to an end."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from onnx import FunctionProto, NodeProto

from nnops._formats.onnx.checks import quoted
from nnops._formats.onnx.messages import subgraphs

_MAX_NODES = 1_000_000  # with functions written out
_MAX_CALL_DEPTH = 32


def reads(node: NodeProto) -> set[str]:
    names = set(node.input)
    for graph in subgraphs(node):
        made = {name for inner in graph.node for name in inner.output}
        made.update(item.name for item in (*graph.input, *graph.initializer))
        names |= {output.name for output in graph.output}.union(*map(reads, graph.node)) - made
    return names - {""}


def in_order(nodes: Sequence[NodeProto], defined: Container[str]) -> list[NodeProto]:
    """Each after those that it reads from, and otherwise as in the file."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise ValueError(f"the graph defines {quoted(name)} twice")
            makers[name] = index
    readers, waits_for = defaultdict(list), [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in reads(node):
            if name in makers:
                readers[makers[name]].append(index)
                waits_for[index] += 1
            elif name not in defined:
                raise ValueError(f"a {quoted(node.op_type)} node reads {quoted(name)}, which nothing defines")
    ready, ordered = [index for index, count in enumerate(waits_for) if not count], []
    while ready:
        ordered.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waits_for[reader] -= 1
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if stuck := [name for name, index in makers.items() if waits_for[index]]:
        raise ValueError(f"the graph has a cycle, so {quoted(stuck[0])} can never be computed")
    return ordered


def require_finite(
    nodes: Iterable[NodeProto], functions: Mapping[tuple[str, str, str], FunctionProto]
) -> None:
    """A few functions that call each other can stand for any number of nodes."""
    sizes: dict[tuple[str, str, str], int] = {}

    def size(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > _MAX_CALL_DEPTH:
            raise ValueError(f"the model's functions form a cycle, or nest over {_MAX_CALL_DEPTH} deep")
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in functions and key not in sizes:
                sizes[key] = size(functions[key].node, depth + 1)
            total += 1 + sizes.get(key, 0) + sum(size(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    if (total := size(nodes, 0)) > _MAX_NODES:
        raise ValueError(f"the model stands for {total} nodes, over the limit of {_MAX_NODES}")
