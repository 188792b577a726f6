"""Operators that both formats have, and that take a few nnops calls. No axis here is negative."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import nnops as nn
from nnops import Array
from nnops._api.manipulation import along


def counting(shape: Sequence[int], axis: int) -> Array:
    """Each element's index along one axis, ready to broadcast, on the default device."""
    return nn.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))


def pieces(x: Any, axis: int, sizes: Sequence[int]) -> list[Any]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise nn.ShapeError(f"axis {axis} of shape {x.shape} doesn't split into {sizes}")
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def truncating_divide(a: Any, b: Any) -> Array:
    """Integers round toward zero."""
    if a.dtype.kind == "f":
        return nn.divide(a, b)
    was_rounded_down = nn.logical_and(nn.remainder(a, b) != 0, nn.not_equal(a < 0, b < 0))
    return nn.add(nn.floor_divide(a, b), was_rounded_down)


def running(function: Callable[..., Array], x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    """`function` is `cumulative_sum` or `cumulative_prod`."""
    order = along(axis, slice(None, None, -1 if reverse else 1))
    y = function(x[order], axis=axis, dtype=x.dtype, include_initial=exclusive)
    return y[along(axis, slice(x.shape[axis]))][order]


def reversed_sequences(x: Array, lengths: Array, batch_axis: int, time_axis: int) -> Array:
    """The steps past each one's length stay in place."""
    steps = counting(x.shape, time_axis)
    lengths = lengths.reshape(-1, *[1] * (x.ndim - 1 - batch_axis))
    return nn.take_along_axis(x, nn.where(steps < lengths, lengths - 1 - steps, steps), axis=time_axis)
