"""The table of operators. Each is a function of nnops calls, and its signature says what it can serve.

A node's inputs are passed by position, and its attributes by name, so one parameter serves a value that moved from
an attribute to an input. A node is refused if it has an attribute that is no parameter, or one outside its
parameter's `Literal`. A parameter named `opset` gets the operator's version, `outputs` their number, and
`narrow` the first one's dtype if NumPy lacks that. Several results are a tuple.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nnops._base.errors import ShapeError
from nnops._base.tensor import HostArray
from nnops._graph.operators.graph import Passing, Value

F = TypeVar("F", bound=Callable[..., Any])


Term: TypeAlias = Annotated[Any, Passing.TERM]
Known: TypeAlias = Annotated[Any, Passing.KNOWN]
AsItIs: TypeAlias = Annotated[Any, Passing.AS_IT_IS]
DataType: TypeAlias = Annotated[Any, "an attribute that names a dtype"]
# From a node's attributes, inputs and outputs' names: whether ONNX's definition has to serve it instead.
ExpandsIf: TypeAlias = Callable[[Mapping[str, Any], Sequence[Value | None], Sequence[str]], bool]


class NodeInfo(NamedTuple):
    """What is known of a node at load."""

    attributes: Mapping[str, Any]
    ranks: Mapping[int, int]  # of its inputs, by position
    constants: Mapping[int, HostArray]
    given: Sequence[int]  # the positions of the inputs that it has
    has_narrow_input: bool


@dataclass
class Operator:
    function: Callable[..., Any]
    since: int  # the oldest opset that it serves
    # Says what it can't serve, beyond what its signature says.
    refuses: Callable[[NodeInfo], str | None] | None
    attributes_of: Callable[..., Any]
    expands_if: ExpandsIf | None
    is_random: bool = False

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        own, other = (inspect.signature(f).parameters.values() for f in (self.function, self.attributes_of))
        parameters = {p.name: p for p in own if p.kind is not p.VAR_KEYWORD}
        return parameters | {
            p.name: p for p in other if p.kind is p.KEYWORD_ONLY and p.name not in parameters
        }

    @property
    def required_inputs(self) -> int:
        return sum(
            p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in self.parameters.values()
        )

    def passing(self, position: int) -> Passing | None:
        """None if it takes no such input."""
        for index, parameter in enumerate(self.parameters.values()):
            if parameter.kind is parameter.KEYWORD_ONLY:
                break
            if index == position or parameter.kind is parameter.VAR_POSITIONAL:
                return Passing(getattr(parameter.annotation, "__metadata__", [Passing.ARRAY])[0])
        return None


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str,
    since: int = 1,
    refuses: Callable[[NodeInfo], str | None] | None = None,
    attributes_of: Callable[..., Any] | None = None,
    expands_if: ExpandsIf | None = None,
    is_random: bool = False,
    table: dict[str, Operator] = OPERATORS,
) -> Callable[[F], F]:
    """`attributes_of` is a function to which the operator hands on its attributes, whose signature lists them."""

    def register(function: F) -> F:
        row = Operator(function, since, refuses, attributes_of or function, expands_if, is_random)
        table.update(dict.fromkeys(names, row))
        return function

    return register


def ints(value: Any) -> tuple[int, ...]:
    """The integers of a `Known` input or an attribute. One that is left out has none."""
    return () if value is None else tuple(map(int, np.asarray(value).ravel().tolist()))


def number(value: Any) -> Any:
    """The one element of a `Known` input or an attribute, as a Python scalar."""
    if np.size(value) != 1:
        raise ShapeError(f"an input of shape {np.shape(value)} must be one number")
    return np.asarray(value).item()


def widen(x: Any) -> Any:
    """float16 as float32, in which sums and powers don't overflow."""
    return x.astype(np.float32) if x.dtype == np.float16 else x
