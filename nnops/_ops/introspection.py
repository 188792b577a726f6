"""Introspection: `infer`, `validate` and `explain` follow the path of a real call, but stop before the kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nnops._base.errors import BAD_PROBLEM
from nnops._base.nesting import map_leaves
from nnops._ops.explanation import Explanation, explanation
from nnops._ops.spec import spec_of, stand_in
from nnops._runtime.recording import Record, Trace, recording_to


@dataclass(frozen=True)
class Status:
    """What `validate` found. It is true if the call is valid; if not, `reason` holds the error's message."""

    ok: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self.ok


def trace(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, list[Record]]:
    with recording_to(steps := Trace()):
        result = function(*map_leaves(stand_in, args), **map_leaves(stand_in, kwargs))
    return map_leaves(spec_of, result), steps.records


def infer(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return the `ArraySpec` of ``function(*args, **kwargs)``, or raise what that call would raise.

    `function` is an operator, a layer, or any Python function made of nnops calls. Any array argument may be
    an `ArraySpec`. Nothing is compiled, run or written, so a shape that depends on values is refused.

    Examples
    --------
    >>> x, w = nn.ArraySpec((1, 224, 224, 3), nn.float32), nn.ArraySpec((64, 7, 7, 3), nn.float32)
    >>> nn.infer(nn.conv2d, x, w, stride=2, padding="same")
    ArraySpec((1, 112, 112, 64), float32, device='cpu')
    """
    return trace(function, args, kwargs)[0]


def validate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Status:
    """Say whether a call is valid, instead of raising. It takes what `infer` takes.

    Examples
    --------
    >>> nn.validate(nn.softmax, nn.ArraySpec((4,), nn.float32), axis=1).reason
    'softmax: axis 1 is out of range for an array of 1 axes'
    """
    try:
        trace(function, args, kwargs)
    except BAD_PROBLEM as error:
        return Status(False, str(error))
    return Status(True)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how a call would run: each step's parameters, algorithm, tile and costs. It takes what `infer` takes.

    Examples
    --------
    >>> report = nn.explain(nn.linear, nn.ArraySpec((8, 100), nn.float32), nn.ArraySpec((10, 100), nn.float32))
    >>> report.flops
    16000
    """
    return explanation(trace(function, args, kwargs)[1])
