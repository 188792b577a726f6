"""Decides whether a call answers with a Dask graph instead of running. It is the only way into `nnops._dask`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnops._api.host import is_dask_array
from nnops._base.forking import lazy_import
from nnops._runtime.recording import recording


def dask_array_in(value: Any) -> Any:
    """The Dask array that a value is or, like xarray's, wraps. Otherwise None."""
    if "dask.array" not in sys.modules or not hasattr(type(value), "__dask_graph__"):
        return None
    array = getattr(value, "data", value)
    return array if is_dask_array(array) else None


def is_lazy(first: object) -> bool:
    """Whether a call with this first array should go to `call_lazily`. A trace only reads its shape."""
    return dask_array_in(first) is not None and recording.get() is None


def call_lazily(
    first: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """``function(*args, **kwargs)`` as a Dask array, whose tasks call `function` on the chunks of `first`."""
    # That package imports Dask, which is optional, and the operators, which import this module.
    return lazy_import("nnops._dask.operators").lazily(first, function, args, kwargs)
