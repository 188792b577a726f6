"""`nn.signal` on Dask arrays. A convolution reads a halo around each chunk, and a filter needs its axis whole."""

import itertools
from dataclasses import replace
from typing import Any

from nnops._base import arguments
from nnops._dask.graph import LazyCall
from nnops._dask.pieces import Chunks, Piece, shape_of


def _with_halos(chunks: Chunks, reach: int, outputs: int) -> list[Piece]:
    """In every mode, a piece's output i is the whole's output ``first + i``, if it reads nothing outside the piece."""
    edges = [*(edge for edge in chunks.edges[:-1] if edge < outputs), outputs]
    pieces = []
    for low, high in itertools.pairwise(edges):
        first, stop = max(0, low - reach), min(chunks.size, high + reach)
        pieces.append(chunks.stretch(first, stop, high - low, (low - first, high - first)))
    return pieces


def _is_local(call: LazyCall) -> bool:
    given, x = call.given(), call.x
    taps = shape_of(given["in2"])
    wraps = str(given.get("boundary")).lower() in ("wrap", "circular")
    others = set(range(x.ndim)).difference(arguments.axis_indices(given.get("axes"), x.ndim))
    is_smaller = len(taps) == x.ndim and all(0 < k <= n for k, n in zip(taps, x.shape, strict=True))
    return is_smaller and not wraps and all(taps[axis] == 1 for axis in others)


def lazy_signal(call: LazyCall) -> Any:
    given, axes = call.given(), range(call.x.ndim)
    if "axis" in given and given.get("zi") is None:
        whole = [arguments.axis_index(given["axis"], call.x.ndim)]
        return call.joining(whole).build(whole)
    if "in2" not in given or not _is_local(call):
        return call.joining(axes).build(axes)
    growth = {"full": 1, "same": 0, "valid": -1}[given["mode"].lower()]
    cuts = {
        axis: _with_halos(call.chunks(axis), k - 1, call.x.shape[axis] + growth * (k - 1))
        for axis, k in enumerate(shape_of(given["in2"]))
    }
    return replace(call, job=call.job.trimmed()).build((), cuts)
