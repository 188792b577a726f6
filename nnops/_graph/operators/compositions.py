"""Operators that patterns and readers share, and that no single nnops call does."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import full
from nnops._api.elementwise.logic import isfinite
from nnops._api.elementwise.transcendental import atan, exp, log1p
from nnops._api.operands import mapped
from nnops._api.searching import where
from nnops._base.dtypes import widened
from nnops._core.expression import Expr, apply
from nnops._runtime.constants import Constant, address_of, memory_of
from nnops._runtime.recording import recording


def unchanged(x: Any, *unused: Any) -> Any:
    return x


def folded(function: Callable[..., Array], weights: Array, *more: Any) -> Array:
    """``function(weights, *more)``, a new array. If all are constants it is worked out once, as a trace would."""
    memory = memory_of(weights._tensor) if recording.get() is None else None
    key = function, *(address_of(x._tensor) if type(x) is Array else repr(x) for x in (weights, *more))
    if memory is None or None in key:
        return function(weights, *more)
    device, view = weights._device, weights._tensor
    result = memory.derived.kept(key, view, lambda: Constant(device, function(weights, *more)._tensor))
    return wrap(device, result.tensor)


def _tanh_gelu(stored: Expr) -> Expr:
    x = stored.astype(widened(stored.dtype))
    return x * 0.5 * (apply("tanh", (x + x * 0.044715 * x * x) * math.sqrt(2 / math.pi)) + 1)


def tanh_gelu(x: Array) -> Array:
    return mapped(_tanh_gelu, x, dtype=x.dtype if x.dtype.kind == "f" else None)


def angle(y: Array, x: Array, is_above: Array) -> Array:
    """The angle of a point from its slope, and 0 at the origin. On the negative x axis it is pi if it `is_above`."""
    turn = atan(where((x == 0) & (y == 0), 0, y / x))
    return where(x < 0, where(is_above, turn + math.pi, turn - math.pi), turn)


def log_sum_exp(x: Array, axes: tuple[int, ...]) -> Array:
    """It keeps the axes. The largest element's term is left out of the sum, lest it swallow the others."""
    if not x.size:
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        return full(shape, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, dtype=x.dtype)
    largest = x.max(axes, keepdims=True)
    shift = where(isfinite(largest), largest, 0)
    is_largest = x == shift
    others = where(is_largest, 0, exp(x - shift)).sum(axes, keepdims=True)
    return shift + log1p(others + (is_largest.sum(axes, others.dtype, keepdims=True) - 1))
