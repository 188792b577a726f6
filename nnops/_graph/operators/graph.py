"""A model as values and nodes, with open sizes. Nothing here knows the format of a file.

A node holds the function that does its work in nnops calls. Where a pass has to understand it, it also has one of
these kinds, with the inputs and attributes that are listed. The kind of any other node is "".

==============================================  ============  ======================================================
kind                                            inputs        attributes
==============================================  ============  ======================================================
add, subtract, multiply, divide, power,         a, b
squared_difference, less
atan, erf, exp, is_nan, log, reciprocal,        x
rsqrt, sqrt, square
where                                           test, a, b
identity, reshape, matrix_transpose             x, ...
matmul                                          a, b          flips: whether each is transposed first
softmax                                         x             axis: the last, unless the rank is unknown
the name of an `Activation`                     x, ...        activation
mean, sum                                       x, ...        axes (None for all), keepdims
conv, linear                                    x, w[, bias]  apply, filter_axis (of w), channel_axis (of the
                                                              result), activation. ``apply(x, w, bias, activation=,
                                                              out_quant=)`` is the layer with its other options.
batch_norm (of axis 1)                          x, scale,     eps
                                                bias, mean,
                                                variance
layer_norm, rms_norm (of the last axis)         x[, scale     eps
                                                [, bias]]
quantize, dequantize (from and to float32)      x, ...        scale, zero_point (both NumPy arrays), axis
quantized_multiply, quantized_matmul (their     a, b          flips, for the second
values say what the integers stand for)
dequantize_blocks                               x, scale[,    block, axis
                                                zero_point]
if (its graphs are then_branch, else_branch)    condition
shape (it reads no elements)                    x
==============================================  ============  ======================================================

A node of any kind has the attribute `is_elementwise` if it is one function of its broadcast inputs' elements.
"""

import enum
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnops._base.dtypes import DType
from nnops._base.tensor import HostArray
from nnops._core.quantization import Quantization
from nnops._runtime.constants import Constant

SMALL = 1024  # elements: enough for any shape, or list of axes or sizes


class Passing(enum.Enum):
    """How an input reaches a node's function."""

    ARRAY = enum.auto()  # as an Array, which is the default
    TERM = enum.auto()  # likewise, but a constant with no axes as a NumPy scalar, which kernels take directly
    KNOWN = enum.auto()  # as a NumPy array: the operator needs its values
    AS_IT_IS = enum.auto()  # as a NumPy array if it is on the host, an Array if not, or a list of those


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, or a sequence of them. What is not known at load is None, and so is an open size."""

    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None
    quant: Quantization | None = None  # what its integers stand for, if the file says
    is_constant: bool = False
    data: HostArray | None = None  # of a constant. A large one is worked out on first use.
    placed: Constant | None = None  # that data, on the model's device

    def has_at_most(self, elements: int) -> bool:
        """False if a size is not known."""
        shape: Any = self.shape
        return shape is not None and None not in shape and math.prod(shape) <= elements

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what belongs to a device, or to a reader's subclass."""
        return Value, (self.dtype, self.shape, self.quant, self.is_constant, self.data)


@dataclass(eq=False, slots=True)
class Node:
    name: str  # in the file
    label: str  # for errors
    operator: str  # for `explain` and `profile`
    function: Callable[..., Any]  # of the inputs and the `graphs`; several results are a tuple
    inputs: Sequence[Value | None]
    passing: Sequence[Passing]
    outputs: Sequence[Value]
    kind: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    graphs: Mapping[str, "Graph"] = field(default_factory=dict)  # its branches or its body
    is_constant: bool = False
    needs_values: bool = False  # the shapes of its results depend on its inputs' elements
    is_random: bool = False  # it gives new results in each call
    key: Hashable = None  # if it is set, nodes with equal keys compute the same function

    def reads(self) -> list[Value]:
        captured = [value for graph in self.graphs.values() for value in graph.captured]
        return [value for value in (*self.inputs, *captured) if value is not None]


class Graph:
    """The model's graph, or the body of a branch or a loop. It keeps only the nodes that its outputs need."""

    def __init__(self, inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.nodes: list[Node] = []
        self.last_uses: dict[Node, set[Value]] = {}
        needed = set(outputs)
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                reads = node.reads()
                self.last_uses[node] = {x for x in (*reads, *node.outputs) if not x.is_constant} - needed
                needed.update(reads)
                self.nodes.append(node)
        self.nodes.reverse()
        self.captured = needed.difference(inputs, *(node.outputs for node in self.nodes))
        self.shape_arithmetic: dict[Hashable, tuple[Any, ...]] = {}  # the interpreter's recent results
