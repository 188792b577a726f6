"""Runs the nodes that spell out attention as one kernel: their scalings become its scale, and their masks its mask.

If a call's shapes or values don't allow that, the nodes run one by one.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nnops._api.array import Array
from nnops._api.elementwise.logic import logical_not
from nnops._api.manipulation import broadcast_to
from nnops._api.operands import primitive
from nnops._api.searching import where
from nnops._base.dtypes import float16, widened
from nnops._base.errors import ShapeError
from nnops._base.operand import Shape, broadcast_shapes
from nnops._core.attention.problem import Zeroed, attention
from nnops._graph.operators.graph import Graph, Node, Passing, Value
from nnops._graph.operators.interpreter import run
from nnops._graph.operators.outlines import shape_after
from nnops._runtime.precision import in_force


class Step(NamedTuple):
    node: Node
    place: int  # of the input through which q, k, v or the scores pass

    @property
    def source(self) -> Value | None:
        return self.node.inputs[self.place]

    @property
    def number(self) -> Value | None:
        """The factor of a scaling, or what `where` puts in place of a score."""
        if self.node.kind in ("multiply", "divide", "where"):
            return self.node.inputs[(3 if self.node.kind == "where" else 1) - self.place]
        return None


class _NotAttentionError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NotAttentionError


class _Given(dict[Value | None, Any]):
    """A call's inputs. A value that one of the nodes makes is not among them."""

    def __missing__(self, value: Value | None) -> Any:
        raise _NotAttentionError


def _distinct(x: Array) -> Array:
    """Without what a broadcast repeats."""
    strides = x._tensor.strides
    return x[tuple(slice(None if stride else 1) for stride in strides)] if 0 in strides else x


def _restacked(x: Array, old: Shape, new: Shape) -> Array:
    """`x` broadcasts to the leading axes `old`, which are reshaped to `new`."""
    if old == new or math.prod(x.shape[:-2]) == 1:
        return x if old == new else x.reshape(x.shape[-2:])
    return broadcast_to(x, (*old, *x.shape[-2:])).reshape((*new, *x.shape[-2:]))


class _Call:
    """Follows the steps for one call's operands. It keeps the scores' shape, and all that has been done to them."""

    def __init__(self, given: _Given) -> None:
        self._given, self.scale = given, 1.0
        self.mask: Array | None = None
        self.fill = -math.inf

    def _number(self, step: Step, shape: Shape) -> float:
        number = self._given[step.number]
        _require(type(number) is not Array and number.size == 1 and number.ndim <= len(shape))
        return float(number.item())

    def _factor(self, step: Step, shape: Shape) -> float:
        number = self._number(step, shape)
        _require(1e-9 < abs(number) < 1e9)
        return 1 / number if step.node.kind == "divide" else number

    def _reshaped(self, step: Step, shape: Shape) -> Shape:
        return shape_after(step.node, [shape], [self._given[x] for x in step.node.inputs[1:]])

    def operand(self, value: Value | None, steps: Sequence[Step], flips: bool) -> tuple[Array, Shape, float]:
        """An array, the shape that the product sees it in, and its factor. Heads that were repeated are so no more.

        A reshape of the leading axes waits until the end, as another often undoes it.
        """
        x: Array = self._given[steps[0].source if steps else value]
        shape, factor = x.shape, 1.0
        for step in steps:
            if step.number is not None:
                factor *= self._factor(step, shape)
            elif step.node.kind == "matrix_transpose":
                x, shape = x.mT, (*shape[:-2], shape[-1], shape[-2])
            elif (shape := self._reshaped(step, shape))[-2:] != x.shape[-2:]:
                x = x.reshape(shape)
        _require(len(shape) >= 2 and x.size)
        if x.shape != shape:
            is_repeated = (
                x.ndim == len(shape) + 1 > 3 and x.shape[:-4] == shape[:-3] and not x._tensor.strides[-3]
            )
            x = x[..., 0, :, :] if is_repeated else x.reshape(shape)
        return (x.mT, (*shape[:-2], shape[-1], shape[-2]), factor) if flips else (x, shape, factor)

    def scores(self, steps: Sequence[Step], shape: Shape) -> tuple[Shape, Shape]:
        """The leading axes in which the mask is given, and those of the softmax."""
        stack = shape[:-2]
        for step in steps:
            if step.node.kind == "reshape":
                old, shape = shape, self._reshaped(step, shape)
                _require(shape[-2:] == old[-2:])
            elif step.node.kind in ("multiply", "divide"):
                _require(self.mask is None)
                self.scale *= self._factor(step, shape)
            elif step.node.kind != "cast":
                if self.mask is not None:
                    self.mask = _restacked(self.mask, stack, shape[:-2])
                stack = shape[:-2]
                self._add_mask(step, shape)
        return stack, shape[:-2]

    def _add_mask(self, step: Step, shape: Shape) -> None:
        kind, fill = step.node.kind, -math.inf
        mask: Array = self._given[step.node.inputs[0 if kind == "where" else 1 - step.place]]
        _require(broadcast_shapes(mask.shape, shape) == shape)
        if kind == "where":
            mask, fill = mask if step.place == 1 else logical_not(_distinct(mask)), self._number(step, shape)
        elif kind == "subtract":
            mask = -_distinct(mask)
        if self.mask is None:
            self.mask, self.fill = mask, fill
            return
        earlier = _distinct(self.mask)
        if earlier.dtype == bool:
            # Adding the fill is the same as putting it in place of a score only if it is large enough to swallow it.
            _require(self.fill < -1e30)
            dtype = widened(step.node.outputs[0].dtype or mask.dtype)
            earlier = where(earlier, dtype.type(0), dtype.type(self.fill))
        _require(kind != "where" or fill < -1e30)
        self.mask = where(_distinct(mask), earlier, fill) if kind == "where" else earlier + _distinct(mask)


class SpelledAttention:
    """A node's function. `operands` has the steps that lead to q, k and v, and `steps` those to the softmax."""

    def __init__(
        self,
        first: Node,
        softmax: Node,
        last: Node,
        operands: Sequence[Sequence[Step]],
        steps: Sequence[Step],
        zeroed: Zeroed,
    ) -> None:
        flips = *first.attributes["flips"], last.attributes["flips"][1]
        self._operands = list(zip((*first.inputs, last.inputs[1]), operands, flips, strict=True))
        self._steps, self._zeroed, self._dtype = steps, zeroed, last.outputs[0].dtype
        self._axis = softmax.attributes["axis"]

    def operands(self) -> list[Value | None]:
        """The inputs from which q, k and v come."""
        return [steps[0].source if steps else value for value, steps, _ in self._operands]

    def take_nodes(self, nodes: Sequence[Node]) -> dict[Value, Passing]:
        """Keep all the nodes, to fall back on. It gives the inputs that they need, in the order of a call's."""
        steps = [*(step for _, run, _ in self._operands for step in run), *self._steps]
        numbers, made = {(step.node, step.number) for step in steps}, {node.outputs[0] for node in nodes}
        passings: dict[Value, Passing] = {}
        for node in nodes:
            for value, passing in zip(node.inputs, node.passing, strict=True):
                if value is not None and value not in made and passings.get(value) is not Passing.ARRAY:
                    is_number = (node, value) in numbers
                    other = passing if passing is Passing.KNOWN else Passing.ARRAY
                    passings[value] = Passing.AS_IT_IS if is_number else other
        self._graph = Graph(list(passings), nodes, nodes[-1].outputs)
        return passings

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._attend(_Given(zip(self._graph.inputs, arguments, strict=True)))
        except (_NotAttentionError, ShapeError):
            return run(self._graph, {}, *arguments)[0]

    def _attend(self, given: _Given) -> Array:
        call = _Call(given)
        (q, q_shape, q_factor), (k, k_shape, k_factor), (v, v_shape, _) = (
            call.operand(*operand) for operand in self._operands
        )
        _require(q.dtype == k.dtype == v.dtype and q.dtype in (self._dtype, float16))
        first = broadcast_shapes(q_shape[:-2], k_shape[:-2])
        stack, last = call.scores(self._steps, (*first, q_shape[-2], k_shape[-1]))
        _require(self._axis in (-1, len(last) + 1) and broadcast_shapes(last, v_shape[:-2]) == last)
        if q.shape != q_shape or not first == stack == last:  # only the plain form takes shared heads
            _require((q.shape, k.shape, v.shape) == (q_shape, k_shape, v_shape))
            q, k, v = _restacked(q, first, stack), _restacked(k, first, stack), _restacked(v, last, stack)
        options = False, call.scale * q_factor * k_factor, in_force("default"), call.fill, self._zeroed, True
        y = primitive(attention, options, q, k.mT, v, *[] if call.mask is None else [call.mask])
        _require(y.shape[:-2] == stack)
        return y if stack == last else y.reshape((*last, *y.shape[-2:]))
