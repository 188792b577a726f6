"""Moves a float32 graph to half precision, as far as that is safe.

Layers and attention lead: they round their inputs to float16, and sum in float32. Nodes whose results are about as
large as their inputs follow: they run in float16 on the way from a leader, or from a table of embeddings, to a leader.
All else stays float32: powers, exponentials, sums and quotients, whatever meets a mask, and what comes after the last
leader. So does a leader whose input may be out of float16's range, as a power spectrum is.

A reader says what part a node plays in its attribute "in_half", unless its kind tells.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnops._api.array import Array
from nnops._base.dtypes import DType, float16, float32
from nnops._base.errors import BAD_PROBLEM
from nnops._graph.operators.graph import SMALL, Graph, Node, Passing, Value
from nnops._graph.operators.interpreter import run_node
from nnops._graph.operators.matching import ACTIVATIONS

_PARTS = {
    **dict.fromkeys(("attention", "conv", "linear"), "leads"),
    **dict.fromkeys(ACTIVATIONS, "follows"),
    **dict.fromkeys(
        ("add", "average_pool", "identity", "mean", "multiply", "subtract", "tanh_gelu"), "follows"
    ),
    # Their kernels work in float32, and take their parameters as they are.
    **dict.fromkeys(("batch_norm", "layer_norm", "rms_norm"), "normalizes"),
}
_STARTING = ("leads", "looks up")  # the parts that take float16 even if they are given float32
_GROWING = ("exp", "power", "square", "squared_difference")
_SATURATING = ("hard_sigmoid", "relu6", "sigmoid", "tanh")
_ARITHMETIC = ("add", "multiply", "subtract", "sum", "where")
_LARGEST_TERM = 2.0**10  # a follower's constant beyond it may be a mask, or make a product overflow
_LIMITS = np.finfo(float16)


def _part(node: Node) -> str | None:
    first = node.inputs[0] if node.inputs else None
    if (
        node.is_constant
        or not first
        or not all(y.dtype is not None and y.dtype == float32 for y in node.outputs)
    ):
        return None
    if node.attributes.get("only_moves") and first.data is not None and first.data.size > SMALL:
        return "looks up"
    moves = node.attributes.get("only_moves") or node.attributes.get("only_joins")
    return "follows" if moves else node.attributes.get("in_half") or _PARTS.get(node.kind)


def _operands(node: Node) -> list[Value]:
    """The inputs that have to be float16 if the node runs in that."""
    if node.kind == "attention":
        return list(node.attributes["operands"])
    # A norm's parameters and a layer's bias meet sums in float32, and so are taken as they are.
    count = 1 if _part(node) == "normalizes" else 2 if node.kind in ("conv", "linear") else None
    pairs = list(zip(node.inputs, node.passing, strict=True))[:count]
    return [
        x
        for x, passing in pairs
        if x and x.dtype is not None and x.dtype == float32 and passing is not Passing.KNOWN
    ]


def _magnitude(constant: Value) -> float:
    data = constant.data
    return math.inf if data is None else float(max(-data.min(initial=0), data.max(initial=0)))


def _fits(constant: Value, largest: float) -> bool:
    """Whether it neither overflows nor, as a whole, vanishes."""
    return (size := _magnitude(constant)) == 0 or float(_LIMITS.tiny) <= size <= largest


def _grows(node: Node) -> bool:
    if node.kind in _GROWING or (node.kind == "multiply" and node.inputs[0] is node.inputs[1]):
        return True
    bias = node.reads()[2:] if node.kind in ("conv", "linear") else []
    terms = _operands(node) if node.kind in _ARITHMETIC else bias
    return any(x.is_constant and _magnitude(x) > _LARGEST_TERM for x in terms)


def _out_of_range(graph: Graph) -> set[Value]:
    """Powers, exponentials and whatever meets a large constant, until a norm, a root or the like brings them back."""
    found = set[Value]()
    for node in (node for node in graph.nodes if not node.is_constant):
        keeps_size = node.kind in _ARITHMETIC or (
            _part(node) in ("leads", "follows") and node.kind not in _SATURATING
        )
        if _grows(node) or (keeps_size and not found.isdisjoint(_operands(node))):
            found.update(node.outputs)
    return found


def _candidates(graph: Graph) -> set[Node]:
    """The leaders, and the other nodes with a part from which one can be reached through such nodes."""
    found, wanted, too_large = set[Node](), set[Value](), _out_of_range(graph)
    for node in reversed(graph.nodes):
        part = _part(node)
        is_wanted = part == "leads" or (part and not wanted.isdisjoint(node.outputs))
        if is_wanted and too_large.isdisjoint(node.outputs):
            largest = float(_LIMITS.max) if part in _STARTING else _LARGEST_TERM
            if all(_fits(x, largest) if x.is_constant else x not in too_large for x in _operands(node)):
                found.add(node)
                wanted.update(_operands(node))
    return found


def _converted(dtype: DType, x: Array) -> Array:
    return x.astype(dtype, copy=False)


def cast_node(reader: Node, x: Value, y: Value) -> Node:
    function = partial(_converted, y.dtype or float32)
    return Node(
        reader.name, reader.label, "cast", function, [x], [Passing.ARRAY], [y], is_constant=y.is_constant
    )


def _twin(x: Value) -> Value:
    return Value(float16, x.shape, is_constant=x.is_constant)


def _work_out_constants(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if (
            node.is_constant
            and node.outputs[0].data is None
            and all(x.data is not None for x in node.reads())
        ):
            with contextlib.suppress(*BAD_PROBLEM), np.errstate(all="ignore"):  # the call itself will raise
                run_node(node, {})


def in_half_precision(graph: Graph) -> Graph:
    """Each result in float16 is also cast back, and the casts that nothing reads drop out."""
    _work_out_constants(graph.nodes)
    candidates, nodes = _candidates(graph), list[Node]()
    twins: dict[Value | None, Value] = {}
    made_in_half: set[Value | None] = set()
    # Once a leader has rounded a norm's result, followers take that too, as BERT's residual additions do.
    normalized = {y for node in graph.nodes if _part(node) == "normalizes" for y in node.outputs}
    for node in graph.nodes:
        operands = _operands(node) if node in candidates else []
        in_half = [
            x in made_in_half or (x in normalized and x in twins) for x in operands if not x.is_constant
        ]
        is_fed = any(in_half) and (all(in_half) or node.attributes.get("only_joins"))
        if node.kind == "shape" and not made_in_half.isdisjoint(node.inputs):
            nodes.append(replace(node, inputs=[twins[x] if x in made_in_half else x for x in node.inputs]))
        elif operands and (_part(node) in _STARTING or is_fed):
            for x in (x for x in operands if x not in twins):
                twins[x] = _twin(x)
                nodes.append(cast_node(node, x, twins[x]))
            twins.update((y, _twin(y)) for y in node.outputs)
            made_in_half.update(node.outputs)
            inputs = [twins[x] if x in operands else x for x in node.inputs]
            nodes.append(replace(node, inputs=inputs, outputs=[twins[y] for y in node.outputs]))
            nodes += (cast_node(node, twins[y], y) for y in node.outputs)
        else:
            inner = {name: in_half_precision(body) for name, body in node.graphs.items()}
            nodes.append(replace(node, graphs=inner) if inner else node)
    return Graph(graph.inputs, nodes, graph.outputs)
