"""Choosing the best few of many scores, as detectors and classifiers do."""

from __future__ import annotations

from typing import get_args

from nnops._api.array import Array, wrap
from nnops._api.indexing import take_along_axis
from nnops._api.joining import concat
from nnops._api.manipulation import moveaxis
from nnops._api.operands import primitive
from nnops._api.searching import nonzero
from nnops._api.sorting import argsort
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import int64, require_real, widened
from nnops._base.errors import DTypeError, ShapeError, ValuesNeededError
from nnops._base.operand import MAX_ELEMENTS, require_indexable
from nnops._base.options import BoxFormat
from nnops._base.tensor import reshaped
from nnops._core.indexing import problem as routines
from nnops._core.select import problem as selection
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import TopKResult, operator, top_k_operator
from nnops._ops.staging import dense, float_dtype
from nnops._runtime.dispatch import run
from nnops._runtime.recording import recording


def _best(rows: Array, k: int, largest: bool) -> tuple[Array, Array]:
    if k > selection.MAX_K:
        indices = argsort(rows, descending=largest)[..., :k].copy()
        return take_along_axis(rows, indices), indices
    device = rows._device
    tensor = dense(device, rows._tensor)
    found = run(device, selection.top_k, (k, largest), (tensor,))
    within_row, places = (found[(part, *[slice(None)] * rows.ndim, ...)] for part in (0, 1))
    values = run(device, routines.gather, (0,), (reshaped(tensor, (rows.size,)), places))
    return wrap(device, values), wrap(device, within_row)


@top_k_operator
def top_k(x: ArrayLike, k: int, axis: int = -1, *, largest: bool = True) -> TopKResult[SameKind]:
    """Return the `k` largest values along an axis, largest first, and their int64 indices.

    NaN counts as the largest value. Of equal values, the first comes first.

    Parameters
    ----------
    largest : bool
        If false, the smallest are returned instead, smallest first.

    Examples
    --------
    >>> nn.top_k(np.array([2.0, 7.0, 1.0, 7.0]), 3)
    TopKResult(values=array([7., 7., 2.]), indices=array([1, 3, 0]))
    """
    call = Call((x,))
    (x,) = call.arrays
    require_real(x=x.dtype)
    require_indexable(x=x.shape)
    axis, k = arguments.axis_index(axis, x.ndim), arguments.integer("k", k, minimum=0)
    if k > x.shape[axis]:
        raise ShapeError(
            f"k is {k}, but axis {axis} of x (shape {x.shape}) has only {x.shape[axis]} elements"
        )
    is_last = axis == x.ndim - 1
    parts = _best(x if is_last else moveaxis(x, axis, -1), k, arguments.flag("largest", largest))
    return TopKResult(
        *(call.answer((part if is_last else moveaxis(part, -1, axis))._tensor) for part in parts)
    )


@operator
def non_max_suppression(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    score_threshold: float | None = None,
    max_boxes: int | None = None,
    classes: ArrayLike | None = None,
    box_format: BoxFormat = "corners",
) -> SameKind:
    """Keep boxes from the best down, dropping any that overlaps a kept one too much. Return their int64 indices.

    The result's shape depends on the values, so this waits for the device, and `infer` refuses it.

    Parameters
    ----------
    boxes, scores : array_like
        Of shapes ``(n, 4)`` and ``(n,)``. Of equal scores, the first is better.
    iou_threshold : float
        From 0 to 1. Two boxes overlap too much if their intersection over their union is above it.
    score_threshold : float, optional
        Only boxes that score above it take part.
    max_boxes : int, optional
        The most that are kept.
    classes : array_like, optional
        An integer for each box. Boxes of different classes never suppress each other.
    box_format : {"corners", "center"}
        A box is two opposite corners, with x or y first; or its center and then its sides.

    Examples
    --------
    >>> boxes = np.array([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    >>> nn.non_max_suppression(boxes, [0.8, 0.9, 0.1])
    array([1, 2])
    """
    call = Call((boxes, scores), classes)
    (boxes, scores, *labels), device = call.arrays, call.device
    require_real(boxes=boxes.dtype, scores=scores.dtype)
    if boxes.shape[1:] != (4,):
        raise ShapeError(f"boxes must have shape (n, 4), got {boxes.shape}")
    require_indexable(boxes=boxes.shape)
    for name, array in zip(("scores", "classes"), (scores, *labels), strict=False):
        if array.shape != boxes.shape[:1]:
            raise ShapeError(f"there are {boxes.shape[0]} boxes, but {name} has shape {array.shape}")
    if labels and labels[0].size and labels[0].dtype.kind not in "iu":
        raise DTypeError(f"classes must be integers, but have dtype {labels[0].dtype}")
    if not 0 <= arguments.real("iou_threshold", iou_threshold) <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    most = MAX_ELEMENTS if max_boxes is None else arguments.integer("max_boxes", max_boxes, minimum=0)
    lowest = None if score_threshold is None else arguments.real("score_threshold", score_threshold)
    is_centered = arguments.choice("box_format", box_format, get_args(BoxFormat)) == "center"
    if recording.get() is not None:
        raise ValuesNeededError("the result's shape depends on the values of boxes and scores")

    if lowest is None:
        order = argsort(scores, descending=True)
    else:
        (passed,) = nonzero(scores > lowest)
        ranks = argsort(primitive(routines.gather, (0,), scores, passed), descending=True)
        order = primitive(routines.gather, (0,), passed, ranks)
    boxes = boxes.astype(widened(float_dtype(call)), copy=False)
    if is_centered:
        boxes = concat([boxes[:, :2] + boxes[:, 2:] * side for side in (-0.5, 0.5)], axis=1)
    inputs = [dense(device, boxes._tensor), *(dense(device, a._tensor, int64) for a in (order, *labels))]
    kept = wrap(device, run(device, selection.suppression, (most, float(iou_threshold)), inputs))
    return call.answer(kept[1 : 1 + int(kept[0])]._tensor)
