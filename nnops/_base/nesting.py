"""Arguments and results that are nested in tuples, lists and dictionaries."""

import copy
from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map_leaves(function, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_leaves(function, item) for item in value))
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update({key: map_leaves(function, item) for key, item in value.items()})
        return result
    return function(value)
