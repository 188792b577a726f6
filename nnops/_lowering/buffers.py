"""Shares buffers between the values whose lifetimes don't overlap."""

from collections.abc import Mapping, Sequence

from nnops._base.tensor import Symbol
from nnops._lowering.graph import Graph, Node


def shared_buffers(graph: Graph, donations: Mapping[Node, Symbol]) -> list[list[Symbol]]:
    """The intermediate symbols, by buffer. A node's result may replace its entry in `donations`, if that ends there."""
    visible = graph.visible
    touched = {
        node: [s for s in dict.fromkeys((*node.reads, *node.writes)) if s.values is None and s not in visible]
        for node in graph.nodes
    }
    last_use = {symbol: node for node, symbols in touched.items() for symbol in symbols}
    buffers: list[list[Symbol]] = []
    home: dict[Symbol, int] = {}
    free: list[int] = []
    for node, symbols in touched.items():
        for symbol in (s for s in symbols if s not in home):
            if symbol in node.writes and last_use.get(donations.get(node)) is node:  # type: ignore[arg-type]
                home[symbol] = home[donations[node]]
            elif fitting := [index for index in free if buffers[index][0].device is symbol.device]:
                home[symbol] = min(reversed(fitting), key=lambda index: _misfit(buffers[index], symbol))
                free.remove(home[symbol])
            else:
                home[symbol] = len(buffers)
                buffers.append([])
            buffers[home[symbol]].append(symbol)
        free += [home[s] for s in symbols if last_use[s] is node and buffers[home[s]][-1] is s]
    return buffers


def _misfit(buffer: Sequence[Symbol], symbol: Symbol) -> int:
    """How much the buffer would have to grow. Of those that needn't, the last one freed is still in the cache."""
    return max(symbol.layout.nbytes - max(other.layout.nbytes for other in buffer), 0)
