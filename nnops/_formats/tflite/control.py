"""IF and WHILE, which run their subgraphs from Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnops._base.errors import ShapeError
from nnops._formats.tflite.subgraph import Operator, Subgraph
from nnops._graph.operators.interpreter import Closure


def _is_true(condition: Any) -> bool:
    if condition.size != 1:
        raise ShapeError(f"a condition must be one boolean, but has shape {condition.shape}")
    return bool(np.asarray(condition).item())


def branch(condition: Any, *inputs: Any, then_subgraph_index: Closure, else_subgraph_index: Closure) -> Any:
    return tuple((then_subgraph_index if _is_true(condition) else else_subgraph_index)(*inputs))


def loop(*state: Any, cond_subgraph_index: Closure, body_subgraph_index: Closure) -> Any:
    while _is_true(cond_subgraph_index(*state)[0]):
        state = tuple(body_subgraph_index(*state))
    return state


# Their keywords are the options that name their subgraphs.
CONTROL: Mapping[str, Callable[..., Any]] = dict(IF=branch, WHILE=loop)


def require_fitting_subgraphs(outer: Subgraph, operator: Operator) -> None:
    def dtypes(graph: Subgraph, indices: Sequence[int | None]) -> list[str]:
        return ["nothing" if index is None else graph.tensors[index].dtype.name for index in indices]

    given, wanted = dtypes(outer, operator.inputs), dtypes(outer, operator.outputs)
    if operator.name == "IF":
        if given[:1] != ["bool"] or math.prod(outer.tensors[operator.inputs[0] or 0].shape) != 1:
            raise ValueError("its first input must be one boolean")
        forms = dict.fromkeys(("then_subgraph_index", "else_subgraph_index"), (given[1:], wanted))
    elif given != wanted:
        raise ValueError(f"it takes {given}, but gives {wanted}")
    else:
        forms = dict(cond_subgraph_index=(given, ["bool"]), body_subgraph_index=(given, given))
    if not wanted or operator.subgraphs.keys() != forms.keys():
        raise ValueError("it lacks its outputs or its options")
    for name, inner in operator.subgraphs.items():
        if (found := (dtypes(inner, inner.inputs), dtypes(inner, inner.outputs))) != forms[name]:
            raise ValueError(f"its {name[:4]} subgraph must take and give {forms[name]}, but has {found}")
