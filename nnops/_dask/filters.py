"""The functions of `nn.ndimage`. A trace shows whether a call is local, and how far its windows reach."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nnops._base.errors import ValuesNeededError
from nnops._base.operand import Shape
from nnops._core.filtering.problem import Filter, RankFilter
from nnops._core.filtering.window import Window
from nnops._core.map.problem import Map
from nnops._dask.graph import LazyCall
from nnops._dask.pieces import Chunks, Piece
from nnops._ops.introspection import trace
from nnops._ops.spec import chunk_spec
from nnops.ndimage._call import is_array

# These depend on an element's place, or call the user's function, which may move elements by views that no trace shows.
_NEVER_LOCAL = (
    "affine_transform", "geometric_transform", "map_coordinates", "rotate", "shift", "zoom",
    "generic_gradient_magnitude", "generic_laplace",
)  # fmt: skip


def _windows(call: LazyCall) -> list[Window] | None:
    """The windows of all the call's filters, or None if it has a step that is neither a filter nor a map."""
    shape: Shape = tuple(map(max, call.x.chunks))
    windows: list[Window] = []
    for record in trace(call.job, ((), chunk_spec(call.x, shape), *call.operands), {})[1]:
        problem = record.step.problem
        if isinstance(problem, Filter | RankFilter):
            windows += problem.windows if isinstance(problem, Filter) else [problem.window]
        elif not isinstance(problem, Map):
            return None
    return windows


def _pieces(chunks: Chunks, reach: int, wraps: bool) -> Iterator[Piece]:
    """A block that ends with the array leaves the boundary to the function, unless that would wrap the block around."""
    for first, stop in itertools.pairwise(chunks.edges):
        low, high = max(first - reach, 0), min(stop + reach, chunks.size)
        before, after = (reach - (first - low), reach - (high - stop)) if wraps else (0, 0)
        parts = chunks.run(low, high, before)
        parts += chunks.run(chunks.size - before, chunks.size) if before else []
        parts += chunks.run(0, after, before + high - low) if after else []
        start = before + first - low
        yield Piece(tuple(parts), before + high - low + after, stop - first, (start, start + stop - first))


def lazily_filtered(call: LazyCall) -> Any:
    """None for a call that has to run at once: it fills an array, or needs values to know what to do."""
    given, function, axes = call.given(), call.job.function, range(call.x.ndim)
    if is_array(given.get("output")):
        return None
    try:
        call.check()
        is_local = function.__name__ not in _NEVER_LOCAL and given.get("mask") is None and call.x.size
        windows = _windows(call) if is_local else None
    except ValuesNeededError:
        return None
    if windows is None:
        return call.joining(axes).build(axes)
    reaches, wraps, whole = [], [], []
    for axis, size in enumerate(call.x.shape):
        own = [window for window in windows if window.shape[axis] > 1]
        reaches.append(sum(max(w.before[axis], w.shape[axis] - 1 - w.before[axis]) for w in own))
        wraps.append(any(window.mode == "wrap" for window in own))
        if reaches[-1] >= size or (wraps[-1] and any(window.mode != "wrap" for window in own)):
            whole.append(axis)
    call = call.joining(whole)
    cuts = {
        axis: list(_pieces(call.chunks(axis), reaches[axis], wraps[axis] and call.x.numblocks[axis] > 1))
        for axis in axes
    }
    return replace(call, job=call.job.trimmed()).build((), cuts)
