"""A traced function: steps in order, which read and write views of symbols."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import HostArray, Strided, Symbol, Tensor, View, is_placeholder, operand_of, rebased
from nnops._core.backend import Plan, Problem
from nnops._core.expression import Expr, placeholder
from nnops._core.indexing.problem import Histogram, HostCall, Scan, Scatter
from nnops._core.map.problem import Map
from nnops._core.reduce.problem import Reduce
from nnops._runtime.devices import CPU, Device
from nnops._runtime.host import download, transfer

# The problems that a trace marks with `is_in_graph`, for which the CPU then compiles a kernel at once.
WorthAKernel: TypeAlias = Reduce | Scan | Histogram | Scatter


@dataclass(eq=False)
class Node:
    """A step on immediates and placeholders.

    A map's inputs and a convolution's x are viewed as its problem has them.
    """

    operator: str
    device: Device
    problem: Problem
    inputs: list[Strided | Any]  # placeholders; only a map also has immediates
    outs: list[Strided]
    rule: Callable[..., Problem] | None = None
    options: Sequence[Any] = ()
    plan: Plan | None = None  # of a routine on the host, which no backend could plan again
    # For a gather: which input each of the host's checks takes. They word the error if an index is out of range.
    checks: Sequence[tuple[int, Plan]] = ()
    layers: Sequence["Node"] = ()  # that it runs together
    gain: HostArray | None = None  # for each filter; it waits for the packing, so that no copy is kept
    channel_order: HostArray | None = None  # in which its weights take the channels of x; it waits likewise
    origins: tuple[str, ...] = ()  # the names of the model's nodes that it stands for

    @property
    def out(self) -> Strided:
        return self.outs[0]

    @property
    def reads(self) -> list[Symbol]:
        return [view.buffer for view in self.inputs if type(view) is Strided]

    @property
    def writes(self) -> list[Symbol]:
        return [view.buffer for view in self.outs]


@dataclass
class Graph:
    inputs: list[Symbol]
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Strided] = field(default_factory=list)
    # Concatenations. Some parts are read before others are written, but no element ever changes.
    assembled: set[Symbol] = field(default_factory=set)

    @property
    def visible(self) -> set[Symbol]:
        """What the caller sees, and so has to stay as it is."""
        return {*self.inputs, *(view.buffer for view in self.outputs)}

    def drop_dead_nodes(self) -> None:
        live, kept = self.visible, []
        for node in reversed(self.nodes):
            # A check has no result.
            if not node.outs or not is_pure(node.problem) or live.intersection(node.writes):
                kept.append(node)
                live.update(node.reads)
        self.nodes = kept[::-1]


class Editor:
    """Knows who reads and writes each symbol, while nodes are merged into later ones."""

    def __init__(self, graph: Graph) -> None:
        self.visible = graph.visible
        self.readers: dict[Symbol, set[Node]] = defaultdict(set)
        self.writers: dict[Symbol, set[Node]] = defaultdict(set)
        self.changing: set[Symbol] = set()  # written after they have been read
        self.has_edited = False
        self.order: dict[Node, float] = {node: position for position, node in enumerate(graph.nodes)}
        for node in graph.nodes:
            self._link(node, set.add)
            self.changing.update(symbol for symbol in node.writes if self.readers[symbol])
        self.changing -= graph.assembled

    def _link(self, node: Node, change: Callable[[set[Node], Node], None]) -> None:
        for symbol in node.reads:
            change(self.readers[symbol], node)
        for symbol in node.writes:
            change(self.writers[symbol], node)

    def source(self, view: Tensor) -> Node | None:
        """The node that makes all of a view's symbol, if it would make the same at any later time."""
        if type(view) is not Strided or view.buffer in self.visible or len(self.writers[view.buffer]) != 1:
            return None
        (node,) = self.writers[view.buffer]
        is_movable = self.changing.isdisjoint((view.buffer, *node.reads))
        return node if is_movable and len(node.outs) == 1 and is_whole(node.out) else None

    def private_source(self, view: Tensor) -> Node | None:
        """The same, if only one node reads it."""
        return self.source(view) if type(view) is Strided and len(self.readers[view.buffer]) == 1 else None

    def become(self, node: Node, new: Node, *absorbed: Node) -> None:
        """`node` keeps its place, and the earlier nodes whose work it has taken over go."""
        for old in absorbed:
            self.remove(old)
        self._link(node, set.discard)
        origins = tuple(dict.fromkeys(name for old in (*absorbed, node) for name in old.origins))
        vars(node).update(vars(new), origins=origins)
        self._link(node, set.add)
        self.has_edited = True

    def change_all(self, changes: Mapping[Node, Node | None]) -> bool:
        """Each node becomes its new form, unless one of them has none. It answers whether they did."""
        found = {node: new for node, new in changes.items() if new is not None}
        if len(found) < len(changes):
            return False
        for node, new in found.items():
            self.become(node, new)
        return True

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.order.__getitem__)

    def insert(self, node: Node, before: Node) -> None:
        """The caller has to sort the nodes by `order` in the end."""
        self.order[node] = self.order[before] - 0.5
        self._link(node, set.add)
        self.has_edited = True

    def remove(self, node: Node) -> None:
        self._link(node, set.discard)
        del self.order[node]
        self.has_edited = True


Rule: TypeAlias = Callable[[Editor, Node], bool]  # it answers whether it should look at that node again


def rewrite(graph: Graph, *rules: Rule) -> None:
    """Apply each rule to each node in turn."""
    editor = None
    for rule in rules:
        if editor is None or editor.has_edited:
            graph.drop_dead_nodes()
            editor = Editor(graph)
        for node in graph.nodes:
            while node in editor.order and rule(editor, node):
                pass
        graph.nodes = list(editor.order)
    graph.drop_dead_nodes()


def is_whole(view: Strided) -> bool:
    """Whether a view with no repeated element covers its symbol."""
    layout: Operand = view.buffer.layout
    return view.size == layout.size and view.dtype == layout.dtype


def is_pure(problem: Problem) -> bool:
    return type(problem) is not HostCall or problem.is_pure


def is_copy(node: Node) -> bool:
    """Whether it is a map that only moves elements."""
    problem = node.problem
    return (
        type(problem) is Map and problem.expression.op == "input" and [*map(type, node.inputs)] == [Strided]
    )


def flat_layout(symbol: Symbol) -> Operand:
    return contiguous((symbol.layout.size,), symbol.layout.dtype)


def is_known(tensor: Tensor) -> bool:
    return type(tensor) is not Strided or tensor.buffer.values is not None


def real_if_known(tensor: Tensor) -> Tensor:
    """A constant as a view of its values. Any other operand stays as it is."""
    if is_placeholder(tensor) and tensor.buffer.values is not None:
        values: View = tensor.buffer.values
        return rebased(tensor, values)
    return tensor


def constant_values(tensor: Tensor) -> HostArray:
    if type(tensor) is not Strided:
        return np.asarray(tensor)
    return np.asarray(download(tensor.buffer.device, rebased(tensor, tensor.buffer.values)))


def new_constant(device: Device, values: HostArray) -> Strided:
    values = np.ascontiguousarray(values)
    return Strided(Symbol(device, layout := operand_of(values), transfer(values, CPU, device)), layout)


def joined_names(*nodes: Node) -> str:
    return "+".join(dict.fromkeys(name for node in nodes for name in node.operator.split("+")))


def mapping(node: Node, expression: Expr, inputs: Sequence[Tensor], out: Strided) -> Node:
    """`node`, as a map with these operands."""
    shape = out.shape
    operands = tuple(operand_of(x) if type(x) is Strided else operand_of(x).broadcast(shape) for x in inputs)
    problem = Map(operand_of(out), operands, expression, caller="graph")
    return replace(node, problem=problem, inputs=list(inputs), outs=[out])


def copying(source: Strided, target: Strided, operator: str = "copy") -> Node:
    itself = placeholder(0, source.dtype)
    blank = Node(operator, target.buffer.device, Map(operand_of(target), (), itself), [], [])
    return mapping(blank, itself, [source], target)
