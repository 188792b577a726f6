"""Operators that choose elements by their values."""

from typing import Any

import numpy as np

import nnops as nn
from nnops._formats.tflite.registry import Known, Takes, integer, refuse_if, translates


@translates("ARG_MAX", takes=Takes.INTEGERS)
def arg_max(x: Any, axis: Known) -> Any:
    return nn.argmax(x, axis=integer(axis))


@translates("ARG_MIN", takes=Takes.INTEGERS)
def arg_min(x: Any, axis: Known) -> Any:
    return nn.argmin(x, axis=integer(axis))


@translates("TOPK_V2", takes=Takes.INTEGERS)
def top_k(x: Any, k: Known) -> Any:
    return tuple(nn.top_k(x, integer(k)))


@translates("WHERE", takes=Takes.INTEGERS, dtypes=[nn.int64])
def where(x: Any) -> Any:
    return nn.stack(nn.nonzero(x), axis=1)


@translates("UNIQUE", takes=Takes.INTEGERS, dtypes=[None, nn.int64])
def unique(x: Any) -> Any:
    """In the order of their first appearance."""
    found = nn.unique_all(x)
    order = nn.argsort(found.indices)
    return nn.take(found.values, order), nn.take(nn.argsort(order), found.inverse_indices)


@translates("NON_MAX_SUPPRESSION_V5", dtypes=[nn.int64, nn.float32, nn.int64])
def suppress_with_scores(
    boxes: Any, scores: Any, limit: Known, overlap: Known, floor: Known, sigma: Known
) -> Any:
    """The indices and scores are padded with zeros to `limit`, and their count follows."""
    refuse_if(sigma.item(), "soft suppression")
    below = float(np.nextafter(np.float32(overlap.item()), np.float32(0)))  # here an equal overlap suppresses
    most = integer(limit) if overlap.item() else min(integer(limit), 1)
    kept = nn.non_max_suppression(boxes, scores, below, score_threshold=floor.item(), max_boxes=most)
    spare = (0, integer(limit) - kept.size)
    return nn.pad(kept, spare), nn.pad(nn.take(scores, kept), spare), np.array(kept.size)


@translates("NON_MAX_SUPPRESSION_V4", dtypes=[nn.int64, nn.int64])
def suppress(boxes: Any, scores: Any, limit: Known, overlap: Known, floor: Known) -> Any:
    return suppress_with_scores(boxes, scores, limit, overlap, floor, np.zeros(()))[::2]
