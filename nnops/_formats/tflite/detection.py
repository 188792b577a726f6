"""The last operator of an SSD detector: from offsets and scores at each anchor, to the best boxes."""

import math
from typing import Any

import numpy as np

import nnops as nn
from nnops._base.operand import Shape, require_indexable
from nnops._formats.tflite.options import DETECTION
from nnops._formats.tflite.registry import translates


def _shapes(*, max_detections: int, max_classes_per_detection: int, **others: Any) -> list[Shape]:
    """Of the boxes, their classes, their scores, and their count. Converters leave these out of the file."""
    rows = max_detections * max_classes_per_detection
    return [(1, rows, 4), (1, rows), (1, rows), (1,)]


def _corners(offsets: Any, anchors: Any, scales: Any) -> Any:
    """Both hold the center's y and x, a height and a width."""
    offsets = offsets / scales
    centers = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = nn.exp(offsets[:, 2:]) * anchors[:, 2:] * 0.5
    return nn.concat([centers - halves, centers + halves], axis=1)


def _class_by_class(boxes: Any, scores: Any, most: int, each: int, **thresholds: Any) -> tuple[Any, ...]:
    """The chosen anchors, and a column of their classes and one of their scores."""
    kept = [
        nn.non_max_suppression(boxes, column, **thresholds, max_boxes=each)
        for column in nn.unstack(scores, axis=1)
    ]
    anchors = nn.concat(kept)
    classes = nn.asarray(np.repeat(np.arange(len(kept)), [len(part) for part in kept]))
    best, order = nn.top_k(scores[anchors, classes], min(most, len(anchors)))
    return anchors[order], classes[order, None], best[:, None]


def _by_best_class(boxes: Any, scores: Any, most: int, each: int, **thresholds: Any) -> tuple[Any, ...]:
    """The chosen anchors, and for each a row of its best classes and one of their scores."""
    anchors = nn.non_max_suppression(boxes, scores.max(axis=1), **thresholds, max_boxes=most)
    best, classes = nn.top_k(scores[anchors], min(each, scores.shape[1]))
    return anchors, classes, best


@translates(DETECTION, shapes=_shapes, dtypes=[nn.float32] * 4)
def detect(
    offsets: Any, scores: Any, anchors: Any, *, num_classes: int, max_detections: int,
    max_classes_per_detection: int, nms_score_threshold: float, nms_iou_threshold: float, y_scale: float,
    x_scale: float, h_scale: float, w_scale: float, detections_per_class: int = 100, use_regular_nms: bool = False,
) -> Any:  # fmt: skip
    """Rows that no detection fills hold zeros."""
    count, scales = len(anchors), [y_scale, x_scale, h_scale, w_scale]
    if min(num_classes, max_classes_per_detection, detections_per_class, max_detections + 1) < 1:
        raise ValueError("its numbers of classes and of detections must be positive")
    if not all(0 < scale < math.inf for scale in scales):
        raise ValueError(f"its scales must be positive, got {scales}")
    # Offsets beyond the fourth are keypoints, and a score for the background may come before those of the classes.
    has_boxes = anchors.shape == (count, 4) and offsets.shape[:-1] == (1, count) and offsets.shape[2] >= 4
    if not has_boxes or scores.shape not in ((1, count, num_classes), (1, count, num_classes + 1)):
        raise nn.ShapeError(
            f"offsets {offsets.shape}, scores {scores.shape} and anchors {anchors.shape} don't describe one image "
            f"with {num_classes} classes"
        )
    require_indexable(boxes=(rows := max_detections * max_classes_per_detection, 4))
    boxes = _corners(offsets[0, :, :4], anchors, nn.asarray(scales, dtype=nn.float32))
    choose = _class_by_class if use_regular_nms else _by_best_class
    each = detections_per_class if use_regular_nms else max_classes_per_detection
    floor = float(np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf)))  # an equal score passes
    chosen, classes, best = choose(
        boxes,
        scores[0, :, -num_classes:],
        max_detections,
        each,
        iou_threshold=nms_iou_threshold,
        score_threshold=floor,
    )
    width = 1 if use_regular_nms else max_classes_per_detection

    def table(values: Any) -> Any:
        """From (detections, classes, numbers) to (1, rows, numbers)."""
        filled = nn.zeros((rows // width, width, values.shape[2]), dtype=nn.float32)
        filled[: len(chosen), : classes.shape[1]] = values
        return filled.reshape(1, rows, values.shape[2])

    numbers = (table(values[..., None])[..., 0] for values in (classes, best))
    return table(boxes[chosen, None]), *numbers, np.array([len(chosen)], np.float32)
