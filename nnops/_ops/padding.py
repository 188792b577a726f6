"""Padding that repeats an array's own elements, as `numpy.pad` does."""

from collections.abc import Iterator

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._core.arguments import Pairs
from nnops._core.errors import ShapeError
from nnops._core.operand import require_indexable


def _runs(size: int, before: int, after: int, mode: str) -> Iterator[tuple[slice, slice]]:
    """The margins of one padded axis as (to, from) slices of it, each of which reads only what is filled."""
    first, last = before, before + size  # the filled part, which grows outwards
    total, skip = last + after, int(mode == "reflect")
    if mode == "edge" or size == 1:
        yield slice(0, first), slice(first, first + 1)
        yield slice(last, total), slice(last - 1, last)
        return
    period = size - skip
    while first > 0 or last < total:
        reach = (last - first - skip) // period * period
        left, right = min(reach, first), min(reach, total - last)
        if mode == "wrap":
            yield slice(first - left, first), slice(first + reach - left, first + reach)
            yield slice(last, last + right), slice(last - reach, last - reach + right)
        else:
            yield _backwards(first - left, first), slice(first + skip, first + skip + left)
            yield _backwards(last, last + right), slice(last - skip - right, last - skip)
        first, last = first - left, last + right


def _backwards(start: int, stop: int) -> slice:
    return slice(stop - 1, start - 1 if start else None, -1) if stop > start else slice(0, 0)


def extended(x: Array, padding: Pairs, mode: str) -> Array:
    """`x` with a (before, after) margin on each axis: "reflect", "symmetric", "edge" or "wrap"."""
    shape = tuple(n + sum(sides) for n, sides in zip(x.shape, padding, strict=True))
    require_indexable(**{"the padded x": shape})
    if any(n == 0 and any(sides) for n, sides in zip(x.shape, padding, strict=True)):
        raise ShapeError(f"padding mode {mode!r} can't extend an empty axis, and x has shape {x.shape}")
    result = empty(shape, dtype=x.dtype, device=x.device)
    filled = [np.s_[before : before + n] for n, (before, _) in zip(x.shape, padding, strict=True)]
    result[tuple(filled)] = x
    for axis, (before, after) in enumerate(padding):
        for to, source in _runs(x.shape[axis], before, after, mode) if before or after else ():
            result[(*filled[:axis], to, *filled[axis + 1 :])] = result[
                (*filled[:axis], source, *filled[axis + 1 :])
            ]
        filled[axis] = slice(None)
    return result
