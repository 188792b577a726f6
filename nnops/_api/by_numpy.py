"""Hands a whole call to NumPy, for arrays that are in host memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.host import is_clean
from nnops._base.nesting import map_leaves
from nnops._runtime.devices import CPU


def by_numpy(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call NumPy on the arrays' memory, and give back the arrays among its results as ours."""
    outs = kwargs.get("out") if type(kwargs.get("out")) is tuple else (kwargs.get("out"),)
    given: dict[int, Any] = {id(out): out for out in outs if isinstance(out, np.ndarray)}

    def theirs(value: Any) -> Any:
        if type(value) is not Array:
            return value
        given.setdefault(id(value._tensor), value)
        return value._tensor

    def ours(value: Any) -> Any:
        if id(value) in given:
            return given[id(value)]
        is_array = type(value) is np.ndarray or isinstance(value, np.number | np.bool_)
        return wrap(CPU, np.asarray(value)) if is_array and is_clean(np.asarray(value)) else value

    args, kwargs = map_leaves(theirs, (args, kwargs))
    return map_leaves(ours, function(*args, **kwargs))
