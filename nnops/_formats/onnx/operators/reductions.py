"""Reductions, running totals and searches for the best."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

import nnops as nn
from nnops import Array
from nnops._base.arguments import axis_index, axis_indices
from nnops._base.dtypes import extremes
from nnops._base.errors import ShapeError
from nnops._formats.compositions import running
from nnops._formats.onnx.table import Known, ints, number, operator, widen
from nnops._graph.operators.compositions import log_sum_exp

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Array:
    return x.sum(axes, keepdims=True)


def _extreme(x: Array, axes: Axes, is_largest: bool = True) -> Array:
    if x.size:
        return (x.max if is_largest else x.min)(axes, keepdims=True)
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return nn.full(shape, extremes(x.dtype)[not is_largest], dtype=x.dtype)


_REDUCTIONS: dict[str, Callable[[Array, Axes], Array]] = dict(
    ReduceL1=lambda x, axes: _sum(abs(x), axes),
    ReduceL2=lambda x, axes: nn.sqrt(_sum(nn.square(widen(x)), axes)),
    ReduceLogSum=lambda x, axes: nn.log(_sum(widen(x), axes)),
    ReduceLogSumExp=lambda x, axes: log_sum_exp(widen(x), axes),
    ReduceMax=_extreme,
    ReduceMean=lambda x, axes: x.mean(axes, keepdims=True),
    ReduceMin=lambda x, axes: _extreme(x, axes, is_largest=False),
    ReduceProd=lambda x, axes: x.prod(axes, keepdims=True),
    ReduceSum=_sum,
    ReduceSumSquare=lambda x, axes: _sum(nn.square(widen(x)), axes),
)


def _reduce(
    name: str, x: Array, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    chosen = axis_indices(ints(axes), x.ndim) or tuple(range(0 if noop_with_empty_axes else x.ndim))
    y = _REDUCTIONS[name](x, chosen).astype(x.dtype, copy=False)
    return y if keepdims else y.squeeze(chosen)


def _search(
    function: Callable[..., Array], x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    index = function(nn.flip(x, axis=axis) if select_last_index else x, axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - index if select_last_index else index


def _scan(
    function: Callable[..., Array], x: Array, axis: Known, *, exclusive: int = 0, reverse: int = 0
) -> Array:
    return running(function, x, axis_index(number(axis), x.ndim), bool(exclusive), bool(reverse))


for _name in _REDUCTIONS:
    operator(_name)(partial(_reduce, _name))
operator("ArgMax")(partial(_search, nn.argmax))
operator("ArgMin")(partial(_search, nn.argmin))
operator("CumSum")(partial(_scan, nn.cumulative_sum))
operator("CumProd")(partial(_scan, nn.cumulative_prod))


@operator("TopK")
def top_k(x: Array, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Without `sorted`, any order is right."""
    return tuple(nn.top_k(x, number(k), axis, largest=bool(largest)))


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Known = None,
    iou_threshold: Known = None,
    score_threshold: Known = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Array:
    if boxes.ndim != 3 or scores.ndim != 3 or len(boxes) != len(scores):
        raise ShapeError(
            f"boxes and scores must have 3 axes and one batch, got {boxes.shape} and {scores.shape}"
        )
    rows = [nn.zeros((0, 3), dtype=nn.int64)]
    for image, label in np.ndindex(scores.shape[:2]):
        kept = nn.non_max_suppression(
            boxes[image],
            scores[image, label],
            0 if iou_threshold is None else number(iou_threshold),
            score_threshold=None if score_threshold is None else number(score_threshold),
            max_boxes=0 if most is None else min(max(number(most), 0), scores.shape[2]),
            box_format="center" if center_point_box else "corners",
        )
        rows.append(nn.stack([nn.full_like(kept, image), nn.full_like(kept, label), kept], axis=1))
    return nn.concat(rows)


@operator("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> Any:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_index(axis, x.ndim))
    lines = nn.moveaxis(x, axis, 0)
    # Each slice's rank among the others, refined by one of its elements at a time.
    ranks = nn.zeros(len(lines), dtype=nn.int64)
    for column in lines.reshape(len(lines), -1).T if x.size else ():
        ranks = nn.unique_inverse(ranks * len(lines) + nn.unique_inverse(column)[1])[1]
    _, first, inverse, counts = nn.unique_all(ranks)
    if not sorted:
        order = nn.argsort(first)
        first, inverse, counts = first[order], nn.argsort(order)[inverse], counts[order]
    return nn.take(x, first, axis=axis), first, inverse, counts
