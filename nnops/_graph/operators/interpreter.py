"""Runs a graph node by node: for real, under a trace, or to fold its constants.

A value is an Array if it depends on the inputs' elements, and otherwise a NumPy array: constants and arithmetic on
shapes stay on the host, and out of any trace. A quantized value is its plain integers.
"""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.host import cleaned
from nnops._api.manipulation import broadcast_to
from nnops._base.errors import BAD_PROBLEM, DeviceError, DTypeError, UnsupportedError
from nnops._base.paging import page_out
from nnops._base.tensor import HostArray
from nnops._graph.operators.graph import SMALL, Graph, Node, Passing, Value
from nnops._runtime.constants import Constant
from nnops._runtime.devices import CPU, chosen_device, default_device
from nnops._runtime.recording import recording_to
from nnops._runtime.scope import scope

MISFITS = (ArithmeticError, LookupError, TypeError, ValueError)  # what a bad node raises
_MAX_REMEMBERED = 2048  # results of shape arithmetic, for each graph
SHAPE_SIZE = 16  # elements
# An enum's members are slow to look up.
_TERM, _KNOWN, _AS_IT_IS = Passing.TERM, Passing.KNOWN, Passing.AS_IT_IS

Watcher: TypeAlias = Callable[[Node, dict[Value, Any]], None]


def run(graph: Graph, outer: dict[Value, Any], /, *arguments: Any, watch: Watcher | None = None) -> list[Any]:
    """`outer` holds the values that the graph captures. `watch` is shown each node with the values at hand."""
    values = outer | dict(zip(graph.inputs, arguments, strict=True))
    token, last_uses = scope.set(scope.get()), graph.last_uses
    try:
        for node in graph.nodes:
            if node.is_constant and node.outputs[0].data is not None:
                continue
            scope.set(node)
            run_node(node, values, graph.shape_arithmetic)
            if watch is not None:
                watch(node, values)
            for value in last_uses[node]:
                values.pop(value, None)
    finally:
        scope.reset(token)
    return [values.get(value, value.data) for value in graph.outputs]


def run_to_arrays(
    graph: Graph, outer: dict[Value, Any], /, *arguments: Array, watch: Watcher | None = None
) -> list[Any]:
    """The same, with every result on the default device."""
    return [
        list(map(placed, result)) if isinstance(result, list) else _on_device(value, result)
        for value, result in zip(graph.outputs, run(graph, outer, *arguments, watch=watch), strict=True)
    ]


class Closure(NamedTuple):
    """One of a node's graphs, as its function gets it."""

    graph: Graph
    outer: dict[Value, Any]

    def __call__(self, *arguments: Any) -> list[Any]:
        return run(self.graph, self.outer, *arguments)

    def empty_stacks(self, first: int) -> list[HostArray]:
        """What no iterations make of its results, from `first` on."""
        results = self.graph.outputs[first:]
        if any(y.dtype is None for y in results):
            raise ValueError("it has no iterations, and the dtypes of its results are not known")
        return [np.zeros((0, *(n or 0 for n in y.shape or ())), y.dtype) for y in results]


def run_node(node: Node, values: dict[Value, Any], remembered: dict[Hashable, Any] | None = None) -> None:
    """Add its results to `values` or, if it is constant, keep them in its outputs."""
    try:
        results = _results(node, values, {} if remembered is None else remembered)
    except (*MISFITS, *BAD_PROBLEM) as error:
        if not node.label:  # it stands for several, one of which has been named
            raise
        raise _in_context(error, node.label) from None
    if not node.is_constant:
        for position, value in enumerate(node.outputs):
            values[value] = results[position]
        return
    # The first output is set last, since it tells other threads that all are there.
    for value, result in zip(node.outputs[::-1], results[::-1], strict=True):
        value.data = result


def fold(node: Node) -> None:
    """Mark a node whose inputs are all constant. If it is small, work it out now: later types and checks need it."""
    node.is_constant, inputs = True, node.reads()
    for value in node.outputs:
        value.is_constant = True
    is_small = not inputs or all(value.has_at_most(SMALL) for value in (*inputs, *node.outputs))
    if is_small and all(value.data is not None for value in inputs):
        # It may be in a branch that never runs.
        with contextlib.suppress(*BAD_PROBLEM), np.errstate(all="ignore"):
            run_node(node, {})


def placed(value: HostArray | Array) -> Array:
    """On the default device. What a broadcast repeats is moved once."""
    if isinstance(value, Array) or 0 not in value.strides or not value.size or chosen_device(None) is CPU:
        return asarray(value)
    distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
    return broadcast_to(asarray(distinct), value.shape)


def _on_device(value: Any, given: Any) -> Array:
    if type(given) is Array:
        return given
    if value.placed is not None:
        return wrap(value.placed.device, value.placed.tensor)
    with recording_to(None):
        array = placed(given)
    if value.is_constant:
        value.placed = Constant(array._device, array._tensor)
        if array._device is not CPU:
            page_out(given)
    return array


def _results(node: Node, values: dict[Value, Any], remembered: dict[Hashable, Any]) -> tuple[Any, ...]:
    arguments: list[Any] = []
    to_place, is_on_host = list[int](), not (node.graphs or node.is_random)
    for value, passing in zip(node.inputs, node.passing, strict=True):
        given = value and values.get(value, value.data)
        if passing is _AS_IT_IS:
            is_on_host = False
        elif type(given) is list:
            raise TypeError("an input is a sequence, but must be a tensor")
        elif passing is _KNOWN:
            given = value and np.asarray(given)
        elif type(given) is Array:
            is_on_host = False
        elif value:
            to_place.append(len(arguments))
        arguments.append(given)
    if is_on_host:
        return _remembering(node, arguments, remembered)
    for position in to_place:
        value, given = node.inputs[position], arguments[position]
        is_term = node.passing[position] is _TERM and not given.ndim
        arguments[position] = given[()] if is_term else _on_device(value, given)
    graphs = {name: Closure(graph, values) for name, graph in node.graphs.items()} if node.graphs else {}
    return several(node, node.function(*arguments, **graphs))


def _remembering(node: Node, arguments: Sequence[Any], remembered: dict[Hashable, Any]) -> tuple[Any, ...]:
    """Each layer of a network works out the same few shapes, and looking one up is far cheaper than a call."""
    key: list[Hashable] = [node.key or node]
    for x in arguments:
        if x is not None and x.size > SHAPE_SIZE:
            return on_host(node, arguments)
        key.append(None if x is None else (x.dtype, x.shape, x.tobytes()))
    results: tuple[Any, ...] | None = remembered.get(frozen := tuple(key))
    if results is None:
        results = on_host(node, arguments)
        if all(type(y) is np.ndarray and y.size <= SHAPE_SIZE for y in results):
            if len(remembered) >= _MAX_REMEMBERED:
                remembered.clear()
            remembered[frozen] = results
    return results


def on_host(node: Node, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The results for NumPy arrays, as read-only NumPy arrays."""
    with recording_to(None), default_device(CPU):
        arrays = [
            x if x is None or passing is _KNOWN else wrap(CPU, cleaned(x))
            for x, passing in zip(arguments, node.passing, strict=True)
        ]
        return tuple(map(_read_only, several(node, node.function(*arrays))))


def _read_only(result: Any) -> Any:
    if isinstance(result, list):
        return [_read_only(item) for item in result]
    array = np.asarray(result._tensor if type(result) is Array else result)
    array.flags.writeable = False
    return array


def several(node: Node, results: Any) -> tuple[Any, ...]:
    given = results if isinstance(results, tuple) else (results,)
    if len(given) < len(node.outputs):
        raise ValueError(f"it has {len(node.outputs)} outputs, but gives {len(given)}")
    return given[: len(node.outputs)]


def reason_for(error: Exception) -> str:
    """A misfit's message, in the model's terms where Python's own would say nothing to its user."""
    if isinstance(error, ZeroDivisionError):
        return "a size or a step is zero"
    if "zip() argument" in str(error):
        return "its lists of axes, sizes or inputs differ in length"
    return str(error)


def _in_context(error: Exception, where: str) -> Exception:
    """What a node that fails in a call should raise: one of the library's errors, which names the node."""
    if not isinstance(error, ValueError | IndexError | DTypeError | UnsupportedError | DeviceError):
        return ValueError(f"{where}: {reason_for(error)}").with_traceback(error.__traceback__)
    error.args = (f"{where}: {reason_for(error)}",)
    vars(error).pop("_rule", None)
    return error
