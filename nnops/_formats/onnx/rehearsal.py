"""Tries each node at load on stand-ins, which have shapes and dtypes but no values, and refuses one that can't run.

Small values that follow from constants and shapes alone are worked out, since later shapes depend on them. Where
a size is open, the stand-in has 1 instead, and a failure counts only if no other size could have avoided it. The
results of a node that can't be tried are as ONNX infers them.
"""

import contextlib
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._base.errors import UnsupportedError, ValuesNeededError
from nnops._base.operand import contiguous
from nnops._base.tensor import new_placeholder
from nnops._formats.dry_run import OTHER_NUMBER, DryRun, try_made_up_values
from nnops._formats.onnx.checks import require_sane
from nnops._graph.operators.graph import SMALL, Graph, Node, Passing, Value
from nnops._graph.operators.interpreter import MISFITS, Closure, on_host, reason_for, several
from nnops._runtime.devices import CPU, default_device
from nnops._runtime.recording import recording_to

_MAX_CALLS = 64  # of nnops, for one node: enough for the first turns of an unrolled recurrence
_MAX_REPEATS = 16  # further turns of loops, in the whole model
# These take a batch of one if they take any.
_BATCHWISE = {
    "Add", "AveragePool", "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "Div",
    "InstanceNormalization", "LpPool", "MatMul", "MaxPool", "Mul", "QLinearConv", "SpaceToDepth", "Sub",
}  # fmt: skip


class _StandIn(NamedTuple):
    """A tensor whose values are not known."""

    shape: tuple[int | None, ...]
    dtype: Any

    @property
    def size(self) -> int:
        return math.prod(1 if n is None else n for n in self.shape)

    def array(self, open_size: int) -> Array:
        shape = tuple(open_size if n is None else n for n in self.shape)
        return wrap(CPU, new_placeholder(CPU, contiguous(shape, self.dtype)))


# What is known of a value: a NumPy array, a `_StandIn`, a list of those for a sequence, or None.
Facts = dict[Value, Any]


def _inferred(value: Value) -> _StandIn | None:
    return None if value.shape is None or value.dtype is None else _StandIn(value.shape, value.dtype)


def _op_type(node: Node) -> str:
    """ONNX's name for a node's operator, or "" if the node is constant."""
    return node.key[0] if isinstance(node.key, tuple) else ""


def _is_open(fact: Any) -> bool:
    return type(fact) is _StandIn and None in fact.shape


def _is_small(fact: Any) -> bool:
    return isinstance(fact, np.ndarray) and fact.size <= SMALL


def _fact_of(value: Any) -> Any:
    if isinstance(value, list):
        return [_fact_of(item) for item in value]
    require_sane("its result", value.shape)
    return value if _is_small(value) else _StandIn(value.shape, value.dtype)


def _key(fact: Any, passing: Passing) -> Hashable:
    """All that a try depends on. The values of weights don't count, but those of indices do."""
    if not isinstance(fact, np.ndarray):
        return fact  # type: ignore[no-any-return]
    is_weight = passing is not Passing.KNOWN and fact.dtype.kind == "f"
    return fact.shape, fact.dtype, is_weight or (fact.tobytes() if _is_small(fact) else id(fact))


def _argument(fact: Any, passing: Passing, open_size: int = 1) -> Any:
    if isinstance(fact, list):
        if passing is not Passing.AS_IT_IS:
            raise TypeError("an input is a sequence, but must be a tensor")
        return [_argument(item, passing) for item in fact]
    if fact is None or (passing is Passing.KNOWN and type(fact) is _StandIn):
        raise ValuesNeededError
    if type(fact) is _StandIn:
        return fact.array(open_size)
    if passing is Passing.KNOWN:
        return fact
    return fact[()] if passing is Passing.TERM and not fact.ndim else asarray(fact)


class _Rehearsal:
    def __init__(self) -> None:
        self._repeats, self._tried = _MAX_REPEATS, set[Graph]()
        self._known: dict[Hashable, Sequence[Any]] = {}  # a network repeats its layers

    def graph(self, graph: Graph, outer: Facts, arguments: Sequence[Any]) -> list[Any]:
        self._repeats -= graph in self._tried
        if graph in self._tried and self._repeats < 0:
            raise ValuesNeededError
        self._tried.add(graph)
        facts = {value: outer.get(value, value.data) for value in graph.captured}
        facts.update(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            if node.is_constant and all(value.data is not None for value in node.outputs):
                facts.update((value, value.data) for value in node.outputs)
                continue
            try:
                facts.update(zip(node.outputs, self._remembered(node, facts), strict=True))
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.label}: {error}") from None
            except MISFITS as error:
                raise ValueError(f"{node.label}: {reason_for(error)}") from None
        return [facts[value] for value in graph.outputs]

    def _remembered(self, node: Node, facts: Facts) -> Sequence[Any]:
        given = [facts[value] if value else () for value in node.inputs]
        is_plain = all(isinstance(x, np.ndarray | _StandIn) or x == () for x in given)
        if node.graphs or node.is_constant or not is_plain or _StandIn not in map(type, given):
            return self._node(node, facts)
        types = map(_inferred, node.outputs)
        key = node.key, *types, *map(_key, given, node.passing)
        if key not in self._known:
            self._known[key] = self._node(node, facts)
        return self._known[key]

    def _node(self, node: Node, facts: Facts) -> Sequence[Any]:
        given = [facts[value] for value in node.inputs if value]
        is_open = any(map(_is_open, given))
        try:
            if node.graphs and is_open:
                raise ValuesNeededError
            results = self._call(node, facts)
        except ValuesNeededError:
            if _op_type(node) == "If" and not isinstance(given[0], np.ndarray):
                self._require_a_branch(node, facts)
            elif not node.graphs and not is_open:
                self._try_made_up_values(node, facts)
            return [_inferred(value) for value in node.outputs]
        except (UnsupportedError, *MISFITS) as error:
            if not is_open or self._fails_at_any_size(node, facts, error):
                raise
            return [_inferred(value) for value in node.outputs]
        if is_open:
            return list(map(_reopened, results, map(_inferred, node.outputs)))
        is_foldable = not node.graphs and not node.is_random and all(map(_is_small, given))
        if is_foldable and all(type(y) is _StandIn and y.size <= SMALL for y in results):
            return on_host(node, [value and facts[value] for value in node.inputs])
        return results

    def _call(self, node: Node, facts: Facts, open_size: int = 1) -> list[Any]:
        arguments = [
            value and _argument(facts[value], passing, open_size)
            for value, passing in zip(node.inputs, node.passing, strict=True)
        ]
        graphs = {name: _Body(graph, facts, self) for name, graph in node.graphs.items()}
        with recording_to(DryRun(_MAX_CALLS)):
            return [_fact_of(y) for y in several(node, node.function(*arguments, **graphs))]

    def _fails_at_any_size(self, node: Node, facts: Facts, error: Exception) -> bool:
        """An error that a size causes quotes it, so one whose message is the same at two sizes has another cause."""
        first, *others = (facts[value] for value in node.inputs if value)
        is_batch = _is_open(first) and len(first.shape) > 1 and None not in first.shape[1:]
        if is_batch and _op_type(node) in _BATCHWISE and not any(map(_is_open, others)):
            return True
        try:
            self._call(node, facts, OTHER_NUMBER)
        except (UnsupportedError, *MISFITS) as other:
            return str(other) == str(error)
        return False

    def _try_made_up_values(self, node: Node, facts: Facts) -> None:
        inputs = {value: facts[value] for value in node.inputs if value}
        needed = [
            value
            for value, passing in zip(node.inputs, node.passing, strict=True)
            if passing is Passing.KNOWN
        ]
        if unknown := [value for value in needed if value and type(inputs[value]) is _StandIn]:
            try_made_up_values(
                lambda made_up: self._call(node, inputs | {s: made_up(inputs[s]) for s in unknown})
            )

    def _require_a_branch(self, node: Node, facts: Facts) -> None:
        """Refuse an `If` only if both branches fail: one may be meant for other inputs, and never run."""
        first, second = node.graphs.values()
        with contextlib.suppress(ValuesNeededError):
            try:
                self.graph(first, facts, ())
            except (ValueError, UnsupportedError):
                self.graph(second, facts, ())


def _reopened(result: Any, inferred: _StandIn | None) -> _StandIn | None:
    """The result of a try with made-up sizes. ONNX tells which of its own sizes depend on them."""
    if inferred is None or isinstance(result, list) or len(result.shape) != len(inferred.shape):
        return None
    sizes = zip(result.shape, inferred.shape, strict=True)
    return _StandIn(tuple(ours if ours == theirs else None for ours, theirs in sizes), result.dtype)


class _Body:
    """Stands in for a `Closure`."""

    def __init__(self, graph: Graph, outer: Facts, rehearsal: _Rehearsal) -> None:
        self._graph, self._outer, self._rehearsal = graph, outer, rehearsal
        self.empty_stacks = Closure(graph, {}).empty_stacks

    def __call__(self, *arguments: Any) -> list[Any]:
        results = self._rehearsal.graph(self._graph, self._outer, [_fact_of(x) for x in arguments])
        if any(map(_is_open, results)):
            raise ValuesNeededError
        return [y if _is_small(y) else _argument(y, Passing.AS_IT_IS) for y in results]


def rehearse(graph: Graph) -> None:
    with default_device(CPU), np.errstate(all="ignore"):
        results = _Rehearsal().graph(graph, {}, [_inferred(value) for value in graph.inputs])
    if any(isinstance(result, list) for result in results):
        raise ValueError("an output is declared as a tensor, but is a sequence")
