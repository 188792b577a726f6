"""The decorators of public operators, which return the same kind of array as their first argument.

At run time all of them do the same: they name the operator in its errors, and send a Dask array to `call_lazily`.
(`Call.answer` converts every other kind of result.) For a type checker, each replaces the function by a protocol
that has an overload for each kind of first argument, and takes the other parameters from the function. So no
operator needs overloads of its own.

The overloads overlap on purpose, and the first that matches counts. Only an argument of type Any matches `Never`,
and then the result is unknown too. The last overload is for anything else that NumPy can read, such as a PIL image.
"""

# mypy: disable-error-code=overload-overlap

from __future__ import annotations

from collections.abc import Callable
from typing import (
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    Never,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

import numpy as np

from nnops._api.array import Array
from nnops._base.array_like import ArrayLike, PlainData, SupportsArray, SupportsDLPack
from nnops._base.errors import named_with_hook
from nnops._base.tensor import HostArray
from nnops._core.quantization import Quantization
from nnops._interop.lazy import call_lazily, is_lazy
from nnops._interop.quantized import QuantizedArray


class StandardArray(SupportsDLPack, Protocol):
    def __array_namespace__(self) -> Any: ...


class TorchTensor(SupportsArray, Protocol):
    def is_contiguous(self) -> bool: ...


class DaskArray(SupportsArray, Protocol):
    def map_overlap(self, func: Any, depth: Any) -> Any: ...


class Wrapper(SupportsArray, Protocol):
    """Such as xarray's. It seems to have every attribute, and the result depends on the array inside."""

    def __getattr__(self, name: str, /) -> Any: ...


Foreign = TypeVar("Foreign", bound=StandardArray | TorchTensor | DaskArray)  # results are converted to these
P = ParamSpec("P")
T = TypeVar("T")
Function: TypeAlias = Callable[Concatenate[Any, P], Any]


class TopKResult(NamedTuple, Generic[T]):
    values: T
    indices: T


class Decorated(Protocol):
    __name__: str
    __wrapped__: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Operator(Decorated, Protocol[P]):
    """A quantized input gives a quantized result, if the operator takes one at all."""

    @overload
    def __call__(self, x: Never, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(self, x: QuantizedArray, *args: P.args, **kwargs: P.kwargs) -> QuantizedArray: ...
    @overload
    def __call__(self, x: HostArray, *args: P.args, **kwargs: P.kwargs) -> HostArray: ...
    @overload
    def __call__(self, x: Wrapper, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(self, x: Array | PlainData, *args: P.args, **kwargs: P.kwargs) -> Array: ...
    @overload
    def __call__(self, x: Foreign, *args: P.args, **kwargs: P.kwargs) -> Foreign: ...
    @overload
    def __call__(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> HostArray: ...


class WeightedOperator(Decorated, Protocol[P]):
    """A convolution or `linear`. A quantized input gives a quantized result only with `out_quant`."""

    @overload
    def __call__(self, x: Never, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(
        self, x: QuantizedArray, *args: Any, out_quant: Quantization, **kwargs: Any
    ) -> QuantizedArray: ...
    @overload
    def __call__(self, x: QuantizedArray, *args: P.args, **kwargs: P.kwargs) -> Array: ...
    @overload
    def __call__(self, x: HostArray, *args: P.args, **kwargs: P.kwargs) -> HostArray: ...
    @overload
    def __call__(self, x: Wrapper, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(self, x: Array | PlainData, *args: P.args, **kwargs: P.kwargs) -> Array: ...
    @overload
    def __call__(self, x: Foreign, *args: P.args, **kwargs: P.kwargs) -> Foreign: ...
    @overload
    def __call__(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> HostArray: ...


class TopKOperator(Decorated, Protocol[P]):
    """It returns values and indices."""

    @overload
    def __call__(self, x: Never, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(self, x: HostArray, *args: P.args, **kwargs: P.kwargs) -> TopKResult[HostArray]: ...
    @overload
    def __call__(self, x: Wrapper, *args: P.args, **kwargs: P.kwargs) -> TopKResult[Any]: ...
    @overload
    def __call__(self, x: Array | PlainData, *args: P.args, **kwargs: P.kwargs) -> TopKResult[Array]: ...
    @overload
    def __call__(self, x: Foreign, *args: P.args, **kwargs: P.kwargs) -> TopKResult[Foreign]: ...
    @overload
    def __call__(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> TopKResult[HostArray]: ...


class LstmOperator(Decorated, Protocol[P]):
    """It returns the outputs, and the last state."""

    @overload
    def __call__(self, x: Never, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(
        self, x: HostArray, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[HostArray, tuple[HostArray, HostArray]]: ...
    @overload
    def __call__(self, x: Wrapper, *args: P.args, **kwargs: P.kwargs) -> tuple[Any, tuple[Any, Any]]: ...
    @overload
    def __call__(
        self, x: Array | PlainData, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Array, tuple[Array, Array]]: ...
    @overload
    def __call__(
        self, x: Foreign, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Foreign, tuple[Foreign, Foreign]]: ...
    @overload
    def __call__(
        self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[HostArray, tuple[HostArray, HostArray]]: ...


def _as_operator(function: Callable[..., Any]) -> Callable[..., Any]:
    first_name = function.__code__.co_varnames[0]

    def on_dask(decorated: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = args[0] if args else kwargs.get(first_name)
        if is_lazy(first) and kwargs.get("out") is None:
            return call_lazily(first, decorated, args, kwargs)
        return None

    return named_with_hook(function, on_dask, exempt={Array, np.ndarray})


def operator(function: Function[P]) -> Operator[P]:
    return cast("Operator[P]", _as_operator(function))


def weighted_operator(function: Function[P]) -> WeightedOperator[P]:
    return cast("WeightedOperator[P]", _as_operator(function))


def top_k_operator(function: Function[P]) -> TopKOperator[P]:
    return cast("TopKOperator[P]", _as_operator(function))


def lstm_operator(function: Function[P]) -> LstmOperator[P]:
    return cast("LstmOperator[P]", _as_operator(function))
