"""Works out the shape of a value without computing it, so that a pattern can drop the nodes that would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._base.dtypes import DType
from nnops._base.operand import Shape, broadcast_shapes
from nnops._graph.operators.graph import Node, Passing, Value
from nnops._graph.operators.interpreter import several
from nnops._runtime.devices import CPU


def outline(shape: Shape, dtype: DType) -> Array:
    """An array that is good only for its shape. It takes no memory, and nor do its views."""
    return wrap(CPU, np.ndarray(shape, dtype, bytes(dtype.itemsize), 0, (0,) * len(shape)))


def shape_after(node: Node, shapes: Sequence[Shape], known: Sequence[Any]) -> Shape:
    """For a product, a view, or a node that broadcasts its inputs. `known` holds a view's other inputs."""
    if node.kind in ("reshape", "matrix_transpose"):
        dtype = node.outputs[0].dtype or np.dtype(np.float32)
        shape: Shape = several(node, node.function(outline(shapes[0], dtype), *known))[0].shape
        return shape
    if node.kind != "matmul":
        return broadcast_shapes(*shapes)
    a, b = (
        (*s[:-2], *s[:-3:-1]) if flips else s
        for s, flips in zip(shapes, node.attributes["flips"], strict=True)
    )
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _asked(node: Node, steps: Sequence[Node], inputs: Sequence[Value], *arguments: Any) -> Any:
    given: dict[Any, Any] = dict(zip(inputs, arguments, strict=True))
    shapes = {value: x.shape for value, x in given.items()}
    for step in steps:
        known = [
            np.asarray(given[x])
            for x, way in zip(step.inputs, step.passing, strict=True)
            if way is Passing.KNOWN
        ]
        shapes[step.outputs[0]] = shape_after(step, [shapes[x] for x in step.inputs if x], known)
    return node.function(outline(shapes[node.inputs[0]], np.dtype(np.float32)))


def shape_without(node: Node, spared: Mapping[Value | None, Node]) -> Node:
    """A node of the kind "shape", which gives the same without reading any of the `spared` nodes' results."""
    steps: dict[Node, None] = {}
    inputs: dict[Value, Passing] = {}

    def visit(value: Value | None, passing: Passing) -> None:
        if value in spared:
            for pair in zip(spared[value].inputs, spared[value].passing, strict=True):
                visit(*pair)
            steps[spared[value]] = None
        elif value is not None and inputs.get(value) is not Passing.KNOWN:
            inputs[value] = passing if passing is Passing.KNOWN else Passing.AS_IT_IS

    visit(node.inputs[0], Passing.AS_IT_IS)
    function = partial(_asked, node, list(steps), list(inputs))
    return replace(node, function=function, inputs=list(inputs), passing=list(inputs.values()), key=None)
