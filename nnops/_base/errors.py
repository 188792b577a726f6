"""The library's exceptions, and the decorator that puts an operator's name on them."""

import functools
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def _pickled_as_base(error: Exception) -> tuple[Any, ...]:
    """Pickle a private exception as its public base class, so that no pickle names a private module."""
    return type(error).__base__, error.args, vars(error)


class ShapeError(ValueError):
    """The operands' shapes don't fit the operator, or each other."""


class LimitError(ShapeError):
    """An array or an axis is too large for a kernel to index."""

    __reduce__ = _pickled_as_base


class DTypeError(TypeError):
    """An operand has a dtype, or is a kind of array, that the operator can't take."""


class UnsupportedError(NotImplementedError):
    """The request is well formed, but this device or algorithm can't serve it."""


class ValuesNeededError(UnsupportedError):
    """Python asked for the values of an array that is only being traced."""

    __reduce__ = _pickled_as_base


class DeviceError(RuntimeError):
    """A device is missing or broken."""


class TwoDevicesError(ValueError):
    """The operands are not all in one place."""

    __reduce__ = _pickled_as_base


BAD_PROBLEM = (ValueError, TypeError, IndexError, OverflowError, UnsupportedError, DeviceError)


def require_known_format(what: str, state: Mapping[str, Any], newest: int) -> None:
    if state["format"] > newest:
        raise ValueError(f"this {what} was pickled in format {state['format']}, by a newer nnops")


def blame(error: BaseException, operator: str) -> None:
    """Start the error's message with the operator's name.

    If operators are nested, each replaces the name that the inner one wrote, so the user sees the one they called.
    """
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{operator}: {vars(error).setdefault('_rule', error.args[0])}",)


def named(function: F) -> F:
    """Start a public function's error messages with its name, so that the code below it needn't know its caller."""
    return named_with_hook(function, None, ())


def named_with_hook(function: F, hook: Callable[..., Any] | None, exempt: Container[type]) -> F:
    """`named`, with a hook that may answer in the function's place. A second decorator would slow small calls down.

    The hook gets the decorated function, `args` and `kwargs`, and returns the call's result or None. It is skipped
    if the first argument's type is `exempt`.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if hook is not None and not (args and type(args[0]) in exempt):
                result = hook(call, args, kwargs)
                if result is not None:
                    return result
            return function(*args, **kwargs)
        except BAD_PROBLEM as error:
            blame(error, operator_name(function, args))
            raise

    return cast(F, call)


_WRAPPER = named(print).__code__


def current_operator(within: FrameType | None = None) -> str:
    """The outermost `named` function on the stack. Looking it up here keeps the cost off ordinary calls."""
    name, frame = "", inspect.currentframe()
    while frame is not None and frame is not within:
        if frame.f_code is _WRAPPER:
            name = operator_name(frame.f_locals["function"], frame.f_locals["args"])
        frame = frame.f_back
    return name


def operator_name(function: Callable[..., object], args: Sequence[object]) -> str:
    if function.__name__ in ("__call__", "__init__") and args:
        return type(args[0]).__name__
    return function.__name__.strip("_")
