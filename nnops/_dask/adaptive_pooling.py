"""Adaptive and global pooling, whose windows may each span many chunks.

Each chunk pools its parts of the windows, and a second step combines the parts of each window.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, widened
from nnops._base.errors import named
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, require_indexable
from nnops._core.resample.pooling import pooled
from nnops._core.resample.problem import Resample, Shares, Span, Taps
from nnops._dask.graph import Job, LazyCall
from nnops._dask.pieces import Chunks, Piece
from nnops._dask.windows import spatial_axes
from nnops._interop.call import Call, SameKind
from nnops._ops.pooling import l2_kind
from nnops._ops.staging import dense

_Windows = Sequence[Sequence[int]]  # along one axis: their first inputs, their lengths and their divisors


@frozen
class _Listed(Span):
    windows: _Windows

    @property
    def longest(self) -> int:
        return max(self.windows[1])

    def taps(self) -> Taps:
        return Taps(*map(np.array, self.windows))


def _listed(
    operands: Sequence[Operand], kind: str, dtype: DType, first: int, axes: Sequence[_Windows]
) -> Resample:
    (x,) = operands
    spans = [
        _Listed(size, len(windows[0]), windows) for size, windows in zip(x.shape[first:], axes, strict=False)
    ]
    return pooled(x, first, spans, kind, dtype)


@named
def pool_parts(x: ArrayLike, *, kind: str, dtype: DType, first: int, windows: Sequence[_Windows]) -> SameKind:
    call = Call((x,))
    return call.finish(_listed, (kind, dtype, first, windows), (dense(call.device, call.tensors[0]),))


def _piece(chunks: Chunks, low: int, high: int, *windows: Any) -> Piece:
    return chunks.stretch(low, high, len(windows[0]), tuple(tuple(row.tolist()) for row in windows))


def _two_steps(chunks: Chunks, out: int) -> tuple[list[Piece], list[Piece]]:
    """The pieces of one axis for both steps: pooling within each chunk, and combining the partial results.

    At most one window crosses each edge between chunks, so a window's partial results end up side by side.
    """
    firsts, lengths, *_ = Shares(chunks.size, out).taps()
    require_indexable(window=(int(lengths.max()),))
    stops, parts, owners = firsts + lengths, [], []
    for low, high in itertools.pairwise(chunks.edges):
        met = np.arange(stops.searchsorted(low, "right"), firsts.searchsorted(high))
        first, stop = firsts[met].clip(low), stops[met].clip(None, high)
        parts.append(_piece(chunks, low, high, first - low, stop - first, np.ones_like(met)))
        owners.append(met)
    partial, places = Chunks(tuple(map(len, owners))), np.concatenate(owners).searchsorted(np.arange(out + 1))
    wholes = []
    for begin, end in itertools.pairwise(sorted(set(firsts.searchsorted(chunks.edges).tolist()))):
        edges = places[begin : end + 1]
        low, high = int(edges[0]), int(edges[-1])
        wholes.append(_piece(partial, low, high, edges[:-1] - low, np.diff(edges), lengths[begin:end]))
    return parts, wholes


def pooling(call: LazyCall, kind: str, rank: int | None) -> Any:
    """`kind` is "max", "mean" or "l2". Without a `rank` it is global."""
    x, given = call.x, call.given()
    dtype = call.infer((1,) * x.ndim).dtype
    kind = l2_kind(given["average"]) if kind == "l2" else kind
    spatial = spatial_axes(call, rank, given["layout"])
    outs = arguments.per_axis("size", given.get("size", 1), len(spatial))
    steps = zip(
        *(_two_steps(call.chunks(axis), out) for axis, out in zip(spatial, outs, strict=True)), strict=True
    )
    kinds = ("norm" if kind == "rms" else kind, widened(dtype)), (kind, dtype)
    for pieces, (kind, dtype) in zip(steps, kinds, strict=True):
        job = Job(pool_parts, keywords=dict(kind=kind, dtype=dtype, first=spatial.start), varying="windows")
        x = LazyCall(x, job).build((), dict(zip(spatial, pieces, strict=True)))
    if given.get("keepdims", True):
        return x
    return x[tuple(0 if axis in spatial else slice(None) for axis in range(x.ndim))]
